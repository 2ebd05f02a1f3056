import type { Queue } from "../model/objects.ts";

const CLIENT_BY_NAME: [pattern: RegExp, client: string][] = [
  [/^mqtt-subscription-.*qos[01]$|^mqtt-will-/s, "an MQTT client's session"],
  [/^stomp-subscription-/, "a STOMP client's subscription"],
  [/\.celery\.pidbox$|^celeryev\./, "a Celery worker or monitor"],
  [/^spring\.gen-|\.anonymous\.[\w-]{22}$/, "a Spring listener"],
];

/** The client that creates and deletes `queue` itself, if its name or arguments identify one. */
export function identifyOwningClient({ name, arguments: table }: Queue): string | undefined {
  const isDelayQueue =
    /^delay_|\.delay\.\d+$/.test(name) && ["x-expires", "x-message-ttl"].every((key) => key in table);
  return isDelayQueue
    ? "a client that delays messages"
    : CLIENT_BY_NAME.find(([pattern]) => pattern.test(name))?.[1];
}
