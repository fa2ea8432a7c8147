import { Server, type Tool } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { sleepUntilAborted } from "../lib/util/async/abort.ts";
import { VERSION } from "../lib/util/version.ts";

const DEMO_TOOLS: Tool[] = [
  {
    name: "echo",
    description: "Answers with the message that it is given.",
    inputSchema: {
      type: "object",
      properties: { message: { type: "string", description: "The text to send back." } },
      required: ["message"],
    },
  },
  {
    name: "emit",
    description: "Pushes a message to a channel, for chatcli serve to record.",
    inputSchema: {
      type: "object",
      properties: {
        channel: { type: "string", description: "The channel's name.", default: "default" },
        content: { type: "string", description: "The message." },
      },
      required: ["content"],
    },
  },
  {
    name: "slow",
    description: "Takes its time, and reports progress.",
    inputSchema: {
      type: "object",
      properties: { seconds: { type: "number", description: "How long to take.", minimum: 0, default: 3 } },
    },
  },
];

const PROGRESS_STEP_COUNT = 10;

function createDemoServer(): Server {
  const server = new Server({ name: "chatcli-demo", version: VERSION }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => ({ tools: DEMO_TOOLS }));
  server.setRequestHandler("tools/call", async ({ params }, { mcpReq }) => {
    const { message, channel = "default", content, seconds = 3 } = params.arguments ?? {};
    let text = String(message);
    if (params.name === "emit") {
      await mcpReq.notify({ method: "channel/message", params: { channel, content } });
      text = `Sent to ${channel}.`;
    } else if (params.name === "slow") {
      const progressToken = params._meta?.progressToken;
      for (let progress = 1; progress <= PROGRESS_STEP_COUNT && !mcpReq.signal.aborted; progress++) {
        await sleepUntilAborted((Number(seconds) * 1000) / PROGRESS_STEP_COUNT, mcpReq.signal);
        if (progressToken !== undefined)
          await mcpReq.notify({
            method: "notifications/progress",
            params: { progressToken, progress, total: PROGRESS_STEP_COUNT },
          });
      }
      text = `Done after ${seconds} seconds.`;
    }
    return { content: [{ type: "text", text }] };
  });
  return server;
}

/** Runs the built-in `demo` server on this process's stdin and stdout. */
export function serveDemo(): Promise<void> {
  serveStdio(createDemoServer);
  return new Promise((resolve) => process.stdin.once("end", resolve));
}
