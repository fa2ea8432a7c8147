import * as fs from "node:fs";
import { dirname, resolve } from "node:path";
import { getErrno } from "../errors.ts";

export const MAX_LOG_FILE_BYTES = 10 * 1024 * 1024;

export function createPrivateDirectory(path: string): void {
  fs.mkdirSync(path, { recursive: true, mode: 0o700 });
}

/** Returns undefined if `path` is absent or inaccessible. */
export function tryStat(path: string): fs.Stats | undefined {
  try {
    return fs.statSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

/** A string that changes whenever the file is edited or replaced. */
export function getFileSignature(stats: fs.Stats | undefined): string {
  return stats ? `${stats.ino}:${stats.size}:${stats.mtimeMs}:${stats.ctimeMs}` : "";
}

/** The UTF-8 text of a state file, or undefined if it does not exist. */
export function readFileIfExists(path: string): string | undefined {
  try {
    return fs.readFileSync(path, "utf8");
  } catch (error) {
    if (getErrno(error) === "ENOENT" || getErrno(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

/** The file that a write to `path` modifies, also if `path` is a dangling symlink. */
export function resolveWriteTarget(path: string): string {
  if (fs.existsSync(path)) return fs.realpathSync(path);
  if (!fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink()) return path;
  return resolve(fs.realpathSync(dirname(path)), fs.readlinkSync(path));
}

/** Replaces a file atomically. It follows symlinks and preserves the mode; a new file gets 0600. */
export function writeFileAtomic(path: string, text: string): void {
  const target = resolveWriteTarget(path);
  const temporaryPath = `${target}.${process.pid}.tmp`;
  createPrivateDirectory(dirname(target));
  try {
    fs.writeFileSync(temporaryPath, text, { mode: 0o600, flush: true });
    fs.chmodSync(temporaryPath, tryStat(target)?.mode ?? 0o600);
    fs.renameSync(temporaryPath, target);
  } catch (error) {
    fs.rmSync(temporaryPath, { force: true });
    throw error;
  }
}

/** The entries of `directory`, newest first. `age` is in milliseconds. */
export function listFilesByAge(directory: string): { path: string; age: number }[] {
  const paths = fs.readdirSync(directory).map((name) => resolve(directory, name));
  return paths.map((path) => ({ path, age: Date.now() - (tryStat(path)?.mtimeMs ?? 0) })).sort((a, b) => a.age - b.age);
}
