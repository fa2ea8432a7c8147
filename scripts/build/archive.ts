import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Archives `binaryDirectory`/chatcli for install.sh, appends it to SHA256SUMS, and returns the archive's path. */
export function addArchive(releaseDirectory: string, platform: string, binaryDirectory: string): string {
  const name = `chatcli-${platform}.tar.gz`;
  const archive = join(releaseDirectory, name);
  execFileSync("tar", ["-czf", archive, "chatcli"], { cwd: binaryDirectory });
  const checksum = createHash("sha256").update(readFileSync(archive)).digest("hex");
  appendFileSync(join(releaseDirectory, "SHA256SUMS"), `${checksum}  ${name}\n`);
  return archive;
}
