import type { FileSnapshot } from "./file/snapshot.ts";

const DEBOUNCE_MS = 400;
const POLL_INTERVAL_MS = 200;

/**
 * Calls `reload` when the files of the snapshot have changed, and then stayed the same for `DEBOUNCE_MS`. It polls,
 * because a new file or directory, a retargeted symlink and a change on a network file system emit no event.
 */
export function watchConfigFiles(getSnapshot: () => FileSnapshot, reload: () => void): Disposable {
  let change: { signature: string; detectedAt: number } | undefined;
  const timer = setInterval(() => {
    if (!change && getSnapshot().isCurrent) return;
    const signature = getSnapshot().readSignature();
    if (signature !== change?.signature) change = { signature, detectedAt: performance.now() };
    if (performance.now() - change.detectedAt < DEBOUNCE_MS) return;
    change = undefined;
    reload();
  }, POLL_INTERVAL_MS);
  return { [Symbol.dispose]: () => clearInterval(timer) };
}
