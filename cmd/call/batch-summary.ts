import type { AppError } from "../../lib/util/errors.ts";

const EXIT_INTERRUPTED = 130;
const EXIT_BROKEN_PIPE = 141;
const EXIT_UNKNOWN_OUTCOME = 8;

/** The state of a batch when it stopped. */
export interface BatchEnding {
  wasInterrupted: boolean;
  wasPipeClosed: boolean;
  /** False if more lines may follow those that were counted. */
  inputEnded: boolean;
}

/** Counts the outcomes of a batch's lines. An unsent line was never attempted, so those are the last of the input. */
export class BatchSummary {
  readonly counts = { ok: 0, failed: 0, unknown: 0, unsent: 0 };
  firstUnsentLine?: number;
  /** Whether any call ran, or may have run. */
  #hasSentCall = false;
  #firstError?: AppError;

  /** Lines must be added in input order. */
  addAttemptedLine(wasSent: boolean, error?: AppError): void {
    this.#hasSentCall ||= wasSent;
    this.#firstError ??= error;
    if (!error) this.counts.ok++;
    else if (error.delivery === "unknown") this.counts.unknown++;
    else this.counts.failed++;
  }

  addUnsentLine(lineNumber: number): void {
    this.firstUnsentLine ??= lineNumber;
    this.counts.unsent++;
  }

  getExitCode({ wasInterrupted, wasPipeClosed, inputEnded }: BatchEnding): number {
    const isComplete = this.counts.unsent === 0 && inputEnded;
    // Ctrl-C also terminates the program that writes the input, so an interrupted input may be incomplete.
    if (isComplete && !wasInterrupted && !this.#firstError) return 0;
    if (!this.#hasSentCall && this.#firstError) return this.#firstError.exitCode;
    if (wasInterrupted) return EXIT_INTERRUPTED;
    if (wasPipeClosed && !isComplete) return EXIT_BROKEN_PIPE;
    return this.counts.unknown > 0 ? EXIT_UNKNOWN_OUTCOME : 1;
  }
}
