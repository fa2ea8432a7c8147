import type { RequestCallbacks, RoutingOptions, StatusRequest } from "../protocol/api.ts";
import { type Backend, createTypedApi, Declined } from "../protocol/backend.ts";
import type { ClientIdentity } from "../protocol/ipc.ts";
import { type ApiMethod, type DaemonApi, ROUTES } from "../protocol/routes.ts";
import { DisconnectedError } from "../protocol/rpc-peer.ts";
import type { StatusReport } from "../protocol/status.ts";
import { sleepUntilAborted } from "../util/async/abort.ts";
import { AppError, canResend, getErrorMessage, ServeNotRunningError } from "../util/errors.ts";
import { isPipe } from "../util/io/builtin-fs.ts";
import { isScoped } from "../util/process/caller.ts";
import { BackendConnections } from "./backends.ts";

export interface ApiClientOptions extends ClientIdentity {
  /** `--direct`: run every server in this process. */
  direct?: boolean;
  /** Creates the backend that runs servers in this process. */
  createInProcessBackend(identity: ClientIdentity): Promise<Backend>;
  /** Handles a request of the `channels` route in this process. Undefined while another process holds `serve`'s lock. */
  handleChannelRequest(
    method: ApiMethod,
    request: object,
    callbacks: RequestCallbacks,
  ): Promise<{ result: unknown } | undefined>;
}

/** One request, as it is sent to one backend after another. */
interface RoutedRequest {
  method: ApiMethod;
  request: RoutingOptions & { target?: unknown };
  callbacks: RequestCallbacks;
}

/** Limit on sending a request to a daemon that closes the connection before accepting it. */
const MAX_SEND_ATTEMPTS = 6;
/** TTL of the negative cache for targets that `serve` declined, which spares a batch a round trip for each call. */
const DECLINED_TARGET_TTL_MS = 500;
/** The same while `serve` is not running. It is too short for another command to run, and still spans many calls. */
const ABSENT_SERVE_TTL_MS = 2;
/** Timeout of the `channels` route, which waits for a `serve` that is starting or stopping. */
const CHANNELS_TIMEOUT_MS = 30_000;

/** The response of a daemon that is not listening. */
const NOT_LISTENING = new Declined("the daemon is not running");

/** Replaces rows of `serveStatus` with those of the caller's own instances, where a call would reach the latter. */
function mergeStatus(serveStatus: StatusReport, ownStatus: StatusReport): StatusReport {
  const { unshared = [], missing = [] } = serveStatus;
  const ownRows = ownStatus.servers.filter(({ name }) => unshared.includes(name) || missing.includes(name));
  const ownRowsByName = new Map(ownRows.map((row) => [row.name, row]));
  const hiddenFailures = serveStatus.servers
    .filter(({ name, state }) => ownRowsByName.has(name) && state !== "connected")
    .map(({ name, state }) => `serve's own "${name}" is ${state}`);
  return {
    ...serveStatus,
    servers: [
      ...serveStatus.servers.map((row) => ownRowsByName.get(row.name) ?? row),
      ...ownRows.filter(({ name }) => missing.includes(name)),
    ],
    problems: [...serveStatus.problems, ...hiddenFailures],
    unshared: unshared.filter((name) => !ownRowsByName.has(name)),
    missing: missing.filter((name) => !ownRowsByName.has(name)),
  };
}

/** Sends each request along its method's route, until a backend does not decline it. */
class ApiClient implements Backend {
  onChange?: () => void;
  readonly #options: ApiClientOptions;
  readonly #connections: BackendConnections;
  /** Set by `--shared`, and under a trigger run's token, which is valid only in the `serve` that issued it. */
  readonly #isServeOnly: boolean;
  readonly #isDirect: boolean;
  /** For each target that `serve` declined, the time until which it is not sent to `serve` again. */
  readonly #declinedUntil = new Map<unknown, number>();

  constructor(options: ApiClientOptions) {
    const { caller, role, shared, direct = false } = options;
    const hasPipedConfig = caller.configFile !== undefined && isPipe(caller.configFile);
    this.#options = options;
    this.#isServeOnly = shared === true || isScoped(caller);
    this.#isDirect = !this.#isServeOnly && (direct || hasPipedConfig);
    this.#connections = new BackendConnections({
      identity: { caller, role, shared },
      createInProcessBackend: options.createInProcessBackend,
      onChange: () => this.onChange?.(),
    });
  }

  async sendRequest(method: ApiMethod, request: object, callbacks: RequestCallbacks): Promise<unknown> {
    const response = await this.#routeRequest({ method, request, callbacks });
    if (!(response instanceof Declined)) return response;
    if (isScoped(this.#options.caller)) {
      const isAbsent = response === NOT_LISTENING;
      const message = isAbsent ? "the serve that issued this run's token is not running" : response.message;
      const hint = "Under CHATCLI_SCOPE only call, tools and gateway work, and only while the run lasts.";
      throw new AppError("refused", message, hint);
    }
    if (response !== NOT_LISTENING) return response;
    const { connectError } = this.#connections;
    if (!connectError) throw new ServeNotRunningError();
    throw new AppError("unreachable", `cannot reach serve: ${connectError.message}`, connectError.hint);
  }

  close(): Promise<void> {
    this.onChange = undefined;
    return this.#connections.close();
  }

  #routeRequest(routed: RoutedRequest): Promise<unknown> {
    if (routed.method === "getStatus") return this.#getMergedStatus(routed);
    if (routed.method === "stopOwnInstances") return this.#stopOwnInstances(routed);
    switch (ROUTES[routed.method]) {
      case "instance":
        return this.#routeToInstance(routed);
      case "running":
        return this.#routeToRunning(routed);
      case "channels":
        return this.#routeToChannels(routed);
      case "serve":
        return this.#sendToServe(routed);
    }
  }

  async #routeToInstance(routed: RoutedRequest): Promise<unknown> {
    const { method, request } = routed;
    const skipsServe = this.#isDirect || Date.now() < (this.#declinedUntil.get(request.target) ?? 0);
    const response = skipsServe ? NOT_LISTENING : await this.#sendToServe(routed);
    if (!(response instanceof Declined) || this.#isServeOnly) return response;
    const ttlMs = response === NOT_LISTENING ? ABSENT_SERVE_TTL_MS : DECLINED_TARGET_TTL_MS;
    if (method === "callTool" && !skipsServe) this.#declinedUntil.set(request.target, Date.now() + ttlMs);
    if (response === NOT_LISTENING) return this.#sendToOwnBackend(routed);
    return this.#sendToOwnBackend({ ...routed, request: { ...request, declined: response } });
  }

  async #routeToRunning(routed: RoutedRequest): Promise<unknown> {
    const { method, request } = routed;
    const serveResponse = this.#isDirect ? NOT_LISTENING : await this.#sendToServe(routed);
    if (!(serveResponse instanceof Declined)) return serveResponse;
    let declined = serveResponse;
    if (!this.#isServeOnly) {
      const ownResponse = await this.#sendToOwnBackend({ ...routed, request: { ...request, resolveMode: "existing" } });
      if (!(ownResponse instanceof Declined)) return ownResponse;
      if (!serveResponse.hint) declined = ownResponse;
    }
    // A caller that has no instance of its own addresses serve's, except with `stop`, which requires --shared.
    if (method === "stopServer") return declined;
    if (serveResponse !== NOT_LISTENING) {
      const anyResponse = await this.#sendToServe({ ...routed, request: { ...request, resolveMode: "any" } });
      if (!(anyResponse instanceof Declined)) return anyResponse;
    }
    // Restarting a server that is not running starts it.
    return method === "restartServer" ? this.#routeToInstance({ ...routed, method: "startServer" }) : declined;
  }

  async #routeToChannels(routed: RoutedRequest): Promise<unknown> {
    const { method, request, callbacks } = routed;
    const expiresAt = Date.now() + CHANNELS_TIMEOUT_MS;
    while (Date.now() < expiresAt) {
      callbacks.signal.throwIfAborted();
      const response = await this.#sendToServe(routed);
      if (!(response instanceof Declined) || isScoped(this.#options.caller)) return response;
      const handled = await this.#options.handleChannelRequest(method, request, callbacks);
      if (handled) return handled.result;
      await sleepUntilAborted(5 + Math.random() * 10, callbacks.signal);
    }
    const message = `another process held serve's lock for ${CHANNELS_TIMEOUT_MS / 1000}s without accepting "${method}"`;
    throw new AppError("unreachable", message, "Nothing was changed. If serve is unresponsive: chatcli serve --stop");
  }

  /** Returns `serve`'s status, with the caller's own instance in place of each that a call would not reach. */
  async #getMergedStatus(routed: RoutedRequest): Promise<unknown> {
    const response = await this.#routeToInstance(routed);
    if (response instanceof Declined || this.#isServeOnly) return response;
    const status = response as StatusReport;
    if (!status.unshared?.length && !status.missing?.length) return status;
    const request: StatusRequest = { ...(routed.request as StatusRequest), resolveMode: "existing" };
    const ownStatus = await this.#sendToBackend({ ...routed, request }, () => this.#connections.getRunningDaemon());
    return ownStatus instanceof Declined ? status : mergeStatus(status, ownStatus as StatusReport);
  }

  /** Stops the caller's on-demand instances. A session's are stopped in every daemon that has one. */
  async #stopOwnInstances(routed: RoutedRequest): Promise<unknown> {
    if (this.#isServeOnly) return this.#sendToServe(routed);
    const daemonNames = await this.#connections.listDaemonsWithOwnInstances();
    const outcomes = await Promise.allSettled(
      daemonNames.map((name) => this.#sendToBackend(routed, () => this.#connections.getRunningDaemon(name))),
    );
    routed.callbacks.signal.throwIfAborted();
    let stoppedCount = 0;
    for (const [index, outcome] of outcomes.entries()) {
      if (outcome.status === "rejected") {
        const message = `daemon ${daemonNames[index]} did not stop its instances: ${getErrorMessage(outcome.reason)}`;
        throw new AppError("unreachable", message, "To stop every daemon: chatcli stop --all");
      }
      if (typeof outcome.value === "number") stoppedCount += outcome.value;
    }
    return stoppedCount;
  }

  #sendToServe(routed: RoutedRequest): Promise<unknown> {
    return this.#sendToBackend(routed, () => this.#connections.getServe());
  }

  /** Sends a request to the caller's daemon, or to this process if no daemon can be used. */
  #sendToOwnBackend(routed: RoutedRequest): Promise<unknown> {
    const connections = this.#connections;
    return this.#sendToBackend(routed, async () => {
      if (this.#isDirect) return connections.getInProcess();
      const startsNothing = routed.request.resolveMode === "existing";
      const daemon = startsNothing ? connections.getRunningDaemon() : connections.getOrStartDaemon(routed.callbacks);
      return (await daemon) ?? connections.getInProcess();
    });
  }

  /** Sends a request to the backend from `getBackend`, and reconnects if that disconnects before accepting it. */
  async #sendToBackend(
    { method, request, callbacks }: RoutedRequest,
    getBackend: () => Backend | Promise<Backend | undefined>,
  ): Promise<unknown> {
    for (let attempt = 0; attempt < MAX_SEND_ATTEMPTS; attempt++) {
      const backend = await getBackend();
      if (!backend) return NOT_LISTENING;
      try {
        return await backend.sendRequest(method, request, callbacks);
      } catch (error) {
        if (!(error instanceof DisconnectedError && canResend(error))) throw error;
      }
    }
    const message = `the daemon closed the connection ${MAX_SEND_ATTEMPTS} times before accepting "${method}"`;
    throw new AppError("unreachable", message, "No call was sent. See chatcli.log in the home.");
  }
}

/** Returns the API for one caller. Each request goes to the process that runs the instance which the caller addresses. */
export function createApiClient(options: ApiClientOptions): DaemonApi {
  return createTypedApi(new ApiClient(options));
}
