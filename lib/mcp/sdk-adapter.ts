// Connects the SDK's client, which performs the handshake and reads event streams, to one of our transports.
import {
  isSpecType,
  type JSONRPCMessage,
  ProtocolError,
  type Transport as SdkTransport,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/client";
import { getMeta, isRequest, type JsonRpcMessage, SUBSCRIPTION_ID_META_KEY } from "../protocol/json-rpc.ts";
import { isObject, type JsonObject, toNativeNumbers, toText } from "../util/json/values.ts";
import { HttpStatusError } from "./errors.ts";
import type { Transport } from "./transport/transport.ts";

/** A request that bypasses the SDK's client. */
export interface DirectRequest {
  id: string;
  result: Promise<JsonObject>;
  /** Rejects `result` and notifies the server. Does nothing if the response has arrived. */
  cancel(reason: unknown): Promise<void>;
}

/** Requests whose response arrives only when their stream ends. */
const STREAMING_METHODS = new Set<unknown>(["subscriptions/listen", "events/stream"]);
const SERVER_INFO_META_KEY = "io.modelcontextprotocol/serverInfo";

/** Keeps the valid part of a server's `capabilities`. A server that declares none is assumed to have every list. */
function normalizeCapabilities(capabilities: unknown): JsonObject {
  if (!isObject(capabilities)) return { tools: {}, resources: {}, prompts: {} };
  const declaredEntries = Object.entries(toNativeNumbers(capabilities)).filter(([, details]) => details);
  const validEntries = declaredEntries.map(([name, details]) => {
    const isValid = ([key, value]: [string, unknown]): boolean =>
      isSpecType.ServerCapabilities({ [name]: { [key]: value } });
    return [name, Object.fromEntries(Object.entries(isObject(details) ? details : {}).filter(isValid))];
  });
  return Object.fromEntries(validEntries);
}

function normalizeServerInfo(serverInfo: unknown): JsonObject {
  const { name, version, title } = isObject(serverInfo) ? serverInfo : ({} as JsonObject);
  return { name: toText(name ?? ""), version: toText(version ?? ""), ...(typeof title === "string" && { title }) };
}

function normalizeHandshakeResult(result: JsonObject, request: JsonRpcMessage): JsonObject {
  const { supportedVersions, serverInfo, instructions } = result;
  const commonFields = {
    capabilities: normalizeCapabilities(result.capabilities),
    ...(typeof instructions === "string" && { instructions }),
  };
  if (request.method === "initialize") {
    const isSupported = SUPPORTED_PROTOCOL_VERSIONS.some((revision) => revision === result.protocolVersion);
    const protocolVersion = isSupported ? result.protocolVersion : request.params?.protocolVersion;
    return { ...commonFields, protocolVersion, serverInfo: normalizeServerInfo(serverInfo) };
  }
  const _meta = { [SERVER_INFO_META_KEY]: normalizeServerInfo(getMeta(result)[SERVER_INFO_META_KEY] || serverInfo) };
  return { ...commonFields, supportedVersions, _meta, resultType: "complete", ttlMs: 0, cacheScope: "private" };
}

/** Makes `result` pass the SDK's validation, which rejects or silently drops it even for an unused invalid field. */
function normalizeResult(result: JsonObject, request: JsonRpcMessage | undefined): JsonObject {
  const isHandshake = request?.method === "initialize" || request?.method === "server/discover";
  if (isHandshake) return normalizeHandshakeResult(result, request);
  const nonNullEntries = Object.entries(result).filter(([, value]) => value !== null);
  return { resultType: "complete", ...Object.fromEntries(nonNullEntries) };
}

/**
 * Presents a `Transport` to the SDK, and matches responses to requests. Closing the adapter does not close the
 * transport, so a rejected handshake never restarts the server.
 */
export class SdkTransportAdapter implements SdkTransport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;
  readonly hasPerRequestStream: boolean;
  /** The last error from the transport's `send`, before the SDK wraps or misclassifies it. */
  lastSendError?: unknown;
  /** The number of our responses that have not been written yet. */
  pendingResponseCount = 0;
  /** Called with an event name when the server responds to its poll, or activates its stream. */
  onEventSubscriptionActive?: (eventName: unknown) => void;
  readonly #transport: Transport;
  readonly #onSend: (message: JsonRpcMessage) => void;
  /** The request id of the latest `events/stream`, by event name. */
  readonly #eventStreamIds = new Map<unknown, unknown>();
  /** All requests that await a response, by id. */
  readonly #pendingRequests = new Map<string, JsonRpcMessage>();
  /** The results of the direct requests among them, by id. */
  readonly #directResults = new Map<string, PromiseWithResolvers<JsonObject>>();
  /** The number of messages sent since no request was pending. An error with no id can refer to any of them. */
  #recentMessageCount = 0;
  #nextRequestId: number;
  /** The client's description, which each 2026-07-28 request carries in `_meta`. */
  #clientMeta?: JsonObject;

  constructor(transport: Transport, wantsEvents: boolean, onSend: (message: JsonRpcMessage) => void) {
    // The SDK numbers its requests from 0, and sends further ones after the handshake only for events.
    this.#nextRequestId = wantsEvents ? 2 ** 30 : 1;
    this.#transport = transport;
    this.#onSend = onSend;
    this.hasPerRequestStream = transport.kind === "http";
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {
    this.onclose?.();
  }

  setProtocolVersion(version: string): void {
    this.#transport.setProtocolVersion?.(version);
  }

  send: SdkTransport["send"] = async (sdkMessage, options) => {
    const message = sdkMessage as JsonRpcMessage;
    const { id, method, params } = message;
    this.#onSend(message);
    this.#recentMessageCount++;
    if (isRequest(message) && !STREAMING_METHODS.has(method)) this.#pendingRequests.set(String(id), message);
    if (method === "events/stream") this.#eventStreamIds.set(params?.name, id);
    if (method === "server/discover") this.#clientMeta ??= params?._meta as JsonObject;
    if (!method) this.pendingResponseCount++;
    try {
      await this.#transport.send(message, options);
    } catch (error) {
      // A server that rejects this notification usually works without it.
      if (method === "notifications/initialized" && error instanceof HttpStatusError && !error.challenge) return;
      this.lastSendError = error;
      if (isRequest(message)) this.#pendingRequests.delete(String(id));
      throw error;
    } finally {
      if (!method) this.pendingResponseCount--;
    }
    if (this.hasPerRequestStream) options?.onRequestStreamEnd?.();
  };

  /** Sends a request without the SDK's client, whose validation of results costs a fifth of a daemon's CPU time. */
  sendDirectRequest(method: string, params: JsonObject, headers?: Record<string, string>): DirectRequest {
    const requestId = this.#nextRequestId++;
    const id = String(requestId);
    // A 2026-07-28 request over HTTP is cancelled by closing its stream.
    const streamController = this.#clientMeta && this.hasPerRequestStream ? new AbortController() : undefined;
    const result = Promise.withResolvers<JsonObject>();
    this.#directResults.set(id, result);
    const request = { method, params: this.#addClientMeta(params), jsonrpc: "2.0", id: requestId } as const;
    this.send(request, { headers, requestSignal: streamController?.signal }).catch((error) => {
      this.#directResults.delete(id);
      result.reject(error);
    });

    const cancel = async (reason: unknown): Promise<void> => {
      if (!this.#directResults.delete(id)) return;
      this.#pendingRequests.delete(id);
      result.reject(reason);
      if (streamController) return streamController.abort();
      const cancelParams = this.#addClientMeta({ requestId, reason: String(reason) });
      await this.send({ jsonrpc: "2.0", method: "notifications/cancelled", params: cancelParams });
    };
    return { id, result: result.promise, cancel };
  }

  rejectPendingRequests(): void {
    this.onclose?.();
    for (const { reject } of this.#directResults.values()) reject(new Error("the connection was closed"));
    this.#directResults.clear();
  }

  handleNotification(notification: JsonRpcMessage): void {
    if (notification.method === "notifications/events/active") {
      const streamId = getMeta(notification.params)[SUBSCRIPTION_ID_META_KEY];
      for (const [eventName, id] of this.#eventStreamIds)
        if (id === streamId) this.onEventSubscriptionActive?.(eventName);
    }
    this.onmessage?.(notification as JSONRPCMessage);
  }

  /** Settles the request of `response`. Returns false for an error with no id that could refer to several messages. */
  handleResponse(response: JsonRpcMessage): boolean {
    const { result, error } = response;
    const soleRequest = this.#recentMessageCount === 1 ? this.#pendingRequests.values().next().value : undefined;
    const requestId = response.id ?? soleRequest?.id;
    if (requestId === undefined) return false;
    const id = String(requestId);
    const request = this.#pendingRequests.get(id);
    if (this.#pendingRequests.delete(id) && this.#pendingRequests.size === 0) this.#recentMessageCount = 0;
    if (request?.method === "events/poll" && result) this.onEventSubscriptionActive?.(request.params?.name);

    const directResult = this.#directResults.get(id);
    if (!directResult) {
      const payload = isObject(result) ? { result: normalizeResult(result, request) } : { error };
      this.onmessage?.({ jsonrpc: "2.0", id: request?.id ?? requestId, ...payload } as JSONRPCMessage);
      return true;
    }
    this.#directResults.delete(id);
    if (error) directResult.reject(new ProtocolError(error.code, error.message, error.data));
    else directResult.resolve(result as JsonObject);
    return true;
  }

  #addClientMeta(params: JsonObject): JsonObject {
    return this.#clientMeta ? { ...params, _meta: { ...this.#clientMeta, ...getMeta(params) } } : params;
  }
}
