import { fs } from "../../lib/util/io/builtin-fs.ts";
import { IS_DENO } from "../../lib/util/version.ts";

/** Deno forwards a signal to its listeners asynchronously, over several turns of the event loop. */
const DENO_SIGNAL_DELAY_MS = 10;
/** Deno also performs a signal's default action asynchronously, and an earlier exit would prevent it. */
const TERMINATION_TIMEOUT_MS = 1000;

/** Listeners run only when the event loop polls, and one `setImmediate` may complete before the next poll. */
export function waitForPendingSignals(): Promise<void> {
  if (IS_DENO) return new Promise((resolve) => setTimeout(resolve, DENO_SIGNAL_DELAY_MS));
  return new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
}

function hasControllingTerminal(): boolean {
  try {
    fs.closeSync(fs.openSync("/dev/tty", "r"));
    return true;
  } catch {
    return false;
  }
}

/**
 * Records SIGINT, and returns a function to await just before the exit, which then terminates the process by that
 * signal. A shell stops its script only if the child died of SIGINT, and not for exit code 130. Without a controlling
 * terminal the signal came from a program, which gets the exit code instead.
 */
export function trackSigint(): () => Promise<void> {
  let wasReceived = false;
  process.on("SIGINT", () => {
    wasReceived = true;
  });
  return async () => {
    if (!hasControllingTerminal()) return;
    await waitForPendingSignals();
    // Restores the default action, so that a later signal is not lost.
    process.removeAllListeners("SIGINT");
    if (!wasReceived) return;
    process.kill(process.pid, "SIGINT");
    await new Promise((resolve) => setTimeout(resolve, TERMINATION_TIMEOUT_MS));
  };
}
