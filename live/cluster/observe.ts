// What the Pulumi program reads before it declares the broker.
import { randomUUID } from "node:crypto";
import { LABEL_PREFIX } from "../../deployment/labels.ts";
import type { Consent } from "../../topology/safety/types.ts";
import { UserError } from "../../util/errors.ts";
import type { BrokerContainer, ConnectionConfig } from "../client/connection-config.ts";
import { runDocker } from "../client/docker.ts";
import { ApiError, UnreachableError } from "../client/management.ts";
import { withSession } from "../client/session.ts";
import { assessNodes, type NodeAssessment } from "./assess.ts";
import type { Container } from "./containers.ts";
import { type BrokerPlan, TOKEN_PATH } from "./plan.ts";
import { listLeavingNodes } from "./replicas.ts";
import { previewRestart } from "./restart.ts";

/** The token that the last finished update recorded; a new one if the broker or the password does not work. */
export async function readCurrentToken(connectionConfig: ConnectionConfig): Promise<string> {
  try {
    const { value } = await withSession(connectionConfig, ({ api }) =>
      api.request<{ value: { token: string } }>("GET", TOKEN_PATH, undefined, 10_000),
    );
    return value.token;
  } catch (error) {
    if (error instanceof UserError) return randomUUID();
    throw error;
  }
}

/** By Docker host, the label of the broker's network; a new one where that is missing. */
export async function readNetworkLabels(
  network: string,
  nodes: BrokerContainer[],
  containers: (Container | undefined)[],
) {
  const readLabel = async (dockerHost?: string) => {
    const user = containers.find(
      (container, index) => container?.state === "running" && nodes[index]?.dockerHost === dockerHost,
    );
    const format = `--format={{index .Labels "${LABEL_PREFIX}network"}}`;
    const found =
      user?.labels.network ??
      (await runDocker({ dockerHost }, ["network", "inspect", format, network]).catch(() => ""));
    return [dockerHost, found || randomUUID()] as const;
  };
  return new Map(await Promise.all([...new Set(nodes.map(({ dockerHost }) => dockerHost))].map(readLabel)));
}

function describeChanges(nodes: NodeAssessment[]): string[] {
  return nodes.flatMap(({ node, container, needsContainer, serving, data, version }) => {
    const name = node.container;
    const upgrade =
      version && version !== node.labels.version
        ? `, upgrading from ${version} to ${node.labels.version}`
        : "";
    if (serving) {
      const turn = nodes.length > 1 ? " in its turn" : "";
      return `${name} will restart${turn}${upgrade}. Its clients are disconnected.`;
    }
    if (container && needsContainer)
      return `${name} is down, and will be replaced${upgrade}. Its data stays.`;
    if (container)
      return container.state === "running" ? [] : `${name} is ${container.state}, and will be started.`;
    return data?.hostnames.length ? `${name} is missing, and will be recreated on its data${upgrade}.` : [];
  });
}

/** What the update will do to nodes that exist, for the preview. It throws what `before` would refuse. */
export async function previewChanges(
  plan: BrokerPlan,
  containers: (Container | undefined)[],
  consent: Consent,
): Promise<string[]> {
  const nodes = await assessNodes(plan, containers, consent.all);
  const warnings = await Promise.all(
    nodes.map(({ node, serving }) => (serving ? previewRestart(node, consent) : [])),
  );
  const changes = [...describeChanges(nodes), ...warnings.flat()];
  if (!containers.some((container) => container?.state === "running")) return changes;
  const leaving = await withSession(plan.connectionConfig, ({ api }) => listLeavingNodes(api, plan)).catch(
    (error) => {
      if (error instanceof ApiError || error instanceof UnreachableError) return [];
      throw error;
    },
  );
  return [
    ...changes,
    ...leaving.map((name) => `${name} will leave the cluster, once its replicas have moved.`),
  ];
}
