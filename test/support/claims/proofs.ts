import { expect } from "vitest";
import type { Capabilities } from "../../../topology/rabbitmq/capabilities.ts";
import type { RuleName } from "../../../topology/validate/catalogue.ts";
import { createManagementApi, type startBroker } from "../broker.ts";
import type { deployValidatedVhost, VhostInput } from "../validated-vhost.ts";
import { waitUntil } from "../wait.ts";

export type Deployed = Awaited<ReturnType<typeof deployValidatedVhost>>;

export interface Claim {
  rule: RuleName;
  about: string;
  vhost: VhostInput;
  access?: object;
  tags?: string[];
  /** Set if the claim depends on the version. */
  appliesTo?: (capabilities: Capabilities) => boolean;
  /** Without a proof, the claim is that the broker refuses the topology. */
  proof?: (deployed: Deployed, broker: Awaited<ReturnType<typeof startBroker>>) => Promise<unknown>;
}

/** Publishes `count` messages, expects a confirm for each, and waits for the queues to have `depths`. */
export const expectDepthsAfterPublish =
  (exchange: string, key: string, count: number, depths: Record<string, number>, headers = {}) =>
  async ({ publish, getDepth }: Deployed) => {
    for (let sent = 0; sent < count; sent++) expect(await publish(exchange, key, { headers })).toBe(true);
    for (const [queue, expectedDepth] of Object.entries(depths))
      await waitUntil(async () => expect(await getDepth(queue)).toBe(expectedDepth));
  };

/** Rejects a message from the queue `q`, and waits for the queues to have `depths`. */
export const expectDepthsAfterReject =
  (depths: Record<string, number>, exchange = "", key = "q") =>
  async (deployed: Deployed) => {
    await deployed.publish(exchange, key);
    deployed.channel.reject(await deployed.getMessage("q"), false);
    await expectDepthsAfterPublish("", "", 0, depths)(deployed);
  };

/** Requeues a message `count` times with `method`, and expects the queue to have dropped it. */
export const expectDropAfterDeliveries =
  (count: number, method: "reject" | "nack" = "reject") =>
  async ({ publish, getMessage, channel }: Deployed) => {
    await publish("", "q", {}, "first");
    for (let delivery = 0; delivery < count; delivery++) {
      const message = await getMessage("q");
      expect(message.content.toString()).toBe("first");
      channel[method](message);
    }
    await publish("", "q", {}, "second");
    expect((await getMessage("q")).content.toString()).toBe("second");
    expect(await channel.get("q")).toBe(false);
  };

export const expectAppliedPolicy =
  (queue: string, names: (string | undefined)[]): Claim["proof"] =>
  async ({ vhost }, { api }) => {
    const listed: { name: string; policy?: string }[] = await api(
      "GET",
      `queues/${vhost}?disable_stats=true`,
    );
    expect(names).toContain(listed.find(({ name }) => name === queue)?.policy || undefined);
  };

export const expectDeleted =
  (path: string): NonNullable<Claim["proof"]> =>
  ({ vhost }, { api }) =>
    waitUntil(() =>
      expect(api("GET", path.replace("/", `/${vhost}/`))).rejects.toMatchObject({ status: 404 }),
    );

export const withQueue = (queue: object, rest: VhostInput = {}): VhostInput => ({
  ...rest,
  queues: { q: queue, ...rest.queues },
});
export const withQuorumQueue = (queue: object, rest?: VhostInput) =>
  withQueue({ type: "quorum", ...queue }, rest);
export const buildPolicy = (definition: object, overrides = {}) => ({
  pattern: "^q$",
  definition: definition as never,
  ...overrides,
});
export const withBinding = (type: string, binding: object) =>
  withQueue({ bindings: [{ exchange: "x", ...binding }] }, { exchanges: { x: { type: type as "direct" } } });
export const deadLetterTo = (routingKey: string) => ({ deadLetter: { exchange: "", routingKey } });

/** A claim's user is named after its vhost. */
export async function logIn(
  user: string,
  tags: string[],
  { api, managementUrl }: Parameters<NonNullable<Claim["proof"]>>[1],
) {
  await api("PUT", `users/${user}`, { password: "claim", tags });
  return createManagementApi(`http://${user}:claim@${new URL(managementUrl).host}`);
}
