// Caches each server's lists on disk, so that they can be shown without starting it. No call is checked against them.

import { isDeepStrictEqual } from "node:util";
import type { Entry } from "../config/file/entry.ts";
import { listReferencedVariables } from "../config/resolve/entry-variables.ts";
import { type ResolvedServer, resolveServer } from "../config/resolve/resolve-server.ts";
import { hasPerCallCommands } from "../config/resolve/secret-commands.ts";
import type { Tool } from "../protocol/mcp.ts";
import { FileCache } from "../util/io/file-cache.ts";
import { isObject, type JsonObject } from "../util/json/values.ts";
import type { Caller } from "../util/process/caller.ts";
import { isIgnoredEnvVar } from "../util/process/ignored-env-vars.ts";
import { computeDigest } from "../util/text/digest.ts";

export interface CachedLists {
  tools: { tools: Tool[]; instructions?: string; capabilities?: JsonObject };
  prompts: JsonObject[];
  resources: JsonObject[];
  resourceTemplates: JsonObject[];
}

export type ListKind = keyof CachedLists;

export interface ListCacheHit<List> {
  list: List;
  /** False if the list is the one that the server gave in other directories or to other accounts. */
  isExact: boolean;
  /** Whether the list is not exact, or over a day old. */
  isStale: boolean;
}

/** An entry, as resolved for the caller that starts it. */
interface ListSource {
  owner: Pick<Caller, "home">;
  entry: Entry;
  resolved: ResolvedServer;
}

const STALE_AFTER_MS = 86_400_000;
const TTL_MS = 90 * STALE_AFTER_MS;
const MAX_COMPARED_LIST_COUNT = 16;
const CACHE_DIRECTORY = "cache/lists";
/** Inherited variables that may select an account. Agents vary the others too often for them to be in the key. */
const ACCOUNT_VARIABLE = /TOKEN$|KEY|SECRET|PASSWORD|CREDENTIAL|PROFILE$|ACCOUNT|TENANT|KUBECONFIG/i;
/** The keys whose values can be redacted without changing how an item is used. */
const REDACTABLE_KEY = /^(description|title|instructions|default)$/;

/** The directory name prefix of remote server `name`, or of every remote server. */
function getRemotePrefix(name?: string): string {
  return `remote-${name === undefined ? "" : computeDigest(name).slice(0, 8)}`;
}

/** Opens the cache whose keys are the entries' directories. */
function openRootCache(home: string): FileCache {
  return new FileCache({ home, directory: CACHE_DIRECTORY, ttlMs: TTL_MS });
}

/** Opens the cache of one entry, with the current values of the variables that it references. */
function openEntryCache({ owner, entry, resolved }: ListSource, kind: ListKind): FileCache {
  const variableValues = listReferencedVariables(entry).map((name) => resolved.env[name] ?? "");
  const prefix = resolved.transport === "stdio" ? "" : getRemotePrefix(entry.name);
  const digest = computeDigest(JSON.stringify([entry.source, entry.name, entry.spec, variableValues]));
  const directory = `${CACHE_DIRECTORY}/${prefix}${digest}`;
  return new FileCache({ home: owner.home, directory, ttlMs: TTL_MS, suffix: `.${kind}.json` });
}

/** Identifies the working directory and the inherited credentials that an entry runs with. */
function computeCacheKey({ entry, resolved }: ListSource): string {
  const { key, env } = resolved;
  const accountVariables = Object.entries(env).filter(
    ([name, value]) => value && ACCOUNT_VARIABLE.test(name) && !isIgnoredEnvVar(name, env),
  );
  // Like a stdio server, a ${cmd-once:…} may select the account by its directory or environment.
  const cwd = resolved.transport === "stdio" ? resolved.cwd : resolved.commands?.spawnOptions.cwd;
  const context = cwd && !entry.shared ? [cwd, accountVariables.sort()] : [];
  return computeDigest(JSON.stringify([key, context]));
}

/**
 * Returns the entry's cached tools, unless they differ between directories or accounts. Agents withhold variables from
 * the gateway, so even the first session after `gateway setup` usually has a key of its own.
 */
function findInvariantTools(cache: FileCache): CachedLists["tools"] | undefined {
  const lists: CachedLists["tools"][] = cache
    .listKeys()
    .slice(0, MAX_COMPARED_LIST_COUNT)
    .flatMap((key) => cache.read(key) ?? [])
    .map(({ text }) => JSON.parse(text));
  const [first] = lists;
  if (!first || lists.some(({ tools }) => !isDeepStrictEqual(tools, first.tools))) return undefined;
  return { tools: first.tools, capabilities: first.capabilities };
}

/** Serializes `list` with secrets redacted. Returns undefined if that would change a name, a URI or a schema. */
function serializeRedacted(list: unknown, redact: (text: string) => string): string | undefined {
  let hasUnredactableSecret = false;
  const json = JSON.stringify(list, (key, value) => {
    if (typeof value !== "string") return value;
    if (REDACTABLE_KEY.test(key)) return redact(value);
    // Every value of an entry's variables counts as a secret, but a word such as "search" is in many tool names.
    if (!/^[a-z_-]*$/i.test(value) && redact(value) !== value) hasUnredactableSecret = true;
    return value;
  });
  return hasUnredactableSecret ? undefined : json;
}

/** The output of a `${cmd:…}` may select another account, and is not known until the server is requested. */
function isCacheable({ entry, resolved }: ListSource): boolean {
  return entry.source !== "command line" && !hasPerCallCommands(resolved);
}

function isNamedItem(item: unknown): boolean {
  return isObject(item) && typeof item.name === "string";
}

export function hasCachedList(source: ListSource, kind: ListKind): boolean {
  return openEntryCache(source, kind).listKeys().includes(computeCacheKey(source));
}

export function writeCachedList<Kind extends ListKind>(
  source: ListSource,
  kind: Kind,
  list: CachedLists[Kind],
  redact: (text: string) => string,
): void {
  if (!isCacheable(source)) return;
  const cache = openEntryCache(source, kind);
  const key = computeCacheKey(source);
  const isNewKey = !cache.listKeys().includes(key);
  let json: string | undefined;
  try {
    json = serializeRedacted(list, redact);
  } catch {
    // A list that is nested too deeply to serialize is not cached.
  }
  if (json === undefined) cache.delete(key);
  else cache.write(key, json);
  if (!isNewKey) return;
  cache.prune();
  openRootCache(source.owner.home).prune();
}

/** Deletes the lists of remote server `name`, or of every remote server. They belong to the previous login. */
export function deleteRemoteListCache(home: string, name?: string): void {
  const cache = openRootCache(home);
  for (const key of cache.listKeys()) if (key.startsWith(getRemotePrefix(name))) cache.delete(key);
}

/**
 * Returns the last list of the server that `caller` would reach, or undefined if `caller` could not start `entry`.
 * Only tools fall back to the lists of other directories or accounts: the other lists and the instructions are their data.
 */
export function readCachedList<Kind extends ListKind>(
  caller: Caller,
  entry: Entry,
  kind: Kind,
): ListCacheHit<CachedLists[Kind]> | undefined {
  try {
    const source = { owner: caller, entry, resolved: resolveServer(entry, caller) };
    if (!isCacheable(source)) return undefined;
    const cache = openEntryCache(source, kind);
    const cached = cache.read(computeCacheKey(source));
    if (!cached && kind !== "tools") return undefined;
    const list = cached ? JSON.parse(cached.text) : findInvariantTools(cache);
    const isValid = kind === "tools" ? list?.tools.every(isNamedItem) : list.every(isObject);
    return isValid ? { list, isExact: !!cached, isStale: !cached || cached.ageMs > STALE_AFTER_MS } : undefined;
  } catch {
    return undefined;
  }
}
