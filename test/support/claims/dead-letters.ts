import { setTimeout as sleep } from "node:timers/promises";
import {
  type Claim,
  deadLetterTo,
  expectDepthsAfterPublish,
  expectDepthsAfterReject,
  withQueue,
} from "./proofs.ts";

export const DEAD_LETTER_CLAIMS: Claim[] = [
  {
    rule: "dead-letter-nowhere",
    about: "a missing exchange",
    vhost: withQueue({ deadLetter: { exchange: "gone" } }),
    proof: expectDepthsAfterReject({ q: 0 }),
  },
  {
    rule: "dead-letter-nowhere",
    about: "an unbound key",
    vhost: withQueue(
      { deadLetter: { exchange: "amq.direct", routingKey: "dead" } },
      { queues: { d: { bindings: [{ exchange: "amq.direct", key: "daed" }] } } },
    ),
    proof: expectDepthsAfterReject({ q: 0, d: 0 }),
  },
  {
    rule: "dead-letter-key-unrouted",
    about: "the key is kept",
    vhost: withQueue(
      { deadLetter: { exchange: "amq.direct" } },
      { queues: { d: { bindings: [{ exchange: "amq.direct", key: "dead" }] } } },
    ),
    proof: expectDepthsAfterReject({ q: 0, d: 0 }),
  },
  {
    rule: "dead-letter-cycle",
    about: "two TTL queues",
    vhost: withQueue(
      { ttl: "20ms", deadLetter: { exchange: "amq.fanout" } },
      {
        queues: {
          r: { ttl: "20ms", ...deadLetterTo("q"), bindings: [{ exchange: "amq.fanout" }] },
          laps: { bindings: [{ exchange: "amq.fanout" }] },
        },
      },
    ),
    async proof(deployed) {
      await expectDepthsAfterPublish("", "q", 1, { laps: 1 })(deployed);
      // Long enough for many more cycles, if the message still existed.
      await sleep(500);
      await expectDepthsAfterPublish("", "", 0, { q: 0, r: 0, laps: 1 })(deployed);
    },
  },
  {
    rule: "dead-letter-loop",
    about: "overflow into itself",
    vhost: withQueue({ maxLength: 1, ...deadLetterTo("q") }),
    proof: expectDepthsAfterPublish("", "q", 3, { q: 1 }),
  },
  {
    rule: "dead-letter-loop",
    about: "a rejection returns",
    vhost: withQueue({ deadLetter: { exchange: "" } }),
    proof: expectDepthsAfterReject({ q: 1 }),
  },
  ...(["classic", "quorum"] as const).map(
    (type): Claim => ({
      rule: "dead-letter-queue-limit",
      about: type,
      vhost: withQueue(
        { maxLength: 1, deadLetter: { queue: "d" } },
        { queues: { d: { type, maxLength: 2, overflow: "reject-publish" } } },
      ),
      proof: expectDepthsAfterPublish("", "q", 21, { d: type === "classic" ? 2 : 20 }),
    }),
  ),
];
