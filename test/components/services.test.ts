import { mkdtempSync, readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as pulumi from "@pulumi/pulumi";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { Monitoring } from "../../components/monitoring.ts";
import { Workers } from "../../components/workers.ts";
import { loadTopology } from "../../config/load.ts";
import { resolveOutput } from "../support/outputs.ts";

await pulumi.runtime.setMocks(
  { newResource: ({ name, inputs }) => ({ id: name, state: inputs }), call: () => ({}) },
  "warren",
  "prod",
);

const URI = "amqps://mailer:s%40cret@mq.example.com:5671/shop";
/** What the components read of a Topology on an existing broker. */
const topology = {
  config: loadTopology([], { vhosts: { shop: {} }, users: { mailer: { access: { shop: {} } } } }).config,
  connectionUris: pulumi.secret({ mailer: { shop: URI } }),
  ready: new pulumi.CustomResource("test:index:Ready", "ready"),
};
const readUploads = async ({ uploads }) =>
  Object.fromEntries((await resolveOutput(uploads)).map(({ file, content }) => [file, content]));

test("workers of an existing broker get its own address, as a secret file", async () => {
  const workers = {
    mail: { image: "php:8", user: "mailer", replicas: 2 },
    off: { image: "php:8", user: "mailer", replicas: 0 },
  };
  const { containers, urn } = new Workers("workers", { topology, workers });
  expect(await resolveOutput(urn)).toMatch(/::warren:index:Workers::workers$/);
  expect(await resolveOutput(containers.mail.map(({ name }) => name))).toEqual([
    "warren-prod-workers-mail-1",
    "warren-prod-workers-mail-2",
  ]);
  expect(containers.off).toEqual([]);
  expect(await readUploads(containers.mail[1])).toEqual({ "/run/secrets/amqp-url": URI });
  expect(await pulumi.isSecret(containers.mail[1].uploads)).toBe(true);
});

test("monitoring an existing broker needs targets, and gets a network on which Grafana finds Prometheus", async () => {
  expect(() => new Monitoring("refused", { topology })).toThrow("monitoring.targets");

  const { containers } = new Monitoring("monitoring", { topology, targets: ["mq.example.com:15692"] });
  const { grafana, prometheus } = containers;
  expect(await resolveOutput(Object.values(containers).map(({ networkMode }) => networkMode))).toEqual(
    Array(3).fill("warren-prod-monitoring-network"),
  );
  expect(await resolveOutput(grafana.ports)).toEqual([{ internal: 3000, external: 3000, ip: "127.0.0.1" }]);

  const files = await readUploads(grafana);
  const parseProvisioning = (kind) => parse(files[`/etc/grafana/provisioning/${kind}/warren.yml`]);
  expect(parseProvisioning("datasources").datasources[0].url).toBe(
    `http://${await resolveOutput(prometheus.hostname)}:9090`,
  );
  expect(
    JSON.parse(files[`${parseProvisioning("dashboards").providers[0].options.path}/warren.json`]).title,
  ).toBe("RabbitMQ: warren.prod");
});

test("`writeTo` is written once the topology is applied, and not by the constructor", async () => {
  const writeTo = mkdtempSync(join(tmpdir(), "warren-monitoring-"));
  const monitoring = new Monitoring("files", { topology, targets: ["mq.example.com:15692"], writeTo });
  expect(readdirSync(writeTo)).toEqual([]);
  await expect
    .poll(() => readdirSync(writeTo).sort())
    .toEqual(["dashboard.json", "prometheus.yml", "rules.yml"]);
  expect(await resolveOutput(monitoring.urn)).toMatch(/::warren:index:Monitoring::files$/);
});
