// npm run check:agents [-- AGENT CHECK]. Runs four real coding agents against the gateway and a scripted model, in a
// network namespace with only loopback. Needs Linux, tmux, unshare and ip. Set AGENTS to a directory to keep the install.
import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { BINARY_PATH } from "./build/compile.ts";
import { AGENT_PACKAGES, PROGRAM_DIRECTORIES } from "./check-agents/agents.ts";

function runCommand(...argv: string[]): number {
  return Bun.spawnSync(argv, { stdio: ["ignore", "inherit", "inherit"] }).exitCode ?? 1;
}

const { AGENTS: persistentDirectory } = process.env;
const installDirectory = resolve(persistentDirectory || mkdtempSync(join(tmpdir(), "chatcli-agents-")));
if (!persistentDirectory) process.on("exit", () => rmSync(installDirectory, { recursive: true, force: true }));
mkdirSync(installDirectory, { recursive: true });
if (!existsSync(join(installDirectory, "node_modules/.bin/codex"))) {
  const flags = ["--prefix", installDirectory, "--ignore-scripts", "--no-audit", "--no-fund"];
  const exitCode = runCommand("npm", "install", ...flags, ...AGENT_PACKAGES);
  if (exitCode !== 0) process.exit(exitCode);
}

const programDirectories = PROGRAM_DIRECTORIES.map((directory) => join(installDirectory, "node_modules", directory));
const nodeDirectory = dirname(Bun.which("node") ?? "/usr/bin/node");
const agentPath = [dirname(BINARY_PATH), ...programDirectories, nodeDirectory, "/usr/bin", "/bin"].join(":");
const checksScript = join(import.meta.dirname, "check-agents/checks.ts");
const checksCommand = [process.execPath, checksScript, agentPath, ...process.argv.slice(2)];
const enableLoopback = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"';
// The PID namespace terminates whatever an agent leaves running when the checks end.
const namespaceFlags = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"];
process.exit(runCommand("unshare", ...namespaceFlags, "sh", "-c", enableLoopback, "sh", ...checksCommand));
