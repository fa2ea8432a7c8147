import type { Entry } from "../config/file/entry.ts";
import type { EntryTimeouts } from "../config/file/settings.ts";
import type { ResolvedServer } from "../config/resolve/resolve-server.ts";
import { hasPerCallCommands, runPerCallCommands } from "../config/resolve/secret-commands.ts";
import { createCredentialRedactor, createRedactor } from "../config/secrets/redactor.ts";
import { Deadline } from "../mcp/deadline.ts";
import { ServerLogBuffer } from "../mcp/server-log-buffer.ts";
import type { NotificationSink, ToolMap } from "../protocol/mcp.ts";
import type { InstanceRecord, InstanceState } from "../protocol/status.ts";
import { raceWithAbort, waitWithTimeout } from "../util/async/abort.ts";
import { SingleFlight } from "../util/async/single-flight.ts";
import { AppError, toAppError } from "../util/errors.ts";
import type { Caller } from "../util/process/caller.ts";
import type { ChildRegistry } from "../util/process/process-tree.ts";
import { computeDigest } from "../util/text/digest.ts";
import { formatDuration } from "../util/text/duration.ts";
import { getCommandOutputs } from "./command-outputs.ts";
import { getSessionName, type InstanceKey, type InstanceSpec, serializeEntry } from "./instance-spec.ts";
import { McpSession, type McpSessionOptions } from "./mcp-session.ts";

const PING_TIMEOUT_MS = 3000;
/** While requests overlap, the server's files are checked at this interval instead of for each request. */
const BUSY_FILE_CHECK_INTERVAL_MS = 10;
/** Requests still count as overlapping after a gap this short, in which no other command could have started. */
const MAX_OVERLAP_GAP_MS = 2;

export interface InstanceOptions {
  home: string;
  children: ChildRegistry;
  /** The instance that this one replaces. Its log and its idle timeout carry over. */
  predecessor?: Instance;
  /** Settles when earlier instances of the entry have released their ports and locks. */
  predecessorsStopped: Promise<unknown>;
  /** Takes the entry as a getter, because the entry can be edited while its server runs. */
  createNotificationSink?(getEntry: () => Entry): NotificationSink;
  /** Called when the state or the tool list changes. */
  onChange(instance: Instance): void;
}

/** An open API client. An instance is not idle while it has one. */
export interface InstanceClient {
  readonly isClosed: boolean;
}

export function createStoppedError(name: string): AppError {
  return new AppError("unreachable", `server "${name}" was stopped`, `Start it again: chatcli start ${name}`);
}

/** One running copy of an entry. It connects when it is first used, and again whenever its session has ended. */
export class Instance implements InstanceSpec {
  /** Replaced by an edit that needs no restart. */
  entry: Entry;
  readonly owner: Caller;
  /** Includes the `${cmd:…}` outputs in use, once there are any. */
  resolved: ResolvedServer;
  readonly key: InstanceKey;
  readonly keyId: string;
  readonly entryId: string;
  readonly log: ServerLogBuffer;

  state: InstanceState = "starting";
  error?: AppError;
  session?: McpSession;
  /** Set when a stop begins. The instance is no longer selected, though requests in flight may still finish. */
  isStopped = false;
  /** The session that served the last call. Undefined if the instance holds no state that a caller could expect. */
  lastCalledSession?: McpSession;
  /** A server that declares `claude/channel` consumes what it receives, so a second copy would take its messages. */
  consumesMessages: boolean;
  activeRequestCount = 0;
  readonly clients = new Set<InstanceClient>();
  idleSince = Date.now();
  idleTimeoutMs: number;

  readonly #options: Omit<InstanceOptions, "predecessor">;
  readonly #initialResolved: ResolvedServer;
  readonly #sessionOptions: McpSessionOptions;
  readonly #start = new SingleFlight<McpSession>();
  /** The current session, and ended ones that still have requests in flight. */
  readonly #openSessions = new Set<McpSession>();
  /** The starts and closes in progress. */
  readonly #transitions = new Set<Promise<unknown>>();
  #previousTools?: ToolMap;
  #onDrained?: () => void;
  #lastOverlapAt = 0;
  #lastFileCheckAt = 0;

  constructor({ entry, owner, resolved, key }: InstanceSpec, { predecessor, ...options }: InstanceOptions) {
    this.entry = entry;
    this.owner = owner;
    this.resolved = resolved;
    this.key = key;
    this.keyId = computeDigest(key.text);
    this.entryId = computeDigest(serializeEntry(entry));
    this.log = predecessor?.log ?? new ServerLogBuffer();
    this.consumesMessages = predecessor?.consumesMessages ?? false;
    this.idleTimeoutMs = predecessor?.idleTimeoutMs ?? 0;
    this.#options = options;
    this.#initialResolved = resolved;
    this.#sessionOptions = {
      home: options.home,
      children: options.children,
      log: this.log,
      notificationSink: options.createNotificationSink?.(() => this.entry),
      onListChanged: () => options.onChange(this),
      onDisconnect: (session, reason) => this.#handleDisconnect(session, reason),
      onReleased: (session) => {
        if (session !== this.session) this.#closeSession(session);
      },
    };
  }

  get name(): string {
    return this.entry.name;
  }

  /** Equal for two instances that the same calls would reach. */
  get id(): string {
    const outputs = getCommandOutputs(this.resolved);
    return outputs ? computeDigest(JSON.stringify([this.keyId, outputs])) : this.keyId;
  }

  /** The tools as last listed, also while the server is down. */
  get lastTools(): ToolMap | undefined {
    return this.session?.toolList.lastTools ?? this.#previousTools;
  }

  toRecord(): InstanceRecord {
    const { id, keyId, entryId, resolved, session } = this;
    return {
      id,
      keyId,
      entryId,
      server: this.name,
      session: getSessionName(this) ?? null,
      pid: session?.connection.transport.pid ?? null,
      cwd: resolved.transport === "stdio" ? resolved.cwd : null,
      used: this.lastCalledSession !== undefined,
      connected: session !== undefined,
    };
  }

  /** Redacts every configured value. It works without a session, which may end between a result and its redaction. */
  redactSecrets(text: string): string {
    const redact = this.session?.connection.redactSecrets ?? createRedactor(this.resolved.secrets);
    return redact(text);
  }

  /** Like `redactSecrets`, but redacts only credentials. */
  redactCredentials(text: string): string {
    const redact = this.session?.connection.redactCredentials ?? createCredentialRedactor(this.resolved.credentials);
    return redact(text);
  }

  addClient(client: InstanceClient): void {
    if (!client.isClosed) this.clients.add(client);
  }

  /** Counts a request as in flight, which delays `drainAndStop`, until the result is disposed of. */
  beginRequest(): Disposable {
    this.activeRequestCount++;
    return {
      [Symbol.dispose]: () => {
        this.activeRequestCount--;
        if (this.activeRequestCount === 0) this.#onDrained?.();
        else this.#lastOverlapAt = Date.now();
      },
    };
  }

  /** Returns the retained session. Concurrent callers share one start, which is aborted when the last of them aborts. */
  async acquireSession(deadline: Deadline, timeouts: EntryTimeouts): Promise<McpSession> {
    if (this.session) return this.session.retain();
    if (this.state === "stopped") throw createStoppedError(this.name);
    deadline.enterPhase("start", timeouts.start);
    const session = await this.#start.run((signal) => this.#trackTransition(this.#connect(signal)), deadline.signal);
    return session.retain();
  }

  /** Connects and lists the tools. It never rejects: the outcome is in `state` and `error`. */
  async ensureStarted(timeouts: EntryTimeouts, signal?: AbortSignal): Promise<void> {
    const deadline = new Deadline(this.name, signal);
    try {
      using session = await this.acquireSession(deadline, timeouts);
      deadline.enterPhase("list", timeouts.start);
      await session.toolList.getTools(deadline.signal);
      // Many servers add tools just after the handshake, which invalidates the first list before it arrives.
      if (!session.toolList.currentTools) await session.toolList.getTools(deadline.signal);
      if (session === this.session) this.error = undefined;
    } catch (error) {
      if (this.session && !signal?.aborted) this.error = toAppError(error);
    } finally {
      deadline.end();
    }
    this.#options.onChange(this);
  }

  /** Pings a connected server, and updates `state` if it does not respond within `PING_TIMEOUT_MS`. */
  async probe(): Promise<void> {
    const { session, name } = this;
    if (!session) return;
    const ping = session.sendPing().then(() => {
      if (session === this.session && this.state === "failed") this.#setState("connected");
    });
    await waitWithTimeout(PING_TIMEOUT_MS, ping);
    if (!session.pendingPing || session !== this.session) return;
    const message = `server "${name}" did not answer a ping within ${formatDuration(PING_TIMEOUT_MS)}`;
    const error = new AppError(
      "unreachable",
      message,
      `If it is unresponsive, and not just busy: chatcli restart ${name}`,
    );
    if (this.resolved.transport !== "stdio") return session.connection.onSessionExpired(error);
    // The process is kept: it may be busy with a call, and it holds state that a restart would lose.
    this.state = "failed";
    this.error = error;
  }

  /** Whether the connected server's files have changed since it started. */
  isOutdated(): boolean {
    const now = Date.now();
    const isBusy = this.activeRequestCount > 0 || now - this.#lastOverlapAt < MAX_OVERLAP_GAP_MS;
    if (isBusy && now - this.#lastFileCheckAt < BUSY_FILE_CHECK_INTERVAL_MS) return false;
    this.#lastFileCheckAt = now;
    return this.session?.hasChangedOnDisk() ?? false;
  }

  /** Stops when the requests in flight have ended, or after `timeoutMs`. */
  async drainAndStop(timeoutMs: number): Promise<void> {
    this.isStopped = true;
    if (this.activeRequestCount > 0) {
      const drained = Promise.withResolvers<void>();
      this.#onDrained = drained.resolve;
      await waitWithTimeout(timeoutMs, drained.promise);
    }
    await this.stop();
  }

  /** Stops at once, and resolves when every process and connection has ended. */
  async stop(): Promise<void> {
    this.isStopped = true;
    this.state = "stopped";
    this.error = undefined;
    this.session = undefined;
    this.#start.abort(createStoppedError(this.name));
    for (const session of this.#openSessions) this.#closeSession(session);
    while (this.#transitions.size > 0) await Promise.all(this.#transitions);
  }

  async #connect(signal: AbortSignal): Promise<McpSession> {
    const { children, predecessorsStopped } = this.#options;
    try {
      await raceWithAbort(Promise.allSettled([predecessorsStopped, ...this.#transitions]), signal);
      if (hasPerCallCommands(this.resolved) && !getCommandOutputs(this.resolved)) {
        this.resolved = await runPerCallCommands(this.resolved, { children, signal });
      }
      const session = await McpSession.open(this.resolved, this.#sessionOptions, signal);
      this.#openSessions.add(session);
      if (signal.aborted) {
        this.#closeSession(session);
        throw signal.reason;
      }
      this.session = session;
      if (this.resolved.transport === "stdio") {
        const capabilities = session.connection.client.getServerCapabilities();
        this.consumesMessages = capabilities?.experimental?.["claude/channel"] !== undefined;
      }
      this.#setState("connected");
      return session;
    } catch (cause) {
      const error = toAppError(cause);
      // A stdio server has no 401, so a failed start is the only sign that its `${cmd:…}` outputs have expired.
      if (this.resolved.transport === "stdio") this.resolved = this.#initialResolved;
      this.#setFailed(this.state === "reconnecting" ? "reconnecting" : "failed", error);
      throw error;
    }
  }

  #handleDisconnect(session: McpSession, reason: AppError): void {
    if (session !== this.session) return;
    this.#previousTools = this.lastTools;
    this.session = undefined;
    if (!session.isInUse || session.connection.closeSignal.aborted) this.#closeSession(session);
    this.#setFailed("reconnecting", reason);
  }

  #closeSession(session: McpSession): void {
    if (!this.#openSessions.delete(session)) return;
    const reason =
      this.state === "stopped"
        ? createStoppedError(this.name)
        : new AppError("lost", `the connection to server "${this.name}" was closed`, "Run the command again.");
    this.#trackTransition(session.connection.close(reason));
  }

  #trackTransition<Result>(transition: Promise<Result>): Promise<Result> {
    const settled = transition.catch(() => {}).finally(() => this.#transitions.delete(settled));
    this.#transitions.add(settled);
    return transition;
  }

  #setFailed(state: "failed" | "reconnecting", error: AppError): void {
    this.#setState(error.code === "login-needed" ? "needs-login" : state, error);
  }

  #setState(state: InstanceState, error?: AppError): void {
    if (this.state === "stopped") return;
    this.state = state;
    this.error = error;
    this.#options.onChange(this);
  }
}
