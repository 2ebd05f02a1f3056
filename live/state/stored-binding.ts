// The stored form of a binding, in journals and ownership records.
import type { Binding, Table } from "../../topology/model/objects.ts";

export interface StoredBinding {
  kind: "binding";
  vhost: string;
  source: string;
  destinationType: "queue" | "exchange";
  destination: string;
  key: string;
  arguments: Table;
}

export function toStoredBinding({
  vhost,
  source,
  destinationType,
  destination,
  key,
  arguments: args,
}: Binding): StoredBinding {
  return { kind: "binding", vhost, source, destinationType, destination, key, arguments: args };
}

/** While the stored fields match the model's, one function converts both ways. The type fails to compile otherwise. */
export const fromStoredBinding: (stored: StoredBinding) => Binding = toStoredBinding;
