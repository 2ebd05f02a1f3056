// Path conversions that differ between Windows and POSIX. `platformPath` is `path.win32` or `path.posix`.
import path from "node:path";
import { pathToFileURL } from "node:url";

/** Returns the URL of a Pulumi file backend in `directory`. Pulumi takes a URL with an escaped drive letter for Pulumi Cloud. */
export const toBackendUrl = (directory, platformPath = path) =>
  pathToFileURL(directory, { windows: platformPath === path.win32 }).href;

/** Whether `candidate` is `directory` or one of its descendants. */
export function isWithinDirectory(candidate, directory, platformPath = path) {
  const relativePath = platformPath.relative(directory, candidate);
  return relativePath.split(platformPath.sep)[0] !== ".." && !platformPath.isAbsolute(relativePath);
}
