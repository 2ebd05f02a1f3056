import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { split } from "shlex";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { declareProgram } from "../../cli/program.ts";
import { loadTopology } from "../../config/load.ts";
import { extractWarrenKeys, parseStackConfig, stackSchema } from "../../config/stack.ts";
import manifest from "../../package.json" with { type: "json" };
import { root } from "../../scripts/project.js";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { validateTopology } from "../../topology/validate/index.ts";
import { findManualSnippets, findManualTokens, pages } from "../support/manual.ts";

const lines = findManualTokens("code")
  .filter(({ lang }) => lang !== "yaml")
  .flatMap(({ page, text }) => text.split("\n").map((line) => ({ page, line, inline: false })));
const spans = findManualTokens("codespan").map(({ page, text }) => ({ page, line: text, inline: true }));
const findMatches = (pattern) =>
  [...lines, ...spans].flatMap(({ page, line, inline }) =>
    [...line.matchAll(pattern)].map(([, text]) => ({ page, text, inline })),
  );

/** Findings that only say a snippet leaves out the rest of its file. */
const INCOMPLETE = /^(binding-source|access-refused|expect)/;

test.each(findManualSnippets("yaml").filter(({ text }) => parse(text)))(
  "a YAML snippet in $page is valid",
  ({ text }) => {
    const document = parse(text);
    const stack = extractWarrenKeys(document.config ?? document);
    if (document.command) stack.workers = { worker: { image: "worker", user: "worker", ...document } };
    if (Object.keys(stack).length > 0) {
      // Secrets are set by command, so snippets leave them out.
      if (stack.existingBroker) stack.existingBroker.password = "secret";
      if (stack.broker?.tls) stack.broker.tls.key ??= "secret";
      expect(parseStackConfig({ topology: [], ...stack })).toBeDefined();
      return;
    }
    const topology = document.queues ? { vhosts: { vhost: document } } : document;
    const { findings } = validateTopology(loadTopology([], topology), { version: DEFAULT_VERSION });
    expect(findings.filter(({ severity, rule }) => severity === "error" && !INCOMPLETE.test(rule))).toEqual(
      [],
    );
  },
);

test.each(findMatches(/(?:^\$? ?|&& |npx |lab -- |`)warren ([^`>|&#]+)/g))(
  "$page: warren $text parses",
  ({ text, inline }) => {
    const program = declareProgram();
    const disableActions = (command) => {
      command.configureOutput({ writeOut() {}, writeErr() {} });
      if (command !== program) command.action(() => {});
      command.commands.forEach(disableActions);
    };
    disableActions(program);
    // Prose may name a command or an option without what it needs.
    const ignoredErrors = [
      "helpDisplayed",
      ...(inline ? ["missingArgument", "missingMandatoryOptionValue", "optionMissingArgument"] : []),
    ];
    let failure;
    try {
      program.parse(split(text), { from: "user" });
    } catch (error) {
      if (!ignoredErrors.includes(error.code?.replace("commander.", ""))) failure = error.message;
    }
    expect(failure).toBeUndefined();
  },
);

test("shell snippets parse, and name scripts, stack keys and outputs that exist", () => {
  for (const { page, text } of findManualSnippets("sh"))
    expect(spawnSync("bash", ["-n"], { input: text }).status, page).toBe(0);
  const program = readFileSync(join(root, "index.ts"), "utf8");
  const outputs = program.match(/^export const [^=]+/gm).flatMap((line) => line.match(/\w+/g));
  const known = [
    [/npm run ([\w-]+)/g, Object.keys(manifest.scripts)],
    [/pulumi config set (?:--\w+ )*--path '?(?:warren:)?(\w+)/g, Object.keys(stackSchema.shape)],
    [/\bwarren:([a-z]\w+)\b(?!:\w)/g, [...Object.keys(stackSchema.shape), "index"]],
    [/pulumi stack output (\w+)/g, outputs],
  ];
  for (const [pattern, names] of known) {
    const used = findMatches(pattern);
    expect(used.length).toBeGreaterThan(0);
    expect(used.filter(({ text }) => !names.includes(text))).toEqual([]);
  }
  const files = findMatches(/(?:^|\s)((?:config|test|scripts|examples|bench)\/[\w./-]+\.\w+)/g);
  expect(files.filter(({ text }) => !existsSync(join(root, text)))).toEqual([]);
});

test("every `pulumi config set` names the warren: namespace, which is not the default in other projects", () => {
  const keys = findMatches(/pulumi config set (?:--[\w-]+ )*'?(\w\S*)/g);
  expect(keys.length).toBeGreaterThan(0);
  expect(keys.filter(({ text }) => !text.startsWith("warren:"))).toEqual([]);
});

test("links lead to pages and headings that exist, and the README lists every page", () => {
  const toSlug = (text) =>
    text
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const headings = new Set(findManualTokens("heading").map(({ page, text }) => `${page}#${toSlug(text)}`));
  const links = [...findManualTokens("link"), ...findManualTokens("image")]
    .filter(({ href }) => !/^\w+:/.test(href))
    .map(({ page, href }) => ({
      page,
      target: href.startsWith("#") ? page + href : join(dirname(page), href),
    }));
  expect(
    links.filter(({ target }) =>
      target.includes("#") ? !headings.has(target) : !existsSync(join(root, target)),
    ),
  ).toEqual([]);
  const listed = links.filter(({ page }) => page === "README.md").map(({ target }) => target);
  expect(pages.filter((page) => page !== "README.md" && !listed.includes(page))).toEqual([]);
});
