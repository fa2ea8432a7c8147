// Converts another tool's entry: its keys, its variables, its relative paths and its format's defaults.
import { basename, dirname } from "node:path";
import {
  isObject,
  type JsonObject,
  mapJsonStrings,
  parseExactJson,
  toNativeNumbers,
  toText,
} from "../../util/json/values.ts";
import { matchesPattern } from "../../util/text/pattern.ts";
import { findClosestMatch } from "../../util/text/suggest.ts";
import { splitShellWords } from "../../util/text/words.ts";
import {
  AUTH_FIELDS,
  type ConfigFormat,
  ENTRY_FIELDS,
  OAUTH_FIELDS,
  parseTransportKind,
  RESTRICTING_KEYS,
} from "../file/entry.ts";
import { DEFAULT_TIMEOUTS } from "../file/settings.ts";
import { BRACED_TEXT_PATTERN, escapeTemplate, toVariableName } from "../resolve/variables.ts";
import { COMMON_KEYS, type ImportFormat, type KeyMappingOptions, type ValueConversion } from "./formats.ts";
import type { ExternalEntry, ImportFile } from "./import-file.ts";

/** An entry in chatcli's syntax, with the notes for the import report. */
interface ConvertedEntry {
  fields: JsonObject;
  notes: string[];
}

type ValueConverter = (value: unknown, converted: ConvertedEntry) => unknown;

/** Converts a timeout of unknown unit to milliseconds. A value up to `maxSeconds` is read as seconds. */
function createTimeoutConverter(maxSeconds: number): ValueConverter {
  return (value, { notes }) => {
    if (typeof value !== "number") return value;
    notes.push(`"timeout": ${value} is taken as ${value <= maxSeconds ? "seconds" : "milliseconds"}`);
    return (value <= maxSeconds ? Math.round(value * 1000) : value) || undefined;
  };
}

/** Each returns a value of the wrong type unchanged, for `readEntry` to report. An undefined result drops the key. */
const CONVERSIONS: Record<ValueConversion, ValueConverter> = {
  seconds: (value) => (typeof value === "number" ? Math.round(value * 1000) : value),
  // No tool that counts in seconds allows more than an hour, so a larger value is in milliseconds.
  eitherUnit: createTimeoutConverter(3600),
  likelyMs: createTimeoutConverter(999),
  argv(value, { fields }) {
    const words = typeof value === "string" && value.trim() && !fields.args ? splitShellWords(value) : value;
    if (!Array.isArray(words)) return value;
    const args = [...words.slice(1), ...(Array.isArray(fields.args) ? fields.args : [])];
    if (args.length > 0) fields.args = args;
    return words[0];
  },
  joined: (value) => (Array.isArray(value) ? value.join(" ") : value),
  // Amazon Q takes "127.0.0.1:7778" or ":7778".
  loopback: (value) => String(value).replace(/^[\w.]*:(\d+)$/, "http://127.0.0.1:$1"),
  variables: (value) =>
    isObject(value) ? Object.fromEntries(Object.entries(value).map(([key, name]) => [key, `\${${name}}`])) : value,
  bearer: (token) => ({ type: "bearer", token }),
  transport(value) {
    const name = String(value);
    // opencode's "remote" does not say which transport, so it is detected.
    if (/^remote$/i.test(name)) return undefined;
    if (/^local$/i.test(name)) return "stdio";
    return parseTransportKind(name) ?? value;
  },
};

function normalizeKey(key: string): string {
  return key.toLowerCase().replaceAll("_", "");
}

/** Removes and returns the value at the dotted `path`. An object that becomes empty is removed too. */
function extractValue(fields: JsonObject, path: string): unknown {
  const [outer = "", inner] = path.split(".");
  const key = Object.keys(fields).find((each) => normalizeKey(each) === normalizeKey(outer));
  if (key === undefined) return undefined;
  const value = fields[key];
  if (inner === undefined) {
    delete fields[key];
    return value ?? undefined;
  }
  if (!isObject(value)) return undefined;
  const innerValue = extractValue(value, inner);
  if (Object.keys(value).length === 0) delete fields[key];
  return innerValue;
}

/** Sets the value at the dotted `path`. Objects and `disabledTools` are merged, and otherwise the first value wins. */
function mergeValue({ fields, notes }: ConvertedEntry, path: string, value: unknown): void {
  const [key = "", inner] = path.split(".");
  const added = inner === undefined ? value : { [inner]: value };
  const existing = fields[key];
  if (isObject(existing) && isObject(added)) fields[key] = { ...existing, ...added };
  else if (Array.isArray(existing) && Array.isArray(added) && key === "disabledTools")
    fields[key] = [...existing, ...added];
  else if (existing === undefined || existing === null || isObject(added)) fields[key] = added;
  else if (JSON.stringify(existing) !== JSON.stringify(added)) notes.push(`two keys set "${key}", and one is ignored`);
}

/** Renames each key that differs from a key of `schemaFields` only in case or `_`. */
function normalizeSpelling(fields: JsonObject, schemaFields: object): JsonObject {
  const spellings = new Map(Object.keys(schemaFields).map((key) => [normalizeKey(key), key]));
  return Object.fromEntries(
    Object.entries(fields).map(([key, value]) => [spellings.get(normalizeKey(key)) ?? key, value]),
  );
}

/** Cline nests a server's address under "transport", and Zed used to nest its program under "command". */
function flattenEntry(external: JsonObject): JsonObject {
  const { transport, command, ...rest } = external;
  return {
    ...rest,
    ...(isObject(transport) ? transport : transport !== undefined && { transport }),
    ...(isObject(command) ? command : command !== undefined && { command }),
  };
}

/** Drops unknown keys, which may hold the other tool's tokens. A misspelled restricting key is kept, to be reported. */
function dropUnknownKeys(fields: JsonObject, schemaFields: object, prefix: string, droppedKeys: string[]): JsonObject {
  const isKept = (key: string): boolean =>
    Object.hasOwn(schemaFields, key) || (!prefix && !!findClosestMatch(key, RESTRICTING_KEYS));
  const entries = Object.entries(normalizeSpelling(fields, schemaFields));
  droppedKeys.push(...entries.filter(([key]) => !isKept(key)).map(([key]) => JSON.stringify(prefix + key)));
  return Object.fromEntries(entries.filter(([key]) => isKept(key)));
}

/** Converts a tool's keys to chatcli's names and units. */
function convertKeys(external: JsonObject, format: ImportFormat): ConvertedEntry {
  const converted: ConvertedEntry = { fields: normalizeSpelling(flattenEntry(external), ENTRY_FIELDS), notes: [] };
  const { fields, notes } = converted;
  for (const [from, mapping] of Object.entries({ ...COMMON_KEYS, ...format.keys })) {
    const { to, as, template }: KeyMappingOptions = typeof mapping === "string" ? { to: mapping } : mapping;
    const rawValue = extractValue(fields, from);
    if (rawValue === undefined) continue;
    const nativeValue = Array.isArray(rawValue) ? rawValue : toNativeNumbers(rawValue);
    const value = as
      ? CONVERSIONS[as](nativeValue, converted)
      : (template?.replace("%", () => String(nativeValue)) ?? rawValue);
    if (value !== undefined) for (const path of [to].flat()) mergeValue(converted, path, value);
  }
  if (fields.httpUrl) Object.assign(fields, { url: extractValue(fields, "httpUrl"), transport: "http" });
  if (!fields.transport && !fields.command && typeof fields.url === "string" && format.sseUrl?.test(fields.url))
    fields.transport = "sse";
  delete fields.name;

  if (typeof fields.toolTimeoutMs === "number" && fields.toolTimeoutMs < 1000)
    notes.push(`its timeout is only ${fields.toolTimeoutMs} ms, as ${format.tool} reads it`);
  for (const [name, value] of Object.entries(isObject(fields.env) ? fields.env : {})) {
    if (value !== null) continue;
    mergeValue(converted, "env", { [name]: "" });
    notes.push(`the variable ${name} is made empty, since an entry cannot remove one`);
  }
  const droppedKeys: string[] = [];
  for (const [key, schemaFields] of Object.entries({ auth: AUTH_FIELDS, oauth: OAUTH_FIELDS })) {
    if (!isObject(fields[key])) continue;
    const knownFields = dropUnknownKeys(fields[key], schemaFields, `${key}.`, droppedKeys);
    fields[key] = Object.keys(knownFields).length > 0 ? knownFields : undefined;
  }
  const { transport, command, args, url, ...rest } = dropUnknownKeys(fields, ENTRY_FIELDS, "", droppedKeys);
  if (droppedKeys.length > 0) notes.push(`not imported: ${droppedKeys.join(", ")}`);
  return { fields: { transport, command, args, url, ...rest }, notes };
}

const TEMPLATE_FIELDS = ["command", "args", "env", "envFile", "cwd", "url", "headers", "auth", "oauth"];
const BARE_VARIABLE_FIELDS = ["env", "headers", "auth"];
const TOOL_LIST_FIELDS = ["enabledTools", "disabledTools", "autoApprove", "alwaysAllow"];

const PROMPT_VARIABLE = /\$\{(input:[\w.-]+|user_config\.[\w.]+)\}/g;
/** Variables that only the other tool can expand. */
const UNSUPPORTED_VARIABLE = /\$?\{(?:file|command|config|workspaceFolder):[^{}]*\}|\$\{CLAUDE_PLUGIN_\w+\}/g;
/** Captures the name in `$VAR`, and skips escapes and `${…}`. */
const BARE_VARIABLE = new RegExp(String.raw`\$\$\{?|\$\{${BRACED_TEXT_PATTERN}\}|\$([A-Za-z_]\w*)`, "g");
const SOLE_BARE_VARIABLE = /^(Bearer |Basic )?\$[A-Z_][A-Z\d_]*$/;

function rewriteStrings(fields: JsonObject, keys: string[], rewrite: (text: string) => string): void {
  for (const key of keys) fields[key] = mapJsonStrings(fields[key], rewrite);
}

/** Rewrites a tool's variables in chatcli's syntax. `formerProject` is set if the entry is leaving that project. */
function convertVariables({ fields, notes }: ConvertedEntry, format: ImportFormat, formerProject?: string): void {
  for (const [pattern, replacement] of format.variables ?? [])
    rewriteStrings(fields, TEMPLATE_FIELDS, (text) => text.replace(pattern, replacement));
  for (const [pattern, replacement] of format.argVariables ?? [])
    rewriteStrings(fields, ["args"], (text) => text.replace(pattern, replacement));
  const variableNotes = new Set<string>();
  rewriteStrings(fields, TEMPLATE_FIELDS, (text) => {
    for (const [raw, name = ""] of text.matchAll(PROMPT_VARIABLE))
      variableNotes.add(`${raw} is not asked for here: export ${toVariableName(name)}`);
    for (const [raw] of text.matchAll(UNSUPPORTED_VARIABLE)) {
      const hint = raw.includes("PLUGIN") ? "use chatcli plugins install" : "replace it with a ${VAR}";
      variableNotes.add(`${raw} cannot be expanded: ${hint}`);
    }
    return text
      .replace(/\$\{process\.env\.(\w+)\}/g, (raw, name) => {
        variableNotes.add(`${raw} is now \${${name}}`);
        return `\${${name}}`;
      })
      .replace(/\$\{workspaceFolder(Basename)?\}/g, (raw, isBasename) => {
        if (formerProject) return escapeTemplate(isBasename ? basename(formerProject) : formerProject);
        variableNotes.add(`${raw} is the caller's working directory`);
        return raw;
      });
  });
  notes.push(...variableNotes);
}

function isRelativePath(path: unknown): path is string {
  return typeof path === "string" && !/^[/~$]/.test(path);
}

/** Makes `cwd` and `envFile` absolute, where they were relative to the former project or to the imported file. */
function resolveRelativePaths({ fields, notes }: ConvertedEntry, source: ImportFile, formerProject?: string): void {
  const cwd = fields.cwd ?? ".";
  const words = [fields.command, fields.args].flat();
  const usesRelativePath = fields.cwd || words.some((word) => /^\.\.?(\/|$)/.test(toText(word)));
  const baseDirectory = source.format.relativeToFile && usesRelativePath ? dirname(source.file) : formerProject;
  if (baseDirectory && fields.command && isRelativePath(cwd)) {
    fields.cwd = escapeTemplate(cwd === "." ? baseDirectory : `${baseDirectory}/${cwd}`);
    notes.push(`it runs in ${fields.cwd}`);
  }
  if (formerProject && isRelativePath(fields.envFile))
    fields.envFile = `${escapeTemplate(formerProject)}/${fields.envFile}`;
}

/** Merges `enabledTools` and `disabledTools` into one list, since the array format applies only one. */
function mergeToolLists(fields: JsonObject): void {
  const { enabledTools } = fields;
  const disabledTools = fields.disabledTools ?? [];
  if (!Array.isArray(enabledTools) || !Array.isArray(disabledTools)) return;
  const stripPrefix = (tool: unknown): string => String(tool).replace(/^mcp_/, "");
  const disabledPatterns = disabledTools.map(stripPrefix);
  const visibleTools = enabledTools.filter(
    (tool) => !disabledPatterns.some((pattern) => matchesPattern(pattern, stripPrefix(tool))),
  );
  if (visibleTools.some((tool) => stripPrefix(tool) === "*")) fields.enabledTools = undefined;
  else if (disabledPatterns.length > 0 && visibleTools.some((tool) => stripPrefix(tool).includes("*")))
    throw new Error('the array form cannot hold both "disabledTools" and a pattern in "enabledTools"');
  else if (visibleTools.length > 0) Object.assign(fields, { enabledTools: visibleTools, disabledTools: undefined });
  else Object.assign(fields, { enabledTools: undefined, disabledTools: ["*"] });
}

function rewriteBareVariables(fields: JsonObject, rewrite: (name: string, template: string) => string): void {
  rewriteStrings(fields, BARE_VARIABLE_FIELDS, (template) =>
    template.replace(BARE_VARIABLE, (raw, name?: string) => (name ? rewrite(name, template) : raw)),
  );
}

/** Writes out the defaults of `sourceFormat` that differ in the other format. */
function convertConfigFormat(fields: JsonObject, sourceFormat: ConfigFormat): void {
  if (!fields.initTimeout) fields.startupTimeoutMs ??= DEFAULT_TIMEOUTS[sourceFormat].start.ms;
  if (sourceFormat === "array") {
    fields.enabled ??= false;
    if (Array.isArray(fields.enabledTools))
      fields[fields.enabledTools.length > 0 ? "disabledTools" : "enabledTools"] = undefined;
    rewriteBareVariables(fields, (name) => `\${${name}}`);
    return;
  }
  fields.enabled ??= !fields.disabled;
  if (fields.command && !fields.url) fields.transport ??= "stdio";
  mergeToolLists(fields);
  // The array format would truncate `pa$word`. This default restores `$word` if it is unset, as the object format does.
  rewriteBareVariables(fields, (name, template) =>
    SOLE_BARE_VARIABLE.test(template) ? `\${${name}}` : `\${${name}:-\${${name}:-$}${name}}`,
  );
}

/** Converts `external` for the `destination` file. Throws the reason if it cannot be converted. */
export function convertEntry(
  external: ExternalEntry,
  source: ImportFile,
  destination: { format: ConfigFormat; project?: string },
): ConvertedEntry {
  const { name, project, disabled } = external;
  if (!isObject(external.fields)) throw new Error("the entry is not an object");
  if (source.format.id === "zed" && !external.fields.command && !external.fields.url)
    throw new Error('a Zed extension provides the server, so the entry has no "command" or "url"');
  const converted = convertKeys(parseExactJson(JSON.stringify(external.fields)) as JsonObject, source.format);
  const { fields } = converted;
  const formerProject = project === destination.project ? undefined : project;
  convertVariables(converted, source.format, formerProject);
  resolveRelativePaths(converted, source, formerProject);
  // The server may be renamed, so its tool lists must not depend on its name.
  rewriteStrings(fields, TOOL_LIST_FIELDS, (tool) => tool.replace(`mcp__${name}__`, ""));
  if (disabled === true) fields.enabled = false;
  else if (disabled && disabled.length > 0) fields.disabledTools = [fields.disabledTools ?? [], disabled].flat();
  if (external.format !== destination.format) convertConfigFormat(fields, external.format);
  return converted;
}
