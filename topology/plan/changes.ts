import type { BrokerObject } from "../model/objects.ts";
import type { QueueContents } from "../safety/types.ts";

/** A change that Warren refuses. `fix` tells the user how to proceed. */
export interface PlanError {
  object: BrokerObject;
  reason: string;
  fix: string;
}

export interface Update<Object = BrokerObject> {
  from: Object;
  to: Object;
}

/** The message and consumer counts of a queue on a live broker. */
export type QueueCounts = Pick<QueueContents, "messages" | "consumers">;
