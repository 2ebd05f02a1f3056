import { mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";

afterEach(() => {
  vi.unstubAllEnvs().restoreAllMocks().resetModules();
});

test("when Debian unstable has another version, the lab tags its image as the default, and tests see the real version", async () => {
  using labDirectory = mkdtempDisposableSync(join(tmpdir(), "warren-lab-"));
  mkdirSync(join(labDirectory.path, "docker", "images"), { recursive: true });
  writeFileSync(join(labDirectory.path, "docker", "images", "unstable"), "4.3.99");
  vi.stubEnv("LAB_DIR", labDirectory.path).resetModules();
  const errorLog = vi.spyOn(console, "error").mockImplementation(() => {});
  const runCommand = vi.fn();
  const { defaultBrokerImage, getImageVersionEnv } = await import("../lab/broker-images.js");

  expect(defaultBrokerImage.isReady()).toBe(false);
  await defaultBrokerImage.install(runCommand);
  expect(defaultBrokerImage.isReady()).toBe(true);
  const defaultTag = `rabbitmq:${DEFAULT_VERSION}-management`;
  expect(runCommand.mock.calls[0][1].slice(-3)).toEqual(["tag", "rabbitmq:4.3.99-management", defaultTag]);
  expect(errorLog).toHaveBeenCalledWith(expect.stringContaining(`${defaultTag} runs 4.3.99`));

  for (const [name, value] of Object.entries(getImageVersionEnv())) vi.stubEnv(name, value);
  expect((await import("../support/versions.ts")).DEFAULT_BROKER_VERSION).toBe("4.3.99");
});

test("LAB_BROKER_VERSIONS replaces the conformance versions, and the other series stay available", async () => {
  vi.stubEnv("LAB_BROKER_VERSIONS", "4.1.8,4.4.2");
  const { BROKER_VERSIONS, getBrokerVersion } = await import("../support/versions.ts");
  expect(BROKER_VERSIONS).toEqual(["4.1.8", "4.4.2"]);
  expect(["3.13", "4.1", "4.4"].map(getBrokerVersion)).toEqual(["3.13.7", "4.1.8", "4.4.2"]);
  expect(() => getBrokerVersion("3.1")).toThrow("No test image has RabbitMQ 3.1.");
});
