import type { Tool } from "../../lib/protocol/mcp.ts";
import { createExampleArguments } from "../../lib/schema/example.ts";
import {
  coerceArguments,
  collectBranches,
  collectTypes,
  getEnumValues,
  getItemBranches,
  getParameters,
  getRequiredNames,
  mergeKeywords,
} from "../../lib/schema/introspect.ts";
import { isObject, type JsonObject, toText } from "../../lib/util/json/values.ts";
import { escapeControls, getDisplayWidth, hardWrapText, toSingleLine } from "../../lib/util/text/display.ts";
import { quoteShellWord } from "../../lib/util/text/words.ts";
import type { RenderStyle } from "../ui/table.ts";
import { describeDecision, type ListedTool } from "./tool-table.ts";

/** The text for each constraint keyword. # is replaced with its value. */
const CONSTRAINT_TEMPLATES = {
  format: "#",
  minimum: "at least #",
  exclusiveMinimum: "above #",
  maximum: "at most #",
  exclusiveMaximum: "below #",
  multipleOf: "a multiple of #",
  minLength: "length at least #",
  maxLength: "length at most #",
  pattern: "matching #",
  minItems: "# or more items",
  maxItems: "# or fewer items",
};
const BOOLEAN_KEYWORD_LABELS = {
  readOnlyHint: "read-only",
  destructiveHint: "destructive",
  idempotentHint: "safe to repeat",
  uniqueItems: "no repeats",
  deprecated: "deprecated",
};
const MAX_INDENT_WIDTH = 40;

function listKeywordLabels(source: unknown): string[] {
  return Object.entries(BOOLEAN_KEYWORD_LABELS).flatMap(([key, words]) =>
    isObject(source) && source[key] === true ? words : [],
  );
}

function formatType(branches: JsonObject[], root: unknown, depth = 0): string {
  const choices = getEnumValues(branches);
  const types = collectTypes(branches.filter((branch) => getEnumValues([branch]).length === 0)).map((type) => {
    const items =
      type === "array" && depth < 3 ? formatType(getItemBranches(branches, root), root, depth + 1) : "value";
    return items === "value" ? type : `array of ${items.includes("|") ? `(${items})` : items}`;
  });
  return [...new Set([...choices.map(toText), ...types])].join("|") || "value";
}

function formatFieldSummary(branches: JsonObject[], required: boolean, root: unknown): string {
  const keywords = mergeKeywords(branches);
  const constraints = Object.entries(CONSTRAINT_TEMPLATES).flatMap(([key, words]) => {
    const value = keywords[key];
    // zod bounds every integer by MAX_SAFE_INTEGER, which is not worth printing.
    const isUninformative = typeof value === "boolean" || Math.abs(Number(toText(value))) === Number.MAX_SAFE_INTEGER;
    return value === undefined || value === null || isUninformative ? [] : words.replace("#", () => toText(value));
  });
  const labels = [formatType(branches, root).replaceAll("|", " | ")];
  if (required) labels.push("required");
  if (keywords.default !== undefined && keywords.default !== null)
    labels.push(`default ${JSON.stringify(keywords.default)}`);
  return [...labels, ...constraints, ...listKeywordLabels(keywords)].join(", ");
}

/** An object's fields, the required ones first. */
function listFields(schema: unknown, root: unknown): { key: string; branches: JsonObject[]; required: boolean }[] {
  const baseSchema = collectBranches(schema, root).find((branch) => branch.$ref === undefined);
  const required = getRequiredNames(baseSchema, root);
  return [...getParameters(schema, root)]
    .map(([key, branches]) => ({ key, branches, required: required.includes(key) }))
    .sort((a, b) => Number(b.required) - Number(a.required));
}

/** Renders the fields at every depth. A repeated object schema is expanded once, so a recursive schema terminates. */
function renderFields(root: unknown, { colorize, width = 80 }: RenderStyle): string[] {
  const keyByRenderedSchema = new Map<unknown, string>([[root, "the arguments"]]);

  function renderNestedObject(objectSchema: JsonObject, key: string, indent: string): string[] {
    const earlierKey = keyByRenderedSchema.get(objectSchema);
    if (earlierKey) return hardWrapText(`(the same fields as ${toSingleLine(earlierKey)})`, width, indent);
    keyByRenderedSchema.set(objectSchema, key);
    return renderObject({ properties: objectSchema.properties, required: objectSchema.required }, indent);
  }

  function renderObject(schema: unknown, indent: string): string[] {
    const childIndent = `${indent}    `.slice(0, MAX_INDENT_WIDTH);
    return listFields(schema, root).flatMap(({ key, branches, required }) => {
      const name = toSingleLine(key);
      const [heading = "", ...continuationLines] = hardWrapText(
        `${name}  ${toSingleLine(formatFieldSummary(branches, required, root))}`,
        width - childIndent.length,
      );
      const items = getItemBranches(branches, root);
      const { description } = mergeKeywords([...branches, ...items]);
      const objectSchemas = [...branches, ...items, ...getItemBranches(items, root)].filter((branch) =>
        isObject(branch.properties),
      );
      const separator = branches.some((branch) => branch.allOf) ? [] : [`${childIndent}${colorize("dim", "or:")}`];
      return [
        indent + colorize("bold", heading.slice(0, name.length)) + colorize("dim", heading.slice(name.length)),
        ...continuationLines.map((line) => childIndent + colorize("dim", line)),
        ...(description ? hardWrapText(toText(description).trim(), width, childIndent) : []),
        ...objectSchemas.flatMap((objectSchema, index) => [
          ...(index > 0 ? separator : []),
          ...renderNestedObject(objectSchema, key, childIndent),
        ]),
      ];
    });
  }

  return renderObject(root, "  ");
}

function renderUsage({ inputSchema: root }: Tool): string[] {
  return listFields(root, root).map(({ key, branches, required }) => {
    const types = collectTypes(branches);
    const isList = types.includes("array");
    const isNested =
      types.includes("object") ||
      collectTypes(getItemBranches(branches, root)).some((type) => type === "object" || type === "array");
    const type = formatType(branches, root);
    const scalar = type.length > 30 ? "value" : type;
    let syntax = isList ? `${key}=<item>...` : `${key}=<${scalar}>`;
    if (isNested) syntax = `${key}:=<json>`;
    return required ? syntax : `[${syntax}]`;
  });
}

/** Quotes `value` as JSON for a shell, on several lines if it exceeds `maxWidth`. */
function quoteJson(value: unknown, maxWidth: number): string {
  const compactJson = JSON.stringify(value);
  const lines = getDisplayWidth(compactJson) <= maxWidth ? [compactJson] : JSON.stringify(value, null, 1).split("\n");
  return quoteShellWord(lines.map(escapeControls).join("\n    "));
}

function formatExampleArguments({ inputSchema }: Tool, maxWidth: number): string[] {
  const args = createExampleArguments(inputSchema);
  if (!Object.keys(args).every((key) => /^\w[\w.-]*$/.test(key))) return [`--args ${quoteJson(args, maxWidth - 7)}`];
  return Object.entries(args).map(([key, value]) => {
    const text = toText(value);
    const isPlainText = /^[\w ./:@+-]+$/.test(text) && coerceArguments([{ key, text }], inputSchema)[key] === value;
    return isPlainText ? `${key}=${quoteShellWord(text)}` : `${key}:=${quoteJson(value, maxWidth - key.length - 2)}`;
  });
}

/** Wraps a command with backslash continuations, so that it can be pasted into a shell. */
function renderCommand(words: string[], width: number): string {
  const lines = [" "];
  for (const word of words) {
    const extendedLine = `${lines.at(-1)} ${word}`;
    if (lines.at(-1) === " " || getDisplayWidth(extendedLine) <= width - 2) lines[lines.length - 1] = extendedLine;
    else lines.push(`    ${word}`);
  }
  return lines.join(" \\\n");
}

/** Renders one tool's usage, fields and example. `target` is the command-line form of its server. */
export function renderToolHelp({ tool, decision }: ListedTool, target: string, style: RenderStyle): string[] {
  const { colorize, width = 80 } = style;
  const command = ["chatcli call", target, quoteShellWord(toSingleLine(tool.name))];
  const labels = listKeywordLabels(tool.annotations);
  const usage = hardWrapText(toSingleLine([...command, ...renderUsage(tool)].join(" ")), width - 7);
  const fields = renderFields(tool.inputSchema, style);
  return [
    colorize("bold", toSingleLine(tool.name)) + (labels.length > 0 ? colorize("dim", `  ${labels.join(", ")}`) : ""),
    ...(tool.description ? hardWrapText(toText(tool.description).trim(), width, "  ") : []),
    "",
    `Usage: ${usage.join("\n       ")}`,
    ...(fields.length > 0 ? ["", ...fields] : []),
    "",
    ...hardWrapText(`For models: ${toSingleLine(describeDecision(decision))}`, width),
    "",
    "Example:",
    renderCommand([...command, ...formatExampleArguments(tool, width - 8)], width),
  ];
}
