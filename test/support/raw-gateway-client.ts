import { TEST_LIST_TIMEOUT } from "./gateway-clients.ts";
import { parseJsonLines } from "./test-environment.ts";
import { waitUntil } from "./wait-until.ts";

/** Starts `chatcli gateway` on stdio and initializes it without an SDK. `request` returns the JSON-RPC response. */
export async function connectRawGatewayClient(testEnv, ...flags) {
  const gateway = testEnv.start(["gateway", "--list-timeout", TEST_LIST_TIMEOUT, ...flags]);
  const sendMessage = (message) => gateway.child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  let lastRequestId = 0;
  const request = (method, params = {}) => {
    const id = ++lastRequestId;
    sendMessage({ id, method, params });
    return waitUntil(() => parseJsonLines(gateway.stdout).find((message) => message.id === id && !message.method));
  };
  const clientInfo = { name: "test", version: "1" };
  await request("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo });
  sendMessage({ method: "notifications/initialized" });
  const listTools = async () => (await request("tools/list")).result.tools.map((tool) => tool.name);
  return { request, listTools, output: () => gateway.stdout };
}
