import { indexById } from "../../topology/model/identity.ts";
import type { Binding } from "../../topology/model/objects.ts";
import { type Definitions, fromBindingDefinition } from "../../topology/rabbitmq/definitions.ts";
import { encodePath, type ManagementClient } from "../client/management.ts";

/** Reads a vhost's current bindings, including those of exclusive queues. */
export async function readBindings(api: ManagementClient, vhost: string): Promise<Binding[]> {
  const listed = await api.get<Definitions["bindings"]>(encodePath`bindings/${vhost}`);
  return deduplicateBindings(listed.filter(({ source }) => source !== "").map(fromBindingDefinition));
}

export const deduplicateBindings = (bindings: Binding[]): Binding[] => [...indexById(bindings).values()];
