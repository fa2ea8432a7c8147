// Reads the settings with which some tools disable a server outside its entry, or in another file.
import { dirname, join, resolve } from "node:path";
import { isObject, type JsonObject } from "../../util/json/values.ts";
import type { Caller } from "../../util/process/caller.ts";
import { matchesPattern } from "../../util/text/pattern.ts";
import { createDiagnosticError, JsonDocument } from "../file/document.ts";
import { getExactValue } from "../file/field-reader.ts";
import { isAbsent } from "../file/stat.ts";
import { getUserHome } from "../layers.ts";

/** Returns true if a server is disabled, or else false or the patterns of its disabled tools. */
export type DisabledLookup = (server: string) => boolean | string[];

/** Creates the lookup for the servers in one `section` of a file. */
export type DisabledLookupFactory = (
  section: unknown,
  location: { file: string; project?: string },
  caller: Caller,
) => DisabledLookup;

/** The value at a path of keys, in any letter case. */
export function getSetting(value: unknown, ...path: string[]): unknown {
  const getChild = (parent: JsonObject, name: string): unknown =>
    Object.entries(parent).find(([key]) => key.toLowerCase() === name.toLowerCase())?.[1];
  return path.reduce((parent, name) => (isObject(parent) ? getChild(parent, name) : undefined), value);
}

function readJsonIfExists(file: string): unknown {
  if (isAbsent(file)) return undefined;
  const document = new JsonDocument(file);
  if (document.diagnostics[0]) throw createDiagnosticError(document.diagnostics[0]);
  return document.root && getExactValue(document, document.root);
}

export function listObjectEntries(value: unknown): [string, unknown][] {
  return Object.entries(isObject(value) ? value : {});
}

export const createGeminiDisabledLookup: DisabledLookupFactory = (section, { file }, caller) => {
  const home = resolve(caller.cwd, caller.env.GEMINI_CLI_HOME || getUserHome(caller), ".gemini");
  const states = [home, dirname(file)].flatMap((directory) =>
    listObjectEntries(readJsonIfExists(join(directory, "mcp-server-enablement.json"))),
  );
  const normalizeName = (name: unknown): string => String(name).trim().toLowerCase();
  const toNameSet = (list: unknown): Set<string> => new Set(Array.isArray(list) ? list.map(normalizeName) : []);
  const disabled = states.filter(([, state]) => getSetting(state, "enabled") === false).map(([name]) => name);
  const excluded = getSetting(section, "mcp", "excluded") ?? getSetting(section, "excludeMCPServers");
  const allowed = getSetting(section, "mcp", "allowed") ?? getSetting(section, "allowMCPServers");
  const blockedNames = toNameSet(disabled).union(toNameSet(excluded));
  const allowedNames = Array.isArray(allowed) ? toNameSet(allowed) : undefined;
  return (server) => blockedNames.has(normalizeName(server)) || allowedNames?.has(normalizeName(server)) === false;
};

export const createClaudeDisabledLookup: DisabledLookupFactory = (section, { project }, caller) => {
  const home = getUserHome(caller);
  const sections = [section];
  if (project) {
    const userConfig = readJsonIfExists(resolve(caller.cwd, caller.env.CLAUDE_CONFIG_DIR || home, ".claude.json"));
    const settings = ["settings.json", "settings.local.json"].map((name) =>
      readJsonIfExists(join(project, ".claude", name)),
    );
    sections.push(getSetting(userConfig, "projects", project), ...settings);
  }
  const keys = ["disabledMcpServers", ...(project ? ["disabledMcpjsonServers"] : [])];
  const disabledNames = new Set(sections.flatMap((each) => keys.flatMap((key) => getSetting(each, key))));
  return (server) => disabledNames.has(server);
};

/** opencode calls a tool `server_tool`, and disables tools by patterns over that name. */
export const createOpencodeDisabledLookup: DisabledLookupFactory = (section) => {
  const patterns = ["tools", "permission"]
    .flatMap((key) => listObjectEntries(getSetting(section, key)))
    .filter(([, value]) => value === false || value === "deny")
    .map(([pattern]) => pattern);
  return (server) => {
    const prefix = `${server.replace(/[^\w-]/g, "_")}_`;
    if (patterns.some((pattern) => pattern.endsWith("*") && matchesPattern(pattern, prefix))) return true;
    return patterns.flatMap((pattern) => {
      if (pattern.startsWith(prefix)) return pattern.slice(prefix.length);
      return pattern.startsWith("*") ? pattern : [];
    });
  };
};
