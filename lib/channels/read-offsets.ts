import type { AckRequest, AckResult, ConsumerStatus } from "../protocol/channels.ts";
import { AppError } from "../util/errors.ts";
import { computeDigest } from "../util/text/digest.ts";
import type { ChannelStore } from "./channel-store.ts";
import { type MessageFilter, type MessageQuery, matchesFilter, readLog, readRecordsAfter } from "./log-reader.ts";
import { type ChannelMessage, matchesChannel } from "./message.ts";

/** Every message through `seq` has been acknowledged, on the channels that the pattern `channel` matches. */
interface OffsetRow {
  channel: string;
  seq: number;
}

const ALL_CHANNELS = "";
const MAX_SESSION_COUNT = 1000;

export function assertValidConsumerName(name: string): void {
  if (/^\w[\w.:@-]{0,63}$/.test(name)) return;
  const hint = "Use up to 64 letters, digits and _ . : @ -, such as claude or ci-bot.";
  throw new AppError("usage", `--consumer ${JSON.stringify(name)} is not a valid name`, hint);
}

/** A session's offsets are stored under a name that no consumer can have. */
function getSessionKey(consumer: string, session: string): string {
  return `${consumer}/${computeDigest(session)}`;
}

/** A snapshot of how far `consumer`, one `session` of it, or else the user has acknowledged each channel. */
export class ReadOffsets {
  /** Whether the reader has no offsets yet. Until it has, a session shares its consumer's, and a consumer the user's. */
  readonly isNewReader: boolean;
  readonly rows: OffsetRow[];
  readonly #store: ChannelStore;
  readonly #offsetsByChannel = new Map<string, number>();

  constructor(store: ChannelStore, consumer?: string, session?: string) {
    this.#store = store;
    const key = consumer && session ? getSessionKey(consumer, session) : consumer;
    const sql = "SELECT channel, seq FROM consumer_offsets WHERE consumer = ?";
    this.rows = key === undefined ? [{ channel: ALL_CHANNELS, seq: store.ackedSeq }] : store.database.getRows(sql, key);
    this.isNewReader = this.rows.length === 0;
    if (!this.isNewReader) return;
    // A new consumer has not missed the messages that were deleted before it existed.
    const seq = store.ackedSeq + (store.countDeletedAfter(store.ackedSeq) ?? 0);
    this.rows = session ? new ReadOffsets(store, consumer).rows : [{ channel: ALL_CHANNELS, seq }];
  }

  /** The seq through which `channel`, or every channel of that pattern, has been acknowledged. */
  getOffset(channel = ALL_CHANNELS): number {
    return this.#offsetsByChannel.getOrInsertComputed(channel, () =>
      this.rows.reduce((offset, row) => (matchesChannel(row.channel, channel) ? Math.max(offset, row.seq) : offset), 0),
    );
  }

  isUnread({ seq, channel }: ChannelMessage): boolean {
    return seq > this.getOffset(channel);
  }

  /** Narrows `query` to the unread messages. */
  restrictToUnread(query: MessageQuery): MessageQuery {
    const since = Math.max(query.since ?? 0, this.getOffset(query.channel));
    return { ...query, since, isIncluded: (message) => this.isUnread(message) };
  }

  /** Streams the unread messages that match `filter`, oldest first. */
  *readUnread(filter: MessageFilter & { since?: number }): Generator<ChannelMessage> {
    const { since = 0 } = this.restrictToUnread(filter);
    for (const { message } of readRecordsAfter(this.#store.home, since))
      if (matchesFilter(filter, message) && this.isUnread(message)) yield message;
  }

  /** The number of messages, on any channel, that were deleted after the offset of the pattern `channel`. */
  countMissed(channel?: string): number {
    return this.#store.countDeletedAfter(this.getOffset(channel)) ?? 0;
  }
}

/** The number of unread messages of each of `readers`, which share one scan of the log. */
function countUnread(store: ChannelStore, readers: ReadOffsets[]): number[] {
  const { lastSeq } = readLog(store.home, { limit: 0 });
  const lastDeletedSeq = store.countDeletedAfter(0) ?? 0;
  const counters = readers.map((offsets) => {
    const highestOffset = Math.max(...offsets.rows.map(({ seq }) => seq));
    // Every later seq is unread, so only the messages between a reader's lowest and highest offset are parsed.
    return { offsets, highestOffset, unreadCount: Math.max(0, lastSeq - Math.max(highestOffset, lastDeletedSeq)) };
  });
  const scannedCounters = counters.filter(({ offsets, highestOffset }) => offsets.getOffset() < highestOffset);
  const startSeq = Math.min(...scannedCounters.map(({ offsets }) => offsets.getOffset()));
  const endSeq = Math.max(...scannedCounters.map(({ highestOffset }) => highestOffset));
  for (const { message } of readRecordsAfter(store.home, startSeq)) {
    if (message.seq > endSeq) break;
    for (const counter of scannedCounters)
      if (message.seq <= counter.highestOffset && counter.offsets.isUnread(message)) counter.unreadCount++;
  }
  return counters.map(({ unreadCount }) => unreadCount);
}

/** Advances the offset of `consumer`, or of one `session` of it, on the pattern `channel`. */
function advanceOffset(store: ChannelStore, { channel, seq }: OffsetRow, consumer: string, session?: string): void {
  const { database } = store;
  const key = session ? getSessionKey(consumer, session) : consumer;
  const offsets = new ReadOffsets(store, consumer, session);
  const saveRow = (row: OffsetRow): unknown =>
    database.run("REPLACE INTO consumer_offsets VALUES (?, ?, ?)", key, row.channel, row.seq);
  if (offsets.isNewReader) {
    // Nothing reports the end of a session, so those that are furthest behind are deleted.
    database.run(`DELETE FROM consumer_offsets WHERE consumer IN (SELECT consumer FROM consumer_offsets
      WHERE consumer GLOB '*/*' GROUP BY consumer ORDER BY max(seq) DESC LIMIT -1 OFFSET ${MAX_SESSION_COUNT})`);
    offsets.rows.forEach(saveRow);
  }
  if (seq <= offsets.getOffset(channel)) return;
  if (channel === ALL_CHANNELS) database.run("DELETE FROM consumer_offsets WHERE consumer = ? AND seq <= ?", key, seq);
  saveRow({ channel, seq });
}

export function acknowledgeForConsumer(store: ChannelStore, consumer: string, request: AckRequest): AckResult {
  assertValidConsumerName(consumer);
  const channel = request.channel === "*" ? ALL_CHANNELS : (request.channel ?? ALL_CHANNELS);
  const offset = { channel, seq: store.resolveAckSeq(request.seq) };
  if (request.session) advanceOffset(store, offset, consumer, request.session);
  advanceOffset(store, offset, consumer);
  const offsets = new ReadOffsets(store, consumer);
  const [unread = 0] = countUnread(store, [offsets]);
  return { readThrough: offsets.getOffset(channel), unread };
}

export function deleteConsumer({ database }: ChannelStore, consumer: string): void {
  const sql = "DELETE FROM consumer_offsets WHERE consumer = ?1 OR instr(consumer, ?1 || '/') = 1";
  if (database.run(sql, consumer).changeCount > 0) return;
  throw new AppError("usage", `there is no consumer ${JSON.stringify(consumer)}`, "List them: chatcli status");
}

export function listConsumers(store: ChannelStore): ConsumerStatus[] {
  const sql = "SELECT DISTINCT consumer AS name FROM consumer_offsets WHERE consumer NOT GLOB '*/*' ORDER BY name";
  const names = store.database.getRows<{ name: string }>(sql).map(({ name }) => name);
  if (names.length === 0) return [];
  const readers = names.map((name) => new ReadOffsets(store, name));
  const lags = countUnread(store, readers);
  return names.map((name, index) => ({ name, lag: lags[index] ?? 0 }));
}
