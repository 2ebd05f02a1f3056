import type { BrokerObject, Json } from "./objects.ts";

/** A broker's objects, from one bulk read. It omits exclusive queues and their bindings. */
export interface Snapshot {
  version: string;
  objects: BrokerObject[];
  /** As stored. Decode ownership records and journals with `readGlobalParameters`. */
  globalParameters: Map<string, Json>;
}
