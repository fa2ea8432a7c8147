import { IS_DENO } from "../version.ts";

/** The first 128 bits of the SHA-256 of `text`, in hexadecimal. */
export function computeDigest(text: string): string {
  // Loading `node:crypto` takes over a millisecond on Bun.
  const digest = IS_DENO
    ? process.getBuiltinModule("node:crypto").hash("sha256", text)
    : Bun.CryptoHasher.hash("sha256", text, "hex");
  return digest.slice(0, 32);
}
