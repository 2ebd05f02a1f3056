// A header that only has to be present is bound as void. The management API cannot write that, and lists it
// just like the text that stands for it in the model.
import type { ChannelModel } from "amqplib";
import { ANY_VALUE, type Binding } from "../../topology/model/objects.ts";
import { NOT_FOUND, openChannel } from "../amqp/connection-pair.ts";

export const matchesPresence = (binding: Binding) => Object.values(binding.arguments).includes(ANY_VALUE);

/** Binds or unbinds those of `bindings` that have a void argument, unless the source or destination is missing. Idempotent. */
export async function writeVoidBindings(
  connection: ChannelModel,
  action: "bind" | "unbind",
  bindings: Binding[],
): Promise<void> {
  for (const { source, destination, destinationType, key, arguments: listed } of bindings.filter(
    matchesPresence,
  )) {
    const matched = Object.entries(listed).map(([name, value]) => [name, value === ANY_VALUE ? null : value]);
    const channel = await openChannel(connection);
    const method = `${action}${destinationType === "queue" ? "Queue" : "Exchange"}` as const;
    await channel[method](destination, source, key, Object.fromEntries(matched)).then(
      () => channel.close(),
      (error) => {
        if (error.code !== NOT_FOUND) throw error;
      },
    );
  }
}
