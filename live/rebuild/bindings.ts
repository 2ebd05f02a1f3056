import type { Binding } from "../../topology/model/objects.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { ignoreNotFound } from "../client/management.ts";
import { putObject } from "../client/objects.ts";
import { writeVoidBindings } from "../client/presence-bindings.ts";
import { deleteObjects, type RebuildContext } from "./context.ts";

/** Without `connections`, bindings with a void argument are skipped, because only AMQP can write them. */
export type BindingClients = Pick<RebuildContext, "api"> & Partial<Pick<RebuildContext, "connections">>;

/** Creates `bindings`, except those whose source or destination no longer exists. */
export async function createBindings(
  { api, connections }: BindingClients,
  bindings: Binding[],
): Promise<void> {
  await mapConcurrently(bindings, (binding) => putObject(api, binding).catch(ignoreNotFound));
  if (connections) await writeVoidBindings(connections.reading, "bind", bindings);
}

export async function deleteBindings(
  { api, connections }: BindingClients,
  bindings: Binding[],
): Promise<void> {
  if (connections) await writeVoidBindings(connections.reading, "unbind", bindings);
  await deleteObjects(api, bindings);
}
