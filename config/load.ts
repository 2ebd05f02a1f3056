import { type RecoveredInput, recoverValidInput } from "./error-recovery.ts";
import { assignFileDefaults, resolveFileDefaults } from "./file-defaults.ts";
import { type Finding, formatFinding, InvalidConfig } from "./findings.ts";
import { validateInput } from "./issues.ts";
import { createAdditiveLayer, type Layer, listAdditiveFiles } from "./layers.ts";
import { checkOverrides } from "./overrides.ts";
import { Shape } from "./shape.ts";
import { type TopologyConfig, type TopologyInput, topologySchema } from "./topology.ts";
import { createFileError, readTree } from "./yaml/read.ts";
import { findSourceLocation, locateFinding, mergeTrees, type Node, toTree } from "./yaml/tree.ts";
import { toPlainValues } from "./yaml/values.ts";

/** The top-level key in which `warren import` records the source's RabbitMQ version. */
export const BROKER_VERSION_KEY = "x-broker-version";
export const VERSION_PATTERN = /^\d+\.\d+(\.\d+)?$/;

export interface LoadedTopology {
  /** The value of BROKER_VERSION_KEY. */
  brokerVersion?: string;
  /** Reading this throws InvalidConfig if the input does not fit the schema. */
  readonly config: TopologyConfig;
  /** Adds the file and line where the finding's path was written. */
  locate(finding: Finding): Finding;
  /** The findings from parsing and schema validation. */
  findings?: Finding[];
  /** Set if there were errors: the valid part of the input, so that the rules can report their findings too. */
  recovered?: RecoveredInput<TopologyConfig>;
}

function readLayers(entries: readonly string[]) {
  const findings: Finding[] = [];
  let hasFileError = false;
  const readRoot = (file: string): Node[] => {
    try {
      const tree = readTree(file);
      findings.push(...tree.findings);
      return [tree.root];
    } catch (error) {
      if (!(error instanceof InvalidConfig)) throw error;
      findings.push(...error.findings);
      hasFileError = true;
      return [];
    }
  };
  const layers = entries.flatMap((entry): Layer[] => {
    const parts = listAdditiveFiles(entry)?.flatMap(readRoot);
    if (!parts) return readRoot(entry).map((root) => ({ root, parts: [] }));
    return parts.length > 0 ? [createAdditiveLayer(parts, findings)] : [];
  });
  if (hasFileError) throw new InvalidConfig(findings);
  return { layers, findings };
}

/** Merges `layers` in order. Warnings about overrides are appended to `findings`. */
function mergeLayers(layers: Layer[], findings: Finding[]): Node | undefined {
  let merged: Node | undefined;
  for (const { root } of layers) {
    if (merged) findings.push(...checkOverrides(merged, root));
    merged = mergeTrees(merged, root);
  }
  return merged;
}

function readBrokerVersion(root: Node): string | undefined {
  const node = root.kind === "mapping" ? root.entries.get(BROKER_VERSION_KEY) : undefined;
  if (!node) return undefined;
  const version = node.kind === "unquoted" ? node.text : node.kind === "value" ? String(node.value) : "";
  if (VERSION_PATTERN.test(version)) return version;
  const message = `${BROKER_VERSION_KEY} must be a version such as 4.2 or 3.13.7`;
  throw createFileError(node.file, node.line, "schema", message);
}

/**
 * Later entries of `files` override earlier ones, and `inline` overrides them all. A directory or glob is one entry,
 * whose files add up. Throws InvalidConfig for a file that cannot be parsed.
 * Other errors are deferred to `validateTopology` or `config`, which report them together.
 */
export function loadTopology(files: readonly string[], inline: TopologyInput = {}): LoadedTopology {
  const { layers, findings: fileFindings } = readLayers(files);
  const inlineRoot = toTree(inline);
  const root = mergeTrees(mergeLayers(layers, fileFindings), inlineRoot);
  const fileDefaults = resolveFileDefaults([...layers, { root: inlineRoot, parts: [] }]);
  fileFindings.push(...fileDefaults.flatMap(({ findings }) => findings));
  const brokerVersion = readBrokerVersion(root);
  const locate = (finding: Finding) => locateFinding(root, finding);
  const { value, findings: scalarFindings } = toPlainValues(root, new Shape(topologySchema));
  const { data, findings: schemaFindings } = validateInput(topologySchema, value);
  const reportedPaths = new Set(scalarFindings.map(({ path }) => path.join("\n")));
  const newFindings = schemaFindings.filter(({ path }) => !reportedPaths.has(path.join("\n")));
  // An error in another layer's `defaults` is found again for each file that inherits them.
  const located = [...fileFindings, ...scalarFindings, ...newFindings].map(locate);
  const findings = [...new Map(located.map((finding) => [formatFinding(finding), finding])).values()];
  const errors = [...fileFindings, ...scalarFindings].filter(({ severity }) => severity === "error");
  if (data && errors.length === 0) {
    assignFileDefaults(data, fileDefaults);
    return { config: data, brokerVersion, locate, findings };
  }

  const recovered = recoverValidInput(topologySchema, value, schemaFindings);
  if (recovered.value) assignFileDefaults(recovered.value, fileDefaults);
  return {
    get config(): never {
      throw new InvalidConfig(findings);
    },
    brokerVersion,
    locate,
    findings,
    recovered: { ...recovered, omittedPaths: [...recovered.omittedPaths, ...errors.map(({ path }) => path)] },
  };
}

/** Adds the file and line to findings whose paths start with a `warren:` key of a stack's file. */
export function locateInStackFile(file: string, findings: Finding[]): Finding[] {
  if (findings.length === 0) return [];
  const { root } = readTree(file);
  return findings.map((finding) => {
    const [key, ...rest] = finding.path;
    return { ...finding, ...findSourceLocation(root, ["config", `warren:${key}`, ...rest]) };
  });
}
