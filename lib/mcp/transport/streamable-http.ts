import { isRequest, isResponseTo, type JsonRpcMessage, type RequestId } from "../../protocol/json-rpc.ts";
import { onAbort, sleepUntilAborted, waitWithTimeout } from "../../util/async/abort.ts";
import { Backoff } from "../../util/async/backoff.ts";
import { AppError, OUTCOME_UNKNOWN_HINT, toAppError } from "../../util/errors.ts";
import { HttpStatusError } from "../errors.ts";
import type { StreamPosition } from "./event-stream.ts";
import { findResponseInBody, HttpTransport, isEventStream } from "./http-transport.ts";
import { dispatchMessages } from "./message-parser.ts";
import { getStandardHeaders } from "./mirrored-headers.ts";
import type { SendOptions, Transport } from "./transport.ts";

const EVENT_STREAM_START = /^\s*(:|event:|data:|id:)/;
const DEFAULT_RESUME_DELAY_MS = 250;
const MIN_RESUME_DELAY_MS = 50;
const MAX_RECONNECT_DELAY_MS = 30_000;
/** The time that a stream may stay open after its response. Without a limit, each call would hold a socket. */
const STREAM_CLOSE_TIMEOUT_MS = 1000;
/** Limits the wait for the notification stream. Some servers send no headers before their first event. */
const STREAM_OPEN_TIMEOUT_MS = 1000;
const DELETE_SESSION_TIMEOUT_MS = 1000;

function isTransientStatus(status: number): boolean {
  return status >= 500 || status === 408 || status === 409 || status === 429;
}

/** Streamable HTTP. Revisions up to 2025-11-25 have sessions and a GET stream, and 2026-07-28 has neither. */
export class StreamableHttpTransport extends HttpTransport implements Transport {
  readonly kind = "http";
  protected readonly sessionHeaderName = "mcp-session-id";
  // The order of the types matters to servers that read only the first.
  protected readonly postHeaders = {
    accept: "text/event-stream, application/json",
    "content-type": "application/json",
  };
  /** The controller of each pending POST, by request id, to close the stream of a cancelled request. */
  readonly #pendingPosts = new Map<RequestId | symbol, AbortController>();
  #isNotificationStreamOpen = false;
  #notificationStreamOpening?: Promise<void>;

  get isMonitored(): boolean {
    return this.#isNotificationStreamOpen && !this.hasLoginChanged;
  }

  async start(): Promise<void> {}

  /** For a request, resolves after its response, and rejects as soon as it is certain that none will arrive. */
  async send(message: JsonRpcMessage, { headers, requestSignal }: SendOptions = {}): Promise<void> {
    const key = isRequest(message) ? (message.id as RequestId) : Symbol();
    const controller = new AbortController();
    const removeAbortListener = requestSignal && onAbort(requestSignal, () => controller.abort());
    this.#pendingPosts.set(key, controller);
    try {
      await this.#postMessage(message, { ...getStandardHeaders(message), ...headers }, controller);
    } finally {
      removeAbortListener?.();
      this.#pendingPosts.delete(key);
      if (message.method === "notifications/cancelled")
        this.#pendingPosts.get(message.params?.requestId as RequestId)?.abort();
    }
  }

  openNotificationStream(): Promise<void> {
    const opened = Promise.withResolvers<void>();
    this.#readNotifications(opened.resolve)
      .catch((error) => {
        if (!this.closeController.signal.aborted) this.events.onSessionExpired(toAppError(error));
      })
      .finally(opened.resolve);
    this.#notificationStreamOpening = waitWithTimeout(STREAM_OPEN_TIMEOUT_MS, opened.promise);
    return this.#notificationStreamOpening;
  }

  override async close(): Promise<void> {
    if (this.closeController.signal.aborted) return;
    this.closeController.abort();
    for (const controller of this.#pendingPosts.values()) controller.abort();
    if (this.sessionHeaders["mcp-session-id"]) {
      const signal = AbortSignal.timeout(DELETE_SESSION_TIMEOUT_MS);
      await this.sendRequest({ method: "DELETE", headers: this.sessionHeaders, signal })
        .then((response) => response.body?.cancel())
        .catch(() => {});
    }
    await super.close();
  }

  async #postMessage(message: JsonRpcMessage, headers: object, controller: AbortController): Promise<void> {
    const response = await this.post(message, controller.signal, headers);
    if (!response.ok) return this.#handleErrorStatus(message, response);
    const sessionId = response.headers.get("mcp-session-id");
    if (sessionId && message.method === "initialize") this.sessionHeaders["mcp-session-id"] = sessionId;
    if (!isRequest(message)) return response.body?.cancel();
    if (!isEventStream(response)) return this.#readJsonResponse(message, response);
    // Streams of 2026-07-28 cannot be resumed.
    return this.#readStreamedResponse(message, response, controller, !("mcp-method" in headers));
  }

  async #handleErrorStatus(request: JsonRpcMessage, response: Response): Promise<void> {
    const rpcResponse = await this.parseErrorResponse(request, response);
    // A request that has a response is never resent, but the next request may need a new session.
    if (response.status === 404 && (await this.isSessionExpired()))
      this.events.onSessionExpired(await this.createStatusError(response));
    this.events.onMessage(rpcResponse, request);
  }

  /** Dispatches the messages in `bytes`, and returns whether one is the response to `request`. */
  #dispatchBody(bytes: Buffer, request: JsonRpcMessage): boolean {
    return dispatchMessages(this.events, bytes, request).some((message) => isResponseTo(request, message));
  }

  async #readJsonResponse(request: JsonRpcMessage, response: Response): Promise<void> {
    const body = await this.readBody(response);
    const isMislabelledStream = EVENT_STREAM_START.test(body.toString("latin1", 0, 20));
    const streamedResponse = isMislabelledStream ? findResponseInBody(body, request) : undefined;
    if (streamedResponse) return this.events.onMessage(streamedResponse, request);
    if (this.#dispatchBody(body, request)) return;
    if (response.status === 202) {
      // Some servers only acknowledge a request here, and respond on the notification stream.
      await this.#notificationStreamOpening;
      if (this.#isNotificationStreamOpen) return;
    }
    const contentType = response.headers.get("content-type") ?? `HTTP ${response.status}`;
    const message = `${this.label} sent no MCP response (${contentType})`;
    throw new HttpStatusError("lost", response.status, message, OUTCOME_UNKNOWN_HINT);
  }

  /** Resuming a stream requests its remaining events. It does not resend `request`. */
  async #readStreamedResponse(
    request: JsonRpcMessage,
    initialResponse: Response,
    controller: AbortController,
    isResumable: boolean,
  ): Promise<void> {
    const { signal } = controller;
    const position: StreamPosition = {};
    let closeTimer: ReturnType<typeof setTimeout> | undefined;
    const onEvent = (data: Buffer): void => {
      if (this.#dispatchBody(data, request))
        closeTimer ??= setTimeout(() => controller.abort(), STREAM_CLOSE_TIMEOUT_MS);
    };
    let response = initialResponse;
    while (response.ok && isEventStream(response)) {
      await this.readEventStream(response, position, onEvent);
      const hasResponse = closeTimer !== undefined;
      clearTimeout(closeTimer);
      if (hasResponse || signal.aborted) return;
      if (!isResumable || !position.lastEventId) break;
      await sleepUntilAborted(Math.max(position.retryMs ?? DEFAULT_RESUME_DELAY_MS, MIN_RESUME_DELAY_MS), signal);
      response = await this.#requestStream(position, signal).catch(() => Response.error());
    }
    throw new AppError("lost", `${this.label} ended the stream without a response`, OUTCOME_UNKNOWN_HINT);
  }

  #requestStream({ lastEventId }: StreamPosition, signal: AbortSignal): Promise<Response> {
    const headers: Record<string, string> = { accept: "text/event-stream", ...this.sessionHeaders };
    if (lastEventId) headers["last-event-id"] = lastEventId;
    return this.sendRequest({ method: "GET", headers, signal });
  }

  /** Keeps the GET stream open until the transport closes. Returns at once if the server has no such stream. */
  async #readNotifications(onFirstAttempt: () => void): Promise<void> {
    const { signal } = this.closeController;
    const position: StreamPosition = {};
    const backoff = new Backoff(100, MAX_RECONNECT_DELAY_MS, MAX_RECONNECT_DELAY_MS);
    let wasEverOpen = false;
    while (!signal.aborted) {
      const response = await this.#requestStream(position, signal);
      if (response.ok && isEventStream(response)) {
        wasEverOpen = true;
        this.#isNotificationStreamOpen = true;
        onFirstAttempt();
        await this.readEventStream(response, position, (data) => {
          backoff.reset();
          dispatchMessages(this.events, data);
        });
        this.#isNotificationStreamOpen = false;
      } else {
        const error = await this.createStatusError(response);
        if (!isTransientStatus(response.status)) {
          if (wasEverOpen) throw error;
          return;
        }
        onFirstAttempt();
      }
      // A server that sets `retry` closes the stream by design, so its backoff is capped at one second.
      const { retryMs } = position;
      const backoffMs = backoff.getNextDelayMs();
      await sleepUntilAborted(retryMs === undefined ? backoffMs : Math.max(retryMs, Math.min(1000, backoffMs)), signal);
    }
  }
}
