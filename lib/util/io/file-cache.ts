import { readFileSync, rmSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { listFilesByAge, tryStat, writeFileAtomic } from "./files.ts";

export interface FileCacheOptions {
  /** The state directory. Nothing is written while it is absent, so a deleted home stays deleted. */
  home: string;
  /** Relative to `home`. */
  directory: string;
  /** An entry's lifetime, from its last write. */
  ttlMs: number;
  /** Appended to each key to form its file name. Files without it are not part of the cache. */
  suffix?: string;
  /** The number of newest entries that `prune` retains. The default is all. */
  maxEntryCount?: number;
}

export interface CachedText {
  text: string;
  ageMs: number;
}

/** A best-effort cache with one text file for each key. No method throws: an I/O error is a cache miss. */
export class FileCache {
  readonly #options: FileCacheOptions;
  readonly #directory: string;

  constructor(options: FileCacheOptions) {
    this.#options = options;
    this.#directory = join(options.home, options.directory);
  }

  /** Returns undefined if the entry is absent, expired or unreadable. */
  read(key: string): CachedText | undefined {
    const path = this.#getPath(key);
    const ageMs = Date.now() - (tryStat(path)?.mtimeMs ?? -Infinity);
    if (ageMs > this.#options.ttlMs) return undefined;
    return ignoreErrors(() => ({ text: readFileSync(path, "utf8"), ageMs }));
  }

  /** Stores `text` atomically, and renews the age of the entry and of its directory. */
  write(key: string, text: string): void {
    if (!tryStat(this.#options.home)) return;
    const path = this.#getPath(key);
    const now = new Date();
    ignoreErrors(() => {
      if (this.read(key)?.text !== text) writeFileAtomic(path, text);
      utimesSync(path, now, now);
      utimesSync(this.#directory, now, now);
    });
  }

  delete(key: string): void {
    ignoreErrors(() => rmSync(this.#getPath(key), { recursive: true, force: true }));
  }

  /** The keys of all entries, expired ones included, newest first. */
  listKeys(): string[] {
    const suffixLength = this.#options.suffix?.length ?? 0;
    return this.#listFiles().map(({ path }) => path.slice(path.lastIndexOf("/") + 1, path.length - suffixLength));
  }

  /** Deletes expired entries, and the oldest ones beyond `maxEntryCount`. An entry may be a directory. */
  prune(): void {
    const { ttlMs, maxEntryCount = Infinity } = this.#options;
    for (const [index, { path, age }] of this.#listFiles().entries()) {
      if (age > ttlMs || index >= maxEntryCount) ignoreErrors(() => rmSync(path, { recursive: true, force: true }));
    }
  }

  #getPath(key: string): string {
    return join(this.#directory, key + (this.#options.suffix ?? ""));
  }

  #listFiles(): ReturnType<typeof listFilesByAge> {
    const files = ignoreErrors(() => listFilesByAge(this.#directory)) ?? [];
    return files.filter(({ path }) => path.endsWith(this.#options.suffix ?? ""));
  }
}

function ignoreErrors<Result>(operation: () => Result): Result | undefined {
  try {
    return operation();
  } catch {
    return undefined;
  }
}
