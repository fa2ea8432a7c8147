import type { DatabaseSync } from "node:sqlite";
import { isObject } from "../util/json/values.ts";
import { computeDigest } from "../util/text/digest.ts";
import { readLog } from "./log-reader.ts";
import { type ChannelMessage, computeDedupKey, getDeliveryKey } from "./message.ts";

/** The `user_version` of `state.db`. */
export const FORMAT_VERSION = 2;

/**
 * Times are in milliseconds since the epoch. `FiringRecord` describes the columns of `firings`. The schema uses `OR`
 * instead of `IN`, for which SQLite would build a temporary table at each write.
 */
const SCHEMA = `
  CREATE TABLE checkpoints (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
  CREATE TABLE append_keys (key TEXT UNIQUE, firstSeq INTEGER, count INTEGER, storedAt REAL);
  CREATE TABLE consumer_offsets (consumer TEXT, channel TEXT, seq INTEGER, PRIMARY KEY (consumer, channel)) WITHOUT ROWID;
  CREATE TABLE pauses (rule TEXT, since REAL, until REAL);

  CREATE TABLE firings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, rule TEXT, mode TEXT, seq INTEGER, state TEXT, firedAt REAL, changedAt REAL,
    ageFrom REAL, startedAt REAL, retryAt REAL, dismissedAt REAL, announcedAt REAL DEFAULT 0,
    attempts INTEGER DEFAULT 0, retryCount INTEGER DEFAULT 0, serverErrorCount INTEGER DEFAULT 0, heldBack INTEGER DEFAULT 0,
    mayHaveRun INTEGER DEFAULT 0, isConfirmed INTEGER DEFAULT 0, isManualRetry INTEGER DEFAULT 0, ruleDigest TEXT,
    actionDigest TEXT, idempotencyKey TEXT, bytes INTEGER, server TEXT, channel TEXT, reason TEXT, calls TEXT,
    prompt TEXT, output TEXT,
    phase TEXT AS (CASE
      WHEN state = 'pending' OR state = 'queued' OR state = 'running' THEN 'open'
      WHEN state = 'notified' OR state = 'done' OR state = 'declined' OR dismissedAt IS NOT NULL THEN 'resolved'
      ELSE 'dead' END)
  );
  CREATE INDEX firings_by_phase ON firings (phase);
  CREATE INDEX firings_by_seq ON firings (seq);
  CREATE INDEX queued_firings ON firings (rule) WHERE state = 'queued';
  CREATE INDEX queued_manual_retries ON firings (rule, ageFrom) WHERE state = 'queued' AND isManualRetry;
  CREATE INDEX running_firings ON firings (rule) WHERE state = 'running';
  CREATE INDEX pending_firings ON firings (changedAt) WHERE state = 'pending';
  CREATE INDEX retrying_firings ON firings (rule) WHERE retryAt IS NOT NULL;
  CREATE INDEX started_firings ON firings (rule, startedAt) WHERE startedAt IS NOT NULL;
  CREATE INDEX unsuccessful_firings ON firings (state, changedAt)
    WHERE state = 'failed' OR state = 'interrupted' OR state = 'skipped';
  CREATE TABLE messages (seq INTEGER PRIMARY KEY, line TEXT);

  -- The triggers keep these totals. A deleted dead letter moves to the phase 'pruned'.
  CREATE TABLE firing_totals (phase TEXT, state TEXT, count INTEGER, bytes INTEGER, PRIMARY KEY (phase, state)) WITHOUT ROWID;
  CREATE TRIGGER firing_inserted AFTER INSERT ON firings BEGIN
    INSERT INTO firing_totals VALUES (new.phase, new.state, 1, new.bytes)
      ON CONFLICT DO UPDATE SET count = count + 1, bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER firing_updated AFTER UPDATE OF state, dismissedAt, bytes ON firings BEGIN
    UPDATE firing_totals SET count = count - 1, bytes = bytes - old.bytes WHERE phase = old.phase AND state = old.state;
    INSERT INTO firing_totals VALUES (new.phase, new.state, 1, new.bytes)
      ON CONFLICT DO UPDATE SET count = count + 1, bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER firing_deleted AFTER DELETE ON firings BEGIN
    UPDATE firing_totals SET count = count - 1, bytes = bytes - old.bytes WHERE phase = old.phase AND state = old.state;
    INSERT INTO firing_totals SELECT 'pruned', old.state, 1, 0 WHERE old.phase = 'dead'
      ON CONFLICT DO UPDATE SET count = count + 1;
    DELETE FROM messages WHERE seq = old.seq AND NOT EXISTS (SELECT 1 FROM firings WHERE seq = old.seq);
  END;

  CREATE TABLE suppression_windows (
    rule TEXT, key TEXT, firedAt REAL, until REAL, firing INTEGER, PRIMARY KEY (rule, key)
  ) WITHOUT ROWID;
  CREATE INDEX windows_by_firing ON suppression_windows (firing);
  CREATE TABLE suppressed_messages (seq INTEGER, rule TEXT, reason TEXT, firing INTEGER);

  CREATE TABLE rule_groups (id INTEGER PRIMARY KEY, scope TEXT, name TEXT, lastSeen REAL, count INTEGER);
  CREATE INDEX groups_by_last_seen ON rule_groups (scope, lastSeen);
  CREATE TABLE threshold_matches (id INTEGER PRIMARY KEY, scope TEXT, name TEXT, time REAL);`;

/** A file that 0.1.0 wrote lacks the last three tables. */
const PREPARE_FORMAT_1 = `
  ALTER TABLE firings RENAME TO old_firings;
  CREATE TABLE IF NOT EXISTS rule_windows (rule, key, firedAt, until, firing);
  CREATE TABLE IF NOT EXISTS held_back (firing INTEGER PRIMARY KEY, count);
  CREATE TABLE IF NOT EXISTS firing_messages (firing INTEGER PRIMARY KEY, line);`;

const COPY_FORMAT_1 = `
  INSERT INTO checkpoints SELECT * FROM marks WHERE name != 'paused';
  INSERT INTO checkpoints SELECT DISTINCT 'rules file', 'loaded' FROM old_firings;
  INSERT INTO pauses SELECT '', 0, NULL FROM marks WHERE name = 'paused' AND value = 1;
  INSERT OR IGNORE INTO messages SELECT seq, line FROM firing_messages JOIN old_firings ON id = firing;
  INSERT INTO firings (
    id, rule, mode, seq, state, firedAt, changedAt, ageFrom, announcedAt, startedAt, dismissedAt, attempts, heldBack,
    mayHaveRun, isConfirmed, isManualRetry, ruleDigest, bytes, server, channel, reason, calls, prompt, output
  ) SELECT
    id, rule, mode, seq, state, firedAt, changedAt, changedAt, changedAt, startedAt,
    iif(state IN ('failed', 'interrupted', 'skipped', 'cancelled', 'expired'), unixepoch() * 1000, NULL),
    startedAt IS NOT NULL, coalesce((SELECT count FROM held_back WHERE firing = id), 0),
    state IN ('done', 'failed', 'interrupted'),
    mode = 'retry' OR mode = 'confirm' AND (state = 'queued' OR startedAt IS NOT NULL), mode = 'retry',
    iif(fingerprint IS NULL, NULL, compute_digest(fingerprint)),
    length(prompt) + coalesce(length(output), 0) + coalesce((SELECT length(line) FROM messages WHERE seq = old_firings.seq), 0),
    server, channel, reason, calls, prompt, output
  FROM old_firings;
  REPLACE INTO suppression_windows SELECT * FROM rule_windows;
  REPLACE INTO suppression_windows SELECT *, NULL FROM windows;
  DROP TABLE marks; DROP TABLE old_firings; DROP TABLE windows; DROP TABLE rule_windows; DROP TABLE held_back;
  DROP TABLE firing_messages;`;

/** Format 1 left the messages of most firings in the log alone. */
function copyFiringMessages(connection: DatabaseSync, messages: ChannelMessage[]): void {
  const rows = connection.prepare("SELECT DISTINCT seq FROM old_firings WHERE mode != 'notify'").all();
  const seqs = new Set(rows.map(({ seq }) => seq));
  const insert = connection.prepare("INSERT OR IGNORE INTO messages VALUES (?, ?)");
  for (const message of messages) if (seqs.has(message.seq)) insert.run(message.seq, JSON.stringify(message));
}

/** Format 1 recognized a repeated webhook delivery by searching the log for its id. */
function indexDeliveries(connection: DatabaseSync, messages: ChannelMessage[]): void {
  const insert = connection.prepare(
    "INSERT INTO append_keys VALUES (?, ?, 1, ?) ON CONFLICT DO UPDATE SET count = count + 1",
  );
  for (const { serverName, metadata, seq, timestamp } of messages)
    if (isObject(metadata) && typeof metadata.delivery === "string")
      insert.run(computeDigest(getDeliveryKey(serverName, metadata.delivery)), seq, Date.parse(timestamp) || 0);
}

/**
 * Format 1 keyed a `dedupWindow` by the first 256 code points of the content: 0.1.0 as JSON, and 0.2.0 as a digest.
 * The message that opened the window, which has its time, gives the current key.
 */
function convertDedupKeys(connection: DatabaseSync, messages: ChannelMessage[]): void {
  const windows = connection.prepare("SELECT firedAt FROM suppression_windows").all();
  const times = new Set(windows.map(({ firedAt }) => firedAt));
  connection.exec("CREATE INDEX windows_by_key ON suppression_windows (key)");
  const update = connection.prepare(
    "UPDATE OR REPLACE suppression_windows SET key = ? WHERE key IN (?, ?) AND firedAt = ?",
  );
  for (const message of messages.filter(({ timestamp }) => times.has(Date.parse(timestamp)))) {
    const prefix = [...message.content.slice(0, 512)].slice(0, 256).join("");
    const oldKeys = [JSON.stringify(prefix), computeDedupKey(message, prefix)];
    update.run(computeDedupKey(message), ...oldKeys, Date.parse(message.timestamp));
  }
  connection.exec("DROP INDEX windows_by_key");
}

/** Brings a database of format `version` (0 if it is empty) to the current one. The caller holds a transaction. */
export function migrateDatabase(connection: DatabaseSync, version: number, home?: string): void {
  if (version === 0) connection.exec(SCHEMA);
  if (version === 1) {
    const messages = home ? readLog(home, {}).messages : [];
    connection.function("compute_digest", (text) => computeDigest(String(text)));
    connection.exec(PREPARE_FORMAT_1 + SCHEMA);
    copyFiringMessages(connection, messages);
    connection.exec(COPY_FORMAT_1);
    indexDeliveries(connection, messages);
    convertDedupKeys(connection, messages);
  }
  connection.exec(`PRAGMA user_version = ${FORMAT_VERSION}`);
}
