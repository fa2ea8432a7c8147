/** Delays that double from `initialDelayMs` to `maxDelayMs`, and restart after `resetAfterMs` without a delay. */
export class Backoff {
  readonly #initialDelayMs: number;
  readonly #maxDelayMs: number;
  readonly #resetAfterMs: number;
  #attemptCount = 0;
  #delayEndsAt = 0;

  constructor(initialDelayMs: number, maxDelayMs = 30_000, resetAfterMs = Infinity) {
    this.#initialDelayMs = initialDelayMs;
    this.#maxDelayMs = maxDelayMs;
    this.#resetAfterMs = resetAfterMs;
  }

  /** Includes jitter, so that clients that failed together do not retry together. */
  getNextDelayMs(): number {
    const now = Date.now();
    if (now - this.#delayEndsAt > this.#resetAfterMs) this.reset();
    const delayMs =
      Math.min(this.#maxDelayMs, this.#initialDelayMs * 2 ** this.#attemptCount++) * (0.5 + Math.random() / 2);
    this.#delayEndsAt = now + delayMs;
    return delayMs;
  }

  reset(): void {
    this.#attemptCount = 0;
  }
}
