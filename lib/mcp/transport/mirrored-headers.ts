// The HTTP headers in which revision 2026-07-28 repeats parts of a request's body.
import { getMeta, type JsonRpcMessage } from "../../protocol/json-rpc.ts";
import type { MirroredArgument } from "../../protocol/mcp.ts";
import { getValueAtPath, isObject, type JsonObject, toText } from "../../util/json/values.ts";

const PROTOCOL_VERSION_META_KEY = "io.modelcontextprotocol/protocolVersion";
/** The parameter that the `Mcp-Name` header repeats, by method. */
const NAME_PARAMETERS: Record<string, string> = {
  "tools/call": "name",
  "prompts/get": "name",
  "resources/read": "uri",
  "tasks/get": "taskId",
  "tasks/update": "taskId",
  "tasks/cancel": "taskId",
  "events/poll": "name",
  "events/stream": "name",
};
const HEADER_KEYWORD = "x-mcp-header";
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const MIRRORABLE_TYPE = /^(string|integer|boolean)$/;
/** Schema keywords whose values are data, in which `x-mcp-header` is an ordinary key. */
const DATA_KEYWORDS = new Set(["const", "default", "enum", "examples"]);

function encodeHeaderValue(value: string): string {
  const isSafe = /^[\t -~]*$/.test(value) && value === value.trim() && !/^=\?base64\?.*\?=$/.test(value);
  return isSafe ? value : `=?base64?${Buffer.from(value).toString("base64")}?=`;
}

/** Returns the version, method and name headers of a 2026-07-28 message, and no headers for an older revision. */
export function getStandardHeaders({ method, params }: JsonRpcMessage): Record<string, string> {
  const version = getMeta(params)[PROTOCOL_VERSION_META_KEY];
  if (typeof version !== "string" || !method) return {};
  const headers: Record<string, string> = { "mcp-protocol-version": version, "mcp-method": method };
  const name = params?.[NAME_PARAMETERS[method] ?? ""];
  if (typeof name === "string") headers["mcp-name"] = encodeHeaderValue(name);
  return headers;
}

/** Returns undefined if an `x-mcp-header` violates the specification, which requires that the tool be excluded. */
export function findMirroredArguments(inputSchema: unknown): MirroredArgument[] | undefined {
  const mirroredArguments: MirroredArgument[] = [];

  function addArgument(schema: JsonObject, path: string[] = []): boolean {
    const name = schema[HEADER_KEYWORD];
    if (typeof name !== "string" || !HEADER_NAME.test(name)) return false;
    if (path.length === 0 || !MIRRORABLE_TYPE.test(String(schema.type))) return false;
    const header = `mcp-param-${name.toLowerCase()}`;
    if (mirroredArguments.some((argument) => argument.header === header)) return false;
    mirroredArguments.push({ header, path });
    return true;
  }

  /** Returns whether `schema` is valid. `path` is absent below any keyword except "properties". */
  function collectArguments(schema: unknown, path?: string[]): boolean {
    if (Array.isArray(schema)) return schema.every((item) => collectArguments(item));
    if (!isObject(schema)) return true;
    if (HEADER_KEYWORD in schema && !addArgument(schema, path)) return false;
    return Object.entries(schema).every(([keyword, value]) => {
      if (keyword !== "properties" || !isObject(value)) return DATA_KEYWORDS.has(keyword) || collectArguments(value);
      return Object.entries(value).every(([key, property]) => collectArguments(property, path && [...path, key]));
    });
  }

  return collectArguments(inputSchema, []) ? mirroredArguments : undefined;
}

export function getArgumentHeaders(mirroredArguments: MirroredArgument[], args: JsonObject): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const { header, path } of mirroredArguments) {
    const value = getValueAtPath(args, path);
    if (value !== undefined && value !== null) headers[header] = encodeHeaderValue(toText(value));
  }
  return headers;
}
