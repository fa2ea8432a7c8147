import type { JsonDocument } from "../../lib/config/file/document.ts";
import { escapeControls } from "../../lib/util/text/display.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { formatGithubAnnotation, renderDiagnostic } from "../ui/diagnostics.ts";

export const VALIDATE_FLAGS = {
  strict: { type: "boolean", description: "Count warnings as errors" },
  format: { type: "enum", options: ["text", "json", "github"], description: "The output format" },
} as const satisfies ParameterMap;

export interface ValidatedFile {
  /** Its `diagnostics` are reported. */
  document: JsonDocument;
  /** A count of the file's contents, such as `3 rules`. */
  summary: string;
  /** The source of excerpts, if the file may contain secrets. */
  redactedDocument?: JsonDocument;
}

/** Prints every diagnostic of the files that a `validate` command checked, and returns the exit code. */
export async function reportDiagnostics(
  files: ValidatedFile[],
  { strict, format }: ParsedValues<typeof VALIDATE_FLAGS>,
  { ui, caller }: CommandContext,
): Promise<number> {
  const reports = files.map(({ document, summary, redactedDocument = document }) => {
    const file = document.file.startsWith(`${caller.cwd}/`)
      ? document.file.slice(caller.cwd.length + 1)
      : document.file;
    const diagnostics = document.diagnostics
      .map((diagnostic) => ({ ...diagnostic, file, severity: strict ? ("error" as const) : diagnostic.severity }))
      .sort((a, b) => a.line - b.line || a.column - b.column);
    const errorCount = diagnostics.filter(({ severity }) => severity === "error").length;
    const warningCount = diagnostics.length - errorCount;
    const counts = [
      errorCount ? formatCount(errorCount, "error") : `ok, ${summary}`,
      ...(warningCount ? [formatCount(warningCount, "warning")] : []),
    ];
    return {
      document: redactedDocument,
      file,
      diagnostics,
      errorCount,
      summaryLine: escapeControls(`${file}: ${counts.join(", ")}`),
    };
  });
  const valid = reports.every(({ errorCount }) => errorCount === 0);
  if (ui.json || format === "json") {
    await ui.printJson({
      valid,
      files: reports.map(({ file }) => file),
      findings: reports.flatMap(({ diagnostics }) => diagnostics),
    });
  } else {
    await ui.printLines(
      reports.flatMap(({ document, diagnostics, summaryLine }) => [
        ...diagnostics.flatMap((diagnostic) =>
          format === "github" ? formatGithubAnnotation(diagnostic) : renderDiagnostic(diagnostic, document, ui.style),
        ),
        summaryLine,
      ]),
    );
  }
  return valid ? 0 : 1;
}
