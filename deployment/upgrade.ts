import { DEFAULT_VERSION, isVersionAtLeast } from "../topology/rabbitmq/versions.ts";

/** By release series, the newest series that RabbitMQ upgrades it to directly, where that is not the next one. */
const NEWEST_UPGRADE_TARGET: Record<string, string> = { "3.13": "4.2", "4.0": "4.2", "4.2": "4.4" };

export const getReleaseSeries = (version: string) => version.split(".").slice(0, 2).join(".");

function getNewestUpgradeTarget(version: string): string {
  const [major, minor] = version.split(".");
  return NEWEST_UPGRADE_TARGET[getReleaseSeries(version)] ?? `${major}.${Number(minor) + 1}`;
}

/** Returns the reason why version `to` cannot open data written by version `from`, or undefined if it can. */
export function checkUpgradePath(from: string, to: string): string | undefined {
  if (!isVersionAtLeast(to, from)) {
    return `RabbitMQ cannot be downgraded from ${from} to ${to}. Keep ${from}, or deploy ${to} as a new stack and move the messages with a shovel.`;
  }
  const newestTarget = getNewestUpgradeTarget(from);
  if (isVersionAtLeast(newestTarget, getReleaseSeries(to))) return undefined;
  return `RabbitMQ cannot be upgraded from ${from} directly to ${to}. Upgrade to the latest ${newestTarget} first.`;
}

/** The preview's notice for a stack that names no version and keeps `version`, if the default is newer. */
export function formatUpgradeNotice(version: string): string | undefined {
  if (isVersionAtLeast(version, DEFAULT_VERSION)) return undefined;
  const instruction = checkUpgradePath(version, DEFAULT_VERSION)
    ? `the latest ${getNewestUpgradeTarget(version)} first`
    : DEFAULT_VERSION;
  return `This stack keeps RabbitMQ ${version}; new stacks get ${DEFAULT_VERSION}. To upgrade, set broker.version to ${instruction}.`;
}

/** Nodes differ only during an upgrade, which cannot be reverted, so a cluster's version is the newest. */
export const getNewestVersion = (versions: (string | undefined)[]): string | undefined =>
  versions
    .filter((version) => version !== undefined)
    .toSorted((a, b) => (isVersionAtLeast(a, b) ? 1 : -1))
    .at(-1);
