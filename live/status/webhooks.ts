import { createHmac } from "node:crypto";
import { UserError } from "../../util/errors.ts";
import { sendJson } from "../../util/http.ts";

const REQUEST_TIMEOUT_MS = 15_000;

const toRobotBody = (content: string) => ({ msgtype: "text", text: { content } });

/** Slack reads these three as markup, so a queue named `<!channel>` would ping everyone. */
const toSlackBody = (text: string) => ({
  text: text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;"),
  mrkdwn: false,
});

const SERVICES = [
  { service: "Slack", variable: "WARREN_SLACK_WEBHOOK", maxBytes: 4000, body: toSlackBody },
  { service: "DingTalk", variable: "WARREN_DINGTALK_WEBHOOK", maxBytes: 4000, body: toRobotBody },
  { service: "WeCom", variable: "WARREN_WECOM_WEBHOOK", maxBytes: 2048, body: toRobotBody },
];

export type Webhook = (typeof SERVICES)[number] & { url: URL; secret?: string };

/** A webhook's URL is its credential, so it comes from the environment and appears in no message. */
export function parseWebhooks(environment: NodeJS.ProcessEnv): Webhook[] {
  const webhooks = SERVICES.flatMap((service) => {
    const text = environment[service.variable];
    if (!text) return [];
    if (!/^https?:\/\//.test(text) || !URL.canParse(text))
      throw new UserError(`${service.variable} is not an HTTP URL.`);
    const secret = service.service === "DingTalk" ? environment.WARREN_DINGTALK_SECRET : undefined;
    return [{ ...service, url: new URL(text), secret }];
  });
  if (webhooks.length > 0) return webhooks;
  throw new UserError(`--notify needs one of ${SERVICES.map(({ variable }) => variable).join(", ")}.`);
}

function signUrl({ url, secret }: Webhook): URL {
  if (!secret) return url;
  const timestamp = String(Date.now());
  const address = new URL(url);
  address.searchParams.set("timestamp", timestamp);
  address.searchParams.set(
    "sign",
    createHmac("sha256", secret).update(`${timestamp}\n${secret}`).digest("base64"),
  );
  return address;
}

function truncateToBytes(text: string, maxBytes: number): string {
  if (Buffer.byteLength(text) <= maxBytes) return text;
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(maxBytes - 3));
  return `${text.slice(0, read)}...`;
}

export async function postWebhook(webhook: Webhook, text: string): Promise<void> {
  const createError = (reason: string) => new UserError(`The ${webhook.service} webhook failed: ${reason}.`);
  const body = webhook.body(truncateToBytes(text, webhook.maxBytes));
  const { status, text: responseText } = await sendJson(signUrl(webhook), body, {
    method: "POST",
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  }).catch((error) => Promise.reject(createError(typeof error.code === "string" ? error.code : error.name)));
  if (status >= 300) throw createError(`HTTP ${status}`);
  // DingTalk and WeCom refuse with HTTP 200. Only the code is shown, since their text may quote the token.
  const code = /"errcode"\s*:\s*(-?[1-9]\d*)/.exec(responseText)?.[1];
  if (code) throw createError(`errcode ${code}`);
}
