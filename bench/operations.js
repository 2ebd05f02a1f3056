// Times `warren status` and `warren dlq` as a user runs them, on a small and a large broker.
import { startBroker } from "../test/support/broker.ts";
import { waitUntil } from "../test/support/wait.ts";
import { measureWarren } from "./timing.js";

const broker = await startBroker();
const rows = [];

async function recordMeasurement(input, args, expectedExitCode) {
  const { seconds, megabytes } = await measureWarren(args, { env: broker.env, expectedExitCode });
  rows.push({ command: args.join(" "), input, seconds, megabytes });
}

try {
  const channel = await (await broker.connect()).createConfirmChannel();
  const fillQueue = async (queue, count) => {
    for (let sent = 1; sent <= count; sent++) {
      channel.sendToQueue(queue, Buffer.alloc(1024), { persistent: true });
      if (sent % 1000 === 0) await channel.waitForConfirms();
    }
    await channel.waitForConfirms();
  };

  for (const type of ["classic", "quorum"]) {
    for (const count of [100, 50_000]) {
      const unlimited = { "x-queue-type": type, ...(type === "quorum" && { "x-delivery-limit": -1 }) };
      for (const queue of ["dead", "work"]) await channel.assertQueue(queue, { arguments: unlimited });
      await channel.assertQueue("source", {
        messageTtl: 0,
        deadLetterExchange: "",
        deadLetterRoutingKey: "dead",
      });
      await fillQueue("source", count);
      await waitUntil(async () => (await channel.checkQueue("dead")).messageCount === count);
      const input = `${count} dead letters of 1 KiB, ${type}`;
      await recordMeasurement(input, ["dlq"]);
      await recordMeasurement(input, ["dlq", "replay", "--to", "work", "--rate", "0"]);
      const { messageCount } = await channel.checkQueue("work");
      if (messageCount !== count) throw new Error(`Replayed ${messageCount} of ${count}`);
      for (const queue of ["dead", "work", "source"]) await channel.deleteQueue(queue);
    }
  }

  for (const count of [10, 10_000]) {
    const names = Array.from({ length: count }, (_, index) => `queue.${index}`);
    await broker.api("POST", "definitions/%2F", {
      queues: names.map((name) => ({ name, durable: true, auto_delete: false, arguments: {} })),
    });
    for (const name of names.filter((_, index) => index % 10 === 0)) await fillQueue(name, 1);
    const listNonEmptyQueues = async () =>
      (await broker.api("GET", "queues?columns=messages")).filter(({ messages }) => messages > 0);
    await waitUntil(async () => (await listNonEmptyQueues()).length === count / 10, {
      interval: 2000,
      timeout: 300_000,
    });
    await recordMeasurement(`${count} queues, a tenth with a finding`, ["status"], 1);
  }
} finally {
  await broker.stop();
}
console.table(rows);
