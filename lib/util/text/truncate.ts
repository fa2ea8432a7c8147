function isLowSurrogate(text: string, index: number): boolean {
  return (text.charCodeAt(index) & 0xfc00) === 0xdc00;
}

/**
 * Returns `text` if it has at most `maxLength` UTF-16 code units, and otherwise its start followed by `marker`. The
 * truncated text is well-formed, since a surrogate pair is never split.
 */
export function truncateText(text: string, maxLength: number, marker = ""): string {
  if (text.length <= maxLength) return text;
  const end = maxLength > 0 && isLowSurrogate(text, maxLength) ? maxLength - 1 : maxLength;
  // Copied through a buffer, because a slice would retain all of `text` in memory.
  return Buffer.from(text.slice(0, end)).toString() + marker;
}

/** Returns at most the last `maxLength` UTF-16 code units of `text`, without splitting a surrogate pair. */
export function getTextTail(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const start = text.length - maxLength;
  return text.slice(isLowSurrogate(text, start) ? start + 1 : start);
}
