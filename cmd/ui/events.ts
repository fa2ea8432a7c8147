import type { LogEvent } from "../../lib/util/event-log.ts";
import { toSingleLine, wrapText } from "../../lib/util/text/display.ts";
import type { RenderStyle } from "./table.ts";

const SOURCE_WIDTH = 12;
const INDENT = " ".repeat("00:00:00  ".length + SOURCE_WIDTH + 2);

/** Formats `time` as `HH:MM:SS` in the local time zone. */
export function formatTimeOfDay(time: string | number): string {
  return new Date(time).toTimeString().slice(0, 8);
}

/** Renders one event of the `serve` log, with its hint below it. */
export function renderEvent(
  { time, level, source, message, hint }: LogEvent,
  { colorize, width = Infinity }: RenderStyle,
): string[] {
  const color = ({ debug: "dim", info: undefined, warn: "yellow", error: "red" } as const)[level];
  const [firstLine = "", ...otherLines] = wrapText(message, width, INDENT);
  return [
    `${colorize("dim", formatTimeOfDay(time))}  ${colorize("bold", toSingleLine(source).padEnd(SOURCE_WIDTH))}  ${colorize(color, firstLine.trimStart())}`,
    ...otherLines.map((line) => colorize(color, line)),
    ...(hint ? wrapText(hint, width, INDENT) : []),
  ];
}
