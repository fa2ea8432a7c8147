// Parses JSON-RPC messages leniently, and normalizes them to the standard shape.
import { INTERNAL_ERROR, type JsonRpcMessage, type RequestId } from "../../protocol/json-rpc.ts";
import { parseJsonParts, RawJson } from "../../util/json/raw-json.ts";
import { isObject, type JsonObject, mapJson, toNativeNumbers, toText } from "../../util/json/values.ts";
import { splitAtLargeValues } from "./large-message.ts";
import type { TransportEvents } from "./transport.ts";

const BYTE_ORDER_MARK = Buffer.from("\uFEFF");
const [SPACE, QUOTE, BACKSLASH, OPEN_BRACE, CLOSE_BRACE] = [0x20, 0x22, 0x5c, 0x7b, 0x7d];
const MAX_UNPARSED_OUTPUT_BYTES = 65_536;
// The JSON parser's message is omitted: it can quote part of a secret, which redaction would not recognize.
const PARSE_ERROR = {
  code: -32700,
  message: "its response is not valid JSON, as when it contains NaN or is truncated",
};

/** Captures the id at the start or the end of a response that is not valid JSON. Our request ids are integers. */
const MALFORMED_RESPONSE_ID =
  /^\{\s*(?:"jsonrpc":\s*"2\.0",\s*)?"id":\s*(\d+),\s*"(?:result|error)"|^\{\s*"result".*"jsonrpc":\s*"2\.0",\s*"id":\s*(\d+)\s*\}\s*$/s;

/** Drops extra keys, such as `"error": null`. The SDK would ignore the whole message, and its request would time out. */
function normalizeMessage(value: unknown): JsonRpcMessage | undefined {
  if (!isObject(value)) return undefined;
  const { jsonrpc, method, result, error } = value;
  const nativeId = toNativeNumbers(value.id);
  const id = typeof nativeId === "string" || typeof nativeId === "number" ? nativeId : undefined;
  // Some servers repeat the request's method in the response.
  if (typeof method === "string" && (id === undefined || !(result || error))) {
    const params = (value.params ?? undefined) as JsonRpcMessage["params"];
    if (id === undefined) return { jsonrpc: "2.0", method, params };
    // A request's id is echoed in its response, so one above 2^53 stays the raw JSON number that keeps its digits.
    const exactId = Number.isSafeInteger(id) ? id : (value.id as RequestId);
    return { jsonrpc: "2.0", id: exactId, method, params };
  }
  // A JSON log line can have an "error" key too.
  if (error && (jsonrpc || "id" in value)) return { jsonrpc: "2.0", id, error: normalizeError(error) };
  if (id === undefined || (result === undefined && !jsonrpc)) return undefined;
  if (isObject(result)) return { jsonrpc: "2.0", id, result };
  const hasData = result !== undefined && result !== null;
  return { jsonrpc: "2.0", id, result: hasData ? { content: [{ type: "text", text: toText(result) }] } : {} };
}

function normalizeError(error: unknown): JsonRpcMessage["error"] {
  const { code, message, data } = isObject(error) ? error : ({} as JsonObject);
  const numericCode = Number(toNativeNumbers(code) ?? undefined);
  const isValidCode = Number.isSafeInteger(numericCode);
  return { code: isValidCode ? numericCode : INTERNAL_ERROR, message: toText(message ?? error), data };
}

/** Parses a line or a body. Returns undefined if it is not JSON-RPC. A result may contain `RawJson`. */
export function parseMessages(bytes: Buffer): JsonRpcMessage[] | undefined {
  try {
    const hasByteOrderMark = BYTE_ORDER_MARK.equals(bytes.subarray(0, BYTE_ORDER_MARK.length));
    const value = parseJsonParts(splitAtLargeValues(hasByteOrderMark ? bytes.subarray(BYTE_ORDER_MARK.length) : bytes));
    const messages = (Array.isArray(value) ? value : [value]).map(normalizeMessage);
    return messages.length > 0 && messages.every((message) => message !== undefined) ? messages : undefined;
  } catch {
    const [, leadingId, trailingId] = MALFORMED_RESPONSE_ID.exec(bytes.toString()) ?? [];
    const id = leadingId ?? trailingId;
    return id === undefined ? undefined : [{ jsonrpc: "2.0", id: Number(id), error: PARSE_ERROR }];
  }
}

function isEscaped(line: Buffer, index: number): boolean {
  let backslashCount = 0;
  while (line[index - backslashCount - 1] === BACKSLASH) backslashCount++;
  return backslashCount % 2 === 1;
}

/** Returns the index at which the JSON object that ends `line` starts, or -1. Scans backwards, in linear time. */
function findTrailingObjectStart(line: Buffer): number {
  const lastIndex = line.findLastIndex((byte) => byte > SPACE);
  if (line[lastIndex] !== CLOSE_BRACE) return -1;
  let depth = 0;
  let isInString = false;
  for (let index = lastIndex; index >= 0; index--) {
    const byte = line[index];
    if (byte === QUOTE && !isEscaped(line, index)) isInString = !isInString;
    if (isInString) continue;
    if (byte === CLOSE_BRACE) depth++;
    if (byte === OPEN_BRACE) depth--;
    if (depth === 0) return index;
  }
  return -1;
}

/**
 * Parses a response that follows output with no newline, such as `working... {"jsonrpc":…}`. A request or notification
 * in that position is not accepted, since it may be a log of one that was also sent or received.
 */
export function parseTrailingResponse(line: Buffer): { prefix: Buffer; response: JsonRpcMessage } | undefined {
  const start = findTrailingObjectStart(line);
  if (start <= 0 || !line.includes('"jsonrpc"', start)) return undefined;
  const [response] = parseMessages(line.subarray(start)) ?? [];
  if (response?.id === undefined || response.method !== undefined || response.error === PARSE_ERROR) return undefined;
  return { prefix: line.subarray(0, start), response };
}

export function reportUnparsedOutput(events: TransportEvents, bytes: Buffer): void {
  events.onUnparsedOutput(bytes.toString("utf8", 0, MAX_UNPARSED_OUTPUT_BYTES));
}

/**
 * Passes the messages in `bytes` to `events`, and returns them. `relatedRequest` is the request on whose response
 * stream they arrived. `messages` saves the parse if the caller has already done it.
 */
export function dispatchMessages(
  events: TransportEvents,
  bytes: Buffer,
  relatedRequest?: JsonRpcMessage,
  messages: JsonRpcMessage[] = parseMessages(bytes) ?? [],
): JsonRpcMessage[] {
  if (messages.length === 0 || messages[0]?.error === PARSE_ERROR) reportUnparsedOutput(events, bytes);
  for (const message of messages) {
    // On a request's own stream, an error with no id can only belong to that request.
    if (relatedRequest && message.error) message.id ??= relatedRequest.id;
    events.onMessage(message, relatedRequest);
  }
  return messages;
}

/** Copies a JSON value, with `redact` applied to its strings, keys and numbers. A redacted number becomes a string. */
export function redactJson<Value>(value: Value, redact: (text: string) => string): Value {
  const redactLeaf = (leaf: unknown): unknown => {
    if (leaf instanceof RawJson) return redactJson(leaf.parse(), redact);
    const text = toText(leaf);
    const redactedText = redact(text);
    return redactedText === text ? leaf : redactedText;
  };
  return mapJson(value, redactLeaf, redact) as Value;
}
