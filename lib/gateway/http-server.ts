import { isUtf8 } from "node:buffer";
import { randomBytes } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { join } from "node:path";
import { parseMessages } from "../mcp/transport/message-parser.ts";
import { getStandardHeaders } from "../mcp/transport/mirrored-headers.ts";
import { isRequest, type JsonRpcMessage, METHOD_NOT_FOUND } from "../protocol/json-rpc.ts";
import { onAbort } from "../util/async/abort.ts";
import { readFileIfExists, writeFileAtomic } from "../util/io/files.ts";
import { withLock } from "../util/io/lock.ts";
import { isSameSecret, type ListenAddress, readRequestBody, startListening } from "../util/net/http-server.ts";
import type { Caller } from "../util/process/caller.ts";
import { GatewayRpcError, HEADER_MISMATCH, INVALID_REQUEST, MISSING_CLIENT_CAPABILITY, PARSE_ERROR } from "./errors.ts";
import type { Gateway } from "./gateway.ts";
import { HttpResponseWriter } from "./http-response.ts";
import { GATEWAY_LEGACY_REVISIONS } from "./revisions.ts";
import { GatewaySession, getRequestRevision, validateEnvelope } from "./session.ts";

export interface HttpGatewayOptions {
  address: ListenAddress;
  token: string;
  /** Host names to serve in addition to loopback and `address.host`. */
  allowedHosts: string[];
}

/** A client of a legacy revision, from its `initialize` request on. */
interface LegacyClient {
  session: GatewaySession;
  /** The response to its GET request, which carries the messages that belong to no other request. */
  notificationStream?: HttpResponseWriter;
  activeRequestCount: number;
}

const MAX_BODY_BYTES = 16 * 1024 * 1024;
/** Few clients delete their session, so at this count the least recently used idle session is ended. */
const MAX_SESSION_COUNT = 1000;
const KEEP_ALIVE_INTERVAL_MS = 15_000;
const LOOPBACK_HOST = /^(localhost|127\.\d+\.\d+\.\d+|\[?::1\]?)(:\d+)?$/i;
const IP_ADDRESS_HOST = /^(\d+\.\d+\.\d+\.\d+|\[[\da-f:.]+\])(:\d+)?$/i;
const SESSION_ENDED_MESSAGE = "The session has ended.";
/** The JSON-RPC errors for which revision 2026-07-28 prescribes an HTTP status. */
const HTTP_STATUS_BY_ERROR_CODE = new Map<number | undefined, number>([
  [METHOD_NOT_FOUND, 404],
  [MISSING_CLIENT_CAPABILITY, 400],
]);

/** Returns the bearer token, and the variable or file that holds it. Creates the file if neither exists. */
export async function loadGatewayToken({ env, home }: Caller): Promise<{ token: string; source: string }> {
  const envToken = env.CHATCLI_GATEWAY_TOKEN?.trim();
  if (envToken) return { token: envToken, source: "CHATCLI_GATEWAY_TOKEN" };
  const path = join(home, "gateway-token");
  return withLock(`${path}.lock`, () => {
    let token = readFileIfExists(path)?.trim();
    if (!token) {
      token = randomBytes(32).toString("base64url");
      writeFileAtomic(path, `${token}\n`);
    }
    return { token, source: path };
  });
}

function decodeHeader(value: unknown): unknown {
  const encoded = /^=\?base64\?(.*)\?=$/.exec(String(value))?.[1];
  return encoded === undefined ? value : Buffer.from(encoded, "base64").toString();
}

/** Returns the error for a 2026-07-28 request whose headers do not mirror its body. */
function validateHeaders(message: JsonRpcMessage, { headers }: IncomingMessage): GatewayRpcError | undefined {
  for (const [name, expected] of Object.entries(getStandardHeaders(message))) {
    if (decodeHeader(headers[name]) !== decodeHeader(expected))
      return new GatewayRpcError(HEADER_MISMATCH, `The ${name} header does not match the body`);
  }
  return undefined;
}

/** Serves Streamable HTTP at `/mcp`, in every revision. */
export class HttpGatewayServer {
  readonly #gateway: Gateway;
  readonly #options: HttpGatewayOptions;
  /** By session id, least recently used first. */
  readonly #clients = new Map<unknown, LegacyClient>();

  constructor(gateway: Gateway, options: HttpGatewayOptions) {
    this.#gateway = gateway;
    this.#options = options;
  }

  /** Serves any number of clients until `signal` aborts. Resolves to the endpoint's URL once it is listening. */
  async listen(signal: AbortSignal): Promise<string> {
    const server = createServer((request, response) =>
      this.#handleRequest(request, response).catch(() => response.destroy()),
    );
    const origin = await startListening(server, this.#options.address);
    onAbort(signal, () => {
      for (const sessionId of this.#clients.keys()) this.#endSession(sessionId);
      server.close().closeAllConnections();
    });
    return `${origin}/mcp`;
  }

  async #handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const writer = new HttpResponseWriter(response);
    const rejection = this.#findRejection(request);
    if (rejection) return writer.sendError(...rejection);
    // Clients and proxies time out an idle response. A request that is still arriving may yet get an error status.
    const keepAliveTimer = setInterval(() => {
      if (request.complete || request.method === "GET") writer.sendKeepAlive();
    }, KEEP_ALIVE_INTERVAL_MS).unref();
    response.on("close", () => clearInterval(keepAliveTimer));
    if (request.method === "POST") return this.#handlePost(request, writer);
    const sessionId = request.headers["mcp-session-id"];
    if (!sessionId || (request.method !== "GET" && request.method !== "DELETE"))
      return writer.sendError(405, "Use POST.");
    const client = this.#clients.get(sessionId);
    if (!client) return writer.sendError(404, SESSION_ENDED_MESSAGE);
    if (request.method === "DELETE") {
      this.#endSession(sessionId);
      response.end();
      return;
    }
    client.notificationStream?.end();
    client.notificationStream = writer;
    writer.sendKeepAlive();
  }

  /** Guards against DNS rebinding: only loopback and the names that the user gave are served. */
  #isAllowedHost(host: string): boolean {
    const { address, allowedHosts } = this.#options;
    const hostname = host.replace(/:\d+$/, "").toLowerCase();
    return LOOPBACK_HOST.test(host) || [address.host, ...allowedHosts].some((each) => each.toLowerCase() === hostname);
  }

  #findRejection({ headers, url }: IncomingMessage): [status: number, message: string] | undefined {
    const { host = "", origin, authorization = "" } = headers;
    const { address, token } = this.#options;
    const isAllowedAddress = !LOOPBACK_HOST.test(address.host) && IP_ADDRESS_HOST.test(host);
    if (!this.#isAllowedHost(host) && !isAllowedAddress)
      return [403, "This Host is not served. Name it with --allow-host."];
    if (origin !== undefined && !this.#isAllowedHost(URL.parse(origin)?.host ?? ""))
      return [403, "This Origin is not served."];
    if (!isSameSecret(/^bearer +(.*)$/i.exec(authorization)?.[1] ?? "", token))
      return [401, "The bearer token is missing or wrong."];
    return url?.split("?")[0] === "/mcp" ? undefined : [404, "The endpoint is /mcp."];
  }

  async #handlePost(request: IncomingMessage, writer: HttpResponseWriter): Promise<void> {
    if (!/^application\/json\s*(;|$)/i.test(request.headers["content-type"] ?? ""))
      return writer.sendError(415, "The body must be application/json.");
    const body = await readRequestBody(request, MAX_BODY_BYTES);
    if (!body) return writer.sendError(413, "The body is over the limit of 16 MiB.");
    const messages = isUtf8(body) ? (parseMessages(body) ?? []) : [];
    const [message] = messages;
    if (!message) return writer.sendError(400, new GatewayRpcError(PARSE_ERROR, "Parse error"));
    const revision = request.headers["mcp-protocol-version"];
    const hasLegacyHeaders =
      revision === undefined || GATEWAY_LEGACY_REVISIONS.includes(String(revision)) || message.method === "initialize";
    if (hasLegacyHeaders && messages.every((each) => getRequestRevision(each) === undefined))
      return this.#handleLegacyPost(request, writer, messages);
    if (messages.length > 1)
      return writer.sendError(400, new GatewayRpcError(INVALID_REQUEST, "Send one message at a time"));
    if (message.id !== undefined) {
      const error = validateHeaders(message, request) ?? validateEnvelope(message);
      if (error) return writer.sendError(400, error, message.id);
    }
    // Revision 2026-07-28 has no sessions, and closing the connection cancels the request.
    const session = new GatewaySession(this.#gateway, { sendNotification: () => {}, isSingleRequest: true });
    writer.response.on("close", () => session.close());
    await session.handleMessage(message, (outgoing) =>
      writer.sendMessage(outgoing, HTTP_STATUS_BY_ERROR_CODE.get(outgoing.error?.code)),
    );
    writer.end();
  }

  async #handleLegacyPost(
    { headers }: IncomingMessage,
    writer: HttpResponseWriter,
    messages: JsonRpcMessage[],
  ): Promise<void> {
    const sessionId = messages[0]?.method === "initialize" ? this.#startSession(writer) : headers["mcp-session-id"];
    if (!sessionId) return writer.sendError(400, "Send initialize first.");
    const client = this.#clients.get(sessionId);
    if (!client) return writer.sendError(404, SESSION_ENDED_MESSAGE);
    this.#clients.delete(sessionId);
    this.#clients.set(sessionId, client);
    const requestCount = messages.filter(isRequest).length;
    if (requestCount > 1) writer.sendKeepAlive();
    client.activeRequestCount++;
    await Promise.all(
      messages.map((message) =>
        client.session.handleMessage(message, (outgoing) => writer.sendMessage(outgoing), writer),
      ),
    );
    client.activeRequestCount--;
    // A cancelled request has no response, and only an event stream may be empty.
    if (requestCount > 0) writer.sendKeepAlive();
    writer.end();
  }

  #startSession(writer: HttpResponseWriter): string {
    if (this.#clients.size >= MAX_SESSION_COUNT) {
      const idle = [...this.#clients].find(
        ([, each]) => each.activeRequestCount === 0 && !each.notificationStream?.isOpen,
      );
      this.#endSession(idle?.[0] ?? this.#clients.keys().next().value);
    }
    const sessionId = crypto.randomUUID();
    const session = new GatewaySession(this.#gateway, {
      sendNotification: (message) => this.#clients.get(sessionId)?.notificationStream?.sendMessage(message),
    });
    this.#clients.set(sessionId, { session, activeRequestCount: 0 });
    writer.response.setHeader("mcp-session-id", sessionId);
    return sessionId;
  }

  #endSession(sessionId: unknown): void {
    const client = this.#clients.get(sessionId);
    client?.session.close();
    client?.notificationStream?.end();
    this.#clients.delete(sessionId);
  }
}
