import { expect, test, vi } from "vitest";
import { ApiError } from "../../../../live/client/management.ts";
import { readBrokerFeatures } from "../../../../live/state/broker-features.ts";

test.each([
  [500, { version: "4.3.6" }],
  [401, { status: 401 }],
])("a first response of %i gives %j", async (status, expected) => {
  const get = vi
    .fn()
    .mockRejectedValueOnce(new ApiError(status, "The reason."))
    .mockResolvedValue({ rabbitmq_version: "4.3.6" });
  expect(await readBrokerFeatures({ get }).catch((error) => error)).toMatchObject(expected);
});
