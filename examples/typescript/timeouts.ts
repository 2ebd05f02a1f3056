// For config/topologies/timeouts.yaml.  Usage: timeouts.ts publish ID... | timeouts.ts work
import { delayHeaders } from "pulumi-warren/delay";
import { consume, publish } from "./reliable.ts";

const [command, ...ids] = process.argv.slice(2);

if (command === "publish") {
  await publish(
    ids.flatMap((order) => [
      // Reaches order_process_queue in five minutes.
      { id: order, exchange: "order_delay_exchange", key: "order_delay", body: { order } },
      // Reaches reminder_queue in ten seconds.
      {
        id: `${order}.reminder`,
        exchange: "reminders",
        key: "order.unpaid",
        body: { order },
        headers: delayHeaders(10_000),
      },
    ]),
  );
} else if (command === "work") {
  await consume("order_process_queue", (message) => {
    const { order } = message as { order: string };
    // After a throw, the broker redelivers in 5, 10 and 15 seconds, and then dead-letters the message.
    if (order.startsWith("broken")) throw new Error("the payment service does not answer");
    console.log(`cancelled the unpaid order ${order}`);
  });
} else {
  console.error("Usage: timeouts.ts publish ID... | timeouts.ts work");
  process.exitCode = 2;
}
