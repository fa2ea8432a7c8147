import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse, request as sendRequest } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text as readText } from "node:stream/consumers";
import { BINARY_PATH } from "../build/compile.ts";

const TOKEN = "made-up";

/**
 * The suite sends no token, and uses fixed tool and prompt names. This proxy adds the token, and translates between
 * `test_x` and the gateway's `mcp_test_x`. It changes nothing else: even the `Host` header passes through.
 */
async function proxyRequest(gatewayUrl: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const body = (await readText(request)).replaceAll('"name":"test_', '"name":"mcp_test_');
  const { "content-length": _length, connection: _connection, ...headers } = request.headers;
  headers.authorization = `Bearer ${TOKEN}`;
  if (headers["mcp-name"]) headers["mcp-name"] = String(headers["mcp-name"]).replace(/^test_/, "mcp_test_");
  const upstream = sendRequest(gatewayUrl, { method: request.method, headers, agent: false }).end(body);
  response.on("close", () => upstream.destroy());
  const [upstreamResponse] = (await once(upstream, "response")) as [IncomingMessage];
  const { "content-length": _responseLength, ...responseHeaders } = upstreamResponse.headers;
  response.writeHead(upstreamResponse.statusCode ?? 502, responseHeaders);
  for await (const line of createInterface({ input: upstreamResponse.on("error", () => response.destroy()) }))
    response.write(`${line.replaceAll('"name":"mcp_test_', '"name":"test_')}\n`);
  response.end();
}

/** Starts `gateway --listen` over the fixture servers in a new home, and returns the URL for the suite. */
export async function startGateway(cleanup: AsyncDisposableStack): Promise<string> {
  const home = mkdtempSync(join(tmpdir(), "chatcli-conformance-"));
  cleanup.defer(() => rmSync(home, { recursive: true }));
  const createEntry = (revision: string): object => ({
    command: process.execPath,
    args: [join(import.meta.dirname, "fixture-server.ts"), revision],
  });
  const mcpServers = { legacy: createEntry("legacy"), modern: createEntry("modern") };
  writeFileSync(join(home, "mcp_servers.json"), JSON.stringify({ mcpServers }));
  const flags = "--listen 0 --json --yolo --direct --names short --list-timeout 30s".split(" ");
  const env = { HOME: home, CHATCLI_HOME: home, CHATCLI_GATEWAY_TOKEN: TOKEN };
  const gateway = Bun.spawn([BINARY_PATH, "gateway", ...flags], { env, cwd: home });
  cleanup.defer(async () => {
    gateway.kill();
    await gateway.exited;
  });
  const { value: firstOutput } = await gateway.stdout.getReader().read();
  const { url } = JSON.parse(new TextDecoder().decode(firstOutput));

  const proxy = createServer((request, response) =>
    proxyRequest(url, request, response).catch(() => response.destroy()),
  );
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  cleanup.defer(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/mcp`;
}
