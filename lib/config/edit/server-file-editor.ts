import type { Node } from "jsonc-parser";
import { AppError } from "../../util/errors.ts";
import { readFileIfExists, writeFileAtomic } from "../../util/io/files.ts";
import type { JsonObject } from "../../util/json/values.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";
import { createDiagnosticError, type Diagnostic, JsonDocument } from "../file/document.ts";
import { type ConfigFormat, type Entry, readEntryFields } from "../file/entry.ts";
import { getProperties } from "../file/field-reader.ts";
import { withEditLock } from "../file/record-store.ts";
import { findProperty, readServerFile } from "../file/server-file.ts";
import { statManagedFile } from "../file/stat.ts";
import { appendMembers, removeMember, replaceValue } from "./json-splice.ts";

const NEW_FILE_TEXT = '{\n  "mcpServers": {}\n}\n';
const BOM = "\uFEFF";

/** A field, or a key inside one such as `env`. An undefined value removes it. */
export type FieldChange = [path: [field: string, key?: string], value: unknown];

/** Edits the text of a server file in memory, preserving everything outside the edited values. */
export class ServerFileEditor {
  document!: JsonDocument;
  entries = new Map<string, Entry>();
  #list?: Node;

  constructor(file: string) {
    const isNew = !statManagedFile(file) || readFileIfExists(file)?.trim() === "";
    this.#setText(isNew ? NEW_FILE_TEXT : undefined, file);
  }

  /** Parses `text`, or else the content of `file`, and throws if it is not a valid server file. */
  #setText(text: string | undefined, file = this.document.file): void {
    const document = new JsonDocument(file, text);
    const { entries, list, error } = readServerFile(document);
    if (error) throw createDiagnosticError(error);
    this.document = document;
    this.entries = new Map(entries.map((entry) => [entry.name, entry]));
    this.#list = list;
  }

  get format(): ConfigFormat {
    return this.#list?.type === "array" ? "array" : "object";
  }

  getEntry(name: string): Entry & { node: Node } {
    const entry = this.entries.get(name);
    if (entry?.node) return { ...entry, node: entry.node };
    const hint = `${formatSuggestion(name, this.entries.keys())}List the servers: chatcli config list`;
    throw new AppError("unknown-server", `${this.document.file} has no server "${name}"`, hint);
  }

  /** Adds entries that are already converted to this file's format. */
  addEntries(entries: [name: string, fields: JsonObject][]): void {
    const { text, root } = this.document;
    if (entries.length === 0 || !root) return;
    if (this.#list) {
      const members = entries.map(([key, value]) =>
        this.format === "array" ? { value: { name: key, ...value } } : { key, value },
      );
      this.#setText(appendMembers(text, this.#list, members));
    } else {
      const nullList = findProperty(root, "mcpservers") ?? findProperty(root, "servers");
      this.#setProperty(root, nullList?.value, "mcpServers", Object.fromEntries(entries));
    }
  }

  removeEntry(name: string): void {
    const { node } = this.getEntry(name);
    this.#setText(removeMember(this.document.text, this.format === "array" ? node : (node.parent ?? node)));
  }

  /** The value of a field, under whichever spelling the entry uses. */
  getFieldNode(name: string, field: string): Node | undefined {
    const { node } = this.getEntry(name);
    const nodes: Record<string, Node | undefined> = readEntryFields(this.document, node).nodes;
    return (Object.hasOwn(nodes, field) ? nodes[field] : undefined) ?? findProperty(node, field.toLowerCase())?.value;
  }

  applyChange(name: string, [[field, key], value]: FieldChange): void {
    const { node } = this.getEntry(name);
    if (node.type !== "object")
      throw new AppError("config", `server "${name}" is not an object`, `Remove it: chatcli config remove ${name}`);
    const current = this.getFieldNode(name, field);
    if (key === undefined) this.#setProperty(node, current, field, value);
    else if (current?.type === "object") {
      const normalizeKey = (text: string): string => (field === "env" ? text : text.toLowerCase());
      const property = getProperties(current).findLast((each) => normalizeKey(each.name) === normalizeKey(key));
      this.#setProperty(current, property?.value, key, value);
    } else if (value !== undefined) this.#setProperty(node, current, field, { [key]: value });
  }

  /** Applies `changes`, and throws if the entry then has an error that is not in `previousDiagnostics`. */
  applyChanges(name: string, changes: FieldChange[], previousDiagnostics: Diagnostic[] = []): void {
    const previousMessages = new Set(previousDiagnostics.map(({ message }) => message));
    for (const change of changes) this.applyChange(name, change);
    const { diagnostics } = this.getEntry(name);
    const error = diagnostics.find(({ severity, message }) => severity === "error" && !previousMessages.has(message));
    if (error) throw new AppError("usage", error.message, `${error.hint} Nothing was changed.`);
  }

  /** Uses the key that the entry already has, since `disabled` means something to other tools too. */
  setEnabled(name: string, enabled: boolean): void {
    if (this.getFieldNode(name, "disabled")) this.applyChange(name, [["disabled"], !enabled]);
    if (this.getEntry(name).enabled !== enabled) this.applyChange(name, [["enabled"], enabled]);
  }

  #setProperty(object: Node, current: Node | undefined, key: string, value: unknown): void {
    const { text } = this.document;
    if (value !== undefined)
      this.#setText(current ? replaceValue(text, current, value) : appendMembers(text, object, [{ key, value }]));
    else if (current?.parent) this.#setText(removeMember(text, current.parent));
  }
}

/** Reads, changes and replaces a file under one lock. If `change` throws, the file stays as it was. */
export function editServerFile(file: string, change: (editor: ServerFileEditor) => void): Promise<ServerFileEditor> {
  return withEditLock(file, () => {
    const editor = new ServerFileEditor(file);
    const originalText = editor.document.text;
    change(editor);
    const { text } = editor.document;
    if (text !== originalText) writeFileAtomic(file, readFileIfExists(file)?.startsWith(BOM) ? BOM + text : text);
    return editor;
  });
}
