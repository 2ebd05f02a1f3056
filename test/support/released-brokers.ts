import { readFileSync } from "node:fs";

const cert = readFileSync(new URL("../fixtures/mq-test-certificate.pem", import.meta.url), "utf8");
const tls = { cert, key: "KEY\n", ca: cert, serverName: "mq.test" };
const hosts = [1, 2, 3].map((n) => ({ url: `ssh://host${n}`, address: `10.0.0.${n}` }));

/** Broker settings whose labels and step inputs, as release 0.1.0 wrote them, are in fixtures/broker-plans.json. */
export const RELEASED_BROKERS = {
  "single node": { version: "4.2.5" },
  "custom settings": {
    version: "3.13.7",
    image: "example/mq:1",
    dataFolder: "/srv/mq",
    plugins: ["rabbitmq_shovel"],
    config: { "log.console.level": "warning", "a.b": "x#y" },
    ports: { prometheus: 15692, other: { 1883: 1883 } },
  },
  TLS: { version: "4.2.5", tls: { ...tls, clientCertificates: true }, listen: "0.0.0.0" },
  "cluster on one host": { version: "4.2.5", nodes: 3 },
  "cluster on three hosts": { version: "4.2.5", nodes: 3, hosts, tls, ports: { peerMetrics: 15691 } },
};
