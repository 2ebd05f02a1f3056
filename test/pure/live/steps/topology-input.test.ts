import { expect, test } from "vitest";
import { fromTopologyStepInput, toTopologyStepInput } from "../../../../live/steps/topology-input.ts";

const STORED_INPUT =
  '{"access":{"managementUrl":"http://a","amqpUrl":"amqp://a","ssh":"ssh://a","username":"admin","password":"p",' +
  '"tls":{"ca":"1","cert":"2","key":"3"},"nodes":[{"container":"c","dockerHost":"ssh://a"}],' +
  '"standbys":[{"managementUrl":"http://b","amqpUrl":"amqp://b"}]},"owner":"shop.prod","sandbox":false,' +
  '"intent":{"config":{"vhosts":{}},"takeOver":["jobs"],"secrets":{"passwords":{"a":"1"},"passwordHashes":{"b":"2"},' +
  '"uris":{"c":"3"}},"generatedPasswords":{"d":"4"}}}';

const PARAMETERS = {
  sandbox: false,
  owner: "shop.prod",
  connectionConfig: {
    username: "admin",
    password: "p",
    ssh: "ssh://a",
    amqpUrl: "amqp://a",
    managementUrl: "http://a",
    standbys: [{ amqpUrl: "amqp://b", managementUrl: "http://b" }],
    nodes: [{ dockerHost: "ssh://a", container: "c" }],
    tls: { key: "3", cert: "2", ca: "1" },
  },
  desiredState: {
    generatedPasswords: { d: "4" },
    secrets: { uris: { c: "3" }, passwordHashes: { b: "2" }, passwords: { a: "1" } },
    takeOver: ["jobs"],
    config: { vhosts: {} },
  },
};

test("the stored input of a topology step has fixed text, and is read back", () => {
  expect(JSON.stringify(toTopologyStepInput(PARAMETERS))).toBe(STORED_INPUT);
  expect(fromTopologyStepInput(JSON.parse(STORED_INPUT))).toEqual(PARAMETERS);
});
