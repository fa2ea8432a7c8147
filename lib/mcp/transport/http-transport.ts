import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { resolveSecretCommands } from "../../config/resolve/secret-commands.ts";
import { createCredentialRedactor, createRedactor, type RedactText, redactUrl } from "../../config/secrets/redactor.ts";
import { isRequest, isResponseTo, type JsonRpcMessage, METHOD_NOT_FOUND } from "../../protocol/json-rpc.ts";
import { raceWithAbort } from "../../util/async/abort.ts";
import { SingleFlight } from "../../util/async/single-flight.ts";
import { AppError, canResend, type Delivery, OUTCOME_UNKNOWN_HINT } from "../../util/errors.ts";
import { MAX_PROTOCOL_MESSAGE_BYTES, readBoundedBytes } from "../../util/io/lines.ts";
import { createFetch, diagnoseFetchError, type Fetch, PROXY_LOGIN_HINT } from "../../util/net/fetch.ts";
import type { ChildRegistry } from "../../util/process/process-tree.ts";
import { truncateText } from "../../util/text/truncate.ts";
import {
  ConnectionUnavailableError,
  createLoginChangedError,
  createMessageTooLargeError,
  HeaderMismatchError,
  HttpStatusError,
} from "../errors.ts";
import { type AuthChallenge, formatLoginCommand, parseChallenge } from "../oauth/challenge.ts";
import type { TokenProvider } from "../oauth/token-provider.ts";
import { CookieStore } from "./cookies.ts";
import { type EventHandler, EventStreamParser, type StreamPosition } from "./event-stream.ts";
import { parseMessages } from "./message-parser.ts";
import type { TransportEvents } from "./transport.ts";

export interface HttpOptions {
  tokenProvider?: TokenProvider;
  /** Registers the processes of `${cmd:…}`. Without it, those commands are not rerun after a 401. */
  children?: ChildRegistry;
}

interface HttpRequest {
  method: "GET" | "POST" | "DELETE";
  /** The default is the entry's `url`. */
  url?: string;
  /** By lower-case name. These override the entry's `headers`. */
  headers: Record<string, string>;
  message?: JsonRpcMessage;
  signal: AbortSignal;
}

const MAX_REDIRECT_COUNT = 5;
const MAX_INSPECTED_BODY_BYTES = 65_536;
const MAX_QUOTED_BODY_LENGTH = 300;
const HEADER_MISMATCH = -32020;
const INVALID_PARAMS = -32602;
/** The statuses with which servers reject an unknown session. */
const EXPIRED_SESSION_STATUSES = new Set([400, 401, 403, 404, 410]);
const SESSION_CHECK_TIMEOUT_MS = 5000;
/** Replaces a body that could not be read to its end. It is recognized by identity. */
const UNREADABLE_BODY = Buffer.alloc(0);

export function isEventStream(response: Response): boolean {
  return /^text\/event-stream/i.test(response.headers.get("content-type") ?? "");
}

/** Finds the response to `request` in a complete body, which may be JSON or events regardless of its content type. */
export function findResponseInBody(body: Buffer, request: JsonRpcMessage): JsonRpcMessage | undefined {
  const messages = parseMessages(body) ?? [];
  if (messages.length === 0) {
    const parser = new EventStreamParser((data) => messages.push(...(parseMessages(data) ?? [])));
    parser.push(body);
    parser.push(Buffer.from("\n\n"));
  }
  return messages.find((message) => isResponseTo(request, message));
}

function isAuthFailure({ status }: Response): boolean {
  return status === 401 || status === 403;
}

/** Whether `request` only completes earlier work of its session, and so may still be sent after a login change. */
function isFollowUp({ method, message }: HttpRequest): boolean {
  return method === "DELETE" || (message !== undefined && !isRequest(message));
}

/** Returns what an unsuccessful response, with its `status` and `body`, proves about `message`. */
function getDelivery(status: number, body: Buffer, message?: JsonRpcMessage): Delivery {
  const isToolCall = message?.method === "tools/call";
  if (isToolCall && findResponseInBody(body, message)) return "answered";
  // The body may have contained the response.
  if (isToolCall && body === UNREADABLE_BODY) return "unknown";
  // A 5xx can follow the handler's execution, and timeout middleware sends 408 while the handler is running.
  if (status >= 500 || status === 408) return "unknown";
  // A redirect other than 307 or 308 can point to the result of a call that ran.
  if (isToolCall && status < 400 && status !== 307 && status !== 308) return "unknown";
  return "not-sent";
}

/** The base of both HTTP transports. It sends a server's headers, cookies and credentials, and only to its origin. */
export abstract class HttpTransport {
  /** Replaced when its `${cmd:…}` values are renewed. */
  protected server: RemoteServer;
  /** The subject of error messages: `server "name" at URL`. */
  protected readonly label: string;
  protected readonly events: TransportEvents;
  /** The protocol version and the session id, which every request includes. */
  protected readonly sessionHeaders: Record<string, string> = {};
  /** The key of `sessionHeaders` whose presence shows that there is a session. */
  protected abstract readonly sessionHeaderName: string;
  protected abstract readonly postHeaders: Record<string, string>;
  /** The default is the entry's `url`. */
  protected postUrl?: string;
  protected readonly closeController = new AbortController();
  readonly redactSecrets: RedactText;
  readonly redactCredentials: RedactText;
  readonly #fetch: Fetch;
  readonly #tokenProvider?: TokenProvider;
  readonly #children?: ChildRegistry;
  readonly #cookies = new CookieStore();
  readonly #bufferedBodies = new WeakMap<Response, Promise<Buffer>>();
  readonly #secretRenewal = new SingleFlight<void>();

  constructor(server: RemoteServer, events: TransportEvents, { tokenProvider, children }: HttpOptions) {
    this.events = events;
    this.server = server;
    this.label = `server "${server.name}" at ${server.displayTarget}`;
    this.#fetch = createFetch(server.env);
    this.#tokenProvider = tokenProvider;
    this.#children = children;
    const redactEntrySecrets = createRedactor(server.secrets);
    const redactEntryCredentials = createCredentialRedactor(server.credentials);
    const redactSession: RedactText = (text) => this.#cookies.redactValues(tokenProvider?.redactTokens(text) ?? text);
    this.redactSecrets = (text) => redactEntrySecrets(redactSession(text));
    this.redactCredentials = (text) => redactEntryCredentials(redactSession(text));
  }

  /** Whether the login has changed, which ends the session. */
  get hasLoginChanged(): boolean {
    return this.#tokenProvider?.hasLoginChanged ?? false;
  }

  setProtocolVersion(version: string): void {
    this.sessionHeaders["mcp-protocol-version"] = version;
  }

  /** Checks the session with `tools/list`, because some servers reject `ping` even in a valid session. */
  async isSessionExpired(): Promise<boolean> {
    if (!this.sessionHeaders[this.sessionHeaderName]) return false;
    const message: JsonRpcMessage = { jsonrpc: "2.0", id: "session-check", method: "tools/list" };
    const response = await this.post(message, AbortSignal.timeout(SESSION_CHECK_TIMEOUT_MS)).catch(() => undefined);
    if (!response) return false;
    const body = await this.getBufferedBody(response);
    // An acknowledgement or a rate limit can name a session that is valid.
    if (response.status === 429 || (response.ok && !body.includes('"error"'))) return false;
    const rpcResponse = findResponseInBody(body, message);
    // Only a handler, which runs in a valid session, returns a result or this error.
    if (rpcResponse && [undefined, METHOD_NOT_FOUND].includes(rpcResponse.error?.code)) return false;
    const namesSession = /session(?!-check)/i.test(body.toString());
    return (
      namesSession || (EXPIRED_SESSION_STATUSES.has(response.status) && rpcResponse?.error?.code !== INVALID_PARAMS)
    );
  }

  async close(): Promise<void> {
    this.closeController.abort();
    await this.#secretRenewal.pendingResult?.catch(() => {});
    await this.#tokenProvider?.waitForRenewals();
  }

  protected post(message: JsonRpcMessage, signal: AbortSignal, extraHeaders?: object): Promise<Response> {
    const headers = { ...this.postHeaders, ...this.sessionHeaders, ...extraHeaders };
    return this.sendRequest({ method: "POST", url: this.postUrl, headers, message, signal });
  }

  /** Sends `request`. After a 401, reruns the entry's `${cmd:…}` commands, and resends if their output changed. */
  protected async sendRequest(request: HttpRequest): Promise<Response> {
    const { server } = this;
    const response = await this.#sendWithToken(request);
    if (response.status !== 401 || !server.commands || isFollowUp(request)) return response;
    const isResendable = await this.#canResendAfter(response, request);
    // If the call has a response, the new secret is only for the next call, so a failure to get it is ignored.
    await raceWithAbort(this.#renewSecrets(server), request.signal).catch((error) => {
      if (isResendable) throw error;
    });
    return isResendable && server.key !== this.server.key ? this.#sendWithToken(request) : response;
  }

  /** Throws a `lost` error if the connection closes early, or if the body exceeds the limit. */
  protected async readBody(response: Response): Promise<Buffer> {
    const body = await readBoundedBytes(response.body, MAX_PROTOCOL_MESSAGE_BYTES).catch((error) => {
      const message = `server "${this.server.name}" closed the connection before the end of its response`;
      throw new AppError("lost", message, OUTCOME_UNKNOWN_HINT, error);
    });
    if (!body) throw createMessageTooLargeError(this.server.name);
    return body;
  }

  /** Returns the body of `response`, which is read only once, or `UNREADABLE_BODY`. */
  protected getBufferedBody(response: Response): Promise<Buffer> {
    return this.#bufferedBodies.getOrInsertComputed(response, () =>
      this.readBody(response).catch(() => UNREADABLE_BODY),
    );
  }

  /** Calls `onEvent` for each event until the stream ends or fails. Throws only if an event exceeds the limit. */
  protected async readEventStream(response: Response, position: StreamPosition, onEvent: EventHandler): Promise<void> {
    const parser = new EventStreamParser(onEvent, position);
    const isOverLimit = (): boolean => parser.pendingBytes > MAX_PROTOCOL_MESSAGE_BYTES;
    try {
      for await (const chunk of response.body ?? []) {
        parser.push(Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length));
        if (isOverLimit()) break;
      }
      if (!isOverLimit()) parser.end();
    } catch {
      // The caller resumes a failed stream in the same way as one that ended.
    }
    if (isOverLimit()) throw createMessageTooLargeError(this.server.name);
  }

  /**
   * Returns the JSON-RPC response to `request` in the body of an unsuccessful `response`, or throws. The error is a
   * `ConnectionUnavailableError` only if `isSessionExpired` confirms that the server has discarded the session.
   */
  protected async parseErrorResponse(request: JsonRpcMessage, response: Response): Promise<JsonRpcMessage> {
    const { status } = response;
    const error = await this.createStatusError(response, request);
    const rpcResponse = findResponseInBody(await this.getBufferedBody(response), request);
    if (rpcResponse && error.delivery === "answered") {
      if (status === 400 && rpcResponse.error?.code === HEADER_MISMATCH)
        throw new HeaderMismatchError(this.server.name, HEADER_MISMATCH, this.redactSecrets(rpcResponse.error.message));
      if (rpcResponse.error && isAuthFailure(response)) throw new AppError("server-error", error.message, error.hint);
      return rpcResponse;
    }
    if (isRequest(request) && EXPIRED_SESSION_STATUSES.has(status) && (await this.isSessionExpired()))
      throw new ConnectionUnavailableError(error.message, error.hint, error);
    if (rpcResponse && !isAuthFailure(response)) return rpcResponse;
    throw error;
  }

  /** Creates the error for an unsuccessful `response` to `sentMessage`. Its code follows from its delivery. */
  protected async createStatusError(response: Response, sentMessage?: JsonRpcMessage): Promise<HttpStatusError> {
    const { status } = response;
    const body = await this.getBufferedBody(response);
    const bodyText = this.redactSecrets(body.toString("utf8", 0, MAX_INSPECTED_BODY_BYTES));
    const quote = truncateText(bodyText.replace(/\s+/g, " ").trim(), MAX_QUOTED_BODY_LENGTH);
    const message = `${this.label} answered HTTP ${status}${quote ? `: ${quote}` : ""}`;
    const challenge = isAuthFailure(response) ? parseChallenge(response) : undefined;
    const hint = challenge ? this.#getLoginHint(challenge) : "Check the URL, its trailing slash included.";
    const delivery = getDelivery(status, body, sentMessage);
    if (delivery === "answered") return new HttpStatusError("server-error", status, message, hint);
    if (delivery === "unknown") return new HttpStatusError("lost", status, message, OUTCOME_UNKNOWN_HINT);
    if (challenge) return new HttpStatusError("login-needed", status, message, hint, challenge);
    if (status === 407) {
      const proxyMessage = `the proxy for server "${this.server.name}" answered HTTP 407`;
      return new HttpStatusError("unreachable", status, proxyMessage, PROXY_LOGIN_HINT);
    }
    return new HttpStatusError("unreachable", status, message, status === 429 ? "Wait, then run again." : hint);
  }

  /** Whether `request` can be resent, with new credentials or to a new URL, after an unsuccessful `response`. */
  async #canResendAfter(response: Response, request: HttpRequest): Promise<boolean> {
    return canResend(await this.createStatusError(response, request.message), { afterRecovery: true });
  }

  /** Reruns the `${cmd:…}` commands once for all requests that were sent with `rejectedServer`. */
  async #renewSecrets(rejectedServer: RemoteServer): Promise<void> {
    const children = this.#children;
    if (!children || rejectedServer !== this.server) return this.#secretRenewal.pendingResult;
    await this.#secretRenewal.run(async () => {
      const { signal } = this.closeController;
      this.server = await resolveSecretCommands(rejectedServer, { children, signal, renew: true });
    });
  }

  /** Sends `request` with the current OAuth token. After a 401 or 403, resends it if a new token can be obtained. */
  async #sendWithToken(request: HttpRequest): Promise<Response> {
    const tokenProvider = this.#tokenProvider;
    if (!tokenProvider || (isFollowUp(request) && this.hasLoginChanged))
      return this.#sendFollowingRedirects(request, tokenProvider?.lastToken);
    const token = await tokenProvider.getToken(request.signal);
    this.#assertLoginUnchanged();
    let response = await this.#sendFollowingRedirects(request, token);
    if (!isAuthFailure(response)) return response;
    if (await this.#canResendAfter(response, request)) {
      const newToken = await tokenProvider.renewAfterChallenge(response, token, request.signal);
      this.#assertLoginUnchanged();
      if (newToken) response = await this.#sendFollowingRedirects(request, newToken);
    } else {
      // The new token is only for the next call.
      await tokenProvider.renewAfterChallenge(response, token, request.signal).catch(() => {});
    }
    if (isAuthFailure(response)) tokenProvider.recordChallenge(response);
    return response;
  }

  #assertLoginUnchanged(): void {
    if (this.hasLoginChanged) throw createLoginChangedError(this.server.name);
  }

  /** Follows only redirects that preserve both the origin and the request body. */
  async #sendFollowingRedirects(request: HttpRequest, token?: string): Promise<Response> {
    const { origin } = new URL(this.server.url);
    let url = new URL(request.url ?? this.server.url);
    for (let redirectCount = 0; ; redirectCount++) {
      if (url.origin !== origin) throw this.#createRedirectError(url.href, "not-sent");
      const response = await this.#sendOnce(url, request, token);
      const location = response.headers.get("location");
      if (response.status < 300 || response.status > 399 || !location) return response;
      const error = await this.createStatusError(response, request.message);
      if (error.delivery === "answered") return response;
      const nextUrl = URL.parse(location, url.href);
      const preservesBody = response.status === 307 || response.status === 308 || request.method === "GET";
      if (!nextUrl || !preservesBody || !canResend(error) || redirectCount === MAX_REDIRECT_COUNT)
        throw this.#createRedirectError(nextUrl?.href ?? location, error.delivery);
      url = nextUrl;
    }
  }

  async #sendOnce(url: URL, request: HttpRequest, token?: string): Promise<Response> {
    const { method, message, signal } = request;
    const cookie = this.#cookies.getCookieHeader(url, this.server.headers.cookie);
    const headers = {
      // Proxies report wrong lengths for compressed responses, and buffer compressed streams.
      "accept-encoding": "identity",
      ...this.server.headers,
      ...(token && { authorization: `Bearer ${token}` }),
      ...(cookie && { cookie }),
      ...request.headers,
    };
    try {
      const body = message && JSON.stringify(message);
      const response = await this.#fetch(url, { method, signal, headers, body, redirect: "manual" });
      this.events.onStatus(`HTTP ${response.status} for ${method} ${this.server.displayTarget}`, message);
      await this.#cookies.storeCookies(url, response.headers.getSetCookie());
      return response;
    } catch (error) {
      if (error instanceof AppError || signal.aborted) throw error;
      throw this.#createNetworkError(error, url);
    }
  }

  #createNetworkError(cause: unknown, url: URL): AppError {
    const diagnosis = diagnoseFetchError(cause, url, this.server.env);
    const message = `${this.label}: ${this.redactSecrets(diagnosis.reason)}`;
    if (!diagnosis.unsent) return new AppError("lost", message, OUTCOME_UNKNOWN_HINT, cause);
    const hint = diagnosis.hint ?? "Check that it is running, and that the URL is right.";
    return new ConnectionUnavailableError(`cannot reach ${message}`, hint, cause);
  }

  #createRedirectError(location: string, delivery: Delivery): AppError {
    const message = `server "${this.server.name}" points to another address, ${this.redactSecrets(redactUrl(location))}`;
    if (delivery === "unknown") return new AppError("lost", message, OUTCOME_UNKNOWN_HINT);
    return new AppError("unreachable", message, 'It was not followed. If you trust it, make it the entry\'s "url".');
  }

  #getLoginHint({ needed: requiredScope }: AuthChallenge): string {
    const { unsetVariables, headers, oauth } = this.server;
    const hasToken = Boolean(this.#tokenProvider?.lastToken);
    if (unsetVariables[0] && !hasToken)
      return `${unsetVariables[0]} is not set, so its header was omitted. Export it and run again.`;
    if (headers.authorization) return "The entry's credentials were not accepted. Check them.";
    if (oauth.grant === "client_credentials") return "The client's token was not accepted. Check its permissions.";
    const command = formatLoginCommand(this.server);
    if (requiredScope) return `It needs the scopes "${requiredScope}". To grant them: ${command}`;
    if (hasToken) return `The login was not accepted. Log in again: ${command}`;
    if (Object.keys(headers).length > 0) return `Check the headers that it was sent, or log in: ${command}`;
    return `Log in: ${command}`;
  }
}
