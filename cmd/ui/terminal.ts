import { onAbort, raceWithAbort } from "../../lib/util/async/abort.ts";
import { AppError, createInterruptedError, getErrno, getErrorMessage } from "../../lib/util/errors.ts";
import { detectTty, flushStdio, type Tty, writeStdio } from "../../lib/util/io/stdio.ts";
import { type JsonPart, joinTextParts, type RawJson, serializeJsonParts } from "../../lib/util/json/raw-json.ts";
import type { Env } from "../../lib/util/process/caller.ts";
import { reportGarbage } from "../../lib/util/process/memory.ts";
import {
  type Color,
  type Colorizer,
  createColorizer,
  escapeControls,
  stripControls,
  wrapText,
} from "../../lib/util/text/display.ts";
import type { RenderStyle } from "./table.ts";

/** Thrown by a write after the reader has closed the pipe. It ends the command, and is not reported. */
export class BrokenPipeError extends AppError {
  constructor() {
    super("interrupted", "the reader closed the pipe", "");
  }
}

const WRITE_CHUNK_LENGTH = 1024 * 1024;
/** The time limit for a write after an interrupt, since the reader may have stopped. */
const INTERRUPTED_WRITE_TIMEOUT_MS = 2000;

/** Splits long output, so that no write holds an encoded copy of all of it. No surrogate pair is split. */
function* splitIntoChunks(data: JsonPart): Generator<JsonPart> {
  for (let start = 0, end = 0; start < data.length; start = end) {
    end = start + WRITE_CHUNK_LENGTH;
    if (typeof data === "string" && (data.codePointAt(end - 1) ?? 0) > 0xffff) end++;
    yield typeof data === "string" ? data.slice(start, end) : data.subarray(start, end);
  }
}

/** This process's standard streams. Text is untrusted: its escape sequences never reach a terminal. */
export class Terminal {
  readonly tty: Tty = detectTty();
  /** Aborts on SIGINT or SIGTERM, and on SIGHUP if the output is a terminal. */
  readonly signal: AbortSignal;
  /** Whether `--json` was passed. */
  json = false;
  readonly style: RenderStyle;
  readonly #colorizeStderr: Colorizer;
  readonly #isDebug: boolean;
  #lastDialog: Promise<unknown> = Promise.resolve();
  #dialogCount = 0;
  #isProgressVisible = false;
  #hasWriteTimedOut = false;

  constructor(env: Env) {
    const { stdout, stderr, columns } = this.tty;
    const allowsColor = !env.NO_COLOR && env.TERM !== "dumb";
    const controller = new AbortController();
    this.signal = controller.signal;
    // nohup ignores SIGHUP and redirects the output. A listener would make the process handle that signal again.
    for (const signalName of ["SIGINT", "SIGTERM", ...(stdout || stderr ? ["SIGHUP"] : [])])
      process.on(signalName, () => controller.abort(createInterruptedError()));
    this.style = { colorize: createColorizer(allowsColor && stdout), width: columns || undefined };
    this.#colorizeStderr = createColorizer(allowsColor && stderr);
    this.#isDebug = env.CHATCLI_LOG_LEVEL === "debug";
  }

  get canPrompt(): boolean {
    return this.tty.stdin && this.tty.stderr;
  }

  /** Writes to stdout, without removing control characters. */
  async writeRaw(data: JsonPart): Promise<void> {
    try {
      for (const chunk of splitIntoChunks(data)) await this.#waitForWrite(writeStdio(1, chunk));
    } catch (error) {
      if (error instanceof AppError) throw error;
      if (getErrno(error) === "EPIPE") throw new BrokenPipeError();
      throw new AppError("storage", `cannot write to stdout: ${getErrorMessage(error)}`, "Check its redirection.");
    }
  }

  /** Writes to stdout, and adds no newline. */
  write(data: JsonPart): Promise<void> {
    this.showProgress("");
    return this.writeRaw(this.tty.stdout ? stripControls(data.toString()) : data);
  }

  async writeParts(parts: JsonPart[]): Promise<void> {
    for (const part of joinTextParts(parts)) await this.write(part);
  }

  /** Must be awaited before the process exits, which would otherwise truncate piped output. */
  flush(): Promise<void> {
    return this.#waitForWrite(flushStdio()).catch(() => {});
  }

  /** Writes `text` to stdout, followed by `terminator` unless it already ends with that. */
  async print(text: string | RawJson, terminator = "\n"): Promise<void> {
    // Raw JSON contains a newline only as an escape, so `textBytes` never ends with `terminator`.
    const bytes = typeof text === "string" || this.tty.stdout ? undefined : text.textBytes;
    if (bytes) return this.writeParts([bytes, terminator]);
    let previousChunk = "";
    for (const chunk of typeof text === "string" ? [text] : text.decodeChunks()) {
      if (previousChunk) await this.write(previousChunk);
      reportGarbage(WRITE_CHUNK_LENGTH / 2);
      previousChunk = chunk;
    }
    await this.write(previousChunk.endsWith(terminator) ? previousChunk : previousChunk + terminator);
  }

  printJson(value: unknown): Promise<void> {
    return this.writeParts([...serializeJsonParts(value), "\n"]);
  }

  /** Prints a renderer's lines, which may have color codes. The renderer must have sanitized their text. */
  async printLines(lines: string[]): Promise<void> {
    if (lines.length > 0) await this.writeRaw(`${lines.join("\n")}\n`);
  }

  /** Prints `value` under `--json`, and otherwise the lines that `render` returns. */
  printResult(value: unknown, render: (style: RenderStyle) => string[]): Promise<void> {
    return this.json ? this.printJson(value) : this.printLines(render(this.style));
  }

  /** Reports what a command changed: `value` under `--json`, and otherwise the non-empty `lines`. */
  printChange(value: object, ...lines: (string | false | undefined)[]): Promise<void> {
    return this.printResult(value, () => lines.flatMap((line) => (line ? [escapeControls(line)] : [])));
  }

  /** Prints a line to stderr. */
  printNotice(text: string): void {
    this.#writeStderr(`${this.#prepareStderrText(text)}\n`);
  }

  warn(text: string): void {
    if (this.json) this.printNotice(JSON.stringify({ warning: text }));
    else this.#printLabeled("yellow", "warning:", text);
  }

  error(error: AppError): void {
    if (this.json) this.printNotice(JSON.stringify({ error }));
    else this.#printLabeled("red", "error:", `${error.message}\n${error.hint}`.trimEnd());
    if (this.#isDebug) this.printNotice(String((error.cause instanceof Error ? error.cause : error).stack));
  }

  /** Replaces the terminal's progress line with `text`. An empty string clears it. */
  showProgress(text: string): void {
    // During a dialog, the progress line would overwrite the prompt.
    const isSuppressed = text ? this.#dialogCount > 0 : !this.#isProgressVisible;
    if (!this.tty.stderr || isSuppressed) return;
    this.#isProgressVisible = text !== "";
    this.#writeStderr(`\r\x1b[K${stripControls(text)}`);
  }

  /** Runs `dialog`, a series of prompts, after all earlier dialogs have ended. */
  runDialog<T>(dialog: () => Promise<T>): Promise<T> {
    this.#dialogCount++;
    const result = this.#lastDialog.then(dialog).finally(() => this.#dialogCount--);
    this.#lastDialog = result.catch(() => {});
    return result;
  }

  /** Returns the trimmed line that the user typed, or null at the end of the input. */
  async promptLine(prompt: string): Promise<string | null> {
    const [{ readPromptLine }] = await Promise.all([import("./input.ts"), flushStdio()]);
    const line = await raceWithAbort(readPromptLine(this.#prepareStderrText(prompt)), this.signal);
    return line?.trim() ?? null;
  }

  /** Prompts for yes or no. The default is no. */
  async confirm(question: string): Promise<boolean> {
    return /^y(es)?$/i.test((await this.promptLine(`${question} [y/N] `)) ?? "");
  }

  /** Reads the text of a file, or of stdin if `path` is `-`. */
  async readInput(path: string): Promise<string> {
    const { readInputText } = await import("./input.ts");
    return raceWithAbort(readInputText(path), this.signal);
  }

  /** Yields stdin as it arrives. Stdin is opened only on demand, so a `while read` loop keeps its input. */
  async *readStdinChunks(): AsyncGenerator<Buffer> {
    const { readStdinChunk } = await import("./input.ts");
    for (;;) {
      const chunk = await raceWithAbort(readStdinChunk(), this.signal);
      if (!chunk) return;
      yield chunk;
    }
  }

  /** Waits for `write`. After an interrupt, it rejects if the reader does not accept the data in time. */
  #waitForWrite(write: Promise<unknown>): Promise<void> {
    return new Promise((resolve, reject) => {
      let timer: ReturnType<typeof setTimeout> | undefined;
      const onTimeout = (): void => {
        this.#hasWriteTimedOut = true;
        reject(this.signal.reason);
      };
      const removeListener = onAbort(this.signal, () => {
        timer = setTimeout(onTimeout, this.#hasWriteTimedOut ? 0 : INTERRUPTED_WRITE_TIMEOUT_MS);
      });
      write
        .then(() => resolve(), reject)
        .then(() => {
          removeListener();
          clearTimeout(timer);
        });
    });
  }

  #writeStderr(text: string): void {
    writeStdio(2, text).catch(() => {});
  }

  /** Clears the progress line, and sanitizes `text` if stderr is a terminal. */
  #prepareStderrText(text: string): string {
    this.showProgress("");
    return this.tty.stderr ? stripControls(text) : text;
  }

  #printLabeled(color: Color, label: string, text: string): void {
    const { stderr, columns } = this.tty;
    const message = this.#prepareStderrText(`${label} ${text}`);
    const wrapped = stderr && columns ? wrapText(message, columns).join("\n") : message;
    this.#writeStderr(`${this.#colorizeStderr(color, label)}${wrapped.slice(label.length)}\n`);
  }
}
