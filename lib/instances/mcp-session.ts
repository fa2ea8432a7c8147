import type { ResolvedServer } from "../config/resolve/resolve-server.ts";
import { connectToServer } from "../mcp/connect.ts";
import type { Connection } from "../mcp/connection.ts";
import { createProgramChangeCheck, createSourceChangeCheck } from "../mcp/program-files.ts";
import { ResourceSubscriptions } from "../mcp/requests/resource-subscriptions.ts";
import { SubscriptionManager } from "../mcp/requests/subscriptions.ts";
import { ToolListCache } from "../mcp/requests/tool-list.ts";
import type { ServerLogBuffer } from "../mcp/server-log-buffer.ts";
import type { NotificationSink } from "../protocol/mcp.ts";
import { AppError } from "../util/errors.ts";
import type { ChildRegistry } from "../util/process/process-tree.ts";

export interface McpSessionOptions {
  home: string;
  log: ServerLogBuffer;
  children: ChildRegistry;
  /** Receives the server's notifications and events. Only `serve` has one. */
  notificationSink?: NotificationSink;
  onListChanged(): void;
  /** Called when the connection accepts no more requests. Those in flight may still get their responses. */
  onDisconnect(session: McpSession, reason: AppError): void;
  /** Called when the last request that retained `session` has released it. */
  onReleased(session: McpSession): void;
}

/** One connection to a server, with the state that lasts as long as it does: its tool list and its subscriptions. */
export class McpSession implements Disposable {
  readonly connection: Connection;
  readonly toolList: ToolListCache;
  readonly subscriptions: SubscriptionManager;
  readonly resourceSubscriptions: ResourceSubscriptions;
  readonly connectedAt = Date.now();
  /** Set while a ping has had no response. */
  pendingPing?: Promise<void>;
  readonly #options: McpSessionOptions;
  readonly #fileChangeChecks: (() => boolean)[];
  #referenceCount = 0;

  /** Connects and subscribes. Rejects, with no connection left open, if that fails or `signal` aborts. */
  static async open(resolved: ResolvedServer, options: McpSessionOptions, signal: AbortSignal): Promise<McpSession> {
    const { home, log, children, notificationSink } = options;
    let session: McpSession | undefined;
    const onListChanged = (): void => {
      session?.toolList.invalidate();
      options.onListChanged();
    };
    const onNotification = (method: string, params: unknown): void => {
      if (session?.resourceSubscriptions.handleNotification(method, params)) return;
      notificationSink?.onNotification(method, params);
    };
    const fileChangeChecks = resolved.transport === "stdio" ? [createProgramChangeCheck(resolved)] : [];
    const connection = await connectToServer(resolved, {
      home,
      log,
      children,
      signal,
      wantsEvents: Boolean(notificationSink?.events.length),
      events: {
        onNotification,
        onListChanged,
        tracers: log.tracers,
        onLogLine: (text) => log.appendLine(text),
        onDisconnect: (reason) => session && options.onDisconnect(session, reason),
      },
    });
    // Source files are read after the start, so that one which the server generates does not restart it.
    if (resolved.transport === "stdio") fileChangeChecks.push(createSourceChangeCheck(resolved));
    session = new McpSession(connection, fileChangeChecks, options);

    const closeOnAbort = (): void => connection.onClose(signal.reason);
    signal.addEventListener("abort", closeOnAbort);
    await session.subscriptions.open(onListChanged).finally(() => signal.removeEventListener("abort", closeOnAbort));
    const reason: AppError | undefined = signal.reason ?? connection.closeSignal.reason;
    if (!reason) return session;
    await connection.close(reason);
    throw new AppError("unreachable", reason.message, reason.hint);
  }

  private constructor(connection: Connection, fileChangeChecks: (() => boolean)[], options: McpSessionOptions) {
    this.connection = connection;
    this.toolList = new ToolListCache(connection);
    this.subscriptions = new SubscriptionManager(connection, options.notificationSink);
    this.resourceSubscriptions = new ResourceSubscriptions(connection, options.notificationSink?.subscribe);
    this.#fileChangeChecks = fileChangeChecks;
    this.#options = options;
  }

  get isInUse(): boolean {
    return this.#referenceCount > 0;
  }

  /** Keeps the connection open for one request, until that request disposes of the session. */
  retain(): this {
    this.#referenceCount++;
    return this;
  }

  [Symbol.dispose](): void {
    this.#referenceCount--;
    if (!this.isInUse) this.#options.onReleased(this);
  }

  /** Whether a stdio server's program, source files or working directory have changed since it started. */
  hasChangedOnDisk(): boolean {
    return this.#fileChangeChecks.some((hasChanged) => hasChanged());
  }

  /** Resolves when the ping ends, or on stdio at any response, since a server that ignores pings still answers calls. */
  sendPing(): Promise<void> {
    const { connection } = this;
    this.pendingPing ??= new Promise<void>((resolve) => {
      if (connection.transport.kind === "stdio") connection.onResponse = resolve;
      connection
        .sendRequest(connection.isModern ? "server/discover" : "ping", {}, { signal: new AbortController().signal })
        .catch(({ code, message, hint }) => {
          // An error response shows that the server is alive.
          if (code === "server-error") return;
          const nextStep = code === "login-needed" ? hint : "Check the server.";
          connection.onSessionExpired(new AppError("unreachable", message, nextStep));
        })
        .then(() => resolve());
    }).then(() => {
      this.pendingPing = undefined;
    });
    return this.pendingPing;
  }
}
