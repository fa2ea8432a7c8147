// Fetches paginated lists, and caches a connection's tools.
import { METHOD_NOT_FOUND } from "../../protocol/json-rpc.ts";
import type { Tool, ToolMap } from "../../protocol/mcp.ts";
import { SingleFlight } from "../../util/async/single-flight.ts";
import { AppError } from "../../util/errors.ts";
import { filterObjects, isObject, type JsonObject, toNativeNumbers } from "../../util/json/values.ts";
import { computeDigest } from "../../util/text/digest.ts";
import type { Connection } from "../connection.ts";
import { ServerError } from "../errors.ts";
import { findMirroredArguments } from "../transport/mirrored-headers.ts";

const MAX_PAGE_COUNT = 10_000;
const MAX_PAGINATED_LENGTH = 64 * 1024 * 1024;
/** The TTL of a tool list if the server sets none and cannot notify of a change. */
const UNMONITORED_TTL_MS = 60_000;
/** Calls share a list for this long even if its TTL is shorter. A call that does not match it fetches a new one. */
const MIN_CALL_TTL_MS = 1000;

/**
 * Returns the items under `key` in every page of `method`. A server that lacks the method has none. `ttlMs` is the
 * smallest of any page, or Infinity if the server sets none.
 */
export async function fetchAllPages(
  connection: Connection,
  method: string,
  key: string,
  signal: AbortSignal,
): Promise<{ items: JsonObject[]; ttlMs: number }> {
  const createError = (problem: string): AppError =>
    new AppError(
      "server-error",
      `server "${connection.name}" answered ${method} with ${problem}`,
      "Tell the server's author.",
    );
  const itemsByPageDigest = new Map<string, JsonObject[]>();
  let totalLength = 0;
  let ttlMs = Infinity;
  let cursor: string | number | undefined;
  while (itemsByPageDigest.size < MAX_PAGE_COUNT && totalLength <= MAX_PAGINATED_LENGTH) {
    const page = await connection.sendRequest(method, { cursor }, { signal }).catch((error): JsonObject => {
      // An empty cursor is valid, but some servers send it on the last page and then reject it.
      if (error instanceof ServerError && (error.rpcCode === METHOD_NOT_FOUND || cursor === "")) return {};
      throw error;
    });
    if (!Array.isArray(page[key] ?? [])) throw createError(`a "${key}" that is not an array`);
    const items = filterObjects(page[key]);
    const pageTtlMs = toNativeNumbers(page.ttlMs);
    if (typeof pageTtlMs === "number") ttlMs = Math.min(ttlMs, pageTtlMs);
    cursor = typeof page.nextCursor === "string" || typeof page.nextCursor === "number" ? page.nextCursor : undefined;
    if (cursor === undefined) return { items: [...itemsByPageDigest.values(), items].flat(), ttlMs };
    // Some servers return the same cursor for different pages, so only a repeated page indicates a loop.
    const pageJson = JSON.stringify([items, cursor]);
    const digest = computeDigest(pageJson);
    if (itemsByPageDigest.has(digest)) return { items: [...itemsByPageDigest.values()].flat(), ttlMs };
    itemsByPageDigest.set(digest, items);
    totalLength += pageJson.length;
  }
  throw createError("more than the limit of 10,000 pages or 64 MiB");
}

/** Caches the tools of one connection until the server reports a change, or their TTL expires. */
export class ToolListCache {
  /** The last list that was fetched, even if it is stale. */
  lastTools?: ToolMap;
  readonly #connection: Connection;
  readonly #pendingFetch = new SingleFlight<ToolMap>();
  #invalidationCount = 0;
  #fetchedAt = -Infinity;
  #ttlMs = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** The cached list, if a call can use it without fetching. */
  get currentTools(): ToolMap | undefined {
    return this.#getCachedTools(Math.max(this.#ttlMs, MIN_CALL_TTL_MS));
  }

  async getTools(signal: AbortSignal): Promise<ToolMap> {
    const cachedTools = this.#getCachedTools(this.#ttlMs);
    if (cachedTools) return cachedTools;
    return this.#pendingFetch.run((fetchSignal) => this.#refreshTools(fetchSignal), signal);
  }

  invalidate(): void {
    this.#invalidationCount++;
    this.#fetchedAt = -Infinity;
    this.#pendingFetch.detach();
  }

  #getCachedTools(maxAgeMs: number): ToolMap | undefined {
    const isFresh = Date.now() - this.#fetchedAt < maxAgeMs && !this.#connection.transport.hasLoginChanged;
    return isFresh ? this.lastTools : undefined;
  }

  async #refreshTools(signal: AbortSignal): Promise<ToolMap> {
    const connection = this.#connection;
    const initialInvalidationCount = this.#invalidationCount;
    const { items, ttlMs } = await fetchAllPages(connection, "tools/list", "tools", signal);
    const tools = this.#indexTools(items);
    if (!connection.isModern) {
      const taskTools = items.filter(({ execution }) => isObject(execution) && execution.taskSupport === "required");
      connection.callTracker.taskToolNames = new Set(taskTools.map(({ name }) => name));
    }
    // A list that was invalidated while it was being fetched is stale, but better than none.
    this.lastTools ??= tools;
    if (this.#invalidationCount === initialInvalidationCount) {
      this.lastTools = tools;
      this.#fetchedAt = Date.now();
      this.#ttlMs = this.#resolveTtlMs(ttlMs);
    }
    return tools;
  }

  /** Omits tools that have no name, or an invalid `x-mcp-header`. */
  #indexTools(items: JsonObject[]): ToolMap {
    const mirrorsArguments = this.#connection.isModern && this.#connection.transport.kind === "http";
    const tools: ToolMap = new Map();
    for (const tool of items) {
      if (typeof tool.name !== "string" || !tool.name) continue;
      const mirrored = mirrorsArguments && isObject(tool.inputSchema) ? findMirroredArguments(tool.inputSchema) : [];
      if (mirrored) tools.set(tool.name, { tool: tool as Tool, mirrored });
    }
    return tools;
  }

  #resolveTtlMs(serverTtlMs: number): number {
    const { transport, client } = this.#connection;
    // SDKs send a TTL of zero by default, so it is ignored if the server notifies of changes.
    const notifiesOfChanges = transport.isMonitored && client.getServerCapabilities()?.tools?.listChanged;
    if (serverTtlMs < Infinity && (serverTtlMs > 0 || !notifiesOfChanges)) return serverTtlMs;
    return transport.isMonitored ? Infinity : UNMONITORED_TTL_MS;
  }
}
