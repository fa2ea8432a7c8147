// Fetches a connected server's lists, and keeps the list cache up to date.

import type { Connection } from "../mcp/connection.ts";
import { fetchAllPages } from "../mcp/requests/tool-list.ts";
import type { ToolMap } from "../protocol/mcp.ts";
import { type CachedLists, hasCachedList, type ListKind, writeCachedList } from "../tools/list-cache.ts";
import type { JsonObject } from "../util/json/values.ts";
import type { Instance } from "./instance.ts";

type ItemListKind = Exclude<ListKind, "tools">;

const LIST_METHODS: Record<ItemListKind, string> = {
  resources: "resources/list",
  resourceTemplates: "resources/templates/list",
  prompts: "prompts/list",
};

/** The tool list that was last written to the cache, for each connection. */
const lastCachedTools = new WeakMap<Connection, ToolMap>();

export function getServerMetadata({ client }: Connection): Omit<CachedLists["tools"], "tools"> {
  return { instructions: client.getInstructions(), capabilities: client.getServerCapabilities() ?? {} };
}

/** Fetches and caches one list. It is empty if the server lacks the capability. */
export async function fetchList(
  instance: Instance,
  connection: Connection,
  kind: ItemListKind,
  signal: AbortSignal,
): Promise<JsonObject[]> {
  const capability = kind === "prompts" ? "prompts" : "resources";
  if (!connection.client.getServerCapabilities()?.[capability]) return [];
  const { items } = await fetchAllPages(connection, LIST_METHODS[kind], kind, signal);
  writeCachedList(instance, kind, items, connection.redactSecrets);
  return items;
}

/** Caches the instance's tools if they are new. Other lists that are in the cache are fetched once for each connection. */
export function syncCachedLists(instance: Instance): void {
  const { connection, toolList } = instance.session ?? {};
  const toolMap = toolList?.lastTools;
  if (!connection || !toolMap || lastCachedTools.get(connection) === toolMap) return;
  const otherKinds = lastCachedTools.has(connection) ? [] : (Object.keys(LIST_METHODS) as ItemListKind[]);
  lastCachedTools.set(connection, toolMap);
  const tools = [...toolMap.values()].map(({ tool }) => tool);
  writeCachedList(instance, "tools", { tools, ...getServerMetadata(connection) }, connection.redactSecrets);
  for (const kind of otherKinds.filter((otherKind) => hasCachedList(instance, otherKind))) {
    fetchList(instance, connection, kind, connection.closeSignal).catch(() => {});
  }
}
