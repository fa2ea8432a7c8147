import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { AppError, getFileErrorReason } from "../../lib/util/errors.ts";
import { decodeUtf8 } from "../../lib/util/text/utf8.ts";

let stdinIterator: AsyncIterator<Buffer> | undefined;

/** The next chunk of stdin, or undefined at its end. */
export async function readStdinChunk(): Promise<Buffer | undefined> {
  stdinIterator ??= process.stdin[Symbol.asyncIterator]();
  return (await stdinIterator.next()).value;
}

export function decodeInput(source: string, bytes: Uint8Array): string {
  const text = decodeUtf8(bytes);
  if (text !== undefined) return text;
  throw new AppError("usage", `${source} is not UTF-8 text`, "Convert it with iconv, or encode it with base64.");
}

export async function readInputText(path: string): Promise<string> {
  const bytes = await (path === "-" ? buffer(process.stdin) : readFile(path)).catch((error) => {
    throw new AppError("usage", `cannot read ${path}: ${getFileErrorReason(error)}`, "Give the path of a text file.");
  });
  return decodeInput(path === "-" ? "stdin" : path, bytes);
}

/** Writes `prompt` to stderr, so that it is visible when stdout is piped. Resolves to null at the end of the input. */
export function readPromptLine(prompt: string): Promise<string | null> {
  const reader = createInterface({ input: process.stdin, output: process.stderr, terminal: true });
  return new Promise((resolve) => {
    let wasInterrupted = false;
    reader.once("SIGINT", () => {
      wasInterrupted = true;
      process.stderr.write("\n");
      reader.close();
      process.kill(process.pid, "SIGINT");
    });
    reader.once("close", () => {
      if (!wasInterrupted) resolve(null);
    });
    reader.question(prompt, (line) => {
      if (!wasInterrupted) resolve(line);
      reader.close();
    });
  });
}
