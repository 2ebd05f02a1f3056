// Reads what topology/plan/rebuild/estimates.ts needs from the broker.
import { indexById } from "../../topology/model/identity.ts";
import {
  buildExchangeEstimate,
  buildRebuildEstimates,
  listHeldQueues,
  listHeldSources,
  type RebuildObservation,
} from "../../topology/plan/rebuild/estimates.ts";
import type { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import type {
  ExchangeChange,
  ExchangeEstimate,
  QueueRebuild,
  RebuildEstimate,
} from "../../topology/plan/rebuild/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import type { Session } from "../client/session.ts";
import { readBrokerFeatures } from "../state/broker-features.ts";
import { ConnectionLister } from "../state/connections.ts";
import { readBacklogs } from "../state/queue-contents.ts";
import { selectRebuildMode } from "./mode.ts";

export async function readRebuildObservation(
  session: Session,
  routing: RoutingIndex,
  changes: QueueRebuild[],
): Promise<RebuildObservation> {
  const lister = new ConnectionLister(session.api, routing.version);
  const vhosts = new Set(changes.map(({ from }) => from.vhost));
  const [earlier, { operatorPoliciesLocked }, modes] = await Promise.all([
    lister.listConnections(),
    readBrokerFeatures(session.api),
    mapConcurrently(vhosts, async (vhost) => [vhost, await selectRebuildMode(session, vhost)] as const),
  ]);
  const modeByVhost = new Map(modes);
  const queues = indexById(
    changes.flatMap(({ from, to }) => [
      ...listHeldSources(from, modeByVhost.get(from.vhost)?.mode, routing),
      to,
      from,
    ]),
  );
  const backlogs = await readBacklogs(session, [...queues.values()]);
  const later = await lister.listConnections();
  // Warren's own connections open and close within a plan, so only an application's are in both lists.
  const earlierNames = new Set(earlier.connections.map(({ name }) => name));
  const busyVhosts = new Set(
    later.connections.filter(({ name }) => earlierNames.has(name)).map(({ vhost }) => vhost),
  );
  return {
    routing,
    backlogs,
    modeByVhost,
    idleVhosts: earlier.isComplete || later.isComplete ? vhosts.difference(busyVhosts) : new Set(),
    operatorPoliciesLocked,
    now: Date.now(),
  };
}

export async function readRebuildEstimates(
  session: Session,
  routing: RoutingIndex,
  changes: QueueRebuild[],
): Promise<RebuildEstimate[]> {
  return buildRebuildEstimates(changes, await readRebuildObservation(session, routing, changes));
}

export async function readExchangeEstimate(
  session: Session,
  routing: RoutingIndex,
  { to }: ExchangeChange,
): Promise<ExchangeEstimate> {
  const availableMode = await selectRebuildMode(session, to.vhost);
  const backlogs = await readBacklogs(session, listHeldQueues(to, availableMode, routing));
  return buildExchangeEstimate(to, availableMode, [...backlogs.values()], routing);
}
