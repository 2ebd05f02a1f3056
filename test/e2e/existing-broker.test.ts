import { mkdtempSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:https";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createServer as createTlsServer } from "node:tls";
import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { createAmqpClient } from "../support/apply.ts";
import { createManagementApi, startBroker } from "../support/broker.ts";
import { DEAD_LETTERING_QUEUES, expectCommandsToWork } from "../support/commands.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { skipUnlessAvailable } from "../support/requirements.ts";
import { createStack } from "../support/stack.ts";

/** What a managed service puts in front of its broker: TLS from a private authority, and a path prefix. */
async function startTlsProxy(broker) {
  const directory = mkdtempSync(join(tmpdir(), "warren-front-"));
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"];
  await execa(
    "openssl",
    ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key", "-out", "cert", ...subject],
    { cwd: directory },
  );
  const tls = {
    key: readFileSync(join(directory, "key")),
    cert: readFileSync(join(directory, "cert"), "utf8"),
  };
  const management = createServer(tls, (incoming, outgoing) => {
    if (!incoming.url.startsWith("/rabbit/")) return outgoing.writeHead(404).end();
    const { method, headers } = incoming;
    const target = {
      host: "127.0.0.1",
      port: new URL(broker.managementUrl).port,
      path: incoming.url.slice("/rabbit".length),
      method,
      headers,
      agent: false,
    };
    const upstream = request(target, (response) =>
      response.pipe(outgoing.writeHead(response.statusCode, response.headers)),
    );
    incoming.pipe(upstream.on("error", () => outgoing.destroy()));
  });
  const messaging = createTlsServer(tls, (socket) => {
    const upstream = connect(Number(new URL(broker.amqpUrl).port), "127.0.0.1");
    socket
      .on("error", () => upstream.destroy())
      .pipe(upstream.on("error", () => socket.destroy()))
      .pipe(socket);
  });
  const listen = (server) =>
    new Promise((done) => server.listen(0, "127.0.0.1", () => done(server.address().port)));
  return {
    ca: tls.cert,
    managementUrl: `https://127.0.0.1:${await listen(management)}/rabbit`,
    amqpUrl: `amqps://127.0.0.1:${await listen(messaging)}`,
    close: () => [management, messaging].map((server) => server.close()),
  };
}

describe("a stack on an existing broker", () => {
  let broker, proxy, stack, existingBroker;
  const buildTopology = (maxLength) =>
    stringify({
      vhosts: {
        theirs: { queues: { old: { type: "classic", maxLength: 9 }, added: { type: "classic", maxLength } } },
        shop: { queues: { jobs: { type: "classic", maxLength: 9 }, ...DEAD_LETTERING_QUEUES } },
      },
      users: { veteran: { access: { theirs: { consume: ["old"] } } }, recruit: {} },
    });

  beforeAll(async () => {
    skipUnlessAvailable("openssl");
    // On 3.13, the stack's rules and defaults differ from those of the version that Warren assumes offline.
    broker = await startBroker({ version: "3.13.7" });
    proxy = await startTlsProxy(broker);
    await broker.api("PUT", "vhosts/theirs", { description: "Kept" });
    await broker.api("PUT", "queues/theirs/old", { durable: true, arguments: { "x-max-length": 9 } });
    await broker.api("PUT", "users/veteran", { password: "their-own", tags: "" });
    await broker.api("PUT", "users/deployer", { password: "deployer's", tags: "administrator" });
    existingBroker = { managementUrl: proxy.managementUrl, amqpUrl: proxy.amqpUrl, username: "deployer" };
    stack = await createStack({
      config: { topology: "topology.yaml", existingBroker },
      files: { "topology.yaml": buildTopology(100) },
    });
    await stack.setSecret("existingBroker.password", "deployer's");
  });
  afterAll(async () => {
    proxy?.close();
    await Promise.all([stack?.cleanup(), broker?.stop()]);
  });

  test("an untrusted certificate and missing permissions are named before anything changes", async () => {
    const before = await broker.api("GET", "definitions");
    expect(expectFailure(await stack.up())).toContain("self-signed certificate");
    await stack.setConfig({ topology: "topology.yaml", existingBroker: { ...existingBroker, ca: proxy.ca } });
    expect(expectFailure(await stack.up())).toContain('Refused: permissions of "deployer" in "theirs"');
    expect(await broker.api("GET", "definitions")).toEqual(before);
  });

  test("up adopts what is there, and rebuilds a queue through the proxy", async () => {
    await broker.api("PUT", "permissions/theirs/deployer", { configure: ".*", write: ".*", read: ".*" });
    expectSuccess(await stack.up());
    expect(Object.keys((await stack.outputs()).credentials).sort()).toEqual(["deployer", "recruit"]);
    await (await amqp.connect(`${broker.amqpUrl.replace(/\/\/.*@/, "//veteran:their-own@")}/theirs`)).close();

    const app = await createAmqpClient(broker.connect("theirs"));
    await app.publish("", "added", 50);
    await app.connection.close();
    stack.write("topology.yaml", buildTopology(200));
    expectSuccess(await stack.up());
    expect((await broker.api("GET", "queues/theirs/added")).arguments["x-max-length"]).toBe(200);
    expect(await (await createAmqpClient(broker.connect("theirs"))).count("added")).toBe(50);
  });

  test("the operator's commands work through the proxy, and a drill says what it lacks", async () => {
    await expectCommandsToWork(
      stack,
      createManagementApi(broker.managementUrl.replace(/\/\/.*@/, "//deployer:deployer's@")),
      "jobs",
    );
    expect((await stack.warren("drill", "restart")).stderr).toContain("needs the broker's container");
  });

  test("with per-object resources, only what the stack created is in its state", async () => {
    const plain = Object.fromEntries(
      ["managementUrl", "amqpUrl"].map((key) => [key, broker[key].replace(/\/\/.*@/, "//")]),
    );
    await stack.setConfig({ topology: "topology.yaml", existingBroker: { ...existingBroker, ...plain } });
    const output = expectSuccess(await stack.up());
    expect(output).toContain("topology:theirs:added");
    expect(output).not.toMatch(/topology:theirs:old|rabbitmq:index:User topology:veteran/);
    expectSuccess(await stack.preview("--refresh", "--expect-no-changes"));
  });

  test("destroy is refused over messages, and then removes only what the stack created", async () => {
    // The flag that counts is the last one applied.
    for (const sandbox of [true, false]) {
      await stack.setConfig({
        topology: "topology.yaml",
        existingBroker: { ...existingBroker, ca: proxy.ca },
        sandbox,
      });
      expectSuccess(await stack.up());
    }
    expect(expectFailure(await stack.destroy())).toMatch(/Refused: queue "added".*50 messages/);
    await broker.api("DELETE", "queues/theirs/added/contents");
    expectSuccess(await stack.destroy());
    const remaining = await broker.api("GET", "definitions");
    const listNames = (kind) => remaining[kind].map(({ name }) => name).sort();
    expect(listNames("vhosts")).toEqual(["/", "theirs"]);
    expect(listNames("users")).toEqual(["admin", "deployer", "veteran"]);
    expect(listNames("queues")).toEqual(["old"]);
    expect(
      [...listNames("policies"), ...listNames("global_parameters")].filter((name) =>
        name.startsWith("warren"),
      ),
    ).toEqual([]);
    expect(await broker.api("GET", "vhosts/theirs")).toMatchObject({ description: "Kept" });
  });
});
