import { createUniqueName, runDocker, startBroker, type TestBroker } from "../support/broker.ts";

/** At-least-once dead-lettering retries after three minutes by default, which a scenario cannot wait for. */
const FAST_DEAD_LETTER_RETRY =
  "rpc:multicall(application, set_env, [rabbit, dead_letter_worker_publisher_confirm_timeout, 1000]).";

/** A cluster that looks like its first node, except that each `connect` uses the next node. */
async function startCluster(version: string, nodeCount: number): Promise<TestBroker> {
  const [network, password] = [createUniqueName("warren-test"), createUniqueName("password")];
  await runDocker("network", "create", network);
  const options = { version, network, password, environment: [`RABBITMQ_ERLANG_COOKIE=${password}`] };
  const nodes = await Promise.all(
    Array.from({ length: nodeCount }, (_, index) => startBroker({ ...options, hostname: `node${index}` })),
  );
  for (const { ctl } of nodes.slice(1))
    for (const command of [["stop_app"], ["join_cluster", "rabbit@node0"], ["start_app"]])
      await ctl(...command);
  let connectionCount = 0;
  return {
    ...nodes[0],
    connect: (vhost) => nodes[connectionCount++ % nodeCount].connect(vhost),
    async stop() {
      await Promise.all(nodes.map((node) => node.stop()));
      await runDocker("network", "rm", network);
    },
  };
}

export async function startModelBroker(version: string, nodeCount = 1): Promise<TestBroker> {
  const broker = nodeCount > 1 ? await startCluster(version, nodeCount) : await startBroker({ version });
  await broker.ctl("eval", FAST_DEAD_LETTER_RETRY);
  return broker;
}
