import { AppError } from "../util/errors.ts";
import type { ArgumentPair } from "../util/json/user-input.ts";
import { filterObjects, getValueAtPath, isObject, type JsonObject, toText, tryParseJson } from "../util/json/values.ts";

const TYPE_NAMES = new Set(["string", "number", "integer", "boolean", "null", "array", "object"]);
const BRANCH_KEYWORDS = ["anyOf", "oneOf", "allOf", "then", "else"];

/** Returns the target of a `$ref` within `root`, or undefined for an external or invalid reference. */
export function resolveLocalRef({ $ref }: JsonObject, root: unknown): unknown {
  if (typeof $ref !== "string" || !/^#(\/|$)/.test($ref)) return undefined;
  try {
    const unescapeSegment = (segment: string): string => segment.replaceAll("~1", "/").replaceAll("~0", "~");
    return getValueAtPath(root, $ref.split("/").slice(1).map(decodeURIComponent).map(unescapeSegment));
  } catch {
    return undefined;
  }
}

/** Returns the branches of `schema`: itself, and every subschema that applies to the same value, recursively. */
export function collectBranches(schema: unknown, root: unknown, visited = new Set<unknown>()): JsonObject[] {
  if (!isObject(schema) || visited.has(schema)) return [];
  visited.add(schema);
  const subschemas = [resolveLocalRef(schema, root), ...BRANCH_KEYWORDS.map((keyword) => schema[keyword])];
  return [schema, ...subschemas.flat().flatMap((branch) => collectBranches(branch, root, visited))];
}

/** Returns the branches of each property that the object schema `schema` declares. */
export function getParameters(schema: unknown, root = schema): Map<string, JsonObject[]> {
  const parameters = new Map<string, JsonObject[]>();
  for (const { properties } of collectBranches(schema, root)) {
    for (const [key, property] of Object.entries(isObject(properties) ? properties : {})) {
      parameters.set(key, [...(parameters.get(key) ?? []), ...collectBranches(property, root)]);
    }
  }
  return parameters;
}

/** Returns the `required` names, except those with a `default`, which some generators also mark as required. */
export function getRequiredNames(schema: unknown, root = schema): string[] {
  if (!isObject(schema) || !Array.isArray(schema.required)) return [];
  const parameters = getParameters(schema, root);
  const names = schema.required.filter((name) => typeof name === "string");
  return names.filter((name) => !parameters.get(name)?.some((branch) => "default" in branch));
}

/** Returns the `type` of one branch. It is ignored beside typed alternatives, where some generators emit a wrong one. */
export function getDeclaredTypes({ type, anyOf, oneOf }: JsonObject): string[] {
  const hasTypedAlternative = filterObjects(anyOf ?? oneOf).some((branch) => branch.type || branch.$ref);
  const types = [type].flat() as string[];
  return !hasTypedAlternative && types.every((name) => TYPE_NAMES.has(name)) ? types : [];
}

/** Whether `schema` allows null without the type `null`, as OpenAPI and Python's `x: int = None` do. */
export function isNullable(schema: JsonObject): boolean {
  return schema.nullable === true || schema.default === null;
}

/** Merges the keywords of `branches`. An earlier branch takes precedence. */
export function mergeKeywords(branches: JsonObject[]): JsonObject {
  return Object.assign({}, ...branches.toReversed());
}

export function collectTypes(branches: JsonObject[]): string[] {
  return [...new Set(branches.flatMap(getDeclaredTypes))];
}

/** Returns the values of `enum` and `const` in `branches`. */
export function getEnumValues(branches: JsonObject[]): unknown[] {
  return branches.flatMap((branch) => {
    if (Array.isArray(branch.enum)) return branch.enum;
    return "const" in branch ? [branch.const] : [];
  });
}

/** Returns the branches of the array item at `index`. */
export function getItemBranches(branches: JsonObject[], root: unknown, index = 0): JsonObject[] {
  return branches.flatMap(({ prefixItems, items }) => {
    const tuple = [prefixItems, items].find(Array.isArray);
    return collectBranches(tuple?.[index] ?? items, root);
  });
}

/** Returns the JSON type of `value`. A `JSON.rawJSON` object is a number. */
export function getJsonType(value: unknown): string {
  if (typeof value !== "object") return typeof value;
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return isObject(value) ? "object" : "number";
}

function isAnyStringAllowed(branches: JsonObject[]): boolean {
  return branches.some((branch) => getDeclaredTypes(branch).includes("string") && getEnumValues([branch]).length === 0);
}

/** Converts `text` to a type that `branches` allow. If none fits it stays a string, which validation then reports. */
function coerceText(text: string, branches: JsonObject[]): unknown {
  const enumValues = getEnumValues(branches);
  if (isAnyStringAllowed(branches) || enumValues.includes(text)) return text;
  const enumValue = enumValues.find((candidate) => toText(candidate) === text);
  if (enumValue !== undefined) return enumValue;
  const types = collectTypes(branches).map((type) => (type === "integer" ? "number" : type));
  if (types.length === 0) return text;
  if (branches.some(isNullable)) types.push("null");
  const value = tryParseJson(text);
  return types.includes(getJsonType(value)) && typeof value !== "string" ? value : text;
}

/** Parses `key=[…]` as a JSON array, and other `text` as one item. Throws if text in brackets is invalid JSON. */
function parseArrayItems(key: string, text: string): unknown[] {
  if (!text.trimStart().startsWith("[") || !text.trimEnd().endsWith("]")) return [text];
  const value = tryParseJson(text);
  if (Array.isArray(value)) return value;
  throw new AppError(
    "bad-arguments",
    `argument "${key}" looks like an array, but is not valid JSON`,
    `Quote it for the shell, as in ${key}='["a","b"]'. One item in brackets is ${key}='["[a]"]'.`,
  );
}

/** Returns the value of the argument `key` from all of its `pairs`. Repeated pairs form an array. */
function coercePairs(key: string, pairs: ArgumentPair[], branches: JsonObject[], root: unknown): unknown {
  const types = collectTypes(branches);
  const acceptsArray = types.includes("array");
  const [firstPair] = pairs;
  if (firstPair && pairs.length === 1) {
    if ("json" in firstPair) return firstPair.json;
    const value = coerceText(firstPair.text, branches);
    const isArrayItem = acceptsArray && typeof value === "string" && !isAnyStringAllowed(branches);
    if (!isArrayItem || getEnumValues(branches).includes(value)) return value;
  } else if (types.length > 0 && !acceptsArray) {
    const message = `argument "${key}" is given ${pairs.length} times, but is not a list`;
    throw new AppError("bad-arguments", message, "Give it once.");
  }
  return pairs.flatMap((pair, index) => {
    if ("json" in pair) return [pair.json];
    const item = coerceText(pair.text, getItemBranches(branches, root, index));
    return acceptsArray && typeof item === "string" ? parseArrayItems(key, item) : [item];
  });
}

/** Converts command-line `pairs` to arguments. `schema` alone decides the type of each, so `id=007` can stay a string. */
export function coerceArguments(pairs: ArgumentPair[], schema: unknown): JsonObject {
  const parameters = getParameters(schema);
  const additionalBranches = collectBranches(isObject(schema) ? schema.additionalProperties : undefined, schema);
  const entries = Map.groupBy(pairs, (pair) => pair.key)
    .entries()
    .map(([key, keyPairs]) => [key, coercePairs(key, keyPairs, parameters.get(key) ?? additionalBranches, schema)]);
  return Object.fromEntries(entries);
}
