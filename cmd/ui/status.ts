import type { InstanceRecord, ServerStatus, StatusReport } from "../../lib/protocol/status.ts";
import type { Caller } from "../../lib/util/process/caller.ts";
import { type Color, wrapText } from "../../lib/util/text/display.ts";
import { formatDuration } from "../../lib/util/text/duration.ts";
import { type Cell, type RenderStyle, renderTable } from "./table.ts";

const STATE_COLORS: Record<ServerStatus["state"], Color> = {
  connected: "green",
  starting: "yellow",
  reconnecting: "yellow",
  "needs-login": "yellow",
  untrusted: "yellow",
  failed: "red",
  stopped: "dim",
  disabled: "dim",
};

/** Shortens the path of a config file with `~` or `.`. */
export function abbreviateSourcePath(source: string, { cwd, env }: { cwd: string; env: { HOME?: string } }): string {
  if (env.HOME && source.startsWith(`${env.HOME}/.`)) return `~${source.slice(env.HOME.length)}`;
  return source.startsWith(`${cwd}/`) ? `.${source.slice(cwd.length)}` : source;
}

interface Note {
  text: string;
  color?: Color;
}

/** Returns the notes that are shown under a server's row. */
function listNotes(server: ServerStatus): Note[] {
  const { state, description, category, tags, autoApprove, trust, overrides, error, hint } = server;
  const summary = [description, category && `[${category}]`, ...tags.map((tag) => `#${tag}`)].filter(Boolean).join(" ");
  const notes: Note[] = [];
  if (error) notes.push({ text: error, color: "red" });
  if (hint) notes.push({ text: hint, color: error ? undefined : "dim" });
  if (summary) notes.push({ text: summary, color: "dim" });
  if (autoApprove.length > 0) notes.push({ text: `auto-approved: ${autoApprove.join(", ")}`, color: "dim" });
  if (trust && state !== "untrusted") {
    notes.push({ text: "trusted: models call every tool without asking", color: "yellow" });
  }
  if (overrides.length > 0) notes.push({ text: `overrides: ${overrides.join(", ")}`, color: "dim" });
  return notes;
}

function formatToolCount({ state, tools, hiddenTools }: ServerStatus): string {
  if (state !== "connected") return "-";
  return hiddenTools > 0 ? `${tools} (+${hiddenTools} hidden)` : `${tools}`;
}

function formatUptime(uptimeMs: number | null): string {
  if (uptimeMs === null) return "-";
  return uptimeMs < 1000 ? "0s" : formatDuration(uptimeMs - (uptimeMs % 1000));
}

/** Renders a row for each server, followed by its notes, such as the cause of a failure. */
export function renderServers(servers: ServerStatus[], style: RenderStyle, caller: Caller): string[] {
  if (servers.length === 0) return [];
  const rows = servers.map((server): Cell[] => [
    server.name,
    { text: server.state, color: STATE_COLORS[server.state] },
    server.transport,
    formatToolCount(server),
    formatUptime(server.uptimeMs),
    { text: abbreviateSourcePath(server.source, caller), color: "dim" },
  ]);
  const [heading = "", ...rowLines] = renderTable(rows, style, ["SERVER", "STATE", "VIA", "TOOLS", "UP", "SOURCE"]);
  const renderNotes = (server: ServerStatus): string[] =>
    listNotes(server).flatMap(({ text, color }) =>
      wrapText(text, style.width ?? 80, "  ").map((line) => style.colorize(color, line)),
    );
  return [heading, ...servers.flatMap((server, index) => [rowLines[index] ?? "", ...renderNotes(server)])];
}

export type OtherInstance = Pick<InstanceRecord, "server" | "session" | "pid" | "cwd">;

export function omitInstanceIds(servers: ServerStatus[]): Omit<ServerStatus, "instanceId">[] {
  return servers.map(({ instanceId: _, ...row }) => row);
}

/** Returns the connected instances that have no row in `servers`. `serverName` limits them to one server's. */
export function listOtherInstances({ servers, instances }: StatusReport, serverName?: string): OtherInstance[] {
  return instances
    .filter(({ id, pid }) => !servers.some((row) => row.instanceId === id && row.pid === pid))
    .filter(({ server }) => serverName === undefined || server === serverName)
    .map(({ server, session, pid, cwd }) => ({ server, session, pid, cwd }));
}

export function renderInstances(instances: OtherInstance[], style: RenderStyle): string[] {
  const rows = instances.map(({ server, session, pid, cwd }) => [server, session ?? "-", `${pid ?? "-"}`, cwd ?? "-"]);
  return rows.length > 0 ? ["", ...renderTable(rows, style, ["OTHER INSTANCES", "SESSION", "PID", "DIRECTORY"])] : [];
}
