import { getHopPath, type Hop, type Routing } from "../../topology/analysis/router.ts";

const toHopJson = ({ kind, name, by, binding }: Hop) => ({ kind, name, by, key: binding?.key });

/** The output of `warren route --json`. `paths[index]` leads to `queues[index]`. */
export const toRouteJson = ({ arrivals, undecided }: Routing) => ({
  queues: arrivals.map(({ name }) => name),
  paths: arrivals.map((arrival) => getHopPath(arrival).map(toHopJson)),
  undecided: undecided.map(({ name }) => name),
});
