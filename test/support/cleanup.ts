import { afterAll, beforeAll } from "bun:test";

const FIXTURE_TIMEOUT_MS = 60_000;
const pendingCleanups = [];

/** Registers `cleanup` to run when the current test ends. Cleanups run in reverse order of registration. */
export function registerCleanup(cleanup) {
  pendingCleanups.push(cleanup);
}

/** Runs and removes every function in `cleanups`, and then throws the first error. */
export async function runCleanups(cleanups = pendingCleanups) {
  const errors = [];
  while (cleanups.length > 0) await Promise.try(cleanups.pop()).catch((error) => errors.push(error));
  if (errors.length > 0) throw errors[0];
}

/**
 * Runs `createFixture` once for all tests of the enclosing `describe` block or file, and returns a getter for its
 * result. Environments and servers that it creates are cleaned up after the last test. Each test must pass alone and
 * in any order.
 */
export function shareFixture(createFixture) {
  let fixture = null;
  let cleanups = [];
  beforeAll(async () => {
    try {
      fixture = await createFixture();
    } finally {
      cleanups = pendingCleanups.splice(0);
    }
  }, FIXTURE_TIMEOUT_MS);
  afterAll(() => runCleanups(cleanups), FIXTURE_TIMEOUT_MS);
  return () => fixture;
}
