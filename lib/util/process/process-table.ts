// Linux has /proc. Elsewhere there is only `ps`, which is slow, and which sandboxes on macOS may block.
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

export const HAS_PROC: boolean = process.platform === "linux";

const PS_TIMEOUT_MS = 2000;
/** `ps` rounds a start time to the second. */
const PS_START_TIME_TOLERANCE_MS = 2000;

/** A pid with its start time, which distinguishes the process from a later one that reuses the pid. */
export interface ProcessId {
  pid: number;
  started: string;
}

export interface ProcessInfo extends ProcessId {
  parent: number;
  group: number;
}

export function readProcStat(pid: number): ProcessInfo | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    if (fields[0] === "Z") return undefined;
    return { pid, parent: Number(fields[1]), group: Number(fields[2]), started: fields[19] ?? "" };
  } catch {
    return undefined;
  }
}

/** Empty if `ps` cannot be run. */
function runPs(...args: string[]): Promise<string> {
  const options = { env: { TZ: "UTC" }, timeout: PS_TIMEOUT_MS, killSignal: "SIGKILL", maxBuffer: 2 ** 26 } as const;
  return new Promise<string>((resolve) => execFile("/bin/ps", args, options, (_, stdout) => resolve(stdout))).catch(
    () => "",
  );
}

/** Lists live processes. Empty if the process table is inaccessible. */
export async function listProcesses(): Promise<ProcessInfo[]> {
  if (HAS_PROC) {
    const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
    return pids.flatMap((pid) => readProcStat(Number(pid)) ?? []);
  }
  return (await runPs("-Ao", "pid=,ppid=,pgid=,stat=,lstart=")).split("\n").flatMap((line) => {
    const [pid, parent, group, state, ...started] = line.trim().split(/\s+/);
    if (!state || state.startsWith("Z")) return [];
    return [{ pid: Number(pid), parent: Number(parent), group: Number(group), started: started.join(" ") }];
  });
}

/** Identifies a process that is running. Without /proc, the current time approximates its start time. */
export function getProcessId(pid: number): ProcessId {
  return { pid, started: HAS_PROC ? (readProcStat(pid)?.started ?? "") : new Date().toUTCString().replace(" GMT", "") };
}

/** Whether `info` describes the identified process. A process that reused the pid has a later start time. */
export function isSameProcess(info: ProcessInfo, { pid, started }: ProcessId): boolean {
  if (info.pid !== pid) return false;
  if (HAS_PROC) return info.started === started;
  return Date.parse(`${info.started} GMT`) <= Date.parse(`${started} GMT`) + PS_START_TIME_TOLERANCE_MS;
}

export async function hasEnvAssignment(pid: number, assignment: string): Promise<boolean> {
  if (!HAS_PROC) return (await runPs("eww", "-o", "command=", "-p", String(pid))).includes(assignment);
  try {
    return readFileSync(`/proc/${pid}/environ`, "latin1").split("\0").includes(assignment);
  } catch {
    return false;
  }
}
