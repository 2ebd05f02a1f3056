// Unfinished rebuilds, and vhosts that accept no connection.
import { filterByKind, type Model, type Vhost } from "../../topology/model/objects.ts";
import type { Diagnosis } from "../../topology/model/reports.ts";
import { formatShellCommand } from "../../util/format.ts";
import { quoteName } from "../../util/text.ts";

/** `updateCommand` is the formatted command that updates this broker, which recovers first. */
export const diagnoseUnfinishedOperations = (descriptions: string[], updateCommand: string): Diagnosis[] =>
  descriptions.map((description) => ({
    severity: "critical",
    rule: "unfinished-rebuild",
    message: `Unfinished: ${description}. Messages may be waiting in temporary queues.`,
    next: `Unless an update is running now, run ${updateCommand} to finish it. Delete no \`warren.tmp.\` object.`,
  }));

const isClosed = ({ limits }: Vhost) => limits?.["max-connections"] === 0;

/** `journals` has the `max-connections` that each vhost had before its unfinished operation. */
export function diagnoseClosedVhosts(
  vhosts: Vhost[],
  journals: { vhost: string; connectionLimit: number | null }[],
  updateCommand: string,
  model?: Model,
): Diagnosis[] {
  const declaredVhosts = filterByKind(model?.objects ?? [], "vhost");
  return vhosts.filter(isClosed).map(({ name, limits }) => {
    const createDiagnosis = (severity: Diagnosis["severity"], cause: string, next: string): Diagnosis => ({
      severity,
      rule: "vhost-closed",
      vhost: name,
      message: `Vhost ${quoteName(name)} refuses every connection: \`max-connections\` is 0, ${cause}.`,
      next,
    });
    if (journals.some(({ vhost, connectionLimit }) => vhost === name && connectionLimit !== 0)) {
      const next = `Unless an update is running now, run ${updateCommand} to finish the operation and restore the limit.`;
      return createDiagnosis("critical", "set by an unfinished operation", next);
    }
    if (declaredVhosts.some((vhost) => vhost.name === name && isClosed(vhost))) {
      const next = `To open it, change \`limits.maxConnections\` and run ${updateCommand}.`;
      return createDiagnosis("advice", "as the topology states", next);
    }
    const unlimited = JSON.stringify({ ...limits, "max-connections": -1 });
    const command = formatShellCommand(["rabbitmqctl", "set_vhost_limits", `--vhost=${name}`, unlimited]);
    const cause = model
      ? "which neither the topology nor an unfinished operation set"
      : "which no unfinished operation set";
    return createDiagnosis("critical", cause, `If that is not intended, run ${command}.`);
  });
}
