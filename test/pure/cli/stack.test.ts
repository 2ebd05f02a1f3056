// How the command uses Pulumi and the environment. A script stands in for the Pulumi CLI.
import { chmodSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { MIN_PULUMI_VERSION } from "../../../cli/pulumi.ts";
import { DEFAULT_VERSION } from "../../../topology/rabbitmq/versions.ts";
import { runWarren } from "../../support/broker.ts";
import { writeScratchFile } from "../../support/topology.ts";

const RELEASED_STATE = readFileSync(new URL("../../fixtures/0.1.0/state.json", import.meta.url), "utf8");

/** `responses` maps the start of a Pulumi command line to its output. Other commands fail. Without it, PATH has no Pulumi. */
function createProject(responses?, stackConfig = "") {
  const cwd = dirname(writeScratchFile("vhosts: { v: {} }"));
  writeFileSync(join(cwd, "Pulumi.yaml"), "name: shop");
  writeFileSync(
    join(cwd, "Pulumi.dev.yaml"),
    `config:\n  warren:topology: [topology.yaml]\n  ${stackConfig}\n`,
  );
  symlinkSync(process.execPath, join(cwd, "node"));
  if (responses) {
    const script = `#!/usr/bin/env node
      const command = process.argv.slice(2).join(" ");
      require("node:fs").appendFileSync("calls.log", command + "\\n");
      const response = Object.entries(${JSON.stringify(responses)}).find(([prefix]) => command.startsWith(prefix));
      if (response) console.log(response[1]);
      else console.error("error: simulated failure"), (process.exitCode = 1);`;
    writeFileSync(join(cwd, "pulumi"), script);
    chmodSync(join(cwd, "pulumi"), 0o755);
  }
  return {
    runWarren: (...args) => runWarren(args, { cwd, env: { PATH: cwd } }),
    readCalls: () => readFileSync(join(cwd, "calls.log"), "utf8").trim().split("\n"),
  };
}

describe("the Pulumi CLI's version", () => {
  test.each([["check"], ["preview", "--stack", "dev"], ["sandbox", "up", "7", "--like", "dev"]])(
    "warren %s names the found and the required version",
    async (...args) => {
      const { exitCode, stderr } = await createProject({ version: "v3.99.0" }).runWarren(...args);
      expect(stderr).toContain(`requires the Pulumi CLI ${MIN_PULUMI_VERSION} or later, but found 3.99.0`);
      expect(exitCode).toBe(2);
    },
  );

  test("a missing CLI is named", async () => {
    expect((await createProject().runWarren("check")).stderr).toContain("PATH has no `pulumi`");
  });

  test("a supported CLI's own error is reported", async () => {
    const { stderr } = await createProject({ version: `v${MIN_PULUMI_VERSION}` }).runWarren("check");
    expect(stderr).toMatch(/^pulumi stack --show-name failed: error: simulated failure/);
  });

  test("is not requested when the commands succeed", async () => {
    const project = createProject({ "stack --show-name": "dev" }, "warren:broker: { version: 4.1.3 }");
    expect(await project.runWarren("check")).toMatchObject({ exitCode: 0 });
    expect(project.readCalls()).toEqual(["stack --show-name --non-interactive"]);
  });
});

test("a sandbox copies the deployed version, but not the data location", async () => {
  const responses = {
    version: `v${MIN_PULUMI_VERSION}`,
    "stack export": RELEASED_STATE,
    "stack ls": "[]",
    "": "",
  };
  const project = createProject(
    responses,
    "warren:broker: { memory: 1GB, hostname: mq, dataFolder: /srv/mq }",
  );
  expect(await project.runWarren("sandbox", "up", "7", "--like", "dev")).toMatchObject({ exitCode: 0 });
  const [, brokerJson] = /warren:broker=(\S+)/.exec(project.readCalls().join("\n"));
  expect(JSON.parse(brokerJson)).toMatchObject({
    version: "4.2.5",
    memory: 1e9,
    hosts: [],
    ports: { amqp: 10_014 },
  });
  expect(brokerJson).not.toMatch(/dataFolder|hostname/);
});

test("a setting in the project's namespace is an error", async () => {
  const project = createProject({}, "shop:rotate: { app: first }");
  expect(await project.runWarren("check", "--stack", "dev")).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/shop:rotate.*warren:rotate/s),
  });
});

describe("the broker version of an offline command", () => {
  const deployed = { "stack export": RELEASED_STATE };
  test.each([
    ["the deployed one, if the config has none", deployed, "warren:broker: { nofile: 16384 }", [], "4.2.5"],
    ["the config's", deployed, "warren:broker: { version: 4.1.3 }", [], "4.1.3"],
    ["the flag's", deployed, "", ["--broker-version", "4.0.5"], "4.0.5"],
    ["the default, for a new stack", { "stack export": '{"deployment": {}}' }, "", [], DEFAULT_VERSION],
  ])("is %s", async (_, responses, stackConfig, flags, expectedVersion) => {
    const { stdout, stderr } = await createProject(responses, stackConfig).runWarren(
      "export",
      "-s",
      "dev",
      ...flags,
    );
    expect([JSON.parse(stdout).rabbitmq_version, stderr]).toEqual([expectedVersion, ""]);
  });

  test("is reported as assumed if the state cannot be read", async () => {
    expect(await createProject().runWarren("check", "--stack", "dev")).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining(`Assuming RabbitMQ ${DEFAULT_VERSION}`),
    });
  });
});

test.each([
  [
    ["import"],
    { WARREN_URL: "amqp://user:p4ss@127.0.0.1:1" },
    "WARREN_URL must be a valid URL with scheme http or https",
  ],
  [["import"], { WARREN_URL: "http://127.0.0.1:1" }, "WARREN_URL needs credentials"],
  [["check"], {}, "There is no Pulumi project here"],
  [["check", "topology.yaml", "--broker-version", "latest"], {}, "--broker-version takes a version"],
  [["sandbox", "down", "7;x"], {}, "Expected a pull request's number"],
  [["route", "topology.yaml", "--exchange", ""], {}, "Choose one with --vhost"],
  [
    ["route", "topology.yaml", "--vhost", "a", "--exchange", "", "--header", "x"],
    {},
    "--header takes NAME=VALUE",
  ],
  [["capacity", "topology.yaml", "--nodes", "0"], {}, "--nodes:"],
])("warren %j with %j is rejected", async (args, env, expectedMessage) => {
  const cwd = dirname(writeScratchFile("vhosts: { a: {}, b: {} }"));
  const { exitCode, stderr } = await runWarren(args, { cwd, env });
  expect({ exitCode, stderr }).toEqual({ exitCode: 2, stderr: expect.stringContaining(expectedMessage) });
  expect(stderr).not.toContain("p4ss");
});
