// Finds the large values in a result, so that they can be forwarded as bytes without being parsed.
import { isUtf8 } from "node:buffer";

/** Values below this size are parsed, which costs less than keeping them as bytes. */
export const MIN_RAW_VALUE_BYTES = 128 * 1024;

/** The paths of a result's payload values. Array indexes are omitted from paths. */
const PAYLOAD_PATH = /^\.result\.(structuredContent|contents?(\.resource)?\.(text|data|blob))$/;
const PAYLOAD_ANCESTOR_PATHS = new Set([
  "",
  ".result",
  ".result.content",
  ".result.contents",
  ".result.content.resource",
]);

const [QUOTE, BACKSLASH, COMMA, COLON, SPACE] = [0x22, 0x5c, 0x2c, 0x3a, 0x20];
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = [0x7b, 0x7d, 0x5b, 0x5d];
const [MINUS, PLUS, DECIMAL_POINT, ZERO, NINE, LETTER_E, LETTER_U] = [0x2d, 0x2b, 0x2e, 0x30, 0x39, 0x65, 0x75];
const LITERALS = ["true", "false", "null"].map((word) => Buffer.from(word));

function createByteSet(characters: string): Uint8Array {
  const set = new Uint8Array(256);
  for (const byte of Buffer.from(characters)) set[byte] = 1;
  return set;
}

const ESCAPE_CHARACTERS = createByteSet('"\\/bfnrt');
const HEX_DIGITS = createByteSet("0123456789abcdefABCDEF");
const WHITESPACE = createByteSet(" \t\r\n");

/** Whether any of the four bytes of `word` is a control character, a quote or a backslash. */
function hasSpecialByte(word: number): boolean {
  // Each subtraction sets the high bit of a matching byte. `~word` excludes bytes that already had it set.
  const matches = (word - 0x20202020) | ((word ^ 0x22222222) - 0x01010101) | ((word ^ 0x5c5c5c5c) - 0x01010101);
  return (matches & ~word & 0x80808080) !== 0;
}

/** Validates JSON without building its values, and records the offsets of large payload values. */
class JsonScanner {
  /** The start and the end of each large payload value, in order. */
  readonly splitOffsets: number[] = [];
  #offset = 0;
  readonly #bytes: Buffer;
  readonly #words: DataView;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
    this.#words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Returns the next non-whitespace byte. Overwrites whitespace with spaces, so that each value fits on one line. */
  #peekByte(): number {
    const bytes = this.#bytes;
    while (WHITESPACE[bytes[this.#offset] ?? 0]) bytes[this.#offset++] = SPACE;
    return bytes[this.#offset] ?? 0;
  }

  #consumeByte(byte: number): boolean {
    if (this.#peekByte() !== byte) return false;
    this.#offset++;
    return true;
  }

  #assertValid(isValid: unknown): void {
    if (!isValid) throw new SyntaxError(`invalid JSON at byte ${this.#offset}`);
  }

  /** `path` is undefined inside values that cannot contain a payload. */
  scanValue(path?: string): void {
    const firstByte = this.#peekByte();
    const start = this.#offset;
    const containerPath = path !== undefined && PAYLOAD_ANCESTOR_PATHS.has(path) ? path : undefined;
    if (firstByte === QUOTE) this.#scanString();
    else if (firstByte === OPEN_OBJECT) this.#scanObject(containerPath);
    else if (firstByte === OPEN_ARRAY) this.#scanArray(containerPath);
    else if (firstByte <= NINE) this.#scanNumber();
    else this.#scanLiteral(firstByte);
    if (path === undefined || this.#offset - start < MIN_RAW_VALUE_BYTES || !PAYLOAD_PATH.test(path)) return;
    if ((firstByte === QUOTE) !== path.endsWith("structuredContent")) this.splitOffsets.push(start, this.#offset);
  }

  #scanObject(path?: string): void {
    this.#offset++;
    if (this.#consumeByte(CLOSE_OBJECT)) return;
    do {
      this.#assertValid(this.#peekByte() === QUOTE);
      const start = this.#offset;
      this.#scanString();
      const memberPath =
        path === undefined ? undefined : `${path}.${this.#bytes.toString("latin1", start + 1, this.#offset - 1)}`;
      this.#assertValid(this.#consumeByte(COLON));
      this.scanValue(memberPath);
    } while (this.#consumeByte(COMMA));
    this.#assertValid(this.#consumeByte(CLOSE_OBJECT));
  }

  #scanArray(path?: string): void {
    this.#offset++;
    if (this.#consumeByte(CLOSE_ARRAY)) return;
    do this.scanValue(path);
    while (this.#consumeByte(COMMA));
    this.#assertValid(this.#consumeByte(CLOSE_ARRAY));
  }

  #scanString(): void {
    const bytes = this.#bytes;
    let offset = this.#offset + 1;
    while (true) {
      while (offset + 4 <= bytes.length && !hasSpecialByte(this.#words.getInt32(offset, true))) offset += 4;
      let byte = bytes[offset++] ?? 0;
      while (byte >= SPACE && byte !== QUOTE && byte !== BACKSLASH) byte = bytes[offset++] ?? 0;
      if (byte === QUOTE) break;
      this.#assertValid(byte === BACKSLASH);
      const escaped = bytes[offset++] ?? 0;
      if (escaped !== LETTER_U) this.#assertValid(ESCAPE_CHARACTERS[escaped]);
      else for (const end = offset + 4; offset < end; offset++) this.#assertValid(HEX_DIGITS[bytes[offset] ?? 0]);
    }
    this.#offset = offset;
  }

  #scanNumber(): void {
    const bytes = this.#bytes;
    if (bytes[this.#offset] === MINUS) this.#offset++;
    if (bytes[this.#offset] === ZERO) this.#offset++;
    else this.#scanDigits();
    if (bytes[this.#offset] === DECIMAL_POINT) {
      this.#offset++;
      this.#scanDigits();
    }
    if (((bytes[this.#offset] ?? 0) | SPACE) !== LETTER_E) return;
    this.#offset += bytes[this.#offset + 1] === PLUS || bytes[this.#offset + 1] === MINUS ? 2 : 1;
    this.#scanDigits();
  }

  #scanDigits(): void {
    const start = this.#offset;
    for (let byte = this.#bytes[start] ?? 0; byte >= ZERO && byte <= NINE; byte = this.#bytes[this.#offset] ?? 0)
      this.#offset++;
    this.#assertValid(this.#offset > start);
  }

  #scanLiteral(firstByte: number): void {
    const literal = LITERALS.find((candidate) => candidate[0] === firstByte);
    this.#assertValid(literal?.every((byte) => byte === this.#bytes[this.#offset++]));
  }
}

/** Splits a message around its large payload values, for `parseJsonParts`. Invalid JSON or UTF-8 is not split. */
export function splitAtLargeValues(bytes: Buffer): Buffer[] {
  if (bytes.length < MIN_RAW_VALUE_BYTES || !isUtf8(bytes)) return [bytes];
  const scanner = new JsonScanner(bytes);
  try {
    scanner.scanValue("");
  } catch {
    // The JSON parser reports the error.
    return [bytes];
  }
  return [0, ...scanner.splitOffsets].map((start, index) => bytes.subarray(start, scanner.splitOffsets[index]));
}
