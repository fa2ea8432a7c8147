import { printParseErrorCode, visit } from "jsonc-parser";

/** The position and kind of the first syntax error in `text`. The error of `JSON.parse` has no position. */
export function findJsonSyntaxError(text: string): string | undefined {
  let description: string | undefined;
  const onError = (code: number, _offset: number, _length: number, line: number, column: number): never => {
    const errorName = printParseErrorCode(code).replace(/\B[A-Z]/g, " $&");
    description = `line ${line + 1}, column ${column + 1}: ${errorName.toLowerCase()}`;
    throw new SyntaxError(description);
  };
  try {
    visit(text, { onError }, { disallowComments: true });
  } catch {
    // Parsing stops at the first error, or when the nesting overflows the stack.
  }
  return description;
}
