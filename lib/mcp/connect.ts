// Opens a connection: starts or reaches the server, selects its transport, and performs the handshake.
import type { LocalServer, RemoteServer, ResolvedServer } from "../config/resolve/resolve-server.ts";
import { resolveSecretCommands } from "../config/resolve/secret-commands.ts";
import { MODERN_REVISION } from "../protocol/json-rpc.ts";
import { onAbort, raceWithAbort } from "../util/async/abort.ts";
import { AppError, toAppError } from "../util/errors.ts";
import { FileCache } from "../util/io/file-cache.ts";
import type { ChildRegistry } from "../util/process/process-tree.ts";
import { computeDigest } from "../util/text/digest.ts";
import { Connection, type ConnectionEvents } from "./connection.ts";
import { ConnectionUnavailableError, createLoginChangedError, HttpStatusError } from "./errors.ts";
import { listRevisionsToOffer, runHandshake } from "./handshake.ts";
import type { AuthChallenge } from "./oauth/challenge.ts";
import { ToolListCache } from "./requests/tool-list.ts";
import type { ServerLogBuffer } from "./server-log-buffer.ts";
import { SseTransport } from "./transport/http-sse.ts";
import type { HttpOptions } from "./transport/http-transport.ts";
import { StdioTransport } from "./transport/stdio.ts";
import { StreamableHttpTransport } from "./transport/streamable-http.ts";

interface ConnectOptions {
  signal: AbortSignal;
  /** The state directory, which contains the logins and the fallback cache. */
  home: string;
  log: ServerLogBuffer;
  children: ChildRegistry;
  wantsEvents: boolean;
  events: ConnectionEvents;
}

interface OpenOptions extends Pick<ConnectOptions, "signal" | "wantsEvents" | "events">, HttpOptions {
  /** The revision that the server last accepted, after it had rejected the default one. */
  cachedRevision?: string;
}

/** After this time the defaults are tried again, since the server may have been upgraded. */
const FALLBACK_TTL_MS = 7 * 24 * 3_600_000;
/** The timeout for trying the other transport, which only serves to improve the error of an entry that declares its `transport`. */
const TRANSPORT_PROBE_TIMEOUT_MS = 2000;
/** An idle connection polls for a login change, so that a logout also stops its notifications. */
const LOGIN_CHECK_INTERVAL_MS = 2000;

/** Starts the transport of `connection` and performs the handshake. Closes the connection if either fails. */
async function initializeConnection(
  connection: Connection,
  server: ResolvedServer,
  { wantsEvents, signal }: OpenOptions,
  remainingRevisions: string[],
): Promise<Connection> {
  const { transport, callTracker } = connection;
  const handshakeOptions = { isPinned: Boolean(server.protocol), remainingRevisions, wantsEvents };
  try {
    const handshake = transport.start().then(() => runHandshake(connection, handshakeOptions));
    await raceWithAbort(handshake, signal);
    callTracker.elicitationRouter.hasUnattributedRequests = !connection.isModern && transport.kind !== "http";
    return connection;
  } catch (cause) {
    const error = toAppError(cause);
    await connection.close(error);
    if (!(transport instanceof StdioTransport)) throw error;
    // The first write to a server that exits at once can fail before the exit is seen. The exit is more informative.
    if (error instanceof ConnectionUnavailableError || error.code === "lost") throw await transport.exitError;
    throw new AppError(error.code, error.message + transport.stderrTail, error.hint);
  }
}

async function openLocalConnection(server: LocalServer, options: ConnectOptions & OpenOptions): Promise<Connection> {
  const revisions = listRevisionsToOffer(server, options.wantsEvents, options.cachedRevision);
  const remainingRevisions = [...revisions];
  const startServer = (): Promise<Connection> => {
    const connection = new Connection(
      server.name,
      (events) => new StdioTransport(server, events, options),
      options.events,
    );
    return initializeConnection(connection, server, options, remainingRevisions);
  };
  return startServer().catch((error) => {
    // Some servers exit on an unknown method such as `server/discover`, or after they have rejected a request.
    const triedRevisions = revisions.slice(0, revisions.length - remainingRevisions.length);
    const hasNextAttempt = triedRevisions.includes(MODERN_REVISION) && remainingRevisions.length > 0;
    if (error.code !== "lost" || !hasNextAttempt) throw error;
    return startServer();
  });
}

function openHttpConnection(server: RemoteServer, options: OpenOptions): Promise<Connection> {
  const TransportClass = server.transport === "sse" ? SseTransport : StreamableHttpTransport;
  const connection = new Connection(
    server.name,
    (events) => new TransportClass(server, events, options),
    options.events,
  );
  if (options.tokenProvider) {
    const timer = setInterval(() => {
      if (connection.transport.hasLoginChanged) connection.onSessionExpired(createLoginChangedError(server.name));
    }, LOGIN_CHECK_INTERVAL_MS);
    onAbort(connection.closeSignal, () => clearInterval(timer));
  }
  const revisions = listRevisionsToOffer(server, options.wantsEvents, options.cachedRevision);
  return initializeConnection(connection, server, options, revisions);
}

/** Whether `error` shows only that the server does not support the transport that was tried. */
function isTransportRejection(error: unknown): error is HttpStatusError {
  return error instanceof HttpStatusError && error.code !== "login-needed";
}

/** Tries the entry's transport, and then the other HTTP transport. A declared `transport` is never changed. */
async function openRemoteConnection(server: RemoteServer, options: OpenOptions): Promise<Connection> {
  try {
    return await openHttpConnection(server, options);
  } catch (error) {
    if (!isTransportRejection(error) || error.status >= 500) throw error;
    const transport = server.transport === "http" ? "sse" : "http";
    if (!server.isTransportDeclared) {
      return openHttpConnection({ ...server, transport }, options).catch((fallbackError) => {
        throw isTransportRejection(fallbackError) ? error : fallbackError;
      });
    }
    const signal = AbortSignal.any([options.signal, AbortSignal.timeout(TRANSPORT_PROBE_TIMEOUT_MS)]);
    const probe = await openHttpConnection({ ...server, transport }, { ...options, signal }).catch(() => undefined);
    if (!probe) throw error;
    await probe.close(error);
    const hint = `It uses ${transport}, not ${server.transport}: set "transport": "${transport}" in its entry.`;
    throw new AppError("unreachable", error.message, hint);
  }
}

async function openConnection(server: ResolvedServer, options: ConnectOptions & OpenOptions): Promise<Connection> {
  if (server.transport === "stdio") return openLocalConnection(server, options);
  // An Authorization header in the entry takes precedence over a stored login.
  if (server.headers.authorization) return openRemoteConnection(server, options);
  const { TokenProvider } = await import("./oauth/token-provider.ts");
  return openRemoteConnection(server, { ...options, tokenProvider: new TokenProvider(options.home, server) });
}

/** No call has been sent before the handshake ends, so a lost connection is reported as `unreachable`. */
function toStartError(server: ResolvedServer, cause: unknown): AppError {
  const error = toAppError(cause);
  if (error.code !== "lost") return error;
  const hint =
    server.transport === "stdio"
      ? `Check that "${server.displayTarget}" runs in a shell with the entry's arguments.`
      : "Check the server and its URL.";
  return new AppError("unreachable", error.message, hint, error);
}

/** Connects to a server. A transport or revision that needed a fallback is cached, and tried first the next time. */
export async function connectToServer(configuredServer: ResolvedServer, options: ConnectOptions): Promise<Connection> {
  const server = await resolveSecretCommands(configuredServer, options);
  const fallbackCache = new FileCache({ home: options.home, directory: "cache/fallbacks", ttlMs: FALLBACK_TTL_MS });
  const address = server.transport === "stdio" ? [server.command, server.args, server.cwd] : server.url;
  const fallbackKey = computeDigest(JSON.stringify(address));
  const fallback = /^(\w+) (\d{4}-\d\d-\d\d)\n$/.exec(fallbackCache.read(fallbackKey)?.text ?? "");
  const [, expectedTransport = server.transport, cachedRevision] = fallback ?? [];
  const startsWithSse = server.transport === "http" && !server.isTransportDeclared && expectedTransport === "sse";
  const target: ResolvedServer = startsWithSse ? { ...server, transport: "sse" } : server;
  const connection = await openConnection(target, { ...options, cachedRevision }).catch((error) => {
    throw toStartError(server, error);
  });
  const { offeredRevision, transport } = connection;
  const [expectedRevision] = listRevisionsToOffer(server, false, cachedRevision);
  const usedFallback = offeredRevision !== expectedRevision || transport.kind !== expectedTransport;
  if (usedFallback && !server.protocol) fallbackCache.write(fallbackKey, `${transport.kind} ${offeredRevision}\n`);
  return connection;
}

/** Connects with no token to obtain the server's challenge. Some servers send one only in response to `tools/list`. */
export async function probeAuth(server: RemoteServer, signal: AbortSignal): Promise<AuthChallenge> {
  const ignore = (): void => {};
  const events = { onNotification: ignore, onListChanged: ignore, onLogLine: ignore, onDisconnect: ignore };
  try {
    const connection = await openRemoteConnection(server, { signal, wantsEvents: false, events });
    await new ToolListCache(connection).getTools(signal).finally(() => connection.transport.close());
    return {};
  } catch (error) {
    const cause = error instanceof ConnectionUnavailableError ? error.cause : error;
    if (cause instanceof HttpStatusError && cause.challenge) return cause.challenge;
    throw toStartError(server, error);
  }
}
