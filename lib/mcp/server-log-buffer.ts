import { truncateText } from "../util/text/truncate.ts";
import type { TrafficEvent } from "./connection.ts";

const MAX_RETAINED_LINE_COUNT = 200;
const MAX_LINE_LENGTH = 8192;

/** The most recent lines of a server's stderr and unparsed output. It is retained across restarts of the server. */
export class ServerLogBuffer {
  readonly lines: string[] = [];
  readonly lineListeners = new Set<(line: string) => void>();
  /** Listeners for every message to and from the server. */
  readonly tracers = new Set<(traffic: TrafficEvent) => void>();
  /** The number of lines appended, including those that are no longer retained. */
  totalLineCount = 0;

  appendLine(text: string): void {
    this.totalLineCount++;
    const line = truncateText(text, MAX_LINE_LENGTH, "…");
    this.lines.push(line);
    if (this.lines.length > MAX_RETAINED_LINE_COUNT) this.lines.shift();
    for (const listener of this.lineListeners) listener(line);
  }
}
