import { DATA_PATH, isHostDirectory, type NodeLayout } from "../../deployment/nodes.ts";
import { buildExecArguments, DockerError, runDocker } from "../client/docker.ts";
import { type Container, isCommandSuccessful } from "./containers.ts";
import { assertDataNotLost, isSameLocation } from "./guards.ts";

/** Written after a boot succeeds, so that a failed upgrade can be reverted. */
const VERSION_FILE = `${DATA_PATH}/.warren-version`;
const READ_DATA_SCRIPT = `cat ${VERSION_FILE} 2>/dev/null; echo; ls ${DATA_PATH}/mnesia 2>/dev/null; true`;

export interface NodeData {
  /** The host names of the nodes whose data is there. */
  hostnames: string[];
  version?: string;
}

export type DataLocation = Pick<NodeLayout, "dockerHost" | "hostname" | "data">;

export const recordVersion = (node: NodeLayout, version: string) =>
  runDocker(node, buildExecArguments(node, ["sh", "-c", `cat >${VERSION_FILE}`]), version);

/** Reads a node's volume or directory with a container of `image`. Returns undefined if it does not exist. */
export async function readNodeData(location: DataLocation, image: string): Promise<NodeData | undefined> {
  const { data } = location;
  if (!isHostDirectory(data) && !(await hasVolume(location))) return undefined;
  const mount = `type=${isHostDirectory(data) ? "bind" : "volume"},source=${data},target=${DATA_PATH},readonly`;
  const flags = ["--rm", "--pull=never", "--network=none", "--entrypoint=sh", `--mount=${mount}`];
  try {
    const [version, ...entries] = (
      await runDocker(location, ["run", ...flags, image, "-c", READ_DATA_SCRIPT])
    ).split("\n");
    const hostnames = entries.flatMap(
      (entry) => /^rabbit@(.+?)(?<!-feature_flags|-plugins-expand|\.pid)$/.exec(entry)?.[1] ?? [],
    );
    return { hostnames, version: version || undefined };
  } catch (error) {
    if (error instanceof DockerError && /source path does not exist/.test(error.stderr)) return undefined;
    throw error;
  }
}

export const hasVolume = (location: DataLocation) =>
  isCommandSuccessful(runDocker(location, ["volume", "inspect", location.data]));

export const hasImage = (location: Pick<DataLocation, "dockerHost">, image: string) =>
  isCommandSuccessful(runDocker(location, ["image", "inspect", "--format={{.Id}}", image]));

/** Reads the data location of `node`, unless `container` already uses it, and refuses if the node's data is lost. */
export async function checkDataNotLost(
  node: DataLocation,
  origin: DataLocation,
  container: Container | undefined,
  image: string,
): Promise<void> {
  if (container && isSameLocation(node, container)) return;
  const readerImage = container?.image ?? image;
  // A preview pulls no image, so the check is left to the update.
  if (!(await hasImage(node, readerImage))) return;
  assertDataNotLost(node, origin, container, await readNodeData(node, readerImage));
}
