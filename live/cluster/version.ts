// Determines the RabbitMQ version of a broker whose stack names none.
import { isHostDirectory, type NodeLayout } from "../../deployment/nodes.ts";
import { getNewestVersion } from "../../deployment/upgrade.ts";
import { runDocker } from "../client/docker.ts";
import type { Container } from "./containers.ts";
import { hasImage, hasVolume, readNodeData } from "./data.ts";
import { assertDataVersionKnown } from "./guards.ts";

export interface VersionQuery {
  nodes: NodeLayout[];
  containers: (Container | undefined)[];
  /** `broker.image`, if set. */
  image?: string;
  /** Pulls the broker's image if it is missing, and returns its name. Absent in a preview, which pulls none. */
  pull?: (dockerHost: string | undefined) => Promise<string>;
}

/** Returns an image on the node's host that has a shell to read its data with. */
async function findReaderImage(node: NodeLayout, { image, pull }: VersionQuery): Promise<string | undefined> {
  if (image && (await hasImage(node, image))) return image;
  const [imageId] = (await runDocker(node, ["image", "ls", "--quiet", "rabbitmq"])).split("\n");
  return imageId || pull?.(node.dockerHost);
}

async function readDataVersion(query: VersionQuery): Promise<string | undefined> {
  const nodeData = await Promise.all(
    query.nodes.map(async (node) => {
      if (!isHostDirectory(node.data) && !(await hasVolume(node))) return undefined;
      const readerImage = await findReaderImage(node, query);
      return readerImage ? readNodeData(node, readerImage) : undefined;
    }),
  );
  const version = getNewestVersion(nodeData.map((data) => data?.version));
  if (!version)
    for (const [index, node] of query.nodes.entries()) assertDataVersionKnown(node, nodeData[index]);
  return version;
}

async function readImageVersion({ nodes, image, pull }: VersionQuery): Promise<string | undefined> {
  const node = nodes[0] as NodeLayout;
  if (!image) return undefined;
  await pull?.(node.dockerHost);
  if (!(await hasImage(node, image))) return undefined;
  return runDocker(node, ["run", "--rm", "--network=none", "--entrypoint=rabbitmqctl", image, "version"]);
}

/** Returns the version of the containers, else of the data, else of a custom image, else undefined. */
export async function readDeployedVersion(query: VersionQuery): Promise<string | undefined> {
  return (
    getNewestVersion(query.containers.map((container) => container?.labels.version)) ??
    (await readDataVersion(query)) ??
    (await readImageVersion(query))
  );
}
