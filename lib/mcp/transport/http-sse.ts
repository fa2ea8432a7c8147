import type { JsonRpcMessage } from "../../protocol/json-rpc.ts";
import { AppError, toAppError } from "../../util/errors.ts";
import { HttpStatusError } from "../errors.ts";
import { findResponseInBody, HttpTransport, isEventStream } from "./http-transport.ts";
import { dispatchMessages } from "./message-parser.ts";
import type { Transport } from "./transport.ts";

/** The HTTP+SSE transport of 2024-11-05: one event stream, whose `endpoint` event gives the URL to post messages to. */
export class SseTransport extends HttpTransport implements Transport {
  readonly kind = "sse";
  protected readonly sessionHeaderName = "mcp-protocol-version";
  protected readonly postHeaders = { "content-type": "application/json" };

  get isMonitored(): boolean {
    return !this.hasLoginChanged;
  }

  /** Opens the event stream, and resolves at its `endpoint` event. */
  async start(): Promise<void> {
    const { server, label } = this;
    const { signal } = this.closeController;
    const response = await this.sendRequest({ method: "GET", headers: { accept: "text/event-stream" }, signal });
    if (!response.ok) throw await this.createStatusError(response);
    if (!isEventStream(response))
      throw new HttpStatusError("unreachable", response.status, `${label} sent no event stream`, "Check the URL.");

    const started = Promise.withResolvers<void>();
    const onEvent = (data: Buffer, eventType: string): void => {
      if (eventType === "message") dispatchMessages(this.events, data);
      if (eventType !== "endpoint") return;
      this.postUrl = new URL(data.toString(), response.url || server.url).href;
      started.resolve();
    };
    this.readEventStream(response, {}, onEvent)
      .then(() => new AppError("lost", `${label} closed its event stream`, "Check that it is running."), toAppError)
      .then((reason) => (this.postUrl ? this.events.onClose(reason) : started.reject(reason)));
    await started.promise;
  }

  async send(message: JsonRpcMessage): Promise<void> {
    const response = await this.post(message, this.closeController.signal);
    // The JSON-RPC response belongs on the event stream, but some servers send it as the body of the POST.
    const rpcResponse = response.ok
      ? findResponseInBody(await this.getBufferedBody(response), message)
      : await this.parseErrorResponse(message, response);
    if (rpcResponse) this.events.onMessage(rpcResponse);
  }
}
