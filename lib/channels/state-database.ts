import { accessSync, closeSync, constants, existsSync, fdatasync, openSync, rmdirSync } from "node:fs";
import { dirname } from "node:path";
import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";
import { sleepUntilAborted } from "../util/async/abort.ts";
import { Backoff } from "../util/async/backoff.ts";
import { AppError, getErrno, getErrorMessage, toAppError } from "../util/errors.ts";
import { createPrivateDirectory } from "../util/io/files.ts";
import { IS_DENO } from "../util/version.ts";
import { FORMAT_VERSION, migrateDatabase } from "./migrations.ts";

export type CheckpointKey =
  /** The last seq that the user has acknowledged. */
  | "read"
  /** The last seq that the rules have evaluated. */
  | "evaluated"
  /** The last seq whose append key is in `append_keys`. */
  | "indexed"
  /** No seq up to this one is assigned again, since a reader may have seen a message that was then removed. */
  | "reserved"
  /** `loaded` once `triggers.json` has been active, and `missing` once it has disappeared. Else empty. */
  | "rules file"
  /** The position in a server's events. */
  | `cursor ${string}`
  /** The last delivery that a webhook refused although it had the right secret. */
  | `refusal ${string}`
  /** The items that a poll has seen. */
  | `poll ${string}`;

export interface DatabaseOptions {
  /** Only the holder of `serve`'s lock may write. */
  access: "read" | "write";
  busyTimeoutMs?: number;
}

export function getStatePath(home: string): string {
  return `${home}/mcp/state.db`;
}

function getRecoveryHint(reason: string): string {
  if (/locked|busy/i.test(reason)) return "Close the program that has it open for writing.";
  if (/not a database|malformed/i.test(reason))
    return "Stop serve, and move state.db and its -wal and -shm files aside. The messages are kept. Read marks, windows and the history are reset.";
  return "Check the disk's free space, and the file's permissions.";
}

/** Repeats `operation` while it fails with a storage error, until `signal` aborts. The event loop runs meanwhile. */
export async function retryOnStorageError<T>(operation: () => T | Promise<T>, signal: AbortSignal): Promise<T> {
  const backoff = new Backoff(5, 1000);
  while (true) {
    try {
      return await operation();
    } catch (error) {
      if (signal.aborted || toAppError(error).code !== "storage") throw error;
    }
    await sleepUntilAborted(backoff.getNextDelayMs(), signal);
  }
}

function isWritableDirectory(directory: string): boolean {
  try {
    accessSync(directory, constants.W_OK);
    // Deno's `access` reads only the mode bits. On a read-only mount, `rmdir` of an absent name fails with EROFS.
    if (IS_DENO) rmdirSync(`${directory}/.absent`);
    return true;
  } catch (error) {
    return getErrno(error) === "ENOENT";
  }
}

/** In a read-only directory SQLite cannot create the WAL, so a file without one must be opened as immutable. */
function getReadLocation(path: string): string {
  if (isWritableDirectory(dirname(path))) return path;
  const { pathToFileURL } = process.getBuiltinModule("node:url");
  return `${pathToFileURL(path)}?${existsSync(`${path}-wal`) ? "mode=ro" : "immutable=1"}`;
}

/** `mcp/state.db`: everything that channels and triggers store besides the message log. */
export class StateDatabase {
  readonly #path: string;
  #connection: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  /** Without `home`, and for reading a home that has no database, this is an empty database in memory. */
  constructor(home?: string, { access, busyTimeoutMs = 5000 }: DatabaseOptions = { access: "write" }) {
    const isOnDisk = home !== undefined && (access === "write" || existsSync(getStatePath(home)));
    this.#path = isOnDisk ? getStatePath(home) : ":memory:";
    if (isOnDisk && !existsSync(this.#path)) {
      createPrivateDirectory(dirname(this.#path));
      closeSync(openSync(this.#path, "a", 0o600));
    }
    const isReader = isOnDisk && access === "read";
    const location = isReader ? getReadLocation(this.#path) : this.#path;
    this.#connection = this.#translateErrors(() => new DatabaseSync(location));
    try {
      // On macOS only `fullfsync` reaches the disk.
      this.#execute(`PRAGMA busy_timeout = ${busyTimeoutMs}; PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON`);
      // Messages with scattered keys change many pages. This keeps them in memory.
      this.#execute("PRAGMA cache_size = -16384");
      this.#upgradeFormat(isOnDisk ? home : undefined, isReader);
      if (isReader) this.#execute("PRAGMA query_only = ON");
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** A reader may not write, so it migrates a copy in memory. */
  #upgradeFormat(home: string | undefined, isReader: boolean): void {
    if (this.#getFormatVersion() === FORMAT_VERSION) return;
    if (isReader) this.#translateErrors(() => this.#switchToMemoryCopy());
    const version = this.#getFormatVersion();
    if (version > FORMAT_VERSION) {
      const message = `${this.#path} has format ${version}, and was written by a later version of chatcli`;
      throw new AppError("config", message, "Upgrade chatcli.");
    }
    this.#execute("PRAGMA journal_mode = WAL");
    this.runTransaction(() => this.#translateErrors(() => migrateDatabase(this.#connection, version, home)));
  }

  #getFormatVersion(): number {
    return this.getValue("PRAGMA user_version") ?? 0;
  }

  #switchToMemoryCopy(): void {
    const image = this.#connection.serialize();
    // Bytes 18 and 19 of the header select WAL mode, which a database in memory cannot use.
    image.fill(1, 18, 20);
    this.close();
    this.#connection = new DatabaseSync(":memory:");
    if (image.length > 0) this.#connection.deserialize(image);
  }

  /** SQLite's errors do not name their file. */
  #translateErrors<T>(operation: () => T): T {
    try {
      return operation();
    } catch (error) {
      const reason = getErrorMessage(error);
      throw new AppError("storage", `cannot use ${this.#path}: ${reason}`, getRecoveryHint(reason), error);
    }
  }

  #execute(sql: string): void {
    this.#translateErrors(() => this.#connection.exec(sql));
  }

  #prepare(sql: string): StatementSync {
    // SQLite recompiles a statement for each execution if its plan reads a bound value. A unary plus hides the value.
    return this.#statements.getOrInsertComputed(sql, () => this.#connection.prepare(sql.replaceAll("?", "+?")));
  }

  get isOpen(): boolean {
    return this.#connection.isOpen;
  }

  getRow<Row>(sql: string, ...values: SQLInputValue[]): Row | undefined {
    return this.#translateErrors(() => this.#prepare(sql).get(...values)) as Row | undefined;
  }

  /** The first column of the first row. NULL is undefined. */
  getValue<Value = number>(sql: string, ...values: SQLInputValue[]): Value | undefined {
    return Object.values(this.getRow<Record<string, Value | null>>(sql, ...values) ?? {})[0] ?? undefined;
  }

  getRows<Row>(sql: string, ...values: SQLInputValue[]): Row[] {
    return this.#translateErrors(() => this.#prepare(sql).all(...values)) as Row[];
  }

  run(sql: string, ...values: SQLInputValue[]): { changeCount: number; lastRowId: number } {
    const { changes, lastInsertRowid } = this.#translateErrors(() => this.#prepare(sql).run(...values));
    return { changeCount: Number(changes), lastRowId: Number(lastInsertRowid) };
  }

  /** A commit survives a crash of the process. To survive a power failure it needs `syncToDisk`. */
  runTransaction<T>(operation: () => T): T {
    this.run("BEGIN IMMEDIATE");
    try {
      const result = operation();
      this.run("COMMIT");
      return result;
    } catch (error) {
      if (this.#connection.isTransaction) this.run("ROLLBACK");
      throw error;
    }
  }

  /**
   * Syncs the WAL, as `synchronous = FULL` would, but off the main thread. SQLite holds no lock on that file, so
   * closing another descriptor of it is safe.
   */
  async syncToDisk(): Promise<void> {
    const fd = openSync(`${this.#connection.location()}-wal`, "r+");
    const error = await new Promise((resolve) => fdatasync(fd, resolve));
    closeSync(fd);
    if (error) throw new AppError("storage", `cannot sync ${this.#path}: ${getErrorMessage(error)}`, "Check the disk.");
  }

  /** For `serve`, which must keep answering calls: a write fails at once while another program has the lock. */
  disableBusyTimeout(): void {
    this.#execute("PRAGMA busy_timeout = 0");
  }

  getCheckpoint<Value extends number | string = number>(key: CheckpointKey): Value | undefined {
    return this.getValue<Value>("SELECT value FROM checkpoints WHERE name = ?", key);
  }

  setCheckpoint(key: CheckpointKey, value: number | string): void {
    this.run("REPLACE INTO checkpoints VALUES (?, ?)", key, value);
  }

  close(): void {
    this.#statements.clear();
    if (this.isOpen) this.#connection.close();
  }
}
