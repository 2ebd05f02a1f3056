import type { Finding, Path } from "../../config/findings.ts";
import type { VhostConfig } from "../../config/topology.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { formatObjectLabel, getObjectId, getQueueId } from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  createExchange,
  type Declared,
  type Exchange,
  type Origin,
  type Queue,
  type QueueType,
  type Table,
  type Target,
} from "../model/objects.ts";

/** Collects one vhost's objects while shorthand is expanded. */
export class VhostBuilder {
  readonly objects = new Map<string, Declared>();
  /** The settings that queues receive by policy, by queue id. */
  readonly policySettings = new Map<string, Table>();
  readonly vhost: string;
  readonly config: VhostConfig;
  readonly target: Target;
  readonly findings: Finding[];

  constructor(vhost: string, config: VhostConfig, target: Target, findings: Finding[]) {
    this.vhost = vhost;
    this.config = config;
    this.target = target;
    this.findings = findings;
  }

  get defaultQueueType(): QueueType {
    return this.config.defaultQueueType ?? "quorum";
  }

  getPath(...rest: Path): Path {
    return ["vhosts", this.vhost, ...rest];
  }

  reportError(rule: string, path: Path, message: string, fix: string): void {
    this.findings.push({ severity: "error", rule, path, message, fix });
  }

  /** Adds `object`. Several shorthands may generate the same object; unequal definitions are an error. */
  addObject(object: BrokerObject, origin: Origin): void {
    const id = getObjectId(object);
    const existing = this.objects.get(id);
    if (!existing) {
      this.objects.set(id, { ...object, origin });
      if (origin.generated && "name" in object && Buffer.byteLength(object.name) > 255) {
        this.reportError(
          "name-too-long",
          origin.path,
          `the generated ${formatObjectLabel(object)} exceeds 255 bytes`,
          "Shorten the name.",
        );
      }
    } else if (toCanonicalJson({ ...existing, origin: undefined }) !== toCanonicalJson(object)) {
      const message = `needs ${formatObjectLabel(object)}, which is already there with other settings`;
      this.reportError(
        "generated-name-taken",
        origin.path,
        message,
        "Rename one of them, or declare it once for both.",
      );
    } else if (!origin.generated) {
      existing.origin = origin;
    }
  }

  addExchange(name: string, type: string, origin: Origin, fields: Partial<Exchange> = {}): void {
    this.addObject(createExchange(this.vhost, name, type, fields), origin);
  }

  addQueue(
    name: string,
    type: QueueType,
    origin: Origin,
    fields: Partial<Queue> = {},
    byPolicy?: Table,
  ): void {
    const defaults = { durable: true, autoDelete: false, arguments: {} };
    this.addObject({ kind: "queue", vhost: this.vhost, name, type, ...defaults, ...fields }, origin);
    if (byPolicy) this.policySettings.set(getQueueId(this.vhost, name), byPolicy);
  }

  addBinding(
    source: string,
    destinationType: Binding["destinationType"],
    destination: string,
    origin: Origin,
    fields: Partial<Binding> = {},
  ): void {
    const endpoints = { source, destinationType, destination };
    this.addObject(
      { kind: "binding", vhost: this.vhost, ...endpoints, key: "", arguments: {}, ...fields },
      origin,
    );
  }
}

export const toArguments = (settings: Table): Table =>
  Object.fromEntries(Object.entries(settings).map(([key, value]) => [`x-${key}`, value]));
