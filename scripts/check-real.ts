// Installs third-party servers into a temporary directory, and makes a real call on each. Linux only.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CONDA_PACKAGES, INPUT_FILES, NPM_PACKAGES } from "./check-real/servers.ts";

const missingPrograms = ["chromium", "micromamba", "git", "unshare", "ip"].filter((program) => !Bun.which(program));
if (missingPrograms.length > 0) {
  console.error(`Required programs are not on PATH: ${missingPrograms.join(", ")}`);
  process.exit(1);
}

const installDirectory = mkdtempSync(join(tmpdir(), "chatcli-real-"));

function runCommand(program: string, ...args: string[]): void {
  execFileSync(program, args, { cwd: installDirectory, stdio: ["ignore", "ignore", "inherit"] });
}

try {
  console.log("Installing the servers.");
  for (const [name, text] of Object.entries(INPUT_FILES)) writeFileSync(join(installDirectory, name), text);
  runCommand("git", "init", "--quiet");
  runCommand("npm", "install", "--prefix", installDirectory, "--ignore-scripts", "--loglevel=error", ...NPM_PACKAGES);
  runCommand(
    "micromamba",
    "create",
    "--yes",
    "--quiet",
    "--prefix",
    join(installDirectory, "conda"),
    "-c",
    "conda-forge",
    ...CONDA_PACKAGES,
  );
  // The servers are third-party code, so they run in a network namespace with only loopback.
  const unshareArgs = ["--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  const callCommand = [
    process.execPath,
    join(import.meta.dirname, "check-real/call-servers.ts"),
    installDirectory,
    Bun.which("chromium") ?? "",
  ];
  process.exitCode = spawnSync("unshare", [...unshareArgs, ...callCommand], { stdio: "inherit" }).status ?? 1;
} finally {
  rmSync(installDirectory, { recursive: true, force: true });
}
