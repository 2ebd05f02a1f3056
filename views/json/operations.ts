// The `--json` output of the operational commands. Every field name here is public.
import {
  type DrillCheck,
  isHealthy,
  type LoadTest,
  type LoadTestPhase,
  type MessageSource,
  type PurgeCandidate,
  type QueueSummary,
  type ReplayResult,
  type StatusReport,
} from "../../topology/model/reports.ts";
import type { QueueName } from "../../util/format.ts";

const serializeSource = ({ kind, name }: MessageSource) => ({ kind, name });

export const serializeStatus = ({ findings, totals }: StatusReport, time: Date) => ({
  well: isHealthy(findings),
  time: time.toISOString(),
  findings: findings.map(({ severity, rule, vhost, queue, node, message, next }) => ({
    severity,
    rule,
    vhost,
    queue,
    node,
    message,
    next,
  })),
  totals: totals && {
    nodes: totals.nodes,
    queues: totals.queues,
    messages: totals.messages,
    consumers: totals.consumers,
    connections: totals.connections,
  },
});

export const serializeSummaries = (summaries: QueueSummary[]) => ({
  queues: summaries.map(({ vhost, queue, readyCount, unavailableCount, groups, refusal }) => ({
    vhost,
    queue,
    messages: readyCount,
    unavailable: unavailableCount || undefined,
    groups: groups.map(({ source, reason, messages, oldest, newest }) => ({
      source: source && serializeSource(source),
      reason,
      messages,
      oldest: oldest?.toISOString(),
      newest: newest?.toISOString(),
    })),
    refusal,
  })),
});

export const serializeReplay = (results: ReplayResult[], dryRun: boolean) => ({
  dryRun,
  queues: results.map(({ vhost, queue, replayed, destinations, skipped }) => ({
    vhost,
    queue,
    replayed,
    destinations: destinations.map(({ kind, name, messages }) => ({ kind, name, messages })),
    left: skipped.map(({ reason, messages }) => ({ why: reason, messages })),
  })),
});

export const serializeSave = (savedCount: number, file: string) => ({ saved: savedCount, file });

export const serializeRestore = (restoredCount: number) => ({ restored: restoredCount });

export const serializePurge = ({ vhost, name }: QueueName, purgedCount: number, file?: string) => ({
  vhost,
  queue: name,
  purged: purgedCount,
  file,
});

export const serializePurgeCandidates = (candidates: PurgeCandidate[], alarm: boolean) => ({
  alarm,
  queues: candidates.map(({ vhost, name, messages, bytes, sheddable }) => ({
    vhost,
    name,
    messages,
    bytes,
    sheddable,
  })),
});

export const serializeDrill = (checks: DrillCheck[]) => ({
  passed: checks.every(({ passed }) => passed),
  checks: checks.map(({ check, passed, detail }) => ({ check, passed, detail })),
});

export function serializeLoadTest(test: LoadTest, phases: LoadTestPhase[]) {
  const { type, size, rate, duration, burst, consumers, prefetch, work } = test;
  return {
    test: { type, size, rate, duration, burst, consumers, prefetch, work },
    phases: phases.map(({ latencyMs: { p50, p95, p99, max }, ...phase }) => ({
      phase: phase.phase,
      messages: phase.messages,
      publishedPerSecond: phase.publishedPerSecond,
      consumedPerSecond: phase.consumedPerSecond,
      latencyMs: { p50, p95, p99, max },
      peakBacklog: phase.peakBacklog,
      drainMs: phase.drainMs,
    })),
  };
}
