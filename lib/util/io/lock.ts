import { closeSync, fstatSync, openSync, rmSync, type Stats } from "node:fs";
import { dirname } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { AppError, getErrorMessage } from "../errors.ts";
import { createPrivateDirectory, tryStat } from "./files.ts";

export type ReleaseLock = () => void;

const LOCK_TIMEOUT_MS = 60_000;

/** The files that this process has locked. Closing any descriptor of one would release its lock. */
const lockedFileIds = new Set<string>();

function getFileId(stats: Stats | undefined): string {
  return `${stats?.dev}:${stats?.ino}`;
}

/** Acquires an inter-process lock, unless it is held. It is SQLite's file lock, which a crash also releases. */
export function tryAcquireLock(path: string): ReleaseLock | undefined {
  if (lockedFileIds.has(getFileId(tryStat(path)))) return undefined;
  createPrivateDirectory(dirname(path));
  using resources = new DisposableStack();
  // A holder deletes the file on release, and a lock on a deleted file excludes no other process.
  // While this descriptor is open, no later file can reuse the inode number, which therefore detects a deletion.
  const descriptor = resources.adopt(openSync(path, "a", 0o600), closeSync);
  const fileId = getFileId(fstatSync(descriptor));
  const isDeleted = (): boolean => getFileId(tryStat(path)) !== fileId;
  try {
    resources.use(new DatabaseSync(path)).exec("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE");
  } catch (error) {
    if (/locked|busy/i.test(getErrorMessage(error)) || isDeleted()) return undefined;
    throw error;
  }
  if (isDeleted()) return undefined;
  lockedFileIds.add(fileId);
  const lockResources = resources.move();
  return () => {
    rmSync(path, { force: true });
    lockedFileIds.delete(fileId);
    lockResources.dispose();
  };
}

/** Runs `operation` while holding the lock. Throws if it is not acquired within `LOCK_TIMEOUT_MS`. */
export async function withLock<T>(path: string, operation: () => T | Promise<T>): Promise<T> {
  for (const deadline = Date.now() + LOCK_TIMEOUT_MS; Date.now() < deadline; await sleep(5 + Math.random() * 20)) {
    const releaseLock = tryAcquireLock(path);
    if (!releaseLock) continue;
    try {
      return await operation();
    } finally {
      releaseLock();
    }
  }
  throw new AppError(
    "storage",
    `another chatcli process has held the lock ${path} for a minute`,
    "Let it finish, then try again.",
  );
}
