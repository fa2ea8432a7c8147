import { toAppError } from "../errors.ts";
import type { HealthRegistry } from "../health.ts";
import { Backoff } from "./backoff.ts";

export interface BackgroundTaskOptions {
  health: HealthRegistry;
  /** The name under which a failure is logged. */
  source: string;
  /** The effect of a persistent failure on the user. It is the prefix of the health problem's message. */
  consequence: string;
  /** Does a bounded amount of work, and returns the time at which to run again: 0 for at once, Infinity for never. */
  step(): number;
}

/** A failure that ends within this time, such as a lock that another program holds briefly, is not reported. */
const FAILURE_GRACE_MS = 500;
/** Timers do not follow the wall clock, which can jump, so a long wait is checked at this interval. */
const MAX_SLEEP_MS = 60_000;

/** Runs `step` when asked to, at the time that it returns, and with backoff after it throws. */
export class BackgroundTask {
  readonly #options: BackgroundTaskOptions;
  readonly #backoff = new Backoff(10, 1000);
  #immediate?: ReturnType<typeof setImmediate>;
  #timer?: ReturnType<typeof setTimeout>;
  #failingSince?: number;
  #isStopped = false;

  constructor(options: BackgroundTaskOptions) {
    this.#options = options;
  }

  /** Whether another step will run without waiting. */
  get isScheduled(): boolean {
    return this.#immediate !== undefined;
  }

  /** Runs a step once pending I/O has been handled. */
  schedule(): void {
    if (!this.#isStopped) this.#immediate ??= setImmediate(() => this.runNow());
  }

  runNow(): void {
    if (this.#isStopped) return;
    this.#cancelTimers();
    const delayMs = this.#runStep();
    if (delayMs <= 0) this.schedule();
    else if (delayMs < Infinity) this.#timer = setTimeout(() => this.runNow(), Math.min(delayMs, MAX_SLEEP_MS));
  }

  /** Returns the delay before the next step. */
  #runStep(): number {
    const { health, source, consequence, step } = this.#options;
    try {
      const nextTime = step();
      this.#failingSince = undefined;
      this.#backoff.reset();
      health.clearIssue(consequence);
      return nextTime - Date.now();
    } catch (error) {
      this.#failingSince ??= Date.now();
      const { message, hint } = toAppError(error);
      if (Date.now() - this.#failingSince > FAILURE_GRACE_MS)
        health.reportIssue(consequence, { severity: "problem", source, message: `${consequence}: ${message}`, hint });
      return this.#backoff.getNextDelayMs();
    }
  }

  #cancelTimers(): void {
    clearImmediate(this.#immediate);
    clearTimeout(this.#timer);
    this.#immediate = undefined;
  }

  stop(): void {
    this.#isStopped = true;
    this.#cancelTimers();
  }
}
