import { ChannelStore } from "../channels/channel-store.ts";
import { assertMessageFits, assertValidOrigin } from "../channels/message.ts";
import { MessageLog } from "../channels/message-log.ts";
import { acknowledgeForConsumer, deleteConsumer } from "../channels/read-offsets.ts";
import { retryOnStorageError } from "../channels/state-database.ts";
import { isAbsent } from "../config/file/stat.ts";
import type { RequestCallbacks } from "../protocol/api.ts";
import type { ChannelApi } from "../protocol/channels.ts";
import type { ApiMethod } from "../protocol/routes.ts";
import { FiringQueue } from "../triggers/firing-queue.ts";
import { getRulesPath } from "../triggers/rules/rules-file.ts";
import { EventLog } from "../util/event-log.ts";
import { tryAcquireLock } from "../util/io/lock.ts";
import { getRunFilePath, SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";
import { formatDuration } from "../util/text/duration.ts";

/** The stores that only the holder of `serve`'s lock may write to. */
export interface ChannelWriters {
  store: ChannelStore;
  messageLog: MessageLog;
  queue: FiringQueue;
  log: EventLog;
}

/** The timeout for another program's lock on `state.db`. */
const LOCK_TIMEOUT_MS = 5000;

/** Runs `operation` in a transaction for a request, and resolves once the change is durable. */
export async function commitChange<T>(queue: FiringQueue, callbacks: RequestCallbacks, operation: () => T): Promise<T> {
  await callbacks.onBeforeSend?.();
  const signal = AbortSignal.any([callbacks.signal, AbortSignal.timeout(LOCK_TIMEOUT_MS)]);
  const result = await retryOnStorageError(() => queue.runTransaction(operation), signal);
  await queue.database.syncToDisk();
  return result;
}

export function createChannelApi({ store, messageLog, queue, log }: ChannelWriters): ChannelApi {
  return {
    async send({ serverName, channel, metadata, contents }, callbacks) {
      assertValidOrigin({ serverName, channel });
      const messages = contents.map((content) => ({ serverName, channel, content, metadata }));
      messages.forEach(assertMessageFits);
      await callbacks.onBeforeSend?.();
      return (await messageLog.appendMessages(messages)).at(-1) ?? messageLog.lastSeq;
    },
    ack: ({ consumer, ...request }, callbacks) =>
      commitChange(queue, callbacks, () =>
        consumer === undefined ? store.acknowledge(request.seq) : acknowledgeForConsumer(store, consumer, request),
      ),
    deleteConsumer: ({ consumer }, callbacks) => commitChange(queue, callbacks, () => deleteConsumer(store, consumer)),
    async clear(_, callbacks) {
      await callbacks.onBeforeSend?.();
      await messageLog.clear();
      return { lastSeq: messageLog.lastSeq };
    },
    async confirm({ id, isAccepted }, callbacks) {
      const firing = await commitChange(queue, callbacks, () => {
        queue.confirmFiring(id, isAccepted);
        return queue.firings.getFiring(id);
      });
      log.auditLog.append({
        caller: "confirm",
        decision: `${isAccepted ? "confirmed" : "declined"} run ${id}`,
        rule: firing.rule,
      });
      return firing;
    },
    dismiss: ({ ids, rule }, callbacks) =>
      commitChange(queue, callbacks, () => {
        for (const id of ids ?? []) queue.dismissFiring(id);
        return ids?.length ?? queue.firings.dismissAll(Date.now(), rule);
      }),
    async pause({ isPaused, rule, durationMs }, callbacks) {
      const { pauses } = queue;
      await commitChange(queue, callbacks, () => {
        if (isPaused) pauses.pause(Date.now(), rule, durationMs);
        else pauses.resume(Date.now(), rule);
      });
      const duration = durationMs ? ` for ${formatDuration(durationMs)}` : "";
      log.write("info", rule ?? "triggers", isPaused ? `paused${duration}` : "resumed");
      return pauses.listActive(Date.now());
    },
  };
}

/** Handles a request of the `channels` route in this process. Undefined while another process holds `serve`'s lock. */
export async function handleChannelRequest(
  caller: Caller,
  method: ApiMethod,
  request: object,
  callbacks: RequestCallbacks,
): Promise<{ result: unknown } | undefined> {
  const { home } = caller;
  const releaseLock = tryAcquireLock(getRunFilePath(home, SERVE_DAEMON_NAME, "lock"));
  if (!releaseLock) return undefined;
  await using resources = new AsyncDisposableStack();
  resources.defer(releaseLock);
  const log = new EventLog(caller);
  resources.defer(() => log.flush());
  const store = resources.use(new ChannelStore(home, { access: "write" }));
  const retainsUnevaluated = !isAbsent(getRulesPath(home)) || Boolean(store.database.getCheckpoint("rules file"));
  const messageLog = new MessageLog(store, { retainsUnevaluated });
  resources.defer(() => messageLog.close());
  const api = createChannelApi({ store, messageLog, queue: new FiringQueue(store.database), log });
  return { result: await api[method as keyof ChannelApi](request as never, callbacks) };
}
