import { readFileSync, realpathSync } from "node:fs";
import { type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { AppError, getFileErrorReason } from "../../util/errors.ts";
import { decodeUtf8 } from "../../util/text/utf8.ts";
import { statIfExists } from "./stat.ts";

const MAX_FILE_BYTES = 16 * 1024 * 1024;
const MAX_DEPTH = 64;
export const MAX_ENTRY_COUNT = 10_000;

/** An error or a warning at a position in a file. */
export interface Diagnostic {
  severity: "error" | "warning";
  file: string;
  line: number;
  column: number;
  message: string;
  hint: string;
  /** Preformatted lines to show above the hint, such as a table. */
  details?: string[];
}

export function formatDiagnostic({ file, line, column, message }: Diagnostic): string {
  return `${file}:${line}:${column}: ${message}`;
}

export function createDiagnosticError(diagnostic: Diagnostic): AppError {
  return new AppError("config", formatDiagnostic(diagnostic), diagnostic.hint);
}

let shouldRejectPipes = false;

/** Makes `readUserFile` reject pipes and devices. In a daemon, a blocked read would stall every caller. */
export function rejectPipeReads(): void {
  shouldRejectPipes = true;
}

/** Reads a user's UTF-8 file, without its byte order mark. The message of a thrown error is the reason alone. */
export function readUserFile(path: string): string {
  const stats = statIfExists(path);
  if (shouldRejectPipes && stats && !stats.isFile() && !stats.isDirectory() && realpathSync(path) !== "/dev/null")
    throw new Error("it is a pipe or a device, which a daemon cannot wait on");
  if ((stats?.size ?? 0) > MAX_FILE_BYTES) throw new Error("it is over the limit of 16 MiB");
  const text = decodeUtf8(readFileSync(path));
  if (text === undefined) throw new Error("it is not UTF-8 text");
  return text;
}

function getDepth(node: Node): number {
  const childDepth = (node.children ?? []).reduce((maxDepth, child) => Math.max(maxDepth, getDepth(child)), 0);
  return childDepth + (node.type === "object" || node.type === "array" ? 1 : 0);
}

/** A parsed JSON file, which may have comments and trailing commas, and its diagnostics. */
export class JsonDocument {
  readonly file: string;
  readonly text: string;
  /** Undefined if the file could not be parsed. `diagnostics` then has the error. */
  readonly root: Node | undefined;
  readonly diagnostics: Diagnostic[] = [];
  #lineStarts: number[] | undefined;

  /** Reads `file`, unless its `text` is given. */
  constructor(file: string, text?: string) {
    this.file = file;
    this.text = text ?? "";
    try {
      this.text = text ?? readUserFile(file);
    } catch (error) {
      const message = `cannot read the file: ${getFileErrorReason(error)}`;
      this.addError({ offset: 0 }, message, "Check the path, its permissions and its encoding.");
      return;
    }
    this.root = this.#parse();
  }

  #parse(): Node | undefined {
    const errors: ParseError[] = [];
    let root: Node | undefined;
    let depth: number;
    try {
      root = parseTree(this.text, errors, { allowTrailingComma: true, allowEmptyContent: true });
      depth = root ? getDepth(root) : 0;
    } catch {
      depth = Infinity;
    }
    const [firstError] = errors;
    if (depth > MAX_DEPTH) {
      this.addError({ offset: 0 }, `nesting is over the limit of ${MAX_DEPTH}`, "Flatten the file.");
    } else if (firstError) {
      // Later syntax errors are usually caused by the first.
      const description = printParseErrorCode(firstError.error)
        .replace(/\B[A-Z]/g, " $&")
        .toLowerCase();
      this.addError(firstError, `invalid JSON: ${description}`, "Fix the syntax at that position.");
    } else if (!root) {
      this.addError({ offset: 0 }, "the file is empty", "Write a JSON object in it, or delete it.");
    } else return root;
    return undefined;
  }

  addError(node: { offset: number }, message: string, hint: string, details?: string[]): void {
    const position = this.#getPosition(node.offset);
    this.diagnostics.push({ severity: "error", file: this.file, ...position, message, hint, details });
  }

  addWarning(node: { offset: number }, message: string, hint: string): void {
    this.diagnostics.push({ severity: "warning", file: this.file, ...this.#getPosition(node.offset), message, hint });
  }

  /** The text of a line, counted from 1. */
  getLine(lineNumber: number): string {
    const starts = this.#getLineStarts();
    return this.text.slice(starts[lineNumber - 1], starts[lineNumber]).trimEnd();
  }

  #getLineStarts(): number[] {
    this.#lineStarts ??= [0, ...Array.from(this.text.matchAll(/\r\n?|\n/g), (end) => end.index + end[0].length)];
    return this.#lineStarts;
  }

  #getPosition(offset: number): { line: number; column: number } {
    const starts = this.#getLineStarts();
    let [low, high] = [0, starts.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if ((starts[middle] ?? 0) <= offset) low = middle;
      else high = middle - 1;
    }
    return { line: low + 1, column: offset - (starts[low] ?? 0) + 1 };
  }
}
