import { setMaxListeners } from "node:events";
import { waitWithTimeout } from "../../lib/util/async/abort.ts";
import { type AppError, canResend, toAppError } from "../../lib/util/errors.ts";
import { type JsonPart, serializeJsonParts } from "../../lib/util/json/raw-json.ts";
import { parseJsonObjectInput } from "../../lib/util/json/user-input.ts";
import type { JsonObject } from "../../lib/util/json/values.ts";
import { waitForPendingSignals } from "../cli/sigint.ts";
import { type InputLine, StdinLineReader } from "../ui/stdin-lines.ts";
import { BrokenPipeError, type Terminal } from "../ui/terminal.ts";
import { BatchSummary } from "./batch-summary.ts";

export interface BatchOptions {
  /** Calls the tool with one line's arguments, or checks them in a dry run. */
  processLine(args: JsonObject): Promise<LineOutcome>;
  jobCount: number;
  failFast: boolean;
  /** Whether `processLine` retries with a backoff of its own. */
  hasRetries: boolean;
}

export interface LineOutcome {
  result?: JsonObject;
  /** Also set for a `result` with `isError`. */
  error?: AppError;
  /** In a dry run, the arguments that would be sent. */
  arguments?: JsonObject;
}

interface StartedLine {
  number: number;
  outcome?: LineOutcome;
}

/** The number of finished lines per job that can wait to be printed after a slow one. */
const MAX_BUFFERED_LINES_PER_JOB = 64;
/** The time for which a stopped batch keeps reading a pipe, to count its unsent lines. */
const UNSENT_COUNT_TIMEOUT_MS = 300;
const PROGRESS_INTERVAL_MS = 100;
/** The TTL of the cached error of a server that was never reached. Each attempt may spawn a process. */
const START_ERROR_TTL_MS = 1000;

/** Whether the tool ran, or may have run. */
function isSent({ result, error }: LineOutcome): boolean {
  return error ? error.delivery !== "not-sent" : result !== undefined;
}

/** Makes one call for each line of stdin, and prints one output line for each, in input order. */
class BatchRunner {
  readonly #ui: Terminal;
  readonly #options: BatchOptions;
  readonly #input = new StdinLineReader();
  readonly #summary = new BatchSummary();
  /** Started lines that are not yet in `#outputQueue`, in input order. */
  readonly #startedLines: StartedLine[] = [];
  readonly #outputQueue: JsonPart[][] = [];
  #runningCount = 0;
  #pendingWrite?: Promise<void>;
  #outputError?: AppError;
  #isStopped = false;
  #hasReachedServer = false;
  #cachedStartError?: { error: AppError; expiresAt: number };
  #notifyChange = (): void => {};

  constructor(ui: Terminal, options: BatchOptions) {
    this.#ui = ui;
    this.#options = options;
    setMaxListeners(0, ui.signal);
    ui.signal.addEventListener("abort", () => this.#stopSending());
  }

  async run(): Promise<number> {
    const ui = this.#ui;
    const { counts } = this.#summary;
    const showProgress = (): void => ui.showProgress(`${counts.ok} ok, ${counts.failed + counts.unknown} failed`);
    const progressTimer = ui.tty.stderr && !ui.tty.stdin ? setInterval(showProgress, PROGRESS_INTERVAL_MS) : undefined;
    await this.#sendLines();
    await this.#countUnsentLines();
    await this.#pendingWrite;
    clearInterval(progressTimer);
    // The end of the input can be read before the listener runs for the Ctrl-C that caused it.
    await waitForPendingSignals();
    let exitCode = this.#summary.getExitCode({
      wasInterrupted: ui.signal.aborted,
      wasPipeClosed: this.#outputError instanceof BrokenPipeError,
      inputEnded: this.#input.hasEnded,
    });
    if (this.#outputError?.code === "storage") {
      ui.error(this.#outputError);
      exitCode ||= this.#outputError.exitCode;
    }
    if (exitCode !== 0) this.#printSummary();
    return exitCode;
  }

  #stopSending(): void {
    this.#isStopped = true;
    this.#notifyChange();
  }

  #waitForChange(): Promise<void> {
    return new Promise((resolve) => {
      this.#notifyChange = resolve;
    });
  }

  #hasCapacity(): boolean {
    const { jobCount } = this.#options;
    const bufferedCount = this.#startedLines.length + this.#outputQueue.length;
    return this.#runningCount < jobCount && bufferedCount < jobCount * MAX_BUFFERED_LINES_PER_JOB;
  }

  async #sendLines(): Promise<void> {
    while (!this.#isStopped && !this.#input.hasEnded) {
      const line = this.#hasCapacity() ? this.#input.takeLine() : undefined;
      if (line) {
        this.#runLine(line);
        // With --fail-fast, a line that fails synchronously must stop the batch before the next line is sent.
        if (this.#options.failFast) await Promise.resolve();
        continue;
      }
      if (this.#hasCapacity()) this.#input.readMore().then(() => this.#notifyChange());
      await this.#waitForChange();
    }
    while (this.#runningCount > 0) await this.#waitForChange();
  }

  async #runLine(line: InputLine): Promise<void> {
    const startedLine: StartedLine = { number: line.number };
    this.#startedLines.push(startedLine);
    this.#runningCount++;
    startedLine.outcome = await this.#processLine(line);
    this.#runningCount--;
    this.#hasReachedServer ||= isSent(startedLine.outcome);
    if (startedLine.outcome.error && this.#options.failFast) this.#isStopped = true;
    // After an interrupt, the first unsent line is known only when all running lines have ended.
    if (!this.#ui.signal.aborted) this.#printFinishedLines();
    this.#notifyChange();
  }

  async #processLine(line: InputLine): Promise<LineOutcome> {
    const { processLine, hasRetries } = this.#options;
    try {
      const args = parseJsonObjectInput(`line ${line.number}`, line.readText(), "Pass one JSON object per line.");
      const cached = this.#cachedStartError;
      if (cached && !this.#hasReachedServer && Date.now() < cached.expiresAt) return { error: cached.error };
      return await processLine(args);
    } catch (thrown) {
      const error = toAppError(thrown);
      if (canResend(error) && !hasRetries)
        this.#cachedStartError = { error, expiresAt: Date.now() + START_ERROR_TTL_MS };
      return { error };
    }
  }

  #printFinishedLines(): void {
    for (let first = this.#startedLines[0]; first?.outcome; first = this.#startedLines[0]) {
      this.#startedLines.shift();
      const { result, error } = first.outcome;
      this.#summary.addAttemptedLine(isSent(first.outcome), error);
      if (this.#outputError) continue;
      const fields = error ? { error: { ...error.toJSON(), result } } : first.outcome;
      this.#outputQueue.push([...serializeJsonParts({ line: first.number, ...fields }), "\n"]);
    }
    if (this.#outputQueue.length > 0) this.#pendingWrite ??= this.#writeOutput();
  }

  async #writeOutput(): Promise<void> {
    while (this.#outputQueue.length > 0) {
      await this.#ui.writeParts(this.#outputQueue.splice(0).flat()).catch((error) => {
        this.#outputError = toAppError(error);
        this.#stopSending();
      });
      this.#notifyChange();
    }
    this.#pendingWrite = undefined;
  }

  async #countUnsentLines(): Promise<void> {
    const input = this.#input;
    const lastAttemptedIndex = this.#startedLines.findLastIndex(
      ({ outcome = {} }) => isSent(outcome) || outcome.error?.code !== "interrupted",
    );
    for (const { number } of this.#startedLines.splice(lastAttemptedIndex + 1)) this.#summary.addUnsentLine(number);
    this.#printFinishedLines();
    const deadline = Date.now() + UNSENT_COUNT_TIMEOUT_MS;
    while (!input.hasEnded && (input.isFile || Date.now() < deadline)) {
      for (let line = input.takeLine(); line; line = input.takeLine()) this.#summary.addUnsentLine(line.number);
      await waitWithTimeout(UNSENT_COUNT_TIMEOUT_MS, input.readMore());
    }
  }

  #printSummary(): void {
    const { counts, firstUnsentLine } = this.#summary;
    const { hasEnded: inputEnded, nextLineNumber } = this.#input;
    const firstUnsent = firstUnsentLine ?? (inputEnded ? null : nextLineNumber);
    const unsent = inputEnded ? counts.unsent : `${counts.unsent} or more`;
    const resumeHint = firstUnsent ? ` The first unsent line is ${firstUnsent}.` : "";
    const text = `${counts.ok} ok, ${counts.failed} failed, ${counts.unknown} unknown, ${unsent} unsent.${resumeHint}`;
    this.#ui.printNotice(this.#ui.json ? JSON.stringify({ batch: { ...counts, firstUnsent, inputEnded } }) : text);
  }
}

/** Returns the exit code, which describes the whole batch. */
export function runBatch(ui: Terminal, options: BatchOptions): Promise<number> {
  return new BatchRunner(ui, options).run();
}
