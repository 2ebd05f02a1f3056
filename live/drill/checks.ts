import type { DrillCheck } from "../../topology/model/reports.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { waitUntil } from "../../util/polling.ts";
import { formatTruncatedList } from "../../util/text.ts";

/** Calls `poll` every 250 ms until `isDone(result)` or the time `deadline`. Returns the last result, even on timeout. */
export async function pollForResult<Result>(
  { signal }: ExecutionContext,
  deadline: number,
  poll: () => Result | Promise<Result>,
  isDone: (result: Result) => boolean,
): Promise<Result> {
  let result!: Result;
  const pollOnce = async () => {
    result = await poll();
    return isDone(result);
  };
  await waitUntil(pollOnce, { timeoutMs: deadline - Date.now(), signal, minIntervalMs: 250 });
  return result;
}

/** A check that passes if nothing is `missing` after a restart. */
export const createCheck = (check: string, missing: string[], passedDetail: string): DrillCheck => ({
  check,
  passed: missing.length === 0,
  detail: missing.length === 0 ? passedDetail : `not back: ${formatTruncatedList(missing, 10)}`,
});
