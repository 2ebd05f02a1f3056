import type { Path } from "../../config/findings.ts";
import { type Declared, filterByKind, type Json } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { createFinding, type Findings } from "./context.ts";

const POLICY_FIX =
  "Match a shared prefix, such as ^orders\\., or split it into several policies with one definition.";
const TOPIC_FIX = "Match a shared prefix of the routing keys, or split the keys among several users.";

/** Reports the policy, permission and topic permission patterns that `version` refuses to store. */
export function* checkPatternLengths(objects: Declared[], version: string): Findings {
  const { maxPatternBytes } = getCapabilities(version);

  function* checkLength(pattern: string, path: Path, label: string, fix: string): Findings {
    const byteCount = Buffer.byteLength(pattern);
    if (byteCount <= maxPatternBytes) return;
    const message = `the ${label} has ${byteCount} bytes, and RabbitMQ ${version} refuses to write one of more than ${maxPatternBytes}`;
    yield createFinding("pattern-too-long", path, message, fix);
  }

  for (const kind of ["policy", "operatorPolicy"] as const) {
    for (const { pattern, origin } of filterByKind(objects, kind))
      yield* checkLength(pattern, [...origin.path, "pattern"], "pattern", POLICY_FIX);
  }
  for (const permission of filterByKind(objects, "permission")) {
    for (const [operation, fields] of [
      ["configure", "`declare`"],
      ["write", "`publish` and `declare`"],
      ["read", "`consume` and `declare`"],
    ] as const) {
      const fix = `Replace names in ${fields} with a short \`${operation}\` pattern, such as ^orders\\., or split them among several users.`;
      yield* checkLength(permission[operation], permission.origin.path, `${operation} pattern`, fix);
    }
  }
  for (const permission of filterByKind(objects, "topicPermission")) {
    for (const operation of ["write", "read"] as const)
      yield* checkLength(permission[operation], [...permission.origin.path, operation], "pattern", TOPIC_FIX);
  }
}

/** The size of `value` in Erlang's external term format, with maps as lists of pairs. Integers count as 32-bit. */
function estimateTermBytes(value: Json): number {
  if (typeof value === "string") return 5 + Buffer.byteLength(value);
  if (typeof value !== "object" || value === null) return 5;
  const elementSizes = Array.isArray(value)
    ? value.map(estimateTermBytes)
    : Object.entries(value).map(([key, element]) => 2 + estimateTermBytes(key) + estimateTermBytes(element));
  return elementSizes.reduce((total, size) => total + size, 6);
}

export function* checkDefinitionSizes(objects: Declared[], version: string): Findings {
  const { maxPolicyDefinitionBytes } = getCapabilities(version);
  for (const { definition, origin } of [
    ...filterByKind(objects, "policy"),
    ...filterByKind(objects, "operatorPolicy"),
  ]) {
    // The format starts with a version byte.
    const byteCount = 1 + estimateTermBytes(definition);
    if (byteCount <= maxPolicyDefinitionBytes || origin.generated) continue;
    const message = `the definition has ${byteCount} bytes, and RabbitMQ ${version} refuses one of more than ${maxPolicyDefinitionBytes}`;
    yield createFinding("policy-refused", [...origin.path, "definition"], message, "Shorten its values.");
  }
}
