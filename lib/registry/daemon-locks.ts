// A daemon holds `run/<name>.lock` for as long as it runs. The next process to acquire it cleans up after it.

import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { AppError, getErrno } from "../util/errors.ts";
import { tryStat } from "../util/io/files.ts";
import type { ReleaseLock } from "../util/io/lock.ts";
import { getRunDirectory, getRunFilePath, SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";
import type { ProcessId } from "../util/process/process-table.ts";
import { isProcessAlive, terminateOrphanedGroup } from "../util/process/process-tree.ts";
import { listRecordNames, ProcessRecordWriter, readLiveRecord, readProcessRecord } from "./process-records.ts";
import { assertPrivateDirectory, hasSocket } from "./socket-paths.ts";
import { recordStateLoss } from "./state-loss.ts";

const LOCK_TIMEOUT_MS = 15_000;
/** Timeout for a daemon's first reaction to SIGTERM, which is to remove its socket. */
const SIGNAL_RESPONSE_TIMEOUT_MS = 3000;
/** Timeout for a daemon that has reacted to stop its servers and exit. */
const EXIT_TIMEOUT_MS = 15_000;
const POLL_INTERVAL_MS = 5;

export interface DaemonLock {
  record: ProcessRecordWriter;
  release(): void;
}

/** Returns the names of the daemons that have a record. Other records belong to commands that run their own servers. */
export function listDaemonNames(home: string): string[] {
  return listRecordNames(home).filter((name) => name === SERVE_DAEMON_NAME || /^[0-9a-f]{16}$/.test(name));
}

/** Acquires the lock `name` if it is free, and removes the processes and files that its last holder left. */
async function recoverStaleLock(home: string, name: string): Promise<ReleaseLock | undefined> {
  const { tryAcquireLock } = await import("../util/io/lock.ts");
  const releaseLock = tryAcquireLock(getRunFilePath(home, name, "lock"));
  if (!releaseLock) return undefined;
  const record = readProcessRecord(home, name);
  await Promise.all(record?.children.map((child) => terminateOrphanedGroup(child, record.host)) ?? []);
  for (const { id, keyId = id, used } of record?.instances ?? []) {
    if (used) recordStateLoss(home, keyId, "its daemon was killed");
  }
  for (const extension of ["sock", "json"] as const) rmSync(getRunFilePath(home, name, extension), { force: true });
  return releaseLock;
}

function createDaemonLock(owner: Caller, name: string, releaseLock: ReleaseLock): DaemonLock {
  const path = getRunFilePath(owner.home, name, "lock");
  const inode = tryStat(path)?.ino;
  const record = new ProcessRecordWriter(owner, name, () => tryStat(path)?.ino === inode);
  record.save();
  const release = (): void => {
    record.close();
    if (record.holdsLock()) releaseLock();
  };
  return { record, release };
}

/** Makes this process the daemon `name`, or returns the process that already is. */
export async function acquireDaemonLock(owner: Caller, name: string): Promise<DaemonLock | ProcessId> {
  const { home } = owner;
  assertPrivateDirectory(getRunDirectory(home));
  const expiresAt = Date.now() + LOCK_TIMEOUT_MS;
  while (Date.now() < expiresAt) {
    const releaseLock = await recoverStaleLock(home, name);
    if (releaseLock) return createDaemonLock(owner, name, releaseLock);
    const holder = readLiveRecord(home, name)?.host;
    if (holder) return holder;
    await sleep(POLL_INTERVAL_MS + Math.random() * 10);
  }
  const message = `another process has held ${getRunFilePath(home, name, "lock")} for ${LOCK_TIMEOUT_MS / 1000}s`;
  throw new AppError("unreachable", message, "Let that command finish, then try again.");
}

/** Terminates the servers of every dead process except `excludedName`, and removes that process's files. */
export async function reapDeadDaemons(home: string, excludedName?: string): Promise<void> {
  const deadNames = listRecordNames(home).filter((name) => name !== excludedName && !readLiveRecord(home, name));
  await Promise.allSettled(deadNames.map(async (name) => (await recoverStaleLock(home, name))?.()));
}

function sendSignal(daemon: ProcessId, signal: NodeJS.Signals): void {
  try {
    if (isProcessAlive(daemon)) process.kill(daemon.pid, signal);
  } catch (error) {
    if (getErrno(error) !== "ESRCH") throw error;
  }
}

/** Returns whether `isDone` became true within `timeoutMs`. */
async function pollUntil(isDone: () => boolean, timeoutMs: number): Promise<boolean> {
  const expiresAt = Date.now() + timeoutMs;
  while (!isDone() && Date.now() < expiresAt) await sleep(POLL_INTERVAL_MS);
  return isDone();
}

/** Stops the daemon `name`, and waits until it and its servers have exited. Returns false if it was not running. */
export async function stopDaemon(home: string, name: string): Promise<boolean> {
  const daemon = readLiveRecord(home, name)?.host;
  if (!daemon) return false;
  const releaseLock = await recoverStaleLock(home, name).catch(() => undefined);
  if (releaseLock) {
    // The lock was free, so an unrelated process has reused the pid.
    releaseLock();
    return false;
  }
  const hasExited = (): boolean => !isProcessAlive(daemon);
  sendSignal(daemon, "SIGTERM");
  // A suspended daemon handles SIGTERM only once it is continued.
  sendSignal(daemon, "SIGCONT");
  const hasResponded = await pollUntil(() => hasExited() || !hasSocket(home, name), SIGNAL_RESPONSE_TIMEOUT_MS);
  if (hasResponded) await pollUntil(hasExited, EXIT_TIMEOUT_MS);
  sendSignal(daemon, "SIGKILL");
  await pollUntil(hasExited, EXIT_TIMEOUT_MS);
  await reapDeadDaemons(home);
  return true;
}
