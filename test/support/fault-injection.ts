// Interrupts `warren apply` at a chosen step, with no hook in Warren: proxies and its output identify the steps.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { stringify } from "yaml";

const COMMAND = fileURLToPath(new URL("../../dist/warren.js", import.meta.url));
const BYTES_PER_STEP = 512 * 1024;

async function startProxy(server, url) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(new URL(url), { port: server.address().port }).href;
}

/**
 * Applies `topology`. From the step that `firstStep` matches, a step is each write that the broker has carried out, each line
 * of progress, and each half megabyte copied. At the step that `at` numbers or matches, `injectFault` is called with
 * the process, and the step's response is withheld until it returns.
 */
export async function applyWithFault(
  broker,
  { user, flags, firstStep = /warren\.journal\./ },
  topology,
  at: number | RegExp,
  injectFault,
) {
  const steps: string[] = [];
  let injection: Promise<void> | undefined;
  async function recordStep(name: string) {
    if (injection || (steps.length === 0 && !firstStep.test(name))) return;
    steps.push(name);
    if (!(typeof at === "number" ? steps.length === at : at.test(name))) return;
    injection = Promise.resolve(injectFault(child));
    await injection;
  }

  const management = http.createServer((request, response) => {
    const { method, headers, url: path } = request;
    const target = { host: "127.0.0.1", port: new URL(broker.managementUrl).port, method, headers, path };
    const upstream = http.request({ ...target, agent: false }, async (upstreamResponse) => {
      upstreamResponse.on("error", () => response.destroy());
      if (method !== "GET") await recordStep(`${method} ${path}`);
      upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode ?? 502, upstreamResponse.headers));
    });
    request.pipe(upstream.on("error", () => response.destroy()));
  });
  let bytes = 0;
  const messaging = net.createServer({ noDelay: true }, (socket) => {
    const upstream = net.connect({
      host: "127.0.0.1",
      port: Number(new URL(broker.amqpUrl).port),
      noDelay: true,
    });
    for (const [from, to] of [
      [socket, upstream],
      [upstream, socket],
    ]) {
      from.pipe(to);
      from.on("error", () => {}).on("close", () => to.destroy());
    }
    socket.on("data", ({ length }) => {
      if (steps.length === 0) return;
      const before = Math.floor(bytes / BYTES_PER_STEP);
      bytes += length;
      if (Math.floor(bytes / BYTES_PER_STEP) > before) recordStep(`copied ${before + 1}`);
    });
  });

  const file = join(mkdtempSync(join(tmpdir(), "warren-interrupt-")), "topology.yaml");
  writeFileSync(file, stringify(topology));
  const env = {
    ...process.env,
    WARREN_URL: await startProxy(management, broker.managementUrl),
    WARREN_AMQP_URL: await startProxy(messaging, broker.amqpUrl),
  };
  const child = spawn(process.execPath, [COMMAND, "apply", file, "--owner", user.name, ...flags], { env });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    createInterface(stream).on("line", (line) => {
      output += `${line}\n`;
      if (/^[A-Z]\w+ing\b/.test(line)) recordStep(line);
    });
  }
  const [exitCode] = await once(child, "close");
  await injection;
  management.close().closeAllConnections();
  messaging.close();
  return { steps, wasInjected: injection !== undefined, exitCode, output };
}
