import { X509Certificate } from "node:crypto";
import amqp from "amqplib";
import { Agent, request } from "undici";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { runDocker } from "../support/broker.ts";
import { createBrokerStack, findFreePorts, inspectContainer } from "../support/broker-stack.ts";
import { createCertificates } from "../support/certificates.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";

// Another loopback address, to tell what is published where.
const listen = "127.0.0.2";

let server;
let client;
let renewed;
let stack;
let settings;
let password;

async function readAmqpFingerprint(options) {
  const url = `amqps://admin:${password}@${listen}:${settings.ports.amqps}/test`;
  const connection = await amqp.connect(url, { servername: "mq.test", ...options });
  const { fingerprint256 } = connection.connection.stream.getPeerCertificate();
  await connection.close();
  return fingerprint256;
}

async function getManagementStatus(options) {
  const dispatcher = new Agent({ connect: options });
  const { statusCode } = await request(`https://${listen}:${settings.ports.managementTls}/`, {
    dispatcher,
    headers: { host: "mq.test" },
  }).finally(() => dispatcher.destroy());
  return statusCode;
}

beforeAll(async () => {
  [server, client] = createCertificates("mq.test", "client");
  [renewed] = createCertificates("mq.test");
  stack = await createBrokerStack(
    {},
    {
      files: { "ca.pem": server.ca, "cert.pem": server.cert.replaceAll("\n", "\r\n"), "key.pem": server.key },
    },
  );
  const [amqps, managementTls] = await findFreePorts(2);
  const ports = { amqp: stack.amqpPorts, management: stack.managementPorts, amqps, managementTls };
  settings = { listen, ports, tls: { ca: "ca.pem", cert: "cert.pem", key: "key.pem" } };
});
afterAll(() => stack.cleanup());

describe("TLS", () => {
  test("serves AMQP and management from the user's files, and keeps plain ports on 127.0.0.1", async () => {
    await stack.configure(settings);
    expectSuccess(await stack.up());
    const outputs = await stack.outputs();
    password = outputs.adminPassword;
    expect(outputs).toMatchObject({
      amqpUrl: `amqps://mq.test:${settings.ports.amqps}`,
      managementUrl: `https://mq.test:${settings.ports.managementTls}`,
    });
    await (await stack.clients()).fill("kept", "quorum", 5);
    expect(await readAmqpFingerprint({ ca: server.ca })).toBe(
      new X509Certificate(server.cert).fingerprint256,
    );
    expect(await getManagementStatus({ ca: server.ca })).toBe(200);
    const { PortBindings } = (await inspectContainer(stack.container)).HostConfig;
    const addresses = [5671, 15671, 5672, 15672].map((port) => PortBindings[`${port}/tcp`][0].HostIp);
    expect(addresses).toEqual([listen, listen, "127.0.0.1", "127.0.0.1"]);
  });

  test("only the broker can read the key, and state does not hold it in clear", async () => {
    expect(
      await runDocker("exec", stack.container, "stat", "-c", "%U %a", "/etc/warren/private/key.pem"),
    ).toBe("rabbitmq 600");
    expect(stack.stateText() + (await runDocker("inspect", stack.container))).not.toContain(
      server.key.split("\n")[1],
    );
  });

  test("a certificate without its key is refused at preview", async () => {
    stack.write("cert.pem", renewed.cert);
    expect(expectFailure(await stack.preview())).toContain(
      "broker.tls.key: is not the key of the first certificate",
    );
  });

  test("rotates to a new certificate, and then demands one of clients", async () => {
    stack.write("ca.pem", renewed.ca + server.ca);
    await stack.configure({ ...settings, tls: { ...settings.tls, clientCertificates: true } });
    await stack.setSecret("broker.tls.key", renewed.key);
    const output = expectSuccess(await stack.up("--diff"));
    expect(output + stack.stateText()).not.toContain(renewed.key.split("\n")[1]);
    const identified = { ...client, ca: renewed.ca };
    expect(await readAmqpFingerprint(identified)).toBe(new X509Certificate(renewed.cert).fingerprint256);
    expect(await getManagementStatus(identified)).toBe(200);
    await expect(readAmqpFingerprint({ ca: renewed.ca })).rejects.toThrow();
    await expect(getManagementStatus({ ca: renewed.ca })).rejects.toThrow();
    expect(await (await stack.clients()).depth("kept")).toBe(5);
  });
});
