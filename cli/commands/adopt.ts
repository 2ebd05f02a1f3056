import { type Command, Option } from "commander";
import { addCommand, withOfflineOptions } from "../options.ts";

/** For commands whose standard output is a document that users redirect: sends findings to standard error instead. */
async function rethrowAsRefusal(error: unknown): Promise<never> {
  throw (await import("../errors.ts")).convertFindingsToRefusal(error);
}

function registerDefinitionCommands(program: Command): void {
  addCommand(program, "import", "print a definitions export, or a running broker, as a topology")
    .argument("[file]", "definitions JSON; default: the broker of WARREN_URL or of the stack")
    .option("--vhost <name>", "import only this vhost, or name the vhost of a single vhost's export")
    .option("--secrets <file>", "write password hashes and URIs to this new file, which only you can read")
    .action(async (file, options) =>
      (await import("../handlers/import.ts")).runImport(file, options).catch(rethrowAsRefusal),
    );

  withOfflineOptions(
    addCommand(program, "export", "print the topology as definitions that the broker imports"),
  )
    .option("--secrets <file>", "include the password hashes and URIs in this file")
    .addOption(
      new Option("--show-secrets", "include the stack's password hashes and URIs").conflicts("secrets"),
    )
    .action(async (files, options) =>
      (await import("../handlers/export.ts")).runExport(files, options).catch(rethrowAsRefusal),
    );

  addCommand(program, "secrets", "encrypt a secrets file into the stack's config")
    .argument("<file>", "as `warren import --secrets` writes it")
    .action(async (file, options) => (await import("../handlers/secrets.ts")).runSecrets(file, options));
}

function registerPullRequestCommands(program: Command): void {
  addCommand(program, "preview", "check, plan and `pulumi preview` a stack, and print the result as Markdown")
    .option("--expect-no-changes", "exit 1 if anything differs, or the broker cannot be read")
    .option("--save <directory>", "also write the result to DIRECTORY/STACK.json, for `warren comment`")
    .action(async (options) => (await import("../handlers/preview.ts")).runPreview(options));

  program
    .command("comment")
    .description("post saved previews as one comment on a GitHub pull request, or update it")
    .argument("<number>", "the pull request")
    .requiredOption("--stacks <names>", "the stacks that should have a preview, separated by commas")
    .requiredOption("--from <directory>", "where `warren preview --save` wrote them")
    .option("--author <login>", "the account that GITHUB_TOKEN belongs to", "github-actions[bot]")
    .action(async (number, options) => (await import("../handlers/comment.ts")).runComment(number, options));

  const sandbox = program.command("sandbox").description("run a temporary broker for a pull request");
  sandbox
    .command("up")
    .description("create or update the stack pr-NUMBER")
    .argument("<number>", "the pull request")
    .requiredOption("--like <stack>", "the stack whose topology, RabbitMQ version and plugins to use")
    .option("--host <url>", "a Docker host, as ssh://[USER@]HOST[:PORT]; default: your own engine")
    .action(async (number, options) =>
      (await import("../handlers/sandbox.ts")).runSandboxUp(number, options),
    );
  sandbox
    .command("down")
    .description("destroy the stack pr-NUMBER with its data, if there is one")
    .argument("<number>", "the pull request")
    .action(async (number) => (await import("../handlers/sandbox.ts")).runSandboxDown(number));
}

export function registerAdoptionCommands(program: Command): void {
  registerDefinitionCommands(program);
  registerPullRequestCommands(program);
}
