// An emulator of the `command` plugin's local.Command, as of 1.2.1.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { serveEmulator } from "./emulator.js";
import { logStatus, UNKNOWN_VALUE, unwrapSecrets } from "./protocol.js";

const { shape: inputs } = z
  .object({
    create: z.string(),
    update: z.string(),
    delete: z.string(),
    interpreter: z.array(z.string()),
    environment: z.record(z.string(), z.string()),
    stdin: z.string(),
    dir: z.string(),
    logging: z.enum(["stdout", "stderr", "stdoutAndStderr", "none"]),
    addPreviousOutputInEnv: z.boolean(),
    triggers: z.array(z.unknown()),
  })
  .partial();

function buildEnvironment(state) {
  const env = { ...process.env, ...state.environment };
  if (state.addPreviousOutputInEnv === false) return env;
  if (state.stdout) env.PULUMI_COMMAND_STDOUT = state.stdout;
  if (state.stderr) env.PULUMI_COMMAND_STDERR = state.stderr;
  return env;
}

async function runScript(script, state, { urn, signal }) {
  const [file, ...args] = state.interpreter?.length ? state.interpreter : ["/bin/sh", "-c"];
  const child = spawn(file, [...args, script], {
    cwd: state.dir,
    env: buildEnvironment(state),
    stdio: [state.stdin ? "pipe" : "ignore", "pipe", "pipe"],
    signal,
    killSignal: "SIGKILL",
  });
  // A script need not read its input.
  child.stdin?.on("error", () => {}).end(state.stdin);

  const output = { stdout: "", stderr: "", combined: "" };
  let pendingLog;
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
      output.combined += text;
    });
    if (![name, "stdoutAndStderr", undefined].includes(state.logging)) continue;
    createInterface(child[name]).on("line", (line) => {
      pendingLog = Promise.resolve(pendingLog).then(() => logStatus(urn, line));
    });
  }
  const [exitCode, terminationSignal] = await once(child, "close");
  await pendingLog;
  if (exitCode !== 0) {
    // As upstream, a failure shows all output, whatever `logging` says.
    const cause = terminationSignal ? `signal: ${terminationSignal}` : `exit status ${exitCode}`;
    throw new Error(`${cause}: running ${JSON.stringify(script)}:\n${output.combined}`);
  }
  return { stdout: output.stdout.replace(/\n$/, ""), stderr: output.stderr.replace(/\n$/, "") };
}

/** Runs the script that `selectScript` selects, and returns the new state. As upstream, its output is never secret by itself. */
async function runAndGetState(selectScript, newInputs, { stdout = "", stderr = "" }, context) {
  const state = unwrapSecrets({ ...newInputs, stdout, stderr });
  const script = selectScript(state);
  let output = state;
  if (context.preview) output = { stdout: UNKNOWN_VALUE, stderr: UNKNOWN_VALUE };
  else if (script !== undefined) output = await runScript(script, state, context);
  return { ...newInputs, stdout: output.stdout, stderr: output.stderr };
}

const command = {
  inputs,
  diff(oldState, newInputs) {
    const changed = Object.keys(inputs).filter((name) => !isDeepStrictEqual(oldState[name], newInputs[name]));
    return { changed, replaces: changed.filter((name) => name === "triggers"), deleteFirst: false };
  },
  create: async (newInputs, context) => ({
    id: context.preview ? "" : randomBytes(4).toString("hex"),
    state: await runAndGetState((scripts) => scripts.create, newInputs, {}, context),
  }),
  update: (oldState, newInputs, context) =>
    runAndGetState((scripts) => scripts.update ?? scripts.create, newInputs, oldState, context),
  read: (state, inputs) => ({ state, inputs }),
  async delete(oldState, context) {
    const state = unwrapSecrets(oldState);
    if (state.delete !== undefined) await runScript(state.delete, state, context);
  },
};

serveEmulator("command", { resources: { "command:local:Command": command }, acceptsSecrets: true });
