// The messages on a daemon's socket. The client first sends the request `open` with a `Handshake`, then any
// `ApiMethod` with a `RequestEnvelope`, and the notification `cancel` with a request's id. The daemon sends `callback`
// with a `CallbackInvocation`, and the notification `changed`.

import type { ClientContext, RequestCallbacks } from "./api.ts";

/** Incremented for any change that a running `serve` of an earlier build would misread. */
export const PROTOCOL_VERSION = 3;

export type CallbackName = Exclude<keyof RequestCallbacks, "signal">;

/** The kind of message that invokes each callback. The daemon waits for the response to a request. */
export const CALLBACK_KINDS: Record<CallbackName, "request" | "notification"> = {
  warn: "notification",
  onProgress: "notification",
  onBeforeSend: "notification",
  onResourceUpdated: "notification",
  approve: "request",
  elicit: "request",
  offerTrust: "request",
  readPipe: "request",
  onLogLines: "request",
  onRequestLog: "request",
  onRequestTrace: "request",
};

/** The part of a `ClientContext` that crosses the socket. */
export type ClientIdentity = Pick<ClientContext, "caller" | "role" | "shared">;

export interface Handshake {
  /** The client's `PROTOCOL_VERSION`. Every release keeps this key, so that it can reject another version. */
  contract: number;
  identity: ClientIdentity;
}

export interface RequestEnvelope {
  request: object;
  /** The callbacks that the client provides. */
  callbacks: CallbackName[];
}

export interface CallbackInvocation {
  requestId: number;
  name: CallbackName;
  value?: unknown;
}
