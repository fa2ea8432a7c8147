import { raceWithAbort } from "../../util/async/abort.ts";
import { type JsonObject, toText } from "../../util/json/values.ts";
import { truncateText } from "../../util/text/truncate.ts";

/** The options of a call that concern elicitation. */
export interface ElicitationContext {
  signal: AbortSignal;
  /** Identifies the caller. An elicitation is never routed to another owner's call. */
  owner?: object | string;
  /** Whether the caller has prepared responses with `--answer`. */
  hasAnswers?: boolean;
  warn?(message: string): void;
  elicit?(params: JsonObject): Promise<JsonObject>;
}

/** A server need not confirm a cancellation, so after this time the cancelled request is assumed to have ended. */
const ABANDONED_REQUEST_TTL_MS = 600_000;
/** The same for a request that was waiting for an elicitation, whose response then tells the server to stop. */
const ABANDONED_ELICITATION_TTL_MS = 1000;
const MAX_QUOTED_MESSAGE_LENGTH = 300;

function canRunConcurrently(first: ElicitationContext, second: ElicitationContext): boolean {
  return first.owner === second.owner || !(first.hasAnswers || second.hasAnswers);
}

/** Warns each owner among `calls` once, and returns the `decline` response. */
function declineElicitation(calls: ElicitationContext[], { message }: JsonObject, reason: string): JsonObject {
  const quote = JSON.stringify(truncateText(toText(message), MAX_QUOTED_MESSAGE_LENGTH));
  const callsByOwner = new Map(calls.map((call) => [call.owner, call]));
  for (const call of callsByOwner.values()) call.warn?.(`declined the server's question ${quote}. ${reason}`);
  return { action: "decline" };
}

/**
 * Routes each elicitation to the call that caused it. Before 2026-07-28 an elicitation often does not identify its
 * call. A call with `hasAnswers` then excludes other owners' calls, and an ambiguous elicitation is declined.
 */
export class ElicitationRouter {
  /** Whether this server can send an elicitation that does not identify its call. */
  hasUnattributedRequests = false;
  readonly #serverName: string;
  readonly #runningCalls = new Set<ElicitationContext>();
  readonly #queuedCalls: ElicitationContext[] = [];
  readonly #elicitingCalls = new WeakSet<ElicitationContext>();
  /** The time until which each cancelled request may still cause an elicitation, by request id. */
  readonly #abandonedUntil = new Map<string, number>();
  #exclusiveCallCount = 0;
  #nextCallEnd?: PromiseWithResolvers<void>;

  constructor(serverName: string) {
    this.#serverName = serverName;
  }

  /** Resolves when `call` may be sent. `endCall` must follow, even if this rejects. */
  async beginCall(call: ElicitationContext): Promise<void> {
    if (call.hasAnswers) this.#exclusiveCallCount++;
    if (this.hasUnattributedRequests && this.#exclusiveCallCount > 0) {
      const isConflicting = (other: ElicitationContext): boolean => !canRunConcurrently(call, other);
      // The call is queued only after these have ended, so that one long call does not block all later ones.
      const earlierCalls = call.hasAnswers ? [...this.#runningCalls].filter(isConflicting) : [];
      while (earlierCalls.some((other) => this.#runningCalls.has(other))) await this.#waitForCallEnd(call.signal);
      this.#queuedCalls.push(call);
      try {
        while (this.#listCallsAhead(call).some(isConflicting)) await this.#waitForCallEnd(call.signal);
      } finally {
        this.#queuedCalls.splice(this.#queuedCalls.indexOf(call), 1);
      }
    }
    this.#runningCalls.add(call);
  }

  endCall(call: ElicitationContext): void {
    if (call.hasAnswers) this.#exclusiveCallCount--;
    this.#runningCalls.delete(call);
    this.#nextCallEnd?.resolve();
    this.#nextCallEnd = undefined;
  }

  /** Records that the request `requestId` of `call` has no caller any more, but may still be running. */
  markAbandoned(requestId: string, call: ElicitationContext): void {
    this.#pruneAbandoned();
    const ttlMs = this.#elicitingCalls.has(call) ? ABANDONED_ELICITATION_TTL_MS : ABANDONED_REQUEST_TTL_MS;
    this.#abandonedUntil.set(requestId, Date.now() + ttlMs);
  }

  /** Records the response to the request `requestId`. Returns whether that request was abandoned. */
  markAnswered(requestId: string): boolean {
    return this.#abandonedUntil.delete(requestId);
  }

  /** Routes an elicitation to the `call` that is known to have caused it. */
  async routeToCall(call: ElicitationContext, params: JsonObject): Promise<JsonObject> {
    if (!call.elicit) return declineElicitation([call], params, "This caller cannot prompt for input.");
    this.#elicitingCalls.add(call);
    const response = await call.elicit(params);
    this.#elicitingCalls.delete(call);
    return response;
  }

  /** Routes an elicitation that does not identify its call, if only one owner can have caused it. */
  async routeUnattributed(params: JsonObject): Promise<JsonObject> {
    this.hasUnattributedRequests = true;
    this.#pruneAbandoned();
    const calls = [...this.#runningCalls];
    if (this.#abandonedUntil.size > 0) {
      const reason = `It may belong to a cancelled call. To end that: chatcli restart ${this.#serverName}`;
      return declineElicitation(calls, params, reason);
    }
    const latestCall = calls.at(-1);
    if (!latestCall || calls.some(({ owner }) => owner !== latestCall.owner)) {
      const reason = "It may belong to another caller's call. With --answer, a call runs by itself.";
      return declineElicitation(calls, params, reason);
    }
    return this.routeToCall(latestCall, params);
  }

  #listCallsAhead(queuedCall: ElicitationContext): ElicitationContext[] {
    return [...this.#runningCalls, ...this.#queuedCalls.slice(0, this.#queuedCalls.indexOf(queuedCall))];
  }

  #waitForCallEnd(signal: AbortSignal): Promise<void> {
    this.#nextCallEnd ??= Promise.withResolvers();
    return raceWithAbort(this.#nextCallEnd.promise, signal);
  }

  #pruneAbandoned(): void {
    for (const [requestId, expiresAt] of this.#abandonedUntil) {
      if (expiresAt < Date.now()) this.#abandonedUntil.delete(requestId);
    }
  }
}
