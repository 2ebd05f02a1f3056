// Selects the queues whose contents can decide the analysis, so that the rest of the broker is not read.
import { isWorking, type Route, type RouteFinder } from "./routes.ts";
import {
  canRemoveMessages,
  getDropHeadLimit,
  hasSetting,
  isDropHeadLimitLowered,
  isLeavingAtLeastOnce,
  isLowered,
  isRetentionShortened,
  LENGTH_KEYS,
} from "./settings.ts";
import type { Timeline } from "./timeline.ts";
import type { QueueState, VhostState } from "./vhost-state.ts";

/** The routes by which the broker itself moves messages out of `source`. */
function listForwardingRoutes(
  routes: RouteFinder,
  state: VhostState,
  source: QueueState,
  hasTtl: boolean,
): Route[] {
  const overflows =
    LENGTH_KEYS.some((key) => getDropHeadLimit(source, key) < Infinity) ||
    source.settings.overflow === "reject-publish-dlx";
  return [
    hasTtl && routes.findDeadLetterRoute(state, source, "expired"),
    overflows && routes.findDeadLetterRoute(state, source, "maxlen"),
  ].filter((route) => typeof route === "object");
}

class ScopeBuilder {
  private readonly timeline: Timeline;
  private readonly routes: RouteFinder;
  /** The queues that a step declares, deletes or gives other settings, with the states around each such step. */
  private readonly statesByChangedName = new Map<string, VhostState[]>();
  private readonly safeRoutes = new Map<Route, boolean>();
  private readonly equalRoutes = new Map<Route | undefined, Map<Route | undefined, boolean>>();

  constructor(timeline: Timeline, routes: RouteFinder) {
    this.timeline = timeline;
    this.routes = routes;
    for (const { before, after } of timeline.transitions) {
      for (const name of before === after ? [] : after.changedQueueNames)
        this.statesByChangedName.getOrInsert(name, []).push(before, after);
    }
  }

  buildScope(): Set<string> {
    const scope = new Set([
      ...this.listOperands(),
      ...this.listTightenedQueues(),
      ...this.listReroutedQueues(),
    ]);
    this.addConnectedQueues(scope);
    return scope;
  }

  /** The queues that steps delete, copy from, copy to or publish to. */
  private *listOperands(): Iterable<string> {
    for (const { step, before, after } of this.timeline.transitions) {
      if (step.action === "delete") yield* after.changedQueueNames.filter((name) => !after.queues.has(name));
      if (step.action === "publish") yield* step.objects.map(({ to }) => to.name);
      if (step.action !== "rebuildQueues" && step.action !== "moveQueues") continue;
      yield* step.objects
        .flatMap(({ from, to }) => [from.name, to.name])
        .filter((name) => before.queues.has(name));
    }
  }

  /** The queues whose new settings could remove messages that are already in them. */
  private *listTightenedQueues(): Iterable<string> {
    for (const { before, after } of this.timeline.transitions) {
      for (const name of before === after ? [] : after.changedQueueNames) {
        const [previous, current] = [before.queues.get(name), after.queues.get(name)];
        if (!previous || !current) continue;
        const trimsUnsafely =
          LENGTH_KEYS.some((key) => isDropHeadLimitLowered(previous, current, key)) &&
          !this.isSafe(this.routes.findDeadLetterRoute(after, current, "maxlen"));
        if (
          trimsUnsafely ||
          isLowered(previous, current, "expires") ||
          isLeavingAtLeastOnce(previous, current) ||
          isRetentionShortened(previous, current)
        )
          yield name;
      }
    }
  }

  /** The queues whose dead-letter path breaks, or whose expiring messages get a destination that may not keep them. */
  private *listReroutedQueues(): Iterable<string> {
    const { initial, final, transitions } = this.timeline;
    const hasFewerRoutes = transitions.some(({ before, after }) => before !== after && after.hasFewerRoutes);
    for (const name of hasFewerRoutes ? initial.queues.keys() : this.statesByChangedName.keys()) {
      const [original, last] = [initial.queues.get(name), final.queues.get(name)];
      if (!original || !last) continue;
      const route = this.routes.findDeadLetterRoute(final, last);
      const expires = hasSetting(original, "message-ttl");
      if (expires ? this.isSafe(route) : !route?.isBroken) continue;
      const originalRoute = this.routes.findDeadLetterRoute(initial, original);
      if (isWorking(originalRoute) && !this.areEqual(originalRoute, route)) yield name;
    }
  }

  private addDownstreamQueues(scope: Set<string>): void {
    const { initial, final } = this.timeline;
    const visitedRoutes = new Set<Route>();
    for (const name of scope) {
      for (const state of [initial, final, ...(this.statesByChangedName.get(name) ?? [])]) {
        const source = state.queues.get(name);
        for (const route of source ? this.listRoutes(state, source) : []) {
          if (visitedRoutes.has(route)) continue;
          visitedRoutes.add(route);
          for (const destination of route.destinations)
            if (!this.keepsMessages(destination)) scope.add(destination);
        }
      }
    }
  }

  /** Adds the queues that the scope forwards to, and those whose messages will expire into it or into a changed queue. */
  private addConnectedQueues(scope: Set<string>): void {
    const { initial, final } = this.timeline;
    const sourcesByRoute = new Map<Route, string[]>();
    for (const state of new Set([initial, final])) {
      // Expiry starts every flow that no step causes, so only what is reachable from a queue with a TTL is indexed.
      const names = new Set(state.queues.keys().filter((name) => this.hasTtl(name)));
      const visitedRoutes = new Set<Route>();
      for (const name of names) {
        for (const route of this.listRoutes(state, state.queues.get(name) as QueueState)) {
          sourcesByRoute.getOrInsertComputed(route, () => []).push(name);
          if (visitedRoutes.has(route)) continue;
          visitedRoutes.add(route);
          for (const destination of route.destinations) names.add(destination);
        }
      }
    }
    const routesByDestination = new Map<string, Route[]>();
    for (const route of sourcesByRoute.keys())
      for (const name of route.destinations)
        routesByDestination.getOrInsertComputed(name, () => []).push(route);

    for (const name of this.statesByChangedName.keys())
      if (routesByDestination.has(name) && !this.keepsMessages(name)) scope.add(name);
    this.addDownstreamQueues(scope);
    for (const name of scope) {
      for (const route of routesByDestination.get(name) ?? []) {
        for (const source of sourcesByRoute.get(route) ?? []) scope.add(source);
        sourcesByRoute.delete(route);
      }
    }
  }

  private listRoutes(state: VhostState, source: QueueState): Route[] {
    return listForwardingRoutes(this.routes, state, source, this.hasTtl(source.queue.name));
  }

  /** A message keeps the TTL that applied when it was enqueued, so the initial one counts too. */
  private hasTtl(name: string): boolean {
    const { initial, final } = this.timeline;
    return [initial.queues.get(name), final.queues.get(name)].some(
      (state) => state && hasSetting(state, "message-ttl"),
    );
  }

  private keepsMessages(name: string): boolean {
    const [original, last] = [this.timeline.initial.queues.get(name), this.timeline.final.queues.get(name)];
    return last !== undefined && !canRemoveMessages(last) && !(original && canRemoveMessages(original));
  }

  /** Whether every message on `route` reaches a queue that keeps it. */
  private isSafe(route: Route | undefined): boolean {
    if (!isWorking(route)) return false;
    return this.safeRoutes.getOrInsertComputed(route, () =>
      route.destinations.every((name) => this.keepsMessages(name)),
    );
  }

  private areEqual(original: Route, route: Route | undefined): boolean {
    return this.equalRoutes
      .getOrInsertComputed(original, () => new Map())
      .getOrInsertComputed(
        route,
        () => isWorking(route) && new Set(original.destinations).isSupersetOf(new Set(route.destinations)),
      );
  }
}

/** The names of the queues whose messages the steps can affect, and of the queues that those messages can reach. */
export const selectAffectedQueues = (timeline: Timeline, routes: RouteFinder): Set<string> =>
  new ScopeBuilder(timeline, routes).buildScope();
