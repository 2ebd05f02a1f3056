import type { Finding, Path } from "../../config/findings.ts";

const ROUTES = ["expect", "dead-letter-nowhere", "dead-letter-key-unrouted", "exchange-dead-end"];
const LIMITS = [
  "no-cap",
  "cap-blocks-exchange",
  "overflow-drops",
  "ttl-drops",
  "delivery-limit-drops",
  "at-least-once-fallback",
];
const NAMES = ["binding-source", "alternate-nowhere", "retired", "policy-unused"];
const BY_EXCHANGE_TYPE = ["direct-wildcard", "binding-ignored"];
const LIMIT_FIELDS = /^(max(Length|Bytes|Age)|deadLetter|retry|delay|overflow|arguments|sheddable)$/;

/**
 * Returns the scopes whose findings a schema error at `invalidPath` may have caused. A scope without `rules`
 * covers all rules.
 */
function listAffectedScopes(invalidPath: Path): { path: Path; rules?: string[] }[] {
  const [, , section, name, field] = invalidPath;
  const vhost = invalidPath.slice(0, 2);
  const object = invalidPath.slice(0, 4);
  const users = { path: ["users"], rules: ["access-unknown", "access-refused"] };
  if (invalidPath[0] !== "vhosts") return [];
  if (section === undefined) return [users];
  if (section === "defaults") return LIMIT_FIELDS.test(String(name)) ? [{ path: vhost, rules: LIMITS }] : [];
  if (section === "policies" || section === "operatorPolicies") return [{ path: vhost, rules: LIMITS }];
  if (section !== "queues" && section !== "exchanges" && section !== "external") return [];
  if (field === undefined || section === "external")
    return [users, { path: vhost, rules: [...ROUTES, ...NAMES] }];
  if (field === "type")
    return section === "queues"
      ? [{ path: object }]
      : [{ path: vhost, rules: [...ROUTES, ...BY_EXCHANGE_TYPE] }];
  if (field === "bindings" || field === "alternate") return [{ path: vhost, rules: ROUTES }];
  return LIMIT_FIELDS.test(String(field)) ? [{ path: object, rules: LIMITS }] : [];
}

/**
 * Removes the findings that may be caused only by `invalidPaths`, the parts of the input that failed schema
 * validation.
 */
export function removeCascadingFindings(findings: Finding[], invalidPaths: Path[]): Finding[] {
  const getScopeId = (path: Path, rule = "") => [rule, ...path].join("\n");
  const affectedScopeIds = new Set(
    invalidPaths
      .flatMap((invalidPath) => [{ path: invalidPath, rules: undefined }, ...listAffectedScopes(invalidPath)])
      .flatMap(({ path, rules = [""] }) => rules.map((rule) => getScopeId(path, rule))),
  );
  return findings.filter(({ path, rule }) =>
    path.every((_, index) => {
      const ancestorPath = path.slice(0, index + 1);
      return (
        !affectedScopeIds.has(getScopeId(ancestorPath)) &&
        !affectedScopeIds.has(getScopeId(ancestorPath, rule))
      );
    }),
  );
}
