import type * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import { parseInput } from "../config/issues.ts";
import { URL_SECRET, type WorkerConfig, type WorkersInput, workersSchema } from "../config/workers.ts";
import { getWorkerVhost, validateWorkers } from "../deployment/workers.ts";
import { assertNoErrors } from "../topology/validate/index.ts";
import { getOwnProperty } from "../util/collections.ts";
import { quoteName } from "../util/text.ts";
import type { Broker } from "./broker.ts";
import { withRunErrors } from "./errors.ts";
import { ServiceFactory } from "./service.ts";
import type { Topology } from "./topology/index.ts";

const SECRETS_PATH = "/run/secrets";

export interface WorkersArgs {
  /** Has the workers' users. They start once it is ready. */
  topology: Topology;
  /** Without it, workers run on the default Docker engine and connect to the existing broker's `amqpUrl`. */
  broker?: Broker;
  /** By name. A change to a worker replaces its containers, one at a time. */
  workers: WorkersInput;
}

function parseVolume(text: string): docker.types.input.ContainerVolume {
  const [source = "", containerPath, mode] = text.split(":");
  return {
    [source.startsWith("/") ? "hostPath" : "volumeName"]: source,
    containerPath,
    readOnly: mode === "ro",
  };
}

/** Replicas are spread over the nodes that share their Docker network. */
function getReplicaUrl(worker: WorkerConfig, replica: number, { topology, broker }: WorkersArgs) {
  const vhost = getWorkerVhost(worker, topology.config) as string;
  const nodes = broker?.internal.slice(0, broker.networks.length > 1 ? 1 : undefined) ?? [];
  const node = nodes[replica % nodes.length]?.amqp;
  return topology.connectionUris.apply((uris) => {
    const uri = getOwnProperty(uris, worker.user)?.[vhost];
    if (uri === undefined) {
      const message = `A worker needs the password of ${quoteName(worker.user)}, which was adopted or imported with its own.`;
      throw new pulumi.RunError(`${message} Set it under the secret \`passwords\`.`);
    }
    const { username, password, pathname } = new URL(uri);
    return node ? `amqp://${username}:${password}@${node}${pathname}` : uri;
  });
}

function createReplicas(services: ServiceFactory, name: string, worker: WorkerConfig, args: WorkersArgs) {
  const env = { AMQP_URL_FILE: `${SECRETS_PATH}/${URL_SECRET}`, ...worker.env };
  const mebibytes = worker.memory && Math.ceil(worker.memory / 2 ** 20);
  const replicas: docker.Container[] = [];
  for (let index = 0; index < worker.replicas; index++) {
    const secrets = Object.entries({ ...worker.secrets, [URL_SECRET]: getReplicaUrl(worker, index, args) });
    const container = services.createContainer(`${name}-${index + 1}`, {
      image: worker.image,
      command: worker.command,
      // Config values arrive without their secret flags, so any of them may be a secret.
      envs: pulumi.secret(Object.entries(env).map(([key, value]) => `${key}=${value}`)),
      files: Object.fromEntries(secrets.map(([file, content]) => [`${SECRETS_PATH}/${file}`, content])),
      volumes: worker.volumes.map(parseVolume),
      memory: mebibytes,
      memorySwap: mebibytes,
      restart: "always",
      logs: worker.logs,
      stopMs: worker.stopTimeout,
      // Waiting for the previous replica keeps the others consuming while one is replaced.
      after: [args.topology.ready, ...replicas.slice(-1)],
    });
    replicas.push(container);
  }
  return replicas;
}

/** Consumer containers beside the broker, each with a topology user's credentials in a file. */
export class Workers extends pulumi.ComponentResource {
  /** By worker, one for each replica. */
  readonly containers: Record<string, docker.Container[]> = {};

  constructor(name: string, args: WorkersArgs, options?: pulumi.ComponentResourceOptions) {
    const workers = withRunErrors(() => {
      const parsed = parseInput(workersSchema, args.workers, ["workers"]);
      assertNoErrors(validateWorkers(parsed, args.topology.config));
      return parsed;
    });
    super("warren:index:Workers", name, {}, options);

    const services = new ServiceFactory(name, this, args.broker);
    for (const [workerName, worker] of Object.entries(workers)) {
      this.containers[workerName] = createReplicas(services, workerName, worker, args);
    }
    this.registerOutputs({});
  }
}
