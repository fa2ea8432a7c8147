import { execFileSync } from "node:child_process";
import { chmodSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** The chatcli that every group measures: a fresh copy of dist/chatcli, or of the binary that `--binary` names. */
export const SUBJECT_PATH: string = join(tmpdir(), `chatcli-bench-${process.pid}`);

/**
 * Copies an executable in 4 MiB writes. Start-up time depends on how a file entered the page cache: one that was read
 * from disk starts 12 to 25% slower than one that was just written. The subject and its baseline both go through here.
 */
export function rewriteExecutable(source: string, destination: string): void {
  rmSync(destination, { force: true });
  execFileSync("dd", [`if=${source}`, `of=${destination}`, "bs=4M", "conv=excl,fsync", "status=none"]);
  chmodSync(destination, 0o755);
}
