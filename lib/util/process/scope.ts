// Some agents remove CHATCLI_SCOPE from their children's environment. A trigger run therefore also stores its token in
// a directory, which is on the agent's PATH and records the agent's process id.

import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createPrivateDirectory, readFileIfExists, tryStat, writeFileAtomic } from "../io/files.ts";
import { type Caller, SCOPES_DIRECTORY } from "./caller.ts";
import { getProcessId } from "./process-table.ts";
import { isDescendantOf } from "./process-tree.ts";

export interface ScopeDirectory {
  path: string;
  setAgent(pid: number): void;
  remove(): void;
}

/** The time after a scope directory's creation within which its agent is recorded. */
const AGENT_RECORD_TIMEOUT_MS = 5000;
const AGENT_RECORD_POLL_MS = 10;

/** The directories of this process's runs. One `serve` runs per home, so any other was left by a killed one. */
const activePaths = new Set<string>();

function listScopeDirectories(home: string): string[] {
  const root = join(home, SCOPES_DIRECTORY);
  return tryStat(root) ? readdirSync(root).map((name) => join(root, name)) : [];
}

export function createScopeDirectory(home: string, token: string): ScopeDirectory {
  for (const stalePath of listScopeDirectories(home).filter((path) => !activePaths.has(path)))
    rmSync(stalePath, { recursive: true, force: true });
  const path = join(home, SCOPES_DIRECTORY, crypto.randomUUID());
  createPrivateDirectory(path);
  writeFileSync(join(path, "token"), token, { mode: 0o600 });
  activePaths.add(path);
  return {
    path,
    setAgent: (pid) => writeFileAtomic(join(path, "agent"), JSON.stringify(getProcessId(pid))),
    remove(): void {
      activePaths.delete(path);
      rmSync(path, { recursive: true, force: true });
    },
  };
}

/** An agent is recorded only after it has been spawned, and by then it may already have started this process. */
async function waitForAgentRecord(directory: string): Promise<string | undefined> {
  const deadline = Math.min(Date.now(), tryStat(directory)?.mtimeMs ?? 0) + AGENT_RECORD_TIMEOUT_MS;
  for (;;) {
    const record = readFileIfExists(join(directory, "agent"));
    if (record || Date.now() >= deadline || !tryStat(directory)) return record;
    await sleep(AGENT_RECORD_POLL_MS);
  }
}

async function findAncestorScopeDirectory(home: string): Promise<string | undefined> {
  for (const directory of listScopeDirectories(home)) {
    const agentRecord = await waitForAgentRecord(directory);
    if (agentRecord && (await isDescendantOf(JSON.parse(agentRecord)))) return directory;
  }
  return undefined;
}

/** Returns `caller` with the scope of the trigger run that started it, if any. */
export async function restoreScope(caller: Caller): Promise<Caller> {
  const directoryOnPath = caller.env.PATH?.split(":").findLast(
    (pathEntry) => basename(dirname(pathEntry)) === SCOPES_DIRECTORY,
  );
  const directory = directoryOnPath ?? (await findAncestorScopeDirectory(caller.home));
  if (!directory) return caller;
  // An ended run has no token file. Its surviving processes get a token that allows nothing.
  const env = { ...caller.env, CHATCLI_SCOPE: readFileIfExists(join(directory, "token")) ?? "ended" };
  return { ...caller, env, home: dirname(dirname(directory)), rescoped: true };
}
