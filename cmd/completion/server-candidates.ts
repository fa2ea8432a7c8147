// Completion candidates from the configuration and the list cache. No server is started or contacted.

import { loadConfig } from "../../lib/config/config.ts";
import { DEMO_ENTRY, findEntry } from "../../lib/config/resolve/target.ts";
import type { Tool } from "../../lib/protocol/mcp.ts";
import { collectTypes, getEnumValues, getParameters } from "../../lib/schema/introspect.ts";
import { readCachedList } from "../../lib/tools/list-cache.ts";
import { listVisibleTools } from "../../lib/tools/policy/evaluate.ts";
import { resolveToolName } from "../../lib/tools/policy/tool-names.ts";
import { toText } from "../../lib/util/json/values.ts";
import type { Caller } from "../../lib/util/process/caller.ts";
import type { CompletionCandidate } from "./shells.ts";

/** A name that starts with a dash is parsed as a flag, so a server could otherwise inject `--yes`. */
function isSafeCandidate({ word }: CompletionCandidate): boolean {
  return !word.startsWith("-");
}

function listCachedVisibleTools(caller: Caller, server: string): Tool[] {
  const entry = findEntry(server, loadConfig(caller), caller);
  const tools = readCachedList(caller, entry, "tools")?.list.tools ?? [];
  const visibleNames = new Set(listVisibleTools(entry, new Set(tools.map(({ name }) => name))));
  return tools.filter(({ name }) => visibleNames.has(name));
}

export function listServerCandidates(caller: Caller): CompletionCandidate[] {
  const { entries } = loadConfig(caller);
  return [...entries.values(), ...(entries.has(DEMO_ENTRY.name) ? [] : [DEMO_ENTRY])]
    .map(({ name, description }) => ({ word: name, description }))
    .filter(isSafeCandidate);
}

export function listToolCandidates(caller: Caller, server: string): CompletionCandidate[] {
  return listCachedVisibleTools(caller, server)
    .map(({ name, description = "" }) => ({ word: name, description: toText(description) }))
    .filter(isSafeCandidate);
}

/** The argument names that `pairs` lacks, or the enum values of the key in `current`. */
export function listArgumentCandidates(
  caller: Caller,
  server: string,
  tool: string,
  pairs: string[],
  current: string,
): CompletionCandidate[] {
  const toolsByName = new Map(listCachedVisibleTools(caller, server).map((item) => [item.name, item]));
  const parameters = getParameters(toolsByName.get(resolveToolName(tool, server, toolsByName) ?? "")?.inputSchema);
  if (current.includes("=")) {
    const key = current.slice(0, current.indexOf("="));
    const branches = parameters.get(key) ?? [];
    const values = [...getEnumValues(branches), ...(collectTypes(branches).includes("boolean") ? [true, false] : [])];
    return values.map((value) => ({ word: `${key}=${toText(value)}` }));
  }
  const usedKeys = new Set(pairs.map((pair) => pair.replace(/[:@]?=.*/s, "")));
  // A key that contains `=` or ends in `@` or `:` is parsed as another key, and could send a file.
  return [...parameters]
    .filter(([key]) => !/=|[:@]$/.test(key))
    .filter(([key, branches]) => !usedKeys.has(key) || collectTypes(branches).includes("array"))
    .map(([key, branches]) => ({
      word: `${key}=`,
      description: toText(branches.find((item) => item.description)?.description ?? ""),
    }))
    .filter(isSafeCandidate);
}
