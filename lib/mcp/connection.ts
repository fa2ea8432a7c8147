import { type Client, type JSONRPCMessage, ProtocolError } from "@modelcontextprotocol/client";
import type { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import type { RedactText } from "../config/secrets/redactor.ts";
import { getMeta, type JsonRpcMessage, SUBSCRIPTION_ID_META_KEY } from "../protocol/json-rpc.ts";
import { raceWithAbort, waitWithTimeout } from "../util/async/abort.ts";
import { AppError, getErrorMessage, OUTCOME_UNKNOWN_HINT } from "../util/errors.ts";
import { filterObjects, isObject, type JsonObject, toText } from "../util/json/values.ts";
import { truncateText } from "../util/text/truncate.ts";
import { ConnectionUnavailableError, getLogHint, HttpStatusError, ServerError } from "./errors.ts";
import { CallTracker, findTask, type McpRequestOptions, TASKS_EXTENSION } from "./requests/call-tracker.ts";
import type { DirectRequest, SdkTransportAdapter } from "./sdk-adapter.ts";
import { redactJson } from "./transport/message-parser.ts";
import type { Transport, TransportEvents } from "./transport/transport.ts";

/** A message in either direction, or the HTTP status of a sent message. */
export interface TrafficEvent {
  connection: Connection;
  kind: "sent" | "received" | "status";
  message?: JsonRpcMessage;
  /** The request on whose response stream `message` arrived. */
  relatedRequest?: JsonRpcMessage;
  status?: string;
}

export interface ConnectionEvents {
  /** Listeners for all traffic. The set is empty unless a caller has asked for a trace or for logs. */
  tracers?: ReadonlySet<(traffic: TrafficEvent) => void>;
  onNotification(method: string, params: unknown): void;
  onListChanged(): void;
  /** Called with a line for the server's log. */
  onLogLine(text: string): void;
  /** The connection accepts no new requests. */
  onDisconnect(reason: AppError): void;
}

const PROTOCOL_NOTIFICATION =
  /^notifications\/(cancelled|initialized|subscriptions\/acknowledged|tasks(\/status)?|elicitation\/complete)$/;
const LIST_CHANGED_NOTIFICATION = /^notifications\/.*\/list_changed$/;
const URL_ELICITATION_REQUIRED = -32042;
/** Bounds the memory that a server can use by sending requests without reading the responses. */
const MAX_PENDING_RESPONSE_COUNT = 1000;
const MAX_REQUEST_ID_LENGTH = 1024;
const MAX_QUOTED_OUTPUT_LENGTH = 300;
/** `close` waits this long for each `notifications/cancelled` to be written. */
const CANCEL_NOTIFICATION_TIMEOUT_MS = 100;
/** `close` waits this long in total for requests and tasks to be cancelled. */
const CANCELLATION_TIMEOUT_MS = 2000;

/** Whether a notification is internal to the protocol, or belongs to an event stream that the SDK reads. */
function isSdkNotification(method: string, params: JsonObject | undefined): boolean {
  if (PROTOCOL_NOTIFICATION.test(method)) return true;
  return method.startsWith("notifications/events/") && SUBSCRIPTION_ID_META_KEY in getMeta(params);
}

/** Returns a hint if a 2025-11-25 server has rejected a call until the user opens some URLs. */
function getUrlElicitationHint({ code, data }: ProtocolError): string | undefined {
  if (code !== URL_ELICITATION_REQUIRED || !isObject(data)) return undefined;
  const urls = filterObjects(data.elicitations).map(({ url }) => toText(url));
  return urls.length > 0 ? `If you trust it, open ${urls.join(" and ")} and then run again.` : undefined;
}

/** One connection to a server, in any protocol revision. It dispatches incoming messages, and sends requests. */
export class Connection implements TransportEvents {
  readonly name: string;
  readonly transport: Transport;
  readonly redactSecrets: RedactText;
  readonly redactCredentials: RedactText;
  readonly callTracker: CallTracker;
  readonly #closeController = new AbortController();
  /** Aborts, with the reason, when the connection closes. */
  readonly closeSignal: AbortSignal = this.#closeController.signal;
  /** Set by the handshake, as are `sdkAdapter`, `offeredRevision` and `eventsExtension`. */
  client!: Client;
  sdkAdapter!: SdkTransportAdapter;
  /** The revision that the client offered in the successful handshake. */
  offeredRevision = "";
  eventsExtension?: EventsClientExtension;
  /** Called for each response from the server. */
  onResponse?: () => void;
  readonly #events: ConnectionEvents;
  readonly #pendingCancellations = new Set<Promise<unknown>>();
  #pendingElicitationCount = 0;
  /** An object, so that a repetition of the same text is detected by identity. */
  #lastUnparsedOutput?: { text: string };

  constructor(name: string, createTransport: (events: TransportEvents) => Transport, events: ConnectionEvents) {
    this.name = name;
    this.transport = createTransport(this);
    this.#events = events;
    this.redactSecrets = this.transport.redactSecrets;
    this.redactCredentials = this.transport.redactCredentials;
    this.callTracker = new CallTracker(this);
  }

  /** Whether the revision is 2026-07-28 or later. */
  get isModern(): boolean {
    return this.client.getProtocolEra() === "modern";
  }

  /** Whether the server may respond to any tool call with a task. */
  get supportsTasksExtension(): boolean {
    return this.isModern && TASKS_EXTENSION in (this.client.getServerCapabilities()?.extensions ?? {});
  }

  /** Sends a request at most once. A request with an `owner` is followed through its elicitations and its task. */
  sendRequest(method: string, params: JsonObject, options: McpRequestOptions): Promise<JsonObject> {
    if (options.owner) return this.callTracker.runCall(method, params, options);
    return this.sendSingleRequest(method, params, options);
  }

  /** Sends one JSON-RPC request, and returns its result. If `options.signal` aborts, the request is cancelled. */
  async sendSingleRequest(method: string, params: JsonObject, options: McpRequestOptions): Promise<JsonObject> {
    const { signal } = options;
    this.assertOpen(signal);
    const previousUnparsedOutput = this.#lastUnparsedOutput;
    const request = this.sdkAdapter.sendDirectRequest(method, params, options.headers);
    try {
      return await raceWithAbort(request.result, signal);
    } catch (cause) {
      if (signal.aborted) this.#trackCancellation(this.#cancelRequest(request, options));
      const error = signal.aborted ? signal.reason : await this.#translateError(cause);
      if (options.owner && (signal.aborted || error.code === "lost"))
        this.callTracker.elicitationRouter.markAbandoned(request.id, options);
      const isTimeout = signal.aborted && (error?.code === "timeout" || error?.code === "unreachable");
      if (!isTimeout || this.#lastUnparsedOutput === previousUnparsedOutput) throw error;
      const message = `${error.message}. It sent this, which is not a response:\n  | ${this.#lastUnparsedOutput?.text}`;
      throw new AppError(error.code, message, error.hint);
    }
  }

  /** Throws if `signal` has aborted or the connection has closed. */
  assertOpen(signal: AbortSignal): void {
    signal.throwIfAborted();
    const { aborted, reason } = this.closeSignal;
    if (aborted) throw new ConnectionUnavailableError(reason.message, reason.hint);
  }

  async close(reason: AppError): Promise<void> {
    if (this.#pendingCancellations.size > 0)
      await waitWithTimeout(CANCELLATION_TIMEOUT_MS, this.#waitForCancellations());
    this.onClose(reason);
    await this.transport.close();
  }

  traceTraffic(kind: TrafficEvent["kind"], details: Pick<TrafficEvent, "message" | "relatedRequest" | "status">): void {
    for (const tracer of this.#events.tracers ?? []) tracer({ connection: this, kind, ...details });
  }

  onMessage(message: JsonRpcMessage, relatedRequest?: JsonRpcMessage): void {
    try {
      this.traceTraffic("received", { message, relatedRequest });
      if (message.method === undefined) this.#handleResponse(message);
      else if (message.id === undefined) this.#handleNotification(message.method, message);
      else this.#handleRequest(message, relatedRequest);
    } catch (error) {
      // An error in one message must not stop the processing of later ones.
      this.#events.onLogLine(`(a message was dropped: ${this.redactSecrets(getErrorMessage(error))})`);
    }
  }

  onStatus(status: string, message?: JsonRpcMessage): void {
    this.traceTraffic("status", { message, status });
  }

  onUnparsedOutput(output: string): void {
    const text = this.redactSecrets(output).trim();
    if (!text) return;
    this.#lastUnparsedOutput = { text: truncateText(text, MAX_QUOTED_OUTPUT_LENGTH) };
    this.#events.onLogLine(`(${this.transport.kind === "stdio" ? "stdout, " : ""}not MCP) ${text}`);
  }

  onClose(reason: AppError): void {
    if (this.closeSignal.aborted) return;
    this.#closeController.abort(reason);
    this.#events.onDisconnect(reason);
    this.sdkAdapter?.rejectPendingRequests();
  }

  onSessionExpired(reason: AppError): void {
    this.#events.onDisconnect(reason);
  }

  #handleResponse(response: JsonRpcMessage): void {
    this.onResponse?.();
    const wasAbandoned = this.callTracker.elicitationRouter.markAnswered(String(response.id));
    // A task that the server created after its call was cancelled has no caller, and would run to its end.
    const orphanedTask = wasAbandoned && isObject(response.result) ? findTask(response.result, true) : undefined;
    if (orphanedTask) this.#trackCancellation(this.callTracker.cancelTask(orphanedTask));
    if (!this.sdkAdapter.handleResponse(response)) this.onUnparsedOutput(JSON.stringify(response));
  }

  #handleNotification(method: string, notification: JsonRpcMessage): void {
    const { params } = notification;
    if (isSdkNotification(method, params)) {
      this.sdkAdapter.handleNotification(notification);
      return;
    }
    if (method === "notifications/progress" && this.callTracker.handleProgress(params)) return;
    if (LIST_CHANGED_NOTIFICATION.test(method)) this.#events.onListChanged();
    else this.#events.onNotification(this.redactCredentials(method), redactJson(params, this.redactCredentials));
  }

  #handleRequest(request: JsonRpcMessage, relatedRequest?: JsonRpcMessage): void {
    const pendingCount = this.sdkAdapter.pendingResponseCount + this.#pendingElicitationCount;
    if (pendingCount >= MAX_PENDING_RESPONSE_COUNT || toText(request.id).length > MAX_REQUEST_ID_LENGTH) {
      const message = `server "${this.name}" exceeded the limit of ${MAX_PENDING_RESPONSE_COUNT} requests with unread responses`;
      this.onClose(new AppError("lost", message, getLogHint(this.name)));
      return;
    }
    if (request.method === "elicitation/create") this.#respondToElicitation(request, relatedRequest);
    else this.sdkAdapter.onmessage?.(request as JSONRPCMessage);
  }

  async #respondToElicitation({ id, params }: JsonRpcMessage, relatedRequest?: JsonRpcMessage): Promise<void> {
    this.#pendingElicitationCount++;
    const result = await this.callTracker.handleElicitation(params, relatedRequest);
    this.#pendingElicitationCount--;
    if (result.action === "decline")
      this.#events.onLogLine(`(declined the question: ${this.redactSecrets(toText(params?.message))})`);
    await this.sdkAdapter.send({ jsonrpc: "2.0", id, result } as JSONRPCMessage).catch(() => {});
  }

  async #cancelRequest(request: DirectRequest, { signal, cancelDelayMs }: McpRequestOptions): Promise<void> {
    if (cancelDelayMs) await waitWithTimeout(cancelDelayMs, request.result);
    await waitWithTimeout(CANCEL_NOTIFICATION_TIMEOUT_MS, request.cancel(signal.reason));
  }

  #trackCancellation(cancellation: Promise<void>): void {
    this.#pendingCancellations.add(cancellation);
    cancellation.then(() => this.#pendingCancellations.delete(cancellation));
  }

  /** Loops, because the response to a cancelled request can add the cancellation of a task. */
  async #waitForCancellations(): Promise<void> {
    while (this.#pendingCancellations.size > 0) await Promise.all(this.#pendingCancellations);
  }

  /** Converts the failure of a request to a redacted `AppError` with the correct delivery. Ends an expired session. */
  async #translateError(error: unknown): Promise<AppError> {
    if (error instanceof ConnectionUnavailableError || (error instanceof HttpStatusError && error.status === 401))
      this.onSessionExpired(error);
    else if (/session/i.test(getErrorMessage(error)) && (await this.transport.isSessionExpired?.()))
      this.onSessionExpired(new AppError("lost", `server "${this.name}" lost its session`, "Run the command again."));
    // After a successful handshake, a 4xx other than 429 may come from the tool, so it does not prove "not sent".
    if (error instanceof HttpStatusError && error.code === "unreachable" && error.status !== 429)
      return new AppError("server-error", error.message, "It refused the request. Check the arguments and their size.");
    if (error instanceof AppError) return error;
    if (error instanceof ProtocolError) {
      const hint = redactJson(getUrlElicitationHint(error), this.redactSecrets);
      const data = redactJson(error.data, this.redactSecrets);
      return new ServerError(this.name, error.code, this.redactSecrets(error.message), hint, data);
    }
    const { aborted, reason } = this.closeSignal;
    const message = aborted ? reason.message : `server "${this.name}": ${this.redactSecrets(getErrorMessage(error))}`;
    return new AppError("lost", message, OUTCOME_UNKNOWN_HINT, error);
  }
}
