import { type AuditRow, readAuditLog } from "../lib/tools/audit/reader.ts";
import { AppError } from "../lib/util/errors.ts";
import { toText } from "../lib/util/json/values.ts";
import { formatDuration, parseGoDuration } from "../lib/util/text/duration.ts";
import { matchesPattern } from "../lib/util/text/pattern.ts";
import { formatCount } from "../lib/util/text/words.ts";
import { defineCommand, type ParameterMap, type ParsedValues } from "./cli/command.ts";
import { parseIntegerFlag } from "./cli/parse.ts";
import { formatTimeOfDay } from "./ui/events.ts";
import { type Cell, type RenderStyle, renderTable } from "./ui/table.ts";

const AUDIT_FLAGS = {
  since: { type: "string", valueHint: "duration", description: "Only calls of the last 30m, 1h, 7d…" },
  tool: { type: "string", valueHint: "pattern", description: "Only these tools, such as 'mcp__files__*'" },
  caller: { type: "string", valueHint: "name", description: "gateway, ask, call, trigger, or a client" },
  failed: { type: "boolean", description: "Only calls whose outcome is not ok" },
  limit: { type: "string", valueHint: "n", description: "Only the last n matching calls" },
} as const satisfies ParameterMap;

const OUTCOME_COLORS = { ok: "green", error: "red", refused: "red", unknown: "yellow" } as const;

function parseSinceFlag(text: string): string {
  const durationMs = parseGoDuration(text.replace(/^(\d+)d/, (_, days) => `${days * 24}h`));
  if (durationMs !== undefined && durationMs > 0) return new Date(Date.now() - durationMs).toISOString();
  const message = `--since must be a positive duration, not ${JSON.stringify(text)}`;
  throw new AppError("usage", message, "Write it as 30m, 1h or 7d.");
}

/** As in a `deny` rule, case is ignored, and `pattern` may name a tool without its server, or `mcp__server` alone. */
function matchesTool(pattern: string, tool: string): boolean {
  return [pattern, `mcp__*__${pattern}`, `${pattern}__*`].some((variant) =>
    matchesPattern(variant.toLowerCase(), tool.toLowerCase()),
  );
}

/** `name` is a client's name, a whole caller such as `trigger:deploy`, or the caller's part before the colon. */
function matchesCaller(name: string, { caller, client }: AuditRow): boolean {
  if (name === "trigger" && caller.startsWith("poll:")) return true;
  return client === name || caller === name || caller.startsWith(`${name}:`);
}

/** A row without `callId` is `unknown` only because 0.2.0 recorded no outcomes. */
function isFailed({ outcome, callId }: AuditRow): boolean {
  return outcome === "unknown" ? callId !== undefined : outcome !== "ok";
}

function createFilter({ since, tool, caller, failed }: ParsedValues<typeof AUDIT_FLAGS>): (row: AuditRow) => boolean {
  const minTimestamp = since === undefined ? "" : parseSinceFlag(since);
  return (row) =>
    row.timestamp >= minTimestamp &&
    (tool === undefined || matchesTool(tool, row.tool)) &&
    (caller === undefined || matchesCaller(caller, row)) &&
    (!failed || isFailed(row));
}

function formatLocalTime(timestamp: string): string {
  const date = new Date(timestamp);
  const monthAndDay = [date.getMonth() + 1, date.getDate()].map((part) => String(part).padStart(2, "0"));
  return `${monthAndDay.join("-")} ${formatTimeOfDay(timestamp)}`;
}

function renderRows(rows: AuditRow[], style: RenderStyle): string[] {
  const cells = rows.map((row): Cell[] => [
    formatLocalTime(row.timestamp),
    toText(row.client ?? row.caller),
    row.tool,
    { text: toText(row.outcome), color: OUTCOME_COLORS[row.outcome] },
    typeof row.durationMs !== "number" ? "-" : formatDuration(row.durationMs),
    toText(row.rule ?? row.errorCode ?? "-"),
  ]);
  return renderTable(cells, style, ["TIME", "CALLER", "TOOL", "OUTCOME", "TOOK", "RULE"]);
}

/** The documented fields are always present. */
function toJsonRow({ timestamp, tool, caller, ...fields }: AuditRow): object {
  const defaults = { client: null, session: null, decision: null, rule: null, outcome: null, durationMs: null };
  return { timestamp, tool, caller, ...defaults, ...fields };
}

export default defineCommand({
  description: "List the tool calls of models and actions with their outcomes, oldest first.",
  args: AUDIT_FLAGS,
  examples: ["chatcli audit --since 1h", "chatcli audit --failed --tool 'mcp__files__*' --json"],
  async run(flags, { caller, ui }) {
    const limit = parseIntegerFlag("--limit", flags.limit, 1) ?? Infinity;
    const isSelected = createFilter(flags);
    const { rows: allRows, invalidLines } = readAuditLog(caller.home);
    if (invalidLines.length > 0)
      ui.warn(`skipped ${formatCount(invalidLines.length, "invalid line")}, starting at ${invalidLines[0]}`);
    const rows = allRows.filter(isSelected).slice(-limit);
    await ui.printResult(ui.json && rows.map(toJsonRow), (style) => renderRows(rows, style));
    if (rows.length > 0 || ui.json) return;
    if (allRows.length > 0) ui.printNotice("No recorded call matches.");
    else ui.printNotice("No call has been recorded. Scripts' calls need [audit] scripts = true in config.toml.");
  },
});
