import type { ServerResponse } from "node:http";
import { type JsonPart, joinTextParts } from "../util/json/raw-json.ts";
import { GatewayRpcError, toRpcError } from "./errors.ts";
import { type OutgoingMessage, serializeOutgoingMessage } from "./revisions.ts";

/** The JSON-RPC code of a request that is rejected at the HTTP level. */
const TRANSPORT_ERROR = -32000;

/** Writes one HTTP response: plain JSON if it carries only a JSON-RPC response, and otherwise an event stream. */
export class HttpResponseWriter {
  readonly response: ServerResponse;
  #isEventStream = false;

  constructor(response: ServerResponse) {
    this.response = response;
  }

  get isOpen(): boolean {
    return !this.response.writableEnded && !this.response.destroyed;
  }

  /** Created on access, since most requests never need it. */
  get closeSignal(): AbortSignal {
    const controller = new AbortController();
    if (this.isOpen) this.response.once("close", () => controller.abort());
    else controller.abort();
    return controller.signal;
  }

  /** `status` applies only if `message` is the whole response. */
  sendMessage(message: OutgoingMessage, status = 200): void {
    if (this.#isEventStream || message.method) this.#writeEvent("data: ", ...serializeOutgoingMessage(message), "\n\n");
    else if (this.isOpen) this.#writeJson(status, message);
  }

  /** Sends a comment, which makes the response an event stream. */
  sendKeepAlive(): void {
    this.#writeEvent(":\n\n");
  }

  sendError(status: number, error: string | GatewayRpcError, id: OutgoingMessage["id"] = null): void {
    if (status === 401) this.response.setHeader("www-authenticate", "Bearer");
    // The rest of the request body is not read.
    this.response.setHeader("connection", "close");
    const rpcError = typeof error === "string" ? new GatewayRpcError(TRANSPORT_ERROR, error) : error;
    this.#writeJson(status, { id, error: toRpcError(rpcError) });
  }

  end(): void {
    if (!this.isOpen) return;
    if (!this.response.headersSent) this.response.statusCode = 202;
    this.response.end();
  }

  #writeJson(status: number, message: OutgoingMessage): void {
    this.response.writeHead(status, { "content-type": "application/json" });
    const parts = serializeOutgoingMessage(message);
    for (const part of parts.slice(0, -1)) this.response.write(part);
    this.response.end(parts.at(-1));
  }

  #writeEvent(...parts: JsonPart[]): void {
    if (!this.isOpen) return;
    if (!this.#isEventStream)
      this.response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-store" });
    this.#isEventStream = true;
    for (const part of joinTextParts(parts)) this.response.write(part);
  }
}
