// npm run bench [-- NAME [OPTION...]]: one benchmark, or all of them in sequence.
// npm run bench -- --baseline DIRECTORY [OPTION...]: compares this build with another checkout.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const BENCHMARKS = ["updates", "scale", "rebuild", "check", "operations", "delays"];
const args = process.argv.slice(2);
const [selectedName, ...options] = args[0]?.startsWith("--baseline") ? ["baseline", ...args] : args;

// Nothing here uses TLS, and parsing extra CA certificates can double the start of every Node process.
delete process.env.NODE_EXTRA_CA_CERTS;

for (const name of selectedName ? [selectedName] : BENCHMARKS) {
  console.log(`\n${name}`);
  const script = fileURLToPath(new URL(`${name}.js`, import.meta.url));
  const { status } = spawnSync(process.execPath, [script, ...options], { stdio: "inherit" });
  if (status !== 0) process.exitCode = 1;
}
