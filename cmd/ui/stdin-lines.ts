import { fstatSync } from "node:fs";
import { AppError, getFileErrorReason } from "../../lib/util/errors.ts";
import { type BoundedLine, MAX_PROTOCOL_MESSAGE_BYTES, readBoundedLines } from "../../lib/util/io/lines.ts";
import { decodeInput } from "./input.ts";

export interface InputLine {
  /** Starts at 1, and counts blank lines. */
  number: number;
  /** Throws if this line cannot be read or decoded, which does not affect other lines. */
  readText(): string;
}

function isBlank({ bytes, isTruncated }: BoundedLine): boolean {
  return !isTruncated && bytes.every((byte) => byte === 0x20 || byte === 0x09 || byte === 0x0d);
}

function decodeLine({ bytes, isTruncated }: BoundedLine, number: number): string {
  if (isTruncated) throw new AppError("usage", `line ${number} is over the limit of 256 MiB`, "Send less.");
  return decodeInput(`line ${number}`, bytes);
}

/** The non-blank lines of stdin, read one chunk at a time on demand. */
export class StdinLineReader {
  /** Whether stdin is a regular file, whose end can be reached without waiting for a writer. */
  readonly isFile: boolean = fstatSync(0).isFile();
  nextLineNumber = 1;
  readonly #chunks = readBoundedLines(process.stdin, MAX_PROTOCOL_MESSAGE_BYTES);
  #bufferedLines: InputLine[] = [];
  #readIndex = 0;
  #isClosed = false;
  #pendingRead?: Promise<void>;

  /** Whether stdin has ended and every line has been taken. */
  get hasEnded(): boolean {
    return this.#isClosed && this.#readIndex === this.#bufferedLines.length;
  }

  /** The next line, or undefined if none is buffered. */
  takeLine(): InputLine | undefined {
    return this.#readIndex < this.#bufferedLines.length ? this.#bufferedLines[this.#readIndex++] : undefined;
  }

  /** Resolves when another chunk has been buffered, or stdin has ended. */
  readMore(): Promise<void> {
    this.#pendingRead ??= this.#bufferChunk().finally(() => {
      this.#pendingRead = undefined;
    });
    return this.#pendingRead;
  }

  async #bufferChunk(): Promise<void> {
    try {
      const chunk = await this.#chunks.next();
      this.#bufferedLines = this.#bufferedLines.slice(this.#readIndex);
      this.#readIndex = 0;
      this.#isClosed = chunk.done === true;
      for (const line of chunk.value ?? []) {
        const number = this.nextLineNumber++;
        if (!isBlank(line)) this.#bufferedLines.push({ number, readText: () => decodeLine(line, number) });
      }
    } catch (error) {
      const throwReadError = (): never => {
        throw new AppError("usage", `cannot read stdin: ${getFileErrorReason(error)}`, "Pass a file or a pipe.");
      };
      this.#bufferedLines.push({ number: this.nextLineNumber++, readText: throwReadError });
      this.#isClosed = true;
    }
  }
}
