import { utimesSync } from "node:fs";
import { listDaemonNames } from "../registry/daemon-locks.ts";
import type { ProcessRecordWriter } from "../registry/process-records.ts";
import { pruneStateLossRecords } from "../registry/state-loss.ts";
import { tryStat } from "../util/io/files.ts";
import { getRunFilePath, SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";
import { createApiHandlers, createOnDemandDependencies } from "./in-process.ts";
import { runDaemon } from "./lifecycle.ts";

/** Timeout for the caller that launched a daemon to connect to it. */
const FIRST_CLIENT_TIMEOUT_MS = 10_000;
/** Each sandbox or CI job gets its own daemon and may never use it again, so only the most recently used are kept. */
const MAX_DAEMON_COUNT = 8;

interface OnDemandOptions {
  owner: Caller;
  /** The record of the daemon lock that this process holds. */
  record: ProcessRecordWriter;
  signal: AbortSignal;
  onListening(): void;
}

/** Whether at least `MAX_DAEMON_COUNT` other on-demand daemons were used after `lastUsedAt`. */
function isLeastRecentlyUsed({ home, name }: ProcessRecordWriter, lastUsedAt: number): boolean {
  const otherNames = listDaemonNames(home).filter((other) => other !== SERVE_DAEMON_NAME && other !== name);
  if (otherNames.length < MAX_DAEMON_COUNT) return false;
  // Daemons publish their last use as the mtime of their lock file.
  utimesSync(getRunFilePath(home, name, "lock"), lastUsedAt / 1000, lastUsedAt / 1000);
  const useTimes = otherNames.map((other) => tryStat(getRunFilePath(home, other, "lock"))?.mtimeMs ?? 0);
  return useTimes.filter((usedAt) => usedAt > lastUsedAt).length >= MAX_DAEMON_COUNT;
}

/** Runs the on-demand daemon for as long as it has an instance or a client. */
export async function runOnDemandDaemon({ owner, record, signal, onListening }: OnDemandOptions): Promise<void> {
  const dependencies = createOnDemandDependencies(owner, record, "on-demand");
  const { resolver, pool, log } = dependencies;
  const idleController = new AbortController();
  const startedAt = Date.now();
  let lastUsedAt: number | undefined;
  pruneStateLossRecords(owner.home);
  await runDaemon({
    pool,
    log,
    signal: AbortSignal.any([signal, idleController.signal]),
    onListening,
    createHandlers: (identity) => {
      lastUsedAt = Date.now();
      return createApiHandlers(dependencies, identity);
    },
    runMaintenance: (hasClients) => {
      pool.removeIdleInstances(record.holdsLock() && isLeastRecentlyUsed(record, lastUsedAt ?? Date.now()));
      resolver.stopSupersededInstances();
      const awaitsFirstClient = lastUsedAt === undefined && Date.now() - startedAt < FIRST_CLIENT_TIMEOUT_MS;
      if (!hasClients && pool.isEmpty && !awaitsFirstClient) idleController.abort();
    },
  });
  await log.flush();
}
