import { chmodSync } from "node:fs";
import type { RequestCallbacks } from "../protocol/api.ts";
import { type ApiHandlers, type Backend, createLocalBackend, Declined } from "../protocol/backend.ts";
import { CALLBACK_KINDS, type CallbackInvocation, type CallbackName, type ClientIdentity } from "../protocol/ipc.ts";
import { type ApiMethod, ROUTES } from "../protocol/routes.ts";
import { RpcPeer } from "../protocol/rpc-peer.ts";
import { getSocketPath } from "../registry/socket-paths.ts";
import { waitWithTimeout } from "../util/async/abort.ts";
import { AppError, createInterruptedError, withDelivery } from "../util/errors.ts";
import { getRunDirectory } from "../util/io/run-paths.ts";
import { listenOnUnixSocket, type StopListening } from "../util/net/unix-socket.ts";
import { parseHandshake, parseRequestEnvelope } from "./request-schemas.ts";

/** Timeout at shutdown for aborted requests to end, and again for their responses to be written. */
const SHUTDOWN_STEP_TIMEOUT_MS = 200;

export interface IpcServerOptions {
  /** Creates the API for a client that has completed the handshake. Throws to reject the client. */
  createHandlers(identity: ClientIdentity): ApiHandlers;
  /** Called whenever the last client has disconnected. */
  onIdle?(): void;
}

interface ActiveRequest {
  controller: AbortController;
  /** Whether the handler has announced that the request is about to take effect. */
  isSent: boolean;
  result?: Promise<unknown>;
}

/** The daemon's side of one client's connection. */
class ClientConnection {
  readonly peer = new RpcPeer();
  readonly #createHandlers: IpcServerOptions["createHandlers"];
  readonly #activeRequests = new Map<unknown, ActiveRequest>();
  #backend?: Backend;
  /** The requests that were pipelined behind a rejected handshake get the same error. */
  #handshakeError?: unknown;

  constructor(createHandlers: IpcServerOptions["createHandlers"], onClose: () => void) {
    const { peer } = this;
    this.#createHandlers = createHandlers;
    peer.onRequest = (method, params, id) => this.#handleMessage(method, params, id ?? 0);
    peer.onClose = () => {
      for (const { controller } of this.#activeRequests.values()) controller.abort(createInterruptedError());
      this.#backend?.close();
      onClose();
    };
  }

  /** Aborts the requests in flight. A later request gets no response, so the client resends it when the socket closes. */
  async abortRequests(): Promise<void> {
    this.peer.onRequest = () => new Promise(() => {});
    const requests = [...this.#activeRequests.values()];
    const reason = new AppError("unreachable", "the daemon was stopped", "No call was sent. Run the command again.");
    for (const { controller, isSent } of requests) controller.abort(isSent ? withDelivery(reason, "unknown") : reason);
    await waitWithTimeout(SHUTDOWN_STEP_TIMEOUT_MS, Promise.allSettled(requests.map(({ result }) => result)));
    await waitWithTimeout(SHUTDOWN_STEP_TIMEOUT_MS, this.peer.sendNotification("changed", null));
  }

  #handleMessage(method: string, params: unknown, id: number): unknown {
    if (method === "cancel") return this.#activeRequests.get(params)?.controller.abort(createInterruptedError());
    if (!this.#backend) return this.#handleHandshake(method, params);
    const { request, callbacks: callbackNames } = parseRequestEnvelope(method, params);
    const active: ActiveRequest = { controller: new AbortController(), isSent: false };
    const { signal } = active.controller;
    this.#activeRequests.set(id, active);
    active.result = this.#backend
      .sendRequest(method as ApiMethod, request, this.#createCallbacks(id, active, callbackNames))
      .catch((error) => {
        // The client can still handle such a request in its own process, once this daemon has exited.
        const isAbortedUnsent = error === signal.reason && error.code === "unreachable";
        if (isAbortedUnsent && ROUTES[method as ApiMethod] === "channels") return new Declined(error.message);
        throw error;
      })
      .finally(() => this.#activeRequests.delete(id));
    return active.result;
  }

  #handleHandshake(method: string, params: unknown): void {
    if (this.#handshakeError) throw this.#handshakeError;
    try {
      this.#backend = createLocalBackend(this.#createHandlers(parseHandshake(method, params)));
      this.#backend.onChange = () => this.peer.sendNotification("changed", null);
    } catch (error) {
      this.#handshakeError = error;
      throw error;
    }
  }

  /** Returns callbacks that invoke the client's callbacks of the same `names`. */
  #createCallbacks(requestId: number, active: ActiveRequest, names: CallbackName[]): RequestCallbacks {
    const callbacks: Record<string, unknown> = { signal: active.controller.signal };
    for (const name of names) {
      callbacks[name] = (value: unknown): Promise<unknown> => {
        const invocation: CallbackInvocation = { requestId, name, value };
        if (name === "onBeforeSend") active.isSent = true;
        if (CALLBACK_KINDS[name] === "notification") return this.peer.sendNotification("callback", invocation);
        return this.peer.sendRequest("callback", invocation).response;
      };
    }
    return callbacks as unknown as RequestCallbacks;
  }
}

/** Accepts clients on a daemon's owner-only socket. */
export class IpcServer {
  readonly #options: IpcServerOptions;
  readonly #clients = new Set<ClientConnection>();
  #stopListening?: StopListening;

  constructor(options: IpcServerOptions) {
    this.#options = options;
  }

  get hasClients(): boolean {
    return this.#clients.size > 0;
  }

  async listen(home: string, daemonName: string): Promise<void> {
    const path = getSocketPath(home, daemonName);
    chmodSync(getRunDirectory(home), 0o700);
    this.#stopListening = await listenOnUnixSocket(path, () => this.#acceptClient());
    chmodSync(path, 0o600);
  }

  /** Stops accepting clients, and aborts their requests. Their sockets close when the process exits. */
  async close(ownsSocketPath: boolean): Promise<void> {
    // Closing the server deletes the socket path, which may belong to another daemon by now.
    const stopped = ownsSocketPath ? this.#stopListening?.() : undefined;
    await Promise.all([stopped, ...[...this.#clients].map((client) => client.abortRequests())]);
  }

  #acceptClient(): RpcPeer {
    const client = new ClientConnection(this.#options.createHandlers, () => {
      this.#clients.delete(client);
      if (!this.hasClients) this.#options.onIdle?.();
    });
    this.#clients.add(client);
    return client.peer;
  }
}
