import { rejectPipeReads } from "../config/file/document.ts";
import type { InstancePool } from "../instances/pool.ts";
import { reapDeadDaemons } from "../registry/daemon-locks.ts";
import { onAbort } from "../util/async/abort.ts";
import type { EventLog } from "../util/event-log.ts";
import { IpcServer, type IpcServerOptions } from "./ipc-server.ts";

const MAINTENANCE_INTERVAL_MS = 500;

interface DaemonOptions extends Pick<IpcServerOptions, "createHandlers"> {
  pool: InstancePool;
  log: EventLog;
  /** Stops the daemon. */
  signal: AbortSignal;
  onListening(): void;
  /** Called every `MAINTENANCE_INTERVAL_MS`, and whenever the last client has disconnected. */
  runMaintenance?(hasClients: boolean): void;
  /** Called after the last request has ended, and before the instances are stopped. */
  beforeStop?(): Promise<void>;
}

/** Runs `serve` or the on-demand daemon until `signal` aborts or its lock file is deleted, and then closes `pool`. */
export async function runDaemon(options: DaemonOptions): Promise<void> {
  const { pool, log, signal, createHandlers, runMaintenance } = options;
  const { record } = pool;
  const stopped = Promise.withResolvers<void>();
  const server = new IpcServer({ createHandlers, onIdle: () => runMaintenance?.(false) });
  rejectPipeReads();
  log.logUncaughtErrors();
  onAbort(signal, stopped.resolve);
  await reapDeadDaemons(record.home, record.name);
  const timer = setInterval(() => {
    if (!record.holdsLock()) return stopped.resolve();
    runMaintenance?.(server.hasClients);
    reapDeadDaemons(record.home, record.name);
  }, MAINTENANCE_INTERVAL_MS);
  try {
    await server.listen(record.home, record.name);
    options.onListening();
    await stopped.promise;
  } finally {
    clearInterval(timer);
    if (!record.holdsLock()) log.mute();
    await server.close(record.holdsLock());
    await options.beforeStop?.();
    await pool.close();
  }
}
