import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { afterAll, beforeEach, expect, test } from "vitest";
import { parseWebhooks, postWebhook } from "../../../../live/status/webhooks.ts";
import { runWarren } from "../../../support/broker.ts";
import { findFreePort } from "../../../support/wait.ts";

const RESPONSES = {
  "/slack": [200, "ok"],
  "/gone": [404, "TOKEN"],
  "/refusing": [200, '{"errcode":93000,"errmsg":"TOKEN"}'],
};
const received = [];
const server = createServer(async (request, response) => {
  const url = new URL(request.url, "http://127.0.0.1");
  received.push({
    path: url.pathname,
    query: Object.fromEntries(url.searchParams),
    body: await json(request),
  });
  const [status, text] = RESPONSES[url.pathname] ?? [200, '{"errcode":0,"errmsg":"ok"}'];
  response.writeHead(status).end(text);
});
await once(server.listen(0, "127.0.0.1"), "listening");
const origin = `http://127.0.0.1:${server.address().port}`;
const stoppedBroker = { WARREN_URL: `http://admin:PASSWORD@127.0.0.1:${await findFreePort()}` };

beforeEach(() => received.splice(0) && undefined);
afterAll(() => server.close());

test("a broker that does not answer is posted to each service in its own format", async () => {
  const { exitCode, stdout } = await runWarren(["status", "--notify"], {
    env: {
      ...stoppedBroker,
      WARREN_SLACK_WEBHOOK: `${origin}/slack`,
      WARREN_DINGTALK_WEBHOOK: `${origin}/dingtalk?access_token=TOKEN`,
      WARREN_DINGTALK_SECRET: "SECRET",
      WARREN_WECOM_WEBHOOK: `${origin}/wecom?key=TOKEN`,
    },
  });
  expect([exitCode, stdout]).toEqual([2, expect.stringMatching(/^CRITICAL unreachable/)]);
  const [dingTalk, slack, weCom] = received.sort((a, b) => a.path.localeCompare(b.path));
  const content = expect.stringMatching(/^Warren: RabbitMQ at 127.0.0.1:\d+\nCRITICAL unreachable/);
  expect(slack.body).toEqual({ text: content, mrkdwn: false });
  expect(weCom).toEqual({
    path: "/wecom",
    query: { key: "TOKEN" },
    body: { msgtype: "text", text: { content } },
  });
  expect(dingTalk.body).toEqual(weCom.body);
  const { timestamp } = dingTalk.query;
  const sign = createHmac("sha256", "SECRET").update(`${timestamp}\nSECRET`).digest("base64");
  expect(dingTalk.query).toEqual({
    access_token: "TOKEN",
    timestamp: expect.stringMatching(/^\d{13}$/),
    sign,
  });
  expect(JSON.stringify(received) + stdout).not.toContain("PASSWORD");
});

test("each failing webhook is named, and its URL never is", async () => {
  const { stdout, stderr } = await runWarren(["status", "--notify"], {
    env: {
      ...stoppedBroker,
      WARREN_SLACK_WEBHOOK: `${origin}/gone?TOKEN`,
      WARREN_DINGTALK_WEBHOOK: `http://127.0.0.1:${await findFreePort()}/TOKEN`,
      WARREN_WECOM_WEBHOOK: `${origin}/refusing?key=TOKEN`,
    },
  });
  expect(stderr.split("\n")).toEqual([
    "The Slack webhook failed: HTTP 404.",
    "The DingTalk webhook failed: ECONNREFUSED.",
    "The WeCom webhook failed: errcode 93000.",
  ]);
  expect(stdout).not.toContain("TOKEN");
  expect(() => parseWebhooks({ WARREN_SLACK_WEBHOOK: "TOKEN" })).toThrow(
    /^WARREN_SLACK_WEBHOOK is not an HTTP URL.$/,
  );
  expect(() => parseWebhooks({})).toThrow("--notify needs one of");
});

test("names stay text in Slack, and a long report fits WeCom's 2,048 bytes", async () => {
  const [slack, weCom] = parseWebhooks({
    WARREN_SLACK_WEBHOOK: `${origin}/slack`,
    WARREN_WECOM_WEBHOOK: `${origin}/wecom`,
  });
  await postWebhook(slack, "<!channel> & co");
  await postWebhook(weCom, "订".repeat(1000));
  expect(received[0].body.text).toBe("&lt;!channel&gt; &amp; co");
  expect(received[1].body.text.content).toBe(`${"订".repeat(681)}...`);
});
