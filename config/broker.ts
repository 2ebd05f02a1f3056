import * as z from "zod";
import { count } from "./fields.ts";
import { buildEnumSchema, duration, size } from "./units.ts";

const port = z.int().min(1).max(65535);
/** One port, or one for each node of a cluster on one host. */
const ports = z.union([port, z.array(port).min(1)], {
  error: "expected a port from 1 to 65535, or a list of them",
});
const ip = z.union([z.ipv4(), z.ipv6()], { error: "expected an IP address" });
const line = z.string().regex(/^[^\r\n]+$/, "expected one line of text");
const pem = z.string().min(1);
const hostName = z
  .string()
  .max(60)
  .regex(/^[a-z\d]([\w-]*[a-z\d])?$/i, "expected letters, digits, - and _, with no dots");

const tls = z.strictObject({
  /** Restarts. */
  cert: pem.describe(
    "The server's certificate, then any intermediates: PEM text, or the path of a PEM file.",
  ),
  /** Restarts. */
  key: pem.describe("The certificate's unencrypted key: PEM text, or the path of a PEM file."),
  /** Restarts. */
  ca: pem.describe("The authorities that sign the server's and clients' certificates: PEM text, or a path."),
  /** Restarts. */
  clientCertificates: z
    .boolean()
    .default(false)
    .describe("Whether the TLS ports admit only clients with a certificate that `ca` signed."),
  /** In place. */
  serverName: line
    .optional()
    .describe("The host name in the stack's URLs. Default: the first that the certificate names."),
});

const host = z.strictObject({
  /** Refused unless the node's data is on the new host. */
  url: z
    .string()
    .regex(/^ssh:\/\/(\w[\w.-]*@)?(\w[\w.-]*|\[[\da-f:]+\])(:\d+)?$/i, "expected ssh://[USER@]HOST[:PORT]")
    .describe("The Docker host, as ssh://[USER@]HOST[:PORT]. HOST may be a name from your SSH config."),
  /** Restarts. */
  address: ip.optional().describe("The host's private IP address, by which the other hosts reach it."),
});

export const brokerSchema = z.strictObject({
  /** Restarts, after checking the upgrade path. */
  version: z
    .string({ error: "expected a full version such as 4.3.6" })
    .regex(/^\d+\.\d+\.\d+$/, "expected a full version such as 4.3.6")
    .optional()
    .describe(
      "RabbitMQ's version. With `image`, the version that the image holds. Default: the version that the stack already runs; for a new stack, the newest tested one.",
    ),
  /** Restarts. */
  image: z
    .string()
    .regex(/^\w[\w./:@-]*$/, "expected an image's name")
    .optional()
    .describe("An image built on the official one. Default: rabbitmq:VERSION-management."),
  /** Adds or removes nodes, and their replicas. */
  nodes: z.literal([1, 3, 5], "expected 1, 3 or 5").default(1).describe("How many nodes the broker has."),
  /** Refused unless the data is in the volume of the new name. */
  name: z
    .string()
    .regex(/^[a-z\d][\w.-]+$/i, "expected two or more letters, digits, dots, - and _")
    .optional()
    .describe("Names the containers, volumes and network. Default: PROJECT-STACK-COMPONENT."),
  /** Refused once the node has data. */
  hostname: hostName
    .default("rabbit")
    .describe("RabbitMQ stores its data under rabbit@HOSTNAME. Further nodes add -2, -3 and so on."),
  /** Refused unless the data is in the new directory. */
  dataFolder: z
    .string()
    .regex(/^\/[^:,"\r\n]*[^:,"\r\n/]$/, 'expected an absolute path with no : , " or final /')
    .optional()
    .describe("A directory on the Docker host for /var/lib/rabbitmq, instead of a named volume."),
  /** Adding a host adds its node. */
  hosts: z
    .array(host)
    .default([])
    .describe("Remote Docker hosts: one for all nodes, or one for each. Default: your own Docker engine."),
  /** Restarts. */
  memory: size.prefault("2GiB").describe("The memory limit of each container."),
  /** Restarts. */
  memoryWatermark: z
    .union(
      [
        z
          .number()
          .gt(0)
          .max(1)
          .transform((share) => ({ share })),
        size,
      ],
      {
        error: "expected a share of `memory` such as 0.4, or a size such as 800MiB",
      },
    )
    .prefault(0.4)
    .describe("Publishers are blocked above this use of memory: a share of `memory`, or a size."),
  /** Restarts. */
  diskFreeLimit: size.prefault("1GB").describe("Publishers are blocked below this much free disk."),
  /** In place. */
  disk: size.optional().describe("The size of the disk that holds the data, for capacity checks."),
  /** Restarts. */
  nofile: z.int().min(1024).default(65536).describe("The limit on open files and sockets, soft and hard."),
  /** Restarts. */
  ports: z
    .strictObject({
      amqp: ports.default(5672).describe("AMQP without TLS."),
      management: ports.default(15672).describe("The management UI and API without TLS."),
      amqps: ports.default(5671).describe("AMQP with TLS, if `tls` is set."),
      managementTls: ports.default(15671).describe("The management UI and API with TLS, if `tls` is set."),
      prometheus: ports.optional().describe("Metrics. Default: not published."),
      peerMetrics: port
        .optional()
        .describe(
          "With several hosts: metrics on each host's `address`, with TLS if `tls` is set. Default: 15691 if the stack's `monitoring` needs it.",
        ),
      other: z
        .record(z.string().regex(/^[1-9]\d{0,4}$/, "expected a port of the container"), ports)
        .default({})
        .describe("For plugins such as MQTT: each port of the container, with its port on the host."),
    })
    .prefault({})
    .describe("Ports on the Docker host. On a shared host each further node adds 100, unless you set lists."),
  /** Restarts. */
  listen: ip
    .default("127.0.0.1")
    .describe("The host's address for the TLS ports, and for the others if `allowPlaintext` is set."),
  /** Restarts if `listen` is set. */
  allowPlaintext: z
    .boolean()
    .default(false)
    .describe("Accepts that passwords and messages cross the network unencrypted."),
  /** In place. */
  allowPublicPeers: z
    .boolean()
    .default(false)
    .describe("Accepts inter-node ports on a public address, which your firewall must then guard."),
  tls: tls.optional().describe("TLS for AMQP, management and traffic between nodes."),
  /** Restarts. */
  channelMax: count.max(65535).default(2047).describe("The most channels on one connection."),
  /** Restarts. */
  heartbeat: z
    .union([count.max(65535).transform((seconds) => seconds * 1000), duration], {
      error: "expected seconds, or a duration such as 60s",
    })
    .refine((milliseconds) => milliseconds % 1000 === 0, "expected whole seconds")
    .prefault("60s")
    .describe("The heartbeat timeout offered to clients. A bare number is seconds, as in rabbitmq.conf."),
  /** Restarts. */
  maxMessageSize: size
    .refine((bytes) => bytes > 0 && bytes <= 2 ** 29, "RabbitMQ accepts from 1 byte to 512MiB")
    .prefault("16MiB")
    .describe("The largest message that the broker accepts."),
  /** Restarts. */
  consumerTimeout: duration
    .refine((milliseconds) => milliseconds > 0, "must be longer than zero")
    .prefault("30m")
    .describe("How long a consumer may hold a message before the broker closes its channel."),
  /** Restarts. */
  plugins: z
    .array(z.string().regex(/^[a-z]\w*$/, "expected a plugin's name, such as rabbitmq_shovel"))
    .default([])
    .describe("Plugins to enable, beside management and Prometheus."),
  /** Restarts, also when a file's content changes. */
  pluginFiles: z
    .array(z.string().regex(/\.ez$/, "expected the path of an .ez file"))
    .default([])
    .describe("Third-party plugins to install from local files. Name them in `plugins` too."),
  /** Restarts. */
  config: z
    .record(
      z.string().regex(/^[\w$-]+(\.[\w$-]+)*$/, "expected a key of rabbitmq.conf"),
      z.union([line, z.number(), z.boolean()], {
        error: "expected one line of text, a number, true or false",
      }),
    )
    .default({})
    .describe("More keys for rabbitmq.conf."),
  /** In place. */
  restart: buildEnumSchema(["unless-stopped", "always", "on-failure", "no"])
    .default("unless-stopped")
    .describe("Docker's restart policy."),
  /** Restarts. */
  stopTimeout: duration.prefault("2m").describe("How long a node may take to stop before Docker kills it."),
  /** Restarts. */
  logs: z
    .strictObject({
      maxSize: size
        .refine((bytes) => bytes > 0, "must be more than zero")
        .prefault("10MB")
        .describe("The size at which the log is rotated."),
      maxFiles: z.int().min(1).default(5).describe("How many log files are kept."),
    })
    .prefault({})
    .describe("Rotation of the container's log."),
});

export type BrokerInput = z.input<typeof brokerSchema>;
export type BrokerConfig = z.output<typeof brokerSchema>;
