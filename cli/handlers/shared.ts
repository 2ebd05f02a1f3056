// Shared by the handlers of the operational commands.

import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import { type Session, withSession } from "../../live/client/session.ts";
import type { Expectations } from "../../live/status/index.ts";
import { Refusal } from "../../util/errors.ts";
import { createInterruptibleContext, type ExecutionContext } from "../../util/execution-context.ts";
import { formatShellCommand, formatWarrenCommand } from "../../util/format.ts";
import type { BrokerContext } from "../context.ts";

/** The expected state from `files`, or else from the stack. With only WARREN_URL there is no model. */
export async function loadExpectations({ stack }: BrokerContext, files: string[]): Promise<Expectations> {
  const updateCommand = stack
    ? formatShellCommand(["pulumi", "up", "--stack", stack.name])
    : formatWarrenCommand(["apply"], files.length > 0 ? files : ["TOPOLOGY_FILE"]);
  if (!stack && files.length === 0) return { updateCommand };
  const [{ loadTopology }, { expandTopology }, { getStackTarget }] = await Promise.all([
    import("../../config/load.ts"),
    import("../../topology/expand/index.ts"),
    import("../../deployment/target.ts"),
  ]);
  const { config } = loadTopology(files.length > 0 ? files : (stack?.config.topology ?? []));
  const target = stack && getStackTarget(stack.config);
  // The topology is not validated: a `check` error must not hide an incident.
  const model = (version: string) => expandTopology(config, { ...target, version }, stack?.owner).model;
  return { model, nodes: target?.nodes, updateCommand };
}

/** Runs `callback` with a context that signals can abort, with its progress on standard error. */
export function withInterruptibleSession<Result>(
  connectionConfig: ConnectionConfig,
  callback: (session: Session, context: ExecutionContext) => Promise<Result>,
) {
  return withSession(connectionConfig, (session) =>
    callback(session, createInterruptibleContext(console.error)),
  );
}

export const canPrompt = () => Boolean(process.stdin.isTTY && process.stderr.isTTY);

/** Throws a Refusal unless the user confirms at the terminal. */
export async function requireConsent(consequence: string): Promise<void> {
  if (!canPrompt()) throw new Refusal(`${consequence} To proceed, add --yes.`);
  const { confirm } = await import("@inquirer/prompts");
  const question = { message: `${consequence} Proceed?`, default: false };
  const agreed = await confirm(question, { output: process.stderr }).catch(() => false);
  if (!agreed) throw new Refusal("Nothing was done.");
}
