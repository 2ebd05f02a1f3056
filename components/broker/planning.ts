// The reads that the program makes before it registers a broker's containers.
import * as pulumi from "@pulumi/pulumi";
import { getImageName } from "../../deployment/broker.ts";
import { formatUpgradeNotice } from "../../deployment/upgrade.ts";
import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import { pullImage } from "../../live/cluster/container-preflight.ts";
import { type Container, inspectContainers } from "../../live/cluster/containers.ts";
import { assertNoReplacement } from "../../live/cluster/guards.ts";
import { previewChanges } from "../../live/cluster/observe.ts";
import { type PlannedBroker, planBroker } from "../../live/cluster/planning.ts";
import { readDeployedVersion } from "../../live/cluster/version.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { UserError } from "../../util/errors.ts";
import type { BrokerLayout } from "./args.ts";
import type { BrokerIdentity } from "./identity.ts";

export interface ObservedBroker extends BrokerLayout {
  cookie: string;
  version: string;
  /** Undefined if Docker is unreachable. */
  containers?: (Container | undefined)[];
}

export interface PlanOptions {
  /** Whether `destroy` deletes the data. */
  disposable: boolean;
  /** The component's `protect` option. */
  isProtected?: boolean;
}

export const readDiscardConsent = () => parseDiscardConsent(process.env.WARREN_DISCARD);

/** Reads the containers, and determines the version that the broker will run. */
export async function inspectBroker(
  layout: BrokerLayout,
  { cookie, initialVersion }: BrokerIdentity,
  broker: pulumi.Resource,
): Promise<ObservedBroker> {
  const { config, nodes } = layout;
  const containers = await inspectContainers(nodes).catch((error) => {
    if (!(error instanceof UserError)) throw error;
    // Another resource of this update may install Docker. If none does, the `before` step fails.
    pulumi.log.warn(error.message, broker);
    return undefined;
  });
  if (config.version) return { ...layout, cookie, containers, version: config.version };

  const log = (message: string) => void pulumi.log.info(message, broker);
  const { image } = config;
  const readerImage = getImageName({ image, version: initialVersion });
  const pull = pulumi.runtime.isDryRun()
    ? undefined
    : (host?: string) => pullImage(host, readerImage, { log }).then(() => readerImage);
  const version =
    (containers && (await readDeployedVersion({ nodes, containers, image, pull }))) ?? initialVersion;
  const notice = formatUpgradeNotice(version);
  if (notice && pulumi.runtime.isDryRun()) log(notice);
  return { ...layout, cookie, containers, version };
}

/** Builds the plan. In a preview, it logs what will happen to the containers and throws what the update would refuse. */
export async function planObservedBroker(
  { config, nodes, network, cookie, version, containers }: ObservedBroker,
  { connectionConfig, disposable, isProtected }: PlanOptions & { connectionConfig: ConnectionConfig },
  broker: pulumi.Resource,
): Promise<PlannedBroker> {
  const desired = { config: { ...config, version }, nodes, network, connectionConfig, cookie, disposable };
  const planned = await planBroker(desired, containers ?? []);
  if (!containers)
    return { ...planned, plan: { ...planned.plan, isVersionAssumed: config.version ? undefined : true } };
  if (isProtected) assertNoReplacement(planned.plan, containers);
  if (pulumi.runtime.isDryRun()) {
    for (const change of await previewChanges(planned.plan, containers, readDiscardConsent()))
      pulumi.log.warn(change, broker);
  }
  return planned;
}
