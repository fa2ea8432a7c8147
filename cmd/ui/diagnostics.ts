import type { Diagnostic, JsonDocument } from "../../lib/config/file/document.ts";
import { escapeControls } from "../../lib/util/text/display.ts";
import type { RenderStyle } from "./table.ts";

/** The number of characters shown on each side of the caret. */
const CONTEXT_LENGTH = 60;

/** Renders a diagnostic as a compiler does: position, message, the source line with a caret, and the hint. */
export function renderDiagnostic(diagnostic: Diagnostic, document: JsonDocument, { colorize }: RenderStyle): string[] {
  const { severity, file, line, column, message, hint, details = [] } = diagnostic;
  const color = severity === "error" ? "red" : "yellow";
  const source = document.getLine(line);
  const getExcerpt = (from: number, to: number): string =>
    escapeControls(source.slice(Math.max(0, from), to).replaceAll("\t", "  "));
  const before = (column > CONTEXT_LENGTH + 1 ? "…" : "") + getExcerpt(column - 1 - CONTEXT_LENGTH, column - 1);
  const after =
    getExcerpt(column - 1, column - 1 + CONTEXT_LENGTH) + (source.length > column - 1 + CONTEXT_LENGTH ? "…" : "");
  const gutter = " ".repeat(String(line).length);
  const excerpt = [
    `  ${colorize("dim", `${line} |`)} ${before}${after}`,
    `  ${colorize("dim", `${gutter} |`)} ${" ".repeat(before.length)}${colorize(color, "^")}`,
  ];
  return [
    `${colorize("bold", escapeControls(`${file}:${line}:${column}:`))} ${colorize(color, `${severity}:`)} ${escapeControls(message)}`,
    ...(source ? excerpt : []),
    ...details.map((detail) => `  ${colorize("dim", `${gutter} |`)} ${escapeControls(detail)}`),
    `  ${colorize("dim", `${gutter} =`)} ${escapeControls(hint)}`,
    "",
  ];
}

/** A diagnostic as a GitHub Actions annotation. */
export function formatGithubAnnotation(diagnostic: Diagnostic): string {
  const { severity, file, line, column, message, hint, details = [] } = diagnostic;
  const encode = (text: string, special: RegExp): string => escapeControls(text.replace(special, encodeURIComponent));
  return `::${severity} file=${encode(file, /[%\r\n:,]/g)},line=${line},col=${column}::${encode([message, ...details, hint].join("\n"), /[%\r\n]/g)}`;
}
