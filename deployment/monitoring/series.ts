/** What the generated files share. */
export interface Scope {
  /** Names the scrape jobs, and tells this broker's series from others in the same Prometheus. */
  name: string;
  intervalMs: number;
}

export const formatSeconds = (milliseconds: number) => `${milliseconds / 1000}s`;

/** JSON's escapes are all valid in PromQL. */
export const toPromqlString = (text: string) => JSON.stringify(text);

export const DISCARD_REASONS = ["maxlen", "expired", "rejected", "delivery_limit"] as const;

/** /metrics has no series for a single queue, and /metrics/detailed has no alarms, so each has a job. */
export const getJobNames = ({ name }: Scope) => ({ node: name, queues: `${name}/queues` });

export const QUEUE_FAMILIES = ["queue_coarse_metrics", "queue_consumer_count", "channel_queue_metrics"];

/** The queries from which rules and panels are built. */
export function buildSeriesQueries(scope: Scope) {
  const jobs = getJobNames(scope);
  const buildSelector = (metric: string, job: string, matchers: string[]) =>
    `${metric}{${[`job=${toPromqlString(job)}`, ...matchers].join(",")}}`;
  const node = (metric: string, ...matchers: string[]) =>
    buildSelector(`rabbitmq_${metric}`, jobs.node, matchers);
  const detailed = (metric: string, ...matchers: string[]) =>
    buildSelector(`rabbitmq_detailed_${metric}`, jobs.queues, matchers);
  return {
    node,
    detailed,
    up: (job: keyof typeof jobs) => buildSelector("up", jobs[job], []),
    /** More than one node may report a queue while its leader moves. */
    queue: (metric: string) => `max by (vhost, queue) (${detailed(`queue_${metric}`)})`,
    /** Messages per second that are acknowledged, or delivered with auto-ack. */
    consumption(window: string, suffix = "") {
      const [acked, autoAcked] = ["acked", "delivered"].map(
        (outcome) => `rate(${detailed(`channel_messages_${outcome}_total`)}[${window}]${suffix})`,
      );
      return `sum by (vhost, queue) (${acked} + ${autoAcked})`;
    },
    /** Messages discarded by queues that have no dead-letter exchange. The broker counts them by node, not by queue. */
    discards: (reason: (typeof DISCARD_REASONS)[number]) =>
      node(`global_messages_dead_lettered_${reason}_total`, 'dead_letter_strategy="disabled"'),
  };
}
