import { type Declared, filterByKind } from "../../topology/model/objects.ts";
import { matchesPresence, writeVoidBindings } from "../client/presence-bindings.ts";
import type { Session } from "../client/session.ts";
import { connectToVhost } from "../state/vhost-limits.ts";

/** Creates the generated bindings that match an `x-delay` of any value. */
export async function createPresenceBindings(session: Session, objects: readonly Declared[]): Promise<void> {
  const presenceBindings = filterByKind(objects, "binding").filter(
    (binding) => binding.origin.generated && matchesPresence(binding),
  );
  for (const [vhost, bindings] of Map.groupBy(presenceBindings, ({ vhost }) => vhost)) {
    const connection = await connectToVhost(session, vhost, { opensClosedVhost: true });
    await writeVoidBindings(connection, "bind", bindings);
    await connection.close();
  }
}
