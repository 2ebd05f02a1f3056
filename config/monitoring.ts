import * as z from "zod";
import { duration } from "./units.ts";
import { image } from "./workers.ts";

const port = z.int().min(1).max(65535);
const wholeSeconds = duration.refine((time) => time > 0 && time % 1000 === 0, "expected whole seconds");

export interface Route {
  receiver?: string;
  routes?: Route[];
}

const route: z.ZodType<Route, Route> = z.looseObject({
  receiver: z.string().optional(),
  get routes() {
    return z.array(route).optional();
  },
});

const listReceivers = ({ receiver, routes = [] }: Route): string[] => [
  ...(receiver === undefined ? [] : [receiver]),
  ...routes.flatMap(listReceivers),
];

export const monitoringSchema = z
  .strictObject({
    writeTo: z
      .string()
      .min(1)
      .optional()
      .describe("Run no containers: write the rules, scrape jobs and dashboard to this directory."),
    targets: z
      .array(z.string().regex(/^(\[[\da-f:]+\]|[\w.-]+):\d+$/i, "expected HOST:PORT"))
      .min(1)
      .optional()
      .describe("Each node's metrics endpoint, as Prometheus reaches it. Default: the broker's containers."),
    interval: wholeSeconds
      .prefault("15s")
      .describe("Between scrapes. A condition must hold for 4 intervals, and trends span 20."),
    retention: wholeSeconds.prefault("15d").describe("How long Prometheus keeps samples."),
    receivers: z
      .array(z.looseObject({ name: z.string().min(1) }))
      .default([])
      .describe("Alertmanager's `receivers`. The first gets every alert, unless `route` says otherwise."),
    route: route.default({}).describe("Overrides fields of Alertmanager's root `route`."),
    global: z.looseObject({}).default({}).describe("Alertmanager's `global`, such as the SMTP server."),
    grafana: z.boolean().default(true).describe("Whether to run Grafana."),
    ports: z
      .strictObject({
        prometheus: port.default(9090),
        alertmanager: port.default(9093),
        grafana: port.default(3000),
      })
      .prefault({})
      .describe("Ports on the Docker host's loopback."),
    images: z
      .strictObject({
        prometheus: image.default("prom/prometheus:v3.17.0"),
        alertmanager: image.default("prom/alertmanager:v0.35.1"),
        grafana: image.default("grafana/grafana:13.3.1"),
      })
      .prefault({})
      .describe("Images that are laid out like the official ones."),
  })
  .superRefine(({ receivers, route, writeTo }, context) => {
    const addIssue = (key: string, message: string) =>
      context.addIssue({ code: "custom", path: [key], message });
    const names = receivers.map(({ name }) => name);
    for (const name of listReceivers(route).filter((name) => !names.includes(name))) {
      addIssue("route", `there is no receiver ${JSON.stringify(name)}`);
    }
    if (new Set(names).size < names.length) addIssue("receivers", "two receivers have the same name");
    if (writeTo && names.length > 0)
      addIssue("receivers", "with `writeTo`, your own Alertmanager has the receivers");
  });

/** The stack's key: `true` is short for every default. */
export const monitoringSwitch = z.preprocess(
  (value) => (value === true ? {} : value === false ? undefined : value),
  monitoringSchema.optional(),
);

export type MonitoringInput = z.input<typeof monitoringSchema>;
export type MonitoringConfig = z.output<typeof monitoringSchema>;
