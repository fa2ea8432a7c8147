// Renders the content of tool results, resources and prompts as text.
import { AppError } from "../util/errors.ts";
import { RawJson } from "../util/json/raw-json.ts";
import { isObject, type JsonObject, toText } from "../util/json/values.ts";

/** Stores `base64`, which is standard and padded, and returns the text to print instead of it. */
export type BlobSaver = (base64: string, mimeType: unknown) => string;

/** A string, or a large one that is still encoded because the request set `raw`. */
type TextValue = string | RawJson;

const DATA_URI_PREFIX = /^data:([^,;]{0,255})([^,]{0,255}),/i;
const BASE64_CHUNK_LENGTH = 65_536;

export function isText(value: unknown): value is TextValue {
  return typeof value === "string" || value instanceof RawJson;
}

function decodePercentEncoding(text: string): Buffer {
  const decodeByte = (_: string, hex: string): string => String.fromCharCode(Number.parseInt(hex, 16));
  const byteString = Buffer.from(text).toString("latin1");
  return Buffer.from(byteString.replace(/%([\da-f]{2})/gi, decodeByte), "latin1");
}

/** Decodes `text` in chunks into one reused buffer, which takes a tenth of the time of matching a regular expression. */
function isStandardBase64(text: string): boolean {
  const buffer = new Uint8Array((BASE64_CHUNK_LENGTH / 4) * 3);
  let start = 0;
  try {
    for (; start + BASE64_CHUNK_LENGTH < text.length; start += BASE64_CHUNK_LENGTH) {
      // The decoder skips whitespace and padding, and then writes fewer bytes.
      if (buffer.setFromBase64(text.slice(start, start + BASE64_CHUNK_LENGTH)).written < buffer.length) return false;
    }
  } catch {
    return false;
  }
  return text.length % 4 === 0 && /^[A-Za-z\d+/]*={0,2}$/.test(text.slice(start));
}

/** Removes line breaks, converts the URL-safe alphabet and corrects the padding. Undefined if `text` is not base64. */
function toStandardBase64(text: string): string | undefined {
  if (isStandardBase64(text)) return text;
  const unwrapped = text.trim().replace(/[\r\n]/g, "");
  const paddingLength = /=*$/.exec(unwrapped.slice(-2))?.[0].length ?? 0;
  const digits = unwrapped.slice(0, unwrapped.length - paddingLength);
  const standardDigits = /[+/]/.test(digits) ? digits : digits.replaceAll("-", "+").replaceAll("_", "/");
  const padded = standardDigits.padEnd(Math.ceil(digits.length / 4) * 4, "=");
  return !digits.endsWith("=") && isStandardBase64(padded) ? padded : undefined;
}

/**
 * Converts the `data` or `blob` of a content block to standard, padded base64. Accepts a `data:` URI, line breaks, the
 * URL-safe alphabet and missing padding. Returns undefined for any other text, such as a URL or a path.
 */
export function normalizeBase64(data: string): string | undefined {
  const [prefix, , parameters = ""] = DATA_URI_PREFIX.exec(data) ?? [];
  if (prefix === undefined) return toStandardBase64(data);
  const payload = data.slice(prefix.length);
  if (!/;\s*base64$/i.test(parameters)) return decodePercentEncoding(payload).toString("base64");
  return toStandardBase64(payload.includes("%") ? decodePercentEncoding(payload).toString() : payload);
}

/** Data that is not base64 is returned as it is, because decoding it would save a corrupt file. */
function renderBlob(data: string, mimeType: unknown, saveBlob: BlobSaver): string {
  const base64 = normalizeBase64(data);
  if (base64 === undefined) return data;
  return saveBlob(base64, DATA_URI_PREFIX.exec(data)?.[1] || mimeType);
}

/** Returns the text to print for a content block, or for one item of a resource's contents. */
export function renderBlock(block: JsonObject, saveBlob: BlobSaver): TextValue {
  if (isObject(block.resource)) return renderBlock(block.resource, saveBlob);
  if (isText(block.text)) return block.text;
  const data = block.type === "image" || block.type === "audio" ? block.data : block.blob;
  if (isText(data)) return renderBlob(data.toString(), block.mimeType, saveBlob);
  return toText(block.type === "resource_link" ? block.uri : block);
}

/**
 * FastMCP sends a value both as text and as `{"result": value}`, but omits the text for an empty value. An empty value
 * is therefore unwrapped, so that it prints in the same shape as a non-empty one.
 */
function renderStructuredContent(structuredContent: unknown): TextValue {
  if (structuredContent instanceof RawJson) return structuredContent;
  const hasOneKey = isObject(structuredContent) && Object.keys(structuredContent).length === 1;
  const value = hasOneKey ? structuredContent.result : undefined;
  const isEmpty = value === null || value === "" || (Array.isArray(value) && value.length === 0);
  return isEmpty ? toText(value) : JSON.stringify(structuredContent);
}

/**
 * Returns the parts to print for a tool result: its `content` if that has text, otherwise its `structuredContent`, and
 * otherwise its nonstandard fields.
 */
export function renderResult(result: JsonObject, saveBlob: BlobSaver): TextValue[] {
  const { content, structuredContent, isError, resultType, _meta, ...extraFields } = result;
  const blocks: unknown[] = [content ?? []].flat().filter((block) => block !== null);
  const parts = blocks.map((block) => (isObject(block) ? renderBlock(block, saveBlob) : toText(block)));
  const hasText = blocks.some((block, index) => parts[index] && (!isObject(block) || block.type === "text"));
  if (hasText) return parts;

  // A `structuredContent` that only repeats an empty text block, as for an empty file, adds nothing.
  const structuredValues = isObject(structuredContent) ? Object.values(structuredContent) : [];
  if (parts.includes("") && structuredValues.length === 1 && structuredValues[0] === "") return parts;

  const nonEmptyParts = parts.filter(Boolean);
  if (structuredContent !== undefined && structuredContent !== null)
    return [renderStructuredContent(structuredContent), ...nonEmptyParts];
  if (nonEmptyParts.length === 0 && Object.keys(extraFields).length > 0) return [JSON.stringify(extraFields)];
  return parts;
}

/** Creates the error for a result with `isError`. Its message is the tool's own output, so it has no hint. */
export function createToolError(
  toolName: string,
  result: JsonObject,
  saveBlob: BlobSaver = (_, mimeType) => `(${mimeType})`,
): AppError {
  const output = renderResult(result, saveBlob).join("\n") || "it gave no reason";
  return new AppError("tool-error", `${toolName} failed: ${output}`, "");
}
