import { ChannelStore } from "../channels/channel-store.ts";
import { LogWriter } from "../channels/log-writer.ts";
import { MessageLog } from "../channels/message-log.ts";
import { InstancePool } from "../instances/pool.ts";
import { InstanceReconciler } from "../instances/reconciler.ts";
import { ServerService } from "../instances/server-service.ts";
import { SupervisedResolver } from "../instances/supervised-resolver.ts";
import { createLocalBackend, createTypedApi } from "../protocol/backend.ts";
import type { StatusReport } from "../protocol/status.ts";
import { acquireDaemonLock } from "../registry/daemon-locks.ts";
import type { ProcessRecordWriter } from "../registry/process-records.ts";
import type { TriggerContext } from "../triggers/context.ts";
import { FiringQueue } from "../triggers/firing-queue.ts";
import { NotificationSource } from "../triggers/sources/notifications.ts";
import { TriggerService } from "../triggers/trigger-service.ts";
import { AppError } from "../util/errors.ts";
import { EventLog, type LogEvent } from "../util/event-log.ts";
import { HealthRegistry } from "../util/health.ts";
import { SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";
import { runDaemon } from "./lifecycle.ts";
import { createServeHandlers, type ServeComponents } from "./serve-handlers.ts";

export interface ServeOptions {
  owner: Caller;
  demo: boolean;
  /** The `[host:]port` for webhooks. */
  listen?: string;
  /** Stops `serve`. */
  signal: AbortSignal;
  onEvent?(event: LogEvent): void;
  /** Called once every server has connected or failed. */
  onReady?(status: StatusReport): void;
}

/** The composition root of `serve`. */
function createComponents(options: ServeOptions, record: ProcessRecordWriter, store: ChannelStore): ServeComponents {
  const owner = { ...options.owner, session: undefined };
  const log = new EventLog(owner);
  if (options.onEvent) log.addListener(options.onEvent);
  const health = new HealthRegistry(log);
  health.addCheck(() => log.auditLog.listIssues());
  const messageLog = new MessageLog(store, { health, writer: new LogWriter(owner.home, record.holdsLock) });
  const notifications = new NotificationSource({ log, health, messageLog, database: store.database });
  const pool = new InstancePool({
    record,
    log,
    kind: "supervised",
    createNotificationSink: (getEntry) => notifications.createSink(getEntry),
  });
  const servers = new InstanceReconciler({ owner, pool, log, health, withDemo: options.demo });
  const dependencies = { resolver: new SupervisedResolver(servers, pool), pool, log, health };
  const context: TriggerContext = {
    owner,
    log,
    health,
    listen: options.listen,
    children: record,
    getConfig: () => servers.getConfig(owner),
    waitForStarts: () => servers.waitForStarts(),
    getVisibleTools: () => servers.getVisibleTools(),
    redactSecrets: (server, text) => servers.instances.get(server)?.redactSecrets(text) ?? text,
    redactCredentials: (server, text) => servers.instances.get(server)?.redactCredentials(text) ?? text,
    openApi: (client) => createTypedApi(createLocalBackend(new ServerService(dependencies, client))),
  };
  const queue = new FiringQueue(store.database);
  const triggers = new TriggerService(context, queue, messageLog);
  pool.changeListeners.add(() => triggers.systemEvents.handleServerStates(servers.instances));
  return { context, dependencies, servers, triggers, store, messageLog, queue, log };
}

async function startComponents(components: ServeComponents, { signal, onReady }: ServeOptions): Promise<void> {
  const { servers, triggers, context } = components;
  servers.start();
  await Promise.all([triggers.start(), servers.waitForStarts()]);
  const api = context.openApi({ caller: context.owner, role: { caller: "serve", model: false } });
  onReady?.(await api.getStatus({}, { signal }));
  api.close();
}

/** Runs `serve` until `options.signal` aborts. */
export async function runServe(options: ServeOptions): Promise<void> {
  const lock = await acquireDaemonLock(options.owner, SERVE_DAEMON_NAME);
  if ("pid" in lock) {
    const hint = "See it with chatcli status, or stop it: chatcli serve --stop";
    throw new AppError("config", `serve is already running (pid ${lock.pid})`, hint);
  }
  await using resources = new AsyncDisposableStack();
  resources.defer(lock.release);
  const store = resources.use(new ChannelStore(options.owner.home, { access: "write" }));
  const components = createComponents(options, lock.record, store);
  const { log, messageLog, servers, triggers, dependencies } = components;
  log.write("info", "serve", `started, pid ${process.pid}`);
  try {
    await runDaemon({
      pool: dependencies.pool,
      log,
      signal: options.signal,
      createHandlers: (client) => createServeHandlers(components, client),
      onListening: () => startComponents(components, options),
      beforeStop: () => {
        servers.stop();
        return triggers.stop();
      },
    });
  } finally {
    await messageLog.close();
    log.write("info", "serve", "stopped");
    await log.flush();
  }
}
