import { afterEach, expect, test, vi } from "vitest";
import { isSandboxInStackFile } from "../../../../live/steps/sandbox.ts";
import { runDestroyStep } from "../../../../live/steps/topology.ts";
import { findFreePort } from "../../../support/wait.ts";

vi.mock("../../../../live/steps/sandbox.ts");

afterEach(() => vi.unstubAllEnvs());

/** Runs `destroy` for Warren's own broker, on a loopback port where nothing listens. */
async function destroyStoppedBroker(sandbox, discard, isStillSandbox = true) {
  isSandboxInStackFile.mockReturnValue(isStillSandbox);
  vi.stubEnv("WARREN_DISCARD", discard);
  const managementUrl = `http://127.0.0.1:${await findFreePort()}`;
  const access = { managementUrl, username: "admin", password: "secret", nodes: [{ container: "broker" }] };
  return runDestroyStep({ access, owner: "test", sandbox }, {});
}

test.each([undefined, "jobs", "jobs,all"])(
  "destroy is refused while the broker is unreachable, with WARREN_DISCARD=%s",
  async (discard) => {
    await expect(destroyStoppedBroker(false, discard)).rejects.toThrow(
      "Refused: cannot tell whether the queues are empty.",
    );
  },
);

test.each([
  [true, undefined],
  [false, "all"],
])("destroy proceeds with sandbox=%s and WARREN_DISCARD=%s", async (sandbox, discard) => {
  await expect(destroyStoppedBroker(sandbox, discard)).resolves.toBeUndefined();
});

test("destroy is guarded if the stack's file no longer says that it is a sandbox", async () => {
  await expect(destroyStoppedBroker(true, undefined, false)).rejects.toThrow("Refused: cannot tell");
});
