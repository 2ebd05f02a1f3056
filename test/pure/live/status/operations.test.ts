import { expect, test } from "vitest";
import { diagnoseClosedVhosts } from "../../../../live/status/operations.ts";

const buildVhost = (limits) => ({ kind: "vhost", name: "a b", limits });
const closed = buildVhost({ "max-connections": 0, "max-queues": 5 });

test.each([
  [[{ vhost: "a b", connectionLimit: null }], undefined, "critical", "`pulumi up` to finish the operation"],
  [[{ vhost: "a b", connectionLimit: 10 }], closed, "critical", "`pulumi up` to finish the operation"],
  [[{ vhost: "a b", connectionLimit: 0 }], closed, "advice", "change `limits.maxConnections`"],
  [[], closed, "advice", "change `limits.maxConnections`"],
  [
    [{ vhost: "other", connectionLimit: null }],
    buildVhost({}),
    "critical",
    `\`rabbitmqctl set_vhost_limits '--vhost=a b' '{"max-connections":-1,"max-queues":5}'\``,
  ],
])("a closed vhost with the journals %j, declared as %j", (journals, declared, severity, next) => {
  expect(
    diagnoseClosedVhosts([closed], journals, "`pulumi up`", declared && { objects: [declared] }),
  ).toMatchObject([{ rule: "vhost-closed", vhost: "a b", severity, next: expect.stringContaining(next) }]);
});

test("a vhost that accepts connections is no finding", () => {
  expect(diagnoseClosedVhosts([buildVhost(), buildVhost({ "max-connections": 1 })], [], "")).toEqual([]);
});
