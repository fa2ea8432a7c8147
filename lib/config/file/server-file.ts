import type { Node } from "jsonc-parser";
import { findClosestMatch } from "../../util/text/suggest.ts";
import { quoteShellWord } from "../../util/text/words.ts";
import { type Diagnostic, type JsonDocument, MAX_ENTRY_COUNT } from "./document.ts";
import { type ConfigFormat, type Entry, readEntry } from "./entry.ts";
import { getProperties, type JsonProperty } from "./field-reader.ts";

export interface ServerFile {
  entries: Entry[];
  /** The error that makes the whole file unusable. */
  error?: Diagnostic;
  /** The array or object that holds the entries, if there is one. */
  list?: Node;
}

const ENTRY_ADDRESS_KEY = /^(command|url|serverurl|httpurl|baseurl)$/i;

/** Finds a property in any letter case. `name` must be in lower case. */
export function findProperty(node: Node, name: string): JsonProperty | undefined {
  return getProperties(node).find((property) => property.name.toLowerCase() === name);
}

function isEntryNode(node: Node): boolean {
  return getProperties(node).some(({ name, value }) => ENTRY_ADDRESS_KEY.test(name) && value.type === "string");
}

function findServerList(document: JsonDocument, root: Node): Node | undefined {
  const properties = getProperties(root);
  const [list, duplicate] = properties.filter(({ name }) => /^(mcp)?servers$/i.test(name));
  if (duplicate) document.addError(duplicate.key, `"${duplicate.name}" is a second list of servers`, "Merge the two.");
  if (list) return list.value.type === "null" ? undefined : list.value;
  // Claude Code plugins put their entries at the top level.
  if (properties.some(({ value }) => isEntryNode(value))) return root;
  for (const { name, key } of properties) {
    const message = `unknown key ${JSON.stringify(name)}`;
    if (findClosestMatch(name, ["mcpServers"])) document.addError(key, message, 'Did you mean "mcpServers"?');
    else if (name === "mcp" || name === "context_servers")
      document.addError(key, message, `Convert the file: chatcli config import ${quoteShellWord(document.file)}`);
  }
  return undefined;
}

function readEntries(document: JsonDocument, list: Node): Entry[] {
  const format: ConfigFormat = list.type === "array" ? "array" : "object";
  const items =
    format === "object"
      ? getProperties(list).filter(({ name }) => name !== "$schema")
      : (list.children ?? []).map((value) => ({ name: findProperty(value, "name")?.value.value as unknown, value }));
  const entries = new Map<string, Entry>();
  items.forEach(({ name, value }, index) => {
    const hasName = typeof name === "string" && name !== "";
    const entry = readEntry(document, value, format, hasName ? name : `#${index + 1}`);
    const diagnosticCount = document.diagnostics.length;
    if (!hasName) document.addError(value, `server #${index + 1} has no name`, 'Add a "name".');
    else if (entries.has(name))
      document.addError(value, `duplicate server name ${JSON.stringify(name)}`, "Rename one of the two.");
    entry.diagnostics.push(...document.diagnostics.slice(diagnosticCount));
    entries.set(entry.name, entry);
  });
  return [...entries.values()];
}

/** Reads the entries of a file in either format. */
export function readServerFile(document: JsonDocument): ServerFile {
  const { root } = document;
  if (root && root.type !== "object")
    document.addError(root, "the file must contain a JSON object", 'Start from: {"mcpServers": {}}');
  const list = root && findServerList(document, root);
  if (list && list.type !== "array" && list.type !== "object") {
    document.addError(list, '"mcpServers" must be an array or an object', "Correct the value.");
  } else if (list && (list.children?.length ?? 0) > MAX_ENTRY_COUNT) {
    document.addError(list, `the file is over the limit of ${MAX_ENTRY_COUNT} servers`, "Split it.");
  }
  const [error] = document.diagnostics;
  if (error) return { entries: [], error };
  return { entries: list ? readEntries(document, list) : [], list };
}
