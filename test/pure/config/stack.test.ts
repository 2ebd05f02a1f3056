import { expect, test } from "vitest";
import { parseStackConfig } from "../../../config/stack.ts";

const existingBroker = {
  managementUrl: "https://127.0.0.1:15671",
  amqpUrl: "amqps://127.0.0.1:5671",
  username: "root",
  password: "secret",
};
const parse = (config) => () => parseStackConfig({ topology: "topology.yaml", ...config });

test.for([
  { broker: { hosts: [{ url: "ssh://mq" }] } },
  { existingBroker: { ...existingBroker, ca: "PEM" } },
  { existingBroker: { ...existingBroker, cert: "PEM", key: "PEM" } },
])("`perObjectResources: always` is an error with %j", (config) => {
  expect(parse({ ...config, perObjectResources: "always" })).toThrow(
    "perObjectResources: cannot be `always`",
  );
  expect(parse({ ...config, perObjectResources: "auto" })).not.toThrow();
});

test("`perObjectResources: always` is valid with a public certificate authority", () => {
  expect(parse({ existingBroker, perObjectResources: "always" })).not.toThrow();
});

test("a login user with a colon in its name is an error", () => {
  expect(parse({ existingBroker: { ...existingBroker, username: "a:b" } })).toThrow("with a colon");
});
