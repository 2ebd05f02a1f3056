import { hasErrors } from "../../config/findings.ts";
import type { LoadedTopology } from "../../config/load.ts";
import type { Target } from "../../topology/model/objects.ts";
import { downgradeExistingErrors } from "../../topology/validate/existing-errors.ts";
import { type ValidationResult, validateTopology } from "../../topology/validate/index.ts";
import type { Session } from "../client/session.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { readVersion } from "./permissions.ts";

/** Validates `topology` for the broker's version. An error that the broker already has is only a warning. */
export async function validateAgainstBroker(
  session: Session,
  topology: LoadedTopology,
  statedTarget?: Target,
): Promise<ValidationResult> {
  const target = { ...statedTarget, version: await readVersion(session) };
  const result = validateTopology(topology, target);
  if (!hasErrors(result.findings)) return result;
  const { objects } = await readSnapshot(session.api);
  return { ...result, findings: downgradeExistingErrors(result, topology.config, target, objects) };
}
