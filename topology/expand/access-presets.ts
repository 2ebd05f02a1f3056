import type { AccessConfig } from "../../config/user.ts";
import { escapePattern } from "../rabbitmq/regular-expressions.ts";

export type Operation = "configure" | "write" | "read";
type Preset = NonNullable<AccessConfig["presets"]>[number];

const DEFAULT_EXCHANGE = "^amq\\.default$";
const SERVER_NAMED_QUEUES = "^amq\\.gen-";
const MQTT_EXCHANGE = "^amq\\.topic$";
const MQTT_QUEUES = "^mqtt-(subscription|will)-";
/** The exchanges and queues of remote control and events. Kombu names the queues HOST.celery.pidbox and so on. */
const CELERY_CONTROL = "(^|\\.)celery\\.pidbox$|^celeryev(\\.|$)";
/** The `rpc://` result backend names each client's queue with a UUID. */
const CELERY_RESULTS = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";

const PATTERNS_BY_PRESET: Record<Preset, Partial<Record<Operation, string[]>>> = {
  celery: {
    configure: [CELERY_CONTROL, CELERY_RESULTS],
    write: [CELERY_CONTROL, DEFAULT_EXCHANGE],
    read: [CELERY_CONTROL, CELERY_RESULTS],
  },
  "rpc-client": { configure: [SERVER_NAMED_QUEUES], read: [SERVER_NAMED_QUEUES] },
  "rpc-server": { write: [DEFAULT_EXCHANGE] },
  "mqtt-publisher": { write: [MQTT_EXCHANGE] },
  "mqtt-subscriber": { configure: [MQTT_QUEUES], write: [MQTT_QUEUES], read: [MQTT_QUEUES, MQTT_EXCHANGE] },
};

/** The alternatives that `presets` and `prefixes` add to the pattern of `operation`. */
export const listPresetPatterns = (
  { presets = [], prefixes = [] }: AccessConfig,
  operation: Operation,
): string[] => [
  ...new Set([
    ...presets.flatMap((preset) => PATTERNS_BY_PRESET[preset][operation] ?? []),
    ...prefixes.map((prefix) => `^${escapePattern(prefix)}`),
  ]),
];
