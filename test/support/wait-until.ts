const DEFAULT_TIMEOUT_MS = Number(process.env.CHATCLI_TEST_TIMEOUT_MS ?? 20_000);
const MIN_POLL_INTERVAL_MS = 10;
const MAX_POLL_INTERVAL_MS = 100;

/**
 * Polls `predicate` until it returns a truthy value without throwing, and returns that value. The interval grows with
 * the elapsed time, because many predicates spawn a process.
 */
export async function waitUntil(predicate, timeoutMs = DEFAULT_TIMEOUT_MS) {
  let lastError = new Error(`predicate was not true within ${timeoutMs} ms: ${predicate}`);
  const startTime = Date.now();
  while (Date.now() - startTime < timeoutMs) {
    try {
      const value = await predicate();
      if (value) return value;
    } catch (error) {
      lastError = error;
    }
    await Bun.sleep(Math.min(MIN_POLL_INTERVAL_MS + (Date.now() - startTime) / 10, MAX_POLL_INTERVAL_MS));
  }
  throw lastError;
}
