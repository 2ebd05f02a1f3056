import type { Agent } from "node:http";
import { CONCURRENCY } from "../../util/concurrency.ts";
import { UserError } from "../../util/errors.ts";
import { getTransport, sendJson } from "../../util/http.ts";
import type { ConnectionConfig } from "./connection-config.ts";

const REQUEST_TIMEOUT_MS = 120_000;
/** An idle connection is closed before a proxy would close it during a request. */
const IDLE_TIMEOUT_MS = 4000;

export class UnreachableError extends UserError {}

export class ApiError extends UserError {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** A path under /api/, with each interpolated name percent-encoded once. */
export const encodePath = (parts: TemplateStringsArray, ...names: string[]): string =>
  String.raw({ raw: parts }, ...names.map(encodeURIComponent));

function parseErrorReason(body: string): string {
  try {
    const { reason, error } = JSON.parse(body);
    return [reason ?? error].flat().join(" ").trim();
  } catch {
    return body.slice(0, 200).trim() || "its log has the reason";
  }
}

/** RabbitMQ's management HTTP API. */
export class ManagementClient {
  private readonly agent: Agent;
  private readonly url: URL;
  private readonly auth: string;

  constructor({ managementUrl, username, password, tls }: ConnectionConfig) {
    this.url = new URL(`${managementUrl.replace(/\/+$/, "")}/api/`);
    this.agent = new (getTransport(this.url).Agent)({
      ...tls,
      keepAlive: true,
      maxSockets: CONCURRENCY,
      timeout: IDLE_TIMEOUT_MS,
    });
    this.auth = `${username}:${password}`;
  }

  async request<Result>(
    method: string,
    path: string,
    body?: unknown,
    timeoutMs = REQUEST_TIMEOUT_MS,
  ): Promise<Result> {
    const { status, text } = await this.send(method, path, body, timeoutMs);
    if (status >= 300)
      throw new ApiError(
        status,
        `The broker answered ${method} ${path} with ${status}: ${parseErrorReason(text)}`,
      );
    return text ? JSON.parse(text) : (undefined as Result);
  }

  get<Result>(path: string): Promise<Result> {
    return this.request("GET", path);
  }

  /** Like `get`, but returns undefined on 404. */
  find<Result>(path: string): Promise<Result | undefined> {
    return this.get<Result>(path).catch(ignoreNotFound);
  }

  put(path: string, body: unknown): Promise<void> {
    return this.request("PUT", path, body);
  }

  post<Result = void>(path: string, body: unknown): Promise<Result> {
    return this.request("POST", path, body);
  }

  /** Succeeds if the object is already gone. */
  async delete(path: string): Promise<void> {
    await this.request("DELETE", path).catch(ignoreNotFound);
  }

  close(): void {
    this.agent.destroy();
  }

  private send(method: string, path: string, body: unknown, timeoutMs: number) {
    const { url, agent, auth } = this;
    // AbortSignal.timeout would keep each request in memory until its timeout.
    const controller = new AbortController();
    const timer = setTimeout(() => controller.abort(), timeoutMs);
    const { signal } = controller;
    return sendJson(url, body, { method, path: url.pathname + path, agent, auth, signal })
      .catch((cause) => {
        const reason = signal.aborted
          ? `no answer within ${timeoutMs / 1000} s`
          : cause.message || cause.code;
        throw new UnreachableError(`Cannot reach the management API at ${url.origin}: ${reason}`, { cause });
      })
      .finally(() => clearTimeout(timer));
  }
}

export function ignoreNotFound(error: unknown): undefined {
  if (error instanceof ApiError && error.status === 404) return undefined;
  throw error;
}

export function hasResourceAlarm(api: ManagementClient): Promise<boolean> {
  return api.get("health/checks/alarms").then(
    () => false,
    (error) => (error instanceof ApiError && error.status === 503) || Promise.reject(error),
  );
}
