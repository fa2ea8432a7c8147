import { rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { deferToEndOfTick } from "./async/tick.ts";
import { getFileErrorReason } from "./errors.ts";
import type { HealthIssue } from "./health.ts";
import { createPrivateDirectory, tryStat } from "./io/files.ts";
import { LogFile } from "./io/log-file.ts";
import { getRunDirectory } from "./io/run-paths.ts";

export type CallOutcome = "ok" | "error" | "refused" | "unknown";

/** One line of the audit log, without its `timestamp`. A record that has no `tool` is not about a call. */
export interface AuditRecord {
  tool?: string;
  caller: string;
  decision?: string;
  rule?: string;
  /** Joins the record that is written before a call is sent with the one that is written when it ends. */
  callId?: string;
  client?: string;
  session?: string;
  arguments?: unknown;
  outcome?: CallOutcome;
  errorCode?: string;
  durationMs?: number;
}

export function getAuditLogPath(home: string): string {
  return `${home}/mcp/audit.jsonl`;
}

/**
 * Appends to the audit log, which all of a home's processes share. A write failure does not fail the call. It leaves a
 * marker file, so that whichever process answers `status` reports it.
 */
export class AuditLog {
  readonly #file: LogFile;
  readonly #failureMarkerPath: string;
  readonly #onFailure: (issue: HealthIssue) => void;
  #issue?: HealthIssue;
  #queuedLines = "";

  /** `onFailure` is called for the first of consecutive write failures. */
  constructor(home: string, onFailure: (issue: HealthIssue) => void) {
    this.#file = new LogFile(getAuditLogPath(home));
    this.#failureMarkerPath = `${getRunDirectory(home)}/audit.failed`;
    this.#onFailure = onFailure;
  }

  /** Writes synchronously, so that the record survives a crash of this process. */
  append(record: AuditRecord): void {
    this.enqueue(record);
    this.flush();
  }

  /** Writes `record` at the next `flush` or the end of the tick, so that concurrent calls share one write. */
  enqueue(record: AuditRecord): void {
    if (!this.#queuedLines) deferToEndOfTick(() => this.flush());
    this.#queuedLines += `{"timestamp":"${new Date().toISOString()}",${JSON.stringify(record).slice(1)}\n`;
  }

  flush(): void {
    const lines = this.#queuedLines;
    if (!lines) return;
    this.#queuedLines = "";
    try {
      // A failed write may have left a partial line.
      this.#file.append(this.#issue ? `\n${lines}` : lines);
      this.#issue = undefined;
    } catch (error) {
      this.#recordFailure(error);
    }
  }

  /** The health check. After a failure in any process, it tests the log by appending a record of the gap. */
  listIssues(): HealthIssue[] {
    if (!this.#issue && !tryStat(this.#failureMarkerPath)) return [];
    this.append({ caller: "audit", decision: "resumed after a write failure" });
    if (this.#issue) return [this.#issue];
    rmSync(this.#failureMarkerPath, { force: true });
    return [];
  }

  #recordFailure(error: unknown): void {
    const isFirstFailure = !this.#issue;
    const message = `cannot write the audit log ${this.#file.path}: ${getFileErrorReason(error)}`;
    const hint = "Calls are not being recorded. Check the disk's free space and the path's permissions.";
    this.#issue = { severity: "problem", source: "audit", message, hint };
    if (isFirstFailure) this.#onFailure(this.#issue);
    try {
      // The marker is empty, so it can be created on a disk that has no free block.
      createPrivateDirectory(dirname(this.#failureMarkerPath));
      writeFileSync(this.#failureMarkerPath, "", { mode: 0o600 });
    } catch {
      // This process still reports `#issue`.
    }
  }
}
