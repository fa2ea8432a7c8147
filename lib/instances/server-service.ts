import { type EntryTimeouts, resolveTimeouts } from "../config/file/settings.ts";
import { EnvFilePipeError } from "../config/resolve/resolve-server.ts";
import { Deadline } from "../mcp/deadline.ts";
import { ConnectionUnavailableError, HeaderMismatchError } from "../mcp/errors.ts";
import { RequestTracer } from "../mcp/request-tracer.ts";
import type { McpRequestOptions } from "../mcp/requests/call-tracker.ts";
import { describeServer } from "../mcp/server-info.ts";
import { getArgumentHeaders } from "../mcp/transport/mirrored-headers.ts";
import type {
  CallPreview,
  CallRequest,
  ClientContext,
  DataRequest,
  FetchRequest,
  ListRequest,
  RejectedCall,
  RequestCallbacks,
  RoutingOptions,
  ServerRequest,
  StatusRequest,
  ToolListing,
} from "../protocol/api.ts";
import { type ApiHandlers, Declined } from "../protocol/backend.ts";
import { LOG_LEVEL_META_KEY } from "../protocol/json-rpc.ts";
import type { ServerDescription, ToolMap } from "../protocol/mcp.ts";
import type { ServerStatus, StatusReport } from "../protocol/status.ts";
import { CallAudit } from "../tools/audit/call-audit.ts";
import { BUILT_IN_SERVER } from "../tools/policy/evaluate.ts";
import { formatQualifiedName } from "../tools/policy/tool-names.ts";
import { raceWithAbort, waitForAbort } from "../util/async/abort.ts";
import { BoundedQueue } from "../util/async/bounded-queue.ts";
import { TickCache } from "../util/async/tick.ts";
import type { AuditRecord } from "../util/audit-log.ts";
import { AppError, canResend, toAppError, withDelivery } from "../util/errors.ts";
import type { EventLog } from "../util/event-log.ts";
import type { HealthRegistry } from "../util/health.ts";
import type { JsonObject } from "../util/json/values.ts";
import { CallAuthorizer, type PreparedCall } from "./call-authorizer.ts";
import { CommandOutputCache } from "./command-outputs.ts";
import type { Instance } from "./instance.ts";
import { fetchList, getServerMetadata, syncCachedLists } from "./list-sync.ts";
import type { McpSession } from "./mcp-session.ts";
import { type InstancePool, STOP_TIMEOUT_MS } from "./pool.ts";
import type { InstanceResolver, Resolution, ResolveIntent, ResolveOptions } from "./resolver.ts";
import { getStateLossWarning } from "./state-loss-warning.ts";
import { getServerStatus } from "./status.ts";

/** Lines beyond this many are dropped if the reader of `logs --follow` is slow. */
const MAX_QUEUED_LOG_LINES = 10_000;
/** Timeout for the tool list in a call that does not require it. */
const OPTIONAL_LIST_TIMEOUT_MS = 5000;
/** Represents any result with `isError`, where only the error code matters. */
const TOOL_ERROR = new AppError("tool-error", "the tool returned an error", "");

/** The services that all the clients of one process share. */
export interface ServiceDependencies {
  resolver: InstanceResolver;
  pool: InstancePool;
  log: EventLog;
  health: HealthRegistry;
}

/** One attempt at a request, on a connected session. */
interface RequestContext {
  resolution: Resolution;
  session: McpSession;
  deadline: Deadline;
  timeouts: EntryTimeouts;
  callbacks: RequestCallbacks;
}

/** The state that a call keeps from one attempt to the next. */
interface CallState {
  request: CallRequest;
  /** Absent in a dry run. */
  audit?: CallAudit;
  authorizedCall?: PreparedCall;
  hasListFailed?: boolean;
}

function getMirroredHeaders({ mirrored, args }: PreparedCall): Record<string, string> | undefined {
  return mirrored.length > 0 ? getArgumentHeaders(mirrored, args) : undefined;
}

/** Whether an authorization of `first` also covers `second`. */
function isSameCall(first: PreparedCall, second: PreparedCall): boolean {
  const serialize = ({ tool, args, decision }: PreparedCall): string => JSON.stringify([tool.name, args, decision]);
  return serialize(first) === serialize(second);
}

/** Handles one client's requests on this process's instances. Every tool call passes through `callTool`. */
export class ServerService implements ApiHandlers {
  onChange?: () => void;
  isClosed = false;
  readonly #dependencies: ServiceDependencies;
  readonly #client: ClientContext;
  readonly #authorizer: CallAuthorizer;
  readonly #commandOutputs: CommandOutputCache;
  /** Requests that arrive in one tick, such as those of a batch, share one check of the config files. */
  readonly #resolutions = new TickCache<string, Promise<Resolution | Declined>>();
  readonly #tracers = new WeakMap<Instance, RequestTracer>();
  readonly #sentWarnings = new Set<string>();
  readonly #changeListener = (): void => this.onChange?.();

  constructor(dependencies: ServiceDependencies, client: ClientContext) {
    this.#dependencies = dependencies;
    this.#client = client;
    this.#authorizer = new CallAuthorizer(client.role, dependencies.log);
    this.#commandOutputs = new CommandOutputCache(dependencies.pool.record);
    dependencies.pool.changeListeners.add(this.#changeListener);
  }

  close(): Promise<void> {
    const { pool } = this.#dependencies;
    this.isClosed = true;
    pool.changeListeners.delete(this.#changeListener);
    pool.releaseClient(this);
    return this.#commandOutputs.close();
  }

  async callTool(request: CallRequest, callbacks: RequestCallbacks): Promise<JsonObject | Declined> {
    const audit = this.#createAudit(request);
    const state: CallState = { request, audit };
    const deadline = this.#createDeadline(request, callbacks);
    try {
      const result = await this.#withSession(request, callbacks, (context) => this.#runCall(context, state), deadline);
      if (!(result instanceof Declined)) this.#reportOutcome(request, audit, result.isError ? TOOL_ERROR : undefined);
      return result;
    } catch (cause) {
      // A mismatch that new headers did not resolve may be the tool's own error.
      if (cause instanceof HeaderMismatchError) cause.delivery = "answered";
      const error = deadline.hasSentRequest ? cause : withDelivery(cause, "not-sent");
      this.#reportOutcome(request, audit, toAppError(error));
      throw error;
    }
  }

  async previewCall(request: CallRequest, callbacks: RequestCallbacks): Promise<CallPreview | Declined> {
    const state: CallState = { request };
    try {
      return await this.#withSession(request, callbacks, async (context) => {
        const { tool, args, decision } = await this.#prepareCall(context, state);
        return { tool: tool.name, args, decision };
      });
    } catch (error) {
      throw withDelivery(error, "not-sent");
    }
  }

  async authorizeBuiltInCall(
    request: Omit<CallRequest, "target">,
    callbacks: RequestCallbacks,
  ): Promise<AuditRecord | undefined> {
    const { settings } = this.#dependencies.resolver.getConfig(this.#client.caller);
    const audit = this.#createAudit({ ...request, target: BUILT_IN_SERVER });
    audit.setServer({ name: BUILT_IN_SERVER, settings, credentials: [], redactCredentials: (text) => text });
    const deadline = new Deadline(BUILT_IN_SERVER, callbacks.signal);
    try {
      if (settings.error) throw settings.error;
      const call = await this.#authorizer.prepareBuiltInCall(settings, request);
      await this.#authorizer.authorizeCall(BUILT_IN_SERVER, call, callbacks.approve, deadline);
      audit.recordStart({ ...call, tool: formatQualifiedName(BUILT_IN_SERVER, request.tool) });
      this.#dependencies.log.auditLog.flush();
      return audit.startRecord;
    } catch (error) {
      audit.recordEnd(withDelivery(error, "not-sent"));
      throw error;
    } finally {
      deadline.end();
    }
  }

  async recordRejectedCall(request: RejectedCall): Promise<undefined> {
    this.#createAudit({ ...request, target: "", args: {} }).recordRejection(request);
  }

  async listServers(request: RoutingOptions = {}): Promise<string[]> {
    return this.#dependencies.resolver.listServerNames(this.#createResolveOptions(request, "inspect"));
  }

  listTools(request: ServerRequest, callbacks: RequestCallbacks): Promise<ToolListing | Declined> {
    return this.#withSession(request, callbacks, async (context) => {
      const { resolution, session } = context;
      const toolMap = await this.#fetchTools(context);
      const tools = [...toolMap.values()].map(({ tool }) => ({
        tool,
        decision: this.#authorizer.evaluateTool(resolution, tool.name, toolMap),
      }));
      const { name, overrides } = resolution.entry;
      return { server: name, tools, overrides, ...getServerMetadata(session.connection) };
    });
  }

  listItems(request: ListRequest, callbacks: RequestCallbacks): Promise<JsonObject[] | Declined> {
    return this.#withSession(request, callbacks, ({ resolution, session, deadline, timeouts }) => {
      deadline.enterPhase("answer", timeouts.call);
      return fetchList(resolution.instance, session.connection, request.kind, deadline.signal);
    });
  }

  forwardRequest(request: FetchRequest, callbacks: RequestCallbacks): Promise<JsonObject | Declined> {
    return this.#withSession(request, callbacks, (context) =>
      this.#sendRequest(context, request, request.method, request.params),
    );
  }

  async watchResource(
    request: ServerRequest & { uri: string },
    callbacks: RequestCallbacks,
  ): Promise<undefined | Declined> {
    using cleanup = new DisposableStack();
    // The session is released once the server has accepted, so that a subscription does not delay a stop.
    const closedSignal = await this.#withSession(request, callbacks, async ({ session, deadline, timeouts }) => {
      const subscription = session.resourceSubscriptions.addListener(request.uri, () =>
        callbacks.onResourceUpdated?.(),
      );
      cleanup.defer(subscription.remove);
      deadline.enterPhase("answer", timeouts.call);
      await raceWithAbort(subscription.opened, deadline.signal);
      return session.connection.closeSignal;
    });
    if (closedSignal instanceof Declined) return closedSignal;
    await callbacks.onBeforeSend?.();
    await waitForAbort(AbortSignal.any([closedSignal, callbacks.signal]));
    return undefined;
  }

  async getStatus(request: StatusRequest, callbacks: RequestCallbacks): Promise<StatusReport | Declined> {
    const { resolver, health } = this.#dependencies;
    const status = await resolver.getStatus(request, this.#createResolveOptions(request, "use"), callbacks.signal);
    if (status instanceof Declined) return status;
    const { problems, warnings } = health.getReport();
    status.warnings.push(...problems, ...warnings);
    // A problem of the whole process does not fail the check of one server.
    if (request.target === undefined) status.problems.push(...problems);
    return status;
  }

  async describeServer(
    request: ServerRequest,
    callbacks: RequestCallbacks,
  ): Promise<ServerDescription | null | Declined> {
    const resolution = await this.#resolveWithPrompts(request, callbacks, "inspect");
    if (resolution instanceof Declined) return resolution;
    const { session } = resolution.instance;
    return session ? describeServer(session.connection) : null;
  }

  startServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerStatus | Declined> {
    return this.#startInstance(request, callbacks, "start");
  }

  restartServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerStatus | Declined> {
    return this.#startInstance(request, callbacks, "restart");
  }

  async stopServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerStatus | Declined> {
    const { pool, log } = this.#dependencies;
    const resolution = await this.#resolveWithPrompts(request, callbacks, "inspect");
    if (resolution instanceof Declined) return resolution;
    const { instance } = resolution;
    if (!instance.isStopped) log.write("info", instance.name, "stopped on request");
    await pool.stopInstance(instance, STOP_TIMEOUT_MS);
    return getServerStatus(instance.entry, instance);
  }

  async stopOwnInstances(): Promise<number | Declined> {
    const { resolver, pool } = this.#dependencies;
    const instances = resolver.listOwnInstances(this.#client.caller);
    if (instances instanceof Declined) return instances;
    const connectedCount = instances.filter(({ session }) => session).length;
    await Promise.all(instances.map((instance) => pool.removeInstance(instance, STOP_TIMEOUT_MS)));
    return connectedCount;
  }

  async streamLogs(
    request: ServerRequest & { follow: boolean },
    callbacks: RequestCallbacks,
  ): Promise<undefined | Declined> {
    const resolution = await this.#resolveWithPrompts(request, callbacks, "inspect");
    if (resolution instanceof Declined) return resolution;
    const { instance } = resolution;
    const { signal } = callbacks;
    instance.addClient(this);
    await callbacks.onBeforeSend?.();
    const queue = new BoundedQueue<string>({
      write: (lines) => callbacks.onLogLines?.(lines),
      maxSize: MAX_QUEUED_LOG_LINES,
    });
    const enqueueLine = (line: string): void => queue.push(line);
    instance.log.lines.forEach(enqueueLine);
    if (request.follow) {
      instance.log.lineListeners.add(enqueueLine);
      await waitForAbort(signal);
      instance.log.lineListeners.delete(enqueueLine);
    }
    await raceWithAbort(queue.flush(), signal);
    return undefined;
  }

  // Resolving an instance, and acquiring its session

  #createResolveOptions(request: Omit<ServerRequest, "target">, intent: ResolveIntent): ResolveOptions {
    const { resolveMode, declined, timeoutMs } = request;
    const { caller, shared } = this.#client;
    return {
      caller,
      shared,
      resolveMode,
      declined,
      timeoutMs,
      intent,
      client: this,
      commandOutputs: this.#commandOutputs,
    };
  }

  /** The deadline also ends with a trigger run. `--timeout` starts now, and so covers the resolution too. */
  #createDeadline({ target, timeoutMs }: ServerRequest, { signal }: RequestCallbacks): Deadline {
    const { expiry } = this.#client;
    const serverName = typeof target === "string" ? target : "adhoc";
    const deadline = new Deadline(serverName, expiry ? AbortSignal.any([expiry, signal]) : signal, timeoutMs);
    if (timeoutMs) deadline.enterPhase("start", { ms: timeoutMs, setting: "--timeout" });
    return deadline;
  }

  async #resolveInstance(request: ServerRequest, intent: ResolveIntent): Promise<Resolution | Declined> {
    const { target, resolveMode } = request;
    const resolve = (): Promise<Resolution | Declined> =>
      this.#dependencies.resolver.resolveInstance(target, this.#createResolveOptions(request, intent));
    if (intent !== "use") return resolve();
    const resolution = await this.#resolutions.get(JSON.stringify([target, resolveMode]), resolve);
    // Another request in this tick may have replaced the instance.
    return resolution instanceof Declined || !resolution.instance.isStopped ? resolution : resolve();
  }

  /** Resolves the instance, and tries again once the caller has read the pipe or trusted the entry that it requires. */
  async #resolveWithPrompts(
    request: ServerRequest,
    callbacks: RequestCallbacks,
    intent: ResolveIntent,
    deadline?: Deadline,
  ): Promise<Resolution | Declined> {
    const { signal } = deadline ?? callbacks;
    try {
      signal.throwIfAborted();
      return await raceWithAbort(this.#resolveInstance(request, intent), signal);
    } catch (error) {
      const { caller } = this.#client;
      if (error instanceof EnvFilePipeError && callbacks.readPipe) {
        const text = await raceWithAbort(callbacks.readPipe(error.path), signal);
        caller.pipes = { ...caller.pipes, [error.path]: text };
        return this.#resolveWithPrompts(request, { ...callbacks, readPipe: undefined }, intent, deadline);
      }
      if (error instanceof AppError && error.code === "untrusted" && callbacks.offerTrust) {
        const review = raceWithAbort(callbacks.offerTrust(), signal);
        await (deadline?.pauseDuring(review) ?? review);
        return this.#resolveWithPrompts(request, { ...callbacks, offerTrust: undefined }, intent, deadline);
      }
      throw error;
    }
  }

  #sendNewWarnings({ warnings }: Resolution, callbacks: RequestCallbacks): void {
    for (const warning of warnings) {
      if (!this.#sentWarnings.has(warning)) callbacks.warn?.(warning);
      this.#sentWarnings.add(warning);
    }
  }

  /** Runs `operation` on a connected session of the instance that `request` addresses, and ends `deadline`. */
  async #withSession<Result>(
    request: ServerRequest,
    callbacks: RequestCallbacks,
    operation: (context: RequestContext) => Promise<Result>,
    deadline = this.#createDeadline(request, callbacks),
  ): Promise<Result | Declined> {
    try {
      const resolution = await this.#resolveWithPrompts(request, callbacks, "use", deadline);
      if (resolution instanceof Declined) return resolution;
      const { instance, entry, config } = resolution;
      this.#sendNewWarnings(resolution, callbacks);
      if (config.settings.error) throw config.settings.error;
      const timeouts = resolveTimeouts(entry, config.settings, this.#client.caller.env);
      const tracer = this.#getTracer(instance, callbacks);

      const runAttempt = async (): Promise<Result> => {
        using session = await instance.acquireSession(deadline, timeouts);
        if (tracer) await tracer.enableServerLogging(session.connection, deadline.signal);
        return await operation({ resolution, session, deadline, timeouts, callbacks });
      };
      const runWithReconnect = async (): Promise<Result> => {
        using _activeRequest = instance.beginRequest();
        try {
          return await runAttempt();
        } catch (error) {
          if (!(error instanceof ConnectionUnavailableError && canResend(error, { afterRecovery: true }))) throw error;
          return await runAttempt();
        }
      };
      if (!tracer) return await runWithReconnect();
      const write = callbacks.onRequestTrace ?? callbacks.onRequestLog;
      return await tracer.traceRequest(
        { signal: callbacks.signal, write: (lines) => write?.(lines) },
        runWithReconnect,
      );
    } finally {
      deadline.end();
    }
  }

  #getTracer(instance: Instance, { onRequestTrace, onRequestLog }: RequestCallbacks): RequestTracer | undefined {
    // A trigger run may call its tools, but not read their servers' logs.
    if (this.#client.expiry || !(onRequestTrace || onRequestLog)) return undefined;
    return this.#tracers.getOrInsertComputed(
      instance,
      () => new RequestTracer(instance, this, Boolean(onRequestTrace)),
    );
  }

  /** Starts or restarts an instance. If another command stops or replaces it meanwhile, its successor is started. */
  async #startInstance(
    request: ServerRequest,
    callbacks: RequestCallbacks,
    intent: "start" | "restart",
  ): Promise<ServerStatus | Declined> {
    const { signal } = callbacks;
    let resolution = await this.#resolveWithPrompts(request, callbacks, intent);
    while (!(resolution instanceof Declined)) {
      const { instance, entry } = resolution;
      this.#sendNewWarnings(resolution, callbacks);
      await raceWithAbort(this.#dependencies.resolver.ensureStarted(resolution, this.#client.caller, signal), signal);
      if (!instance.isStopped) return getServerStatus(entry, instance);
      const resolveMode = request.resolveMode === "existing" ? undefined : request.resolveMode;
      resolution = await this.#resolveWithPrompts({ ...request, resolveMode }, callbacks, "start");
      // A `serve` that is shutting down starts no successor.
      if (!(resolution instanceof Declined) && resolution.instance === instance)
        return getServerStatus(entry, instance);
    }
    return resolution;
  }

  // The call path

  /** Prepares, authorizes and sends a call. */
  async #runCall(context: RequestContext, state: CallState): Promise<JsonObject> {
    const { toolList } = context.session;
    const { instance, entry, config } = context.resolution;
    state.audit?.setServer({
      name: entry.name,
      settings: config.settings,
      credentials: instance.resolved.credentials,
      redactCredentials: (text) => instance.redactCredentials(text),
    });
    const hasCachedList = toolList.currentTools !== undefined;
    const call = await this.#prepareCall(context, state);
    try {
      return await this.#authorizeAndSend(context, state, call);
    } catch (error) {
      const mayHaveStaleHeaders = error instanceof HeaderMismatchError && (hasCachedList || state.hasListFailed);
      if (!mayHaveStaleHeaders || !canResend(error, { afterRecovery: true })) throw error;
      toolList.invalidate();
      const newCall = await this.#fetchTools(context)
        .then((tools) => this.#authorizer.prepareCall(context.resolution, state.request, tools))
        .catch((cause) => {
          // Any other error would report the first call as not sent, which is not proven yet.
          throw toAppError(cause).code === "interrupted" ? cause : error;
        });
      // Only a list that asks for other headers proves that the error was a mismatch, and not the tool's own.
      if (JSON.stringify(getMirroredHeaders(newCall)) === JSON.stringify(getMirroredHeaders(call))) throw error;
      return this.#authorizeAndSend(context, state, newCall);
    }
  }

  /** Checks a call against the cached tool list, and against a new list if that fails: a list can change unannounced. */
  async #prepareCall(context: RequestContext, state: CallState): Promise<PreparedCall> {
    const { resolution, session } = context;
    const { request } = state;
    const cachedTools = session.toolList.currentTools;
    if (cachedTools) {
      try {
        return await this.#authorizer.prepareCall(resolution, request, cachedTools);
      } catch (error) {
        const { code } = toAppError(error);
        if (code !== "unknown-tool" && code !== "bad-arguments") throw error;
        session.toolList.invalidate();
      }
    }
    const tools = this.#authorizer.needsToolList(resolution, request)
      ? await this.#fetchTools(context)
      : await this.#tryFetchTools(context, state);
    return this.#authorizer.prepareCall(resolution, request, tools);
  }

  async #authorizeAndSend(context: RequestContext, state: CallState, call: PreparedCall): Promise<JsonObject> {
    const { resolution, session, deadline, callbacks } = context;
    if (!state.authorizedCall || !isSameCall(state.authorizedCall, call)) {
      // Only a person can approve a call, and a trigger run has none.
      const approve = this.#client.expiry ? undefined : callbacks.approve;
      await this.#authorizer.authorizeCall(resolution.entry.name, call, approve, deadline);
      state.authorizedCall = call;
      state.audit?.recordStart({ ...call, tool: formatQualifiedName(resolution.entry.name, call.tool.name) });
    }
    const warning = getStateLossWarning(this.#dependencies.pool, resolution.instance, session);
    if (warning) callbacks.warn?.(warning);
    const params = { name: call.tool.name, arguments: call.args };
    return this.#sendRequest(context, state.request, "tools/call", params, getMirroredHeaders(call));
  }

  #sendRequest(
    { session, deadline, timeouts, callbacks }: RequestContext,
    { hasAnswers, raw, client, meta }: DataRequest,
    method: string,
    params: JsonObject,
    headers?: Record<string, string>,
  ): Promise<JsonObject> {
    const { connection } = session;
    const { signal } = deadline;
    const { onProgress, elicit, warn } = callbacks;
    const requestsLogs = (callbacks.onRequestTrace || callbacks.onRequestLog) && connection.isModern;
    // Bounds the wait for a turn on the connection, during which nothing has been sent.
    deadline.enterPhase("list", timeouts.call);
    const options: McpRequestOptions = {
      signal,
      owner: client ?? this,
      meta: requestsLogs ? { ...meta, [LOG_LEVEL_META_KEY]: "debug" } : meta,
      headers,
      hasAnswers,
      raw,
      warn,
      onProgress,
      elicit: elicit && ((elicitation) => deadline.pauseDuring(raceWithAbort(elicit(elicitation), signal))),
      onBeforeSend: async () => {
        signal.throwIfAborted();
        deadline.enterPhase("answer", timeouts.call);
        await callbacks.onBeforeSend?.();
        this.#dependencies.log.auditLog.flush();
      },
    };
    return connection.sendRequest(method, params, options);
  }

  async #fetchTools({ resolution, session, deadline, timeouts }: RequestContext): Promise<ToolMap> {
    deadline.enterPhase("list", timeouts.call);
    try {
      const tools = await session.toolList.getTools(deadline.signal);
      syncCachedLists(resolution.instance);
      return tools;
    } catch (error) {
      // Listing has no side effects, so it can be repeated on a new session.
      if (!(error instanceof AppError && error.code === "lost")) throw error;
      throw new ConnectionUnavailableError(error.message, "Nothing was called. Run the command again.");
    }
  }

  /** Returns undefined if listing fails. An unchecked call still tries, since the list says which tools run as tasks. */
  async #tryFetchTools(context: RequestContext, state: CallState): Promise<ToolMap | undefined> {
    if (state.hasListFailed) return undefined;
    const { resolution, session, deadline, timeouts } = context;
    const timeoutMs = Math.min(OPTIONAL_LIST_TIMEOUT_MS, Math.ceil((state.request.timeoutMs ?? timeouts.call.ms) / 2));
    deadline.enterPhase("list", timeouts.call);
    try {
      const tools = await session.toolList.getTools(AbortSignal.any([deadline.signal, AbortSignal.timeout(timeoutMs)]));
      syncCachedLists(resolution.instance);
      return tools;
    } catch (error) {
      if (deadline.signal.aborted || error instanceof ConnectionUnavailableError) throw error;
      state.hasListFailed = true;
      return undefined;
    }
  }

  #createAudit(request: CallRequest): CallAudit {
    const { log, resolver } = this.#dependencies;
    return new CallAudit(log.auditLog, this.#client, request, () => resolver.getConfig(this.#client.caller).settings);
  }

  #reportOutcome({ target, tool }: CallRequest, audit: CallAudit, error?: AppError): void {
    audit.recordEnd(error);
    this.#client.onCall?.(formatQualifiedName(String(target), tool), error?.code ?? "ok");
  }
}
