import type { RequestCallbacks } from "../protocol/api.ts";
import { onAbort } from "../util/async/abort.ts";
import { AppError, createInterruptedError } from "../util/errors.ts";
import { getValueAtPath, isObject, type JsonObject } from "../util/json/values.ts";

/** One request from the client: the first of a call, or a retry that carries `inputResponses`. */
interface InputRound extends Pick<RequestCallbacks, "signal" | "onProgress"> {
  requestState?: unknown;
  inputResponses?: unknown;
}

export type SuspendableHandler = (
  callbacks: Pick<RequestCallbacks, "signal" | "onProgress"> & Required<Pick<RequestCallbacks, "elicit">>,
) => Promise<JsonObject>;

interface InputRequest {
  key: string;
  params: JsonObject;
  respond(response: JsonObject): void;
}

interface SuspendableCall {
  round: InputRound;
  controller: AbortController;
  result?: Promise<JsonObject>;
  inputRequests: InputRequest[];
  onInputRequest?(): void;
  expiryTimer?: ReturnType<typeof setTimeout>;
}

const INPUT_TIMEOUT_MS = 10 * 60_000;
const MAX_SUSPENDED_CALL_COUNT = 1000;
/** The key of an approval, or of an elicitation from a server whose revision has no keys. */
const DEFAULT_INPUT_KEY = "input";

/**
 * Revision 2026-07-28 requests input by ending a request with `input_required`, and the client repeats the request with
 * its response. This store suspends the call in between and then resumes it, so the retry never runs the tool again.
 */
export class PendingInputStore {
  /** By `requestState`, oldest first. */
  readonly #suspendedCalls = new Map<unknown, SuspendableCall>();

  /** Returns the result of `handler`, or an `input_required` result as soon as `handler` needs input. */
  async runRound(round: InputRound, handler: SuspendableHandler): Promise<JsonObject> {
    const call = round.requestState === undefined ? this.#startCall(round, handler) : this.#resumeCall(round);
    const removeAbortListener = onAbort(round.signal, () => call.controller.abort(createInterruptedError()));
    try {
      const inputRequested = Promise.withResolvers<undefined>();
      call.onInputRequest = () => inputRequested.resolve(undefined);
      if (call.inputRequests.length > 0) call.onInputRequest();
      return (await Promise.race([call.result, inputRequested.promise])) ?? this.#suspendCall(call);
    } finally {
      removeAbortListener();
    }
  }

  cancelAll(): void {
    for (const requestState of this.#suspendedCalls.keys()) this.#cancelCall(requestState);
  }

  #startCall(round: InputRound, handler: SuspendableHandler): SuspendableCall {
    const call: SuspendableCall = { round, controller: new AbortController(), inputRequests: [] };
    // A client that knows the server's keys may send their responses with its first request. Each is used once.
    const earlyResponses = new Map(Object.entries(isObject(round.inputResponses) ? round.inputResponses : {}));
    const elicit = async ({ inputRequestKey, ...params }: JsonObject): Promise<JsonObject> => {
      const earlyResponse = earlyResponses.get(inputRequestKey as string);
      earlyResponses.delete(inputRequestKey as string);
      if (isObject(earlyResponse)) return earlyResponse;
      const { promise, resolve } = Promise.withResolvers<JsonObject>();
      call.inputRequests.push({ key: String(inputRequestKey ?? DEFAULT_INPUT_KEY), params, respond: resolve });
      call.onInputRequest?.();
      return promise;
    };
    call.result = handler({
      signal: call.controller.signal,
      onProgress: round.onProgress && ((progress) => call.round.onProgress?.(progress)),
      elicit,
    });
    return call;
  }

  #suspendCall(call: SuspendableCall): JsonObject {
    const requestState = crypto.randomUUID();
    this.#suspendedCalls.set(requestState, call);
    if (this.#suspendedCalls.size > MAX_SUSPENDED_CALL_COUNT)
      this.#cancelCall(this.#suspendedCalls.keys().next().value);
    call.expiryTimer = setTimeout(() => this.#cancelCall(requestState), INPUT_TIMEOUT_MS);
    const { key, params } = call.inputRequests[0] as InputRequest;
    const inputRequests = { [key]: { method: "elicitation/create", params } };
    return { resultType: "input_required", inputRequests, requestState };
  }

  /** If `round` lacks the response, the input request stays pending and is sent again. */
  #resumeCall(round: InputRound): SuspendableCall {
    const call = this.#removeCall(round.requestState);
    if (!call)
      throw new AppError("usage", "params.requestState has expired or has been used", "The call was not sent again.");
    call.round = round;
    const response = getValueAtPath(round.inputResponses, [call.inputRequests[0]?.key ?? ""]);
    if (isObject(response)) call.inputRequests.shift()?.respond(response);
    return call;
  }

  #removeCall(requestState: unknown): SuspendableCall | undefined {
    const call = this.#suspendedCalls.get(requestState);
    this.#suspendedCalls.delete(requestState);
    clearTimeout(call?.expiryTimer);
    return call;
  }

  #cancelCall(requestState: unknown): void {
    this.#removeCall(requestState)?.controller.abort(createInterruptedError());
  }
}
