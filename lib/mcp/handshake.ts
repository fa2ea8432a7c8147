// Negotiates a protocol revision, with fallbacks for servers that reject the preferred one.
import {
  Client,
  type ClientCapabilities,
  type ClientOptions,
  SdkError,
  SdkErrorCode,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import type { ResolvedServer } from "../config/resolve/resolve-server.ts";
import { FALLBACK_REVISIONS, LATEST_LEGACY_REVISION, MODERN_REVISION } from "../protocol/json-rpc.ts";
import { AppError, getErrorMessage } from "../util/errors.ts";
import { MAX_TIMER_MS } from "../util/text/duration.ts";
import { VERSION } from "../util/version.ts";
import type { Connection } from "./connection.ts";
import { HttpStatusError } from "./errors.ts";
import { TASKS_EXTENSION } from "./requests/call-tracker.ts";
import { SdkTransportAdapter } from "./sdk-adapter.ts";

interface HandshakeOptions {
  /** Whether the entry's `protocol` allows only one revision. */
  isPinned: boolean;
  /** The revisions to offer, in order. Each is removed from this array when it is tried. */
  remainingRevisions: string[];
  wantsEvents: boolean;
}

/** The timeout of `server/discover`. A legacy server may never respond to a method that it does not know. */
const DISCOVER_TIMEOUT_MS = 3000;
const EXTENDED_DISCOVER_TIMEOUT_MS = 10_000;
/** The statuses with which a server may be rejecting the content of `initialize`, so another revision may succeed. */
const HANDSHAKE_RETRY_STATUSES = new Set([400, 406, 415, 422, 500]);

/**
 * Lists the revisions to offer, in order. The modern one is first for Streamable HTTP, and for an entry with `events`,
 * which only that revision has. `cachedRevision` is the one that last succeeded.
 */
export function listRevisionsToOffer(server: ResolvedServer, wantsEvents: boolean, cachedRevision?: string): string[] {
  if (server.protocol) return [server.protocol];
  const defaultRevision = server.transport === "http" ? MODERN_REVISION : LATEST_LEGACY_REVISION;
  const preferredRevisions = wantsEvents ? [MODERN_REVISION] : [];
  preferredRevisions.push(cachedRevision ?? defaultRevision);
  return [...new Set([...preferredRevisions, LATEST_LEGACY_REVISION, MODERN_REVISION, ...FALLBACK_REVISIONS])];
}

/** Returns only capabilities that `revision` defines, because some servers reject unknown ones. */
function getClientCapabilities(revision: string): ClientCapabilities {
  const elicitation = { form: {}, url: {} };
  if (revision === MODERN_REVISION) return { elicitation, extensions: { [TASKS_EXTENSION]: {} } };
  if (revision === LATEST_LEGACY_REVISION) return { elicitation };
  return revision === "2025-06-18" ? { elicitation: {} } : {};
}

/** Gives `connection` a new SDK client, because a client can attempt only one handshake. */
function resetClient(connection: Connection, revision: string, { isPinned, wantsEvents }: HandshakeOptions): void {
  const acceptedRevisions = isPinned ? [revision] : [revision, ...SUPPORTED_PROTOCOL_VERSIONS];
  const negotiation: ClientOptions =
    revision === MODERN_REVISION
      ? { versionNegotiation: { mode: { pin: MODERN_REVISION } } }
      : { supportedProtocolVersions: acceptedRevisions };
  connection.offeredRevision = revision;
  connection.eventsExtension = wantsEvents ? new EventsClientExtension() : undefined;
  const extensions = connection.eventsExtension && [connection.eventsExtension];
  connection.sdkAdapter = new SdkTransportAdapter(connection.transport, wantsEvents, (message) =>
    connection.traceTraffic("sent", { message }),
  );
  connection.client = new Client(
    { name: "chatcli", version: VERSION },
    { capabilities: getClientCapabilities(revision), extensions, logger: {}, ...negotiation },
  );
}

function createRejectionError(connection: Connection, cause: unknown, isPinned: boolean): AppError {
  const message = `server "${connection.name}" rejected the handshake: ${connection.redactSecrets(getErrorMessage(cause))}`;
  const hint = isPinned ? 'Remove "protocol" from its entry.' : "Check that it is an MCP server.";
  return new AppError("unreachable", message, hint);
}

/** Offers each revision in turn over a started transport, until the server accepts one. */
export async function runHandshake(connection: Connection, options: HandshakeOptions): Promise<void> {
  const { isPinned, remainingRevisions, wantsEvents } = options;
  let firstRejection: AppError | undefined;
  let authError: AppError | undefined;
  let probeTimeoutMs = wantsEvents ? EXTENDED_DISCOVER_TIMEOUT_MS : DISCOVER_TIMEOUT_MS;
  for (let revision = remainingRevisions.shift(); revision; revision = remainingRevisions.shift()) {
    resetClient(connection, revision, options);
    const { sdkAdapter, client } = connection;
    const isProbe = revision === MODERN_REVISION && !isPinned;
    try {
      return await client.connect(sdkAdapter, { timeout: isProbe || firstRejection ? probeTimeoutMs : MAX_TIMER_MS });
    } catch (error) {
      connection.closeSignal.throwIfAborted();
      const sendError = sdkAdapter.lastSendError;
      const statusError = sendError instanceof HttpStatusError ? sendError : undefined;
      // Some legacy servers close the HTTP connection on an unknown method.
      const isDroppedProbe = isProbe && sendError instanceof AppError && sendError.code === "lost";
      if (sendError && !statusError && !isDroppedProbe) throw sendError;
      if (isProbe && !firstRejection && error instanceof SdkError && error.code === SdkErrorCode.RequestTimeout) {
        // It may be a modern server with a slow start, so it is probed again if it rejects every other revision.
        remainingRevisions.push(MODERN_REVISION);
        probeTimeoutMs = EXTENDED_DISCOVER_TIMEOUT_MS;
      }
      if (statusError?.challenge) authError = statusError;
      // The error of a legacy handshake is more informative than that of a probe.
      if (isProbe && (firstRejection || remainingRevisions.length > 0)) continue;
      firstRejection ??= statusError ?? createRejectionError(connection, error, isPinned);
      if (statusError && !HANDSHAKE_RETRY_STATUSES.has(statusError.status)) {
        const modernRevisions = remainingRevisions.filter((candidate) => candidate === MODERN_REVISION);
        remainingRevisions.splice(0, Infinity, ...modernRevisions);
      }
    }
  }
  throw authError ?? firstRejection;
}
