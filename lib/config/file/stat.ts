import { lstatSync, readlinkSync, type Stats, statSync } from "node:fs";
import { dirname } from "node:path";
import { AppError, getErrno, getFileErrorReason } from "../../util/errors.ts";

function ignoreNotFound(stat: () => Stats | undefined): Stats | undefined {
  try {
    return stat();
  } catch (error) {
    if (getErrno(error) === "ENOENT" || getErrno(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

/**
 * Returns undefined only if `path` does not exist. Throws if it cannot be resolved, as with a dangling symlink in any
 * component, since treating that file as absent would drop its rules.
 */
export function statIfExists(path: string): Stats | undefined {
  const linkStats = ignoreNotFound(() => lstatSync(path, { throwIfNoEntry: false }));
  if (!linkStats && dirname(path) !== path) statIfExists(dirname(path));
  if (!linkStats?.isSymbolicLink()) return linkStats;
  const targetStats = ignoreNotFound(() => statSync(path));
  if (!targetStats) throw new Error(`${path} is a link to ${readlinkSync(path)}, which does not exist`);
  return targetStats;
}

export function isAbsent(path: string): boolean {
  try {
    return statIfExists(path) === undefined;
  } catch {
    return false;
  }
}

/** `statIfExists` for a file that chatcli writes. It throws an `AppError` that names `path`. */
export function statManagedFile(path: string): Stats | undefined {
  try {
    return statIfExists(path);
  } catch (error) {
    const message = `cannot read ${path}: ${getFileErrorReason(error)}`;
    throw new AppError("config", message, "Restore the file, or remove it.");
  }
}
