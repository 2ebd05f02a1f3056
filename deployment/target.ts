import { brokerSchema } from "../config/broker.ts";
import type { StackConfig } from "../config/stack.ts";
import type { Target } from "../topology/model/objects.ts";
import { DEFAULT_VERSION } from "../topology/rabbitmq/versions.ts";
import { getBrokerTarget } from "./broker.ts";

/** `deployedVersion` is the version of a broker that Warren runs, and applies only if the stack names none. */
export function getStackTarget({ broker, existingBroker }: StackConfig, deployedVersion?: string): Target {
  return existingBroker
    ? { version: existingBroker.version ?? DEFAULT_VERSION }
    : getBrokerTarget(broker ?? brokerSchema.parse({}), deployedVersion);
}
