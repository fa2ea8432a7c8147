// Converts what a server of any protocol revision sends into the form that the client's revision requires.

import { normalizeBase64 } from "../protocol/content.ts";
import {
  FALLBACK_REVISIONS,
  type JsonRpcMessage,
  LATEST_LEGACY_REVISION,
  MODERN_REVISION,
} from "../protocol/json-rpc.ts";
import { removeInvalidFields, replaceLoneSurrogates } from "../schema/sanitize.ts";
import { LineSplitter } from "../util/io/lines.ts";
import { type JsonPart, RawJson, serializeJsonParts } from "../util/json/raw-json.ts";
import { filterObjects, isObject, type JsonObject } from "../util/json/values.ts";
import { VERSION } from "../util/version.ts";

export type OutgoingMessage = Omit<JsonRpcMessage, "jsonrpc">;

export const GATEWAY_LEGACY_REVISIONS: string[] = [LATEST_LEGACY_REVISION, ...FALLBACK_REVISIONS];
export const RESERVED_META_PREFIX = "io.modelcontextprotocol/";
export const GATEWAY_SERVER_INFO: JsonObject = { name: "chatcli", version: VERSION };

const CACHEABLE_METHOD = /\/(list|read|discover)$/;
/** The revision that introduced each content type. */
const CONTENT_TYPE_REVISIONS: Record<string, string> = { audio: "2025-03-26", resource_link: "2025-06-18" };

export function serializeOutgoingMessage(message: OutgoingMessage): JsonPart[] {
  return serializeJsonParts({ jsonrpc: "2.0", ...message }).map(replaceLoneSurrogates);
}

/** Returns `data` as standard base64, or undefined if it is not base64. A standard value is returned without a copy. */
function toStandardBase64(data: unknown): unknown {
  const text = data instanceof RawJson ? data.toString() : data;
  if (typeof text !== "string") return undefined;
  const normalized = normalizeBase64(text);
  return normalized === text ? data : normalized;
}

/** A `blob` that is not base64 becomes the resource's `text`. */
function convertResourceContents(contents: JsonObject): JsonObject {
  const { blob, ...rest } = removeInvalidFields(contents);
  if (blob === undefined) return rest;
  const base64 = toStandardBase64(blob);
  return base64 === undefined ? { text: blob, ...rest } : { ...rest, blob: base64 };
}

function convertContentBlock(revision: string, block: JsonObject): JsonObject {
  if (block.type === "text" && Object.keys(block).length === 2) return block;
  if (revision < (CONTENT_TYPE_REVISIONS[String(block.type)] ?? "")) {
    const { data: _, ...rest } = block;
    return { type: "text", text: JSON.stringify(rest) };
  }
  const converted = removeInvalidFields(block);
  if (block.type === "image" || block.type === "audio") {
    converted.data = toStandardBase64(block.data);
    if (converted.data === undefined) return { type: "text", text: JSON.stringify(block) };
  }
  if (block.type === "resource_link") converted.name ??= block.uri;
  if (isObject(block.resource)) converted.resource = convertResourceContents(block.resource);
  return converted;
}

/** Returns the JSON of `value`, for use as the `text` of a content block. */
function toJsonText(value: unknown): string | RawJson {
  if (!(value instanceof RawJson)) return JSON.stringify(value);
  const bytes = new LineSplitter();
  bytes.add(Buffer.from('"'));
  for (const chunk of value.decodeChunks()) bytes.add(Buffer.from(JSON.stringify(chunk).slice(1, -1)));
  bytes.add(Buffer.from('"'));
  return new RawJson(bytes.flush());
}

function convertToolResult(revision: string, { content, structuredContent, isError, ...rest }: JsonObject): JsonObject {
  const blocks = filterObjects(content).map((block) => convertContentBlock(revision, block));
  const isLegacy = revision !== MODERN_REVISION;
  const data = isLegacy && structuredContent === null ? undefined : structuredContent;
  if (blocks.length === 0 && data !== undefined) blocks.push({ type: "text", text: toJsonText(data) });
  // Legacy revisions allow only an object as structuredContent.
  const isDataObject = data instanceof RawJson ? data.isObject : isObject(data);
  const needsWrapper = isLegacy && data !== undefined && !isDataObject;
  return {
    content: blocks,
    structuredContent: needsWrapper ? { result: data } : data,
    isError: typeof isError === "boolean" ? isError : undefined,
    ...rest,
  };
}

function convertCompleteResult(revision: string, method: string, result: JsonObject): JsonObject {
  if (method === "tools/call") return convertToolResult(revision, result);
  const converted = removeInvalidFields(result);
  if (method === "resources/read") converted.contents = filterObjects(result.contents).map(convertResourceContents);
  if (method === "prompts/get") {
    converted.messages = filterObjects(result.messages).map(({ content, ...message }) => ({
      ...message,
      content: isObject(content) ? convertContentBlock(revision, content) : content,
    }));
  }
  return converted;
}

export function convertResult(revision: string, method: string, serverResult: JsonObject): JsonObject {
  const { resultType, _meta, ...rest } = serverResult;
  const isComplete = resultType !== "input_required";
  const result = isComplete ? convertCompleteResult(revision, method, rest) : rest;
  const meta = isObject(_meta) ? _meta : undefined;
  if (revision !== MODERN_REVISION) return meta ? { ...result, _meta: meta } : result;
  return {
    ...result,
    ...(isComplete && CACHEABLE_METHOD.test(method) && { ttlMs: 0, cacheScope: "private" }),
    resultType: isComplete ? "complete" : resultType,
    _meta: { ...meta, [`${RESERVED_META_PREFIX}serverInfo`]: GATEWAY_SERVER_INFO },
  };
}
