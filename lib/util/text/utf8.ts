import { isUtf8 } from "node:buffer";

const decoder = new TextDecoder();

/** Decodes `bytes` and removes a byte order mark. Returns undefined for invalid UTF-8, instead of U+FFFD. */
export function decodeUtf8(bytes: Uint8Array): string | undefined {
  return isUtf8(bytes) ? decoder.decode(bytes) : undefined;
}
