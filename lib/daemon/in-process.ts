// Composes the services that run servers on demand, for the on-demand daemon and for a command's own process.

import { OnDemandResolver } from "../instances/on-demand-resolver.ts";
import { InstancePool } from "../instances/pool.ts";
import { ServerService, type ServiceDependencies } from "../instances/server-service.ts";
import { type ApiHandlers, type Backend, createLocalBackend } from "../protocol/backend.ts";
import type { ClientIdentity } from "../protocol/ipc.ts";
import type { DaemonApi } from "../protocol/routes.ts";
import { reapDeadDaemons } from "../registry/daemon-locks.ts";
import { ProcessRecordWriter, readLiveRecord } from "../registry/process-records.ts";
import { EventLog } from "../util/event-log.ts";
import { HealthRegistry } from "../util/health.ts";
import { SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";

export function createOnDemandDependencies(
  owner: Caller,
  record: ProcessRecordWriter,
  kind: "in-process" | "on-demand",
): ServiceDependencies & { resolver: OnDemandResolver } {
  const log = new EventLog(owner);
  const health = new HealthRegistry(log);
  health.addCheck(() => log.auditLog.listIssues());
  const pool = new InstancePool({ record, log, kind });
  return { resolver: new OnDemandResolver(pool), pool, log, health };
}

export function createApiHandlers(dependencies: ServiceDependencies, identity: ClientIdentity): ApiHandlers {
  const { home } = dependencies.pool.record;
  const getActivity: DaemonApi["getActivity"] = async () => {
    const { readActivity } = await import("../triggers/activity.ts");
    return { pid: readLiveRecord(home, SERVE_DAEMON_NAME)?.host.pid, ...(await readActivity(home)) };
  };
  return Object.assign(new ServerService(dependencies, identity), { getActivity });
}

/** Returns a backend whose servers run in this process, and stop when it is closed. */
export async function createInProcessBackend(identity: ClientIdentity): Promise<Backend> {
  const { caller } = identity;
  await reapDeadDaemons(caller.home);
  const record = new ProcessRecordWriter(caller);
  const dependencies = createOnDemandDependencies(caller, record, "in-process");
  const backend = createLocalBackend(createApiHandlers(dependencies, identity));
  const closeHandlers = backend.close;
  backend.close = async () => {
    await Promise.all([closeHandlers(), dependencies.pool.close()]);
    await dependencies.log.flush();
    record.close();
  };
  return backend;
}
