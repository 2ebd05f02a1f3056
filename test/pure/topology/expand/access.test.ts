import { expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import { expandTopology } from "../../../../topology/expand/index.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";

function expandPermission(access) {
  const queues = { "events.log": { type: "stream" }, jobs: {} };
  const { config } = loadTopology([], { vhosts: { v: { queues } }, users: { u: { access: { v: access } } } });
  const { objects } = expandTopology(config, { version: DEFAULT_VERSION }).model;
  const { configure, write, read } = objects.find(({ kind }) => kind === "permission");
  return [configure, write, read];
}

test.for([
  [{ publish: ["events.log"] }, ["^$", "^(?:amq\\.default|events\\.log)$", "^$"]],
  [{ publish: ["jobs"] }, ["^$", "^amq\\.default$", "^$"]],
  [{ publishStreams: ["events.log"] }, ["^$", "^events\\.log$", "^$"]],
  [{ prefixes: ["a+b."] }, ["^a\\+b\\.", "^a\\+b\\.", "^a\\+b\\."]],
  [
    { presets: ["rpc-client"], consume: ["jobs"], read: "^x" },
    ["^amq\\.gen-", "^$", "^jobs$|^amq\\.gen-|^x"],
  ],
  [{ configure: "" }, ["", "^$", "^$"]],
])("%j", ([access, expected]) => {
  expect(expandPermission(access)).toEqual(expected);
});
