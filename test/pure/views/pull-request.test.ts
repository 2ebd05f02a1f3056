import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import * as fc from "fast-check";
import { marked } from "marked";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { escapeMarkdown, toMarkdown } from "../../../views/pull-request/markdown.ts";
import { runWarren } from "../../support/broker.ts";
import { createScratchDirectory } from "../../support/definitions.ts";

const buildPlan = (fields = {}) => ({ changes: [], refusals: [], notes: [], unfinished: [], ...fields });
const buildPreview = (stack, fields = {}) => ({
  stack,
  findings: [],
  resources: [],
  plan: buildPlan(),
  ...fields,
});
const buildChange = (action, name, fields = {}) => ({
  action,
  kind: "queue",
  object: `queue "${name}" in "shop"`,
  details: [],
  ...fields,
});
const buildResourceChange = (op, type, name, reasons = []) => ({ op, type, name, reasons });

describe("the comment's text", () => {
  test("lists disruptive changes first, and collapses the rest", () => {
    const estimate = { messages: 1200, consumers: 2, mode: "pause", expectedPauseMs: 300 };
    const prod = buildPreview("prod", {
      findings: [
        {
          severity: "warning",
          rule: "r",
          path: ["vhosts", "shop"],
          message: "has no cap",
          file: "shop.yaml",
          line: 3,
        },
      ],
      resources: [
        buildResourceChange("replace", "docker:index/container:Container", "broker", ["memory"]),
        buildResourceChange("replace", "rabbitmq:index/queue:Queue", "orders"),
      ],
      failure: "Refused, as above",
      plan: buildPlan({
        changes: [
          buildChange("create", "new"),
          buildChange("remove", "old"),
          buildChange("rebuild", "orders", { ...estimate, details: ["x-max-length: 1 -> 2"] }),
        ],
        refusals: [{ object: 'queue "mail" in "shop"', reason: "it holds 7 messages", fix: "Retire it." }],
      }),
    });
    expect(toMarkdown([buildPreview("staging"), prod])).toMatchInlineSnapshot(`
      "### prod: 1 refusal, 1 rebuild, 1 restart, 1 removal, 1 other change

      **1 refusal**

      - queue \`"mail"\` in \`"shop"\`: it holds 7 messages. Retire it.

      **1 rebuild**

      - rebuild queue \`"orders"\` in \`"shop"\`: 1,200 messages and 2 consumers; the vhost's clients pause for about 300 ms; x\\-max\\-length: 1 \\-\\> 2

      **1 restart**

      - replace Container \`"broker"\`: memory

      **1 removal**

      - remove queue \`"old"\` in \`"shop"\`

      <details><summary>1 warning, 1 other change</summary>

      **1 warning**

      - \`"shop.yaml:3"\` vhosts.shop: has no cap.

      **1 other change**

      - create queue \`"new"\` in \`"shop"\`

      </details>

      ### staging: no changes"
    `);
  });

  test("reports when the broker was not read, and falls back on Pulumi's steps", () => {
    const resources = [buildResourceChange("replace", "rabbitmq:index/queue:Queue", "orders")];
    const text = toMarkdown([
      buildPreview("prod", { plan: undefined, planError: "Cannot reach it", resources }),
    ]);
    expect(text).toContain("### prod: 1 rebuild");
    expect(text).toMatch(/The broker was not read, so there are no message counts.* Cannot reach it/);
  });

  test("fits GitHub's limit, and a long section hides no other", () => {
    const changes = Array.from({ length: 10_000 }, (_, index) => buildChange("rebuild", `queue-${index}`));
    const stacks = ["a", "b", "c"].map((name) =>
      buildPreview(name, { plan: buildPlan({ changes: [...changes, buildChange("remove", "last")] }) }),
    );
    const text = toMarkdown(stacks);
    expect(text.length).toBeLessThan(65_536);
    expect(text.match(/and 9,\d+ more rebuilds/g)).toHaveLength(3);
    expect(text.match(/remove queue `"last"`/g)).toHaveLength(3);
  });

  test("any text is rendered literally", async () => {
    const pieces = fc.constantFrom(
      ...'`*_~[]()<>&|#!\\"-+=$ a',
      "1.",
      "&lt;",
      "</details>",
      "<img src=x>",
      "@team",
      "http://a.b",
      "www.a.b",
      "a@b.c",
    );
    const entities = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'" };
    await fc.assert(
      fc.property(fc.string({ unit: pieces, maxLength: 12 }), (text) => {
        fc.pre(text.trim() !== "");
        const html = marked
          .parse(`- ${escapeMarkdown(text)}`)
          .replace(/^<ul>\n<li>|<\/li>\n<\/ul>\n$|<!---->/g, "");
        expect(html.replace(/<code>.*?<\/code>/g, "")).not.toMatch(/<|@\w/);
        expect(html.replace(/<\/?code>|\u2060/g, "").replace(/&(#?\w+);/g, (_, name) => entities[name])).toBe(
          text.trim(),
        );
      }),
      { seed: 5, numRuns: 2000 },
    );
  });
});

describe("warren comment", () => {
  const { dir, write } = createScratchDirectory();
  const FOREIGN_COMMENT = "<!-- warren --> quoted by someone else";
  const comments = Array.from({ length: 120 }, (_, id) => ({
    id,
    user: { login: "someone" },
    body: FOREIGN_COMMENT,
  }));

  // As much of GitHub's REST API as one pull request's comments need.
  const github = createServer(async (request, response) => {
    const url = new URL(request.url, `http://${request.headers.host}`);
    const respond = (status, body, headers = {}) =>
      response
        .writeHead(status, { "content-type": "application/json", ...headers })
        .end(JSON.stringify(body));
    const route = `${request.method} ${url.pathname}`;
    if (route === "GET /repos/o/r/issues/7/comments") {
      const [page, size] = [
        Number(url.searchParams.get("page") ?? 1),
        Number(url.searchParams.get("per_page") ?? 30),
      ];
      url.searchParams.set("page", `${page + 1}`);
      const link = page * size < comments.length ? { link: `<${url}>; rel="next"` } : {};
      return respond(200, comments.slice((page - 1) * size, page * size), link);
    }
    if (request.headers.authorization !== "token writer")
      return respond(403, { message: "Resource not accessible" });
    if (route === "POST /repos/o/r/issues/7/comments")
      comments.push({ id: comments.length, user: { login: "github-actions[bot]" } });
    const id =
      request.method === "POST"
        ? comments.length - 1
        : route.replace("PATCH /repos/o/r/issues/comments/", "");
    Object.assign(comments[id], await json(request));
    respond(200, { html_url: `comment ${id}` });
  });
  beforeAll(() => once(github.listen(0, "127.0.0.1"), "listening"));
  afterAll(() => {
    github.close();
    rmSync(dir, { recursive: true });
  });

  const runComment = (GITHUB_TOKEN) =>
    runWarren(["comment", "7", "--stacks", "staging,prod", "--from", dir], {
      env: {
        GITHUB_TOKEN,
        GITHUB_REPOSITORY: "o/r",
        GITHUB_API_URL: `http://127.0.0.1:${github.address().port}`,
      },
    });

  test("posts once, then updates its own comment and nobody else's", async () => {
    write("staging.json", buildPreview("staging"));
    expect(await runComment("writer")).toMatchObject({ exitCode: 0, stdout: "comment 120" });
    expect(comments[120].body).toMatch(/prod: 1 error[\s\S]*did not finish[\s\S]*staging: no changes/);

    write("prod.json", buildPreview("prod"));
    expect(await runComment("writer")).toMatchObject({ exitCode: 0, stdout: "comment 120" });
    expect(comments.filter(({ body }) => body !== FOREIGN_COMMENT)).toMatchObject([
      { body: expect.stringContaining("prod: no changes") },
    ]);
  });

  test("names the permission that a token lacks, and not the token", async () => {
    const { exitCode, stderr } = await runComment("reader-token");
    expect(exitCode).toBe(2);
    expect(stderr).toContain("pull-requests: write");
    expect(stderr).not.toContain("reader-token");
  });
});
