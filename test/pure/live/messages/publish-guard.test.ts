import { expect, test } from "vitest";
import { PublishGuard } from "../../../../live/messages/publish-guard.ts";
import { listLiveQueues } from "../../../../live/messages/queues.ts";
import { getObjectId } from "../../../../topology/model/identity.ts";
import { parseDiscardConsent } from "../../../../topology/plan/discard.ts";

const deadLetter = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" };
const maxBytes = { "x-max-length-bytes": 100 };

/** Returns how many of 50 messages of 10 bytes are admitted to `work`, whose dead-letter queue is `dead`. */
async function countAdmitted({ type = "classic", work, dead = {}, contents = {}, ...options }) {
  const { discard = "", isLengthEnforced = true, isReplay = false } = options;
  const objects = Object.entries({ work, dead }).map(([name, table]) => ({
    ...{ kind: "queue", vhost: "v", name, durable: true, autoDelete: false },
    ...{ type: name === "work" ? type : "classic", arguments: table },
  }));
  const broker = { version: "4.3.6", objects: [{ kind: "vhost", name: "v" }, ...objects] };
  const queues = listLiveQueues(broker);
  const guard = new PublishGuard({
    ...{ broker, queues, consent: parseDiscardConsent(discard), source: isReplay ? queues[1] : undefined },
    readContents: async (required) =>
      new Map(
        required.map((queue) => [getObjectId(queue), { messages: 0, consumers: 0, ...contents[queue.name] }]),
      ),
  });
  let admittedCount = 0;
  for (let index = 0; index < 50; index++)
    if (!(await guard.admitMessage([queues[0]], 10, isLengthEnforced))) admittedCount++;
  return admittedCount;
}

test.each([
  [50, { work: {} }],
  [0, { work: maxBytes }],
  [0, { work: maxBytes, contents: { work: { messages: 2, bytes: 20 } } }],
  [50, { work: maxBytes, discard: "work" }],
  [0, { work: maxBytes, discard: "all" }],
  [0, { type: "quorum", work: { ...maxBytes, "x-overflow": "reject-publish-dlx" } }],
  [50, { type: "quorum", work: { ...maxBytes, "x-overflow": "reject-publish" } }],
  [50, { type: "stream", work: maxBytes }],
  [50, { work: { ...maxBytes, ...deadLetter } }],
  [15, { work: { ...maxBytes, ...deadLetter }, dead: { "x-max-length": 5 } }],
  [
    12,
    {
      work: { ...maxBytes, ...deadLetter },
      dead: { "x-max-length": 5 },
      contents: { dead: { messages: 3 } },
    },
  ],
  [50, { work: { "x-max-length": 5 }, contents: { work: { messages: 5 } } }],
  [2, { work: { "x-max-length": 5 }, contents: { work: { messages: 3 } }, isLengthEnforced: false }],
  [0, { type: "quorum", work: { "x-max-length": 5, "x-delayed-retry-type": "failed" } }],
  [0, { work: { "x-message-ttl": 1000 } }],
  [0, { work: { "x-expires": 1000 } }],
  [50, { work: { "x-message-ttl": 1000, "x-expires": 1000 }, contents: { work: { consumers: 1 } } }],
  [5, { work: { "x-message-ttl": 1000, ...deadLetter }, dead: { "x-max-length": 5 } }],
  [
    50,
    {
      work: { "x-message-ttl": 1000, ...deadLetter },
      dead: { "x-max-length": 50 },
      contents: { dead: { messages: 50 } },
      isReplay: true,
    },
  ],
])("%d of 50 messages are admitted with %j", async (expected, scenario) => {
  expect(await countAdmitted(scenario)).toBe(expected);
});
