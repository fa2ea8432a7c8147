import type { RequestCallbacks } from "../protocol/api.ts";
import {
  getMeta,
  type JsonRpcMessage,
  LATEST_LEGACY_REVISION,
  MODERN_REVISION,
  type RequestId,
  SUBSCRIPTION_ID_META_KEY,
} from "../protocol/json-rpc.ts";
import { onAbort, waitForAbort } from "../util/async/abort.ts";
import { createInterruptedError } from "../util/errors.ts";
import { isObject, type JsonObject } from "../util/json/values.ts";
import { PUSH_CAPABILITY, PUSH_INSTRUCTIONS } from "./channel-push.ts";
import { createElicitationCallbacks } from "./elicitation.ts";
import { createMethodNotFoundError, GatewayRpcError, INVALID_PARAMS, toRpcError } from "./errors.ts";
import type { Gateway } from "./gateway.ts";
import type { SuspendableHandler } from "./pending-inputs.ts";
import {
  convertResult,
  GATEWAY_LEGACY_REVISIONS,
  GATEWAY_SERVER_INFO,
  type OutgoingMessage,
  RESERVED_META_PREFIX,
} from "./revisions.ts";

export type SendMessage = (message: OutgoingMessage) => void;

export interface GatewaySessionOptions {
  /** Sends a message that belongs to no request. */
  sendNotification: SendMessage;
  /** Whether the session ends after one request, so that it cannot keep an approval. */
  isSingleRequest?: boolean;
  /** Enables `claude/channel`. Called once the client is initialized, with a signal that aborts when the session ends. */
  startPush?(send: SendMessage, signal: AbortSignal): void;
}

interface ClientRequest {
  id: RequestId;
  method: string;
  params: JsonObject;
  signal: AbortSignal;
  /** Sends on the request's own stream. */
  send: SendMessage;
  /** The request's own HTTP response, which the client can close without ending its session. */
  stream?: { readonly closeSignal: AbortSignal };
}

const RESOURCE_UPDATED = "notifications/resources/updated";
const REVISION_META_KEY = `${RESERVED_META_PREFIX}protocolVersion`;
const CAPABILITIES_META_KEY = `${RESERVED_META_PREFIX}clientCapabilities`;
const CLIENT_INFO_META_KEY = `${RESERVED_META_PREFIX}clientInfo`;
const UNSUPPORTED_PROTOCOL_VERSION = -32022;
const MAX_CLIENT_NAME_LENGTH = 100;

/** Returns the `_meta` keys that are forwarded to the server. The others describe only the hop to the gateway. */
function getForwardedMeta(meta: JsonObject): JsonObject | undefined {
  const entries = Object.entries(meta).filter(
    ([key]) => key !== "progressToken" && !key.startsWith(RESERVED_META_PREFIX),
  );
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function getClientName(clientInfo: unknown): string | undefined {
  if (!isObject(clientInfo) || typeof clientInfo.name !== "string") return undefined;
  return clientInfo.name.slice(0, MAX_CLIENT_NAME_LENGTH).toWellFormed();
}

/** Returns the revision in a request's `_meta`. Every request of revision 2026-07-28 has one. */
export function getRequestRevision({ params }: Pick<JsonRpcMessage, "params">): unknown {
  return getMeta(params)[REVISION_META_KEY];
}

/** Returns the error for a request whose `_meta` is not valid for revision 2026-07-28. */
export function validateEnvelope({ params }: Pick<JsonRpcMessage, "params">): GatewayRpcError | undefined {
  const { [REVISION_META_KEY]: requested, [CAPABILITIES_META_KEY]: capabilities } = getMeta(params);
  if (typeof requested === "string" && requested !== MODERN_REVISION) {
    const data = { supported: [MODERN_REVISION], requested };
    return new GatewayRpcError(UNSUPPORTED_PROTOCOL_VERSION, `Unsupported protocol version: ${requested}`, data);
  }
  if (requested === MODERN_REVISION && isObject(capabilities)) return undefined;
  return new GatewayRpcError(INVALID_PARAMS, `_meta needs ${REVISION_META_KEY} and ${CAPABILITIES_META_KEY}`);
}

/**
 * The protocol state of one client, in any revision. It replaces the SDK's `Server`, which validates each message
 * against several schemas, and does not expose the resources that a 2026-07-28 client subscribes to.
 */
export class GatewaySession {
  readonly #gateway: Gateway;
  readonly #options: GatewaySessionOptions;
  readonly #id = crypto.randomUUID();
  /** By the JSON of the request's id, since an id above 2^53 is parsed to an object. */
  readonly #activeRequests = new Map<string, AbortController>();
  /** A legacy client's subscriptions, by URI. The empty key is its subscription to list changes. */
  readonly #subscriptions = new Map<string, AbortController>();
  #pushController?: AbortController;
  readonly #pendingElicitations = new Map<unknown, (response: JsonObject) => void>();
  /** The values from a legacy client's `initialize` request. */
  #legacyClient: { revision: string; capabilities?: unknown; name?: string } = { revision: LATEST_LEGACY_REVISION };

  constructor(gateway: Gateway, options: GatewaySessionOptions) {
    this.#gateway = gateway;
    this.#options = options;
  }

  /** For a request, resolves when its response has been sent or it has been cancelled. */
  async handleMessage(message: JsonRpcMessage, send: SendMessage, stream?: ClientRequest["stream"]): Promise<void> {
    const { id, method, result } = message;
    const params = isObject(message.params) ? message.params : {};
    if (!method) return this.#pendingElicitations.get(id)?.(isObject(result) ? result : { action: "cancel" });
    if (id === undefined || id === null) return this.#handleNotification(method, params);
    const controller = new AbortController();
    const { signal } = controller;
    const requestKey = JSON.stringify(id);
    this.#activeRequests.set(requestKey, controller);
    try {
      const result = await this.#handleRequest({ id, method, params, signal, send, stream });
      if (!signal.aborted) send({ id, result });
    } catch (error) {
      if (!signal.aborted) send({ id, error: toRpcError(error) });
    }
    if (this.#activeRequests.get(requestKey) === controller) this.#activeRequests.delete(requestKey);
  }

  close(): void {
    this.#pushController?.abort(createInterruptedError());
    for (const controller of [...this.#activeRequests.values(), ...this.#subscriptions.values()])
      controller.abort(createInterruptedError());
  }

  #handleNotification(method: string, params: JsonObject): void {
    if (method === "notifications/cancelled")
      this.#activeRequests.get(JSON.stringify(params.requestId))?.abort(createInterruptedError());
    if (method === "notifications/initialized" && !this.#pushController) {
      this.#pushController = new AbortController();
      this.#options.startPush?.(this.#options.sendNotification, this.#pushController.signal);
    }
  }

  async #handleRequest(request: ClientRequest): Promise<JsonObject> {
    const { method, params } = request;
    if (getRequestRevision(request) === undefined) {
      if (method === "initialize") return this.#initializeSession(params);
      if (method === "ping") return {};
      if (method === "resources/subscribe" || method === "resources/unsubscribe") return this.#setSubscription(request);
      return this.#forwardRequest(request, this.#legacyClient.revision);
    }
    // Claude Code registers no channel for a server of revision 2026-07-28. This makes a client fall back to `initialize`.
    if (this.#options.startPush) throw createMethodNotFoundError(method);
    const envelopeError = validateEnvelope(request);
    if (envelopeError) throw envelopeError;
    if (method === "subscriptions/listen") return this.#streamNotifications(request);
    if (method !== "server/discover") return this.#forwardRequest(request, MODERN_REVISION);
    const description = await this.#gateway.describeServer();
    return convertResult(MODERN_REVISION, method, { supportedVersions: [MODERN_REVISION], ...description });
  }

  async #initializeSession({ protocolVersion, capabilities, clientInfo }: JsonObject): Promise<JsonObject> {
    const revision = GATEWAY_LEGACY_REVISIONS.find((each) => each === protocolVersion) ?? this.#legacyClient.revision;
    this.#legacyClient = { revision, capabilities, name: getClientName(clientInfo) };
    this.#gateway.watchLists(
      (capability) => this.#options.sendNotification({ method: `notifications/${capability}/list_changed` }),
      this.#replaceSubscription(""),
    );
    const description = await this.#gateway.describeServer();
    if (this.#options.startPush) {
      description.capabilities.experimental[PUSH_CAPABILITY] = {};
      description.instructions = `${PUSH_INSTRUCTIONS}\n\n${description.instructions ?? ""}`.trimEnd();
    }
    return { protocolVersion: revision, serverInfo: GATEWAY_SERVER_INFO, ...description };
  }

  /** Aborts the current subscription under `key`, and returns the signal of its replacement. */
  #replaceSubscription(key: string): AbortSignal {
    const controller = new AbortController();
    this.#subscriptions.get(key)?.abort(createInterruptedError());
    this.#subscriptions.set(key, controller);
    return controller.signal;
  }

  async #setSubscription({ method, params: { uri } }: ClientRequest): Promise<JsonObject> {
    if (typeof uri !== "string" || !uri) throw new GatewayRpcError(INVALID_PARAMS, "params.uri is missing");
    const signal = this.#replaceSubscription(uri);
    const sendUpdate = (): void => this.#options.sendNotification({ method: RESOURCE_UPDATED, params: { uri } });
    if (method === "resources/unsubscribe") this.#subscriptions.delete(uri);
    else await this.#gateway.watchResource(uri, sendUpdate, signal);
    return {};
  }

  /** Handles `subscriptions/listen`, which lasts until the client cancels it. */
  async #streamNotifications({ id, params, signal, send }: ClientRequest): Promise<JsonObject> {
    const filter = params.notifications;
    if (!isObject(filter)) throw new GatewayRpcError(INVALID_PARAMS, "params.notifications must be an object");
    let isAcknowledged = false;
    const sendNotification = (method: string, fields?: JsonObject): void => {
      if (isAcknowledged) send({ method, params: { ...fields, _meta: { [SUBSCRIPTION_ID_META_KEY]: id } } });
    };
    const uris = Array.isArray(filter.resourceSubscriptions) ? filter.resourceSubscriptions.map(String) : [];
    const outcomes = await Promise.allSettled(
      uris.map((uri) => this.#gateway.watchResource(uri, () => sendNotification(RESOURCE_UPDATED, { uri }), signal)),
    );
    const subscribedUris = uris.filter((_, index) => outcomes[index]?.status === "fulfilled");
    const capabilities = this.#gateway.listCapabilities.filter((name) => filter[`${name}ListChanged`] === true);
    const notifications: JsonObject = Object.fromEntries(capabilities.map((name) => [`${name}ListChanged`, true]));
    if (subscribedUris.length > 0) notifications.resourceSubscriptions = subscribedUris;
    isAcknowledged = true;
    sendNotification("notifications/subscriptions/acknowledged", { notifications });
    this.#gateway.watchLists((capability) => {
      if (capabilities.includes(capability)) sendNotification(`notifications/${capability}/list_changed`);
    }, signal);
    await waitForAbort(signal);
    return {};
  }

  /** Passes a request to the gateway, with callbacks that send progress and elicitations to this client. */
  async #forwardRequest(request: ClientRequest, revision: string): Promise<JsonObject> {
    const { method, params, signal, send } = request;
    const meta = getMeta(params);
    const { progressToken } = meta;
    let onProgress: RequestCallbacks["onProgress"];
    if (progressToken !== undefined)
      onProgress = (update) => send({ method: "notifications/progress", params: { ...update, progressToken } });
    const isModern = revision === MODERN_REVISION;
    const { capabilities, name: clientName } = isModern
      ? { capabilities: meta[CAPABILITIES_META_KEY], name: getClientName(meta[CLIENT_INFO_META_KEY]) }
      : this.#legacyClient;
    const origin = { client: this.#id, clientName, meta: getForwardedMeta(meta) };
    const handler: SuspendableHandler = ({ elicit, ...callbacks }) => {
      const elicitation = createElicitationCallbacks(capabilities, elicit, !this.#options.isSingleRequest);
      return this.#gateway.handleRequest(method, params, { ...callbacks, ...elicitation }, origin);
    };
    const { requestState, inputResponses } = params;
    const result = isModern
      ? await this.#gateway.pendingInputs.runRound({ signal, onProgress, requestState, inputResponses }, handler)
      : await handler({ signal, onProgress, elicit: (elicitation) => this.#sendElicitation(elicitation, request) });
    return convertResult(revision, method, result);
  }

  /** Resolves to `cancel` if the client closes the stream: an open elicitation blocks a legacy server's other callers. */
  async #sendElicitation(elicitation: JsonObject, { signal, send, stream }: ClientRequest): Promise<JsonObject> {
    const { inputRequestKey: _, ...params } = elicitation;
    const id = crypto.randomUUID();
    const response = Promise.withResolvers<JsonObject>();
    this.#pendingElicitations.set(id, response.resolve);
    if (params.mode === "url") params.elicitationId ??= crypto.randomUUID();
    send({ id, method: "elicitation/create", params });
    const removeAbortListener = onAbort(stream ? AbortSignal.any([signal, stream.closeSignal]) : signal, () => {
      send({ method: "notifications/cancelled", params: { requestId: id } });
      response.resolve({ action: "cancel" });
    });
    const result = await response.promise;
    removeAbortListener();
    this.#pendingElicitations.delete(id);
    return result;
  }
}
