import { expect, test } from "vitest";
import { createExchange } from "../../../../topology/model/objects.ts";
import { diffObjects } from "../../../../topology/plan/diff.ts";

const withArguments = (table) => createExchange("shop", "orders", "topic", { arguments: table });

test.each(["origin", "value", "passwordHash", "constructor"])(
  "an argument named %s is compared like any other",
  (name) => {
    expect(diffObjects(withArguments({}), withArguments({ [name]: 1 }))).toEqual([`${name}: none -> 1`]);
  },
);

test("neither the order of keys nor where an object was written is a difference", () => {
  const declared = { ...withArguments({ b: [{ d: 1, c: 2 }], a: 1 }), origin: { path: ["vhosts"] } };
  expect(diffObjects(withArguments({ a: 1, b: [{ c: 2, d: 1 }] }), declared)).toEqual([]);
});

test("a change to a link's value is reported without its URI", () => {
  const link = (uri) => ({
    kind: "parameter",
    vhost: "shop",
    component: "shovel",
    name: "s",
    value: { uri },
  });
  expect(diffObjects(link("amqp://a:old@x"), link("amqp://a:new@x"))).toEqual(["a new value"]);
});
