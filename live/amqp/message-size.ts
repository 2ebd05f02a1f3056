// The broker's `max_message_size`, which the management API does not report.
import type { ChannelModel } from "amqplib";
import type { RebuildRefusal } from "../../topology/plan/rebuild/types.ts";
import { openChannel } from "./connection-pair.ts";
import { callTransactionMethod } from "./raw.ts";

/** Returns the limit in bytes, if `error` is the broker's refusal of a larger message. */
export function parseMessageSizeLimit(error: Error): number | undefined {
  const [, limit] = /is larger than (?:configured )?max size (\d+)/.exec(error.message) ?? [];
  return limit === undefined ? undefined : Number(limit);
}

/** Returns the lesser of `bytes` and the broker's limit. The probe is published in a transaction that is rolled back. */
export async function probeMessageSizeLimit(connection: ChannelModel, bytes: number): Promise<number> {
  const channel = await openChannel(connection);
  let limitBytes: number | undefined;
  channel.on("error", (error) => {
    limitBytes = parseMessageSizeLimit(error);
  });
  try {
    await callTransactionMethod(channel, "select");
    channel.publish("", "", Buffer.alloc(bytes));
    await callTransactionMethod(channel, "rollback");
  } catch (error) {
    if (limitBytes === undefined) throw error;
    return limitBytes;
  }
  await channel.close();
  return bytes;
}

export const buildOversizedMessageRefusal = (limitBytes: number): RebuildRefusal => ({
  reason: `it holds a message above the broker's maximum of ${limitBytes} bytes, which cannot be published again`,
  fix: "Let consumers take that message, or raise `maxMessageSize` first.",
});
