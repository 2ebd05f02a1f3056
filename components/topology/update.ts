// The resources that apply a topology: the `prepare` step, the provider's resources, then the `finish` step.
import type { local } from "@pulumi/command";
import * as pulumi from "@pulumi/pulumi";
import type { LoadedTopology } from "../../config/load.ts";
import { getOwnerName, PER_OBJECT_UNSUPPORTED } from "../../config/stack.ts";
import { reportSecretDigests } from "../../live/steps/secret-digests.ts";
import { toTopologyStepInput } from "../../live/steps/topology-input.ts";
import { getObjectId, isUserOrItsPermission } from "../../topology/model/identity.ts";
import { rethrowAsRunError, withRunErrors } from "../errors.ts";
import { createStep } from "../step.ts";
import { checkTopology, checkTopologyOnBroker } from "./check.ts";
import type { BrokerConnection } from "./connection.ts";
import type { TopologyArgs } from "./index.ts";
import { printPlan } from "./inspection.ts";
import { getKnownPasswords, type Passwords } from "./passwords.ts";

/** The engine rewrites its whole state for each resource, so its cost is quadratic in their number. */
const PER_OBJECT_LIMIT = 100;

interface UpdateArgs extends Pick<TopologyArgs, "perObjectResources" | "takeOver" | "sandbox"> {
  broker: BrokerConnection;
  topology: LoadedTopology;
  secrets: pulumi.Output<Passwords>;
}

/** Validates the topology for the broker's version, reads the broker and logs the plan. */
function planUpdate(owner: string, args: UpdateArgs, parent: pulumi.Resource) {
  const { broker, topology, perObjectResources = "auto", takeOver = [] } = args;
  // `broker.target` has the deployed version once `broker.version` has resolved.
  return pulumi
    .all([broker.access, args.secrets, broker.version])
    .apply(async ([connectionConfig, secrets]) => {
      const { target } = broker;
      const { objects } = target
        ? withRunErrors(() => checkTopology(topology, target))
        : await checkTopologyOnBroker(topology, connectionConfig).catch(rethrowAsRunError);
      const isRequested =
        perObjectResources === "auto" ? objects.length <= PER_OBJECT_LIMIT : perObjectResources === "always";
      const isSupported = !broker.remote && !connectionConfig.tls;
      if (perObjectResources === "always" && !isSupported)
        throw new pulumi.RunError(`perObjectResources ${PER_OBJECT_UNSUPPORTED}.`);
      const perObject = isRequested && isSupported;
      const desiredState = { config: topology.config, takeOver, ...secrets };
      const inspection = await printPlan(
        connectionConfig,
        { ...desiredState, owner },
        perObject,
        parent,
      ).catch(rethrowAsRunError);
      return {
        ...inspection,
        connectionConfig,
        desiredState,
        providerObjects: perObject ? objects : undefined,
      };
    });
}

type PlannedUpdate = ReturnType<typeof planUpdate> extends pulumi.OutputInstance<infer Plan> ? Plan : never;

async function declareProviderResources(
  name: string,
  { connectionConfig, desiredState, providerObjects }: PlannedUpdate,
  adoptedIds: Set<string>,
  resources: { prepare: pulumi.Resource; parent: pulumi.Resource },
): Promise<pulumi.Resource[]> {
  if (!providerObjects) return [];
  const { createProviderResources } = await import("./provider-resources.ts");
  const objects = providerObjects.filter(
    (object) =>
      !adoptedIds.has(getObjectId(object)) && !isUserOrItsPermission(connectionConfig.username, object),
  );
  const passwords = getKnownPasswords(desiredState, adoptedIds);
  return createProviderResources(name, { objects, connectionConfig, passwords, ...resources });
}

export function declareUpdate(name: string, args: UpdateArgs, parent: pulumi.Resource) {
  const { broker, sandbox = broker.sandbox ?? false } = args;
  const owner =
    getOwnerName(pulumi.getProject(), pulumi.getStack()) + (name === "topology" ? "" : `.${name}`);
  const planned = planUpdate(owner, args, parent);

  const createTopologyStep = (run: "prepare" | "finish", dependsOn: pulumi.Input<pulumi.Resource[]>) => {
    // With no provider resources between the steps, `finish` does the work of both.
    const isIdle = (plan: { providerObjects?: unknown }) => run === "prepare" && !plan.providerObjects;
    const input = planned.apply((plan) => {
      const desiredState = isIdle(plan) ? undefined : plan.desiredState;
      const input = toTopologyStepInput({
        connectionConfig: plan.connectionConfig,
        owner,
        sandbox,
        desiredState,
      });
      if (run === "finish") reportSecretDigests(input);
      return input;
    });
    const token = pulumi.unsecret(planned.apply((plan) => (isIdle(plan) ? "" : plan.token)));
    const rerunOn = { WARREN_TOKEN: token, WARREN_BROKER: broker.instance ?? "" };
    // A sandbox's own broker is deleted with its data, so there is nothing to guard.
    const onDelete = sandbox && broker.ready ? undefined : "destroy";
    return createStep(`${name}-${run}`, { run, onDelete, input, rerunOn }, { parent, dependsOn });
  };
  // A preview may lack a step's output, and in an update the broker may have been down during planning.
  const getAdoptedIds = ({ stdout }: local.Command) =>
    pulumi.runtime.isDryRun() ? planned.adopted : stdout.apply((text): string[] => JSON.parse(text || "[]"));

  const prepare = createTopologyStep("prepare", broker.ready ? [broker.ready] : []);
  // Only the broker records which objects the stack created, and only those become resources.
  const resources = pulumi.unsecret(
    getAdoptedIds(prepare).apply((ids) =>
      planned.apply((plan) => declareProviderResources(name, plan, new Set(ids), { prepare, parent })),
    ),
  );
  const finish = createTopologyStep(
    "finish",
    resources.apply((resources) => [prepare, ...resources]),
  );
  return { prepare, resources, finish, adoptedIds: getAdoptedIds(finish) };
}
