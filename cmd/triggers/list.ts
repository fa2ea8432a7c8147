import { PauseStore } from "../../lib/triggers/store/pause-store.ts";
import { START_SERVE_HINT } from "../../lib/util/errors.ts";
import { openChannelStore } from "../channels/access.ts";
import { defineCommand } from "../cli/command.ts";
import { describePause } from "../ui/messages.ts";
import { renderTable } from "../ui/table.ts";
import { readSavedRules, syncTriggers } from "./access.ts";

const HEADINGS = ["RULE", "MODE", "SERVER", "CHANNEL", "RATE", "DEDUP", "MATCH"];

function formatRuleRow(rule: Record<string, unknown>): string[] {
  const { name, server, channel, rateLimit, dedupWindow, contentRegex, when, absentFor } = rule;
  const threshold = rule.threshold as { count: number; within: string } | undefined;
  const conditions = [
    contentRegex,
    when,
    threshold && `${threshold.count} within ${threshold.within}`,
    absentFor && `absent for ${absentFor}`,
  ];
  const mode = rule.enabled === false ? "disabled" : rule.mode;
  const match = conditions.filter(Boolean).join("  ");
  return [name, mode, server || "*", channel || "*", rateLimit || "-", dedupWindow || "-", match || "-"].map(String);
}

export default defineCommand({
  description: "List the active rules.",
  args: {},
  examples: ["chatcli triggers list"],
  async run(_, context) {
    const { ui, caller } = context;
    const activeRules = await syncTriggers(context);
    const { rules, warnings } = activeRules ?? (await readSavedRules(context));
    const pauses = new PauseStore((await openChannelStore(context)).database).listActive(Date.now());
    const rulesWithPauses = rules.map((rule) => {
      const pause = pauses.find((candidate) => candidate.rule === null || candidate.rule === rule.name);
      return pause ? { ...rule, paused: true, pausedUntil: pause.until } : rule;
    });
    await ui.printResult(rulesWithPauses, (style) => renderTable(rules.map(formatRuleRow), style, HEADINGS));
    if (rules.length + warnings.length === 0 && !ui.json)
      ui.printNotice(`There are no rules. Write them in ${caller.home}/mcp/triggers.json.`);
    for (const warning of warnings) ui.warn(warning);
    for (const pause of pauses) ui.warn(`${describePause(pause)}. To end it: chatcli triggers resume`);
    if (rules.length > 0 && !activeRules) ui.warn(`no rule fires, since serve is not running. ${START_SERVE_HINT}`);
  },
});
