import { IS_DENO } from "../version.ts";

// Matches whole escape sequences first, so that their parameters are removed too; then other controls and bidi overrides.
const CONTROL_PATTERN =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: the pattern exists to match control characters
  /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)|[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu;

/** Removes everything that a terminal would interpret, except newlines and tabs. */
export function stripControls(text: string): string {
  return text.replace(CONTROL_PATTERN, "");
}

/** Replaces control and format characters with `\uXXXX`, for a user who must see the exact text. */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cf}\u2028\u2029]/gu,
    (char) => `\\u${char.codePointAt(0)?.toString(16).padStart(4, "0")}`,
  );
}

export function toSingleLine(text: string): string {
  return stripControls(text).replace(/\s+/g, " ").trim();
}

// Both libraries take milliseconds to load, so they are required only for text that needs them. The bundler resolves
// only a literal `require` call, which Deno does not define.
function requireOnDeno(name: string): ReturnType<NodeJS.Require> {
  return process.getBuiltinModule("node:module").createRequire(import.meta.url)(name);
}

function loadStringWidth(): typeof import("string-width") {
  return IS_DENO ? requireOnDeno("string-width") : require("string-width");
}

function loadWrapAnsi(): typeof import("wrap-ansi") {
  return IS_DENO ? requireOnDeno("wrap-ansi") : require("wrap-ansi");
}

function isAscii(text: string): boolean {
  return Buffer.byteLength(text) === text.length;
}

/** The number of terminal columns that `text` occupies. */
export function getDisplayWidth(text: string): number {
  return isAscii(text) ? text.length : loadStringWidth().default(text);
}

/** Bounds the work and the result for text that is made of zero-width characters. */
const MAX_CODE_UNITS_PER_COLUMN = 16;

/** Truncates `text` to `maxWidth` columns, ending it with an ellipsis. No grapheme cluster is split. */
export function truncateToWidth(text: string, maxWidth: number): string {
  if (maxWidth === Infinity) return text;
  const prefix = text.slice(0, maxWidth * MAX_CODE_UNITS_PER_COLUMN);
  if (prefix.length === text.length && getDisplayWidth(text) <= maxWidth) return text;
  if (isAscii(text.slice(0, maxWidth))) return `${text.slice(0, maxWidth - 1)}…`;
  let truncated = "";
  let width = "…".length;
  for (const { segment } of new Intl.Segmenter().segment(prefix.toWellFormed())) {
    width += getDisplayWidth(segment);
    if (width > maxWidth) break;
    truncated += segment;
  }
  return `${truncated}…`;
}

function wrapLines(text: string, maxWidth: number, indent: string, hard: boolean): string[] {
  const lines = stripControls(text)
    .split("\n")
    .flatMap((line) => {
      if (maxWidth === Infinity || getDisplayWidth(indent + line) <= maxWidth) return indent + line;
      // Continuation lines repeat the line's own indentation, up to a quarter of the width.
      const prefix = indent + " ".repeat(Math.min(line.length - line.trimStart().length, maxWidth / 4));
      const wrapped = loadWrapAnsi().default(line, Math.max(1, maxWidth - prefix.length), { hard });
      return wrapped.split("\n").map((part) => prefix + part);
    });
  return lines.map((line) => line.trimEnd());
}

/** Wraps `text` at spaces to `maxWidth` columns, `indent` included. A longer word, such as a URL, stays whole. */
export function wrapText(text: string, maxWidth: number, indent = ""): string[] {
  return wrapLines(text, maxWidth, indent, false);
}

/** As `wrapText`, but also splits a word that exceeds `maxWidth`, such as a sentence in Chinese. */
export function hardWrapText(text: string, maxWidth: number, indent = ""): string[] {
  return wrapLines(text.replaceAll("\t", "  "), maxWidth, indent, true);
}

export type Color = "red" | "green" | "yellow" | "dim" | "bold";
export type Colorizer = (color: Color | undefined, text: string) => string;

const SGR_CODES: Record<Color, number> = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 };

export function createColorizer(isEnabled: boolean): Colorizer {
  return (color, text) => (isEnabled && color && text ? `\x1b[${SGR_CODES[color]}m${text}\x1b[0m` : text);
}
