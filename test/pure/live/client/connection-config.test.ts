import { expect, test } from "vitest";
import { buildAmqpAddress } from "../../../../live/client/connection-config.ts";

test("credentials are not encoded, and the vhost is encoded once", () => {
  expect(buildAmqpAddress("amqps://[::1]", "jö@x", "pä:/?#%41", "a/%2F")).toEqual({
    protocol: "amqps",
    hostname: "::1",
    port: undefined,
    username: "jö@x",
    password: "pä:/?#%41",
    vhost: "a%2F%252F",
  });
});
