import type { RedactText } from "../../config/secrets/redactor.ts";
import type { JsonRpcMessage } from "../../protocol/json-rpc.ts";
import type { AppError } from "../../util/errors.ts";

export interface SendOptions {
  headers?: Readonly<Record<string, string>>;
  /** Aborts the HTTP request, which is how a 2026-07-28 request is cancelled. */
  requestSignal?: AbortSignal;
}

/** The callbacks from a transport to its connection. */
export interface TransportEvents {
  /** `relatedRequest` is the request on whose response stream `message` arrived, if the transport has such streams. */
  onMessage(message: JsonRpcMessage, relatedRequest?: JsonRpcMessage): void;
  /** Called with output that is not a JSON-RPC message. */
  onUnparsedOutput(text: string): void;
  /** Called for each HTTP response, with a description of its status and the message that was sent. */
  onStatus(status: string, message?: JsonRpcMessage): void;
  /** The connection is closed. No pending request will get a response. */
  onClose(reason: AppError): void;
  /** The session accepts no new requests. Pending requests may still get a response. */
  onSessionExpired(reason: AppError): void;
}

/**
 * Exchanges JSON-RPC messages with a server. The SDK's transports are not used, because they round large integers,
 * leave grandchild processes running, and do not report whether a failed request was sent.
 */
export interface Transport {
  readonly kind: "stdio" | "http" | "sse";
  readonly pid?: number;
  /** Whether a pipe or stream is open on which notifications arrive, and a disconnect is detected. */
  readonly isMonitored: boolean;
  /** Whether the login has changed since the transport was opened, which invalidates all data that it received. */
  readonly hasLoginChanged?: boolean;
  /** Redacts every configured secret, for logs and errors. */
  readonly redactSecrets: RedactText;
  /** Redacts only credentials, for data that rules act on. */
  readonly redactCredentials: RedactText;
  start(): Promise<void>;
  send(message: JsonRpcMessage, options?: SendOptions): Promise<void>;
  /** Called after the handshake. Resolves when the server can send notifications. */
  openNotificationStream?(): Promise<void>;
  setProtocolVersion?(version: string): void;
  /** Sends a request to check whether the server has discarded the session. */
  isSessionExpired?(): Promise<boolean>;
  close(): Promise<void>;
}
