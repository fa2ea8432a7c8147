import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HttpTransport1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { registerCleanup } from "./cleanup.ts";
import { parseJsonLines } from "./test-environment.ts";
import { waitUntil } from "./wait-until.ts";

export const CLIENT_KINDS = ["1.x", "2.x legacy", "2.x modern"];

/** The transports of the gateway, and its `call_tool` meta-tool on stdio. */
export const GATEWAY_ROUTES = ["stdio", "HTTP", "call_tool"];

/** On a loaded machine, a fixture takes longer to start than the gateway's default list timeout of one second. */
export const TEST_LIST_TIMEOUT = "30s";

/** Starts `gateway --listen` on a free port. */
export async function startHttpGateway(testEnv, { flags = [], env, listTimeout = TEST_LIST_TIMEOUT } = {}) {
  const running = testEnv.start(["gateway", "--listen", "0", "--json", "--list-timeout", listTimeout, ...flags], {
    env,
  });
  const { url } = await waitUntil(() => JSON.parse(running.stdout));
  const token = env?.CHATCLI_GATEWAY_TOKEN ?? testEnv.read(`${testEnv.home}/gateway-token`).trim();
  return { url, running, headers: { authorization: `Bearer ${token}` } };
}

async function createTransport(testEnv, isSdk1, settings) {
  const { flags = [], env, route, http, cwd = testEnv.cwd, listTimeout = TEST_LIST_TIMEOUT } = settings;
  if (route === "HTTP" || http) {
    const { url, headers } = http ?? (await startHttpGateway(testEnv, { flags, env }));
    return new (isSdk1 ? HttpTransport1 : StreamableHTTPClientTransport)(new URL(url), { requestInit: { headers } });
  }
  const [command, ...args] = [...testEnv.program, "gateway", ...flags, ...(route === "call_tool" ? ["--search"] : [])];
  if (listTimeout) args.push("--list-timeout", listTimeout);
  return new (isSdk1 ? Transport1 : StdioClientTransport)({
    command,
    args,
    env: { LOGNAME: undefined, SHELL: undefined, USER: undefined, TERM: undefined, ...testEnv.env, ...env },
    cwd,
    stderr: "ignore",
  });
}

/**
 * Connects an SDK client of one of CLIENT_KINDS to a new `chatcli gateway`, or to `settings.http`, a result of
 * `startHttpGateway`. `settings.elicit` handles elicitation requests. On stdio, `settings.listTimeout` is the
 * gateway's `--list-timeout`, or null for its default.
 */
export async function connectGatewayClient(testEnv, kind = "2.x legacy", settings = {}) {
  const { elicit, route } = settings;
  const options = { capabilities: elicit ? { elicitation: { form: {}, url: {} } } : {} };
  const isSdk1 = kind === "1.x";
  const isModern = kind === "2.x modern";
  const client = isSdk1
    ? new Client1({ name: "test", version: "1" }, options)
    : new Client(
        { name: "test", version: "1" },
        { ...options, ...(isModern && { versionNegotiation: { mode: { pin: "2026-07-28" } } }) },
      );
  const notified = [];
  client.fallbackNotificationHandler = async ({ method }) => void notified.push(method);
  if (elicit)
    client.setRequestHandler(isSdk1 ? ElicitRequestSchema : "elicitation/create", ({ params }) => elicit(params));
  await client.connect(await createTransport(testEnv, isSdk1, settings));
  registerCleanup(() => client.close());
  if (isModern) await client.listen({ toolsListChanged: true, promptsListChanged: true });
  const sendToolCall = (params, callOptions) =>
    isSdk1 ? client.callTool(params, undefined, callOptions) : client.callTool(params, callOptions);
  const callTool = (name, args = {}, callOptions = undefined) => {
    const params = { name, arguments: args };
    return sendToolCall(route === "call_tool" ? { name: "call_tool", arguments: params } : params, callOptions);
  };
  const listTools = async () => {
    const listedTools = (await client.listTools(undefined, { cacheMode: "refresh" })).tools;
    if (route !== "call_tool") return listedTools;
    const [{ text }] = (await sendToolCall({ name: "search_tools", arguments: { query: "", limit: 1000 } })).content;
    return text.startsWith("{") ? parseJsonLines(text) : [];
  };
  return {
    client,
    notified,
    callTool,
    listTools,
    listToolNames: async () => (await listTools()).map(({ name }) => name),
    callToolForText: async (...parameters) => (await callTool(...parameters)).content[0].text,
  };
}
