// Few words and names, so that random bindings often match, chain and form cycles.
import * as fc from "fast-check";
import type { Json } from "../../topology/model/objects.ts";

const EXCHANGES = ["e0", "e1", "e2", "e3", "e4"];
const QUEUES = ["a", "b", "q2", "q3", "q4"];

const word = fc.constantFrom("a", "b", "");
const generateKey = (words: fc.Arbitrary<string>) =>
  fc.array(words, { maxLength: 3 }).map((all) => all.join("."));
const headerTable = fc.dictionary(
  fc.constantFrom("h", "i", "x-j"),
  fc.constantFrom<Json>(1, "1", "a", true),
  { maxKeys: 2, noNullPrototype: true },
);
const exchangeName = fc.constantFrom(...EXCHANGES, "amq.topic");
const generateBindings = (maxLength: number) =>
  fc.array(
    fc.record({
      exchange: exchangeName,
      // From 4.3.5, the broker refuses three # words.
      key: generateKey(fc.oneof(word, fc.constantFrom("*", "#", "a*"))).filter((key) => key !== "#.#.#"),
      arguments: fc
        .tuple(headerTable, fc.constantFrom("all", "any", "all-with-x", "any-with-x"))
        .map(([table, mode]) => ({ ...table, "x-match": mode })),
    }),
    { maxLength, size: "max" },
  );
const generateRecord = <Value>(names: string[], value: fc.Arbitrary<Value>) =>
  fc.record(Object.fromEntries(names.map((name) => [name, value])));
const generateOptional = <Value>(value: fc.Arbitrary<Value>) => fc.option(value, { nil: undefined, freq: 2 });

export const randomVhost = fc.record({
  unroutable: fc.constantFrom("keep", "drop"),
  exchanges: generateRecord(
    EXCHANGES,
    fc.record({
      type: fc.constantFrom("direct", "topic", "topic", "fanout", "headers"),
      alternate: generateOptional(exchangeName),
      bindings: generateBindings(2),
    }),
  ),
  queues: generateRecord(
    QUEUES,
    fc.record({
      bindings: generateBindings(4),
      deadLetter: generateOptional(
        fc.record({
          exchange: fc.oneof(exchangeName, fc.constant("")),
          routingKey: generateOptional(fc.constantFrom("a", "a.b")),
        }),
      ),
    }),
  ),
});

export const randomMessage = fc.record({
  exchange: fc.constantFrom(...EXCHANGES, "amq.topic", ""),
  key: generateKey(word),
  headers: fc
    .tuple(headerTable, fc.option(generateKey(word), { freq: 2 }))
    .map(([table, copy]) => ({ ...table, ...(copy !== null && { CC: [copy] }) })),
});
