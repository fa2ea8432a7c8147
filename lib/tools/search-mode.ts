// The two tools that replace a long tool list: `search_tools` and `call_tool`.

import type { Tool } from "../protocol/mcp.ts";
import { AppError } from "../util/errors.ts";
import { isObject, type JsonObject, tryParseJson } from "../util/json/values.ts";
import { toSingleLine } from "../util/text/display.ts";
import { truncateText } from "../util/text/truncate.ts";

export const SEARCH_TOOL_NAME = "search_tools";
export const CALL_TOOL_NAME = "call_tool";
export const DEFAULT_MATCH_COUNT = 5;

export const SEARCH_INPUT_SCHEMA: JsonObject = {
  type: "object",
  properties: {
    query: { type: "string", description: "A few words on one thing to do, or a tool's name. Empty for any." },
    limit: { type: "integer", minimum: 1, default: DEFAULT_MATCH_COUNT },
  },
  required: ["query"],
};

const CALL_INPUT_SCHEMA: JsonObject = {
  type: "object",
  properties: {
    name: { type: "string", description: "The tool's name, exactly as it was given." },
    arguments: {
      type: "object",
      description: "As the tool's inputSchema asks.",
      properties: {},
      additionalProperties: true,
    },
  },
  required: ["name"],
};

/** Keeps the two definitions under 4 KB in total. */
const MAX_SERVER_LIST_BYTES = 2800;
const MAX_SERVER_LINE_BYTES = 200;
const MIN_DESCRIPTION_BYTES = 20;

interface ServerSummary {
  name: string;
  description: string;
}

function getJsonByteLength(text: string): number {
  return Buffer.byteLength(JSON.stringify(text));
}

function truncateToJsonBytes(text: string, maxBytes: number): string {
  let prefix = truncateText(text, maxBytes, "");
  while (getJsonByteLength(prefix) > maxBytes) prefix = truncateText(prefix, prefix.length - 1, "");
  return prefix === text ? text : `${prefix}…`;
}

/** Formats one line for each server. The lines share `MAX_SERVER_LIST_BYTES` equally. */
function formatServerList(servers: ServerSummary[]): string {
  const lineBytes = Math.min(MAX_SERVER_LINE_BYTES, Math.floor(MAX_SERVER_LIST_BYTES / servers.length) - 4);
  const lines = servers.map(({ name, description }) => {
    if (lineBytes < getJsonByteLength(name) + MIN_DESCRIPTION_BYTES) return toSingleLine(name);
    return truncateToJsonBytes(toSingleLine(`${name}: ${description}`), lineBytes);
  });
  return truncateToJsonBytes(lines.join("\n"), MAX_SERVER_LIST_BYTES);
}

export function createSearchModeTools(servers: ServerSummary[]): Tool[] {
  const searchDescription =
    `Finds tools by what they do, and gives the best matches with their schemas. Run one with ${CALL_TOOL_NAME}. ` +
    `The tools come from these servers:\n${formatServerList(servers)}`;
  return [
    {
      name: SEARCH_TOOL_NAME,
      description: searchDescription,
      inputSchema: SEARCH_INPUT_SCHEMA,
      annotations: { readOnlyHint: true },
    },
    {
      name: CALL_TOOL_NAME,
      description: `Runs a tool that ${SEARCH_TOOL_NAME} has found.`,
      inputSchema: CALL_INPUT_SCHEMA,
    },
  ];
}

/** Extracts the call from `call_tool`'s arguments. Models often send an object of unknown fields as JSON text. */
export function parseWrappedCall(call: unknown): { name: string; args: unknown } {
  const { name, arguments: wrapped }: JsonObject = isObject(call) ? call : {};
  const args = typeof wrapped === "string" ? tryParseJson(wrapped) : (wrapped ?? {});
  if (typeof name === "string" && isObject(args)) return { name, args };
  const message = `${CALL_TOOL_NAME} takes a "name", and "arguments" as an object`;
  throw new AppError("bad-arguments", message, "Nothing was called.");
}
