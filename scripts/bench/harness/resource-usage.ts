// Reads the resource usage of a running process from /proc.
import { readdirSync, readFileSync } from "node:fs";

/** Returns the current (VmRSS) or peak (VmHWM) resident set size in MB. */
export function getResidentMb(pid: number, field: "VmRSS" | "VmHWM" = "VmRSS"): number {
  const kib = new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
  return (Number(kib) * 1024) / 1e6;
}

/** Returns the resident set size in MB after `seconds` of idle time, which lets the garbage collector run. */
export async function getIdleResidentMb(pid: number, seconds = 3): Promise<number> {
  await Bun.sleep(seconds * 1000);
  return getResidentMb(pid);
}

export function countFileDescriptors(pid: number): number {
  return readdirSync(`/proc/${pid}/fd`).length;
}

/** User and system time. The kernel counts it in hundredths of a second. */
export function getCpuSeconds(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(11);
  return (Number(user) + Number(system)) / 100;
}
