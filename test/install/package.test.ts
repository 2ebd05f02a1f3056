// Runs outside the lab, since npm needs its registry, and enters it for each command as a user there would.
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { toBackendUrl } from "../../scripts/paths.js";
import { root } from "../../scripts/project.js";
import { createUniqueName } from "../support/broker.ts";
import { findManualSnippets } from "../support/manual.ts";
import { expectSuccess } from "../support/outcome.ts";
import { findFreePort } from "../support/wait.ts";

const temporaryDirectory = mkdtempSync(join(tmpdir(), "warren-install-"));
const repositoryDirectory = join(temporaryDirectory, "source");
afterAll(() => rmSync(temporaryDirectory, { recursive: true, force: true }));

/** Creates an empty project, and installs the package from `specifier` as a user would. */
async function createProject(specifier) {
  const cwd = join(temporaryDirectory, createUniqueName("project"));
  mkdirSync(join(cwd, "state"), { recursive: true });
  writeFileSync(join(cwd, "package.json"), "{}");
  const peers = Object.keys(manifest.peerDependencies).map(
    (name) => `${name}@${manifest.devDependencies[name]}`,
  );
  await execa("npm", ["install", "--prefer-offline", specifier, ...peers], { cwd });
  const env = {
    INIT_CWD: cwd,
    PULUMI_BACKEND_URL: toBackendUrl(join(cwd, "state")),
    PULUMI_CONFIG_PASSPHRASE: "test",
  };
  const runCommand = async (...command) => {
    const { exitCode, all, stdout } = await execa("node", [join(root, "test/lab/run.js"), ...command], {
      cwd,
      env,
      all: true,
      reject: false,
    });
    expectSuccess({ exitCode, output: all });
    return stdout;
  };
  return {
    cwd,
    runCommand,
    runWarren: (...args) => runCommand(join(cwd, "node_modules/.bin/warren"), ...args),
    writeFile: (file, text) => writeFileSync(join(cwd, file), text),
  };
}

beforeAll(async () => {
  // A repository of the working tree's files, because packing rebuilds the dist/ that other tests are running.
  const { stdout } = await execa("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
    cwd: root,
  });
  for (const file of stdout.split("\0").filter((name) => name && existsSync(join(root, name))))
    cpSync(join(root, file), join(repositoryDirectory, file));
  const runGit = (...args) =>
    execa("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], {
      cwd: repositoryDirectory,
    });
  await runGit("init");
  await runGit("add", "--all");
  await runGit("commit", "--message", "Package");
});

test("from a git URL, warren init scaffolds a stack that pulumi up runs", async () => {
  const project = await createProject(`git+${pathToFileURL(repositoryDirectory)}`);
  await project.runWarren("init");
  const stackFile = readFileSync(join(project.cwd, "Pulumi.dev.yaml"), "utf8");
  project.writeFile(
    "Pulumi.dev.yaml",
    stackFile.replace(" 5672", ` ${await findFreePort()}`).replace(" 15672", ` ${await findFreePort()}`),
  );
  await project.runCommand("pulumi", "stack", "init", "dev");
  expect(await project.runWarren("check")).toBe("No findings.");
  try {
    expect(await project.runCommand("pulumi", "up", "--yes", "--skip-preview")).toContain(
      "topology:app:jobs",
    );
    expect(await project.runWarren("plan")).toBe("No changes.");
  } finally {
    await project.runCommand("pulumi", "destroy", "--yes", "--skip-preview");
  }
});

describe("from the tarball", () => {
  let project;
  beforeAll(async () => {
    symlinkSync(join(root, "node_modules"), join(repositoryDirectory, "node_modules"));
    await execa("npm", ["pack", "--pack-destination", temporaryDirectory], { cwd: repositoryDirectory });
    project = await createProject(
      join(
        temporaryDirectory,
        readdirSync(temporaryDirectory).find((file) => file.endsWith(".tgz")),
      ),
    );
  });

  const buildProgram = (ports) => `
const broker = new Broker("broker", { sandbox: true, nofile: 16384, ports: ${JSON.stringify(ports)}, adminPassword: pulumi.secret("from-an-output") });
new Topology("topology", {
  broker: { managementUrl: broker.managementUrl, amqpUrl: broker.amqpUrl, username: "admin", password: broker.instance.apply(() => broker.ready.stdout.apply(() => "from-an-output")) },
  vhosts: { app: { queues: { jobs: { type: "classic", maxLength: 10 } } } },
  users: { app: { access: { app: { consume: ["jobs"] } } } },
  passwords: { app: pulumi.secret("also-an-output") },
});`;
  const moduleImports = `import * as pulumi from "@pulumi/pulumi";\nimport { Broker, Topology } from "pulumi-warren";`;
  const commonJsImports = `const pulumi = require("@pulumi/pulumi");\nconst { Broker, Topology } = require("pulumi-warren");`;

  test("a user's own program runs as CommonJS and as an ES module, with outputs as hosts and passwords", async () => {
    const body = buildProgram({ amqp: await findFreePort(), management: await findFreePort() });
    project.writeFile(
      "Pulumi.yaml",
      `name: ${createUniqueName("own")}\nruntime: { name: nodejs, options: { typescript: false } }`,
    );
    project.writeFile("index.js", commonJsImports + body);
    await project.runCommand("pulumi", "stack", "init", "dev");
    try {
      expect(await project.runCommand("pulumi", "up", "--yes")).toContain("topology:app:jobs");
      project.writeFile("package.json", '{ "type": "module", "main": "index.js" }');
      project.writeFile("index.js", moduleImports + body);
      expect(await project.runCommand("pulumi", "preview", "--expect-no-changes")).toContain("unchanged");
    } finally {
      await project.runCommand("pulumi", "destroy", "--yes", "--skip-preview");
    }
  });

  test("its types accept that program and those in the manual, and refuse a misspelt field", async () => {
    const client = "declare const channel: { publish(...args: unknown[]): void }, body: Uint8Array;";
    const snippetFiles = findManualSnippets("ts").map(({ text }, index) => {
      project.writeFile(`manual${index}.mts`, `${text}\n${client}`);
      return `manual${index}.mts`;
    });
    const source = moduleImports + buildProgram({});
    project.writeFile("valid.mts", source);
    project.writeFile("invalid.mts", source.replace("maxLength", "maxLenght"));
    const options = [
      "--noEmit",
      "--strict",
      "--skipLibCheck",
      "--module",
      "nodenext",
      "valid.mts",
      "invalid.mts",
      ...snippetFiles,
    ];
    const { stdout } = await execa(join(root, "node_modules/.bin/tsc"), options, {
      cwd: project.cwd,
      reject: false,
    });
    expect(stdout.match(/^\w+\.mts.*/gm)).toEqual([expect.stringMatching(/^invalid.*maxLenght/)]);
  });
});
