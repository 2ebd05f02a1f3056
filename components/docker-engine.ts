// Makes the Docker provider and Warren's own `docker` commands use the same engine. The provider ignores the CLI's
// current context and DOCKER_CONFIG, lets DOCKER_CONTEXT override its `host`, and fails on DOCKER_CONTEXT=default.
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import { readDockerContext } from "../live/client/docker.ts";
import { Refusal } from "../util/errors.ts";
import { withResourceErrors, withRunErrors } from "./errors.ts";

export interface DockerEngine {
  /** Undefined where resources use their inherited provider or the default one. */
  provider?: docker.Provider;
  /** The `--host` of Warren's commands. Undefined where the CLI's own choice is the provider's engine. */
  host: pulumi.Output<string | undefined>;
}

/**
 * Refuses if DOCKER_CONTEXT is set and would not lead the provider to `getExpectedHost()`. The provider reads the
 * variable from the engine's environment, which a program cannot change.
 */
function assertNoContextOverride(getExpectedHost: () => string | undefined): void {
  const { DOCKER_CONTEXT, DOCKER_CONFIG } = process.env;
  if (!DOCKER_CONTEXT) return;
  const isReadableByProvider =
    DOCKER_CONTEXT !== "default" && (!DOCKER_CONFIG || resolve(DOCKER_CONFIG) === join(homedir(), ".docker"));
  if (isReadableByProvider && readDockerContext(DOCKER_CONTEXT)?.host === getExpectedHost()) return;
  throw new Refusal(
    `With DOCKER_CONTEXT=${DOCKER_CONTEXT}, Pulumi's Docker provider would not use the engine of this stack's containers. ` +
      "Unset DOCKER_CONTEXT. To select a local engine, use `docker context use` or DOCKER_HOST.",
  );
}

/** Refuses DOCKER_CONTEXT for a broker on remote hosts. */
export const assertNoContextForRemoteHosts = () => assertNoContextOverride(() => "");

/**
 * `destroy` and `refresh` run no program, so nothing refuses them. With an empty `context` the provider keeps `host`,
 * although it still fails if it cannot read DOCKER_CONTEXT.
 */
export const createRemoteProvider = (name: string, host: pulumi.Input<string>, parent: pulumi.Resource) =>
  new docker.Provider(name, { host, context: "" }, { parent });

/** Returns the engine of a provider that the user configured, and refuses if DOCKER_CONTEXT would redirect it. */
export function resolveProviderHost({
  host,
  context,
}: {
  host?: string;
  context?: string;
}): string | undefined {
  if (context) return readDockerContext(context)?.host;
  assertNoContextOverride(() => host ?? readDockerContext()?.host);
  if (host || process.env.DOCKER_CONTEXT) return host;
  return readDockerContext()?.name === "default" ? undefined : readDockerContext("default")?.host;
}

/** Returns a provider for the CLI's engine, or undefined if the default provider already uses that engine. */
function createLocalProvider(name: string, parent: pulumi.Resource): docker.Provider | undefined {
  assertNoContextOverride(() => readDockerContext()?.host);
  const context = process.env.DOCKER_HOST ? undefined : readDockerContext();
  if (!context || context.name === "default") return undefined;
  const { registryAuth, sshOpts } = docker.config;
  const args = {
    host: context.host,
    certPath: context.certPath,
    registryAuth: registryAuth && pulumi.secret(registryAuth),
    sshOpts,
  };
  return new docker.Provider(`${name}-local`, args, { parent });
}

/** A preview reports every unset property of a new provider as unknown, which would make the whole plan unknown. */
function withoutUnknown(value: pulumi.Input<string | undefined>): pulumi.Output<string | undefined> {
  const output = pulumi.output(value) as unknown as {
    apply(callback: (value: unknown) => unknown, runWithUnknowns: true): pulumi.Output<string | undefined>;
  };
  return output.apply((resolved) => (pulumi.isUnknown(resolved) ? undefined : resolved), true);
}

/** Selects the engine for the containers of `component`, where no remote host is configured. */
export function selectDockerEngine(name: string, component: pulumi.Resource): DockerEngine {
  const inherited = component.getProvider("docker:index/container:Container") as docker.Provider | undefined;
  const config = new pulumi.Config("docker");
  const { host, context } = inherited ?? { host: config.get("host"), context: config.get("context") };
  if (!inherited && !host && !context)
    return {
      provider: withRunErrors(() => createLocalProvider(name, component)),
      host: pulumi.output(undefined),
    };
  const settings = { host, context: withoutUnknown(context) };
  return { host: pulumi.output(settings).apply(withResourceErrors(component, resolveProviderHost)) };
}
