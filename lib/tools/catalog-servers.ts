import { type Config, listEnabledServerNames } from "../config/config.ts";
import type { ListRequest, RequestCallbacks, ServerApi, ToolListing } from "../protocol/api.ts";
import type { CallerRole } from "../protocol/policy.ts";
import { waitWithTimeout } from "../util/async/abort.ts";
import { Backoff } from "../util/async/backoff.ts";
import { type AppError, isDeclinedError, toAppError } from "../util/errors.ts";
import { getValueAtPath, type JsonObject } from "../util/json/values.ts";
import type { Caller } from "../util/process/caller.ts";
import { type CachedLists, type ListCacheHit, type ListKind, readCachedList } from "./list-cache.ts";
import { evaluatePolicy } from "./policy/evaluate.ts";

/** The key in `capabilities.experimental` under which a gateway declares its `id`. */
export const GATEWAY_CAPABILITY = "chatcli/gateway";

interface PendingFetch {
  startedAt: number;
  completion: Promise<void>;
}

export interface CatalogServer {
  /** The most recent tool list. */
  listing?: ToolListing;
  otherLists: Partial<Omit<CachedLists, "tools">>;
  /** Whether this session has used the server since it last stopped. If so, lists are fetched, not read from the cache. */
  isLive: boolean;
  /** The error of the last fetch of its tools. */
  error?: AppError;
  /** Whether its entry has left the config. Only a `frozen` set keeps such a server. */
  isRemoved: boolean;
  backoff: Backoff;
  retryAt: number;
  pendingFetches: Map<ListKind, PendingFetch>;
}

interface ListCacheScope {
  caller: Caller;
  role: CallerRole;
}

export interface CatalogServerSetOptions {
  api: ServerApi;
  getConfig(): Config;
  callbacks: RequestCallbacks;
  /** The caller whose cached lists are read. Omit it when `serve` decides which servers run: every list is then fetched. */
  listCacheScope?: ListCacheScope;
  /** Restricts the set to these server names. */
  only?: string[];
  /** Keeps the servers of the first config. Only plugins' servers are added later. */
  frozen?: boolean;
  /** Identifies a gateway over this same config. A server that declares this id is excluded. */
  gatewayId?: string;
}

export function isServerAvailable({ listing, error, isRemoved }: CatalogServer): boolean {
  return listing !== undefined && !error && !isRemoved;
}

/** Reads a server's cached tools, and evaluates the current permission rules for each. */
export function readCachedListing(
  { caller, role }: ListCacheScope,
  { entries, settings }: Config,
  server: string,
): ListCacheHit<ToolListing> | undefined {
  const entry = entries.get(server);
  if (!entry || settings.error) return undefined;
  const hit = readCachedList(caller, entry, "tools");
  if (!hit) return undefined;
  const input = { entry, tools: new Set(hit.list.tools.map(({ name }) => name)), rules: settings.rules, role };
  const tools = hit.list.tools.map((tool) => ({ tool, decision: evaluatePolicy({ ...input, tool: tool.name }) }));
  return { ...hit, list: { ...hit.list, server, tools, overrides: entry.overrides } };
}

/** The servers of one catalog, each with its fetched or cached lists. */
export class CatalogServerSet {
  readonly byName = new Map<string, CatalogServer>();
  /** Called when a list may have changed since it was last returned. */
  onChange?: () => void;
  readonly #options: CatalogServerSetOptions;
  #config?: Config;

  constructor(options: CatalogServerSetOptions) {
    this.#options = options;
  }

  /** Whether the backoff of a failed server has elapsed. */
  get isRetryDue(): boolean {
    return [...this.byName.values()].some(
      (server) => server.error && !server.isRemoved && server.pendingFetches.size === 0 && server.retryAt <= Date.now(),
    );
  }

  /** Adds and removes servers to match the config. An invalid config throws on the first call, and warns later. */
  async syncWithConfig(): Promise<void> {
    const { api, listCacheScope, frozen, only, callbacks } = this.#options;
    const config = this.#options.getConfig();
    if (config === this.#config) return;
    let names: string[];
    try {
      names = listCacheScope ? listEnabledServerNames(config) : await api.listServers();
    } catch (error) {
      if (!this.#config) throw error;
      callbacks.warn?.(toAppError(error).message);
      this.#config = config;
      return;
    }
    if (only) names = names.filter((name) => only.includes(name));
    for (const name of names) {
      const canJoin = !frozen || !this.#config || config.entries.get(name)?.plugin !== undefined;
      if (!canJoin || this.byName.has(name)) continue;
      this.byName.set(name, {
        otherLists: {},
        isLive: false,
        isRemoved: false,
        backoff: new Backoff(1000),
        retryAt: 0,
        pendingFetches: new Map(),
      });
    }
    for (const [name, server] of this.byName) {
      server.isRemoved = !names.includes(name);
      // The edited entry may select another account.
      server.otherLists = {};
      server.retryAt = 0;
      server.backoff.reset();
      if (server.isRemoved && !frozen) this.byName.delete(name);
    }
    this.#config = config;
  }

  /** Returns the tools of every available server. */
  async listTools(timeoutMs: number): Promise<ToolListing[]> {
    await this.syncWithConfig();
    await Promise.all([...this.byName].map(([name, server]) => this.#refreshList(name, server, "tools", timeoutMs)));
    return [...this.byName.values()].filter(isServerAvailable).flatMap(({ listing }) => listing ?? []);
  }

  /** Returns the prompts, resources or resource templates of every available server. */
  async listItems(kind: ListRequest["kind"], timeoutMs: number): Promise<{ server: string; item: JsonObject }[]> {
    await this.listTools(timeoutMs);
    const capability = kind === "prompts" ? kind : "resources";
    const lists = [...this.byName].map(async ([name, server]) => {
      const capabilities = server.listing?.capabilities;
      if (!isServerAvailable(server) || (capabilities && !capabilities[capability])) return [];
      await this.#refreshList(name, server, kind, server.pendingFetches.has("tools") ? 0 : timeoutMs);
      return (server.otherLists[kind] ?? []).map((item) => ({ server: name, item }));
    });
    return (await Promise.all(lists)).flat();
  }

  /** Records that a request was sent to server `name`, so that its lists are fetched from now on. */
  markLive(name: string): void {
    const server = this.byName.get(name);
    if (!server || server.isLive) return;
    server.isLive = true;
    this.onChange?.();
  }

  /** Fetches the tools of server `name`, and starts it if necessary. The list timeout does not apply. */
  async waitForTools(name: string): Promise<void> {
    const server = this.byName.get(name);
    if (!server || server.isRemoved) return;
    server.isLive = false;
    await this.#startFetch(name, server, "tools").completion;
    this.onChange?.();
  }

  /** Updates one list. `timeoutMs` counts from the start of the fetch, which concurrent callers share. */
  async #refreshList(name: string, server: CatalogServer, kind: ListKind, timeoutMs: number): Promise<void> {
    if (server.isRemoved || server.retryAt > Date.now()) return;
    const wasLive = server.isLive;
    const hit = wasLive ? undefined : this.#loadCachedList(name, server, kind);
    if (hit && !hit.isStale) return;
    const fetch = this.#startFetch(name, server, kind);
    // A stale list is refreshed in the background, and so is the list of a server that has already failed.
    if (!hit?.isExact && !server.error)
      await waitWithTimeout(Math.max(0, fetch.startedAt + timeoutMs - Date.now()), fetch.completion);
    if (server.pendingFetches.get(kind) === fetch) fetch.completion.then(() => this.onChange?.());
    else if (wasLive && !server.isLive) await this.#refreshList(name, server, kind, timeoutMs);
  }

  #loadCachedList(name: string, server: CatalogServer, kind: ListKind): ListCacheHit<unknown> | undefined {
    const { listCacheScope } = this.#options;
    const entry = this.#config?.entries.get(name);
    if (!listCacheScope || !this.#config || !entry) return undefined;
    if (kind !== "tools") {
      const hit = readCachedList(listCacheScope.caller, entry, kind);
      server.otherLists[kind] = hit?.list;
      return hit;
    }
    const hit = readCachedListing(listCacheScope, this.#config, name);
    this.#setListing(name, server, hit?.list);
    return hit;
  }

  #setListing(name: string, server: CatalogServer, listing: ToolListing | undefined): void {
    const { gatewayId, callbacks } = this.#options;
    server.listing = listing;
    const declaredId = getValueAtPath(listing?.capabilities, ["experimental", GATEWAY_CAPABILITY, "id"]);
    if (gatewayId === undefined || declaredId !== gatewayId || !this.byName.delete(name)) return;
    callbacks.warn?.(`server "${name}" is a gateway over this same configuration, so it is not listed`);
  }

  #startFetch(name: string, server: CatalogServer, kind: ListKind): PendingFetch {
    return server.pendingFetches.getOrInsertComputed(kind, () => ({
      startedAt: Date.now(),
      completion: this.#fetchList(name, server, kind).then(() => void server.pendingFetches.delete(kind)),
    }));
  }

  async #fetchList(name: string, server: CatalogServer, kind: ListKind): Promise<void> {
    const { api, callbacks, listCacheScope } = this.#options;
    // A refresh must not start a server that the user has stopped.
    const resolveMode = listCacheScope && server.isLive && isServerAvailable(server) ? "existing" : undefined;
    try {
      if (kind === "tools") {
        this.#setListing(name, server, await api.listTools({ target: name, resolveMode }, callbacks));
        server.error = undefined;
        server.backoff.reset();
      } else {
        server.otherLists[kind] = await api.listItems({ target: name, kind, resolveMode }, callbacks);
      }
      server.isLive = true;
    } catch (error) {
      server.isLive = !(resolveMode && isDeclinedError(error));
      if (server.isLive && kind === "tools") this.#recordError(server, toAppError(error));
    }
  }

  #recordError(server: CatalogServer, error: AppError): void {
    const { callbacks } = this.#options;
    if (error.message !== server.error?.message && !callbacks.signal.aborted)
      callbacks.warn?.(`${error.message}\n${error.hint}`);
    server.error = error;
    server.retryAt = Date.now() + server.backoff.getNextDelayMs();
  }
}
