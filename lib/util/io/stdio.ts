import { getErrno } from "../errors.ts";
import { IS_DENO } from "../version.ts";
import { fs } from "./builtin-fs.ts";

/** Whether each standard stream is a terminal, and the width of stdout. */
export interface Tty {
  stdin: boolean;
  stdout: boolean;
  stderr: boolean;
  columns?: number;
}

declare const Deno: Record<"stdin" | "stdout" | "stderr", { isTerminal(): boolean }>;

function detectTerminalStreams(): boolean[] {
  if (IS_DENO) return [Deno.stdin, Deno.stdout, Deno.stderr].map((stream) => stream.isTerminal());
  // node:tty calls this too, but loading that module would add 5% to a warm call.
  const { isTTY } = (process as unknown as { binding(name: "tty_wrap"): { isTTY(fd: number): boolean } }).binding(
    "tty_wrap",
  );
  return [isTTY(0), isTTY(1), isTTY(2)];
}

export function detectTty(): Tty {
  const [stdin = false, stdout = false, stderr = false] = detectTerminalStreams();
  return { stdin, stdout, stderr, columns: stdout ? process.stdout.columns : undefined };
}

function writeToStream(fd: 1 | 2, data: string | Uint8Array): Promise<void> {
  const stream = fd === 1 ? process.stdout : process.stderr;
  if (stream.listenerCount("error") === 0) stream.on("error", () => {});
  return new Promise((resolve, reject) => stream.write(data, (error) => (error ? reject(error) : resolve())));
}

/** Under Bun, the first access to `process.stdout` costs more than the rest of a warm call. */
function writeInBackground(fd: 1 | 2, data: string | Uint8Array): Promise<unknown> {
  return IS_DENO ? writeToStream(fd, data) : Bun.write(fd === 1 ? Bun.stdout : Bun.stderr, data);
}

/** An empty pipe accepts this many bytes without blocking. */
const MIN_PIPE_CAPACITY_BYTES = 16_384;

/** Most commands make one small write, so it is synchronous: a background write adds 10% to a warm call. */
function writeFirstChunk(fd: 1 | 2, data: string | Uint8Array): Promise<unknown> | undefined {
  if (Buffer.byteLength(data) > MIN_PIPE_CAPACITY_BYTES) return writeInBackground(fd, data);
  const bytes = Buffer.from(data);
  let writtenBytes = 0;
  try {
    writtenBytes = fs.writeSync(fd, bytes);
  } catch (error) {
    if (getErrno(error) !== "EAGAIN") throw error;
  }
  return writtenBytes < bytes.length ? writeInBackground(fd, bytes.subarray(writtenBytes)) : undefined;
}

let lastWrite: Promise<unknown> | undefined;

/** Writes to stdout or stderr, in call order. Exiting before it resolves would truncate piped output. */
export function writeStdio(fd: 1 | 2, data: string | Uint8Array): Promise<unknown> {
  const result = lastWrite?.then(() => writeInBackground(fd, data)) ?? Promise.try(writeFirstChunk, fd, data);
  lastWrite = result.catch(() => {});
  return result;
}

export function flushStdio(): Promise<unknown> {
  return lastWrite ?? Promise.resolve();
}
