import type { Path } from "../../config/findings.ts";
import type { Table } from "../model/objects.ts";
import { WAIT_PREFIX } from "../model/objects.ts";
import { toArguments, type VhostBuilder } from "./builder.ts";

/** Without reject-publish, the broker falls back to at-most-once with only a line in its log. */
export const AT_LEAST_ONCE: Table = { "dead-letter-strategy": "at-least-once", overflow: "reject-publish" };

const MAX_WAIT_MS = 315_360_000_000;

/** Adds a queue that dead-letters its messages to `exchange` after `waitMs`, and returns its name. */
export function addWaitQueue(
  builder: VhostBuilder,
  suffix: string,
  waitMs: number,
  exchange: string,
  path: Path,
): string {
  if (waitMs > MAX_WAIT_MS) {
    builder.reportError(
      "wait-too-long",
      path,
      "the broker cannot hold a message for over ten years",
      "Shorten it.",
    );
  }
  const name = WAIT_PREFIX + suffix;
  const settings = { ...AT_LEAST_ONCE, "message-ttl": waitMs, "dead-letter-exchange": exchange };
  builder.addQueue(name, "quorum", { path, generated: "wait" }, { arguments: toArguments(settings) });
  return name;
}

/** Adds a headers exchange with `alternateExchange`, and returns its name. */
export function addHeadersRouter(
  builder: VhostBuilder,
  name: string,
  alternateExchange: string,
  path: Path,
): string {
  const fields = { internal: true, arguments: { "alternate-exchange": alternateExchange } };
  builder.addExchange(name, "headers", { path, generated: "plumbing" }, fields);
  return name;
}

/** The fields of a binding that matches these headers. Plain `all` would ignore those that start with x-. */
export const buildHeadersMatch = (headers: Table) => ({ arguments: { "x-match": "all-with-x", ...headers } });
