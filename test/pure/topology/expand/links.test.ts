import { expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import { getRequiredPlugins } from "../../../../topology/expand/links.ts";
import { filterByKind } from "../../../../topology/model/objects.ts";
import { PolicyIndex } from "../../../../topology/rabbitmq/effective-settings.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";
import { validateTopology } from "../../../../topology/validate/index.ts";

const version = DEFAULT_VERSION;
const uri = { secret: "east" };
const loadVhost = (vhost) => loadTopology([], { vhosts: { v: { defaults: { maxBytes: "1MB" }, ...vhost } } });
const validateVhost = (vhost) => validateTopology(loadVhost(vhost), { version });

test("federation merges with the user's policy, a queue's settings and the safe defaults", () => {
  const { model, findings } = validateVhost({
    exchanges: { events: { type: "fanout" } },
    queues: { jobs: { settings: "policy", maxLength: 10, bindings: [{ exchange: "events" }] } },
    policies: { slow: { pattern: "^jobs$", applyTo: "queues", definition: { "consumer-timeout": 60_000 } } },
    federation: {
      east: { uri, exchanges: ["events"], queues: ["jobs"] },
      west: { uri, exchanges: ["events"] },
    },
  });
  expect(findings).toEqual([]);
  const policies = new PolicyIndex(model.objects, version);
  const getAppliedDefinition = (name) =>
    policies.getAppliedPolicy(model.objects.find((object) => object.name === name)).definition;
  const set = filterByKind(model.objects, "parameter").find(
    ({ component }) => component === "federation-upstream-set",
  );
  expect(set.value).toEqual([{ upstream: "east" }, { upstream: "west" }]);
  expect(getAppliedDefinition("events")).toEqual({
    "federation-upstream-set": set.name,
    "alternate-exchange": "warren.unroutable",
  });
  expect(getAppliedDefinition("jobs")).toMatchObject({
    "federation-upstream": "east",
    "consumer-timeout": 60_000,
    "max-length": 10,
    overflow: "reject-publish",
  });
});

test.each([
  { shovels: { s: { from: { queue: "q" }, to: { uri: "amqp://u:hunter2@h/v", queue: "q" } } } },
  { shovels: { s: { from: { queue: "q" }, to: { uri: "amqps://h?password=hunter2", queue: "q" } } } },
  { federation: { f: { uri: ["amqp://a", "amqps://u:hunter2/x@b"], queues: ["q"] } } },
  { parameters: { shovel: { s: { "src-uri": ["AMQP://u:hunter2@h"] } } } },
])("a password in a URI is an error that does not repeat it, case %#", (links) => {
  const result = validateVhost({ queues: { q: {} }, ...links });
  expect(result.findings).toContainEqual(
    expect.objectContaining({ severity: "error", rule: "password-in-uri" }),
  );
  expect(JSON.stringify(result)).not.toContain("hunter2");
});

test.each([
  ["link-end-missing", { shovels: { s: { from: { queue: "typo" }, to: { uri, queue: "q" } } } }],
  ["link-end-missing", { shovels: { s: { from: { uri, queue: "q" }, to: { exchange: "typo" } } } }],
  ["link-end-missing", { federation: { f: { uri, exchanges: ["typo"] } } }],
  ["shovel-loop", { shovels: { s: { from: { queue: "q" }, to: { queue: "q" } } } }],
  ["not-federable", { queues: { q: { type: "stream" } }, federation: { f: { uri, queues: ["q"] } } }],
])("%s, case %#", (rule, links) => {
  expect(validateVhost({ queues: { q: {} }, ...links }).findings.map((finding) => finding.rule)).toContain(
    rule,
  );
});

test.each([{}, { queue: "q", exchange: "x" }, { queue: "q", key: "k" }])(
  "a shovel cannot lead to %j",
  (to) => {
    expect(() => validateVhost({ queues: { q: {} }, shovels: { s: { from: { queue: "q" }, to } } })).toThrow(
      "give either `queue`, or `exchange`",
    );
  },
);

test("only the plugins that links use are needed", () => {
  const listPlugins = (vhost) => getRequiredPlugins(loadVhost(vhost).config);
  expect(listPlugins({})).toEqual([]);
  expect(listPlugins({ parameters: { shovel: { s: {} } } })).toEqual([
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
  ]);
  expect(listPlugins({ federation: { f: { uri, exchanges: ["amq.topic"] } } })).toEqual([
    "rabbitmq_federation",
    "rabbitmq_federation_management",
  ]);
});

test("links acknowledge after a confirm, and a federation buffer outlasts its link", () => {
  const { model } = validateVhost({
    queues: { q: {} },
    shovels: { s: { from: { queue: "q" }, to: { uri, queue: "q" } } },
    federation: { f: { uri, queues: ["q"] } },
  });
  expect(filterByKind(model.objects, "parameter").map(({ value }) => value)).toMatchObject([
    { "ack-mode": "on-confirm" },
    { "ack-mode": "on-confirm", "resource-cleanup-mode": "never" },
  ]);
});
