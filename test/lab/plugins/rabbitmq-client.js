// The emulator's management client. Like upstream's, it neither retries nor times out.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { z } from "zod";
import { validateProperties } from "./emulator.js";

const requiredString = z.string().min(1);
const optionalPath = z.string().optional();
const settings = {
  endpoint: requiredString,
  username: requiredString,
  password: requiredString,
  cacertFile: optionalPath,
  clientcertFile: optionalPath,
  clientkeyFile: optionalPath,
};

let endpoint;
let options;

export function configureClient({ version: _version, __internal, ...config }) {
  const failures = validateProperties(settings, config);
  if (failures.length > 0) throw new Error(failures.join("\n"));
  const readOptionalFile = (path) => (path ? readFileSync(path) : undefined);
  endpoint = config.endpoint;
  options = {
    auth: `${config.username}:${config.password}`,
    headers: { "content-type": "application/json" },
    agent: false,
    ca: readOptionalFile(config.cacertFile),
    cert: readOptionalFile(config.clientcertFile),
    key: readOptionalFile(config.clientkeyFile),
  };
}

/** `path` is a list of segments under /api/. A failure throws an error with the HTTP `status`. */
export async function sendRequest(method, path, body) {
  const url = `${endpoint}/api/${path.map(encodeURIComponent).join("/")}`;
  const request = (url.startsWith("https:") ? https : http).request(url, { ...options, method });
  const [response] = await once(request.end(JSON.stringify(body)), "response");
  const responseText = await text(response);
  const status = response.statusCode;
  if (status === 401) throw new Error("Error: API responded with a 401 Unauthorized");
  const parsed = responseText ? JSON.parse(responseText) : {};
  if (status >= 400 && !(status === 404 && method === "DELETE")) {
    throw Object.assign(new Error(`Error ${status} (${parsed.error}): ${parsed.reason}`), { status });
  }
  return { body: parsed, location: response.headers.location };
}
