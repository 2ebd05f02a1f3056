// Compares `warren check` with every tested broker version.
import pMap from "p-map";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { loadTopology } from "../../config/load.ts";
import { filterByKind, type Json, type QueueType } from "../../topology/model/objects.ts";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { compilePattern } from "../../topology/rabbitmq/patterns.ts";
import { getSettingSpecs } from "../../topology/rabbitmq/setting-keys.ts";
import { validateTopology } from "../../topology/validate/index.ts";
import { startBroker, type TestBroker } from "../support/broker.ts";
import { CLAIMS, verifyClaim } from "../support/claims/index.ts";
import { logIn } from "../support/claims/proofs.ts";
import { deployValidatedVhost, type VhostInput } from "../support/validated-vhost.ts";
import { BROKER_VERSIONS } from "../support/versions.ts";

const QUEUE_TYPES: QueueType[] = ["classic", "quorum", "stream"];

describe.each(BROKER_VERSIONS)("RabbitMQ %s", (version) => {
  const capabilities = getCapabilities(version);
  const specs = getSettingSpecs(version);
  let broker: TestBroker;
  beforeAll(async () => {
    broker = await startBroker({ version });
  });
  afterAll(() => broker?.stop());

  const isAccepted = (path: string, body: object, method = "PUT") =>
    broker.api(method, path, body).then(
      () => true,
      (error) => (error.status >= 400 ? false : Promise.reject(error)),
    );
  const listQueues = (vhost: string): Promise<{ name: string; policy?: string }[]> =>
    broker.api("GET", `queues/${vhost}?disable_stats=true`);
  const hasFinding = (rules: RegExp, vhost: VhostInput, users = {}) =>
    validateTopology(loadTopology([], { vhosts: { v: vhost }, users }), {
      version,
      plugins: ["rabbitmq_prometheus"],
    }).findings.some(({ rule, message }) => rules.test(rule) && !message.includes("accept and ignore"));
  const getValidValue = (key: string) => {
    const { value } = specs.get(key) ?? {};
    return [value?.words?.[0], "7D", 100_000, 100, 2, true].find(
      (sample) => sample !== undefined && value?.test(sample),
    ) as Json;
  };

  test.concurrent.for(CLAIMS.filter(({ appliesTo }) => appliesTo?.(capabilities)))("$rule: $about", (claim) =>
    verifyClaim(broker, claim),
  );

  test("check refuses exactly the arguments that the broker refuses", async () => {
    const vhost = await broker.vhost();
    const cases = [...specs].flatMap(([key, { argument }]) => {
      const [supportedType = "classic"] = argument ?? [];
      // 3.13 never responds to a declaration with some invalid locators.
      const isResponsive = key !== "queue-master-locator" || capabilities.classicLeaderLocator;
      const boundaryValues = argument && isResponsive ? [-1, 0, 1.5, "5", 2 ** 40] : [];
      return [
        ...(argument ? QUEUE_TYPES : [supportedType]).map((type) => ({
          key,
          type,
          value: getValidValue(key),
        })),
        ...boundaryValues.map((value) => ({ key, type: supportedType, value })),
      ];
    });
    const differences = await pMap(
      cases,
      async ({ key, type, value }, index) => {
        const table = {
          ...(key === "dead-letter-routing-key" && { "x-dead-letter-exchange": "" }),
          [`x-${key}`]: value,
        };
        const accepted = await isAccepted(`queues/${vhost}/q${index}`, {
          durable: true,
          arguments: { ...table, "x-queue-type": type },
        });
        const refused = hasFinding(/^argument-(refused|value)$/, {
          queues: { q: { type, arguments: table } },
        });
        return accepted === refused
          ? `${type} x-${key}: ${JSON.stringify(value)} is ${accepted ? "accepted" : "refused"}`
          : [];
      },
      { concurrency: 4 },
    );
    await broker.api("DELETE", `vhosts/${vhost}`);
    expect(differences.flat()).toEqual([]);
  });

  test("check predicts which policies are refused, and which queues skip them", async () => {
    const vhost = await broker.vhost();
    for (const type of QUEUE_TYPES)
      await broker.api("PUT", `queues/${vhost}/${type}`, {
        durable: true,
        arguments: { "x-queue-type": type },
      });
    const differences: string[] = [];
    async function comparePolicy(
      section: "policies" | "operatorPolicies",
      key: string,
      value: Json,
      pattern = "^none$",
    ) {
      const mirroring = key.startsWith("ha-") && { "ha-mode": key === "ha-params" ? "exactly" : "all" };
      const policy = { pattern, definition: { ...mirroring, [key]: value } };
      const accepted = await isAccepted(`${section.replace("P", "-p")}/${vhost}/p`, {
        ...policy,
        "apply-to": "queues",
      });
      if (accepted === hasFinding(/^(policy-refused|plugin-missing)$/, { [section]: { p: policy } }))
        differences.push(
          `${section} ${key}: ${JSON.stringify(value)} is ${accepted ? "accepted" : "refused"}`,
        );
      for (const queue of accepted && !pattern ? await listQueues(vhost) : []) {
        const isSkipped = hasFinding(/^policy-(skipped|not-applied)$/, {
          policies: { p: policy },
          queues: { q: { type: queue.name as QueueType } },
        });
        if (isSkipped === (queue.policy === "p"))
          differences.push(`${queue.name} ${isSkipped ? "applies" : "skips"} ${key}`);
      }
    }
    for (const key of specs.keys()) {
      const validValue = key === "ha-params" ? 2 : getValidValue(key);
      await comparePolicy("operatorPolicies", key, validValue);
      await comparePolicy("policies", key, validValue, "");
      for (const value of [-1, 0, "5"]) await comparePolicy("policies", key, value);
    }
    await broker.api("DELETE", `vhosts/${vhost}`);
    expect(differences).toEqual([]);
  });

  test("check has the broker's limits on patterns, definitions and # wildcards", async () => {
    const vhost = await broker.vhost();
    await broker.api("PUT", `users/${vhost}`, { password: "limits", tags: [] });
    for (const byteCount of [1024, 1025, 4096, 4097]) {
      const pattern = "é".padEnd(byteCount - 1, "a");
      const policy = { pattern, definition: { "max-length": 1 } };
      const permission = { configure: "", write: "", read: pattern };
      const passesCheck = (config, access = {}) =>
        !hasFinding(/^pattern-too-long$/, config, { u: { access: { v: access } } });
      expect(
        [
          passesCheck({ policies: { policy } }),
          passesCheck({ operatorPolicies: { policy } }),
          passesCheck({}, permission),
          passesCheck({}, { topics: { "amq.topic": { read: pattern } } }),
        ],
        `${byteCount} bytes`,
      ).toEqual([
        await isAccepted(`policies/${vhost}/p`, policy),
        await isAccepted(`operator-policies/${vhost}/p`, { ...policy, "apply-to": "queues" }),
        await isAccepted(`permissions/${vhost}/${vhost}`, permission),
        await isAccepted(`topic-permissions/${vhost}/${vhost}`, {
          exchange: "amq.topic",
          write: "",
          read: pattern,
        }),
      ]);
    }
    for (const length of [65_490, 65_500]) {
      const policy = { pattern: "^none$", definition: { "alternate-exchange": "a".repeat(length) } };
      expect(hasFinding(/^policy-refused$/, { policies: { policy } }), `${length} bytes`).toBe(
        !(await isAccepted(`policies/${vhost}/p`, policy)),
      );
    }
    await broker.api("PUT", `queues/${vhost}/q`, { durable: true });
    for (const key of ["#.a.#", "#.a.#.b.#", "#.#.a#"]) {
      expect(
        hasFinding(/^binding-refused$/, { queues: { q: { bindings: [{ exchange: "amq.topic", key }] } } }),
        key,
      ).toBe(!(await isAccepted(`bindings/${vhost}/e/amq.topic/q/q`, { routing_key: key }, "POST")));
    }
  });

  test("generated policies and permissions for long names are accepted, and match exactly their queues", async () => {
    const names = Array.from(
      { length: 30 },
      (_, index) =>
        `${index % 3}${index}.${String(index)
          .padEnd(200, "é+x"[index % 3])
          .slice(0, 120)}`,
    );
    const shardNames = Array.from({ length: 800 }, (_, index) => `orders.shard-${index}`);
    const queues = Object.fromEntries(names.map((name) => [name, { settings: "policy", maxLength: 1 }]));
    const { vhost, model, refusals, close } = await deployValidatedVhost(
      broker,
      { defaultQueueType: "classic", queues: { ...queues, "orders.shard-79": {}, "orders.shard-800": {} } },
      (name) => ({ [name]: { access: { [name]: { consume: shardNames } } } }),
    );
    expect(refusals).toEqual([]);
    const matchedNames = (await listQueues(vhost)).filter(({ policy }) => policy).map(({ name }) => name);
    expect(matchedNames.sort()).toEqual(names.toSorted());

    const [{ read }] = filterByKind(model.objects, "permission");
    const api = await logIn(vhost, ["management"], broker);
    const getMessage = (queue) =>
      api("POST", `queues/${vhost}/${queue}/get`, {
        count: 1,
        ackmode: "ack_requeue_true",
        encoding: "auto",
      });
    expect(await getMessage("orders.shard-79"), read).toEqual([]);
    await expect(getMessage("orders.shard-800")).rejects.toThrow(/ACCESS_REFUSED|refused/);
    await close();
  });

  test("patterns match the same names as on the broker", async () => {
    const vhost = await broker.vhost();
    const names = ["a.b", "axb", "A.B", "é", "q7", "a+b", "a.events", "a".repeat(43)];
    for (const name of names)
      await broker.api("PUT", `queues/${vhost}/${encodeURIComponent(name)}`, { durable: true });
    const patterns = String.raw`a.b ^a\.b$ (?i)^a ^(?i)a\.b ^.$ ^..$ \Aq[[:digit:]]\z \Qa+b\E ^a++x ^(?!a) (?P<n>x) (?>a)\+ [*+]+b ( * ^[aA](?:|\.[bB])$ ^(?!amq\.)(\w+\.?)+\.events$`;
    for (const pattern of ["", ...patterns.split(" ")]) {
      const matches = compilePattern(pattern);
      expect(
        await isAccepted(`policies/${vhost}/p`, { pattern, definition: { "max-length": 1 } }),
        pattern,
      ).toBe(!!matches);
      if (!matches) continue;
      const matchedNames = (await listQueues(vhost)).filter(({ policy }) => policy).map(({ name }) => name);
      expect(matchedNames.sort(), pattern).toEqual(names.filter(matches).sort());
    }
  });
});
