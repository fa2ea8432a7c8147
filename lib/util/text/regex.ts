import { RE2JS } from "re2js";

/**
 * Compiles an unanchored RE2 expression, whose matching takes linear time. Throws Go's error messages.
 * The expression and the text are normalized to NFC.
 */
export function compileRegex(source: string): (text: string) => boolean {
  const regex = RE2JS.compile(source.normalize());
  return (text) => regex.test(text.normalize());
}
