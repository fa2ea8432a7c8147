import type { Timeout } from "../config/file/entry.ts";
import { onAbort } from "../util/async/abort.ts";
import { AppError, withDelivery } from "../util/errors.ts";
import { formatDuration, MAX_TIMER_MS } from "../util/text/duration.ts";

/** The phases of a request. Only in "answer" has a request with side effects been sent. */
type DeadlinePhase = "start" | "list" | "answer";

const TIMEOUT_DESCRIPTIONS: Record<DeadlinePhase, string> = {
  start: "did not start",
  list: "did not list its tools",
  answer: "did not answer",
};

/**
 * Enforces one request's timeouts: one for each phase, or a single `--timeout` for all phases. `signal` aborts with an
 * error whose delivery follows from the phase.
 */
export class Deadline {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  /** Whether the "answer" phase was ever entered. Until then no request with side effects has been sent. */
  hasSentRequest = false;
  readonly #serverName: string;
  readonly #overallTimeout?: Timeout;
  readonly #removeAbortListener?: () => void;
  #phase: DeadlinePhase = "start";
  #activeTimeout?: Timeout;
  #timer?: ReturnType<typeof setTimeout>;
  #expiresAt = 0;

  constructor(serverName: string, parentSignal?: AbortSignal, overallTimeoutMs?: number) {
    this.#serverName = serverName;
    const abortWithDelivery = (reason: unknown): void =>
      this.#controller.abort(this.#phase === "answer" ? withDelivery(reason, "unknown") : reason);
    this.#removeAbortListener = parentSignal && onAbort(parentSignal, () => abortWithDelivery(parentSignal.reason));
    if (overallTimeoutMs) this.#overallTimeout = { ms: overallTimeoutMs, setting: "--timeout" };
  }

  enterPhase(phase: DeadlinePhase, timeout: Timeout): void {
    this.#phase = phase;
    if (phase === "answer") this.hasSentRequest = true;
    if (this.#overallTimeout && this.#activeTimeout) return;
    this.#activeTimeout = this.#overallTimeout ?? timeout;
    this.#startTimer(this.#activeTimeout.ms);
  }

  /** Stops the timer until `work` settles, since time spent waiting for the user does not count. */
  async pauseDuring<T>(work: Promise<T>): Promise<T> {
    const remainingMs = this.#expiresAt - Date.now();
    clearTimeout(this.#timer);
    try {
      return await work;
    } finally {
      if (this.#activeTimeout) this.#startTimer(remainingMs);
    }
  }

  end(): void {
    clearTimeout(this.#timer);
    this.#activeTimeout = undefined;
    this.#removeAbortListener?.();
  }

  #startTimer(delayMs: number): void {
    clearTimeout(this.#timer);
    this.#expiresAt = Date.now() + delayMs;
    this.#timer = setTimeout(() => this.#abortWithTimeout(), Math.max(1, Math.min(delayMs, MAX_TIMER_MS)));
  }

  #abortWithTimeout(): void {
    const { ms = 0, setting } = this.#activeTimeout ?? {};
    const message = `server "${this.#serverName}" ${TIMEOUT_DESCRIPTIONS[this.#phase]} within ${formatDuration(ms)}`;
    const hint = `To wait longer, raise ${setting}${this.#overallTimeout ? "" : " or pass --timeout"}.`;
    const error =
      this.#phase === "answer"
        ? new AppError("timeout", message, `It was cancelled, but may have run. ${hint}`)
        : new AppError("unreachable", message, hint);
    this.#controller.abort(error);
  }
}
