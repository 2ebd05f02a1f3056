import { setTimeout as sleep } from "node:timers/promises";
import type { Binding, Exchange, Queue } from "../../topology/model/objects.ts";
import type { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import { getTemporaryNames } from "../../topology/plan/rebuild/temporary-objects.ts";
import { waitUntil } from "../../util/polling.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { type Agent, startAgent } from "./agent/client.ts";
import { assertConnectionsClosable, CONSUMPTION_TIMEOUT_MS } from "./connection-queues.ts";
import type { RebuildContext } from "./context.ts";
import type { Copy } from "./copy.ts";
import { readDefaultExchangeSources } from "./dead-letter-sources.ts";
import { BINDING_PROPAGATION_MS } from "./diversion.ts";
import { waitUntilEmpty } from "./emptiness.ts";
import { startRenewingLeases } from "./queue-leases.ts";
import { buildRegistryFlushQueue, createQueueNotEmptyError, type Swap } from "./swap.ts";

/** Time that consumers have to acknowledge their messages before their connections are closed. */
const ACKNOWLEDGEMENT_TIMEOUT_MS = 10_000;

/** The connections that the agent may have to close. See `select_connections` in warren_server.erl. */
type ConnectionSelector = "unpausable" | "channelless" | { unacknowledged: string[] };

/** Suspends a vhost's clients from inside the broker. They stay connected and observe only a delay. */
export class Pause {
  private readonly context: RebuildContext;
  private readonly agent: Agent;
  private readonly isClustered: boolean;
  /** The sealed queues whose messages go to another queue, with that queue's name. */
  private diversions: [queue: string, target: string][] = [];

  /** Runs `prepare` while the agent starts, then `operation`. Releases the clients even if either throws. */
  static async withAgent(
    context: RebuildContext,
    prepare: () => Promise<void>,
    operation: (pause: Pause) => Promise<void>,
  ): Promise<void> {
    const { session, vhost, username, journal } = context;
    await using agent = await startAgent(session.connectionConfig.nodes[0] as BrokerContainer);
    await prepare();
    // Sealing a queue detaches its consumers.
    const sealedNames = "queues" in journal ? journal.queues.map(({ from }) => from.name) : [];
    using _leases = await startRenewingLeases(context, sealedNames);
    const nodeCount = await agent.runCommand("start", vhost, username, journal.connectionLimit);
    await operation(new Pause(context, agent, nodeCount > 1));
  }

  private constructor(context: RebuildContext, agent: Agent, isClustered: boolean) {
    this.context = context;
    this.agent = agent;
    this.isClustered = isClustered;
  }

  /** Runs `operation` while the broker reads from no client, after their publishes have reached their queues. */
  async runPaused(operation: () => Promise<void>): Promise<void> {
    this.context.execution.signal.throwIfAborted();
    await this.agent.runCommand("pause");
    await operation();
    // Other nodes apply a binding change asynchronously.
    if (this.isClustered) await sleep(BINDING_PROPAGATION_MS / 2);
    await this.agent.runCommand("resume");
  }

  /**
   * Stops deliveries from each `queue` until `swapQueues`. Until `unsealQueues`, a message published to it
   * through the default exchange goes to `target`, as does an uncommitted one that was routed to it.
   */
  async sealQueues(diversions: [queue: string, target: string][]): Promise<void> {
    await this.agent.runCommand("seal_queues", Object.fromEntries(diversions));
    this.diversions = diversions.filter(([queue, target]) => queue !== target);
    await this.redirectTransactions(this.diversions);
  }

  async unsealQueues(): Promise<void> {
    await this.agent.runCommand("unseal_queues");
    await this.redirectTransactions(this.diversions.map(([queue, target]) => [target, queue]));
  }

  /** Makes open transactions deliver to `target` what they routed to `queue`. Clients must be paused. */
  async redirectTransactions(targets: [queue: string, target: string][]): Promise<void> {
    if (targets.length > 0) await this.agent.runCommand("redirect_transactions", Object.fromEntries(targets));
  }

  /** Waits until these sealed queues have no unacknowledged message, closing connections that time out. */
  async waitForAcknowledgements(queueNames: string[]): Promise<void> {
    const { signal } = this.context.execution;
    const waitForZero = () =>
      waitUntil(
        async () => (await this.agent.runCommand("count_messages", "unacknowledged", queueNames)) === 0,
        {
          timeoutMs: ACKNOWLEDGEMENT_TIMEOUT_MS,
          signal,
        },
      );
    if (await waitForZero()) return;
    const selector = { unacknowledged: queueNames };
    await this.assertClosable(selector, CONSUMPTION_TIMEOUT_MS);
    const closedCount = await this.agent.runCommand("close_connections", selector);
    this.context.execution.log(
      `Closed ${closedCount} connections that did not acknowledge. Their messages will be redelivered.`,
    );
    await waitForZero();
  }

  /** Throws a Refusal if closing these connections would delete a message. Call it before any queue is suspended. */
  private assertClosable(selector: ConnectionSelector, timeoutMs = 0): Promise<void> {
    const countMessages = () =>
      this.agent.runCommand<Record<string, number>>("count_dependent_messages", selector);
    return assertConnectionsClosable(this.context, countMessages, timeoutMs);
  }

  /** Returns the current total of ready, unacknowledged and delayed messages and undelivered dead letters. */
  countMessages(queueNames: string[]): Promise<number> {
    return this.agent.runCommand("count_messages", "total", queueNames);
  }

  /** Waits until these sealed queues hold only messages that a copy can read. Throws a Refusal on timeout. */
  waitUntilReadable(queues: Queue[], routing: RoutingIndex): Promise<void> {
    const names = queues.map(({ name }) => name);
    const isReadable = async () => (await this.agent.runCommand("count_messages", "unreadable", names)) === 0;
    return waitUntilEmpty(this.context, queues, routing, isReadable);
  }

  /**
   * Finishes `copy`, which drains `queues`. The queues that dead-letter to them through the default exchange are
   * suspended until `swapQueues` or the end of the pause. Clients must be paused, and routing diverted.
   */
  async finishDraining(queues: Queue[], routing: RoutingIndex, copy: Copy): Promise<void> {
    const names = queues.map(({ name }) => name);
    await this.assertClosable("unpausable");
    const sources = await readDefaultExchangeSources(this.context, queues, routing);
    const copyTargets = new Set([
      ...queues.map((queue) => getTemporaryNames(queue).stash),
      ...this.listMoves().map(([, target]) => target),
    ]);
    const sourceNames = new Set(sources.map(({ name }) => name));
    const suspendSources = async (selectedNames: Set<string>) => {
      if (selectedNames.size > 0) await this.agent.runCommand("suspend_sources", [...selectedNames], names);
    };
    await suspendSources(sourceNames.difference(copyTargets));
    await waitUntilEmpty(this.context, queues, routing, async () => (await this.countMessages(names)) === 0);
    await copy.finish();
    // The copy needs its destinations to run.
    await suspendSources(sourceNames.intersection(copyTargets));
  }

  private listMoves(): [queue: string, target: string][] {
    const { journal } = this.context;
    return journal.kind === "move" ? journal.queues.map(({ from, to }) => [from.name, to.name]) : [];
  }

  /** Deletes and declares the queues, and reattaches their consumers. Throws, deleting none, if any has a message. */
  async swapQueues(swaps: (Swap & { cancelsConsumers?: boolean })[]): Promise<void> {
    const requests = swaps.map(({ from, to, settingsPolicy, cancelsConsumers }) => ({
      name: from.name,
      to,
      policy: settingsPolicy,
      cancelsConsumers,
    }));
    await this.redirectTransactions([...this.diversions, ...this.listMoves()]);
    const flushQueue = buildRegistryFlushQueue(swaps.flatMap(({ to }) => to ?? []));
    const messageCount = await this.agent.runCommand("swap_queues", requests, flushQueue ?? null);
    if (messageCount > 0) throw createQueueNotEmptyError(this.context.vhost);
  }

  /** Deletes, declares and binds `exchanges` while `sourceQueueNames`, which dead-letter to them, are suspended. */
  async replaceExchanges(
    exchanges: Exchange[],
    bindings: Binding[],
    sourceQueueNames: string[],
  ): Promise<void> {
    await this.assertClosable("channelless");
    await this.agent.runCommand("replace_exchanges", exchanges, bindings, sourceQueueNames);
  }
}
