// Renders channel messages, firings, and their part of `status`.
import type { ChannelMessage } from "../../lib/channels/message.ts";
import type { Activity, Firing, FiringState, Pause } from "../../lib/protocol/channels.ts";
import type { Suppression } from "../../lib/triggers/store/suppression-store.ts";
import type { HealthReport } from "../../lib/util/health.ts";
import { type Color, stripControls, toSingleLine, wrapText } from "../../lib/util/text/display.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { formatTimeOfDay } from "./events.ts";
import { type Cell, type RenderStyle, renderTable } from "./table.ts";

/** An item of `triggers history --seq` for a rule that matched the message and did not fire. */
export interface SuppressedMessage extends Suppression {
  rule: string;
  seq: number;
  state: "suppressed";
}

const STATE_COLORS: Partial<Record<FiringState, Color>> = {
  done: "green",
  notified: "green",
  pending: "yellow",
  running: "yellow",
  failed: "red",
  interrupted: "red",
};
const MAX_OUTPUT_LINES = 10;

/** The local time of day, with the date if that is not today. */
function formatTimestamp(timestamp: string): string {
  const date = new Date(timestamp);
  if (Number.isNaN(date.getTime())) return "-";
  const day = date.toDateString();
  return day === new Date().toDateString()
    ? formatTimeOfDay(timestamp)
    : `${day.slice(4, 10)} ${formatTimeOfDay(timestamp)}`;
}

/** A row for each message. A star marks those after `ackedSeq`. */
export function renderMessages(
  messages: ChannelMessage[],
  isUnread: (message: ChannelMessage) => boolean,
  style: RenderStyle,
): string[] {
  const rows = messages.map((message): Cell[] => [
    isUnread(message) ? { text: `${message.seq}*`, color: "bold" } : String(message.seq),
    { text: formatTimestamp(message.timestamp), color: "dim" },
    message.serverName,
    message.channel,
    message.content,
  ]);
  return renderTable(rows, style, ["SEQ", "TIME", "SERVER", "CHANNEL", "CONTENT"]);
}

/** One whole message of a stream. Continuation lines are indented, so that none can imitate another message. */
export function renderMessage(message: ChannelMessage, { colorize, width }: RenderStyle): string {
  const { seq, timestamp, serverName, channel, content } = message;
  const text = (width ? stripControls(content) : content).trimEnd().replaceAll("\n", "\n    ");
  const time = colorize("dim", formatTimestamp(timestamp));
  return [seq, time, toSingleLine(serverName), colorize("bold", toSingleLine(channel)), text].join("  ");
}

function renderFiringDetails(firing: Firing, { colorize, width = Infinity }: RenderStyle): string[] {
  const { state, reason, calls, output, heldBack, attempts, dismissedAt } = firing;
  const lines = reason ? wrapText(reason, width, "  ").map((line) => colorize(STATE_COLORS[state], line)) : [];
  const addNote = (note: string): number => lines.push(colorize("dim", `  ${note}`));
  if (attempts > 1) addNote(`${attempts} attempts`);
  if (dismissedAt) addNote("dismissed");
  if (heldBack > 0) addNote(`its window suppressed ${formatCount(heldBack, "more message")}`);
  for (const { tool, outcome } of calls)
    lines.push(`  ${toSingleLine(tool)}: ${colorize(outcome === "ok" ? "green" : "red", outcome)}`);
  const outputLines = output?.trim() ? wrapText(output.trimEnd(), width, "  | ") : [];
  if (outputLines.length > MAX_OUTPUT_LINES)
    addNote(`(${outputLines.length - MAX_OUTPUT_LINES} more lines with --json)`);
  return [...lines, ...outputLines.slice(-MAX_OUTPUT_LINES)];
}

/** A row for each firing, with its reason, tool calls and output under it. */
export function renderFirings(firings: Firing[], style: RenderStyle): string[] {
  if (firings.length === 0) return [];
  const rows = firings.map(({ id, firedAt, rule, seq, state, prompt }): Cell[] => [
    String(id),
    { text: formatTimestamp(firedAt), color: "dim" },
    rule,
    String(seq),
    { text: state, color: STATE_COLORS[state] },
    prompt,
  ]);
  const [heading = "", ...lines] = renderTable(rows, style, ["ID", "TIME", "RULE", "SEQ", "STATE", "PROMPT"]);
  return [heading, ...firings.flatMap((firing, index) => [lines[index] ?? "", ...renderFiringDetails(firing, style)])];
}

export function renderSuppression({ rule, reason, firing }: SuppressedMessage): string {
  if (reason === "threshold") return `${toSingleLine(rule)}: counted toward its threshold`;
  return `${toSingleLine(rule)}: suppressed by its ${reason}${firing ? `, for firing ${firing}` : ""}`;
}

/** Confirmations with their whole prompts, since a person is about to decide on them. */
export function renderPending(firings: Firing[], { colorize, width = Infinity }: RenderStyle): string[] {
  return firings.flatMap(({ id, rule, seq, server, channel, firedAt, prompt }, index) => {
    const origin = toSingleLine(`message ${seq} from ${server} on ${channel}, ${formatTimestamp(firedAt)}`);
    const heading = `${colorize("bold", `${id}  ${toSingleLine(rule)}`)}  ${colorize("dim", origin)}`;
    return [...(index > 0 ? [""] : []), heading, ...wrapText(prompt.trim(), width, "  | ")];
  });
}

export function describePause({ rule, until }: Pause): string {
  const subject = rule === null ? "Triggers are" : `Rule ${JSON.stringify(rule)} is`;
  return `${subject} paused ${until ? `until ${formatTimestamp(until)}` : "with no end"}`;
}

/** The problems and warnings that follow from the stored state, whether or not `serve` is running. */
export function getActivityHealth({ deadLetters, pauses, unreadRotated }: Activity): HealthReport {
  const report: HealthReport = { problems: [], warnings: [] };
  for (const [state, count] of Object.entries(deadLetters)) {
    // `expired` and `cancelled` result from the user's inaction or edit, so they are only warnings.
    const issues = state === "expired" || state === "cancelled" ? report.warnings : report.problems;
    issues.push(`${formatCount(count, "dead letter")} (${state}): chatcli triggers history --unresolved`);
  }
  for (const pause of pauses)
    (pause.until ? report.warnings : report.problems).push(`${describePause(pause)}: chatcli triggers resume`);
  if (unreadRotated > 0) {
    const hint = "To clear this warning: chatcli channels ack --all";
    report.warnings.push(`${formatCount(unreadRotated, "unread message")} rotated out of the log. ${hint}`);
  }
  return report;
}

/** The lines of `status` about channels and triggers. None if nothing needs attention. */
export function renderActivity(activity: Activity, style: RenderStyle): string[] {
  const { unread, pending, queued, runs, notifications } = activity;
  const lines = unread > 0 ? [`${formatCount(unread, "unread message")}: chatcli channels list --unread`] : [];
  const rows = notifications.map(({ rule, prompt }): Cell[] => ["", { text: rule, color: "bold" }, prompt]);
  lines.push(...renderTable(rows, { ...style, width: style.width ?? 200 }));
  for (const { name, lag } of activity.consumers)
    lines.push(`Consumer ${name} has ${formatCount(lag, "unread message")}`);
  if (pending > 0)
    lines.push(style.colorize("yellow", `${formatCount(pending, "confirmation")} waiting: chatcli channels pending`));
  if (queued > 0) lines.push(`${formatCount(queued, "firing")} queued`);
  const runCounts = Object.entries(runs).flatMap(([state, count]) =>
    count ? `${formatCount(count, "run")} ${state}` : [],
  );
  if (runCounts.length > 0) lines.push(style.colorize("dim", `${runCounts.join(", ")} in 24 hours`));
  return lines;
}
