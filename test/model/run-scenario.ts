// Runs one scenario against a real broker through `warren apply`, and checks the promises that every update makes.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { stringify } from "yaml";
import { createOwnerClient } from "../support/apply.ts";
import { createUniqueName, type TestBroker } from "../support/broker.ts";
import { applyWithFault } from "../support/fault-injection.ts";
import { waitUntil } from "../support/wait.ts";
import { Applications } from "./applications.ts";
import { type Design, renderVhost, SHORT_MS } from "./design.ts";
import { findLostMessages } from "./oracle.ts";
import type { Scenario } from "./scenario.ts";

const EXIT_REFUSED = 1;
/** Long enough for a message to pass a delay, a retry and a chain of TTLs. */
const DRAIN_TIMEOUT_MS = 5 * SHORT_MS;

/** `invalid` means that `warren check` rejects a generated topology, so the scenario tested no update. */
export type Outcome = "applied" | "refused" | "killed" | "invalid";

/** The objects of `vhost` and the global parameters of `owner`, each as a line of JSON. */
async function listDefinitions({ api }: TestBroker, vhost: string, owner: string): Promise<string[]> {
  const [definitions, exchanges] = await Promise.all([
    api("GET", "definitions"),
    api("GET", `exchanges/${vhost}?disable_stats=true&columns=vhost,name,type,arguments`),
  ]);
  // The broker keeps an empty `vhost-limits` parameter after the last limit is deleted.
  const parameters = definitions.parameters.filter(({ value }) => Object.keys(value).length > 0);
  return Object.values({ ...definitions, exchanges, parameters })
    .filter(Array.isArray)
    .flat()
    .map((object) => JSON.stringify(object))
    .filter(
      (line) => [vhost, owner].some((name) => line.includes(name)) || /warren\.(tmp|journal)\./.test(line),
    )
    .sort();
}

function assertCleanExit({ exitCode, output }, description: string): void {
  assert.doesNotMatch(output, /^\s+at .*:\d+:\d+/m, `${description} printed a stack trace:\n${output}`);
  assert.ok(
    exitCode === 0 || exitCode === EXIT_REFUSED,
    `${description} exited with ${exitCode}:\n${output}`,
  );
}

const hasShortTimer = ({ queues }: Design) =>
  queues.some(({ ttlMs, expiresMs }) => [ttlMs, expiresMs].some((ms) => ms !== undefined && ms <= SHORT_MS));

/** The scenario with its two topologies as a user would write them. */
export function formatScenario({ before, after, ...rest }: Scenario): string {
  const document = { before: renderVhost(before), after: renderVhost(after, before), ...rest };
  return stringify(document, { aliasDuplicateObjects: false });
}

export async function runScenario(
  broker: TestBroker,
  scenario: Scenario,
): Promise<{ outcome: Outcome; output: string }> {
  const { before, after, kill, spareQueues } = scenario;
  const vhost = createUniqueName("model");
  const user = createOwnerClient(broker);
  const flags = scenario.mode === "pause" ? ["--container", broker.container] : [];
  const applications = new Applications(scenario, () => broker.connect(vhost));
  const listQueues = async () =>
    (await broker.api("GET", `queues/${vhost}?disable_stats=true`)).filter(({ exclusive }) => !exclusive);
  let maxQueues: number | undefined;
  const renderTopology = (design: Design, previous = design) => ({
    vhosts: { [vhost]: renderVhost(design, previous, maxQueues) },
  });
  const isInvalid = ({ output }) => /\.yaml:\d+: error: /.test(output);

  /** Applies `topology` to completion. A refusal must leave every definition as it was. */
  async function applyTopology(topology, description: string, isRecovering = false) {
    const definitions = await listDefinitions(broker, vhost, user.name);
    const result = await user.tryApply(topology, { flags });
    assertCleanExit(result, description);
    const remaining = await listDefinitions(broker, vhost, user.name);
    const leftovers = remaining.filter((line) => /warren\.(tmp|journal)\.|"max-connections":0/.test(line));
    assert.deepEqual(
      leftovers,
      [],
      `${description} left temporary objects or a connection limit:\n${result.output}`,
    );
    // A queue with a short `expires` may vanish at any time.
    if (
      result.exitCode !== 0 &&
      !isRecovering &&
      !definitions.some((line) => line.includes(`expires":${SHORT_MS}`))
    )
      assert.deepEqual(
        remaining,
        definitions,
        `${description} was refused, and changed the broker:\n${result.output}`,
      );
    return result;
  }

  try {
    const initial = await user.tryApply(renderTopology(before));
    if (isInvalid(initial)) return { outcome: "invalid", output: initial.output };
    assert.equal(initial.exitCode, 0, initial.output);
    await applications.start();
    if (spareQueues !== undefined) {
      maxQueues = (await listQueues()).length + spareQueues + Number(applications.usesRoute("exclusive"));
      await broker.api("PUT", `vhost-limits/${vhost}/max-queues`, { value: maxQueues });
    }

    const topology = renderTopology(after, before);
    const update = kill
      ? await applyWithFault(broker, { user, flags, firstStep: /./ }, topology, kill.step, (child) =>
          child.kill(kill.signal),
        )
      : await applyTopology(topology, "The update");
    if (isInvalid(update)) return { outcome: "invalid", output: update.output };
    const wasKilled = Boolean(update.wasInjected);
    if (kill && !wasKilled) assertCleanExit(update, "The update");
    const wasApplied = wasKilled || update.exitCode === 0;
    const appliedAt = Date.now();
    // Applications keep running while a killed update recovers.
    if (!wasKilled) await applications.stopClients();

    const reverts = scenario.nextTopology === "before";
    const nextTopology = reverts ? renderTopology(before, wasApplied ? after : before) : topology;
    const next = await applyTopology(nextTopology, "The next apply", wasKilled);
    await applications.stopClients();
    if (hasShortTimer(after))
      await sleep(Math.max(0, (wasKilled ? Date.now() : appliedAt) + SHORT_MS + 500 - Date.now()));

    // Wait queues are not drained: a message there must leave by itself.
    const queueNames = (await listQueues())
      .map(({ name }) => name)
      .filter((name) => !/^(warren|app)\.wait\./.test(name));
    await applications.drainQueues(queueNames);
    const findLost = () =>
      findLostMessages(scenario, applications.messages, wasApplied || (next.exitCode === 0 && !reverts));
    await waitUntil(() => findLost().length === 0, { timeout: DRAIN_TIMEOUT_MS }).catch(() => {
      const groups = Map.groupBy(
        findLost(),
        ({ route, isBacklog, foundIn }) =>
          `${isBacklog ? "backlog" : "live"} for queue ${route.queue} via ${route.via}, found in [${new Set(foundIn).values().toArray()}]`,
      );
      const summary = [...groups].map(([group, { length }]) => `${length} lost: ${group}`).join("\n");
      assert.fail(`${summary}\nThe update:\n${update.output}\nThe next apply:\n${next.output}`);
    });
    return { outcome: wasKilled ? "killed" : wasApplied ? "applied" : "refused", output: update.output };
  } finally {
    await applications.close();
    await removeScenario(broker, vhost);
  }
}

/** Removes the vhost and Warren's records, so that one failure does not fail the scenarios after it. */
async function removeScenario({ api }: TestBroker, vhost: string): Promise<void> {
  await api("DELETE", `vhosts/${vhost}`).catch(() => {});
  const { global_parameters: parameters, users } = await api("GET", "definitions");
  for (const [collection, objects] of [
    ["global-parameters", parameters],
    ["users", users],
  ]) {
    for (const { name } of objects.filter(({ name }) => name.startsWith("warren.")))
      await api("DELETE", `${collection}/${encodeURIComponent(name)}`);
  }
}
