import type { Finding } from "../config/findings.ts";
import type { LoadedTopology } from "../config/load.ts";
import type { StackConfig } from "../config/stack.ts";
import type { TopologyConfig } from "../config/topology.ts";
import { validateMonitoring } from "./monitoring/validate.ts";
import { validateBroker } from "./validate-broker.ts";
import { validateWorkers } from "./workers.ts";

/** Validates the workers and the monitoring. */
function validateServices(stack: StackConfig, topology: TopologyConfig): Finding[] {
  const { workers = {}, monitoring, existingBroker } = stack;
  return [
    ...validateWorkers(workers, topology),
    ...(monitoring ? validateMonitoring(monitoring, !existingBroker) : []),
  ];
}

/** Validates a stack's own keys. Checks that involve `topology` run only if it matches its schema. */
export const validateStack = (stack: StackConfig, topology?: LoadedTopology): Finding[] => [
  ...(stack.broker ? validateBroker(stack.broker) : []),
  ...(topology && !topology.recovered ? validateServices(stack, topology.config) : []),
];
