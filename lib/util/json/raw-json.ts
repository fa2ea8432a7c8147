import { mapJson, mapJsonStrings, parseExactJson } from "./values.ts";

/** JSON text, or the bytes of one `RawJson` value within it. */
export type JsonPart = string | Buffer;

const DECODE_CHUNK_BYTES = 256 * 1024;
/** The distance from the backslash of a `\uXXXX` escape to its last byte. */
const MAX_ESCAPE_OFFSET = 5;
const QUOTE = 0x22;
const OPEN_BRACE = 0x7b;
const BACKSLASH = 0x5c;

let placeholder: string | undefined;
/** The `RawJson` values that the current `serializeJsonParts` call has encountered. */
let collectedValues: RawJson[] | undefined;

/** A random string that replaces a `RawJson` value in JSON text. No server or caller can predict it. */
function getPlaceholder(): string {
  placeholder ??= crypto.randomUUID();
  return placeholder;
}

/** A large JSON value, stored as its valid UTF-8 source. The parsed value would take several times the memory. */
export class RawJson {
  readonly #bytes: Buffer;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get bytes(): Buffer {
    return this.#bytes;
  }

  get isString(): boolean {
    return this.#bytes[0] === QUOTE;
  }

  get isObject(): boolean {
    return this.#bytes[0] === OPEN_BRACE;
  }

  parse(): unknown {
    return this.isString ? this.toString() : parseExactJson(this.toString());
  }

  /** The UTF-8 bytes of `toString`, with no copy. Undefined for a string that has escapes. */
  get textBytes(): Buffer | undefined {
    if (!this.isString) return this.#bytes;
    return this.#bytes.includes(BACKSLASH) ? undefined : this.#bytes.subarray(1, -1);
  }

  /** The text of a string, or the JSON of any other value. */
  toString(): string {
    return this.textBytes?.toString() ?? JSON.parse(this.#bytes.toString());
  }

  toJSON(): unknown {
    if (!collectedValues) return this.parse();
    collectedValues.push(this);
    return getPlaceholder();
  }

  /** Yields the result of `toString` in chunks that split no character. */
  *decodeChunks(): Generator<string> {
    const bytes = this.isString ? this.#bytes.subarray(1, -1) : this.#bytes;
    let highSurrogate = "";
    for (let start = 0, end = 0; start < bytes.length; start = end) {
      end = findChunkBoundary(bytes, start, start + DECODE_CHUNK_BYTES);
      const source = bytes.toString("utf8", start, end);
      const text = highSurrogate + (this.isString && source.includes("\\") ? JSON.parse(`"${source}"`) : source);
      // The two escapes of a surrogate pair may be on opposite sides of the boundary.
      highSurrogate = end < bytes.length && /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      yield highSurrogate ? text.slice(0, -1) : text;
    }
  }
}

/** The nearest offset at or before `end` that is inside neither a UTF-8 sequence nor a JSON escape. */
function findChunkBoundary(bytes: Buffer, start: number, end: number): number {
  if (end >= bytes.length) return bytes.length;
  let boundary = end;
  while (((bytes[boundary] ?? 0) & 0xc0) === 0x80) boundary--;
  const windowStart = boundary - MAX_ESCAPE_OFFSET;
  const indexInWindow = bytes.subarray(windowStart, boundary).lastIndexOf(BACKSLASH);
  if (indexInWindow < 0) return boundary;
  const lastBackslash = windowStart + indexInWindow;
  let firstBackslash = lastBackslash;
  while (firstBackslash > start && bytes[firstBackslash - 1] === BACKSLASH) firstBackslash--;
  // In a run of backslashes, every second one starts an escape.
  return lastBackslash - ((lastBackslash - firstBackslash) % 2);
}

/** Serializes `value` without copying its `RawJson` values. Parts at even indexes are text, and the others bytes. */
export function serializeJsonParts(value: unknown): JsonPart[] {
  const rawValues: RawJson[] = [];
  collectedValues = rawValues;
  try {
    const text = JSON.stringify(value);
    if (rawValues.length === 0) return [text];
    const [firstText = "", ...laterTexts] = text.split(`"${getPlaceholder()}"`);
    return [firstText, ...rawValues.flatMap(({ bytes }, index) => [bytes, laterTexts[index] ?? ""])];
  } finally {
    collectedValues = undefined;
  }
}

/** The inverse of `serializeJsonParts`. */
export function parseJsonParts(parts: Buffer[]): unknown {
  if (parts.length === 1) return parseExactJson(String(parts[0]));
  const prefix = getPlaceholder();
  const texts = parts.map((part, index) => (index % 2 === 0 ? part.toString() : `"${prefix}${index}"`));
  return mapJsonStrings(parseExactJson(texts.join("")), (text) => {
    const bytes = text.startsWith(prefix) ? parts[Number(text.slice(prefix.length))] : undefined;
    return bytes ? new RawJson(bytes) : text;
  });
}

/** Concatenates adjacent text parts, so that each run of them takes one write. */
export function joinTextParts(parts: JsonPart[]): JsonPart[] {
  const joined: JsonPart[] = [];
  for (const part of parts) {
    const previous = joined.at(-1);
    if (typeof part === "string" && typeof previous === "string") joined[joined.length - 1] = previous + part;
    else joined.push(part);
  }
  return joined;
}

/** Copies `value`, replacing each `RawJson` with its parsed value. */
export function parseRawValues<T>(value: T): T {
  return mapJson(value, (leaf) => (leaf instanceof RawJson ? leaf.parse() : leaf)) as T;
}
