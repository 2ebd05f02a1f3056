import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { stringify } from "yaml";
import { createUniqueName, runWarren } from "./broker.ts";
import { waitUntil } from "./wait.ts";

/** One owner's view of a test broker: `warren plan` and `warren apply` on a topology given as an object. */
export function createOwnerClient(broker, name = createUniqueName("owner")) {
  const directory = mkdtempSync(join(tmpdir(), "warren-apply-"));
  const file = join(directory, "topology.yaml");

  async function runCommand(command, topology, { flags = [], secrets = undefined, env = {} } = {}) {
    writeFileSync(file, stringify(topology));
    if (secrets) writeFileSync(join(directory, "secrets.json"), JSON.stringify(secrets));
    const secretFlags = secrets ? ["--secrets", join(directory, "secrets.json")] : [];
    const result = await runWarren([command, file, "--owner", name, ...secretFlags, ...flags], {
      env: { ...broker.env, ...env },
    });
    return { ...result, output: `${result.stdout}\n${result.stderr}` };
  }

  return {
    name,
    tryApply: (topology, options = {}) => runCommand("apply", topology, options),
    async apply(topology, options = {}) {
      const result = await runCommand("apply", topology, options);
      expect(result.exitCode, result.output).toBe(0);
      return result;
    },
    async plan(topology, options = {}) {
      const result = await runCommand("plan", topology, {
        ...options,
        flags: ["--json", ...(options.flags ?? [])],
      });
      expect(result.stdout, result.output).toContain('"changes"');
      return { ...JSON.parse(result.stdout), exitCode: result.exitCode };
    },
  };
}

/** A client of one vhost. `connect` resolves to an amqplib connection. */
export async function createAmqpClient(connect) {
  const connection = await connect;
  const channel = await connection.createConfirmChannel();
  channel.on("error", () => {});
  const count = async (queue) => (await channel.checkQueue(queue)).messageCount;
  return {
    connection,
    channel,
    count,
    /** Publishes one message at a time, and returns how many the broker confirmed. */
    async publish(exchange, key, messageCount = 1, options = {}) {
      let confirmed = 0;
      for (let index = 0; index < messageCount; index++) {
        const body = Buffer.from(String(index));
        const error = await new Promise((resolve) =>
          channel.publish(exchange, key, body, { persistent: true, ...options }, resolve),
        );
        if (!error) confirmed++;
      }
      return confirmed;
    },
    reaches: (queue, expected) => waitUntil(async () => expect(await count(queue)).toBe(expected)),
  };
}
