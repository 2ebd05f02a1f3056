import { beforeEach, expect, test, vi } from "vitest";
import { runDocker } from "../../../../live/client/docker.ts";
import { selectRebuildMode } from "../../../../live/rebuild/mode.ts";
import { UserError } from "../../../../util/errors.ts";

vi.mock("../../../../live/client/docker.ts", async (importOriginal) => ({
  ...(await importOriginal()),
  runDocker: vi.fn(),
}));
beforeEach(() => void vi.mocked(runDocker).mockReset());

const createSession = (nodes = [{ container: "broker" }]) => ({ connectionConfig: { nodes } });

function mockProbeReply(secondNode = {}) {
  const node = { missingFunctions: [], unpausableClients: [] };
  const nodes = [
    { name: "rabbit@a", ...node },
    { name: "rabbit@b", ...node, ...secondNode },
  ];
  vi.mocked(runDocker).mockResolvedValue(`a warning from the VM\nwarren ${JSON.stringify({ nodes })}`);
}

test("selects Pause mode, and probes once per session", async () => {
  mockProbeReply();
  const session = createSession();
  const selections = await Promise.all(["a", "b"].map((vhost) => selectRebuildMode(session, vhost)));
  expect(selections).toEqual([{ mode: "pause" }, { mode: "pause" }]);
  expect(runDocker).toHaveBeenCalledTimes(1);
  await selectRebuildMode(createSession(), "a");
  expect(runDocker).toHaveBeenCalledTimes(2);
});

test("without containers, selects Disconnect mode and does not run Docker", async () => {
  expect(await selectRebuildMode(createSession([]), "shop")).toEqual({
    mode: "disconnect",
    reason: "Warren has no access to the broker's containers",
  });
  expect(runDocker).not.toHaveBeenCalled();
});

test("names a function that any one node lacks", async () => {
  mockProbeReply({ missingFunctions: ["ra:consistent_query/3"] });
  expect(await selectRebuildMode(createSession(), "shop")).toEqual({
    mode: "disconnect",
    reason: "node rabbit@b does not export ra:consistent_query/3",
  });
});

test("an unpausable client affects only its own vhost", async () => {
  mockProbeReply({ unpausableClients: [{ vhost: "shop", protocol: "AMQP 1.0" }] });
  const session = createSession();
  expect(await selectRebuildMode(session, "shop")).toEqual({
    mode: "disconnect",
    reason: 'a client is connected to vhost "shop" over AMQP 1.0',
  });
  expect(await selectRebuildMode(session, "other")).toEqual({ mode: "pause" });
});

test("a probe that fails or does not reply selects Disconnect mode, with the cause", async () => {
  vi.mocked(runDocker)
    .mockRejectedValueOnce(new UserError("No such container"))
    .mockResolvedValueOnce("usage");
  for (const cause of ["No such container", "Unexpected output: usage"]) {
    expect(await selectRebuildMode(createSession(), "shop")).toEqual({
      mode: "disconnect",
      reason: `Warren's plugin could not be compiled or run in the broker (${cause})`,
    });
  }
});
