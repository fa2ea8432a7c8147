export type JsonObject = Record<string, unknown>;

/** The standard's source text access, which TypeScript's library does not declare. */
interface JsonWithSource {
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): unknown;
  rawJSON(text: string): unknown;
  isRawJSON(value: unknown): value is { rawJSON: string };
}
const jsonWithSource = JSON as unknown as JsonWithSource;

// Matches a number that may change in a round trip: 16 digits or more, a trailing zero, an exponent, a very small
// value, or -0. A reviver is several times slower than a plain parse, so it runs only after a match. The lookbehind
// skips a colon after an escaped quote, which is inside a string that contains JSON.
const LOSSY_NUMBER_PATTERN =
  /(?:^|[,[]|:(?<![^\\]\\":))\s*(?:-?(?:[\d.]{16}|\d+\.\d*0(?!\d)|[\d.]+[eE][-+\d]|0\.0{6})|-0(?![.\d]))/;

/** Parses JSON so that `JSON.stringify` reproduces the source digits of every number. */
export function parseExactJson(text: string): unknown {
  if (!LOSSY_NUMBER_PATTERN.test(text)) return JSON.parse(text);
  return jsonWithSource.parse(text, (_key, value, { source }) =>
    typeof value === "number" && String(value) !== source ? jsonWithSource.rawJSON(source) : value,
  );
}

/** As `parseExactJson`, but returns undefined if `text` is not JSON. */
export function tryParseJson(text: string): unknown {
  // Most text is not JSON, and a parse that throws is slow.
  if (!/^\s*[-[{"\dtfn]/.test(text)) return undefined;
  try {
    return parseExactJson(text);
  } catch {
    return undefined;
  }
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !jsonWithSource.isRawJSON(value);
}

/** The items of `value` that are objects. Empty if `value` is not an array. */
export function filterObjects(value: unknown): JsonObject[] {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

/** Returns a string unchanged, and any other value as JSON. */
export function toText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

/** The value at a `path` of own keys and array indexes, or undefined. */
export function getValueAtPath(value: unknown, path: string[]): unknown {
  let current = value;
  for (const key of path) {
    const isContainer = isObject(current) || (Array.isArray(current) && key !== "length");
    if (!isContainer || !Object.hasOwn(current as object, key)) return undefined;
    current = (current as JsonObject)[key];
  }
  return current;
}

/**
 * Copies `value`, replacing each leaf with `mapLeaf(leaf)` and each key with `mapKey(key)`. A leaf is a primitive, an
 * exact number, or an object with a `toJSON` method, such as a `RawJson`.
 */
export function mapJson(
  value: unknown,
  mapLeaf: (leaf: unknown) => unknown,
  mapKey?: (key: string) => string,
): unknown {
  if (Array.isArray(value)) return value.map((item) => mapJson(item, mapLeaf, mapKey));
  if (!isObject(value) || typeof value.toJSON === "function") return mapLeaf(value);
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [mapKey ? mapKey(key) : key, mapJson(item, mapLeaf, mapKey)]),
  );
}

/** Copies `value`, replacing each string that is not a key with `mapString(string)`. */
export function mapJsonStrings(value: unknown, mapString: (text: string) => unknown): unknown {
  return mapJson(value, (leaf) => (typeof leaf === "string" ? mapString(leaf) : leaf));
}

/** Every string in `value` that is not a key, in document order. */
export function listJsonStrings(value: unknown): string[] {
  const strings: string[] = [];
  mapJsonStrings(value, (text) => strings.push(text));
  return strings;
}

/** Copies `value`, converting the exact numbers of `parseExactJson` to JavaScript numbers. */
export function toNativeNumbers<T>(value: T): T {
  return mapJson(value, (leaf) => (jsonWithSource.isRawJSON(leaf) ? Number(leaf.rawJSON) : leaf)) as T;
}
