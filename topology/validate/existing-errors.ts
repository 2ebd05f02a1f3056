// A broker accepts, and may have run for years with, configurations that the rules report as errors.
import type { Finding } from "../../config/findings.ts";
import type { TopologyConfig } from "../../config/topology.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { getObjectId, getVhostName } from "../model/identity.ts";
import { type BrokerObject, isTemporary, type Target } from "../model/objects.ts";
import { checkModel, sortFindings, type ValidationResult } from "./index.ts";

const serializeObject = (object: BrokerObject) => toCanonicalJson({ ...object, origin: undefined });

/**
 * Turns an error into a warning if its object exists unchanged in `liveObjects` and has the same error there.
 * An error that the update would introduce, even through another object, stays an error.
 */
export function downgradeExistingErrors(
  { model, findings }: ValidationResult,
  config: TopologyConfig,
  target: Target,
  liveObjects: BrokerObject[],
): Finding[] {
  // A cycle is reported on its first member, so both models need the same order.
  const indexById = new Map(model.objects.map((object, index) => [getObjectId(object), index]));
  const getIndex = (object: BrokerObject) => indexById.get(getObjectId(object)) ?? indexById.size;
  const objects = liveObjects
    .filter((object) => !isTemporary(object) && Object.hasOwn(config.vhosts, getVhostName(object) ?? ""))
    .sort((a, b) => getIndex(a) - getIndex(b))
    .map((object) => ({ ...object, origin: { path: [getObjectId(object)] } }));
  const liveById = new Map(objects.map((object) => [getObjectId(object), object]));
  const liveErrors = new Set(
    checkModel({ ...model, objects, expectations: [] }, { ...config, users: {} }, target).map(
      ({ rule, path }) => `${rule} ${path[0]}`,
    ),
  );
  const declaredByPath = new Map(
    model.objects
      .filter(({ origin }) => !origin.generated)
      .map((object) => [object.origin.path.join("\n"), object]),
  );

  function existsOnBroker({ rule, path }: Finding): boolean {
    const object = path
      .map((_, index) => declaredByPath.get(path.slice(0, index + 1).join("\n")))
      .findLast(Boolean);
    if (!object || !liveErrors.has(`${rule} ${getObjectId(object)}`)) return false;
    return serializeObject(object) === serializeObject(liveById.get(getObjectId(object)) as BrokerObject);
  }

  return sortFindings(
    findings.map((finding) =>
      finding.severity === "error" && existsOnBroker(finding)
        ? {
            ...finding,
            severity: "warning",
            message: `${finding.message}; the broker already has this error`,
          }
        : finding,
    ),
  );
}
