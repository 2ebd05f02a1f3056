import pRetry from "p-retry";
import { ApiError, type ManagementClient } from "../client/management.ts";

/** What a broker's version and configuration let the management API do. */
export interface BrokerFeatures {
  version: string;
  /** False with `management.disable_stats` or `management_agent.disable_metrics_collector`. */
  statisticsEnabled: boolean;
  /** True with `management.restrictions.operator_policy_changes.disabled`, as on Amazon MQ. */
  operatorPoliciesLocked: boolean;
}

interface Overview {
  rabbitmq_version: string;
  disable_stats?: boolean;
  is_op_policy_updating_enabled?: boolean;
}

export async function readBrokerFeatures(api: ManagementClient): Promise<BrokerFeatures> {
  // A broker that has just booted answers 500 until its statistics have started.
  const overview = await pRetry(
    () => api.get<Overview>("overview?columns=rabbitmq_version,disable_stats,is_op_policy_updating_enabled"),
    {
      retries: 30,
      minTimeout: 500,
      factor: 1,
      shouldRetry: ({ error }) => error instanceof ApiError && error.status === 500,
    },
  );
  return {
    version: overview.rabbitmq_version,
    statisticsEnabled: !overview.disable_stats,
    operatorPoliciesLocked: overview.is_op_policy_updating_enabled === false,
  };
}
