// The baseline of a first call: `bare-client COUNT COMMAND...` starts COUNT servers and calls echo on each, with no SDK.
const [count, ...command] = process.argv.slice(2);

async function callEcho(): Promise<string> {
  const server = Bun.spawn(command, { stdio: ["pipe", "pipe", "ignore"] });
  const sendMessage = (message: object): unknown =>
    server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const clientInfo = { name: "bare", version: "1" };
  sendMessage({ id: 1, method: "initialize", params: { protocolVersion: "2025-11-25", capabilities: {}, clientInfo } });
  let partialLine = "";
  for await (const chunk of server.stdout) {
    const lines = (partialLine + Buffer.from(chunk).toString()).split("\n");
    partialLine = lines.pop() ?? "";
    for (const { id, result } of lines.map((line) => JSON.parse(line))) {
      if (id === 1) {
        sendMessage({ method: "notifications/initialized" });
        sendMessage({ id: 2, method: "tools/call", params: { name: "echo", arguments: { message: "hi" } } });
      } else if (id === 2) {
        server.kill("SIGKILL");
        return result.content[0].text;
      }
    }
  }
  throw new Error("the server exited without a response");
}

console.log((await Promise.all(Array.from({ length: Number(count) }, callEcho))).join("\n"));
process.exit(0);

export {};
