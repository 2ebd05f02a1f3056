// One Docker engine for all invocations, which outlives them. It has a network namespace of its
// own, so that its bridge and firewall rules never affect the machine's.
import { spawn } from "node:child_process";
import { existsSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { getCachePath, runWithLock } from "./cache.js";

const getEnginePath = (name) => getCachePath("docker", name);
export const dockerHost = `unix://${getEnginePath("docker.sock")}`;

/** Returns the engine's process ID, or undefined if the engine has exited or another program has reused the ID. */
export function getEnginePid() {
  try {
    const pid = Number(readFileSync(getEnginePath("pid"), "utf8"));
    return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(dockerHost) ? pid : undefined;
  } catch {
    return undefined;
  }
}

export const isEngineReady = () => getEnginePid() !== undefined && existsSync(getEnginePath("ready"));

function spawnEngine() {
  mkdirSync(getEnginePath("."), { recursive: true });
  for (const staleFile of ["ready", "pid", "docker.sock", "run/containerd/containerd.pid"]) {
    rmSync(getEnginePath(staleFile), { force: true });
  }
  const logDescriptor = openSync(getEnginePath("log"), "w");
  const flags = [
    ...["--data-root", getEnginePath("data"), "--exec-root", getEnginePath("run")],
    ...["--pidfile", getEnginePath("pid"), "--host", dockerHost],
    // The namespace has no DNS server, and Erlang accepts no connection while it resolves an absent node.
    ...["--dns-opt=timeout:2", "--dns-opt=attempts:1"],
  ];
  const script = 'PATH=$PATH:/usr/sbin; ip link set lo up && exec dockerd "$@"';
  const engineProcess = spawn("unshare", ["--net", "sh", "-c", script, "sh", ...flags], {
    cwd: "/",
    detached: true,
    stdio: ["ignore", logDescriptor, logDescriptor],
  });
  engineProcess.unref();
  return engineProcess;
}

export async function startEngine() {
  const engineProcess = getEnginePid() ? undefined : spawnEngine();
  const deadline = Date.now() + 120_000;
  while ((await execa({ reject: false, timeout: 60_000 })`docker --host ${dockerHost} version`).failed) {
    if (typeof engineProcess?.exitCode === "number" || Date.now() > deadline) {
      const logTail = readFileSync(getEnginePath("log"), "utf8").slice(-2000);
      throw new Error(`The lab's Docker engine did not start:\n${logTail}`);
    }
    await sleep(200);
  }
  writeFileSync(getEnginePath("ready"), "");
}

export async function stopEngine() {
  if (!getEnginePid()) return;
  await runWithLock("engine", async () => {
    const pid = getEnginePid();
    rmSync(getEnginePath("ready"), { force: true });
    if (pid) process.kill(pid);
    while (getEnginePid()) await sleep(100);
  });
}
