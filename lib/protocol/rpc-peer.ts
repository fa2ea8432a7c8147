// Requests in both directions over a Unix socket. A frame is one byte of kind, four bytes of length, and JSON. Every
// release keeps this framing, so that it can reject a client of another version.

import { deferToEndOfTick } from "../util/async/tick.ts";
import { AppError, type Delivery, type ErrorData, toAppError } from "../util/errors.ts";
import { LineSplitter } from "../util/io/lines.ts";
import { type JsonPart, parseJsonParts, serializeJsonParts } from "../util/json/raw-json.ts";
import type { SocketEvents, UnixSocket } from "../util/net/unix-socket.ts";
import type { DeclineReason } from "./api.ts";
import { Declined } from "./backend.ts";

const HEADER_BYTES = 5;
const FINAL_FRAME = 0;
/** A frame that holds only a part of its message, so that a raw JSON value crosses the socket without being copied. */
const PARTIAL_FRAME = 1;
/** Room for one MCP message of 256 MiB and its envelope. */
const MAX_MESSAGE_BYTES = 272 * 1024 * 1024;

/** A server's JSON-RPC error keeps its `rpcCode` and `data`, for the gateway to forward. */
type SerializedError = ErrorData & { delivery?: Delivery; rpcCode?: number; data?: unknown };

/** A request or notification has `method`. A response has one of `result`, `declined` and `error`. */
interface RpcMessage {
  /** Absent from a notification. */
  id?: number;
  method?: string;
  params?: unknown;
  result?: unknown;
  declined?: DeclineReason;
  error?: SerializedError;
}

interface Frame {
  kind: number;
  byteLength: number;
  part: JsonPart;
}

interface OutgoingRequest {
  id: number;
  response: Promise<unknown>;
  /** Rejects `response` without waiting for the other side. */
  reject(reason: unknown): void;
}

/** Writes the headers and text parts into one buffer, and returns its slices with the raw parts between them. */
function encodeFrames(frames: Frame[]): Buffer[] {
  const textBytes = frames.reduce((sum, { part, byteLength }) => sum + (typeof part === "string" ? byteLength : 0), 0);
  const buffer = Buffer.allocUnsafe(frames.length * HEADER_BYTES + textBytes);
  const chunks: Buffer[] = [];
  let chunkStart = 0;
  let offset = 0;
  for (const { kind, byteLength, part } of frames) {
    buffer[offset] = kind;
    offset = buffer.writeUInt32BE(byteLength, offset + 1);
    if (typeof part === "string") {
      offset += buffer.write(part, offset);
    } else {
      chunks.push(buffer.subarray(chunkStart, offset), part);
      chunkStart = offset;
    }
  }
  return [...chunks, buffer.subarray(chunkStart)];
}

function serializeError(error: unknown): SerializedError {
  const appError: AppError & Partial<SerializedError> = toAppError(error);
  return { ...appError.toJSON(), delivery: appError.delivery, rpcCode: appError.rpcCode, data: appError.data };
}

function deserializeError({ code, message, hint, delivery, rpcCode, data }: SerializedError): AppError {
  const error = Object.assign(new AppError(code, message, hint), { rpcCode, data });
  if (delivery) error.delivery = delivery;
  return error;
}

/** Rejects every request that has no response when the socket closes. */
export class DisconnectedError extends AppError {
  constructor() {
    super("unreachable", "the connection to the other chatcli process was closed", "Run the command again.");
  }
}

export class RpcPeer implements SocketEvents {
  socket?: UnixSocket;
  isConnected = true;
  /** Handles a request or notification. If `id` is set, its result or error is sent as the response. */
  onRequest?: (method: string, params: unknown, id?: number) => unknown;
  onClose?: () => void;
  readonly #pendingResponses = new Map<number, PromiseWithResolvers<unknown>>();
  readonly #splitter = Object.assign(new LineSplitter(), { expectedBytes: HEADER_BYTES });
  #lastRequestId = 0;
  /** The header of the frame whose body is arriving. */
  #incomingHeader?: Buffer;
  /** The bodies and total size of the frames that have arrived for the current message. */
  #incomingParts: Buffer[] = [];
  #incomingBytes = 0;
  #outgoingFrames: Frame[] = [];
  #pendingFlush?: Promise<void>;

  sendRequest(method: string, params: unknown): OutgoingRequest {
    const id = ++this.#lastRequestId;
    const response = Promise.withResolvers<unknown>();
    if (this.isConnected) {
      this.#sendMessage({ id, method, params });
      this.#pendingResponses.set(id, response);
    } else {
      response.reject(new DisconnectedError());
    }
    return { id, response: response.promise, reject: response.reject };
  }

  /** Resolves when the notification has been passed to the operating system. */
  sendNotification(method: string, params: unknown): Promise<void> {
    return this.#sendMessage({ method, params });
  }

  /** Writes the queued messages now, instead of at the end of the tick. */
  flush(): Promise<void> | undefined {
    const frames = this.#outgoingFrames.splice(0);
    this.#pendingFlush = undefined;
    if (frames.length === 0 || !this.isConnected) return undefined;
    const writes = encodeFrames(frames).map((chunk) => this.socket?.write(chunk));
    return writes.at(-1);
  }

  /** Throws if `chunk` is not part of a sequence of valid frames. */
  handleData(chunk: Buffer): void {
    for (const bytes of this.#splitter.push(chunk)) {
      if (this.#incomingHeader) this.#handleFrameBody(this.#incomingHeader, bytes);
      else this.#handleFrameHeader(bytes);
    }
  }

  handleClose(): void {
    this.isConnected = false;
    for (const response of this.#pendingResponses.values()) response.reject(new DisconnectedError());
    this.onClose?.();
  }

  /** Queues `message`. All the messages of one tick are sent in one write. */
  #sendMessage(message: RpcMessage): Promise<void> {
    const frames = serializeJsonParts(message).map((part, index, parts) => ({
      kind: index < parts.length - 1 ? PARTIAL_FRAME : FINAL_FRAME,
      byteLength: Buffer.byteLength(part),
      part,
    }));
    // The other side would close the socket, and so fail every other request too.
    if (frames.reduce((sum, { byteLength }) => sum + HEADER_BYTES + byteLength, 0) > MAX_MESSAGE_BYTES) {
      const hint = "Split the work into smaller calls.";
      if (message.method) throw new AppError("usage", "the request is over the limit of 256 MiB", hint);
      throw new AppError("server-error", "the result is over the limit of 256 MiB", hint);
    }
    for (const frame of frames) this.#outgoingFrames.push(frame);
    this.#pendingFlush ??= new Promise((resolve) => deferToEndOfTick(() => resolve(this.flush())));
    return this.#pendingFlush;
  }

  #handleFrameHeader(header: Buffer): void {
    const bodyBytes = header.readUInt32BE(1);
    this.#incomingBytes += HEADER_BYTES + bodyBytes;
    if (this.#incomingBytes > MAX_MESSAGE_BYTES) throw new Error(`a message is over ${MAX_MESSAGE_BYTES} bytes`);
    this.#incomingHeader = header;
    this.#splitter.expectedBytes = bodyBytes;
  }

  #handleFrameBody(header: Buffer, body: Buffer): void {
    this.#incomingHeader = undefined;
    this.#splitter.expectedBytes = HEADER_BYTES;
    this.#incomingParts.push(body);
    if (header[0] === PARTIAL_FRAME) return;
    this.#incomingBytes = 0;
    const message = parseJsonParts(this.#incomingParts.splice(0)) as RpcMessage;
    if (message.method) this.#handleRequest(message.method, message.params, message.id);
    else this.#handleResponse(message);
  }

  #handleResponse({ id = 0, result, declined, error }: RpcMessage): void {
    const response = this.#pendingResponses.get(id);
    this.#pendingResponses.delete(id);
    if (error) response?.reject(deserializeError(error));
    else if (declined) response?.resolve(new Declined(declined.message, declined.hint, declined.commandOutputs));
    else response?.resolve(result);
  }

  async #handleRequest(method: string, params: unknown, id?: number): Promise<void> {
    try {
      const result = await this.onRequest?.(method, params, id);
      if (id) this.#sendMessage(result instanceof Declined ? { id, declined: result } : { id, result });
    } catch (error) {
      if (id) this.#sendMessage({ id, error: serializeError(error) });
    }
  }
}
