import { type Finding, hasErrors, InvalidConfig } from "../../config/findings.ts";
import type { LoadedTopology } from "../../config/load.ts";
import type { TopologyConfig, VhostConfig } from "../../config/topology.ts";
import { createVhostViews } from "../analysis/vhost-view.ts";
import { expandTopology } from "../expand/index.ts";
import { getRequiredPlugins } from "../expand/links.ts";
import type { Model, Target } from "../model/objects.ts";
import { withPluginDependencies } from "../rabbitmq/setting-keys.ts";
import { checkQueueArguments } from "./arguments.ts";
import { checkBindings } from "./bindings.ts";
import { checkCapacity } from "./capacity.ts";
import { removeCascadingFindings } from "./cascading-findings.ts";
import { RuleContext } from "./context.ts";
import { checkDeadLetters } from "./dead-letters.ts";
import { checkExchanges } from "./exchanges.ts";
import { checkExpectations } from "./expectations.ts";
import { checkNames, checkVhost } from "./names.ts";
import { checkPolicies } from "./policies.ts";
import { checkQueues, checkUncountedNacks } from "./queues.ts";
import { checkSharedBackpressure } from "./shared-backpressure.ts";
import { applySilence } from "./silence.ts";
import { checkDefinitionSizes, checkPatternLengths } from "./size-limits.ts";
import { checkUsers } from "./users.ts";

export interface ValidationResult {
  model: Model;
  findings: Finding[];
}

const VHOST_RULES = [
  checkQueueArguments,
  checkQueues,
  checkUncountedNacks,
  checkSharedBackpressure,
  checkDeadLetters,
  checkPolicies,
  checkExchanges,
  checkBindings,
  checkExpectations,
  checkVhost,
];

/** Applies every rule to `model`. `config` must have each of its vhosts. */
export function checkModel(model: Model, config: TopologyConfig, statedTarget: Target): Finding[] {
  const plugins =
    statedTarget.plugins &&
    withPluginDependencies([...statedTarget.plugins, ...getRequiredPlugins(config)], statedTarget.version);
  const target = { ...statedTarget, plugins };
  const views = [...createVhostViews(model, target.version).values()];
  const contexts = new Map(
    views.map((view) => [view.name, new RuleContext(view, config.vhosts[view.name] as VhostConfig, target)]),
  );
  const ruleResults = [
    ...[...contexts.values()].flatMap((context) => VHOST_RULES.map((rules) => rules(context))),
    checkCapacity(views, target),
    checkNames(model, config),
    checkPatternLengths(model.objects, target.version),
    checkDefinitionSizes(model.objects, target.version),
    checkUsers(config.users, contexts),
  ];
  return ruleResults.flatMap((ruleResult) => [...ruleResult]);
}

/** Sorts by file and line, with errors last so that they stay visible after a long list. */
export function sortFindings(findings: Finding[]): Finding[] {
  const getRank = ({ severity }: Finding) => (severity === "error" ? 1 : 0);
  const compareFiles = ({ file: a = "" }: Finding, { file: b = "" }: Finding) =>
    Number(a > b) - Number(a < b);
  return findings.toSorted(
    (a, b) => getRank(a) - getRank(b) || compareFiles(a, b) || (a.line ?? 0) - (b.line ?? 0),
  );
}

/**
 * Expands a topology and returns every finding, each with its file and line. If the input does not
 * match the schema, there is no model to return, so this throws InvalidConfig with all the findings.
 */
export function validateTopology(topology: LoadedTopology, target: Target, owner?: string): ValidationResult {
  const { locate, recovered: salvaged, findings: fromLoading = [] } = topology;
  const config = salvaged?.value ?? topology.config;
  const { model, findings: fromExpansion } = expandTopology(config, target, owner);
  const fromRules = [...fromExpansion, ...checkModel(model, config, target)];
  const rootFindings = salvaged ? removeCascadingFindings(fromRules, salvaged.omittedPaths) : fromRules;
  const findings = sortFindings(applySilence([...fromLoading, ...rootFindings], model, config).map(locate));
  if (salvaged) throw new InvalidConfig(findings);
  return { model, findings };
}

/** Throws InvalidConfig with all `findings` if any of them is an error. */
export function assertNoErrors(findings: Finding[]): void {
  if (hasErrors(findings)) throw new InvalidConfig(findings);
}
