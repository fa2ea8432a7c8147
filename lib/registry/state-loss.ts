// Stores the reason for an instance's early end in `run/<keyId>.lost`, where it outlasts the daemon until the next call.

import { FileCache } from "../util/io/file-cache.ts";

const RECORD_TTL_MS = 7 * 24 * 3_600_000;
const MAX_RECORD_COUNT = 1000;

function openCache(home: string): FileCache {
  return new FileCache({
    home,
    directory: "run",
    suffix: ".lost",
    ttlMs: RECORD_TTL_MS,
    maxEntryCount: MAX_RECORD_COUNT,
  });
}

export function recordStateLoss(home: string, keyId: string, reason: string): void {
  openCache(home).write(keyId, reason);
}

/** Returns and deletes the reason that was recorded under `keyId`. */
export function consumeStateLoss(home: string, keyId: string): string | undefined {
  const cache = openCache(home);
  const reason = cache.read(keyId)?.text;
  if (reason !== undefined) cache.delete(keyId);
  return reason;
}

export function pruneStateLossRecords(home: string): void {
  openCache(home).prune();
}
