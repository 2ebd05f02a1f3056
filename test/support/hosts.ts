// Remote Docker hosts on this machine. Each is a network namespace with its own sshd and Docker engine.
import { randomInt } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { skipUnlessAvailable } from "./requirements.ts";
import { waitUntil } from "./wait.ts";

const $ = execa({ env: { PATH: `${process.env.PATH}:/usr/sbin` } });

/** The namespace exists until `close` is called or this process exits. */
async function createNetworkNamespace() {
  const ownerProcess = $({ reject: false })`unshare --net cat`;
  const path = `/proc/${ownerProcess.pid}/ns/net`;
  await waitUntil(() => readlinkSync(path) !== readlinkSync("/proc/self/ns/net"), { interval: 10 });
  const runCommand = (...command: string[]) => $`nsenter --net=${path} ${command}`;
  const runIp = (command: string) => runCommand("ip", ...command.split(" "));
  await runIp("link set lo up");
  return { pid: ownerProcess.pid, runCommand, runIp, close: () => ownerProcess.stdin.end() };
}

/** Loads `image` on every host, and `firstHostImages` on the first. Skips the test unless it runs as root on Linux. */
export async function startHosts(hostCount: number, image: string, firstHostImages: string[] = []) {
  skipUnlessAvailable("linux", "root", "dockerd", "iproute2", "openssh-server", "openssh-client");
  const directory = mkdtempSync(join(tmpdir(), "warren-hosts-"));
  const getPath = (...segments: string[]) => join(directory, ...segments);
  const subnetId = randomInt(1, 255);
  const addressPrefix = `10.213.${subnetId}.`;
  const lan = await createNetworkNamespace();
  await lan.runIp("link add lan type bridge");
  await lan.runIp("link set lan up");
  await lan.runIp(`link add client type veth peer name warren${subnetId} netns ${process.pid}`);
  await lan.runIp("link set client master lan up");
  await $`ip address add ${addressPrefix}254/24 dev warren${subnetId}`;
  await $`ip link set warren${subnetId} up`;
  for (const key of ["host-key", "user-key"]) await $`ssh-keygen -q -t ed25519 -N ${""} -f ${getPath(key)}`;
  mkdirSync("/run/sshd", { recursive: true });

  async function startHost(hostNumber: number) {
    const name = `host${hostNumber}`;
    const address = `${addressPrefix}${hostNumber}`;
    const socketUrl = `unix://${getPath(`${name}.sock`)}`;
    const namespace = await createNetworkNamespace();
    await lan.runIp(`link add ${name} type veth peer name eth0 netns ${namespace.pid}`);
    await lan.runIp(`link set ${name} master lan up`);
    await namespace.runIp(`address add ${address}/24 dev eth0`);
    await namespace.runIp("link set eth0 up");
    const sshdFlags = [
      `AuthorizedKeysFile=${getPath("user-key.pub")}`,
      "StrictModes=no",
      "PidFile=none",
      "MaxStartups=100",
      `SetEnv=DOCKER_HOST=${socketUrl}`,
    ].map((option) => `-o${option}`);
    const pathFlags = ["data-root", "exec-root", "pidfile"].map(
      (flag) => `--${flag}=${getPath(`${name}-${flag}`)}`,
    );
    const sshd = namespace.runCommand(
      "/usr/sbin/sshd",
      "-D",
      "-f",
      "/dev/null",
      "-h",
      getPath("host-key"),
      ...sshdFlags,
    );
    const dockerd = namespace.runCommand("dockerd", "--log-level=error", `--host=${socketUrl}`, ...pathFlags);
    const daemonsExited = Promise.allSettled([sshd, dockerd]);
    const runDocker = async (...args: string[]) => (await $`docker --host ${socketUrl} ${args}`).stdout;
    await waitUntil(() => runDocker("version"));
    const images = hostNumber === 1 ? [image, ...firstHostImages] : [image];
    await $({ buffer: false })`docker save ${images}`.pipe`docker --host ${socketUrl} load`;
    return {
      url: `ssh://${name}`,
      address,
      runDocker,
      runCommand: namespace.runCommand,
      setLinkDown: () => lan.runIp(`link set ${name} down`),
      setLinkUp: () => lan.runIp(`link set ${name} up`),
      async killSshSessions() {
        const { stdout: sessionPids } = await $({ lines: true })`ps -o pid= --ppid ${sshd.pid}`;
        // Each session leads a process group, and may exit before the signal is sent.
        return Promise.allSettled(sessionPids.map(async (pid) => process.kill(-pid, "SIGKILL")));
      },
      async stop() {
        const containerIds = await runDocker("ps", "--all", "--quiet");
        if (containerIds) await runDocker("rm", "--force", ...containerIds.split("\n"));
        for (const daemon of [sshd, dockerd]) daemon.kill();
        await daemonsExited;
        namespace.close();
      },
    };
  }

  const hosts = await Promise.all(Array.from({ length: hostCount }, (_, index) => startHost(index + 1)));
  const writeKnownHosts = (key: string) =>
    writeFileSync(getPath("known_hosts"), `${addressPrefix}* ${readFileSync(getPath(`${key}.pub`))}`);
  writeKnownHosts("host-key");
  const aliases = hosts.map(({ address }, index) => `Host host${index + 1}\nHostName ${address}\n`).join("");
  writeFileSync(
    getPath("config"),
    `IdentityFile ${getPath("user-key")}\nUserKnownHostsFile ${getPath("known_hosts")}\nKexAlgorithms curve25519-sha256\n${aliases}`,
  );
  // ssh reads its config from the account's home directory, and ignores $HOME.
  mkdirSync(getPath("bin"));
  writeFileSync(getPath("bin", "ssh"), `#!/bin/sh\nexec /usr/bin/ssh -F ${getPath("config")} "$@"\n`, {
    mode: 0o755,
  });

  return {
    hosts,
    /** Puts an `ssh` that is configured for the hosts first on PATH. */
    env: { PATH: `${getPath("bin")}:${process.env.PATH}` },
    setHostKeyTrusted: (isTrusted: boolean) => writeKnownHosts(isTrusted ? "host-key" : "user-key"),
    async stop() {
      await Promise.all(hosts.map((host) => host.stop()));
      lan.close();
      // dockerd leaves its default network namespace mounted.
      await Promise.allSettled(
        hosts.map((_, index) => $`umount ${getPath(`host${index + 1}-exec-root`, "netns", "default")}`),
      );
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
