import { local } from "@pulumi/command";
import * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import type { WorkerConfig } from "../config/workers.ts";
import type { Broker } from "./broker.ts";
import { selectDockerEngine } from "./docker-engine.ts";
import { SECRET_OUTPUT } from "./step.ts";

export interface ServiceArgs extends Omit<docker.ContainerArgs, "name" | "image" | "uploads" | "logs"> {
  image: string;
  /** By path. They are encrypted in state, and `docker inspect` does not show them. */
  files: pulumi.Input<Record<string, pulumi.Input<string>>>;
  logs: WorkerConfig["logs"];
  stopMs: number;
  /** What must be complete before the container is created or replaced. */
  after?: pulumi.Resource[];
}

/** Creates containers that run beside a broker: on its first host and its network, or else on the default Docker engine. */
export class ServiceFactory {
  private readonly images = new Map<string, docker.RemoteImage>();
  private readonly host: pulumi.Output<string | undefined>;
  private readonly network?: pulumi.Output<string>;
  private readonly options: pulumi.CustomResourceOptions;
  private readonly prefix: string;

  constructor(prefix: string, parent: pulumi.Resource, broker: Broker | undefined) {
    this.prefix = prefix;
    this.network = broker?.network;
    const remoteProvider = broker?.remote ? broker.dockerProvider : undefined;
    const { provider, host } = remoteProvider
      ? { provider: remoteProvider, host: remoteProvider.host }
      : selectDockerEngine(prefix, parent);
    this.host = host;
    this.options = { parent, provider };
  }

  /** Docker's names are global, so they include the stack's. */
  getDockerName(name: string): string {
    return [pulumi.getProject(), pulumi.getStack(), this.prefix, name].join("-").replace(/[^\w.-]/g, "-");
  }

  createVolume(name: string, retainOnDelete: boolean): pulumi.Output<string> {
    const args = { name: this.getDockerName(`${name}-data`) };
    return new docker.Volume(`${this.prefix}-${name}`, args, { ...this.options, retainOnDelete }).name;
  }

  createContainer(name: string, args: ServiceArgs): docker.Container {
    const { image, files, logs, stopMs, after: dependsOn, ...rest } = args;
    const stopSeconds = Math.ceil(stopMs / 1000);
    return new docker.Container(
      `${this.prefix}-${name}`,
      {
        name: this.getDockerName(name),
        image: this.getImage(image).imageId,
        uploads: pulumi
          .secret(files)
          .apply((known) => Object.entries(known).map(([file, content]) => ({ file, content }))),
        networkMode: this.network,
        networksAdvanced: this.network && [{ name: this.network }],
        logDriver: "json-file",
        logOpts: { "max-size": String(logs.maxSize), "max-file": String(logs.maxFiles) },
        stopTimeout: stopSeconds,
        // Without it the provider kills the container at once.
        destroyGraceSeconds: stopSeconds,
        ...rest,
      },
      { ...this.options, dependsOn, deleteBeforeReplace: true, additionalSecretOutputs: ["uploads", "envs"] },
    );
  }

  /** Fails unless a tool in the image accepts `input`, which may be secret. Runs again when either changes. */
  createCheck(
    name: string,
    image: string,
    [tool, subcommand]: [string, string],
    input: string,
  ): local.Command {
    const { parent } = this.options;
    const run = ["run", "--rm", "--interactive", "--network=none", `--entrypoint=${tool}`];
    const interpreter = pulumi
      .all([this.host, this.getImage(image).imageId])
      .apply(([url, id]) => ["docker", ...(url ? ["--host", url] : []), ...run, id]);
    const args = {
      interpreter,
      create: subcommand,
      stdin: pulumi.secret(input),
      addPreviousOutputInEnv: false,
    };
    return new local.Command(`${this.prefix}-${name}`, args, { parent, ...SECRET_OUTPUT });
  }

  /** Each image is a resource of its own name, so one that cannot be pulled fails before any container is stopped. */
  private getImage(name: string): docker.RemoteImage {
    // The name waits for `host`, whose resolution refuses a redirected provider.
    const image =
      this.images.get(name) ??
      new docker.RemoteImage(
        `${this.prefix}-${name}`,
        { name: this.host.apply(() => name), keepLocally: true },
        this.options,
      );
    this.images.set(name, image);
    return image;
  }
}
