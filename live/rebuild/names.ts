import { randomBytes } from "node:crypto";
import { REBUILD_PREFIX } from "../../topology/plan/rebuild/temporary-objects.ts";

/** Prefixes objects that never hold a message, so that recovery can delete them unconditionally. */
export const DISPOSABLE_PREFIX = `${REBUILD_PREFIX}disposable.`;

/** Returns a unique name, because a deleted quorum queue's name stays registered for a moment. */
export const createDisposableName = (): string => DISPOSABLE_PREFIX + randomBytes(6).toString("hex");
