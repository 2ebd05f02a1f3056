import { once } from "node:events";
import http, { type IncomingMessage } from "node:http";
import https, { type RequestOptions } from "node:https";
import { text } from "node:stream/consumers";

export const getTransport = ({ protocol }: URL) => (protocol === "https:" ? https : http);

/** Not `fetch`, which is slow to load, rewrites a name such as ".." in a path, and can leave a request unsettled. */
export async function sendJson(url: URL, body: unknown, { headers, ...options }: RequestOptions) {
  const json = body === undefined ? "" : JSON.stringify(body);
  const content = { "content-type": "application/json", "content-length": Buffer.byteLength(json) };
  const request = getTransport(url).request(url, { ...options, headers: { ...headers, ...content } });
  // After the response has begun, a failure also ends its stream.
  const [response] = (await once(request.on("error", () => {}).end(json), "response")) as [IncomingMessage];
  return { status: response.statusCode as number, text: await text(response) };
}
