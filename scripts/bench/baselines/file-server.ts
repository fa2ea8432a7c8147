// A stdio server whose one tool returns the JSON in a file, so that producing a large result takes little time.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const STATIC_RESULTS: Record<string, string> = {
  initialize: '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"file","version":"1"}}',
  "tools/list": '{"tools":[{"name":"send","inputSchema":{"type":"object"}}]}',
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const result = method === "tools/call" ? readFileSync(params.arguments.file) : (STATIC_RESULTS[method] ?? "{}");
  for (const part of [`{"jsonrpc":"2.0","id":${id},"result":`, result, "}\n"]) process.stdout.write(part);
});
