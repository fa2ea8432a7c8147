import { getTransportKind } from "../../lib/config/file/entry.ts";
import type { ImportStep } from "../../lib/config/import/plan.ts";
import { escapeControls, wrapText } from "../../lib/util/text/display.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { type Cell, type RenderStyle, renderTable } from "./table.ts";

/** The JSON of `config import`. */
export function createImportReport(file: string, steps: ImportStep[], dryRun: boolean): object {
  return {
    file,
    dryRun,
    sources: [...new Set(steps.map(({ source }) => source))].map(({ file, format, notes }) => ({
      file,
      tool: format.id,
      notes,
    })),
    servers: steps.map(({ name, original, outcome, entry, source, notes }) => ({
      name,
      original,
      outcome,
      transport: entry ? getTransportKind(entry.spec) : null,
      enabled: entry?.enabled ?? false,
      source: source.file,
      notes,
    })),
  };
}

function getOutcomeCell({ outcome, isInvalid, entry }: ImportStep): Cell {
  if (outcome === "skipped") return { text: "skipped", color: isInvalid ? "red" : "dim" };
  if (outcome === "present") return { text: "already there", color: "dim" };
  return { text: entry?.enabled ? "new" : "new, disabled", color: "green" };
}

export function renderImportReport(
  file: string,
  steps: ImportStep[],
  dryRun: boolean,
  formatPath: (path: string) => string,
  style: RenderStyle,
): string[] {
  if (steps.length === 0) return [];
  const { colorize, width = Infinity } = style;
  const renderNotes = (notes: string[], indent: string): string[] =>
    notes.flatMap((note) => wrapText(escapeControls(note), width, indent).map((line) => colorize("yellow", line)));
  const sections = [...Map.groupBy(steps, ({ source }) => source)].flatMap(([source, sourceSteps]) => {
    const rows = renderTable(
      sourceSteps.map((step) => [
        step.name,
        step.entry ? getTransportKind(step.entry.spec) : "-",
        getOutcomeCell(step),
      ]),
      style,
    );
    return [
      colorize("bold", escapeControls(`${formatPath(source.file)} (${source.format.tool})`)),
      ...sourceSteps.flatMap((step, index) => [`  ${rows[index]}`, ...renderNotes(step.notes, "    ")]),
      ...renderNotes(source.notes, "  "),
      "",
    ];
  });
  const addedCount = steps.filter(({ outcome }) => outcome === "added").length;
  const invalidCount = steps.filter(({ isInvalid }) => isInvalid).length;
  const summary = `${dryRun ? "Would add" : "Added"} ${formatCount(addedCount, "server")} to ${formatPath(file)}.`;
  return [...sections, escapeControls(invalidCount > 0 ? `${summary} ${invalidCount} cannot be imported.` : summary)];
}
