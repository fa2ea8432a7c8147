import { rmSync } from "node:fs";
import { AppError, getErrorMessage } from "../util/errors.ts";
import { HealthRegistry } from "../util/health.ts";
import { tryStat } from "../util/io/files.ts";
import { computeDigest } from "../util/text/digest.ts";
import type { ChannelStore } from "./channel-store.ts";
import { getLogPath, listRetainedSegments, readLog, readRecordsAfter } from "./log-reader.ts";
import { LogWriter } from "./log-writer.ts";
import { type ChannelMessage, estimateMessageBytes, type NewMessage, serializeLogRecord } from "./message.ts";

export interface AppendOptions {
  /** For seven days, another append with this key stores nothing and resolves to the seqs of the first. */
  key?: string;
  /** For a sender that cannot be refused: while storage fails, the messages wait in memory. */
  waitsForStorage?: boolean;
}

export interface MessageLogOptions {
  health?: HealthRegistry;
  writer?: LogWriter;
  /** False if no rule will evaluate the messages, so that rotation may delete unevaluated ones. */
  retainsUnevaluated?: boolean;
  maxRetainedBytes?: number;
}

interface PendingAppend extends AppendOptions {
  newMessages: NewMessage[];
  timestamp: string;
  bytes: number;
  /** Set by the write. */
  messages: ChannelMessage[];
  completion: PromiseWithResolvers<number[]>;
}

/** A row of `append_keys`. */
interface KeyRecord {
  firstSeq: number;
  count: number;
  storedAt: number;
}

const KEY_TTL_MS = 7 * 86_400_000;
/** Limits one write, so that a segment rotates near its nominal size. One append is never split. */
const MAX_WRITE_BYTES = 256 * 1024;
const MAX_WAITING_BYTES = 32 * 1024 * 1024;
const MAX_RETAINED_BYTES = 1024 ** 3;
const STORAGE_RETRY_MS = 500;
const MAINTENANCE_DELAY_MS = 100;
const HEALTH_KEY = "message log";
const BACKLOG_HINT = "Let the rules evaluate them (see chatcli status), or delete them: chatcli channels clear";
const DISK_HINT = "Free some disk space, or check the disk.";

/**
 * Appends messages to `channels.jsonl` with group commit. Only the holder of `serve`'s lock has one.
 *
 * The first line of an append records its key and its length. The log alone therefore decides after a crash which
 * appends happened, and the `append_keys` table is an index of it, complete up to the checkpoint `indexed`.
 */
export class MessageLog {
  /** The highest seq that has been assigned. */
  lastSeq: number;
  /** The highest seq that is durable. */
  committedSeq: number;
  /** Called with messages once they are durable. */
  onCommit?: (messages: ChannelMessage[]) => void;
  readonly #store: ChannelStore;
  readonly #writer: LogWriter;
  readonly #health: HealthRegistry;
  readonly #retainsUnevaluated: boolean;
  readonly #maxRetainedBytes: number;
  readonly #uncommittedKeys = new Map<string, Promise<number[]>>();
  readonly #unindexedKeys = new Map<string, KeyRecord>();
  #unwritten: PendingAppend[] = [];
  #unwrittenBytes = 0;
  #unsynced: PendingAppend[] = [];
  #retainedBytes = 0;
  #storageError?: AppError;
  #isWriteScheduled = false;
  #activeSync?: Promise<void>;
  #retryTimer?: ReturnType<typeof setTimeout>;
  #maintenanceTimer?: ReturnType<typeof setTimeout>;

  constructor(store: ChannelStore, options: MessageLogOptions = {}) {
    this.#store = store;
    this.#writer = options.writer ?? new LogWriter(store.home);
    this.#health = options.health ?? new HealthRegistry();
    this.#retainsUnevaluated = options.retainsUnevaluated ?? true;
    this.#maxRetainedBytes = options.maxRetainedBytes ?? MAX_RETAINED_BYTES;
    this.#writer.onRotate = () => this.#measureRetainedSegments();
    this.#measureRetainedSegments();
    this.#adoptForeignLog();
    this.lastSeq = store.lastSeq;
    this.committedSeq = this.lastSeq;
    this.#recoverAppends();
  }

  /** Rules never evaluate a log that predates `state.db`. Another program's log may be unordered, so all is read. */
  #adoptForeignLog(): void {
    const { database, home } = this.#store;
    if (database.getCheckpoint("evaluated") === undefined)
      database.setCheckpoint("evaluated", Math.max(this.#store.lastSeq, readLog(home, {}).lastSeq));
  }

  /** Indexes the keys that a crash left unindexed, and removes an append that it left incomplete. */
  #recoverAppends(): void {
    const { database, home } = this.#store;
    const indexedSeq = database.getCheckpoint("indexed") ?? 0;
    if (indexedSeq >= this.lastSeq) return;
    let lastAppend: (KeyRecord & { key?: string }) | undefined;
    for (const { message, append } of readRecordsAfter(home, indexedSeq)) {
      const storedAt = Date.parse(message.timestamp);
      if (append) lastAppend = { ...append, firstSeq: message.seq, storedAt };
      if (!lastAppend || message.seq < lastAppend.firstSeq + lastAppend.count - 1) continue;
      if (lastAppend.key) this.#unindexedKeys.set(lastAppend.key, lastAppend);
      lastAppend = undefined;
    }
    database.setCheckpoint("reserved", this.lastSeq);
    this.#writer.recover(lastAppend?.firstSeq);
    this.#saveIndex();
  }

  /** Stores all of `newMessages` or none, and resolves to their seqs once they are durable. */
  async appendMessages(newMessages: NewMessage[], options: AppendOptions = {}): Promise<number[]> {
    if (newMessages.length === 0) return [];
    const key = options.key === undefined ? undefined : computeDigest(options.key);
    const earlierSeqs = key && this.#findAppend(key);
    if (earlierSeqs) return earlierSeqs;
    const bytes = newMessages.reduce((sum, message) => sum + estimateMessageBytes(message), 0);
    if (this.#storageError && options.waitsForStorage && this.#unwrittenBytes + bytes > MAX_WAITING_BYTES)
      throw this.#storageError;
    const { waitsForStorage } = options;
    const completion = Promise.withResolvers<number[]>();
    const timestamp = new Date().toISOString();
    this.#unwritten.push({ key, waitsForStorage, newMessages, timestamp, bytes, messages: [], completion });
    this.#unwrittenBytes += bytes;
    if (key) this.#uncommittedKeys.set(key, completion.promise);
    // Notifications are written before a response that arrived with them is passed on.
    if (waitsForStorage && !this.#storageError) this.#scheduleWrite(queueMicrotask);
    // One write serves all the connections that are read in one turn of the event loop.
    if (!waitsForStorage) this.#scheduleWrite(setImmediate);
    return completion.promise;
  }

  #findAppend(key: string): number[] | Promise<number[]> | undefined {
    const sql = "SELECT firstSeq, count FROM append_keys WHERE key = ? AND storedAt > ?";
    const record =
      this.#unindexedKeys.get(key) ?? this.#store.database.getRow<KeyRecord>(sql, key, Date.now() - KEY_TTL_MS);
    if (!record) return this.#uncommittedKeys.get(key);
    return Array.from({ length: record.count }, (_, index) => record.firstSeq + index);
  }

  #scheduleWrite(schedule: (callback: () => void) => unknown): void {
    if (this.#isWriteScheduled) return;
    this.#isWriteScheduled = true;
    schedule(() => this.#writeAppends());
  }

  #writeAppends(): void {
    this.#isWriteScheduled = false;
    try {
      while (this.#unwritten.length > 0) this.#writeGroup();
    } catch (error) {
      this.#handleStorageError(error);
    }
    this.#startSync();
  }

  #writeGroup(): void {
    if (this.#retainedBytes >= this.#maxRetainedBytes)
      throw new AppError("storage", "unevaluated messages have reached the limit of 1 GiB", BACKLOG_HINT);
    let groupBytes = 0;
    let seq = this.lastSeq;
    let text = "";
    const group: PendingAppend[] = [];
    for (const append of this.#unwritten) {
      if (groupBytes >= MAX_WRITE_BYTES) break;
      const { key, newMessages, timestamp } = append;
      append.messages = newMessages.map((message) => ({ ...message, timestamp, seq: ++seq }));
      const header = key || newMessages.length > 1 ? { key, count: newMessages.length } : undefined;
      for (const [index, message] of append.messages.entries())
        text += serializeLogRecord({ message, append: index === 0 ? header : undefined });
      groupBytes += append.bytes;
      group.push(append);
    }
    this.#writer.write(text);
    this.lastSeq = seq;
    this.#unwritten = this.#unwritten.slice(group.length);
    this.#unwrittenBytes -= groupBytes;
    this.#unsynced.push(...group);
  }

  /** One sync runs at a time, off the main thread. The writes that it overlaps share the next one. */
  #startSync(): void {
    if (this.#activeSync || this.#unsynced.length === 0) return;
    this.#activeSync = this.#syncAppends(this.#unsynced.splice(0));
  }

  async #syncAppends(appends: PendingAppend[]): Promise<void> {
    try {
      await this.#writer.sync();
    } catch (error) {
      this.#activeSync = undefined;
      this.#unwritten = [...appends, ...this.#unsynced.splice(0), ...this.#unwritten];
      return this.#handleStorageError(error);
    }
    this.#activeSync = undefined;
    this.#startSync();
    for (const { key, messages, completion } of appends) {
      const seqs = messages.map(({ seq }) => seq);
      this.committedSeq = seqs.at(-1) as number;
      completion.resolve(seqs);
      if (!key) continue;
      this.#uncommittedKeys.delete(key);
      this.#unindexedKeys.set(key, { firstSeq: seqs[0] as number, count: seqs.length, storedAt: Date.now() });
    }
    if (this.#storageError) this.#resumeWriting();
    this.scheduleMaintenance();
    this.onCommit?.(appends.flatMap(({ messages }) => messages));
  }

  #handleStorageError(cause: unknown): void {
    const reason = getErrorMessage(cause);
    const hint = cause instanceof AppError ? cause.hint : DISK_HINT;
    this.#storageError = new AppError("storage", `the channel log cannot be written: ${reason}`, hint);
    const message = `channel messages cannot be stored: ${reason}`;
    this.#health.reportIssue(HEALTH_KEY, { severity: "problem", source: "channels", message, hint });
    this.#rejectAppends(({ waitsForStorage }) => !waitsForStorage);
    this.#scheduleRetry();
    this.scheduleMaintenance();
  }

  #rejectAppends(shouldReject: (append: PendingAppend) => boolean): void {
    for (const { key, completion } of this.#unwritten.filter(shouldReject)) {
      if (key) this.#uncommittedKeys.delete(key);
      completion.reject(this.#storageError);
    }
    this.#unwritten = this.#unwritten.filter((append) => !shouldReject(append));
    this.#unwrittenBytes = this.#unwritten.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  /** Probes the storage until it works. Repeating the appends would use up their seqs each time that a sync fails. */
  #scheduleRetry(): void {
    clearTimeout(this.#retryTimer);
    this.#retryTimer = setTimeout(() => {
      if (this.#retainedBytes < this.#maxRetainedBytes && this.#writer.canWrite()) this.#resumeWriting();
      else this.#scheduleRetry();
    }, STORAGE_RETRY_MS);
  }

  /** If the waiting appends fail again, the health problem remains without being logged again. */
  #resumeWriting(): void {
    clearTimeout(this.#retryTimer);
    this.#storageError = undefined;
    this.#writeAppends();
    if (!this.#storageError) this.#health.clearIssue(HEALTH_KEY);
  }

  /** Resolves once the earlier appends are durable, were rejected, or wait for storage. */
  async flush(): Promise<void> {
    this.#writeAppends();
    // The first sync may have started before the write.
    await this.#activeSync;
    await this.#activeSync;
  }

  /** Also to be called when the checkpoint `evaluated` has advanced, since that may release a segment. */
  scheduleMaintenance(): void {
    this.#maintenanceTimer ??= setTimeout(() => this.runMaintenance(), MAINTENANCE_DELAY_MS).unref();
  }

  /** Saves the index of keys, and deletes the retained segments that nothing needs any more. */
  async runMaintenance(): Promise<void> {
    clearTimeout(this.#maintenanceTimer);
    this.#maintenanceTimer = undefined;
    try {
      this.#saveIndex();
      if (this.#retainedBytes > 0) await this.#deleteReleasedSegments();
    } catch {
      // `state.db` is locked or full. The keys stay in memory and in the log, and the segments stay on disk.
      if (this.#store.database.isOpen) this.scheduleMaintenance();
    }
  }

  #saveIndex(): void {
    const { database } = this.#store;
    if (this.lastSeq > this.committedSeq) database.setCheckpoint("reserved", this.lastSeq);
    if (database.getCheckpoint("indexed") === this.committedSeq) return;
    database.runTransaction(() => {
      for (const [key, { firstSeq, count, storedAt }] of this.#unindexedKeys)
        database.run("REPLACE INTO append_keys VALUES (?, ?, ?, ?)", key, firstSeq, count, storedAt);
      database.run(
        "DELETE FROM append_keys WHERE rowid IN (SELECT rowid FROM append_keys ORDER BY rowid LIMIT ?) AND storedAt < ?",
        this.#unindexedKeys.size * 2,
        Date.now() - KEY_TTL_MS,
      );
      database.setCheckpoint("indexed", this.committedSeq);
    });
    this.#unindexedKeys.clear();
  }

  async #deleteReleasedSegments(): Promise<void> {
    const { database, home } = this.#store;
    const releasedSeq = database.getCheckpoint(this.#retainsUnevaluated ? "evaluated" : "indexed") ?? 0;
    const released = listRetainedSegments(home).filter(({ lastSeq }) => lastSeq <= releasedSeq);
    // The firings and keys of these messages must survive a power failure that their segment does not.
    if (released.length > 0) await database.syncToDisk();
    for (const { path } of released) rmSync(path, { force: true });
    this.#measureRetainedSegments();
  }

  #measureRetainedSegments(): void {
    const segments = listRetainedSegments(this.#store.home);
    this.#retainedBytes = segments.reduce((sum, { path }) => sum + (tryStat(path)?.size ?? 0), 0);
  }

  /** Deletes every message, evaluated or not. The checkpoints are then all that prevents the reuse of a seq. */
  async clear(): Promise<void> {
    const { database, home } = this.#store;
    const saveCheckpoints = (): void => {
      this.#saveIndex();
      database.setCheckpoint("read", this.lastSeq);
    };
    try {
      saveCheckpoints();
      await database.syncToDisk();
    } catch {
      // On a full disk, the checkpoints can be saved only after the deletion.
    }
    const paths = [...listRetainedSegments(home).map(({ path }) => path), `${getLogPath(home)}.1`, getLogPath(home)];
    for (const path of paths) rmSync(path, { force: true });
    this.#retainedBytes = 0;
    this.#writer.releaseSpace();
    saveCheckpoints();
  }

  /** Rejects the appends that still wait for storage. */
  async close(): Promise<void> {
    this.onCommit = undefined;
    await this.flush();
    this.#rejectAppends(() => true);
    await this.runMaintenance();
    clearTimeout(this.#retryTimer);
    clearTimeout(this.#maintenanceTimer);
    this.#writer.close();
  }
}
