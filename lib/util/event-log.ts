import { join } from "node:path";
import { type ConsolaInstance, createConsola, LogLevels, type LogObject } from "consola/core";
import { createBatchQueue, deferToEndOfTick } from "./async/tick.ts";
import { AuditLog } from "./audit-log.ts";
import { getErrorMessage } from "./errors.ts";
import { LogFile } from "./io/log-file.ts";
import type { Caller } from "./process/caller.ts";

export interface LogEvent {
  time: string;
  level: "debug" | "info" | "warn" | "error";
  /** The name of the server, rule or daemon component that logged the event. */
  source: string;
  message: string;
  hint?: string;
}

/** A process's writer of `chatcli.log` and of the audit log. A write error never fails a call. */
export class EventLog {
  readonly auditLog: AuditLog;
  readonly #consola: ConsolaInstance;

  constructor({ home, env }: Caller) {
    const level = LogLevels[env.CHATCLI_LOG_LEVEL?.toLowerCase() as LogEvent["level"]] ?? LogLevels.info;
    this.#consola = createConsola({ level, throttle: 0 });
    this.auditLog = new AuditLog(home, ({ source, message, hint }) => this.write("error", source, message, hint));
    const file = new LogFile(join(home, "chatcli.log"));
    const enqueueLine = createBatchQueue<string>((lines) => tryAppendLines(file, lines));
    this.addListener((event) => enqueueLine(formatLogLine(event)));
  }

  addListener(listener: (event: LogEvent) => void): void {
    const log = ({ date, type, tag, args: [message, hint] }: LogObject): void =>
      listener({ time: date.toISOString(), level: type as LogEvent["level"], source: tag, message, hint });
    this.#consola.addReporter({ log });
  }

  write(level: LogEvent["level"], source: string, message: string, hint?: string): void {
    this.#consola[level]({ tag: source, args: [message, hint] });
  }

  /** Discards further events. Writing them would recreate a home that was deleted. */
  mute(): void {
    this.#consola.level = LogLevels.silent;
  }

  warnIfTrusted({ name, trust }: { name: string; trust: boolean }): void {
    if (trust) this.write("warn", name, "MCP server has trust=true: every tool is auto-approved");
  }

  /** Logs uncaught exceptions and unhandled rejections, which then no longer terminate the process. */
  logUncaughtErrors(): void {
    const logError = (error: unknown): void =>
      this.write("error", "daemon", `unexpected: ${(error as Error)?.stack ?? getErrorMessage(error)}`);
    process.on("uncaughtException", logError).on("unhandledRejection", logError);
  }

  /** Resolves when every event has been written. */
  flush(): Promise<void> {
    return new Promise((resolve) => deferToEndOfTick(resolve));
  }
}

function formatLogLine({ time, level, source, message }: LogEvent): string {
  return `${time} ${level.toUpperCase()} ${source}: ${message}`.replace(/\p{Cc}+/gu, " ");
}

function tryAppendLines(file: LogFile, lines: string[]): void {
  try {
    file.append(`${lines.join("\n")}\n`);
  } catch {
    // There is no other log in which to report the error.
  }
}
