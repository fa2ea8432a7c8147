// Follows a call through its rounds of input, and through its task in 2025-11-25 or with the extension of 2026-07-28.
import { getMeta, INTERNAL_ERROR, type JsonRpcMessage } from "../../protocol/json-rpc.ts";
import type { Progress } from "../../protocol/mcp.ts";
import { sleepUntilAborted, waitWithTimeout } from "../../util/async/abort.ts";
import { AppError, withDelivery } from "../../util/errors.ts";
import { parseRawValues } from "../../util/json/raw-json.ts";
import { isObject, type JsonObject, toNativeNumbers, toText } from "../../util/json/values.ts";
import { truncateText } from "../../util/text/truncate.ts";
import { ServerError } from "../errors.ts";
import { redactJson } from "../transport/message-parser.ts";
import { type ElicitationContext, ElicitationRouter } from "./elicitation-router.ts";

export interface McpRequestOptions extends ElicitationContext {
  headers?: Record<string, string>;
  /** The caller's keys for the request's `_meta`. */
  meta?: JsonObject;
  /** Whether large values in the result may remain `RawJson`. */
  raw?: boolean;
  /** The delay between the abort of `signal` and the cancellation at the server, which a response prevents. */
  cancelDelayMs?: number;
  /** Awaited just before the request is first sent. If it throws, nothing is sent. */
  onBeforeSend?(): Promise<void> | undefined;
  onProgress?(progress: Progress): void;
}

/** The part of a connection that calls use. */
interface CallConnection {
  name: string;
  isModern: boolean;
  supportsTasksExtension: boolean;
  redactSecrets(text: string): string;
  assertOpen(signal: AbortSignal): void;
  sendSingleRequest(method: string, params: JsonObject, options: McpRequestOptions): Promise<JsonObject>;
}

export const TASKS_EXTENSION = "io.modelcontextprotocol/tasks";
const PROGRESS_TOKEN_PREFIX = "chatcli-";
const RELATED_TASK_META_KEY = "io.modelcontextprotocol/related-task";
const MAX_INPUT_ROUND_COUNT = 20;
/** The delay before a call continues when the server returns `requestState` with no input requests. */
const CONTINUATION_DELAY_MS = 250;
const MAX_PROGRESS_MESSAGE_LENGTH = 1000;
const MAX_PROGRESS_REPORTS_PER_SECOND = 1000;
// A server sends no response to a cancelled request, so the id of a task that it was creating would never be known.
// Cancelling is therefore delayed: for longer if the tool requires a task than if a task is optional.
const REQUIRED_TASK_CANCEL_DELAY_MS = 30_000;
const OPTIONAL_TASK_CANCEL_DELAY_MS = 1000;
const TASK_CANCEL_TIMEOUT_MS = 5000;
/** The caller waits this long for the response to `tasks/cancel`. */
const TASK_CANCEL_WAIT_MS = 500;
const DEFAULT_POLL_INTERVAL_MS = 1000;
const MIN_POLL_INTERVAL_MS = 50;
const MAX_POLL_INTERVAL_MS = 30_000;

/** Returns the task that `result` contains, if any. A 2025-11-25 result has one only if `wasRequested`. */
export function findTask(result: JsonObject, wasRequested: boolean): JsonObject | undefined {
  const legacyTask = wasRequested ? result.task : undefined;
  const task = result.resultType === "task" ? result : legacyTask;
  return isObject(task) && typeof task.taskId === "string" ? task : undefined;
}

function getTaskKey(taskId: unknown): string {
  return `task ${taskId}`;
}

/** Runs callers' requests on one connection, and routes each one's progress, elicitations and task to its caller. */
export class CallTracker {
  readonly elicitationRouter: ElicitationRouter;
  /** Added to the `_meta` of every 2026-07-28 call. */
  modernMeta: JsonObject = {};
  /** The tools that a 2025-11-25 server runs only as tasks. */
  taskToolNames = new Set<unknown>();
  readonly #connection: CallConnection;
  /** By progress token, and by task key. */
  readonly #activeCalls = new Map<string, McpRequestOptions>();
  #callCount = 0;
  #progressWindow = { second: 0, reportCount: 0 };

  constructor(connection: CallConnection) {
    this.#connection = connection;
    this.elicitationRouter = new ElicitationRouter(connection.name);
  }

  async runCall(method: string, callerParams: JsonObject, options: McpRequestOptions): Promise<JsonObject> {
    const connection = this.#connection;
    const progressToken = PROGRESS_TOKEN_PREFIX + this.#callCount++;
    const _meta = { ...options.meta, ...(connection.isModern && this.modernMeta), progressToken };
    const params: JsonObject = { ...callerParams, _meta };
    const requiresTask = method === "tools/call" && this.taskToolNames.has(params.name);
    if (requiresTask) params.task = {};
    const call = { ...options, cancelDelayMs: this.#getCancelDelayMs(method, requiresTask) };
    try {
      await this.#waitForTurn(call);
      connection.assertOpen(call.signal);
      await call.onBeforeSend?.();
      this.#activeCalls.set(progressToken, call);
      let result = await connection.sendSingleRequest(method, params, call);
      if (result.resultType === "input_required" || findTask(result, requiresTask)) {
        // The call has arrived, so no later error may report it as not sent.
        result = await this.#continueCall(result, method, params, call).catch((error) => {
          throw withDelivery(error, "unknown");
        });
      }
      // Most SDKs report an exception with `isError`, and its text often contains a URL or a key.
      if (result.isError === true) return redactJson(result, connection.redactSecrets);
      return call.raw ? result : parseRawValues(result);
    } finally {
      this.#activeCalls.delete(progressToken);
      this.elicitationRouter.endCall(call);
    }
  }

  /** Returns the response to a legacy `elicitation/create`. Only its task or `relatedRequest` identifies its call. */
  async handleElicitation(params: JsonObject | undefined, relatedRequest?: JsonRpcMessage): Promise<JsonObject> {
    const elicitation = this.#redactElicitation(params);
    const task = getMeta(params)[RELATED_TASK_META_KEY] ?? relatedRequest?.params;
    const key = isObject(task) && task.taskId ? getTaskKey(task.taskId) : getMeta(relatedRequest?.params).progressToken;
    const call = this.#activeCalls.get(toText(key));
    if (key && !call) return { action: "decline" };
    const router = this.elicitationRouter;
    const response = call ? router.routeToCall(call, elicitation) : router.routeUnattributed(elicitation);
    return response.catch(() => ({ action: "cancel" }));
  }

  /** Forwards `notifications/progress` to its call. Returns whether its token is ours, even if that call has ended. */
  handleProgress(params: JsonObject = {}): boolean {
    const token = toText(params.progressToken);
    this.#reportProgress(this.#activeCalls.get(token), params);
    return token.startsWith(PROGRESS_TOKEN_PREFIX);
  }

  /** Returns the owner of the call that a message refers to, null if that call has ended, or undefined if it has none. */
  findOwner({ params }: Partial<JsonRpcMessage> = {}): ElicitationContext["owner"] | null {
    const taskKey = params?.taskId ? getTaskKey(params.taskId) : undefined;
    const key = getMeta(params).progressToken ?? params?.progressToken ?? taskKey;
    if (key === undefined) return undefined;
    return this.#activeCalls.get(toText(key))?.owner ?? null;
  }

  /** Sends `tasks/cancel`. Never rejects. */
  cancelTask({ taskId }: JsonObject): Promise<void> {
    const options = { signal: AbortSignal.timeout(TASK_CANCEL_TIMEOUT_MS) };
    const request = this.#connection.sendSingleRequest("tasks/cancel", { taskId }, options);
    return waitWithTimeout(TASK_CANCEL_WAIT_MS, request);
  }

  #getCancelDelayMs(method: string, requiresTask: boolean): number {
    if (requiresTask) return REQUIRED_TASK_CANCEL_DELAY_MS;
    return method === "tools/call" && this.#connection.supportsTasksExtension ? OPTIONAL_TASK_CANCEL_DELAY_MS : 0;
  }

  #waitForTurn(call: McpRequestOptions): Promise<void> {
    return this.elicitationRouter.beginCall(call).catch((reason) => {
      if (reason?.code !== "unreachable") throw reason;
      const message = `server "${this.#connection.name}" stayed busy, and a call with --answer cannot run beside another`;
      throw new AppError("unreachable", message, reason.hint);
    });
  }

  /** Continues the call with input for as long as the server requires it, and then waits for its task, if any. */
  async #continueCall(
    firstResult: JsonObject,
    method: string,
    params: JsonObject,
    call: McpRequestOptions,
  ): Promise<JsonObject> {
    const connection = this.#connection;
    let result = firstResult;
    for (let round = 1; result.resultType === "input_required"; round++) {
      const inputRequests = isObject(result.inputRequests) ? result.inputRequests : {};
      const hasInputRequests = Object.keys(inputRequests).length > 0;
      const requestState = result.requestState ?? undefined;
      // Without either, the server could not distinguish the continuation from a new call.
      if (!connection.isModern || (!hasInputRequests && requestState === undefined)) {
        const message = `server "${connection.name}" requires input, but gives no way to continue the call`;
        throw new AppError("server-error", message, "Tell the server's author.");
      }
      if (round === MAX_INPUT_ROUND_COUNT) {
        const message = `server "${connection.name}" still asks for input after ${MAX_INPUT_ROUND_COUNT} rounds`;
        throw new AppError("server-error", message, "Give it with --answer key=value.");
      }
      if (!hasInputRequests) await sleepUntilAborted(CONTINUATION_DELAY_MS, call.signal);
      const inputResponses = hasInputRequests ? await this.#resolveInputRequests(inputRequests, call) : undefined;
      result = await connection.sendSingleRequest(method, { ...params, inputResponses, requestState }, call);
    }
    const task = findTask(result, "task" in params);
    return task ? this.#awaitTask(task, call) : result;
  }

  /** Waits for the result of `task`. If the wait ends for any reason but an error response, the task is cancelled. */
  async #awaitTask(task: JsonObject, call: McpRequestOptions): Promise<JsonObject> {
    this.#activeCalls.set(getTaskKey(task.taskId), call);
    try {
      return await (task.resultType === "task" ? this.#awaitModernTask(task, call) : this.#awaitLegacyTask(task, call));
    } catch (error) {
      if (!(error instanceof ServerError)) await this.cancelTask(task);
      throw error;
    } finally {
      this.#activeCalls.delete(getTaskKey(task.taskId));
    }
  }

  /** In 2025-11-25, `tasks/result` blocks until the result and carries the elicitations. Polling only shows progress. */
  #awaitLegacyTask(createdTask: JsonObject, call: McpRequestOptions): Promise<JsonObject> {
    const pollController = new AbortController();
    const pollProgress = async (): Promise<void> => {
      const polledCall = { ...call, signal: pollController.signal };
      let task = createdTask;
      for (let pollCount = 1; !polledCall.signal.aborted; pollCount++)
        task = await this.#pollTask(task, polledCall, pollCount);
    };
    pollProgress().catch(() => {});
    return this.#sendTaskRequest("tasks/result", { taskId: createdTask.taskId }, call).finally(() =>
      pollController.abort(),
    );
  }

  /** In 2026-07-28, the state of a task contains its input requests, and finally its result. */
  async #awaitModernTask({ taskId }: JsonObject, call: McpRequestOptions): Promise<JsonObject> {
    const { name, redactSecrets } = this.#connection;
    // An input request stays in the state until the server has processed its response.
    const resolvedKeys = new Set<string>();
    let task: JsonObject = { ...(await this.#sendTaskRequest("tasks/get", { taskId }, call)), taskId };
    for (let pollCount = 1; task.status !== "completed"; pollCount++) {
      if (task.status === "failed" || task.status === "cancelled") {
        const { code, message = task.statusMessage } = isObject(task.error) ? task.error : ({} as JsonObject);
        const text = redactSecrets(`task ${task.status}: ${toText(message ?? "")}`);
        throw new ServerError(name, Number(code) || INTERNAL_ERROR, text);
      }
      const inputRequests = Object.entries(isObject(task.inputRequests) ? task.inputRequests : {});
      const newRequests = inputRequests.filter(([key]) => !resolvedKeys.has(key));
      if (newRequests.length > 0) {
        const inputResponses = await this.#resolveInputRequests(Object.fromEntries(newRequests), call);
        await this.#sendTaskRequest("tasks/update", { taskId, inputResponses }, call);
        for (const [key] of newRequests) resolvedKeys.add(key);
      }
      task = await this.#pollTask(task, call, pollCount);
    }
    return isObject(task.result) ? task.result : task;
  }

  /** Reports the status of `task`, waits for the interval that the server suggests, and returns the new state. */
  async #pollTask(task: JsonObject, call: McpRequestOptions, pollCount: number): Promise<JsonObject> {
    const { taskId } = task;
    this.#reportProgress(call, { progress: pollCount, message: toText(task.statusMessage ?? task.status) });
    const intervalMs = Number(toNativeNumbers(task.pollIntervalMs ?? task.pollInterval)) || DEFAULT_POLL_INTERVAL_MS;
    await sleepUntilAborted(Math.min(Math.max(intervalMs, MIN_POLL_INTERVAL_MS), MAX_POLL_INTERVAL_MS), call.signal);
    return { ...(await this.#sendTaskRequest("tasks/get", { taskId }, call)), taskId };
  }

  /** A task's requests share only the signal of their call, and neither its headers nor its owner. */
  #sendTaskRequest(method: string, params: JsonObject, { signal }: McpRequestOptions): Promise<JsonObject> {
    return this.#connection.sendSingleRequest(method, params, { signal });
  }

  /** Each elicitation carries its key as `inputRequestKey`, which the gateway reuses for its own client. */
  async #resolveInputRequests(inputRequests: JsonObject, call: McpRequestOptions): Promise<JsonObject> {
    const { name, redactSecrets } = this.#connection;
    const inputResponses: JsonObject = {};
    for (const [key, request] of Object.entries(inputRequests)) {
      const { method, params } = isObject(request) ? request : ({} as JsonObject);
      if (method !== "elicitation/create") {
        const message = `server "${name}" needs ${redactSecrets(toText(method))}, which chatcli does not support`;
        throw new AppError("server-error", message, "Use a client that does.");
      }
      const elicitation = { ...this.#redactElicitation(params), inputRequestKey: key };
      inputResponses[key] = await this.elicitationRouter.routeToCall(call, elicitation);
    }
    return inputResponses;
  }

  #redactElicitation(params: unknown): JsonObject {
    return isObject(params) ? { ...params, message: this.#connection.redactSecrets(toText(params.message)) } : {};
  }

  #reportProgress(call: McpRequestOptions | undefined, { progress, total, message }: JsonObject): void {
    const second = Math.floor(Date.now() / 1000);
    if (second !== this.#progressWindow.second) this.#progressWindow = { second, reportCount: 0 };
    // Without a rate limit, reports would accumulate in memory for a caller that reads slowly.
    if (!call?.onProgress || ++this.#progressWindow.reportCount > MAX_PROGRESS_REPORTS_PER_SECOND) return;
    call.onProgress({
      progress: Number(toNativeNumbers(progress)) || 0,
      total: Number(toNativeNumbers(total)) || undefined,
      message: message
        ? truncateText(this.#connection.redactSecrets(toText(message)), MAX_PROGRESS_MESSAGE_LENGTH)
        : undefined,
    });
  }
}
