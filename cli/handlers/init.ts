import { existsSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { Refusal } from "../../util/errors.ts";
import { MIN_PULUMI_VERSION } from "../pulumi.ts";

const buildProjectFiles = (project: string) => ({
  "Pulumi.yaml": `name: ${JSON.stringify(project)}
requiredPulumiVersion: ">=${MIN_PULUMI_VERSION}"
main: index.mjs
runtime:
  name: nodejs
  options:
    typescript: false
`,
  "index.mjs": `export * from "pulumi-warren/program";\n`,
  "Pulumi.dev.yaml": `config:
  warren:sandbox: true # destroy deletes the data too
  warren:topology: [topology.yaml]
  warren:broker:
    memory: 2GiB
    nofile: 16384 # the default is 65536, which some development machines do not allow
    ports: { amqp: 5672, management: 15672 }
`,
  "topology.yaml": `# yaml-language-server: $schema=node_modules/pulumi-warren/schema/topology.json
vhosts:
  app:
    exchanges:
      events: { type: topic }
    queues:
      jobs:
        maxBytes: 100MiB
        deadLetter: true
        bindings:
          - { exchange: events, key: "job.#" }

users:
  app:
    access:
      app: { publish: [events], consume: [jobs] }
`,
});

export function runInit(): void {
  // Containers are named after the project, so two projects on a host need different names.
  const project =
    basename(process.cwd())
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[^a-z\d]+/i, "") || "warren";
  const files = Object.entries(buildProjectFiles(project));
  const existingFiles = files.map(([file]) => file).filter(existsSync);
  if (existingFiles.length > 0)
    throw new Refusal(`Nothing was written, because this directory already has ${existingFiles.join(", ")}.`);
  for (const [file, text] of files) writeFileSync(file, text, { flag: "wx" });
  console.log(
    `Wrote ${files.map(([file]) => file).join(", ")}. Next:\n\n  pulumi stack init dev\n  pulumi up`,
  );
}
