import type { EventRequest } from "../../config/file/entry.ts";
import { LOG_LEVEL_META_KEY } from "../../protocol/json-rpc.ts";
import type { NotificationSink } from "../../protocol/mcp.ts";
import { sleepUntilAborted, waitWithTimeout } from "../../util/async/abort.ts";
import { Backoff } from "../../util/async/backoff.ts";
import { AppError, getErrorMessage } from "../../util/errors.ts";
import type { Connection } from "../connection.ts";
import { redactJson } from "../transport/message-parser.ts";

type ListenFilter = Parameters<Connection["client"]["listen"]>[0];

/** `open` waits this long for the server to confirm the subscriptions. */
const CONFIRMATION_TIMEOUT_MS = 2000;
const MAX_RETRY_DELAY_MS = 60_000;
const MAX_REOPEN_DELAY_MS = 30_000;
const RECORDED_LOG_LEVEL = "info";

function formatEventTopic(eventName: unknown): string {
  return `"${eventName}" events`;
}

/** Subscribes a connection to list changes and, if there is a sink, to logs, resource updates and events. */
export class SubscriptionManager {
  readonly #connection: Connection;
  readonly #sink?: NotificationSink;
  readonly #closeSignal: AbortSignal;
  /** The error message of each failing subscription, by topic: its URIs or its event name. */
  readonly #errorsByTopic = new Map<string, string>();

  constructor(connection: Connection, sink?: NotificationSink) {
    this.#connection = connection;
    this.#sink = sink;
    this.#closeSignal = connection.closeSignal;
  }

  /** One message for each of the entry's subscriptions that is currently failing. */
  get errors(): string[] {
    const { isModern, transport } = this.#connection;
    const errors = [...this.#errorsByTopic.values()];
    if (!isModern && !transport.isMonitored && this.#sink?.subscribe.length)
      errors.push("has no open stream to send resource updates on");
    return errors;
  }

  /** Opens the subscriptions. `onReopen` is called after an interruption, during which a list may have changed. */
  async open(onReopen: () => void): Promise<void> {
    const { isModern, client, sdkAdapter, callTracker } = this.#connection;
    const { subscribe: uris = [], events = [] } = this.#sink ?? {};
    const recordsLogs = Boolean(this.#sink && client.getServerCapabilities()?.logging);
    if (recordsLogs) callTracker.modernMeta = { [LOG_LEVEL_META_KEY]: RECORDED_LOG_LEVEL };
    // The SDK retries a failed poll or stream itself, and identifies the event only in the text of its error.
    client.onerror = (error: Error): void => {
      const event = events.find(({ name }) => error.message.includes(`subscription to '${name}'`));
      if (event) this.#recordError(formatEventTopic(event.name), error.cause ?? error);
    };
    sdkAdapter.onEventSubscriptionActive = (name) => void this.#errorsByTopic.delete(formatEventTopic(name));
    const opened = Promise.all([
      isModern ? this.#subscribeModern(uris, onReopen) : this.#subscribeLegacy(uris, recordsLogs),
      ...events.map((event) =>
        this.#runWithRetry(formatEventTopic(event.name), (onOpen) => this.#readEvents(event, onOpen)),
      ),
    ]);
    if (this.#sink) await waitWithTimeout(CONFIRMATION_TIMEOUT_MS, opened);
  }

  #recordError(topic: string, error: unknown): void {
    const message = `cannot subscribe to ${topic}: ${this.#connection.redactSecrets(getErrorMessage(error))}`;
    if (this.#closeSignal.aborted || this.#errorsByTopic.get(topic) === message) return;
    this.#errorsByTopic.set(topic, message);
    this.#sink?.warn(message);
  }

  /** Runs `subscribe` again after each failure. Resolves when it first calls `onOpen`, returns or fails. */
  #runWithRetry(topic: string, subscribe: (onOpen: () => void) => Promise<unknown>): Promise<void> {
    const firstAttempt = Promise.withResolvers<void>();
    const backoff = new Backoff(1000, MAX_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
    const runAttempts = async (): Promise<void> => {
      while (!this.#closeSignal.aborted) {
        try {
          await subscribe(firstAttempt.resolve);
          this.#errorsByTopic.delete(topic);
          return;
        } catch (error) {
          this.#recordError(topic, error);
          firstAttempt.resolve();
          await sleepUntilAborted(backoff.getNextDelayMs(), this.#closeSignal);
        }
      }
    };
    runAttempts().finally(firstAttempt.resolve);
    return firstAttempt.promise;
  }

  async #subscribeLegacy(uris: string[], recordsLogs: boolean): Promise<void> {
    const connection = this.#connection;
    const options = { signal: this.#closeSignal };
    await connection.transport.openNotificationStream?.();
    const requests: Promise<unknown>[] = [];
    // Some servers log nothing until a level is set. Others declare logging, but reject this request.
    if (recordsLogs)
      requests.push(connection.sendRequest("logging/setLevel", { level: RECORDED_LOG_LEVEL }, options).catch(() => {}));
    for (const uri of uris)
      requests.push(this.#runWithRetry(uri, () => connection.sendRequest("resources/subscribe", { uri }, options)));
    await Promise.all(requests);
  }

  /** Starts the `subscriptions/listen` stream of a 2026-07-28 server. Resolves when it is first open, or fails. */
  async #subscribeModern(uris: string[], onReopen: () => void): Promise<void> {
    const { tools, prompts, resources } = this.#connection.client.getServerCapabilities() ?? {};
    const filter: ListenFilter = {};
    if (tools?.listChanged) filter.toolsListChanged = true;
    if (prompts?.listChanged) filter.promptsListChanged = true;
    if (resources?.listChanged) filter.resourcesListChanged = true;
    if (uris.length > 0) {
      filter.resourceSubscriptions = uris;
      await this.#runWithRetry(uris.join(", "), (onOpen) => this.#maintainStream(filter, onOpen, onReopen));
    } else if (Object.keys(filter).length > 0) {
      // The entry did not ask for list changes, so a server that rejects them is not an error.
      await new Promise<void>((resolve) => this.#maintainStream(filter, resolve, onReopen).catch(() => resolve()));
    }
  }

  /** Opens the stream, and reopens it whenever it closes. A failure to reopen it ends the session. */
  async #maintainStream(filter: ListenFilter, onOpen: () => void, onReopen: () => void): Promise<void> {
    const connection = this.#connection;
    const uris = filter.resourceSubscriptions ?? [];
    const topic = uris.join(", ");
    const backoff = new Backoff(100, MAX_REOPEN_DELAY_MS, MAX_REOPEN_DELAY_MS);
    let stream = await connection.client.listen(filter);
    this.#errorsByTopic.delete(topic);
    const rejectedUris = uris.filter((uri) => !stream.honoredFilter.resourceSubscriptions?.includes(uri));
    if (rejectedUris.length > 0) this.#recordError(topic, `the server did not accept ${rejectedUris.join(", ")}`);
    onOpen();
    while (true) {
      await stream.closed;
      await sleepUntilAborted(backoff.getNextDelayMs(), this.#closeSignal);
      if (this.#closeSignal.aborted) return;
      try {
        stream = await connection.client.listen(filter);
      } catch (error) {
        if (error instanceof AppError) return connection.onSessionExpired(error);
        const message = connection.redactSecrets(getErrorMessage(error));
        return connection.onSessionExpired(new AppError("lost", message, "Check the server."));
      }
      onReopen();
    }
  }

  /** Stores the events of `request` in the sink, starting at its saved cursor. Throws when the subscription ends. */
  async #readEvents(request: EventRequest, onOpen: () => void): Promise<void> {
    const { name } = request;
    const { eventsExtension, redactCredentials } = this.#connection;
    const sink = this.#sink;
    if (!eventsExtension || !sink) return;
    const onGap = (): void => sink.warn(`the server could not replay all "${name}" events since the last one recorded`);
    const subscription = await eventsExtension.subscribe({ ...request, cursor: sink.getCursor(request), onGap });
    // The cursor covers only events whose loop iteration has ended, and those are already stored.
    const saveCursor = (): void => {
      if (subscription.cursor) sink.saveCursor(request, subscription.cursor);
    };
    saveCursor();
    onOpen();
    for await (const { eventId, data } of subscription) {
      await sink.storeEvent(name, redactJson({ eventId, data }, redactCredentials));
      setImmediate(saveCursor);
    }
    throw new Error("the server ended the subscription");
  }
}
