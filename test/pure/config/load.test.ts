import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseInput } from "../../../config/issues.ts";
import { loadTopology } from "../../../config/load.ts";
import { stackSchema } from "../../../config/stack.ts";
import { LIMITS } from "../../../config/yaml/read.ts";
import { UserError } from "../../../util/errors.ts";
import { collectFindings, writeScratchFile } from "../../support/topology.ts";

const loadConfig = (...texts: string[]) => loadTopology(texts.map((text) => writeScratchFile(text))).config;
const withQueues = (queues: string) => `vhosts:\n  v:\n    queues:\n${queues.replace(/^/gm, "      ")}\n`;
const loadQueues = (...texts: string[]) => loadConfig(...texts.map(withQueues)).vhosts.v?.queues ?? {};
const collectErrors = (content: string | Uint8Array) =>
  collectFindings([writeScratchFile(content)]).filter(({ severity }) => severity === "error");

describe("a file as people save it", () => {
  const clean = withQueues("q:\n  type: quorum\n  maxBytes: 1000000000\n  durable: true");
  const queue = { type: "quorum", maxBytes: 1e9, durable: true };

  test.for(
    Object.entries({
      "a byte-order mark": `\uFEFF${clean}`,
      CRLF: clean.replaceAll("\n", "\r\n"),
      "document markers": `---\n${clean}...\n---\n`,
      "1 GB": clean.replace("1000000000", "1 GB"),
      "1gb": clean.replace("1000000000", "1gb"),
      Quorum: clean.replace("quorum", "Quorum"),
      yes: clean.replace("true", "yes"),
      "empty sections": `${clean}    exchanges:\n    expect:\nusers:\n`,
      anchors: `x-base: &base { type: classic, maxBytes: 1GB }\n${withQueues("q: { type: quorum, <<: [*base], durable: true }")}`,
      "JSON with tabs": JSON.stringify({ vhosts: { v: { queues: { q: queue } } }, users: null }, null, "\t"),
    }),
  )("%s", ([, text]) => {
    expect(loadConfig(text)).toEqual(loadConfig(clean));
    expect(loadConfig(text).vhosts.v?.queues.q).toMatchObject(queue);
  });

  test.for([
    "404",
    "007",
    "1.10",
    "no",
    "true",
    "1e3",
    "0x1F",
    "2024-01-01",
    "12345678901234567890",
    "constructor",
    "toString",
  ])("%s is text", (text) => {
    const queues = loadQueues(
      `${text}: { deadLetter: { queue: ${text} }, bindings: [{ exchange: e, key: ${text} }] }`,
    );
    expect(Object.entries(queues)).toMatchObject([
      [text, { deadLetter: { queue: text }, bindings: [{ key: text }] }],
    ]);
  });

  test("arguments keep their types", () => {
    const table = loadQueues('q: { arguments: { a: 1, b: "1", c: true, d: no, e: 1.5, f: !!str 2 } }').q
      ?.arguments;
    expect(table).toEqual({ a: 1, b: "1", c: true, d: "no", e: 1.5, f: "2" });
  });
});

describe("several files", () => {
  test("mappings merge, lists replace, null removes, and an empty value keeps", () => {
    const base = "a: { ttl: 1s, maxLength: 1, retry: [1s, 2s] }\nb: {}\nc: { maxLength: 3 }";
    expect(loadQueues(base, "a: { ttl: ~, maxLength: 2, retry: [3s] }\nb: null\nc:\nd:")).toEqual({
      a: { maxLength: 2, retry: [3000], bindings: [] },
      c: { maxLength: 3, bindings: [] },
      d: { bindings: [] },
    });
  });

  test("inline values override files", () => {
    const { config } = loadTopology([writeScratchFile(withQueues("q: { maxLength: 1, ttl: 1s }"))], {
      vhosts: { v: { queues: { q: { maxLength: 2, ttl: undefined } } } },
    });
    expect(config.vhosts.v?.queues.q).toMatchObject({ maxLength: 2, ttl: 1000 });
  });

  test("a finding names the file that last set the value, or its nearest written ancestor", () => {
    const first = writeScratchFile(withQueues("q:\n  maxPriority: 5\n  expires: 1h"));
    const second = writeScratchFile(`# Production\r\n${withQueues("q:\n  expires: 2h\ngone: null")}`);
    expect(
      collectFindings([first, second])
        .map(({ rule, file, line }) => [rule, file, line])
        .sort(),
    ).toEqual([
      ["argument-refused", first, 5],
      ["no-cap", second, 5],
      ["queue-expires", second, 6],
      ["removes-nothing", second, 7],
    ]);
  });
});

describe("errors", () => {
  test.for([
    ["q: { maxLenght: 1 }", "is not a setting here", 'Did you mean "maxLength"?'],
    ["q: { x-message-ttl: 1s }", "is not a setting here", 'Did you mean "ttl"?'],
    [
      "q: { bindings: [{ exchange: amq.direct, routing_key: k }] }",
      "is not a setting here",
      'Did you mean "key"?',
    ],
    ["q: { deadLetter: { queu: d } }", "is not a setting here", 'Did you mean "queue"?'],
    ["q: { deadLetter: dlq }", "expected true or false, or a mapping, got text"],
    [
      "q: { type: qourum }",
      'expected one of quorum, classic, stream, got "qourum"',
      'Did you mean "quorum"?',
    ],
    ["q: { ttl: 86400 }", "86400 has no unit: write 86400s for seconds or 86400ms for milliseconds"],
    ["q: { maxLength: 10k }", 'expected a number, got "10k"'],
    ["q: { maxLength: -1 }", "must be at least 0, got -1"],
    ["q: { bindings: [{ key: k }] }", "is required"],
    ["q: { bindings: { exchange: e } }", "expected a list, got a mapping"],
    ["q: { arguments: { a: 9007199254740993 } }", "9007199254740993 cannot be carried without rounding"],
    ["q: { arguments: { __proto__: 1 } }", "this name is not supported"],
    ["__proto__: {}", "this name is not supported"],
    ["q: { maxLength: 1, maxLength: 2 }", "is a duplicate of the key on line 4"],
    [
      "q: { bindings: [{ exchange: e, key: *.order }] }",
      "*.order is an alias, but no anchor before it has that name",
    ],
    ["q: &q { arguments: { a: *q } }", "*q is an alias, but no anchor before it has that name"],
    ["q: !Ref other", "the tag !Ref is not supported"],
  ])("%s", ([queues = "", message, fix]) => {
    expect(collectErrors(withQueues(queues))).toMatchObject([{ line: 4, message, ...(fix && { fix }) }]);
    expect(() => loadQueues(queues)).toThrow(message);
  });

  test.for([
    [withQueues("q:\n  bindings:\n    - exchange: amq.topic\n      key: #"), 7, "has no value"],
    [withQueues('404: {}\n"404": {}'), 5, "is a duplicate"],
    ['{"users": {},\n "users": {}}', 2, "is a duplicate"],
    ["vhosts:\n\tv: {}", 2, "tab"],
    ["users: {}\n---\nvhosts: {}", 3, "second document"],
    ["\n", 1, "the file is empty"],
    ["- a", 1, "expected a mapping"],
  ] as const)("%j", ([text, line, cause]) => {
    expect(collectErrors(text)).toMatchObject([{ line, message: expect.stringContaining(cause) }]);
  });

  test.for([
    ["```yaml\nvhosts: {}\n```", "Markdown fence"],
    ["vhosts:\n  v:\n    unroutable:\u00a0drop\n    queues: {}", "non-breaking space"],
    ['// Orders\n{\n"vhosts": {}\n}', "not //"],
    [withQueues('q: { maxLength: "5" }'), "Remove the quotes"],
  ])("the fix for %j", ([text = "", fix = ""]) => {
    expect(collectErrors(text)).toMatchObject([{ fix: expect.stringContaining(fix) }]);
  });

  test("any value at any path produces findings with a line, and no crash", async () => {
    const fields = [...readFileSync("schema/topology.json", "utf8").matchAll(/"(\w+)": \{/g)].map(
      ([, name]) => name as string,
    );
    const key = fc.constantFrom(
      ...new Set(fields),
      "q",
      "constructor",
      "x-match",
      "x-max-length",
      "dead-letter-exchange",
    );
    const leaf = fc.constantFrom<unknown>(null, true, 0, -1, 1.5, "", "q", "1s", "topic", "#", "amq.topic");
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 3 },
        leaf,
        fc.array(tie("value"), { maxLength: 2 }),
        fc.dictionary(key, tie("value"), { maxKeys: 4 }),
      ),
    }));
    const section = fc.dictionary(
      fc.constantFrom("q", "constructor"),
      fc.dictionary(key, value, { maxKeys: 12, size: "max" }),
    );
    const vhost = fc.record(
      { queues: section, exchanges: section, policies: section, defaults: value, retired: value },
      { requiredKeys: [] },
    );
    const property = fc.property(vhost, section, (v, users) => {
      const findings = collectFindings([writeScratchFile(JSON.stringify({ vhosts: { v }, users }))]);
      expect(findings.filter(({ line }) => line !== 1)).toEqual([]);
    });
    await fc.assert(property, { seed: 5, numRuns: Number(process.env.RUNS ?? 200) });
  });

  test("x-broker-version must be a version", () => {
    expect(loadTopology([writeScratchFile("x-broker-version: 3.10")]).brokerVersion).toBe("3.10");
    expect(collectErrors("vhosts: {}\nx-broker-version: latest")).toMatchObject([
      { line: 2, message: expect.stringContaining("must be a version") },
    ]);
  });

  test("UTF-16 is named, and a missing file is not a finding", () => {
    expect(collectErrors(Buffer.from("\uFEFFvhosts: {}", "utf16le"))).toMatchObject([
      { message: "the file is not UTF-8 text" },
    ]);
    expect(() => collectFindings(["absent.yaml"])).toThrow(UserError);
  });

  test("schema errors hide no rule's finding, and cause none", () => {
    const file = writeScratchFile(`vhosts:
  v:
    exchanges: { e: { type: tpoic } }
    queues:
      a: { maxLenght: 5, ttl: 60, bindings: [{ exchange: e, key: "a.#" }, { exchange: gone }] }
      b: { maxBytes: lots, arguments: { x-expirse: 1 } }
    expect: [{ exchange: e, key: a.b, reaches: [a] }]`);
    expect(
      collectFindings([file])
        .map(({ rule, path }) => `${rule} ${path.at(-1)}`)
        .sort(),
    ).toEqual([
      "argument-misspelt x-expirse",
      "binding-source exchange",
      "schema maxBytes",
      "schema maxLenght",
      "schema ttl",
      "schema type",
    ]);
  });

  test("a secret under the wrong key is not printed", () => {
    const input = { topology: [], passwords: "hunter2", uris: { a: 123456 } };
    expect(() => parseInput(stackSchema, input)).toThrow(
      /expected a mapping, got text[\s\S]*expected text, got a number/,
    );
    expect(() => parseInput(stackSchema, input)).not.toThrow(/hunter2|123456/);
  });
});

describe("limits", () => {
  const buildAliasChain = (length: number, item: (below: string) => string) =>
    Array.from({ length }, (_, n) => `x-${n}: &a${n} ${item(n === 0 ? "z" : `*a${n - 1}`)}`).join("\n");

  test.for([
    ["larger than 32 MiB", () => "#".repeat(LIMITS.bytes + 1)],
    ["deeper than 64", () => `x-a: ${"[".repeat(100_000)}`],
    ["deeper than 64", () => buildAliasChain(100, (below) => `[${below}]`)],
    ["more than 2000000 values", () => buildAliasChain(30, (below) => `[${Array(9).fill(below)}]`)],
  ] as const)("%s", ([cause, text]) => {
    expect(collectErrors(text())).toMatchObject([{ rule: "limit", message: expect.stringContaining(cause) }]);
  });

  test("10,000 queues may share an anchor", () => {
    const queues = Array.from({ length: 10_000 }, (_, n) => `q${n}: { <<: *base }`).join("\n");
    const loaded = loadConfig(`x-base: &base { maxLength: 5, ttl: 1s }\n${withQueues(queues)}`).vhosts.v
      ?.queues;
    expect(loaded?.q9999).toMatchObject({ maxLength: 5, ttl: 1000 });
  });
});
