import * as z from "zod";
import { duration, size } from "../../config/units.ts";
import { runLoadTest, TIMESTAMP_BYTES } from "../../live/drill/load-test.ts";
import { formatRate } from "../../util/format.ts";
import { serializeLoadTest } from "../../views/json/operations.ts";
import { formatTable } from "../../views/table.ts";
import { openBroker } from "../context.ts";
import type { LiveOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { readOptions } from "../read-options.ts";
import { withInterruptibleSession } from "./shared.ts";

const createIntegerSchema = (min: number, max: number) => z.coerce.number().int().min(min).max(max);

const loadOptions = z.object({
  type: z.enum(["quorum", "classic"]),
  size: size.refine(
    (bytes) => bytes >= TIMESTAMP_BYTES && bytes <= 2 ** 27,
    `must be from ${TIMESTAMP_BYTES} bytes to 128MiB`,
  ),
  rate: z.coerce.number().min(0),
  duration,
  burst: createIntegerSchema(0, 1e9),
  consumers: createIntegerSchema(1, 1000),
  prefetch: createIntegerSchema(1, 65_535),
  work: duration,
});

export async function runLoad(options: LiveOptions): Promise<void> {
  const test = readOptions(loadOptions, options);
  const { connectionConfig } = await openBroker(options);
  const phases = await withInterruptibleSession(connectionConfig, (session, context) =>
    runLoadTest(session, test, context),
  );
  const rows = phases.map(
    ({ phase, messages, publishedPerSecond, consumedPerSecond, latencyMs, peakBacklog, drainMs }) => [
      phase,
      messages,
      formatRate(publishedPerSecond),
      formatRate(consumedPerSecond),
      ...Object.values(latencyMs).map((latency) => `${latency.toFixed(1)} ms`),
      peakBacklog,
      `${drainMs} ms`,
    ],
  );
  const text = formatTable([
    ["PHASE", "MESSAGES", "IN", "OUT", "P50", "P95", "P99", "MAX", "BACKLOG", "DRAIN"],
    ...rows,
  ]);
  printResult(options, serializeLoadTest(test, phases), () => text);
}
