import type { ServerDescription } from "../protocol/mcp.ts";
import { type JsonObject, toText } from "../util/json/values.ts";
import type { Connection } from "./connection.ts";
import { fetchAllPages } from "./requests/tool-list.ts";
import { redactJson } from "./transport/message-parser.ts";

const EVENTS_LIST_TIMEOUT_MS = 2000;

/** Returns no names if the server has no events capability, or does not list them in time. */
async function fetchEventNames(connection: Connection, capabilities: JsonObject): Promise<string[]> {
  const capabilityNames = [...Object.keys(capabilities), ...Object.keys(capabilities.extensions ?? {})];
  if (!capabilityNames.some((name) => /(^|\/)events$/.test(name))) return [];
  const signal = AbortSignal.timeout(EVENTS_LIST_TIMEOUT_MS);
  const result = await fetchAllPages(connection, "events/list", "events", signal).catch(() => undefined);
  return result?.items.map(({ name }) => toText(name)) ?? [];
}

/** Returns the server's name, capabilities, events and instructions, with secrets redacted. */
export async function describeServer(connection: Connection): Promise<ServerDescription> {
  const { client } = connection;
  const capabilities: JsonObject = client.getServerCapabilities() ?? {};
  const description: ServerDescription = {
    serverInfo: client.getServerVersion() ?? null,
    capabilities,
    events: await fetchEventNames(connection, capabilities),
    instructions: client.getInstructions() ?? null,
  };
  return redactJson(description, connection.redactSecrets);
}
