import { getNodeValue, type Node } from "jsonc-parser";
import * as v from "valibot";
import { isObject, type JsonObject, parseExactJson } from "../../util/json/values.ts";
import { findClosestMatch } from "../../util/text/suggest.ts";
import type { JsonDocument } from "./document.ts";

/** The fields of one kind of JSON object. Each schema's message completes the sentence `"key" must be …`. */
export interface FieldReaderOptions<Fields extends v.ObjectEntries> {
  fields: Fields;
  /** Other spellings of a key, in lower case. */
  aliases?: Record<string, keyof Fields & string>;
  /** Keys whose misspelling is an error, since ignoring it would drop a restriction. */
  restricting?: readonly string[];
  /** Keys whose numbers and booleans are read as their source text. */
  verbatim?: readonly string[];
  /** Whether an unknown key that resembles no field gets a warning. */
  warnUnknown?: boolean;
}

export interface ParsedFields<Fields extends v.ObjectEntries> {
  values: { [Key in keyof Fields]?: v.InferOutput<Fields[Key]> };
  /** The value node of every known key, also if the value is invalid. */
  nodes: { [Key in keyof Fields]?: Node };
}

export interface JsonProperty {
  name: string;
  key: Node;
  value: Node;
}

export function getProperties(node: Node): JsonProperty[] {
  if (node.type !== "object") return [];
  return (node.children ?? []).flatMap(({ children: [key, value] = [] }) =>
    key && value ? [{ name: String(key.value), key, value }] : [],
  );
}

/** A node's value, with `parseScalar` applied to the source text of each number and boolean. */
function convertNode(document: JsonDocument, node: Node, parseScalar: (source: string) => unknown): unknown {
  if (node.type === "array") return node.children?.map((child) => convertNode(document, child, parseScalar));
  if (node.type === "object")
    return Object.fromEntries(
      getProperties(node).map(({ name, value }) => [name, convertNode(document, value, parseScalar)]),
    );
  const isScalar = node.type === "number" || node.type === "boolean";
  return isScalar ? parseScalar(document.text.slice(node.offset, node.offset + node.length)) : node.value;
}

/** A node's value, in which every number keeps its source digits. */
export function getExactValue(document: JsonDocument, node: Node): unknown {
  return convertNode(document, node, parseExactJson);
}

/** Creates a reader for objects with `options.fields`. Keys ignore case, and diagnostics are added to the document. */
export function createFieldReader<Fields extends v.ObjectEntries>(
  options: FieldReaderOptions<Fields>,
): (document: JsonDocument, node: Node, messagePrefix?: string) => ParsedFields<Fields> {
  const fieldNames = Object.keys(options.fields);
  const spellings = new Map([
    ...fieldNames.map((key) => [key.toLowerCase(), key] as const),
    ...Object.entries(options.aliases ?? {}),
  ]);

  function reportUnknownKey(document: JsonDocument, { name, key }: JsonProperty, messagePrefix: string): void {
    const closestKey = findClosestMatch(name, fieldNames);
    const message = `${messagePrefix}unknown key ${JSON.stringify(name)}`;
    const hint = closestKey ? `Did you mean "${closestKey}"?` : `It is ignored. The keys are ${fieldNames.join(", ")}.`;
    if (closestKey && options.restricting?.includes(closestKey)) document.addError(key, message, hint);
    else if (closestKey || options.warnUnknown) document.addWarning(key, message, hint);
  }

  return (document, node, messagePrefix = "") => {
    const values: Record<string, unknown> = {};
    const nodes: Record<string, Node> = {};
    for (const property of getProperties(node)) {
      const { name, key, value } = property;
      const field = spellings.get(name.toLowerCase());
      const schema = field && options.fields[field];
      if (!field || !schema) {
        reportUnknownKey(document, property, messagePrefix);
        continue;
      }
      if (value.type === "null") continue;
      const input = options.verbatim?.includes(field) ? convertNode(document, value, String) : getNodeValue(value);
      const result = v.safeParse(schema, input);
      if (nodes[field]) document.addError(key, `${messagePrefix}"${field}" is set twice`, "Keep one of the two.");
      else if (result.success) values[field] = result.output;
      else
        document.addError(value, `${messagePrefix}"${name}" must be ${result.issues[0].message}`, "Correct the value.");
      nodes[field] ??= value;
    }
    return { values, nodes } as ParsedFields<Fields>;
  };
}

export const STRING_FIELD = v.string("a string");
export const BOOLEAN_FIELD = v.boolean("true or false");
export const STRING_LIST_FIELD = v.array(v.string("a list of strings"), "a list of strings");
export const OBJECT_FIELD = v.custom<JsonObject>(isObject, "an object");

const STRING_MAP_MESSAGE = "an object whose values are strings";
const POSITIVE_INTEGER_MESSAGE = "a positive integer";
export const STRING_MAP_FIELD = v.record(v.string(), v.string(STRING_MAP_MESSAGE), STRING_MAP_MESSAGE);
export const POSITIVE_INTEGER_FIELD = v.pipe(
  v.number(POSITIVE_INTEGER_MESSAGE),
  v.integer(POSITIVE_INTEGER_MESSAGE),
  v.minValue(1, POSITIVE_INTEGER_MESSAGE),
);

export function withDescription<Schema extends v.GenericSchema>(
  schema: Schema,
  description: string,
): v.GenericSchema<v.InferInput<Schema>, v.InferOutput<Schema>> {
  return v.pipe(schema, v.description(description));
}
