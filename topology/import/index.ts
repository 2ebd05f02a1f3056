import { parseInput } from "../../config/issues.ts";
import type { Secrets } from "../../config/secrets.ts";
import { topologySchema } from "../../config/topology.ts";
import { UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { expandTopology } from "../expand/index.ts";
import { type BrokerObject, filterByKind, type Kind, type Table } from "../model/objects.ts";
import { fromDefinitions } from "../rabbitmq/definitions.ts";
import { DEFAULT_VERSION } from "../rabbitmq/versions.ts";
import { buildExpectations, preserveBehaviour } from "./behaviour.ts";
import { type DocumentOptions, writeDocument } from "./document.ts";
import { extractRetirements } from "./forwarding.ts";
import { removeGeneratedObjects } from "./generated.ts";
import {
  inferInternalExchanges,
  omitsInternalExchanges,
  UNKNOWN_EXCHANGE_TYPE,
} from "./internal-exchanges.ts";
import { normaliseDefinitions } from "./normalise.ts";
import { type Note, Notes } from "./notes.ts";
import { separateSecrets } from "./secrets.ts";
import { filterByVhost, selectObjects } from "./select.ts";
import { getSourceVersion, parseSource } from "./source.ts";

export interface ImportResult {
  topology: Table;
  secrets: Secrets;
  notes: Note[];
  /** The RabbitMQ version that the source states, without any build suffix. */
  sourceVersion?: string;
}

const KINDS_WITH_DEFAULTS: Kind[] = ["vhost", "exchange", "queue", "policy", "operatorPolicy"];

/** For the draft, which must fit the schema. An exchange's type does not affect the defaults. */
const withValidExchangeType = (object: BrokerObject): BrokerObject =>
  object.kind === "exchange" && object.type === UNKNOWN_EXCHANGE_TYPE
    ? { ...object, type: "fanout" }
    : object;

function selectVhost(objects: BrokerObject[], vhost: string): BrokerObject[] {
  const names = filterByKind(objects, "vhost").map(({ name }) => name);
  if (names.includes(vhost)) return filterByVhost(vhost, objects);
  throw new UserError(
    `The source has no vhost ${quoteName(vhost)}. It has: ${names.map(quoteName).join(", ")}.`,
  );
}

/**
 * Converts definitions to a topology. `vhost` selects one vhost, or names that of a single vhost's export.
 * `isLive` means that `input` comes from `readDefinitions`, which includes internal exchanges on every version.
 */
export function importDefinitions(input: unknown, vhost?: string, { isLive = false } = {}): ImportResult {
  const notes = new Notes();
  const { source, unknownSections } = parseSource(input);
  for (const name of unknownSections)
    notes.addOmission(`section ${quoteName(name)}`, "definitions have no such section");

  const sourceVersion = getSourceVersion(source)?.match(/^\d+\.\d+(\.\d+)?/)?.[0];
  const version = sourceVersion ?? DEFAULT_VERSION;
  const all = fromDefinitions(normaliseDefinitions(source, vhost, notes));
  const { objects: listed, retirements } = extractRetirements(
    vhost === undefined ? all : selectVhost(all, vhost),
  );
  const isPartial = !isLive && omitsInternalExchanges(source);
  const inferredExchanges = isPartial ? inferInternalExchanges(listed, version, notes) : [];
  const { objects: selected, dangling } = selectObjects(listed, notes, {
    inferredExchanges,
    omitsExclusiveQueues: isPartial,
  });
  const { objects: redacted, secrets } = separateSecrets(selected, source, notes);
  const { objects, policyFields } = removeGeneratedObjects(redacted, version);

  const documentOptions: DocumentOptions = {
    version,
    dropUnroutable: new Set(),
    extraFields: policyFields,
    expectations: new Map(),
    retirements,
  };
  // Expanding a draft shows exactly where Warren's defaults would change what the source does.
  const draft = parseInput(
    topologySchema,
    writeDocument(
      objects.filter(({ kind }) => KINDS_WITH_DEFAULTS.includes(kind)).map(withValidExchangeType),
      documentOptions,
    ),
  );
  const expanded = expandTopology(draft, { version }).model.objects;
  preserveBehaviour({ source: redacted, version, expanded }, documentOptions, notes);
  documentOptions.expectations = buildExpectations(dangling, redacted, version);
  return { topology: writeDocument(objects, documentOptions), secrets, notes: notes.all, sourceVersion };
}
