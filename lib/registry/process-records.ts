// Each process that runs servers publishes `run/<name>.json`, for `status` and for the clean-up after a `kill -9`.

import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { uptime } from "node:os";
import type { InstanceRecord } from "../protocol/status.ts";
import { tryStat } from "../util/io/files.ts";
import { getRunDirectory, getRunFilePath } from "../util/io/run-paths.ts";
import type { ProcessAttributes } from "../util/process/attributes.ts";
import type { Caller } from "../util/process/caller.ts";
import { getProcessId, type ProcessId } from "../util/process/process-table.ts";
import { type ChildRegistry, isProcessAlive } from "../util/process/process-tree.ts";

export interface ProcessRecord {
  /** The process that wrote the record. */
  host: ProcessId;
  /** The kernel's boot id, which only Linux has. */
  boot?: string;
  /** The leaders of the process groups that `host` has started. */
  children: ProcessId[];
  confinement?: ProcessAttributes;
  instances?: InstanceRecord[];
}

function readBootId(): string | undefined {
  try {
    return readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim();
  } catch {
    return undefined;
  }
}

const BOOT_ID = readBootId();
const CHILD_SAVE_INTERVAL_MS = 100;

function isFromCurrentBoot(record: ProcessRecord, path: string): boolean {
  if (record.boot && BOOT_ID) return record.boot === BOOT_ID;
  // The boot time is less reliable: it moves when the clock is set or a VM resumes.
  return statSync(path).mtimeMs >= Date.now() - uptime() * 1000;
}

/** Undefined if the record is absent, invalid, or from an earlier boot, whose pids and start times may repeat. */
export function readProcessRecord(home: string, name: string): ProcessRecord | undefined {
  try {
    const path = getRunFilePath(home, name, "json");
    const record: ProcessRecord = JSON.parse(readFileSync(path, "utf8"));
    return isFromCurrentBoot(record, path) ? record : undefined;
  } catch {
    return undefined;
  }
}

/** Empty if the run directory is absent or unreadable. */
export function listRecordNames(home: string): string[] {
  try {
    const fileNames = readdirSync(getRunDirectory(home)).filter((fileName) => fileName.endsWith(".json"));
    return fileNames.map((fileName) => fileName.slice(0, -".json".length));
  } catch {
    return [];
  }
}

/** Undefined unless the record's process is running. */
export function readLiveRecord(home: string, name: string): ProcessRecord | undefined {
  const record = readProcessRecord(home, name);
  return record && isProcessAlive(record.host) ? record : undefined;
}

/** Returns the records of all running processes except `excludedName`, by name. */
export function readLiveRecords(home: string, excludedName?: string): Map<string, ProcessRecord> {
  const records = new Map<string, ProcessRecord>();
  for (const name of listRecordNames(home)) {
    const record = name === excludedName ? undefined : readLiveRecord(home, name);
    if (record) records.set(name, record);
  }
  return records;
}

/** Writes this process's record. A write error is ignored, so that a missing or read-only home still works. */
export class ProcessRecordWriter implements ChildRegistry {
  readonly name: string;
  readonly home: string;
  readonly owner: ProcessId = getProcessId(process.pid);
  /** False once the daemon's lock file has been deleted, after which `name` may belong to another process. */
  readonly holdsLock: () => boolean;
  readonly #record: ProcessRecord;
  #isClosed = false;
  #savedAt = 0;
  #saveTimer?: ReturnType<typeof setTimeout>;

  /** A daemon passes its `name`. A command that starts programs itself is named by its pid. */
  constructor({ home, confinement }: Caller, name = `direct-${process.pid}`, holdsLock = (): boolean => true) {
    this.name = name;
    this.home = home;
    this.holdsLock = holdsLock;
    this.#record = { host: this.owner, boot: BOOT_ID, children: [], confinement };
  }

  add(child: ProcessId): void {
    this.#record.children.push(child);
    this.#saveChildren();
  }

  remove(child: ProcessId): void {
    this.#record.children = this.#record.children.filter((other) => other !== child);
    this.#saveChildren();
  }

  /** A write costs about as much as a short program, so a series of changes is saved once in each interval. */
  #saveChildren(): void {
    if (Date.now() - this.#savedAt >= CHILD_SAVE_INTERVAL_MS) this.save();
    else this.#saveTimer ??= setTimeout(() => this.save(), CHILD_SAVE_INTERVAL_MS).unref();
  }

  save(changes: Partial<ProcessRecord> = {}): void {
    Object.assign(this.#record, changes);
    clearTimeout(this.#saveTimer);
    this.#saveTimer = undefined;
    this.#savedAt = Date.now();
    if (this.#isClosed || !this.holdsLock()) return;
    const path = getRunFilePath(this.home, this.name, "json");
    try {
      // Not recursive: a home that is absent must stay absent.
      if (!tryStat(getRunDirectory(this.home))) mkdirSync(getRunDirectory(this.home), { mode: 0o700 });
      writeFileSync(`${path}.tmp`, JSON.stringify(this.#record), { mode: 0o600 });
      renameSync(`${path}.tmp`, path);
    } catch {
      // The home is absent or read-only.
    }
  }

  readOtherRecords(): Map<string, ProcessRecord> {
    return readLiveRecords(this.home, this.name);
  }

  /** Deletes the record. */
  close(): void {
    const path = getRunFilePath(this.home, this.name, "json");
    if (!this.#isClosed && this.holdsLock() && tryStat(path)) rmSync(path);
    this.#isClosed = true;
  }
}
