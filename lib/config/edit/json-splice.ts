// Edits of JSON text that change only their own span. jsonc-parser's `modify` is not used: it drops the comments
// beside a removed item and reformats its neighbours.
import { createScanner, type Node } from "jsonc-parser";

/** A new member of an object, or without a key, of an array. */
interface JsonMember {
  key?: string;
  value: unknown;
}

function getEndOffset({ offset, length }: Node): number {
  return offset + length;
}

function spliceText(text: string, from: number, to: number, insert = ""): string {
  return text.slice(0, from) + insert + text.slice(to);
}

function getLineStart(text: string, offset: number): number {
  return text.lastIndexOf("\n", offset - 1) + 1;
}

function getIndent(text: string, offset: number): string {
  return /^[ \t]*/.exec(text.slice(getLineStart(text, offset), offset))?.[0] ?? "";
}

/** The offset of the comma that follows a node, past any comments. */
function findFollowingComma(text: string, node: Node): number | undefined {
  const scanner = createScanner(text, true);
  scanner.setPosition(getEndOffset(node));
  scanner.scan();
  return text[scanner.getTokenOffset()] === "," ? scanner.getTokenOffset() : undefined;
}

/** The file's line ending and indentation unit. */
function detectStyle(text: string): { newline: string; indentUnit: string } {
  return { newline: /\r\n?|\n/.exec(text)?.[0] ?? "\n", indentUnit: /^[ \t]+(?=["{])/m.exec(text)?.[0] ?? "  " };
}

/** Formats `value` with `linePrefix` before each line. An array, such as `args`, stays on one line. */
function formatValue(value: unknown, linePrefix: string, indentUnit: string): string {
  if (Array.isArray(value)) return `[${value.map((item) => JSON.stringify(item)).join(", ")}]`;
  const compactJson = JSON.stringify(value);
  if (!compactJson.startsWith('{"')) return compactJson;
  const members = Object.entries(value as object).filter(([, item]) => item !== undefined);
  const lines = members.map(
    ([key, item]) =>
      `${linePrefix}${indentUnit}${JSON.stringify(key)}: ${formatValue(item, linePrefix + indentUnit, indentUnit)}`,
  );
  return `{${lines.join(",")}${linePrefix}}`;
}

export function replaceValue(text: string, node: Node, value: unknown): string {
  const { newline, indentUnit } = detectStyle(text);
  const json = formatValue(value, newline + getIndent(text, node.offset), indentUnit);
  return spliceText(text, node.offset, getEndOffset(node), json);
}

/** Adds members at the end of an object or array, formatted like the existing ones. */
export function appendMembers(text: string, container: Node, members: JsonMember[]): string {
  if (members.length === 0) return text;
  const { newline, indentUnit } = detectStyle(text);
  const last = container.children?.at(-1);
  const closeOffset = getEndOffset(container) - 1;
  const containerIndent = getIndent(text, container.offset);
  const spansLines = /[\r\n]/.test(text.slice(container.offset, closeOffset));
  const isInline = last !== undefined && !spansLines;
  const lastIndent = last ? getIndent(text, last.offset) : containerIndent;
  const memberIndent = lastIndent === containerIndent ? containerIndent + indentUnit : lastIndent;
  const linePrefix = isInline ? " " : newline + memberIndent;
  const items = members.map(
    ({ key, value }) =>
      `${linePrefix}${key === undefined ? "" : `${JSON.stringify(key)}: `}${formatValue(value, linePrefix, isInline ? "" : indentUnit)}`,
  );
  const hasTrailingComma = last && findFollowingComma(text, last) !== undefined;
  // Spaces at the end of a line may be part of a comment, so they stay on it.
  const contentEnd = text.slice(0, closeOffset).trimEnd().length;
  const insertOffset = contentEnd + Math.max(0, text.slice(contentEnd, closeOffset).search(/[\r\n]/));
  const closingBreak = last || spansLines ? "" : newline + containerIndent;
  const ending = hasTrailingComma ? "," : closingBreak;
  const added = spliceText(text, insertOffset, insertOffset, items.join(",") + ending);
  return last && !hasTrailingComma ? spliceText(added, getEndOffset(last), getEndOffset(last), ",") : added;
}

/** Removes a property or an array's item with one comma, and its line if nothing else is on it. */
export function removeMember(text: string, member: Node): string {
  const siblings = member.parent?.children ?? [];
  const previous = siblings[siblings.indexOf(member) - 1];
  const ownComma = findFollowingComma(text, member);
  const rest = ownComma === undefined ? text : spliceText(text, ownComma, ownComma + 1);
  const start = getLineStart(rest, member.offset);
  const blankAfter = /^[ \t]*\r?\n/.exec(rest.slice(getEndOffset(member)))?.[0];
  const removed =
    blankAfter && rest.slice(start, member.offset).trim() === ""
      ? spliceText(rest, start, getEndOffset(member) + blankAfter.length)
      : spliceText(rest, member.offset, getEndOffset(member));
  const previousComma = ownComma === undefined && previous ? findFollowingComma(text, previous) : undefined;
  return previousComma === undefined ? removed : spliceText(removed, previousComma, previousComma + 1);
}
