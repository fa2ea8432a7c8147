import type { Node } from "jsonc-parser";
import { type ChannelMessage, getMessageData } from "../../channels/message.ts";
import type { ListItemReader } from "../../config/file/list-item-reader.ts";
import { getValueAtPath, listJsonStrings, mapJsonStrings, toText, tryParseJson } from "../../util/json/values.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";

export const DEFAULT_PROMPT = "Investigate this {{server}}/{{channel}} event: {{content}}";

const JSON_VARIABLES = ["data", "metadata"];
const VARIABLE_READERS: Record<string, (message: ChannelMessage) => unknown> = {
  content: (message) => message.content,
  channel: (message) => message.channel,
  server: (message) => message.serverName,
  seq: (message) => message.seq,
  timestamp: (message) => new Date(getMessageTime(message)).toISOString().replace(/\.\d+Z$/, "Z"),
  data: getMessageData,
  metadata: (message) => message.metadata,
};
const VARIABLES = Object.keys(VARIABLE_READERS);

const QUOTED_KEY = String.raw`'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`;
/** One step of a field expression: `.key`, `[0]` or `['key']`. */
const SELECTOR = String.raw`\.[^.[\]{}\s]+|\[\s*(?:\d+|${QUOTED_KEY})\s*\]`;
const SELECTOR_PATTERN = new RegExp(SELECTOR, "g");
const FIELD_PATTERN = new RegExp(String.raw`^(\w+)((?:${SELECTOR})*)$`);
/** The first alternative allows braces in a quoted key. The second matches expressions that cannot be parsed. */
const PLACEHOLDER_PATTERN = new RegExp(String.raw`\{\{(\s*\w+(?:${SELECTOR})*\s*|[^{}]+)\}\}`, "g");
const SINGLE_PLACEHOLDER_PATTERN = new RegExp(`^${PLACEHOLDER_PATTERN.source}$`);
const UNCLOSED_PLACEHOLDER_PATTERN = new RegExp(String.raw`\{\{\s*(?:${VARIABLES.join("|")})\b[^\s}]*`);

interface FieldPath {
  variable: string;
  keys: string[];
}

/** Parsed expressions. They come from rules files, never from messages, so the cache needs no eviction. */
const fieldPathCache = new Map<string, FieldPath | undefined>();

/** The key that `selector` names, or undefined if a quoted key has an invalid escape sequence. */
function parseSelector(selector: string): string | undefined {
  if (selector.startsWith(".")) return selector.slice(1);
  const index = selector.slice(1, -1).trim();
  if (/^\d/.test(index)) return String(Number(index));
  const jsonEscapes: Record<string, string> = { "\\'": "'", '"': '\\"' };
  const escaped = index.slice(1, -1).replace(/\\.|"/g, (sequence) => jsonEscapes[sequence] ?? sequence);
  return tryParseJson(`"${escaped}"`) as string | undefined;
}

function parseFieldExpression(expression: string): FieldPath | undefined {
  const [, variable = "", selectors = ""] = FIELD_PATTERN.exec(expression) ?? [];
  if (!(selectors ? JSON_VARIABLES : VARIABLES).includes(variable)) return undefined;
  const keys = (selectors.match(SELECTOR_PATTERN) ?? []).map(parseSelector);
  return keys.every((key) => key !== undefined) ? { variable, keys } : undefined;
}

function getFieldPath(expression: string): FieldPath | undefined {
  return fieldPathCache.getOrInsertComputed(expression, parseFieldExpression);
}

/** The expression inside each `{{…}}` of `template`, valid or not. */
export function listPlaceholders(template: string): string[] {
  return Array.from(template.matchAll(PLACEHOLDER_PATTERN), ([, expression = ""]) => expression.trim());
}

/** Whether `expression` names a field of a message, as `content` and `data.labels['a/b']` do. */
export function isMessageField(expression: string): boolean {
  return getFieldPath(expression) !== undefined;
}

/** `message.timestamp` in milliseconds since the epoch, or 0 if it is invalid. */
export function getMessageTime({ timestamp }: ChannelMessage): number {
  return Date.parse(timestamp) || 0;
}

/** The value of `expression`, such as `data.labels.pod`, or undefined if `message` has no such field. */
export function getMessageField(expression: string, message: ChannelMessage): unknown {
  const path = getFieldPath(expression);
  return path && getValueAtPath(VARIABLE_READERS[path.variable]?.(message), path.keys);
}

/**
 * Expands `template` in one pass, so braces in a message stay text. A missing field is empty, and an invalid
 * expression stays literal. `encode` is applied to each inserted value.
 */
export function renderTemplate(template: string, message: ChannelMessage, encode?: (text: string) => string): string {
  return template.replace(PLACEHOLDER_PATTERN, (placeholder, padded: string) => {
    const expression = padded.trim();
    if (!isMessageField(expression)) return placeholder;
    const text = toText(getMessageField(expression, message));
    return encode ? encode(text) : text;
  });
}

/** The field that `template` names, if `template` is exactly one placeholder. */
function getSingleField(template: string): string | undefined {
  const expression = SINGLE_PLACEHOLDER_PATTERN.exec(template)?.[1]?.trim();
  return expression && isMessageField(expression) ? expression : undefined;
}

/** Expands every string in a JSON value. A string that is exactly one placeholder becomes its value, or null. */
export function renderJsonTemplate(template: unknown, message: ChannelMessage): unknown {
  return mapJsonStrings(template, (text) => {
    const field = getSingleField(text);
    if (!field) return renderTemplate(text, message);
    return getMessageField(field, message) ?? null;
  });
}

/** The fields that the strings in the JSON value `template` name, and that `message` lacks. */
export function listMissingFields(template: unknown, message: ChannelMessage): string[] {
  const fields = listJsonStrings(template).flatMap(listPlaceholders).filter(isMessageField);
  return [...new Set(fields)].filter((field) => getMessageField(field, message) === undefined);
}

/** The first field inside a longer string of the JSON value `template` that is missing, null or empty in `message`. */
export function findEmptyInterpolation(template: unknown, message: ChannelMessage): string | undefined {
  return listJsonStrings(template)
    .filter((text) => !getSingleField(text))
    .flatMap(listPlaceholders)
    .find((field) => isMessageField(field) && (getMessageField(field, message) ?? "") === "");
}

function checkTemplate(reader: ListItemReader, node: Node, template: string): void {
  const syntaxHint = "It stays as it is. Write a field like {{data.a.b}}, {{data.a[0]}} or {{data['a b']}}.";
  for (const expression of new Set(listPlaceholders(template))) {
    if (isMessageField(expression)) continue;
    if (/^(meta)?data\b|\s/.test(expression)) {
      reader.addWarning(node, `cannot parse {{${expression}}}`, syntaxHint);
      continue;
    }
    const hint = `${formatSuggestion(expression, VARIABLES)}The variables are ${VARIABLES.join(", ")}.`;
    reader.addWarning(node, `unknown variable {{${expression}}}`, hint);
  }
  const unclosed = UNCLOSED_PLACEHOLDER_PATTERN.exec(template.replace(PLACEHOLDER_PATTERN, " "))?.[0];
  if (unclosed) reader.addWarning(node, `cannot parse ${unclosed}: it has no closing }}`, syntaxHint);
}

/** Warns of each placeholder in `node` and its descendants that would stay literal. */
export function checkTemplates(reader: ListItemReader, node: Node | undefined): void {
  if (typeof node?.value === "string") checkTemplate(reader, node, node.value);
  for (const child of node?.children ?? []) checkTemplates(reader, child);
}
