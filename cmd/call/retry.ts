import { sleepUntilAborted } from "../../lib/util/async/abort.ts";
import { Backoff } from "../../lib/util/async/backoff.ts";
import { canResend, getErrorMessage, withDelivery } from "../../lib/util/errors.ts";
import { formatDuration } from "../../lib/util/text/duration.ts";

const INITIAL_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 10_000;
/** No attempt starts with less of `--timeout` left: it would risk an unknown outcome, with little chance of a result. */
const MIN_ATTEMPT_MS = 100;

export interface RetryOptions {
  maxRetryCount: number;
  /** `--timeout`, which covers all attempts and the delays between them. */
  timeoutMs?: number;
  signal: AbortSignal;
  warn?(message: string): void;
}

/** Runs `attempt` with the remaining timeout, and repeats it with backoff while its error satisfies `canResend`. */
export async function retryUnsent<Result>(
  attempt: (timeoutMs?: number) => Promise<Result>,
  { maxRetryCount, timeoutMs, signal, warn }: RetryOptions,
): Promise<Result> {
  const deadline = Date.now() + (timeoutMs ?? Infinity);
  const backoff = new Backoff(INITIAL_BACKOFF_MS, MAX_BACKOFF_MS);
  for (let retryCount = 0, remainingMs = timeoutMs; ; retryCount++) {
    try {
      return await attempt(remainingMs);
    } catch (error) {
      const delayMs = backoff.getNextDelayMs();
      const hasTime = Date.now() + delayMs + MIN_ATTEMPT_MS <= deadline;
      if (retryCount >= maxRetryCount || !hasTime || !canResend(error)) throw error;
      const [reason] = getErrorMessage(error).split("\n");
      warn?.(`${reason}; retry ${retryCount + 1} of ${maxRetryCount} in ${formatDuration(delayMs)}`);
      await sleepUntilAborted(delayMs, signal);
    }
    if (signal.aborted) throw withDelivery(signal.reason, "not-sent");
    if (timeoutMs) remainingMs = Math.max(1, deadline - Date.now());
  }
}
