// The expected values were produced by release 0.1.0. Brokers store the ids and digests.
import { expect, test } from "vitest";
import { formatObjectLabel, getObjectId } from "../../../../topology/model/identity.ts";
import { KINDS } from "../../../../topology/model/kinds.ts";
import { fromDefinitions } from "../../../../topology/rabbitmq/definitions.ts";
import { toDefinitions } from "../../../../topology/rabbitmq/export.ts";
import { computeDigest, toCanonicalJson } from "../../../../util/hash.ts";
import definitions from "../../../fixtures/0.1.0/sample-definitions.json" with { type: "json" };
import { SAMPLE_OBJECTS } from "../../../support/sample-objects.ts";

test("every kind has a sample", () => {
  expect(new Set(SAMPLE_OBJECTS.map(({ kind }) => kind))).toEqual(new Set(KINDS));
});

test("ids and labels are stable", () => {
  expect(SAMPLE_OBJECTS.map((object) => [getObjectId(object), formatObjectLabel(object)])).toEqual([
    ['["vhost","a/b"]', 'vhost "a/b"'],
    ['["user","app"]', 'user "app"'],
    ['["permission","a/b","app"]', 'permissions of "app" in "a/b"'],
    ['["topicPermission","a/b","app","events"]', 'topic permissions of "app" on "events" in "a/b"'],
    ['["exchange","a/b","events"]', 'exchange "events" in "a/b"'],
    ['["queue","a/b","jobs"]', 'queue "jobs" in "a/b"'],
    ['["binding","a/b","events","queue","jobs","k"]', 'binding "events" -> "jobs" by "k" in "a/b"'],
    [
      '["binding","a/b","events","queue","jobs","k","39704572183b"]',
      'binding "events" -> "jobs" by "k" {"z":[{"a":null,"b":1}],"é":"值"} in "a/b"',
    ],
    ['["policy","a/b","cap"]', 'policy "cap" in "a/b"'],
    ['["operatorPolicy","a/b","cap"]', 'operator policy "cap" in "a/b"'],
    ['["parameter","a/b","shovel","out"]', 'shovel "out" in "a/b"'],
  ]);
});

test("canonical JSON and digests are stable", () => {
  expect(toCanonicalJson({ é: "值", z: [{ b: 1, a: null }] })).toBe('{"z":[{"a":null,"b":1}],"é":"值"}');
  expect(computeDigest("files")).toBe("5227e558b8d5");
});

test("every kind is exported to definitions and parsed from them", () => {
  expect(JSON.stringify(toDefinitions(SAMPLE_OBJECTS, "4.2.5"))).toBe(JSON.stringify(definitions));
  expect(fromDefinitions(definitions)).toEqual(SAMPLE_OBJECTS);
});
