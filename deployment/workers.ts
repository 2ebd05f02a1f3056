import type { Finding } from "../config/findings.ts";
import type { TopologyConfig } from "../config/topology.ts";
import type { WorkerConfig, WorkersConfig } from "../config/workers.ts";
import { getOwnProperty } from "../util/collections.ts";
import { quoteName } from "../util/text.ts";

const listAccessibleVhosts = ({ user }: WorkerConfig, { users }: TopologyConfig) =>
  Object.keys(getOwnProperty(users, user)?.access ?? {});

/** Returns undefined if `worker.vhost` is required and missing, or if the worker's user has no access to it. */
export function getWorkerVhost(worker: WorkerConfig, topology: TopologyConfig): string | undefined {
  const candidates = listAccessibleVhosts(worker, topology).filter(
    (vhost) => vhost === (worker.vhost ?? vhost),
  );
  return candidates.length === 1 ? candidates[0] : undefined;
}

/** Reports the workers whose user or vhost is not in `topology`. */
export function validateWorkers(workers: WorkersConfig, topology: TopologyConfig): Finding[] {
  return Object.entries(workers).flatMap(([name, worker]): Finding[] => {
    const createError = (field: "user" | "vhost", message: string, fix: string): Finding[] => [
      { severity: "error", rule: `worker-${field}`, path: ["workers", name, field], message, fix },
    ];
    const vhosts = listAccessibleVhosts(worker, topology);
    if (vhosts.length === 0) {
      const message = `the topology has no user ${quoteName(worker.user)} with access to a vhost`;
      return createError(
        "user",
        message,
        "Declare one under `users`, with only the access that this worker needs.",
      );
    }
    if (getWorkerVhost(worker, topology) !== undefined) return [];
    const message = `${quoteName(worker.user)} has access to ${vhosts.map(quoteName).join(", ")}`;
    return createError("vhost", message, "Set `vhost` to the one that the worker connects to.");
  });
}
