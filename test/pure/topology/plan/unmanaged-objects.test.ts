import { expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import { getVhostId, indexById } from "../../../../topology/model/identity.ts";
import { describeUnmanagedObjects } from "../../../../topology/plan/unmanaged-objects.ts";

test("objects that `external` matches, and their bindings, are not reported as unmanaged", () => {
  const endpoints = { source: "amq.topic", destinationType: "queue", destination: "app.jobs" };
  const live = indexById([
    { kind: "queue", vhost: "v", name: "app.jobs" },
    { kind: "binding", vhost: "v", ...endpoints, key: "", arguments: {} },
    { kind: "queue", vhost: "v", name: "other" },
  ]);
  const { vhosts } = loadTopology([], { vhosts: { v: { external: { queues: ["app.*"] } } } }).config;
  const claims = { created: new Set(), adopted: new Set() };
  expect(describeUnmanagedObjects(live, new Set([getVhostId("v")]), claims, vhosts)).toEqual([
    'Not this stack\'s, and left alone: queue "other" in "v".',
  ]);
});
