import { mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, posix, win32 } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { isWithinDirectory, toBackendUrl } from "../../scripts/paths.js";
import { manifest } from "../../scripts/project.js";
import { ensurePulumiCli, getMinimumPulumiVersion } from "../../scripts/pulumi-cli.js";

test.each([
  ["C:\\Users\\ada\\warren\\.warren", "file:///C:/Users/ada/warren/.warren", win32],
  ["D:\\my work #1\\100%", "file:///D:/my%20work%20%231/100%25", win32],
  ["/home/ada/my work?#/100%", "file:///home/ada/my%20work%3F%23/100%25", posix],
])("the backend URL of %s is %s", (directory, expectedUrl, platformPath) => {
  expect(toBackendUrl(directory, platformPath)).toBe(expectedUrl);
});

test.each([
  ["C:\\warren", "C:\\warren", true, win32],
  ["c:\\Warren\\config", "C:\\warren", true, win32],
  ["C:\\warren-old", "C:\\warren", false, win32],
  ["D:\\warren", "C:\\warren", false, win32],
  ["/warren/..config", "/warren", true, posix],
  ["/warren-old", "/warren", false, posix],
  ["/", "/warren", false, posix],
])("%s is within %s: %s", (candidate, directory, expected, platformPath) => {
  expect(isWithinDirectory(candidate, directory, platformPath)).toBe(expected);
});

describe("the Pulumi CLI", () => {
  const pinnedVersion = manifest.devDependencies["@pulumi/pulumi"];

  function writeFakePulumi(path, version) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, `#!/bin/sh\necho ${version}\n`, { mode: 0o755 });
  }

  /** Creates a home directory with the pinned CLI installed, and a PATH whose `pulumi` prints `versionOnPath`. */
  function stubPulumiInstallations(versionOnPath) {
    const home = mkdtempDisposableSync(join(tmpdir(), "warren-home-"));
    const pinnedDirectory = join(home.path, ".pulumi", "versions", pinnedVersion, "bin");
    writeFakePulumi(join(pinnedDirectory, "pulumi"), pinnedVersion);
    if (versionOnPath) writeFakePulumi(join(home.path, "bin", "pulumi"), versionOnPath);
    vi.stubEnv("HOME", home.path).stubEnv("PATH", join(home.path, "bin"));
    const errorLog = vi.spyOn(console, "error").mockImplementation(() => {});
    onTestFinished(() => {
      vi.unstubAllEnvs().restoreAllMocks();
      home.remove();
    });
    return { pinnedDirectory, errorLog };
  }

  test.each(["v3.248.0", "v3.1000.0"])("%s on PATH is used", async (version) => {
    stubPulumiInstallations(version);
    expect(await ensurePulumiCli()).toEqual([]);
  });

  test.each([
    ["v3.247.9", "its version is 3.247.9, and Warren requires 3.248.0 or later"],
    ["v3.99.0", "its version is 3.99.0"],
    ["invalid", "its version is unknown"],
  ])("%s on PATH is replaced by the pinned version", async (version, expectedMessage) => {
    const { pinnedDirectory, errorLog } = stubPulumiInstallations(version);
    expect(await ensurePulumiCli()).toEqual([pinnedDirectory]);
    expect(errorLog).toHaveBeenCalledExactlyOnceWith(expect.stringContaining(expectedMessage));
  });

  test("is the pinned version when PATH has none", async () => {
    const { pinnedDirectory } = stubPulumiInstallations(undefined);
    expect(await ensurePulumiCli()).toEqual([pinnedDirectory]);
  });

  test("must be 3.264 or later on Windows, for its file backend", () => {
    expect(["win32", "darwin"].map(getMinimumPulumiVersion)).toEqual(["3.264.0", "3.248.0"]);
  });
});
