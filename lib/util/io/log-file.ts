import { appendFileSync, closeSync, fstatSync, openSync, renameSync } from "node:fs";
import { dirname } from "node:path";
import { createPrivateDirectory, MAX_LOG_FILE_BYTES, tryStat } from "./files.ts";
import { tryAcquireLock } from "./lock.ts";

/** Back-to-back appends check the path at this interval, in which no other command could have started. */
const PATH_CHECK_INTERVAL_MS = 2;

/** A log that several processes append to. It is rotated to `.1` at `MAX_LOG_FILE_BYTES`. */
export class LogFile {
  readonly path: string;
  #file?: { descriptor: number; inode: number };
  #nextCheckAt = 0;

  constructor(path: string) {
    this.path = path;
  }

  append(text: string): void {
    appendFileSync(this.#getDescriptor(), text);
  }

  /** Reopens the log if it is full, or if another process has rotated or deleted it. */
  #getDescriptor(): number {
    if (this.#file && performance.now() < this.#nextCheckAt) return this.#file.descriptor;
    this.#nextCheckAt = performance.now() + PATH_CHECK_INTERVAL_MS;
    const stats = tryStat(this.path);
    const isFull = stats !== undefined && stats.size >= MAX_LOG_FILE_BYTES;
    if (this.#file && this.#file.inode === stats?.ino && !isFull) return this.#file.descriptor;
    if (this.#file) closeSync(this.#file.descriptor);
    this.#file = undefined;
    if (isFull) this.#rotate();
    createPrivateDirectory(dirname(this.path));
    const descriptor = openSync(this.path, "a", 0o600);
    this.#file = { descriptor, inode: fstatSync(descriptor).ino };
    return descriptor;
  }

  /** Without the lock, a second process could rename the new, empty log over the rotated one. */
  #rotate(): void {
    const releaseLock = tryAcquireLock(`${this.path}.lock`);
    if (!releaseLock) return;
    try {
      if ((tryStat(this.path)?.size ?? 0) >= MAX_LOG_FILE_BYTES) renameSync(this.path, `${this.path}.1`);
    } finally {
      releaseLock();
    }
  }
}
