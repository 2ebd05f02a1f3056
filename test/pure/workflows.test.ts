import { readdirSync, readFileSync } from "node:fs";
import { execa } from "execa";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { runWarren } from "../support/broker.ts";
import { skipUnlessAvailable } from "../support/requirements.ts";

const workflowFiles = readdirSync(".github/workflows").map((name) => `.github/workflows/${name}`);
const workflows = workflowFiles.map((file) => parse(readFileSync(file, "utf8")));
const listJobs = (selectedWorkflows) => selectedWorkflows.flatMap(({ jobs }) => Object.values(jobs));
const commands = listJobs(workflows)
  .flatMap((job) => [job.with?.command, ...(job.steps ?? []).map(({ run }) => run)])
  .filter(Boolean);

test("the workflows pass actionlint", async () => {
  skipUnlessAvailable("actionlint");
  expect(await execa("actionlint", workflowFiles, { reject: false })).toMatchObject({
    exitCode: 0,
    stdout: "",
  });
});

test("no expression is interpolated into a shell command", () => {
  expect(commands.filter((command) => /\$\{\{/.test(command))).toEqual([]);
});

test("every warren command in them exists, with its options", async () => {
  const calls = commands.filter((command) => command.startsWith("npx warren "));
  expect(calls.length).toBeGreaterThan(5);
  for (const call of calls) {
    const subcommand = /^npx warren ([a-z ]+) /.exec(call)[1];
    const { stdout } = await runWarren([...subcommand.split(" "), "--help"]);
    for (const expectedText of [`warren ${subcommand} `, ...(call.match(/--[\w-]+/g) ?? [])])
      expect(stdout).toContain(expectedText);
  }
});

test("secrets need a configured repository, and never reach a fork", () => {
  expect(workflows.filter(({ on }) => JSON.stringify(on).includes("pull_request_target"))).toEqual([]);
  const listJobsWithSecrets = (selectedWorkflows) => listJobs(selectedWorkflows).filter((job) => job.secrets);
  for (const job of listJobsWithSecrets(workflows)) expect(job.if).toMatch(/^vars\.WARREN_\w+ != ''/);
  const pullRequestWorkflows = workflows.filter(({ on }) => JSON.stringify(on).includes("pull_request"));
  expect(JSON.stringify(pullRequestWorkflows)).not.toContain("secrets.");
  expect(listJobsWithSecrets(pullRequestWorkflows)).toHaveLength(3);
  for (const job of listJobsWithSecrets(pullRequestWorkflows))
    expect(job.if).toContain("&& github.event.pull_request.head.repo.full_name == github.repository");
});

test.each(["staging", "prod"])("the example stack %s has no findings", async (stack) => {
  expect(JSON.parse((await runWarren(["check", "--json", "--stack", stack])).stdout).findings).toEqual([]);
});
