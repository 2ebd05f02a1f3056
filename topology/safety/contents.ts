import { formatCount } from "../../util/text.ts";
import { getObjectId, getVhostId } from "../model/identity.ts";
import type { Queue } from "../model/objects.ts";
import type { Consent, QueueContents } from "./types.ts";

export const EMPTY_CONTENTS: QueueContents = { messages: 0, consumers: 0 };

export const hasMessages = (contents: QueueContents | undefined): boolean =>
  contents !== undefined && contents.messages !== 0;

export const isInUse = (contents: QueueContents | undefined): boolean =>
  hasMessages(contents) || Boolean(contents?.consumers);

export function describeQueueCounts({ messages, consumers }: QueueContents): string {
  return `${messages === undefined ? "an unknown number of messages" : formatCount(messages, "message")} and ${formatCount(consumers, "consumer")}`;
}

/** What the checks of queued messages need to know, besides definitions. */
export interface ContentsContext {
  getContents(queue: Queue): QueueContents;
  consent: Consent;
}

export const mayDiscard = ({ queueNames, objectIds }: Consent, queue: Queue): boolean =>
  queueNames.has(queue.name) ||
  Boolean(objectIds?.has(getObjectId(queue)) || objectIds?.has(getVhostId(queue.vhost)));

export const describeConsent = ({ name }: Queue): string => `To accept the loss, set WARREN_DISCARD=${name}.`;
