import type { RequestCallbacks } from "../protocol/api.ts";
import type { Backend } from "../protocol/backend.ts";
import type { ClientIdentity } from "../protocol/ipc.ts";
import { assertPrivateDirectory, getDaemonName } from "../registry/socket-paths.ts";
import { type AppError, toAppError, withDelivery } from "../util/errors.ts";
import { getRunDirectory, SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import { DaemonConnection } from "./daemon-connection.ts";

const MAX_LAUNCH_ATTEMPTS = 20;
const POLLS_PER_LAUNCH = 10;
const POLL_INTERVAL_MS = 10;

interface BackendOptions {
  identity: ClientIdentity;
  createInProcessBackend(identity: ClientIdentity): Promise<Backend>;
  onChange(): void;
}

/** Connects to the on-demand daemon `name`, after starting it if it is not running. */
async function connectOrLaunch(name: string, identity: ClientIdentity): Promise<DaemonConnection> {
  const existing = await DaemonConnection.connect(name, identity);
  if (existing) return existing;
  assertPrivateDirectory(getRunDirectory(identity.caller.home));
  const { launchDaemon } = await import("../registry/launch.ts");
  for (let attempt = 1; attempt <= MAX_LAUNCH_ATTEMPTS; attempt++) {
    const hasAcquiredLock = await launchDaemon<boolean>([name], identity.caller);
    // Another process that holds the daemon's lock is about to listen, or about to exit.
    const pollCount = hasAcquiredLock ? 1 : POLLS_PER_LAUNCH * attempt;
    for (let poll = 0; poll < pollCount; poll++) {
      const connection = await DaemonConnection.connect(name, identity);
      if (connection) return connection;
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
  }
  throw new Error(`daemon ${name} accepted no connection after ${MAX_LAUNCH_ATTEMPTS} launches`);
}

/** One caller's backends: `serve`, on-demand daemons and its own process. Each is opened when it is first needed. */
export class BackendConnections {
  /** The error that prevents the use of a daemon. Once it is set, no further connection is attempted. */
  connectError?: AppError;
  readonly #options: BackendOptions;
  readonly #connections = new Map<string, DaemonConnection>();
  readonly #pendingConnections = new Map<string, Promise<Backend | undefined>>();
  #inProcess?: Promise<Backend>;
  #ownDaemonName?: string;
  #hasWarnedOfFallback = false;

  constructor(options: BackendOptions) {
    this.#options = options;
  }

  /** Resolves to undefined if `serve` is not running. */
  getServe(): Backend | Promise<Backend | undefined> {
    return this.getRunningDaemon(SERVE_DAEMON_NAME);
  }

  /** Resolves to undefined if the daemon `name`, by default the caller's own, is not running. */
  getRunningDaemon(name = this.#getOwnDaemonName()): Backend | Promise<Backend | undefined> {
    return this.#getConnection(name, DaemonConnection.connect);
  }

  /** Resolves to undefined, with one warning, if the caller's daemon cannot be started. */
  async getOrStartDaemon({ warn }: RequestCallbacks): Promise<Backend | undefined> {
    const daemon = await this.#getConnection(this.#getOwnDaemonName(), connectOrLaunch);
    if (!daemon && !this.#hasWarnedOfFallback) {
      this.#hasWarnedOfFallback = true;
      warn?.(`cannot use a daemon (${this.connectError?.message}), so this runs directly`);
    }
    return daemon;
  }

  getInProcess(): Promise<Backend> {
    const { identity, createInProcessBackend, onChange } = this.#options;
    this.#inProcess ??= createInProcessBackend(identity).then(
      (backend) => Object.assign(backend, { onChange }),
      (error) => Promise.reject(withDelivery(error, "not-sent")),
    );
    return this.#inProcess;
  }

  /** Returns the name of the caller's daemon and, in a session, of every other daemon with an instance in it. */
  async listDaemonsWithOwnInstances(): Promise<string[]> {
    const { home, session } = this.#options.identity.caller;
    const names = new Set([this.#getOwnDaemonName()]);
    if (session === undefined) return [...names];
    const { readLiveRecords } = await import("../registry/process-records.ts");
    for (const [name, { instances = [] }] of readLiveRecords(home)) {
      if (instances.some((instance) => instance.session === session)) names.add(name);
    }
    return [...names];
  }

  async close(): Promise<void> {
    for (const connection of this.#connections.values()) connection.close();
    const inProcess = await this.#inProcess?.catch(() => undefined);
    await inProcess?.close();
  }

  #getOwnDaemonName(): string {
    this.#ownDaemonName ??= getDaemonName(this.#options.identity.caller);
    return this.#ownDaemonName;
  }

  /** Concurrent requests share one attempt to `connect`, which preserves their order. */
  #getConnection(name: string, connect: typeof DaemonConnection.connect): Backend | Promise<Backend | undefined> {
    const existing = this.#connections.get(name);
    if (existing?.isConnected) return existing;
    const attemptKey = connect === connectOrLaunch ? `launch ${name}` : name;
    return this.#pendingConnections.getOrInsertComputed(attemptKey, () =>
      this.#openConnection(name, connect).finally(() => this.#pendingConnections.delete(attemptKey)),
    );
  }

  async #openConnection(name: string, connect: typeof DaemonConnection.connect): Promise<Backend | undefined> {
    if (this.connectError) return undefined;
    try {
      const connection = await connect(name, this.#options.identity);
      if (!connection) return undefined;
      connection.onChange = this.#options.onChange;
      this.#connections.set(name, connection);
      return connection;
    } catch (error) {
      this.connectError = toAppError(error);
      return undefined;
    }
  }
}
