import type { ExchangeConfig } from "../../config/topology.ts";
import { BUILT_IN_EXCHANGES } from "../model/objects.ts";
import type { VhostBuilder } from "./builder.ts";
import { addBindings } from "./queues.ts";

export function addExchange(builder: VhostBuilder, name: string, config: ExchangeConfig): void {
  const { type, durable, autoDelete, internal, alternate, silence } = config;
  const table = { ...config.arguments, ...(alternate !== undefined && { "alternate-exchange": alternate }) };
  // A built-in exchange is listed only for its bindings, and `addDelays` adds the exchanges with `delays`.
  if (!BUILT_IN_EXCHANGES.has(name) && !config.delays) {
    builder.addExchange(
      name,
      type,
      { path: builder.getPath("exchanges", name), silence },
      { durable, autoDelete, internal, arguments: table },
    );
  }
  addBindings(builder, "exchange", name, config.bindings);
}
