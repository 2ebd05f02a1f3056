import { expect, test } from "vitest";
import { loadExpectations, requireConsent } from "../../../../cli/handlers/shared.ts";

test("without a terminal, a purge or a drill is refused unless --yes is given", async () => {
  await expect(requireConsent("It deletes 3 messages.")).rejects.toThrow(
    "It deletes 3 messages. To proceed, add --yes.",
  );
});

test("status names the command that updates the broker", async () => {
  const file = "config/topologies/orders.yaml";
  expect((await loadExpectations({}, [file])).updateCommand).toBe(`\`warren apply ${file}\``);
});
