import * as fs from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { createPrivateDirectory, MAX_LOG_FILE_BYTES, tryStat } from "../util/io/files.ts";
import { getLogPath, getRetainedSegmentPath, readRotatedLastSeq } from "./log-reader.ts";
import { parseLogRecord } from "./message.ts";

interface WritableSegment {
  fd: number;
  inode: number;
  /** The length to which a failed sync truncates the file. */
  syncedBytes: number;
}

const PROBE_BYTES = 256 * 1024;
const syncData = promisify(fs.fdatasync);

function syncPath(path: string): void {
  const fd = fs.openSync(path, "r");
  try {
    fs.fsyncSync(fd);
  } finally {
    fs.closeSync(fd);
  }
}

/** Writes, syncs and rotates the files of the channel log. Only the holder of `serve`'s lock has one. */
export class LogWriter {
  /** Called after each rotation. */
  onRotate?: () => void;
  readonly #home: string;
  readonly #path: string;
  readonly #holdsLock: () => boolean;
  readonly #maxSegmentBytes: number;
  /** The current segment last, after any that were rotated since the last sync. */
  #segments: WritableSegment[] = [];

  /** `holdsLock` is false once the home has been deleted. A new home at that path may have another writer. */
  constructor(home: string, holdsLock = (): boolean => true, maxSegmentBytes: number = MAX_LOG_FILE_BYTES) {
    this.#home = home;
    this.#path = getLogPath(home);
    this.#holdsLock = holdsLock;
    this.#maxSegmentBytes = maxSegmentBytes;
  }

  /** Writes all of `text` to one segment, or throws and writes none of it. */
  write(text: string): void {
    const bytes = Buffer.from(text);
    const { fd, size } = this.#prepareSegment(bytes.length);
    try {
      fs.writeFileSync(fd, bytes);
    } catch (error) {
      fs.ftruncateSync(fd, size);
      throw error;
    }
  }

  /** Makes the earlier writes durable. If it rejects, every write since the last successful sync is undone. */
  async sync(): Promise<void> {
    const sizes = new Map(this.#segments.map((segment) => [segment, fs.fstatSync(segment.fd).size]));
    const rotated = this.#segments.slice(0, -1);
    try {
      for (const { fd } of sizes.keys()) await syncData(fd);
    } catch (error) {
      for (const { fd, syncedBytes } of this.#segments) fs.ftruncateSync(fd, syncedBytes);
      throw error;
    }
    for (const [segment, size] of sizes) segment.syncedBytes = size;
    this.#segments = this.#segments.slice(rotated.length);
    for (const { fd } of rotated) fs.closeSync(fd);
  }

  /** After a crash: removes the lines from `incompleteSeq` on, and syncs the previous writer's other lines. */
  recover(incompleteSeq?: number): void {
    if (!tryStat(this.#path)) return;
    if (incompleteSeq !== undefined) {
      // In Latin-1, a string's length is its number of bytes.
      const lines = fs.readFileSync(this.#path, "latin1").split(/(?<=\n)/);
      const index = lines.findLastIndex((line) => parseLogRecord(line)?.message.seq === incompleteSeq);
      if (index >= 0) fs.truncateSync(this.#path, lines.slice(0, index).join("").length);
    }
    syncPath(this.#path);
  }

  /** Whether a write and a sync in the log's directory succeed now. */
  canWrite(): boolean {
    const probePath = `${dirname(this.#path)}/.probe`;
    try {
      this.#prepareSegment(0);
      fs.writeFileSync(probePath, Buffer.alloc(PROBE_BYTES), { flush: true });
      return true;
    } catch {
      return false;
    } finally {
      if (tryStat(probePath)) fs.rmSync(probePath);
    }
  }

  #prepareSegment(addedBytes: number): { fd: number; size: number } {
    let segment = this.#segments.at(-1);
    let stats = tryStat(this.#path);
    // The inode differs once the file has been cleared, or renamed by another program.
    if (!segment || stats?.ino !== segment.inode) {
      segment = this.#openSegment();
      stats = fs.fstatSync(segment.fd);
    }
    if (stats.size === 0 || stats.size + addedBytes <= this.#maxSegmentBytes)
      return { fd: segment.fd, size: stats.size };
    const previousPath = `${this.#path}.1`;
    if (tryStat(previousPath))
      fs.renameSync(previousPath, getRetainedSegmentPath(this.#home, readRotatedLastSeq(this.#home)));
    fs.renameSync(this.#path, previousPath);
    this.onRotate?.();
    return this.#prepareSegment(addedBytes);
  }

  #openSegment(): WritableSegment {
    if (!this.#holdsLock()) throw new Error(`the home ${this.#home} was deleted`);
    createPrivateDirectory(dirname(this.#path));
    const fd = fs.openSync(this.#path, "a+", 0o600);
    try {
      const { size, ino } = fs.fstatSync(fd);
      const lastByte = Buffer.from("\n");
      if (size === 0) syncPath(dirname(this.#path));
      else fs.readSync(fd, lastByte, 0, 1, size - 1);
      // Terminates a line that a crash left incomplete, which would otherwise corrupt the next one.
      const addedBytes = lastByte.toString() === "\n" ? 0 : fs.writeSync(fd, "\n");
      const segment = { fd, inode: ino, syncedBytes: size + addedBytes };
      this.#segments.push(segment);
      return segment;
    } catch (error) {
      fs.closeSync(fd);
      throw error;
    }
  }

  /** A deleted file keeps its blocks for as long as it is open. */
  releaseSpace(): void {
    for (const segment of this.#segments) {
      if (fs.fstatSync(segment.fd).nlink > 0) continue;
      fs.ftruncateSync(segment.fd, 0);
      segment.syncedBytes = 0;
    }
  }

  close(): void {
    for (const { fd } of this.#segments.splice(0)) fs.closeSync(fd);
  }
}
