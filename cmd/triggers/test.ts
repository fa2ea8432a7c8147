import { resolve } from "node:path";
import { readLog } from "../../lib/channels/log-reader.ts";
import { type ChannelMessage, parseLogRecord } from "../../lib/channels/message.ts";
import { describeAction } from "../../lib/triggers/actions/description.ts";
import { listAbsentFieldWarnings, parseAbsenceMessage } from "../../lib/triggers/rules/match.ts";
import type { Rule, RuleMode } from "../../lib/triggers/rules/rule.ts";
import { getRulesPath, loadRules } from "../../lib/triggers/rules/rules-file.ts";
import { explainMiss, type SimulationResult, simulateMessages } from "../../lib/triggers/testing/simulation.ts";
import { AppError } from "../../lib/util/errors.ts";
import { toSingleLine, truncateToWidth } from "../../lib/util/text/display.ts";
import { defineCommand } from "../cli/command.ts";
import { type Cell, type RenderStyle, renderTable } from "../ui/table.ts";

const FIRES_CELL: Cell = { text: "fires", color: "green" };
const MISS_CELL: Cell = { text: "no", color: "dim" };

/** With more messages than this, the output is a summary unless `--all` is given. */
const MAX_LISTED_MESSAGE_COUNT = 20;

/** An item of the `--json` output. */
interface MessageReport {
  message: ChannelMessage;
  fires: { rule: string; mode: RuleMode; prompt: string }[];
  misses: { rule: string; key: string; reason: string }[];
}

function parseMessages(text: string, path: string, defaults: Partial<ChannelMessage>): ChannelMessage[] {
  return text.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const record = parseLogRecord(line, { ...defaults, seq: index + 1 });
    if (record) return record.message;
    const hint = 'Give one for each line, as {"serverName": …, "channel": …, "content": …}.';
    throw new AppError("usage", `${path}:${index + 1} is not a message`, hint);
  });
}

function createReport({ message, firedRules, misses }: SimulationResult): MessageReport {
  return {
    message,
    fires: firedRules.map((rule) => ({
      rule: rule.name,
      mode: rule.mode,
      prompt: describeAction(rule, message),
    })),
    misses: Array.from(misses, ([rule, miss]) => ({
      rule: rule.name,
      key: miss.key,
      reason: explainMiss(miss, rule, message),
    })),
  };
}

function renderReport({ message, fires, misses }: MessageReport, style: RenderStyle): string[] {
  const { seq, serverName, channel, content } = message;
  const heading = truncateToWidth(toSingleLine(`${seq} ${serverName} ${channel}: ${content}`), style.width ?? 200);
  const rows = [
    ...fires.map(({ rule, mode, prompt }) => ["", FIRES_CELL, rule, `${mode}: ${prompt}`]),
    ...misses.map(({ rule, reason }) => ["", MISS_CELL, rule, reason]),
  ];
  return [style.colorize("bold", heading), ...renderTable(rows, style)];
}

/** A row for each rule: how often it fired, on which message last, and how often each key prevented a firing. */
function renderSummary(rules: Rule[], results: Iterable<SimulationResult>, style: RenderStyle): string[] {
  const summaries = rules.map((rule) => ({ rule, firedCount: 0, lastSeq: "-", missCounts: new Map<string, number>() }));
  for (const { message, misses } of results) {
    for (const summary of summaries) {
      const key = misses.get(summary.rule)?.key;
      if (key) {
        summary.missCounts.set(key, (summary.missCounts.get(key) ?? 0) + 1);
        continue;
      }
      summary.firedCount++;
      summary.lastSeq = String(message.seq);
    }
  }
  const rows = summaries.map(({ rule, firedCount, lastSeq, missCounts }) => {
    const misses = Array.from(missCounts, ([key, count]) => `${key} ${count}`);
    return [rule.name, String(firedCount), lastSeq, misses.join(", ") || "-"];
  });
  return renderTable(rows, style, ["RULE", "FIRES", "LAST SEQ", "PREVENTED BY"]);
}

export default defineCommand({
  description:
    "Show which rules would fire, and why the rest would not.\nIt changes nothing.\nWithout --content or --messages, it takes the stored messages.",
  args: {
    file: { type: "positional", description: "The rules; the home's triggers.json by default" },
    content: { type: "string", multiple: true, valueHint: "text", description: "A message to try; repeatable" },
    server: { type: "string", valueHint: "name", description: "The server that it comes from; demo by default" },
    channel: { type: "string", valueHint: "name", description: "Its channel" },
    messages: { type: "string", valueHint: "file", description: "Messages as JSON Lines; - is stdin" },
    all: { type: "boolean", description: `List each message, also if there are over ${MAX_LISTED_MESSAGE_COUNT}` },
  },
  examples: [
    "chatcli triggers test --server ci --channel builds --content 'build failed'",
    "chatcli triggers test draft.json",
  ],
  async run({ file, content, server, channel, messages: messagesPath, all }, { ui, caller }) {
    const rules = await loadRules(resolve(caller.cwd, file ?? getRulesPath(caller.home)));
    const timestamp = new Date().toISOString();
    const defaults = { serverName: server ?? "demo", channel: channel ?? "default", timestamp };
    let messages: ChannelMessage[] = content.map((text, index) => ({ ...defaults, content: text, seq: index + 1 }));
    if (messagesPath !== undefined) {
      messages = [...parseMessages(await ui.readInput(messagesPath), messagesPath, defaults), ...messages];
    } else if (messages.length === 0) {
      // The simulation derives absences from the other messages, so the stored ones would be duplicates.
      messages = readLog(caller.home, { server, channel }).messages.filter((message) => !parseAbsenceMessage(message));
    }
    const results = simulateMessages(rules, messages);
    if (ui.json) return ui.printJson(Array.from(results, createReport));
    if (messages.length > MAX_LISTED_MESSAGE_COUNT && !all) {
      await ui.printLines(renderSummary(rules, results, ui.style));
      for (const warning of listAbsentFieldWarnings(rules)) ui.warn(warning);
      return ui.printNotice(`This is a summary of ${messages.length} messages. List each one with --all.`);
    }
    if (messages.length === 0) ui.printNotice("There are no messages to try. Give one with --content.");
    for (const result of results) await ui.printLines(renderReport(createReport(result), ui.style));
  },
});
