import {
  type Color,
  type Colorizer,
  getDisplayWidth,
  toSingleLine,
  truncateToWidth,
} from "../../lib/util/text/display.ts";

export type Cell = string | { text: string; color?: Color };

export interface RenderStyle {
  colorize: Colorizer;
  /** The terminal's width. Absent in a pipe, where nothing is truncated. */
  width?: number;
}

const COLUMN_GAP = 2;
/** A wider cell does not widen its column. */
const MAX_COLUMN_WIDTH = 36;
/** The last column is the only one that is truncated, and never below this width. */
const MIN_LAST_COLUMN_WIDTH = 16;

/** The widths of all columns but the last. Until they fit `maxTotalWidth`, the widest shrinks to its next widest cell. */
function computeColumnWidths(rows: string[][], maxTotalWidth: number): number[] {
  const candidatesByColumn = (rows[0] ?? []).slice(0, -1).map((_, column) => {
    const cellWidths = new Set(rows.map((row) => getDisplayWidth(row[column] ?? "")));
    return [...cellWidths].filter((width) => width <= MAX_COLUMN_WIDTH).sort((a, b) => b - a);
  });
  while (candidatesByColumn.reduce((sum, [width = 0]) => sum + width + COLUMN_GAP, 0) > maxTotalWidth) {
    const [widest] = candidatesByColumn.filter((widths) => widths.length > 1).sort(([a = 0], [b = 0]) => b - a);
    if (!widest) break;
    widest.shift();
  }
  return candidatesByColumn.map(([width = 0]) => width);
}

/**
 * Aligns `rows` under an optional `heading`, and sanitizes every cell. On a terminal, a cell that exceeds its column is
 * printed whole, since the user may need to copy it, and the row continues on the next line.
 */
export function renderTable(
  rows: Cell[][],
  { colorize, width = Infinity }: RenderStyle,
  heading?: string[],
  lastColumnWidth = MIN_LAST_COLUMN_WIDTH,
): string[] {
  if (rows.length === 0) return [];
  const allRows: Cell[][] = heading ? [heading.map((text) => ({ text, color: "dim" })), ...rows] : rows;
  const textRows = allRows.map((row) => row.map((cell) => toSingleLine(typeof cell === "string" ? cell : cell.text)));
  const columnWidths = computeColumnWidths(textRows, width - lastColumnWidth);
  return textRows.map((row, rowIndex) => {
    let offset = 0;
    const renderedCells = row.map((text, column) => {
      const cell = allRows[rowIndex]?.[column];
      const color = typeof cell === "object" ? cell.color : undefined;
      if (column === row.length - 1)
        return colorize(color, truncateToWidth(text, Math.max(MIN_LAST_COLUMN_WIDTH, width - offset)));
      const columnWidth = columnWidths[column] ?? 0;
      const padding = columnWidth - getDisplayWidth(text);
      offset += columnWidth + COLUMN_GAP;
      if (padding < 0 && width < Infinity) return `${colorize(color, text)}\n${" ".repeat(offset)}`;
      return colorize(color, text) + " ".repeat(Math.max(0, padding) + COLUMN_GAP);
    });
    return renderedCells.join("").trimEnd();
  });
}
