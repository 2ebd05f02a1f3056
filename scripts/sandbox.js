// Deploys the `local` stack with local state, sends a message through it, and prints how to use it.
import { join } from "node:path";
import { prepareLocalStack } from "./local-stack.js";
import * as project from "./project.js";
import { prepareToolchain, runInForeground } from "./toolchain.js";

function formatInstructions({ managementUrl, amqpUrl }, isLab) {
  const backendNote = `
Unset PULUMI_BACKEND_URL first, or those commands use your backend instead of the sandbox's state.
`;
  const labNote = `
This ran in the lab, where the addresses are reachable only by commands run through it:
  npm run lab -- curl ${managementUrl}
Pulumi, Docker and RabbitMQ are real. docs/lab.md says which plugins are emulated.
`;
  return `
RabbitMQ is running: a message was published, confirmed and received.

  Management UI  ${managementUrl}
  AMQP           ${amqpUrl}
  Log in         as admin, with the password from
                 npm run lab -- pulumi stack output credentials --show-secrets --stack local
  Change it      edit Pulumi.dev.yaml or a topology file, then npm start
  Stop it        npm run lab -- pulumi destroy --stack local
${process.env.PULUMI_BACKEND_URL ? backendNote : ""}${isLab ? labNote : ""}`;
}

export async function startSandbox() {
  prepareLocalStack(project);
  const { runCommand, isLab } = await prepareToolchain();
  const options = { cwd: project.root, env: project.stateEnv };

  await runCommand(["pulumi", "stack", "select", "--create", "local", "--non-interactive"], options);
  const upCommand = ["pulumi", "up", "--stack", "local", "--yes", "--skip-preview"];
  const exitCode = await runInForeground(runCommand, upCommand, options);
  if (exitCode !== 0) throw new Error(`pulumi up failed with exit code ${exitCode}; its output is above.`);

  // execa's own error would include the secrets from standard output.
  const outputCommand = ["pulumi", "stack", "output", "--stack", "local", "--json", "--show-secrets"];
  const outputResult = await runCommand(outputCommand, { ...options, reject: false });
  if (outputResult.failed) throw new Error(`Could not read the stack's outputs: ${outputResult.stderr}`);
  const outputs = JSON.parse(outputResult.stdout);

  const [amqpUri] = Object.values(outputs.connectionUris.admin ?? {});
  if (!amqpUri)
    throw new Error("The broker is running, but the topology has no vhost to send a message through.");
  await runCommand([process.execPath, join(import.meta.dirname, "round-trip.js")], {
    input: amqpUri,
    timeout: 60_000,
  });
  console.log(formatInstructions(outputs, isLab));
}
