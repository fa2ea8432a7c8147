import type { Node } from "jsonc-parser";
import type * as v from "valibot";
import { type JsonDocument, MAX_ENTRY_COUNT } from "./document.ts";
import {
  createFieldReader,
  type FieldReaderOptions,
  getExactValue,
  getProperties,
  type ParsedFields,
} from "./field-reader.ts";

/** The keys of one kind of object in `triggers.json`. */
interface ObjectSchema<Fields extends v.ObjectEntries> {
  fields: Fields;
  required: string[];
  read(document: JsonDocument, node: Node, messagePrefix: string): ParsedFields<Fields>;
}

/** Every misspelled key is an error, since ignoring it could widen a rule or drop a limit. */
export function defineObjectSchema<Fields extends v.ObjectEntries>(
  fields: Fields,
  required: (keyof Fields & string)[] = [],
  aliases?: FieldReaderOptions<Fields>["aliases"],
): ObjectSchema<Fields> {
  const read = createFieldReader({ fields, aliases, restricting: Object.keys(fields), warnUnknown: true });
  return { fields, required, read };
}

/** Reads one item of a list, such as a rule. Its diagnostics start with the item's number and name. */
export class ListItemReader {
  readonly name: string;
  readonly node: Node;
  /** Whether `readFields` or `addError` has reported an error for this item. */
  hasErrors = false;
  readonly #document: JsonDocument;
  readonly #itemKind: string;
  readonly #messagePrefix: string;

  constructor(document: JsonDocument, node: Node, itemKind: string, index: number) {
    const name: unknown = getProperties(node).find(({ name }) => name.toLowerCase() === "name")?.value.value;
    this.name = typeof name === "string" ? name : "";
    this.node = node;
    this.#document = document;
    this.#itemKind = itemKind;
    this.#messagePrefix = `${itemKind} #${index + 1} (${JSON.stringify(this.name)}): `;
  }

  addError(errorNode: Node | undefined, message: string, hint: string, details?: string[]): void {
    this.hasErrors = true;
    this.#document.addError(errorNode ?? this.node, this.#messagePrefix + message, hint, details);
  }

  addWarning(errorNode: Node | undefined, message: string, hint: string): void {
    this.#document.addWarning(errorNode ?? this.node, this.#messagePrefix + message, hint);
  }

  /** Reads the item itself, or an object inside it. */
  readFields<Fields extends v.ObjectEntries>(
    { read, required }: ObjectSchema<Fields>,
    node = this.node,
  ): ParsedFields<Fields> {
    const { diagnostics } = this.#document;
    const previousCount = diagnostics.length;
    const parsed = read(this.#document, node, this.#messagePrefix);
    if (diagnostics.slice(previousCount).some(({ severity }) => severity === "error")) this.hasErrors = true;
    for (const key of node.type === "object" ? required : [])
      if (!parsed.nodes[key] || parsed.values[key] === "")
        this.addError(parsed.nodes[key] ?? node, `"${key}" is required`, "Give it a value.");
    return parsed;
  }

  /** Returns the only one of `keys` that is in `nodes`, and otherwise adds an error. */
  requireOneOf<Key extends string>(
    keys: readonly Key[],
    nodes: { [K in Key]?: Node },
    errorNode?: Node,
  ): Key | undefined {
    const presentKeys = keys.filter((key) => nodes[key]);
    if (presentKeys.length === 1) return presentKeys[0];
    const message = `it needs exactly one of "${keys.join('", "')}"`;
    this.addError(errorNode, message, `It has ${presentKeys.join(" and ") || "none"}.`);
    return undefined;
  }

  /** A value in which long numbers keep their digits. */
  getExactValue(node: Node | undefined): unknown {
    return node && getExactValue(this.#document, node);
  }

  checkName(usedNames: Set<string>, errorNode: Node | undefined): void {
    const itemKind = this.#itemKind;
    if (!this.name.trim())
      this.addError(errorNode, `${itemKind} name is required`, `Give it a "name" that no other ${itemKind} has.`);
    else if (usedNames.has(this.name))
      this.addError(errorNode, `duplicate ${itemKind} name ${JSON.stringify(this.name)}`, "Rename one of the two.");
    usedNames.add(this.name);
  }
}

/** Creates a reader for each item of `list`. An item that is not an object is reported and omitted. */
export function createListItemReaders(
  document: JsonDocument,
  list: Node | undefined,
  itemKind: string,
): ListItemReader[] {
  const items = list?.type === "array" ? (list.children ?? []) : [];
  if (list && items.length > MAX_ENTRY_COUNT) {
    document.addError(list, `the file is over the limit of ${MAX_ENTRY_COUNT} ${itemKind}s`, "Merge or remove some.");
    return [];
  }
  return items.flatMap((node, index) => {
    const reader = new ListItemReader(document, node, itemKind, index);
    if (node.type === "object") return reader;
    reader.addError(node, `a ${itemKind} must be an object`, 'Write it as {"name": …}.');
    return [];
  });
}
