import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { createStubHandler } from "../../fixtures/stub-handler.ts";
import { registerCleanup } from "../cleanup.ts";

/**
 * Starts the stub server over HTTP in this process: Streamable HTTP at /mcp, and SSE at /sse.
 * `intercept(request, response)` runs first for every request, and returns true if it has handled it.
 * Other options: json (responds without an event stream), noStream (responds to GET with 405), expiredStatus, port, path,
 * tls (a key and a cert).
 */
export async function startStubHttpServer(options = {}) {
  const handle = createStubHandler(options);
  const streams = new Set();
  const state = { requests: [], sessions: new Set(), streams, intercept: options.intercept };
  const createEventWriter = (response) => (lines) =>
    void response.write(lines.replace(/^.*$/gm, "data: $&\n").concat("\n"));
  const openStream = (response, headers) =>
    response.writeHead(200, { "content-type": "text/event-stream", ...headers }).flushHeaders();
  const push = (lines) => {
    for (const stream of streams) createEventWriter(stream)(lines);
  };
  const openNotificationStream = (response) => {
    openStream(response);
    streams.add(response);
    response.on("close", () => streams.delete(response));
  };

  const handleRequest = async (incoming, response) => {
    const body = Buffer.concat(await Array.fromAsync(incoming)).toString();
    const { method, url, headers } = incoming;
    const message = body.startsWith("{") ? JSON.parse(body) : {};
    const request = { method, url, headers, body, message, socket: incoming.socket };
    state.requests.push(request);
    if (await state.intercept?.(request, response)) return;

    const path = new URL(url, "http://any").pathname;
    if (path === "/sse" && method === "GET") {
      openNotificationStream(response);
      return response.write("event: endpoint\ndata: /messages\n\n");
    }
    if (path === "/messages") {
      response.writeHead(202).end();
      return handle(body, push);
    }
    if (path !== (options.path ?? "/mcp")) return response.writeHead(404).end("not found");
    const session = message.method === "initialize" ? crypto.randomUUID() : headers["mcp-session-id"];
    if (message.method === "initialize") state.sessions.add(session);
    if (!state.sessions.has(session))
      return response.writeHead(session ? (options.expiredStatus ?? 404) : 400).end("no such session");
    if (method === "DELETE") return response.end(String(state.sessions.delete(session)));
    if (method === "GET") return options.noStream ? response.writeHead(405).end() : openNotificationStream(response);
    if (message.id === undefined || !message.method) {
      response.writeHead(202).end();
      return handle(body);
    }
    if (options.json)
      return handle(
        body,
        (line) => response.writeHead(200, { "content-type": "application/json", "mcp-session-id": session }).end(line),
        push,
      );
    openStream(response, { "mcp-session-id": session });
    await handle(body, createEventWriter(response), push);
    response.end();
  };
  const server = options.tls ? createTlsServer(options.tls, handleRequest) : createServer(handleRequest);
  await once(server.listen(options.port ?? 0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const stop = () => {
    server.closeAllConnections();
    server.close();
  };
  registerCleanup(stop);
  const origin = `${options.tls ? "https" : "http"}://127.0.0.1:${port}`;
  const getRequests = (method) => state.requests.filter(({ message }) => message.method === method);
  return Object.assign(state, {
    port,
    origin,
    url: `${origin}${options.path ?? "/mcp"}`,
    sseUrl: `${origin}/sse`,
    getRequests,
    stop,
  });
}
