import { type AuditRecord, type CallOutcome, getAuditLogPath } from "../../util/audit-log.ts";
import { readFileIfExists } from "../../util/io/files.ts";

/** One call: its first record, with the outcome of its last. A call that 0.2.0 recorded has no `callId`. */
export type AuditRow = AuditRecord & { timestamp: string; tool: string; outcome: CallOutcome };

export interface AuditLogContents {
  /** Oldest first. */
  rows: AuditRow[];
  /** The `path:line` of each line that is not a record, such as one that a failed write left incomplete. */
  invalidLines: string[];
}

function parseRecord(line: string): (AuditRecord & { timestamp: string }) | undefined {
  try {
    const record = JSON.parse(line);
    const { timestamp, caller, tool = "" } = record;
    return typeof timestamp === "string" && typeof caller === "string" && typeof tool === "string" ? record : undefined;
  } catch {
    return undefined;
  }
}

/** Reads the calls in the rotated and the current audit log. A call with no end record is `unknown`. */
export function readAuditLog(home: string): AuditLogContents {
  const path = getAuditLogPath(home);
  const rows: AuditRow[] = [];
  const invalidLines: string[] = [];
  const unfinishedRows = new Map<string | undefined, AuditRow>();
  for (const filePath of [`${path}.1`, path]) {
    const lines = readFileIfExists(filePath)?.split("\n") ?? [];
    for (const [index, line] of lines.entries()) {
      const record = parseRecord(line);
      if (!record && line.trim()) invalidLines.push(`${filePath}:${index + 1}`);
      if (!record?.tool) continue;
      const { callId, outcome, errorCode, durationMs } = record;
      const startedRow = unfinishedRows.get(callId);
      if (startedRow && outcome) {
        Object.assign(startedRow, { outcome, errorCode, durationMs });
        unfinishedRows.delete(callId);
        continue;
      }
      const defaultOutcome = record.decision === "refused" ? "refused" : "unknown";
      const row = Object.assign(record, { tool: record.tool, outcome: outcome ?? defaultOutcome });
      rows.push(row);
      if (callId && !outcome) unfinishedRows.set(callId, row);
    }
  }
  return { rows, invalidLines };
}
