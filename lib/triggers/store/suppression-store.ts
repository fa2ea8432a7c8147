import { type ChannelMessage, computeDedupKey } from "../../channels/message.ts";
import type { StateDatabase } from "../../channels/state-database.ts";
import type { Rule } from "../rules/rule.ts";
import { getMessageField, getMessageTime, listPlaceholders, renderTemplate } from "../rules/template.ts";

/** The reason that a message which matches a rule did not fire it. */
export interface Suppression {
  /** The rule key that is responsible. */
  reason: "rateLimit" | "dedupWindow" | "threshold";
  /** The firing that opened the window. Null for `threshold`. */
  firing: number | null;
}

export interface SuppressionWindow {
  reason: Suppression["reason"];
  key: string;
  durationMs: number;
}

/** No digest equals it. */
const RATE_LIMIT_KEY = "null";
const MAX_SUPPRESSION_RECORDS = 100_000;

/** Undefined if `message` lacks a field of the key, since all such messages would otherwise be duplicates. */
function renderDedupKey({ raw: { dedupKey } }: Rule, message: ChannelMessage): string | undefined {
  if (!dedupKey) return undefined;
  const hasFields = listPlaceholders(dedupKey).every((field) => (getMessageField(field, message) ?? "") !== "");
  return hasFields ? renderTemplate(dedupKey, message) : undefined;
}

/** The windows that can suppress `message`, and that it opens if it fires `rule`. */
export function listWindows(rule: Rule, message: ChannelMessage, group: string): SuppressionWindow[] {
  const windows: SuppressionWindow[] = [];
  if (rule.rateLimitMs)
    windows.push({ reason: "rateLimit", key: RATE_LIMIT_KEY + group, durationMs: rule.rateLimitMs });
  if (!rule.dedupWindowMs) return windows;
  const key = computeDedupKey(message, renderDedupKey(rule, message)) + group;
  return [...windows, { reason: "dedupWindow", key, durationMs: rule.dedupWindowMs }];
}

/** The open `rateLimit` and `dedupWindow` windows, and a record of each message that did not fire a matching rule. */
export class SuppressionStore {
  readonly #database: StateDatabase;

  constructor(database: StateDatabase) {
    this.#database = database;
  }

  findSuppression(rule: string, message: ChannelMessage, windows: SuppressionWindow[]): Suppression | undefined {
    // A window that starts in the future means that the clock was set back. It must not silence the rule until then.
    const sql = "SELECT firing FROM suppression_windows WHERE rule = ? AND key = ? AND firedAt <= ? AND firedAt > ?";
    for (const { reason, key, durationMs } of windows) {
      const time = getMessageTime(message);
      const row = this.#database.getRow<Pick<Suppression, "firing">>(sql, rule, key, time, time - durationMs);
      if (row) return { reason, firing: row.firing };
    }
    return undefined;
  }

  openWindows(rule: string, message: ChannelMessage, windows: SuppressionWindow[], firingId: number): void {
    const sql = "REPLACE INTO suppression_windows VALUES (?, ?, ?, ?, ?)";
    for (const { key, durationMs } of windows) {
      const time = getMessageTime(message);
      this.#database.run(sql, rule, key, time, time + durationMs, firingId);
    }
  }

  releaseWindows(firingId: number): void {
    this.#database.run("DELETE FROM suppression_windows WHERE firing = ?", firingId);
  }

  recordSuppression(rule: string, seq: number, { reason, firing }: Suppression): void {
    this.#database.run("INSERT INTO suppressed_messages VALUES (?, ?, ?, ?)", seq, rule, reason, firing);
  }

  listSuppressions(seq: number): (Suppression & { rule: string })[] {
    return this.#database.getRows("SELECT rule, reason, firing FROM suppressed_messages WHERE seq = ?", seq);
  }

  /** Deletes the windows that closed before `time`, and the oldest records. */
  prune(time: number): void {
    this.#database.run("DELETE FROM suppression_windows WHERE until < ?", time);
    const sql = "DELETE FROM suppressed_messages WHERE rowid <= (SELECT max(rowid) FROM suppressed_messages) - ?";
    this.#database.run(sql, MAX_SUPPRESSION_RECORDS);
  }
}
