import { createFixtureEntry } from "./servers.ts";

/** Creates a config entry for fixtures/scripted.ts. `hook` is serialized, so it cannot capture variables. */
export const createScriptedEntry = (hook, entryOverrides) => ({
  ...createFixtureEntry("scripted", encodeURIComponent(hook)),
  ...entryOverrides,
});

export const isToolCall = ({ message }) => message.method === "tools/call";

/** Responds to an HTTP request with one JSON-RPC message. */
export const sendJsonRpcResponse = (response, status, message, headers) =>
  response
    .writeHead(status, { "content-type": "application/json", ...headers })
    .end(JSON.stringify({ jsonrpc: "2.0", ...message }));
