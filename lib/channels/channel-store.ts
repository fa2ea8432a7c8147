import { existsSync } from "node:fs";
import type { AckResult, Activity } from "../protocol/channels.ts";
import { AppError } from "../util/errors.ts";
import { getLogPath, readLog, readRecordsAfter } from "./log-reader.ts";
import type { ChannelMessage } from "./message.ts";
import { type DatabaseOptions, StateDatabase } from "./state-database.ts";

/** A home's stored messages, and how far they have been acknowledged. Any process may open it for reading. */
export class ChannelStore {
  readonly home: string;
  readonly database: StateDatabase;

  constructor(
    home: string,
    options: DatabaseOptions = { access: "read" },
    database = new StateDatabase(home, options),
  ) {
    this.home = home;
    this.database = database;
  }

  [Symbol.dispose](): void {
    this.database.close();
  }

  get ackedSeq(): number {
    return this.database.getCheckpoint("read") ?? 0;
  }

  /** The highest seq that was ever assigned, even if its message has been deleted. */
  get lastSeq(): number {
    const keys = ["read", "evaluated", "indexed", "reserved"] as const;
    const checkpoints = keys.map((key) => this.database.getCheckpoint(key) ?? 0);
    return Math.max(readLog(this.home, { limit: 0 }).lastSeq, ...checkpoints);
  }

  /** The number of messages between `seq` and the oldest stored one. Undefined if the log is empty. */
  countDeletedAfter(seq: number): number | undefined {
    const [oldest] = readRecordsAfter(this.home, 0);
    return oldest && Math.max(0, oldest.message.seq - 1 - seq);
  }

  getCounts(): Pick<Activity, "lastSeq" | "unread" | "unreadRotated"> {
    const { lastSeq, ackedSeq } = this;
    const deletedCount = ackedSeq < lastSeq ? this.countDeletedAfter(ackedSeq) : undefined;
    if (deletedCount === undefined) return { lastSeq, unread: 0, unreadRotated: 0 };
    const hasRotated = existsSync(`${getLogPath(this.home)}.1`);
    return { lastSeq, unread: lastSeq - ackedSeq - deletedCount, unreadRotated: hasRotated ? deletedCount : 0 };
  }

  getMessage(seq: number): ChannelMessage {
    const [record] = readRecordsAfter(this.home, seq - 1);
    if (record?.message.seq === seq) return record.message;
    throw new AppError("usage", `there is no message ${seq}`, "List them: chatcli channels list");
  }

  /** Returns `seq`, by default the last one. Throws if it has not been assigned yet. */
  resolveAckSeq(seq?: number): number {
    const { lastSeq } = this;
    if (seq !== undefined && seq > lastSeq)
      throw new AppError("usage", `there is no message ${seq}; the last is ${lastSeq}`, "Give a seq from the list.");
    return seq ?? lastSeq;
  }

  /** Marks the messages through `seq` as read by the user, by default all. The checkpoint never decreases. */
  acknowledge(seq?: number): AckResult {
    this.database.setCheckpoint("read", Math.max(this.ackedSeq, this.resolveAckSeq(seq)));
    return { readThrough: this.ackedSeq, unread: this.getCounts().unread };
  }
}
