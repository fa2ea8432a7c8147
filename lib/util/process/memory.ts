import { IS_DENO } from "../version.ts";

const GC_THRESHOLD_BYTES = 16 * 1024 * 1024;

let garbageBytes = 0;

/**
 * Reports a discarded chunk of a large message, and forces a collection at `GC_THRESHOLD_BYTES`. By default Bun lets
 * garbage grow to the size of the live heap, which doubles peak memory. Deno has no API to force a collection.
 */
export function reportGarbage(bytes: number): void {
  garbageBytes += bytes;
  if (garbageBytes < GC_THRESHOLD_BYTES || IS_DENO) return;
  garbageBytes = 0;
  Bun.gc(true);
}
