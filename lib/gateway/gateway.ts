import { setMaxListeners } from "node:events";
import type { RequestCallbacks, RequestOrigin } from "../protocol/api.ts";
import { ToolCatalog, type ToolCatalogOptions } from "../tools/catalog.ts";
import { GATEWAY_CAPABILITY } from "../tools/catalog-servers.ts";
import type { ListKind } from "../tools/list-cache.ts";
import { CALL_TOOL_NAME } from "../tools/search-mode.ts";
import { onAbort } from "../util/async/abort.ts";
import { Backoff } from "../util/async/backoff.ts";
import { toAppError } from "../util/errors.ts";
import { isObject, type JsonObject } from "../util/json/values.ts";
import { createMethodNotFoundError, GatewayRpcError, INVALID_PARAMS } from "./errors.ts";
import { PendingInputStore } from "./pending-inputs.ts";
import { ResourceRouter } from "./resource-router.ts";

export interface GatewayOptions extends ToolCatalogOptions {
  /** Set in a trigger run: only tools are offered, and the agent cannot approve its own calls. */
  isScoped: boolean;
}

type ServerCapabilities = JsonObject & { experimental: JsonObject };
type ListChangeListener = (capability: string) => void;

const CONFIG_POLL_INTERVAL_MS = 500;
const LIST_KINDS_BY_METHOD = new Map<string, ListKind>([
  ["tools/list", "tools"],
  ["prompts/list", "prompts"],
  ["resources/list", "resources"],
  ["resources/templates/list", "resourceTemplates"],
]);

/** Presents a caller's servers as one MCP server. Its clients share it, each through a `GatewaySession`. */
export class Gateway {
  readonly pendingInputs = new PendingInputStore();
  /** The capabilities whose lists can change. */
  readonly listCapabilities: string[];
  readonly #options: GatewayOptions;
  readonly #catalog: ToolCatalog;
  readonly #router: ResourceRouter;
  readonly #listChangeListeners = new Set<ListChangeListener>();
  /** The JSON of each list when it was first returned, or when its last change was announced. */
  readonly #announcedLists = new Map<ListKind, string>();
  /** Delays successive change checks, so that a crashing server is not restarted in a tight loop. */
  readonly #changeCheckBackoff = new Backoff(100, 10_000, 2000);
  #changeCheckTimer?: ReturnType<typeof setTimeout>;

  private constructor(options: GatewayOptions) {
    this.#options = options;
    this.listCapabilities = options.isScoped ? ["tools"] : ["tools", "resources", "prompts"];
    this.#catalog = new ToolCatalog({ ...options, allowsRawJson: true });
    this.#router = new ResourceRouter(options.api, this.#catalog.servers, options.nameStyle, options.listTimeoutMs);
  }

  /** Creates a gateway that runs until `callbacks.signal` aborts. Throws if the config is invalid. Starts no server. */
  static async open(options: GatewayOptions): Promise<Gateway> {
    const { api, getConfig, callbacks } = options;
    const gateway = new Gateway(options);
    setMaxListeners(0, callbacks.signal);
    const { servers } = gateway.#catalog;
    await servers.syncWithConfig();
    api.onChange = () => gateway.#scheduleChangeCheck();
    servers.onChange = api.onChange;
    let config = getConfig();
    // A file watcher would also fire for every line that is appended to the log in the config's directory.
    const pollTimer = setInterval(() => {
      const previousConfig = config;
      config = getConfig();
      if (config !== previousConfig) gateway.#announceListChanges();
      else if (servers.isRetryDue) gateway.#scheduleChangeCheck();
    }, CONFIG_POLL_INTERVAL_MS);
    onAbort(callbacks.signal, () => {
      clearInterval(pollTimer);
      clearTimeout(gateway.#changeCheckTimer);
      gateway.pendingInputs.cancelAll();
    });
    return gateway;
  }

  /** Returns the `capabilities` and `instructions` of the handshake. */
  async describeServer(): Promise<{ capabilities: ServerCapabilities; instructions?: string }> {
    const { isScoped, gatewayId } = this.#options;
    const capabilities: ServerCapabilities = {
      tools: { listChanged: true },
      experimental: { [GATEWAY_CAPABILITY]: { id: gatewayId } },
    };
    if (!isScoped) {
      capabilities.resources = { listChanged: true, subscribe: true };
      capabilities.prompts = { listChanged: true };
      capabilities.completions = {};
    }
    return { capabilities, instructions: (await this.#catalog.getInstructions()) || undefined };
  }

  async handleRequest(
    method: string,
    params: JsonObject,
    clientCallbacks: RequestCallbacks,
    origin: RequestOrigin,
  ): Promise<JsonObject> {
    const { isScoped } = this.#options;
    const callbacks = { ...this.#options.callbacks, ...clientCallbacks };
    if (isScoped) callbacks.approve = undefined;
    if (method === "tools/call") return this.#callTool(params, callbacks, origin);
    if (isScoped && method !== "tools/list") throw createMethodNotFoundError(method);
    const kind = LIST_KINDS_BY_METHOD.get(method);
    if (kind) return { [kind]: await this.#listAndTrackItems(kind) };
    if (method === "resources/read" || method === "prompts/get" || method === "completion/complete")
      return this.#router.forwardRequest(method, params, callbacks, origin);
    throw createMethodNotFoundError(method);
  }

  watchLists(listener: ListChangeListener, signal: AbortSignal): void {
    this.#listChangeListeners.add(listener);
    onAbort(signal, () => this.#listChangeListeners.delete(listener));
  }

  /** Resolves once the server of `uri` has accepted the subscription, which lasts until `signal` aborts. */
  async watchResource(uri: string, onUpdate: () => void, signal: AbortSignal): Promise<void> {
    if (this.#options.isScoped) throw createMethodNotFoundError("resources/subscribe");
    await this.#router.watchResource(uri, { ...this.#options.callbacks, signal, onResourceUpdated: onUpdate });
  }

  async #callTool(params: JsonObject, callbacks: RequestCallbacks, origin: RequestOrigin): Promise<JsonObject> {
    const name = String(params.name);
    const args = params.arguments ?? {};
    try {
      const result = await this.#catalog.callTool(name, args, callbacks, origin);
      this.#router.recordResourceLinks(this.#catalog.getServerName(name, args) ?? "", result);
      return result;
    } catch (error) {
      if (!isObject(args)) throw new GatewayRpcError(INVALID_PARAMS, "params.arguments must be an object");
      const { code, message, hint } = toAppError(error);
      if (code === "server-error" || (code === "unknown-tool" && name !== CALL_TOOL_NAME)) throw error;
      // A model sees an error result and can act on it, which is not true of a JSON-RPC error in every agent.
      return { content: [{ type: "text", text: `${message}\n${hint}`.trim() }], isError: true };
    }
  }

  #listItems(kind: ListKind): Promise<JsonObject[]> {
    return kind === "tools" ? this.#catalog.listTools() : this.#router.listItems(kind);
  }

  async #listAndTrackItems(kind: ListKind): Promise<JsonObject[]> {
    const items = await this.#listItems(kind);
    const json = JSON.stringify(items);
    // Other clients may not have been told of this change yet.
    if (json !== this.#announcedLists.getOrInsert(kind, json)) this.#scheduleChangeCheck();
    return items;
  }

  #scheduleChangeCheck(): void {
    if (this.#changeCheckTimer || this.#options.callbacks.signal.aborted) return;
    this.#changeCheckTimer = setTimeout(() => {
      this.#changeCheckTimer = undefined;
      this.#announceListChanges();
    }, this.#changeCheckBackoff.getNextDelayMs());
  }

  async #announceListChanges(): Promise<void> {
    for (const kind of this.#announcedLists.keys()) {
      const json = JSON.stringify(await this.#listItems(kind));
      if (json === this.#announcedLists.get(kind)) continue;
      this.#announcedLists.set(kind, json);
      for (const listener of this.#listChangeListeners) listener(kind === "resourceTemplates" ? "resources" : kind);
    }
  }
}
