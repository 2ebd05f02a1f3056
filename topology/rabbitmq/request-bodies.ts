import { getKindDescriptor } from "../model/kinds.ts";
import type { BrokerObject } from "../model/objects.ts";

/** The body of the management API request that writes `object`. */
export const toRequestBody = (object: BrokerObject): Record<string, unknown> =>
  getKindDescriptor(object).toRequestBody(object);
