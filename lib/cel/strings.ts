// CEL's string functions and extensions, which index code points.
import { STEP_COSTS, type StepBudget } from "./budget.ts";
import { defineFunction, defineMethod, type Overload } from "./overload.ts";

/** The characters that `strings.quote` escapes. The backslash comes first, since the other escapes add one. */
const ESCAPED_CHARACTERS = '\\"\0\x07\b\t\n\v\f\r';
const ESCAPE_LETTERS = '\\"0abtnvfr';

/** Returns the UTF-16 offset of the code point after the one at `offset`. */
function getNextOffset(text: string, offset: number): number {
  return offset + ((text.codePointAt(offset) ?? 0) > 0xffff ? 2 : 1);
}

export function countCodePoints(text: string, endOffset = text.length): bigint {
  let count = 0;
  for (let offset = 0; offset < endOffset; offset = getNextOffset(text, offset)) count++;
  return BigInt(count);
}

/** Converts a code point `index` to a UTF-16 offset. Throws unless `index` is from 0 to the size of `text`. */
function getOffset(text: string, index: bigint): number {
  let offset = 0;
  for (let remaining = Number(index); remaining > 0 && offset <= text.length; remaining--)
    offset = getNextOffset(text, offset);
  if (index < 0n || offset > text.length) throw new Error(`string index ${index} is out of range`);
  return offset;
}

function getCharacterAt([text, index]: [string, bigint]): string {
  const offset = getOffset(text, index);
  return text.slice(offset, getNextOffset(text, offset));
}

function findFirstIndex([text, search, start = 0n]: [string, string, bigint?]): bigint {
  const offset = text.indexOf(search, getOffset(text, start));
  return offset < 0 ? -1n : countCodePoints(text, offset);
}

function findLastIndex([text, search, start]: [string, string, bigint?]): bigint {
  const offset = text.lastIndexOf(search, start === undefined ? undefined : getOffset(text, start));
  return offset < 0 ? -1n : countCodePoints(text, offset);
}

function getSubstring([text, start, end]: [string, bigint, bigint?]): string {
  if (end !== undefined && start > end) throw new Error(`substring start ${start} is after its end ${end}`);
  return text.slice(getOffset(text, start), end === undefined ? undefined : getOffset(text, end));
}

/** Keeps at most `limit` of `parts`, with the remainder joined into the last. A negative `limit` keeps all. */
function limitParts(parts: string[], separator: string, limit: number): string[] {
  if (limit < 0 || parts.length <= limit) return parts;
  return limit === 0 ? [] : [...parts.slice(0, limit - 1), parts.slice(limit - 1).join(separator)];
}

function splitText([text, separator, limit = -1n]: [string, string, bigint?]): string[] {
  return limitParts(separator ? text.split(separator) : [...text], separator, Number(limit));
}

function replaceText([text, search, replacement, limit = -1n]: [string, string, string, bigint?]): string {
  const parts = search ? text.split(search) : ["", ...text, ""];
  return limitParts(parts, search, limit < 0n ? -1 : Number(limit) + 1).join(replacement);
}

function joinTexts([items, separator = ""]: [unknown[], string?], budget: StepBudget): string {
  for (const item of items) {
    if (typeof item !== "string") throw new Error("join takes a list of only strings");
    budget.consume(STEP_COSTS.call + item.length * STEP_COSTS.scannedCharacter);
  }
  return items.join(separator);
}

/** JavaScript's `trim` differs from Unicode's white space in U+0085 and U+FEFF. */
function trimText([text]: [string]): string {
  // The lookbehind keeps the search for trailing white space linear.
  return text.replace(/^\p{White_Space}+|(?<!\p{White_Space})\p{White_Space}+$/gu, "");
}

function quoteText([text]: [string]): string {
  let escapedText = text;
  for (const [index, character] of [...ESCAPED_CHARACTERS].entries())
    escapedText = escapedText.replaceAll(character, `\\${ESCAPE_LETTERS[index]}`);
  return `"${escapedText}"`;
}

export const STRING_FUNCTIONS: Overload[] = [
  defineMethod("contains", ["string", "string"], ([text, search]) => text.includes(search)),
  defineMethod("startsWith", ["string", "string"], ([text, prefix]) => text.startsWith(prefix)),
  defineMethod("endsWith", ["string", "string"], ([text, suffix]) => text.endsWith(suffix)),
  defineMethod("charAt", ["string", "int"], getCharacterAt),
  defineMethod("indexOf", ["string", "string"], findFirstIndex),
  defineMethod("indexOf", ["string", "string", "int"], findFirstIndex),
  defineMethod("lastIndexOf", ["string", "string"], findLastIndex),
  defineMethod("lastIndexOf", ["string", "string", "int"], findLastIndex),
  defineMethod("substring", ["string", "int"], getSubstring),
  defineMethod("substring", ["string", "int", "int"], getSubstring),
  defineMethod("split", ["string", "string"], splitText),
  defineMethod("split", ["string", "string", "int"], splitText),
  defineMethod("replace", ["string", "string", "string"], replaceText),
  defineMethod("replace", ["string", "string", "string", "int"], replaceText),
  defineMethod("join", ["list"], joinTexts),
  defineMethod("join", ["list", "string"], joinTexts),
  defineMethod("trim", ["string"], trimText),
  defineMethod("reverse", ["string"], ([text]) => [...text].reverse().join("")),
  defineMethod("lowerAscii", ["string"], ([text]) => text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())),
  defineMethod("upperAscii", ["string"], ([text]) => text.replace(/[a-z]+/g, (letters) => letters.toUpperCase())),
  defineFunction("strings.quote", ["string"], quoteText),
];
