// Usage: call-servers.ts INSTALL_DIRECTORY CHROMIUM_PATH. Calls each server with `call`, then through the gateway.
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { getErrorMessage } from "../../lib/util/errors.ts";
import { BINARY_PATH } from "../build/compile.ts";
import { createRealServers, type RealServer } from "./servers.ts";

const [installDirectory = "", chromiumPath = ""] = process.argv.slice(2);
const env = {
  PATH: process.env.PATH ?? "",
  HOME: installDirectory,
  TMPDIR: installDirectory,
  CHATCLI_HOME: installDirectory,
};
const servers = Object.entries(createRealServers(installDirectory, chromiumPath));

function runChatcli(...args: string[]): string {
  return execFileSync(BINARY_PATH, args, { cwd: installDirectory, env, encoding: "utf8", stdio: "pipe" });
}

async function callThroughGateway(name: string, { tool, args }: RealServer): Promise<string> {
  const client = new Client({ name: "check", version: "1" });
  const spawnOptions = { command: BINARY_PATH, args: ["gateway", "--only", name], cwd: installDirectory, env };
  await client.connect(new StdioClientTransport({ ...spawnOptions, stderr: "ignore" }));
  try {
    // The client checks the list, and then the result against its tool's schema.
    await client.listTools();
    const result = await client.callTool({ name: `mcp__${name}__${tool}`, arguments: args });
    if (result.isError) throw new Error(JSON.stringify(result));
    return result.content.map((block) => (block.type === "text" ? block.text : "")).join("\n");
  } finally {
    await client.close();
  }
}

const mcpServers = Object.fromEntries(
  servers.map(([name, { entry, tool }]) => [name, { ...entry, autoApprove: [tool] }]),
);
writeFileSync(join(installDirectory, "mcp_servers.json"), JSON.stringify({ mcpServers }));

let failureCount = 0;
for (const [name, server] of servers) {
  const routes = {
    call: async (): Promise<string> => runChatcli("call", name, server.tool, "--args", JSON.stringify(server.args)),
    gateway: (): Promise<string> => callThroughGateway(name, server),
  };
  for (const [route, run] of Object.entries(routes)) {
    const errorMessage = await run().then(
      (output) => (output.includes(server.expected) ? "" : `expected ${server.expected} in the output: ${output}`),
      getErrorMessage,
    );
    if (errorMessage) failureCount++;
    console.log(
      `${errorMessage ? "FAIL" : "ok  "} ${name} (${server.sdk}), ${route} ${errorMessage.slice(0, 1000)}`.trimEnd(),
    );
  }
  runChatcli("stop", "--all");
}
console.log(`${servers.length * 2 - failureCount} passed, ${failureCount} failed`);
process.exit(failureCount === 0 ? 0 : 1);
