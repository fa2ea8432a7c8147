import { Deadline } from "../mcp/deadline.ts";
import type { RequestCallbacks } from "../protocol/api.ts";
import type { Backend } from "../protocol/backend.ts";
import {
  CALLBACK_KINDS,
  type CallbackInvocation,
  type CallbackName,
  type ClientIdentity,
  type Handshake,
  PROTOCOL_VERSION,
  type RequestEnvelope,
} from "../protocol/ipc.ts";
import type { ApiMethod } from "../protocol/routes.ts";
import { DisconnectedError, RpcPeer } from "../protocol/rpc-peer.ts";
import { assertPrivateDirectory, getSocketPath, hasSocket } from "../registry/socket-paths.ts";
import { onAbort } from "../util/async/abort.ts";
import { AppError, OUTCOME_UNKNOWN_HINT, withDelivery } from "../util/errors.ts";
import { getRunDirectory } from "../util/io/run-paths.ts";
import { connectUnixSocket } from "../util/net/unix-socket.ts";
import { formatDuration } from "../util/text/duration.ts";

/** Added to `--timeout` in the client, so that the daemon's own, more specific timeout error normally arrives first. */
const TIMEOUT_MARGIN_MS = 200;
/** Timeout for the daemon to report the outcome of a cancelled request. */
const CANCEL_TIMEOUT_MS = 1000;
const HANDSHAKE_TIMEOUT_MS = 20_000;
const UNRESPONSIVE_DAEMON_HINT = "To replace it: chatcli stop --all";
const CALLBACK_NAMES = Object.keys(CALLBACK_KINDS) as CallbackName[];

interface PendingRequest {
  id: number;
  method: ApiMethod;
  callbacks: RequestCallbacks;
  /** Whether the daemon has announced that it is sending the request to the server. */
  isSent: boolean;
  /** Enforces `--timeout` against an unresponsive daemon. */
  deadline?: Deadline;
  cancelReason?: AppError;
  cancelTimer?: ReturnType<typeof setTimeout>;
  reject(reason: AppError): void;
}

/** Returns the error to report for `pending`, given the `error` that the daemon or the socket produced. */
function translateError(error: unknown, { method, isSent, cancelReason }: PendingRequest): unknown {
  if (error instanceof DisconnectedError && isSent) {
    const message = method === "callTool" ? "the daemon ended after the call was sent" : "the daemon ended";
    return new AppError("lost", message, method === "streamLogs" ? "Run the command again." : OUTCOME_UNKNOWN_HINT);
  }
  const confirmsCancel = error instanceof DisconnectedError || (error as AppError).code === "interrupted";
  if (!cancelReason || !confirmsCancel) return error;
  if (isSent) return withDelivery(cancelReason, "unknown");
  if (cancelReason.code !== "timeout") return withDelivery(cancelReason, "not-sent");
  return new AppError("unreachable", cancelReason.message, "No call was sent. To wait longer, raise --timeout.");
}

/** The client's connection to one daemon. It throws `DisconnectedError` only for a request that had no effect. */
export class DaemonConnection implements Backend {
  onChange?: () => void;
  readonly #peer = new RpcPeer();
  readonly #pendingRequests = new Map<number, PendingRequest>();
  readonly #observedSignals = new WeakSet<AbortSignal>();
  /** Resolves when the handshake has ended: to its error if the daemon rejected it. */
  #handshakeError?: Promise<unknown>;

  /** Resolves to undefined if the daemon `name` is not running. */
  static async connect(name: string, identity: ClientIdentity): Promise<DaemonConnection | undefined> {
    const { home } = identity.caller;
    if (!hasSocket(home, name)) return undefined;
    assertPrivateDirectory(getRunDirectory(home));
    const connection = new DaemonConnection();
    try {
      await connectUnixSocket(getSocketPath(home, name), connection.#peer);
    } catch {
      // A socket file that refuses connections was left by a daemon that was killed.
      await (await import("../registry/daemon-locks.ts")).reapDeadDaemons(home);
      return undefined;
    }
    connection.#startHandshake(identity);
    return connection;
  }

  get isConnected(): boolean {
    return this.#peer.isConnected;
  }

  async sendRequest(method: ApiMethod, request: { timeoutMs?: number }, callbacks: RequestCallbacks): Promise<unknown> {
    if (callbacks.signal.aborted) throw withDelivery(callbacks.signal.reason, "not-sent");
    const callbackNames = CALLBACK_NAMES.filter((name) => name === "onBeforeSend" || callbacks[name]);
    const envelope: RequestEnvelope = { request, callbacks: callbackNames };
    const { id, response, reject } = this.#peer.sendRequest(method, envelope);
    const pending: PendingRequest = { id, method, callbacks, isSent: false, reject };
    this.#pendingRequests.set(id, pending);
    this.#cancelOnAbort(callbacks.signal);
    if (request.timeoutMs) this.#startDeadline(pending, request.timeoutMs);
    try {
      return await response;
    } catch (error) {
      // A daemon that rejected the handshake knows no method, so the handshake's error is the one to report.
      const handshakeError = pending.cancelReason ? undefined : await this.#handshakeError;
      throw translateError(handshakeError ?? error, pending);
    } finally {
      pending.deadline?.end();
      clearTimeout(pending.cancelTimer);
      this.#pendingRequests.delete(id);
    }
  }

  close(): void {
    this.onChange = undefined;
    this.#peer.flush();
    this.#peer.socket?.close();
  }

  /** Requests are pipelined behind the handshake, which saves a round trip. */
  #startHandshake(identity: ClientIdentity): void {
    const peer = this.#peer;
    peer.onClose = () => this.onChange?.();
    peer.onRequest = (method, params) =>
      method === "callback" ? this.#invokeCallback(params as CallbackInvocation) : this.onChange?.();
    const timer = setTimeout(() => {
      const message = `the daemon did not complete the handshake within ${formatDuration(HANDSHAKE_TIMEOUT_MS)}`;
      const reason = new AppError("timeout", message, UNRESPONSIVE_DAEMON_HINT);
      for (const pending of this.#pendingRequests.values()) this.#cancelRequest(pending, reason);
    }, HANDSHAKE_TIMEOUT_MS);
    const handshake: Handshake = { contract: PROTOCOL_VERSION, identity };
    this.#handshakeError = peer
      .sendRequest("open", handshake)
      .response.catch((error) => error)
      .finally(() => clearTimeout(timer));
  }

  async #invokeCallback({ requestId, name, value }: CallbackInvocation): Promise<unknown> {
    const pending = this.#pendingRequests.get(requestId);
    if (!pending) return undefined;
    if (name === "onBeforeSend") pending.isSent = true;
    const result = pending.callbacks[name]?.(value as never);
    // Time spent waiting for the user does not count toward --timeout. Time spent waiting for a pipe does.
    const waitsForUser = CALLBACK_KINDS[name] === "request" && name !== "readPipe";
    return pending.deadline && waitsForUser ? pending.deadline.pauseDuring(Promise.resolve<unknown>(result)) : result;
  }

  #startDeadline(pending: PendingRequest, timeoutMs: number): void {
    pending.deadline = new Deadline("daemon");
    pending.deadline.enterPhase("answer", { ms: timeoutMs + TIMEOUT_MARGIN_MS, setting: "--timeout" });
    onAbort(pending.deadline.signal, () => {
      const message = `there was no response within ${formatDuration(timeoutMs)}`;
      this.#cancelRequest(pending, new AppError("timeout", message, OUTCOME_UNKNOWN_HINT));
    });
  }

  /** Registers one listener for all the requests that share `signal`, such as those of a batch. */
  #cancelOnAbort(signal: AbortSignal): void {
    if (this.#observedSignals.has(signal)) return;
    this.#observedSignals.add(signal);
    signal.addEventListener("abort", () => {
      for (const pending of this.#pendingRequests.values()) {
        if (pending.callbacks.signal === signal) this.#cancelRequest(pending, signal.reason);
      }
    });
  }

  /** The daemon's response tells whether the request was sent. Without one in time, the outcome is unknown. */
  #cancelRequest(pending: PendingRequest, reason: AppError): void {
    if (pending.cancelReason) return;
    pending.cancelReason = reason;
    this.#peer.sendNotification("cancel", pending.id);
    pending.cancelTimer = setTimeout(() => {
      pending.isSent = true;
      const hint = `${OUTCOME_UNKNOWN_HINT} ${UNRESPONSIVE_DAEMON_HINT}`;
      pending.reject(reason.code === "timeout" ? new AppError("timeout", "the daemon is unresponsive", hint) : reason);
    }, CANCEL_TIMEOUT_MS);
  }
}
