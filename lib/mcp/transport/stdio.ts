import type { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { LocalServer } from "../../config/resolve/resolve-server.ts";
import { createCredentialRedactor, createRedactor, type RedactText } from "../../config/secrets/redactor.ts";
import type { JsonRpcMessage } from "../../protocol/json-rpc.ts";
import { waitWithTimeout } from "../../util/async/abort.ts";
import { createBatchQueue, deferToEndOfTick } from "../../util/async/tick.ts";
import { AppError, getErrno, OUTCOME_UNKNOWN_HINT } from "../../util/errors.ts";
import { tryStat } from "../../util/io/files.ts";
import { type BoundedLine, LineSplitter, MAX_PROTOCOL_MESSAGE_BYTES, readBoundedLines } from "../../util/io/lines.ts";
import { type Child, startChild } from "../../util/process/child.ts";
import type { ChildRegistry } from "../../util/process/process-tree.ts";
import { truncateText } from "../../util/text/truncate.ts";
import { ConnectionUnavailableError, createMessageTooLargeError, getLogHint } from "../errors.ts";
import { findServerProgram } from "../program-files.ts";
import type { ServerLogBuffer } from "../server-log-buffer.ts";
import { dispatchMessages, parseMessages, parseTrailingResponse, reportUnparsedOutput } from "./message-parser.ts";
import type { Transport, TransportEvents } from "./transport.ts";

interface StdioOptions {
  log: ServerLogBuffer;
  children: ChildRegistry;
}

interface PendingWrite {
  line: string;
  resolve(): void;
  reject(reason: AppError): void;
}

const STDERR_TAIL_LINE_COUNT = 8;
const MAX_STDERR_TAIL_LINE_LENGTH = 300;
const MAX_STDERR_LINE_BYTES = 65_536;
const MAX_HEADER_BYTES = 100;
const HEADER_LINE = /^[\w-]+:/;
const CONTENT_LENGTH_HEADER = /content-length: *(\d+)\r?$/i;
/** The event loop runs after this many lines, so that heavy output from one server delays no other call. */
const MAX_LINES_PER_TICK = 32;
const MAX_RETAINED_RESPONSE_COUNT = 16;
/** The time that a server has to exit by itself after its stdin is closed. */
const EXIT_GRACE_MS = 250;
/** Limits the reading of output after the exit. A grandchild process can hold the pipes open indefinitely. */
const OUTPUT_DRAIN_TIMEOUT_MS = 200;

function describeExit({ exitCode, signalCode }: Child["process"]): string {
  if (signalCode) return `was killed by ${signalCode}`;
  return exitCode === null ? "closed its output" : `exited with code ${exitCode}`;
}

/** Calls `onLine` for each line of `pipe`, and resolves when the pipe closes. */
async function readPipeLines(
  pipe: Readable,
  maxLineBytes: number,
  onLine: (line: BoundedLine) => void,
  splitter?: LineSplitter,
): Promise<void> {
  let lineCount = 0;
  try {
    for await (const lines of readBoundedLines(pipe, maxLineBytes, splitter)) {
      for (const line of lines) {
        onLine(line);
        if (++lineCount % MAX_LINES_PER_TICK === 0) await setImmediate();
      }
    }
  } catch {
    // A broken pipe is treated as a closed one. The exit status reports the cause.
  }
}

function getResponseSignature({ id, result, error }: JsonRpcMessage): string {
  return JSON.stringify([id, result, error?.code]);
}

/**
 * Runs a server in its own process group, and writes one JSON message per line to it. The server may write lines, or
 * frames with a `Content-Length` header.
 */
export class StdioTransport implements Transport {
  readonly kind = "stdio";
  readonly isMonitored = true;
  /** Resolves, when the process has exited, to an error that describes the exit. */
  exitError?: Promise<AppError>;
  readonly redactSecrets: RedactText;
  readonly redactCredentials: RedactText;
  readonly #server: LocalServer;
  readonly #events: TransportEvents;
  readonly #options: StdioOptions;
  /** The log's `totalLineCount` before this process started. */
  readonly #initialLogLineCount: number;
  readonly #enqueueWrite = createBatchQueue<PendingWrite>((batch) => this.#writeBatch(batch));
  readonly #stdoutSplitter = new LineSplitter();
  /** Our latest responses to the server's requests. A log line that quotes one is not a response from the server. */
  readonly #sentResponseSignatures: string[] = [];
  #child?: Child;
  #lastWrite?: PendingWrite;
  /** The length of the input that the server has not read. Under Bun the pipe's own count is always 0. */
  #unreadInputLength = 0;
  #closing?: Promise<void>;
  #framing?: "lines" | "headers";
  /** The `Content-Length` of the frame whose headers are being read. */
  #contentLength?: number;

  constructor(server: LocalServer, events: TransportEvents, options: StdioOptions) {
    this.redactSecrets = createRedactor(server.secrets);
    this.redactCredentials = createCredentialRedactor(server.credentials);
    this.#server = server;
    this.#events = events;
    this.#options = options;
    this.#initialLogLineCount = options.log.totalLineCount;
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  /** The last lines that this process logged, formatted as a suffix for an error message. */
  get stderrTail(): string {
    const { lines, totalLineCount } = this.#options.log;
    const lineCount = Math.min(STDERR_TAIL_LINE_COUNT, totalLineCount - this.#initialLogLineCount);
    const tail = lines.slice(lines.length - lineCount);
    return tail.map((line) => `\n  | ${truncateText(line, MAX_STDERR_TAIL_LINE_LENGTH)}`).join("");
  }

  async start(): Promise<void> {
    const { args, cwd, env, umask } = this.#server;
    if (!tryStat(cwd)?.isDirectory()) {
      const reason = `its working directory ${this.redactSecrets(cwd)} is not a directory`;
      throw this.#createStartError(reason, 'Create it, or correct the entry\'s "cwd".');
    }
    const program = findServerProgram(this.#server);
    if (!program) throw this.#createSpawnError("ENOENT");
    try {
      this.#child = await startChild(program, args, { cwd, env, umask, children: this.#options.children });
    } catch (error) {
      throw this.#createSpawnError(getErrno(error));
    }
    this.#readOutput(this.#child);
  }

  send(message: JsonRpcMessage): Promise<void> {
    if (this.#unreadInputLength > MAX_PROTOCOL_MESSAGE_BYTES) {
      const reason = `server "${this.#server.name}" has left over 256 MiB of its input unread`;
      return Promise.reject(new ConnectionUnavailableError(reason, "Run the command again."));
    }
    if (message.method === undefined) {
      this.#sentResponseSignatures.push(getResponseSignature(message));
      if (this.#sentResponseSignatures.length > MAX_RETAINED_RESPONSE_COUNT) this.#sentResponseSignatures.shift();
    }
    return new Promise((resolve, reject) => this.#enqueueWrite({ line: JSON.stringify(message), resolve, reject }));
  }

  close(): Promise<void> {
    this.#closing ??= this.#terminateProcess();
    return this.#closing;
  }

  #createStartError(reason: string, hint: string): AppError {
    return new AppError("unreachable", `server "${this.#server.name}" cannot start: ${reason}`, hint);
  }

  #createSpawnError(errno: string | undefined): AppError {
    const { displayTarget: command } = this.#server;
    if (errno !== "ENOENT")
      return this.#createStartError(`"${command}" cannot be run (${errno})`, "Check that it is an executable file.");
    const hint = /\s/.test(command)
      ? 'Put its arguments in "args": "command" is the program alone.'
      : 'Install it, or give its full path as "command".';
    return this.#createStartError(`the program "${command}" was not found`, hint);
  }

  #readOutput({ process: child, exited }: Child): void {
    const { name } = this.#server;
    const onStderrLine = ({ bytes }: BoundedLine): void => {
      const text = bytes.toString().trimEnd();
      if (text) this.#options.log.appendLine(this.redactSecrets(text));
    };
    const onStdoutLine = ({ bytes, isTruncated }: BoundedLine): void => {
      if (!isTruncated) return void this.#handleStdoutLine(bytes);
      child.stdout.destroy();
      this.#events.onClose(createMessageTooLargeError(name));
    };
    const stderrClosed = readPipeLines(child.stderr, MAX_STDERR_LINE_BYTES, onStderrLine);
    const stdoutClosed = readPipeLines(child.stdout, MAX_PROTOCOL_MESSAGE_BYTES, onStdoutLine, this.#stdoutSplitter);
    this.exitError = Promise.race([exited, stdoutClosed])
      .then(() => waitWithTimeout(OUTPUT_DRAIN_TIMEOUT_MS, Promise.all([exited, stdoutClosed, stderrClosed])))
      .then(() => new AppError("lost", `server "${name}" ${describeExit(child)}${this.stderrTail}`, getLogHint(name)));
    this.exitError.then((error) => this.#events.onClose(error));
  }

  /** `line` is a line, or the body of a `Content-Length` frame. */
  #handleStdoutLine(line: Buffer): void {
    // After a message has arrived as a line, a header is ordinary output.
    if (this.#framing !== "lines" && this.#consumeFrameHeader(line)) return;
    const messages = parseMessages(line) ?? [];
    const trailing = messages.length === 0 ? parseTrailingResponse(line) : undefined;
    if (trailing && !this.#sentResponseSignatures.includes(getResponseSignature(trailing.response))) {
      reportUnparsedOutput(this.#events, trailing.prefix);
      this.#events.onMessage(trailing.response);
      return;
    }
    dispatchMessages(this.#events, line, undefined, messages);
    if (messages.length > 0) this.#framing ??= "lines";
  }

  /** Returns whether `line` is a frame's header, or the blank line after which its body starts. */
  #consumeFrameHeader(line: Buffer): boolean {
    const lineStart = line.toString("latin1", 0, MAX_HEADER_BYTES);
    const contentLength = this.#contentLength;
    if (contentLength !== undefined) {
      if (HEADER_LINE.test(lineStart)) return true;
      this.#contentLength = undefined;
      if (line.length <= 1) {
        this.#framing = "headers";
        this.#stdoutSplitter.expectedBytes = contentLength;
        return true;
      }
    }
    const match = CONTENT_LENGTH_HEADER.exec(lineStart);
    if (match) this.#contentLength = Number(match[1]);
    return match !== null;
  }

  #writeBatch(batch: PendingWrite[]): void {
    const text = `${batch.map(({ line }) => line).join("\n")}\n`;
    this.#lastWrite = batch.at(-1);
    this.#unreadInputLength += text.length;
    this.#child?.process.stdin.write(text, (error) => {
      this.#unreadInputLength -= text.length;
      for (const write of batch) {
        if (error) write.reject(this.#createWriteError(write, error));
        else write.resolve();
      }
      if (this.#lastWrite === batch.at(-1)) this.#lastWrite = undefined;
    });
  }

  /** Buffered writes fail together, so only the last message provably lacks its newline and did not run. */
  #createWriteError(write: PendingWrite, error: unknown): AppError {
    const { name } = this.#server;
    const message = `server "${name}" is not reading its input`;
    if (write === this.#lastWrite && getErrno(error) === "EPIPE")
      return new ConnectionUnavailableError(message, `It may limit the size of a request. ${getLogHint(name)}`);
    return new AppError("lost", message, OUTCOME_UNKNOWN_HINT);
  }

  async #terminateProcess(): Promise<void> {
    if (!this.#child) return;
    const { process: child, exited, terminate } = this.#child;
    await terminate(() => {
      deferToEndOfTick(() => child.stdin.end());
      return waitWithTimeout(EXIT_GRACE_MS, exited);
    });
    for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
  }
}
