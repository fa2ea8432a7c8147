// JSON-RPC messages, and the MCP revisions and `_meta` keys that the client and the gateway share.
import { isObject, type JsonObject } from "../util/json/values.ts";

/** The revision that has no `initialize` and no sessions. Earlier revisions are "legacy". */
export const MODERN_REVISION = "2026-07-28";
export const LATEST_LEGACY_REVISION = "2025-11-25";
/** The older legacy revisions, newest first. */
export const FALLBACK_REVISIONS = ["2025-06-18", "2025-03-26", "2024-11-05"];

export const METHOD_NOT_FOUND = -32601;
export const INTERNAL_ERROR = -32603;

/** The `_meta` key that identifies the stream of a 2026-07-28 notification. */
export const SUBSCRIPTION_ID_META_KEY = "io.modelcontextprotocol/subscriptionId";
/** The `_meta` key with which a 2026-07-28 request sets the level of its log messages. */
export const LOG_LEVEL_META_KEY = "io.modelcontextprotocol/logLevel";

export type RequestId = string | number;

/** A request, notification or response. A number that a double cannot represent is kept as raw JSON. */
export interface JsonRpcMessage {
  jsonrpc: "2.0";
  id?: RequestId | null;
  method?: string;
  params?: JsonObject;
  result?: unknown;
  error?: { code: number; message: string; data?: unknown };
}

export function isRequest({ method, id }: JsonRpcMessage): boolean {
  return method !== undefined && id !== undefined;
}

/** Compares ids as strings, because some servers return a numeric id as a string. */
export function isResponseTo(request: JsonRpcMessage, { method, id }: JsonRpcMessage): boolean {
  return method === undefined && isRequest(request) && String(id) === String(request.id);
}

/** Returns the `_meta` of parameters or of a result, or an empty object. */
export function getMeta(value: JsonObject | undefined): JsonObject {
  return isObject(value?._meta) ? value._meta : {};
}
