import * as pulumi from "@pulumi/pulumi";
import { type Finding, formatFindings, hasErrors, InvalidConfig } from "../../config/findings.ts";
import type { LoadedTopology } from "../../config/load.ts";
import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import { UnreachableError } from "../../live/client/management.ts";
import { withSession } from "../../live/client/session.ts";
import { validateAgainstBroker } from "../../live/reconcile/validate.ts";
import type { Model, Target } from "../../topology/model/objects.ts";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { assertNoErrors, type ValidationResult, validateTopology } from "../../topology/validate/index.ts";

/** Besides the default, one version for each older set of rules that a deployed broker may have. */
const OLDER_VERSIONS = ["4.2.5", "3.13.7"];

/** Logs the warnings, and throws all the findings if any is an error. */
export function reportFindings(findings: Finding[]): void {
  assertNoErrors(findings);
  for (const text of formatFindings(findings)) pulumi.log.warn(text);
}

const resultsByTopology = new WeakMap<LoadedTopology, Map<string, ValidationResult>>();
const reportedResults = new WeakSet<ValidationResult>();

const validateOnce = (topology: LoadedTopology, target: Target) =>
  resultsByTopology
    .getOrInsertComputed(topology, () => new Map())
    .getOrInsertComputed(target.version, () => validateTopology(topology, target));

/** Runs `warren check` once for each topology and version, so that a program can call it before it creates a resource. */
export function checkTopology(
  topology: LoadedTopology,
  target: Target,
  otherFindings: Finding[] = [],
): Model {
  let result: ValidationResult;
  try {
    result = validateOnce(topology, target);
  } catch (error) {
    throw error instanceof InvalidConfig ? new InvalidConfig([...otherFindings, ...error.findings]) : error;
  }
  if (!reportedResults.has(result)) reportFindings([...otherFindings, ...result.findings]);
  reportedResults.add(result);
  return result.model;
}

/** For a broker that Warren does not run. If it is unreachable, the rules of the default version apply. */
export async function checkTopologyOnBroker(
  topology: LoadedTopology,
  connectionConfig: ConnectionConfig,
): Promise<Model> {
  try {
    const { model, findings } = await withSession(connectionConfig, (session) =>
      validateAgainstBroker(session, topology),
    );
    reportFindings(findings);
    return model;
  } catch (error) {
    if (!(error instanceof UnreachableError)) throw error;
    return checkTopology(topology, { version: DEFAULT_VERSION });
  }
}

/** For a broker whose version is not known yet: throws only if the input is invalid whichever version it runs. */
export function checkTopologyForAnyVersion(
  topology: LoadedTopology,
  target: Target,
  otherFindings: Finding[] = [],
): void {
  const isValidOn = (version: string) => !hasErrors(validateOnce(topology, { ...target, version }).findings);
  if (!topology.recovered && !hasErrors(otherFindings) && [target.version, ...OLDER_VERSIONS].some(isValidOn))
    reportFindings(otherFindings);
  else checkTopology(topology, target, otherFindings);
}
