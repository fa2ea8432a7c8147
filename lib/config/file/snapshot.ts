import { lstatSync } from "node:fs";
import { dirname } from "node:path";
import { getFileSignature } from "../../util/io/files.ts";
import { statIfExists } from "./stat.ts";

// File timestamps have this granularity, so a file changed more recently could change again with the same signature.
const TIMESTAMP_GRANULARITY_MS = 25;
const ABSENT = "";

function statFile(path: string): { signature: string; changedAtMs?: number } {
  try {
    const stats = statIfExists(path);
    if (stats?.isFile()) return { signature: getFileSignature(stats), changedAtMs: stats.ctimeMs };
    // For a directory or a pipe, only its existence is tracked.
    return { signature: stats ? "present" : ABSENT };
  } catch {
    return { signature: "unreadable" };
  }
}

/** Whether `path` has no directory entry, not even a dangling symlink. */
function isMissing(path: string): boolean {
  try {
    return !lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return statFile(path).signature === ABSENT;
  }
}

/** Records each path that was checked while loading the config, to detect a change without reading the files. */
export class FileSnapshot {
  readonly #signatures = new Map<string, string>();
  /** The highest missing ancestor of each absent path. Every call checks these, which are far fewer than the paths. */
  readonly #missingPaths = new Set<string>();
  #isReliable = true;

  /** Records `path`, and returns whether it exists. An unresolvable path counts, so that reading it reports the error. */
  trackPath(path: string): boolean {
    const { signature, changedAtMs = 0 } = statFile(path);
    this.#signatures.set(path, signature);
    if (Math.abs(Date.now() - changedAtMs) < TIMESTAMP_GRANULARITY_MS) this.#isReliable = false;
    if (signature !== ABSENT) return true;
    let ancestor = path;
    while (isMissing(dirname(ancestor))) ancestor = dirname(ancestor);
    this.#missingPaths.add(ancestor);
    return false;
  }

  get paths(): string[] {
    return [...this.#signatures.keys()];
  }

  /** A string that changes whenever one of the tracked files does. */
  readSignature(): string {
    return this.paths.map((path) => statFile(path).signature).join();
  }

  get isCurrent(): boolean {
    for (const [path, recorded] of this.#signatures)
      if (recorded !== ABSENT && statFile(path).signature !== recorded) return false;
    for (const path of this.#missingPaths) if (!isMissing(path)) return false;
    return this.#isReliable;
  }
}
