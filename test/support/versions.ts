// The RabbitMQ versions that the tests run. In the lab, two come from Debian suites, whose versions change.
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";

const { LAB_UNSTABLE_BROKER_VERSION, LAB_TRIXIE_BROKER_VERSION, LAB_BROKER_VERSIONS } = process.env;

/** The version that a broker from the default image reports. */
export const DEFAULT_BROKER_VERSION = LAB_UNSTABLE_BROKER_VERSION ?? DEFAULT_VERSION;

const SUPPORTED_VERSIONS = [
  "3.13.7",
  LAB_TRIXIE_BROKER_VERSION ?? "4.0.5",
  "4.1.3",
  "4.2.5",
  DEFAULT_BROKER_VERSION,
];

/** The versions of the conformance tests, oldest first. LAB_BROKER_VERSIONS, a comma-separated list, replaces them. */
export const BROKER_VERSIONS = LAB_BROKER_VERSIONS ? LAB_BROKER_VERSIONS.split(",") : SUPPORTED_VERSIONS;

/** Returns the tested version in the release `series`, such as "4.0.5" for "4.0". */
export function getBrokerVersion(series: string): string {
  const versions = [...new Set([...BROKER_VERSIONS, ...SUPPORTED_VERSIONS])];
  const version = versions.find((candidate) => candidate.startsWith(`${series}.`));
  if (!version) throw new Error(`No test image has RabbitMQ ${series}. Available: ${versions.join(", ")}.`);
  return version;
}
