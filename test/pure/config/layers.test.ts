import { mkdirSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { loadTopology } from "../../../config/load.ts";
import { expandTopology } from "../../../topology/expand/index.ts";
import { DEFAULT_VERSION } from "../../../topology/rabbitmq/versions.ts";
import { collectFindings, writeScratchFile } from "../../support/topology.ts";

/** Writes `files` by relative path, and returns a function that makes such paths absolute. */
function writeFiles(files) {
  const directory = dirname(writeScratchFile("", "README.md"));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), text);
  }
  return (...entries) => entries.map((entry) => join(directory, entry));
}

const buildVhost = (fields) => `vhosts: { shop: { ${fields} } }`;

function getQueueArguments(entries) {
  // The steps receive the configuration as JSON.
  const config = JSON.parse(JSON.stringify(loadTopology(entries).config));
  const { objects } = expandTopology(config, { version: DEFAULT_VERSION }).model;
  const queues = objects.filter(({ kind, origin }) => kind === "queue" && !origin.generated);
  return Object.fromEntries(queues.map((queue) => [queue.name, queue.arguments]));
}

const summarizeFindings = (entries) =>
  collectFindings(entries)
    .filter(({ rule }) => rule !== "no-cap")
    .map(
      ({ severity, rule, path, file, line }) =>
        `${basename(file)}:${line} ${severity} ${rule} ${path.join(".")}`,
    );

describe("a directory or glob", () => {
  const TEAMS = {
    "base.yaml": buildVhost("defaults: { maxLength: 1, maxBytes: 1000 }"),
    "teams/billing.yaml": buildVhost(
      "defaults: { maxLength: 2 }, queues: { billing: {}, log: { type: stream } }",
    ),
    "teams/search/index.yml": buildVhost(
      "defaults: { maxBytes: 3000, maxLength: null }, queues: { search: {} }",
    ),
    "teams/mail.json": '{ "vhosts": { "shop": { "queues": { "mail": {} } } } }',
    "teams/notes.txt": "not a topology",
    "prod.yaml": buildVhost("defaults: { maxBytes: 9000 }, queues: { mail: null }"),
  };

  test.for(["teams", "teams/**/*.{yaml,yml,json}"])(
    "applies each file's defaults to its own queues: %s",
    (entry) => {
      expect(getQueueArguments(writeFiles(TEAMS)(entry))).toEqual({
        billing: { "x-max-length": 2 },
        log: {},
        search: { "x-max-length-bytes": 3000 },
        mail: {},
      });
    },
  );

  test("overrides the defaults of earlier entries", () => {
    const entries = writeFiles(TEAMS)("base.yaml", "teams");
    expect(getQueueArguments(entries)).toEqual({
      billing: { "x-max-length": 2, "x-max-length-bytes": 1000 },
      log: { "x-max-length-bytes": 1000 },
      search: { "x-max-length-bytes": 3000 },
      mail: { "x-max-length": 1, "x-max-length-bytes": 1000 },
    });
  });

  test("is overridden by later entries", () => {
    expect(getQueueArguments(writeFiles(TEAMS)("teams", "prod.yaml"))).toEqual({
      billing: { "x-max-length": 2, "x-max-length-bytes": 9000 },
      log: { "x-max-length-bytes": 9000 },
      search: { "x-max-length-bytes": 9000 },
    });
  });

  test("joins `external` and `expect`, and accepts equal settings", () => {
    const buildFile = (name) =>
      buildVhost(
        `unroutable: drop, external: { queues: [${name}] }, expect: [{ exchange: ${name}, reaches: [] }]`,
      );
    const { shop } = loadTopology(writeFiles({ "a.yaml": buildFile("a"), "b.yaml": buildFile("b") })("."))
      .config.vhosts;
    expect(shop.external.queues).toEqual(["a", "b"]);
    expect(shop.expect.map(({ exchange }) => exchange)).toEqual(["a", "b"]);
  });

  test.for([
    ["vhosts.shop.queues.audit", buildVhost("queues: { audit: {} }")],
    ["vhosts.shop.exchanges.orders", buildVhost("exchanges: { orders: {} }")],
    ["vhosts.shop.parameters.c.p", buildVhost("parameters: { c: { p: { a: 1 } } }")],
    ["users.billing", "users: { billing: {} }"],
    ["vhosts.shop.unroutable", buildVhost("unroutable: keep"), buildVhost("unroutable: drop")],
    ["vhosts.shop.queues.audit", buildVhost("queues: { audit: {} }"), buildVhost("queues: { audit: null }")],
  ])("reports both definitions of %s", ([path, first, second = first]) => {
    const entries = writeFiles({ "a.yaml": `\n${first}`, "b.yaml": `\n\n${second}` })("*.yaml");
    expect(summarizeFindings(entries)).toEqual([`b.yaml:3 error duplicate-definition ${path}`]);
    expect(() => loadTopology(entries).config).toThrow(/a\.yaml:2, and/);
  });

  test("reports invalid and unused defaults in their own file", () => {
    const entries = writeFiles({
      "a.yaml": buildVhost("defaults: { ttl: 5 }, queues: { a: {} }"),
      "b.yaml": buildVhost("defaults: { maxLength: 5 }"),
    })(".");
    expect(summarizeFindings(entries)).toEqual([
      "b.yaml:1 warning defaults-unused vhosts.shop.defaults",
      "a.yaml:1 error schema vhosts.shop.defaults.ttl",
    ]);
  });

  test.for([".", "*.yaml"])("with no file is an error: %s", (entry) => {
    expect(() => loadTopology(writeFiles({})(entry))).toThrow("matches no topology file");
  });

  test("is not assumed for a file whose name has a glob character", () => {
    expect(
      getQueueArguments(writeFiles({ "[a].yaml": buildVhost("queues: { a: {} }") })("[a].yaml")),
    ).toEqual({ a: {} });
  });
});

describe("a later file in a list", () => {
  const checkOverride = (fields) =>
    summarizeFindings(
      writeFiles({
        "a.yaml": buildVhost(
          "defaults: { maxBytes: 100MiB }, queues: { audit: { bindings: [{ exchange: amq.topic, key: a }] } }",
        ),
        "b.yaml": buildVhost(fields),
      })("a.yaml", "b.yaml"),
    );

  test("gets a warning if it removes a binding", () => {
    expect(checkOverride("queues: { audit: { bindings: [{ exchange: amq.topic, key: b }] } }")).toEqual([
      "b.yaml:1 warning bindings-replaced vhosts.shop.queues.audit.bindings",
    ]);
  });

  test("gets a warning if the defaults for its new queues change earlier queues", () => {
    expect(checkOverride("defaults: { maxBytes: 10MiB }, queues: { search: {} }")).toEqual([
      "b.yaml:1 warning defaults-override vhosts.shop.defaults.maxBytes",
    ]);
  });

  test.for([
    "defaults: { maxBytes: 10MiB }",
    "defaults: { maxBytes: 100MiB }, queues: { search: {} }",
    "queues: { audit: { bindings: [] } }",
    "queues: { audit: { bindings: [{ key: 'a', exchange: amq.topic }, { exchange: amq.topic, key: b }] } }",
    "queues: { audit: { bindings: [{ exchange: amq.topic, key: b }], silence: { bindings-replaced: intended } } }",
  ])("gets no warning for %s", (fields) => {
    expect(checkOverride(fields)).toEqual([]);
  });
});
