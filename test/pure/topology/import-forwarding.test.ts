import { expect, test } from "vitest";
import { loadTopology } from "../../../config/load.ts";
import { addForwardingObjects, buildForwardingQueue } from "../../../topology/expand/forwarding.ts";
import { expandTopology } from "../../../topology/expand/index.ts";
import { importDefinitions } from "../../../topology/import/index.ts";
import { indexById } from "../../../topology/model/identity.ts";
import { toDefinitions } from "../../../topology/rabbitmq/export.ts";
import { DEFAULT_VERSION as version } from "../../../topology/rabbitmq/versions.ts";

test("a forwarding queue is imported as its `retired` entry", () => {
  const vhost = { queues: { jobs: {} }, retired: { work: { moveTo: "jobs" } } };
  const { model } = expandTopology(loadTopology([], { vhosts: { v: vhost } }).config, { version });
  const live = indexById([buildForwardingQueue({ vhost: "v", name: "work" })]);
  const { objects } = addForwardingObjects(model, live, { owner: "files", version });
  const { queues, exchanges, policies, retired } = importDefinitions(toDefinitions(objects, version)).topology
    .vhosts.v;
  expect({ queues: Object.keys(queues), exchanges, policies, retired }).toEqual({
    queues: ["jobs"],
    retired: vhost.retired,
  });
});
