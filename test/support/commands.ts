import { expect } from "vitest";
import { expectSuccess } from "./outcome.ts";
import { waitUntil } from "./wait.ts";

/** For a topology's vhost `shop`: whatever is sent to `overflowing` becomes a dead letter. */
export const DEAD_LETTERING_QUEUES = { overflowing: { type: "classic", maxLength: 0, deadLetter: true } };

/** Runs a command on the stack, expects it to succeed, and returns its JSON output. */
export async function runJsonCommand(stack, ...args: string[]) {
  return JSON.parse(expectSuccess(await stack.warren(...args, "--json")));
}

/** Runs each command that needs only the broker's ports. `api` is a management client, and `queue` is empty. */
export async function expectCommandsToWork(stack, api, queue: string) {
  const runCommand = (...args: string[]) => runJsonCommand(stack, ...args);
  const message = {
    routing_key: "overflowing",
    payload_encoding: "string",
    properties: { delivery_mode: 2 },
  };
  for (const payload of ["one", "two", "three"])
    await api("POST", "exchanges/shop/amq.default/publish", { ...message, payload });

  await waitUntil(async () => {
    const { findings } = JSON.parse((await stack.warren("status", "--json")).stdout);
    expect(findings).toContainEqual(
      expect.objectContaining({ rule: "dead-letters", queue: "overflowing.dead" }),
    );
  });
  expect((await runCommand("dlq", "show", "overflowing.dead")).messages.map(({ body }) => body)).toEqual([
    "one",
    "two",
    "three",
  ]);
  expect(
    (await runCommand("dlq", "replay", "overflowing.dead", "--to", queue)).queues[0].destinations,
  ).toMatchObject([{ name: queue, messages: 3 }]);
  expect(await runCommand("purge", queue, "--yes", "--save", "saved.jsonl")).toMatchObject({ purged: 3 });
  expect(await runCommand("dlq", "restore", queue, "saved.jsonl")).toEqual({ restored: 3 });
  expect(await runCommand("purge", queue, "--yes")).toMatchObject({ purged: 3 });
  expect((await runCommand("load", "--duration", "0s", "--burst", "50")).phases).toMatchObject([
    { messages: 50 },
  ]);
  expect((await runCommand("import")).topology.vhosts.shop.queues).toHaveProperty(queue);
  expect(await runCommand("preview", "--expect-no-changes")).toMatchObject({ plan: { changes: [] } });
}
