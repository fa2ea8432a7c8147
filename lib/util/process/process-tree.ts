import { setTimeout as sleep } from "node:timers/promises";
import { getErrno } from "../errors.ts";
import {
  HAS_PROC,
  hasEnvAssignment,
  isSameProcess,
  listProcesses,
  type ProcessId,
  type ProcessInfo,
  readProcStat,
} from "./process-table.ts";

const SIGTERM_GRACE_MS = 2000;

/** Signals a process, or a group by its negative id. Returns the error's code if that fails. */
function trySignal(pid: number, name: NodeJS.Signals | 0): string | undefined {
  try {
    process.kill(pid, name);
    return undefined;
  } catch (error) {
    return getErrno(error);
  }
}

/** Without /proc, it is also true if another process has reused the pid, so it must not justify a kill. */
export function isProcessAlive({ pid, started }: ProcessId): boolean {
  return HAS_PROC ? readProcStat(pid)?.started === started : trySignal(pid, 0) !== "ESRCH";
}

/** Whether this process is `ancestor`, or a descendant of it. */
export async function isDescendantOf(ancestor: ProcessId): Promise<boolean> {
  const processes = new Map((await listProcesses()).map((info) => [info.pid, info]));
  let info = processes.get(process.pid);
  while (info && info.pid !== ancestor.pid && info.parent !== info.pid) info = processes.get(info.parent);
  return info !== undefined && isSameProcess(info, ancestor);
}

/** Set for each child to the id of the process that started it. */
export const PARENT_VARIABLE = "CHATCLI_PARENT";

export function formatParentId({ pid, started }: ProcessId): string {
  return `${pid}.${started}`;
}

/**
 * Terminates the process group of a dead `parent`'s child. If `leader` has exited too, its group id may have been
 * reused, so the group is then terminated only if a member has `parent` in its `PARENT_VARIABLE`.
 */
export async function terminateOrphanedGroup(leader: ProcessId, parent: ProcessId): Promise<void> {
  for (const info of await listProcesses()) {
    if (info.group !== leader.pid) continue;
    if (
      isSameProcess(info, leader) ||
      (await hasEnvAssignment(info.pid, `${PARENT_VARIABLE}=${formatParentId(parent)}`))
    )
      return new ProcessTree(leader).terminate();
  }
}

/** A group leader, its group, and descendants that left the group. */
export class ProcessTree {
  readonly #leader: ProcessId;
  readonly #knownMembers = new Map<number, ProcessInfo>();
  #hasScanned = false;
  /** Whether the leader's pid, and so its group's, has been reused by an unrelated process. */
  #isPidReused = false;

  constructor(leader: ProcessId) {
    this.#leader = leader;
  }

  /** Returns the live members' pids, and records them: one outside the group is untraceable after its parent exits. */
  async scanMembers(): Promise<number[]> {
    const leader = this.#leader;
    const processes = await listProcesses();
    this.#hasScanned = true;
    this.#isPidReused = processes.some((info) => info.pid === leader.pid && !isSameProcess(info, leader));
    const isKnown = (info: ProcessInfo): boolean => this.#knownMembers.get(info.pid)?.started === info.started;
    const members = new Set(
      processes.filter((info) => (info.group === leader.pid && !this.#isPidReused) || isKnown(info)),
    );
    const childrenByParent = Map.groupBy(processes, (info) => info.parent);
    for (const member of members) {
      this.#knownMembers.set(member.pid, member);
      for (const child of childrenByParent.get(member.pid) ?? []) members.add(child);
    }
    return [...members].map((member) => member.pid);
  }

  /** The pids that remain to be signalled. Without /proc, `ps` runs at most once, and the group is signalled as a whole. */
  async #listSignalTargets(): Promise<number[]> {
    const group = this.#leader.pid;
    // An empty group has no traceable descendants. That is the usual case, and saves reading the process table.
    if (!this.#hasScanned && trySignal(-group, 0) === "ESRCH") return [];
    if (HAS_PROC) return this.scanMembers();
    if (!this.#hasScanned) await this.scanMembers();
    const escapedPids = [...this.#knownMembers.values()].filter((info) => info.group !== group).map(({ pid }) => pid);
    return [...(this.#isPidReused ? [] : [-group]), ...escapedPids].filter((pid) => !trySignal(pid, 0));
  }

  /** Sends SIGTERM to every member, and SIGKILL to those that remain after `SIGTERM_GRACE_MS`. */
  async terminate(): Promise<void> {
    let members = await this.#listSignalTargets();
    const killAt = Date.now() + SIGTERM_GRACE_MS;
    for (let round = 0; members.length > 0 && Date.now() < killAt + SIGTERM_GRACE_MS; round++) {
      if (round === 0 || Date.now() >= killAt) for (const pid of members) trySignal(pid, round ? "SIGKILL" : "SIGTERM");
      await sleep(Math.min(100, 5 * 2 ** round));
      members = await this.#listSignalTargets();
    }
  }
}

/** Records running process groups, so that a later command can terminate them after their parent got SIGKILL. */
export interface ChildRegistry {
  /** The parent of the registered groups. */
  readonly owner: ProcessId;
  add(child: ProcessId): void;
  remove(child: ProcessId): void;
}
