import { type ChannelMessage, parseLogRecord } from "../../channels/message.ts";
import type { StateDatabase } from "../../channels/state-database.ts";
import type { CallRecord, Firing, FiringState } from "../../protocol/channels.ts";
import { AppError } from "../../util/errors.ts";
import { expireFiring, type FiringChanges, type FiringRecord } from "../firing-state.ts";

/** `dead` is an unresolved dead letter, and `pruned` one that has been deleted from the history. */
export type FiringPhase = "open" | "dead" | "resolved" | "pruned";

export interface HistoryQuery {
  rule?: string;
  seq?: number;
  onlyUnresolved?: boolean;
}

export interface HistoryLimits {
  maxCount: number;
  maxBytes: number;
}

type FiringRow = Omit<Firing, "firedAt" | "changedAt" | "dismissedAt" | "calls"> &
  Pick<FiringRecord, "changedAt" | "dismissedAt" | "retryAt"> & { firedAt: number; calls: string | null };

const DEFAULT_HISTORY_LIMITS: HistoryLimits = { maxCount: 100_000, maxBytes: 1024 ** 3 };
/** Only a pending firing keeps its whole prompt, for the person who confirms it. */
const MAX_STORED_PROMPT_LENGTH = 2000;
const PAGE_SIZE = 200;

const RECORD_COLUMNS = `id, rule, mode, seq, server, channel, state, reason, changedAt, ageFrom, startedAt, retryAt,
  dismissedAt, attempts, retryCount, serverErrorCount, mayHaveRun, isConfirmed, isManualRetry, ruleDigest, actionDigest,
  idempotencyKey`;
const PUBLIC_COLUMNS = `id, rule, mode, seq, state, server, channel, prompt, firedAt, changedAt, reason, output, calls,
  heldBack, attempts, dismissedAt, retryAt`;
const DEFAULT_FIELDS = {
  reason: null,
  startedAt: null,
  retryAt: null,
  dismissedAt: null,
  attempts: 0,
  retryCount: 0,
  serverErrorCount: 0,
  mayHaveRun: false,
  isConfirmed: false,
  isManualRetry: false,
  ruleDigest: null,
  actionDigest: null,
  idempotencyKey: null,
} satisfies FiringChanges;

type NewFiring = Omit<FiringRecord, "id" | "seq" | "server" | "channel" | keyof typeof DEFAULT_FIELDS> & FiringChanges;

/** As JSON, since SQLite's text ends at a NUL. */
function serializePrompt(prompt: string, state: FiringState): string {
  return JSON.stringify(state === "pending" ? prompt : prompt.slice(0, MAX_STORED_PROMPT_LENGTH).toWellFormed());
}

function toPublicFiring({ retryAt, ...row }: FiringRow): Firing {
  // While `serve` is down, nothing records that a confirmation has expired.
  const { state = row.state, reason = row.reason } = expireFiring(row, Date.now()) ?? {};
  return {
    ...row,
    state,
    reason: retryAt === null ? reason : `${reason}; trying again`,
    prompt: JSON.parse(row.prompt),
    output: row.output ?? (row.attempts > 0 ? "" : null),
    firedAt: new Date(row.firedAt).toISOString(),
    changedAt: new Date(row.changedAt).toISOString(),
    dismissedAt: row.dismissedAt === null ? null : new Date(row.dismissedAt).toISOString(),
    calls: JSON.parse(row.calls ?? "[]"),
  };
}

function createUnknownFiringError(id: number): AppError {
  return new AppError("usage", `there is no firing ${id}`, "List them: chatcli triggers history");
}

/** The `firings` table and their messages. The open firings are the durable queue, and the others the history. */
export class FiringStore {
  readonly #database: StateDatabase;

  constructor(database: StateDatabase) {
    this.#database = database;
  }

  insertFiring(fields: NewFiring, message: ChannelMessage, prompt: string): FiringRecord {
    const { seq, serverName: server, channel } = message;
    const firing = { ...DEFAULT_FIELDS, ...fields, seq, server, channel, id: 0 };
    const line = firing.mode === "notify" ? "" : JSON.stringify(message);
    if (line) this.#database.run("INSERT OR IGNORE INTO messages VALUES (?, ?)", seq, line);
    const storedPrompt = serializePrompt(prompt, firing.state);
    firing.id = this.#database.run(
      `INSERT INTO firings (rule, mode, seq, server, channel, state, reason, firedAt, changedAt, ageFrom, dismissedAt,
        ruleDigest, actionDigest, prompt, bytes) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
      ...[firing.rule, firing.mode, seq, server, channel, firing.state, firing.reason],
      ...[firing.changedAt, firing.changedAt, firing.ageFrom, firing.dismissedAt],
      ...[firing.ruleDigest, firing.actionDigest, storedPrompt, Buffer.byteLength(line) + storedPrompt.length],
    ).lastRowId;
    return firing;
  }

  updateFiring(id: number, changes: FiringChanges): void {
    const assignments = Object.keys(changes).map((column) => `${column} = ?`);
    const values = Object.values(changes).map((value) => (typeof value === "boolean" ? Number(value) : value));
    this.#database.run(`UPDATE firings SET ${assignments} WHERE id = ?`, ...values, id);
  }

  setPrompt({ id, state }: FiringRecord, prompt: string): void {
    const sql = "UPDATE firings SET bytes = bytes - length(prompt) + length(?1), prompt = ?1 WHERE id = ?2";
    this.#database.run(sql, serializePrompt(prompt, state), id);
  }

  setOutput(id: number, output: string, calls: CallRecord[]): void {
    this.#database.run(
      "UPDATE firings SET bytes = bytes - coalesce(length(output), 0) + length(?1), output = ?1, calls = ?2 WHERE id = ?3",
      ...[output.replaceAll("\0", "\uFFFD"), JSON.stringify(calls), id],
    );
  }

  addSuppressedCount(id: number, count: number): void {
    this.#database.run("UPDATE firings SET heldBack = heldBack + ? WHERE id = ?", count, id);
  }

  /** Undefined for a notification, and for a firing of format 1 whose message had left the log. */
  getMessage(seq: number): ChannelMessage | undefined {
    const line = this.#database.getValue<string>("SELECT line FROM messages WHERE seq = ?", seq);
    return parseLogRecord(line ?? "")?.message;
  }

  /** SQLite uses a partial index only if `condition` repeats the index's own. */
  #listRecords(condition: string, ...values: (string | number | null)[]): FiringRecord[] {
    const sql = `SELECT ${RECORD_COLUMNS} FROM firings WHERE ${condition}`;
    const records = this.#database.getRows<FiringRecord>(sql, ...values);
    for (const record of records)
      for (const flag of ["mayHaveRun", "isConfirmed", "isManualRetry"] as const) record[flag] = Boolean(record[flag]);
    return records;
  }

  getRecord(id: number): FiringRecord {
    const [record] = this.#listRecords("id = ?", id);
    if (!record) throw createUnknownFiringError(id);
    return record;
  }

  /**
   * With `pausedSince`, only the manual retries that were requested during the pause. `limit` is part of the statement,
   * since SQLite compiles it again whenever a bound limit is set.
   */
  listQueued(rule: string, limit: number, pausedSince?: number): FiringRecord[] {
    if (pausedSince === undefined)
      return this.#listRecords(`state = 'queued' AND rule = ? ORDER BY id LIMIT ${limit}`, rule);
    const condition = "state = 'queued' AND isManualRetry AND rule = ? AND ageFrom >= ?";
    return this.#listRecords(`${condition} ORDER BY ageFrom LIMIT ${limit}`, rule, pausedSince);
  }

  listRunning(): FiringRecord[] {
    return this.#listRecords("state = 'running'");
  }

  listRetrying(): FiringRecord[] {
    return this.#listRecords("retryAt IS NOT NULL");
  }

  /** The dead letters and confirmations that have changed since `markAnnounced`. */
  listUnannounced(): FiringRecord[] {
    return this.#listRecords("(phase = 'dead' OR state = 'pending') AND changedAt > announcedAt ORDER BY +id");
  }

  markAnnounced(ids: number[], time: number): void {
    const sql = "UPDATE firings SET announcedAt = ? WHERE id IN (SELECT value FROM json_each(?))";
    this.#database.run(sql, time, JSON.stringify(ids));
  }

  listPendingSince(time: number, limit: number): FiringRecord[] {
    return this.#listRecords("state = 'pending' AND changedAt < ? LIMIT ?", time, limit);
  }

  listPhase(phase: FiringPhase, afterId: number, limit: number): FiringRecord[] {
    return this.#listRecords("phase = ? AND id > ? ORDER BY id LIMIT ?", phase, afterId, limit);
  }

  /** Whether the history or a pause has this rule, which may have been deleted since. */
  hasRuleRecords(rule: string): boolean {
    const selects = ["pauses", "firings", "suppressed_messages"].map(
      (table) => `SELECT 1 FROM ${table} WHERE rule = ?1`,
    );
    return this.#database.getRow(`${selects.join(" UNION ALL ")} LIMIT 1`, rule) !== undefined;
  }

  countRunning(rule: string): number {
    return this.#database.getValue("SELECT count(*) FROM firings WHERE state = 'running' AND rule = ?", rule) ?? 0;
  }

  /** The times of a rule's first attempts after `time`, in ascending order. */
  listStartTimes(rule: string, time: number): number[] {
    const sql = "SELECT startedAt FROM firings WHERE rule = ? AND startedAt > ? ORDER BY startedAt";
    return this.#database.getRows<{ startedAt: number }>(sql, rule, time).map(({ startedAt }) => startedAt);
  }

  countEndedSince(state: "failed" | "interrupted" | "skipped", time: number): number {
    return (
      this.#database.getValue(`SELECT count(*) FROM firings WHERE state = '${state}' AND changedAt > ?`, time) ?? 0
    );
  }

  /** The number of firings in `phases` for each state that has any. */
  countByState(...phases: FiringPhase[]): Partial<Record<FiringState, number>> {
    const sql = `SELECT state, sum(count) AS count FROM firing_totals
      WHERE phase IN (SELECT value FROM json_each(?)) AND count > 0 GROUP BY state`;
    const rows = this.#database.getRows<{ state: FiringState; count: number }>(sql, JSON.stringify(phases));
    return Object.fromEntries(rows.map(({ state, count }) => [state, count]));
  }

  /** A message that several firings share counts in the `bytes` of each. */
  getTotals(phase: FiringPhase): { count: number; bytes: number } {
    const sql = "SELECT total(count) AS count, total(bytes) AS bytes FROM firing_totals WHERE phase = ?";
    return this.#database.getRow(sql, phase) as { count: number; bytes: number };
  }

  /** Resolves every dead letter, or those of one rule, and returns their number. */
  dismissAll(now: number, rule?: string): number {
    const sql = "UPDATE firings SET dismissedAt = ? WHERE phase = 'dead' AND coalesce(rule = ?, 1)";
    const { changeCount } = this.#database.run(sql, now, rule ?? null);
    if (rule !== undefined) return changeCount;
    const prunedCount = this.getTotals("pruned").count;
    this.#database.run("DELETE FROM firing_totals WHERE phase = 'pruned'");
    return changeCount + prunedCount;
  }

  /** Deletes a batch of the oldest ended firings over `limits`, resolved ones first. Returns whether it deleted any. */
  pruneHistory(limits: HistoryLimits = DEFAULT_HISTORY_LIMITS): boolean {
    const [resolved, dead] = [this.getTotals("resolved"), this.getTotals("dead")];
    const excessCount = resolved.count + dead.count - limits.maxCount;
    if (excessCount <= 0 && resolved.bytes + dead.bytes <= limits.maxBytes) return false;
    const sql = "DELETE FROM firings WHERE id IN (SELECT id FROM firings WHERE phase = ? ORDER BY id LIMIT ?)";
    const batchSize = Math.min(Math.max(excessCount, 1), PAGE_SIZE);
    return this.#database.run(sql, resolved.count > 0 ? "resolved" : "dead", batchSize).changeCount > 0;
  }

  #listFirings(condition: string, ...values: (string | number | null)[]): Firing[] {
    const sql = `SELECT ${PUBLIC_COLUMNS} FROM firings WHERE ${condition}`;
    return this.#database.getRows<FiringRow>(sql, ...values).map(toPublicFiring);
  }

  getFiring(id: number): Firing {
    const [firing] = this.#listFirings("id = ?", id);
    if (!firing) throw createUnknownFiringError(id);
    return firing;
  }

  listPending(): Firing[] {
    return this.#listFirings("state = 'pending' ORDER BY +id").filter(({ state }) => state === "pending");
  }

  /** The notifications about messages after `ackedSeq` among the newest page of firings, oldest first. */
  listUnreadNotifications(ackedSeq: number): Firing[] {
    const condition = "id > (SELECT max(id) FROM firings) - ? AND state = 'notified' AND +seq > ? ORDER BY id";
    return this.#listFirings(condition, PAGE_SIZE, ackedSeq);
  }

  /** The newest `limit` firings that match, oldest first. Pages keep a long history out of memory. */
  *readHistoryPages({ rule, seq, onlyUnresolved }: HistoryQuery, limit: number): Generator<Firing[]> {
    const conditions = ["coalesce(rule = ?, 1)"];
    if (seq !== undefined) conditions.push(`seq = ${seq}`);
    if (onlyUnresolved) conditions.push("phase = 'dead'");
    const condition = conditions.join(" AND ");
    const sql = `SELECT id FROM firings WHERE ${condition} ORDER BY id DESC LIMIT 1 OFFSET ?`;
    let afterId = this.#database.getValue(sql, rule ?? null, limit) ?? 0;
    for (let remaining = limit; remaining > 0; remaining -= PAGE_SIZE) {
      const pageSize = Math.min(remaining, PAGE_SIZE);
      const page = this.#listFirings(`${condition} AND id > ? ORDER BY id LIMIT ?`, rule ?? null, afterId, pageSize);
      if (page.length === 0) return;
      afterId = (page.at(-1) as Firing).id;
      yield page;
    }
  }
}
