import type { StateDatabase } from "../../lib/channels/state-database.ts";
import type { Firing } from "../../lib/protocol/channels.ts";
import { FiringStore } from "../../lib/triggers/store/firing-store.ts";
import { defineCommand } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";
import { renderFirings, renderSuppression, type SuppressedMessage } from "../ui/messages.ts";
import type { Terminal } from "../ui/terminal.ts";
import { assertRuleIsKnown, openSyncedDatabase } from "./access.ts";

const DEFAULT_LIMIT = 20;

async function printJsonPages(ui: Terminal, pages: Iterable<Firing[]>): Promise<void> {
  let separator = "";
  await ui.write("[");
  for (const page of pages) {
    await ui.write(separator + JSON.stringify(page).slice(1, -1));
    separator = ",";
  }
  await ui.write("]\n");
}

/** Prints what each matching rule did with message `seq`: its firing, or why it had none. */
async function printMessageHistory(ui: Terminal, database: StateDatabase, seq: number, rule?: string): Promise<void> {
  const { SuppressionStore } = await import("../../lib/triggers/store/suppression-store.ts");
  const firings = [...new FiringStore(database).readHistoryPages({ seq, rule }, Number.MAX_SAFE_INTEGER)].flat();
  const suppressed = new SuppressionStore(database)
    .listSuppressions(seq)
    .filter((suppression) => rule === undefined || suppression.rule === rule)
    .map((suppression): SuppressedMessage => ({ ...suppression, seq, state: "suppressed" }));
  await ui.printResult([...firings, ...suppressed], (style) => [
    ...renderFirings(firings, style),
    ...suppressed.map(renderSuppression),
  ]);
  if (ui.json || firings.length + suppressed.length > 0) return;
  const isEvaluated = seq <= (database.getCheckpoint("evaluated") ?? 0);
  ui.printNotice(
    isEvaluated
      ? `Message ${seq} fired no rule. See the reason for each: chatcli triggers test`
      : `Message ${seq} has not been evaluated.`,
  );
}

export default defineCommand({
  description: "Show the firings and their outcomes.\nIt shows the last 20, or with --json or --unresolved all.",
  args: {
    rule: { type: "positional", description: "Only this rule" },
    unresolved: { type: "boolean", description: "Only the dead letters" },
    seq: { type: "string", valueHint: "seq", description: "What each rule did with this message" },
    limit: { type: "string", valueHint: "n", description: "Only the last n firings" },
  },
  examples: ["chatcli triggers history", "chatcli triggers history --unresolved", "chatcli triggers history --seq 42"],
  async run({ rule, unresolved, ...flags }, context) {
    const { ui } = context;
    const seq = parseIntegerFlag("--seq", flags.seq);
    const defaultLimit = ui.json || unresolved ? Number.MAX_SAFE_INTEGER : DEFAULT_LIMIT;
    const limit = parseIntegerFlag("--limit", flags.limit) ?? defaultLimit;
    await assertRuleIsKnown(context, rule);
    const database = await openSyncedDatabase(context);
    if (seq !== undefined && !unresolved) return printMessageHistory(ui, database, seq, rule);
    const store = new FiringStore(database);
    const pages = store.readHistoryPages({ rule, seq, onlyUnresolved: unresolved }, limit);
    const prunedCount = unresolved ? store.getTotals("pruned").count : 0;
    if (prunedCount > 0) ui.warn(`${prunedCount} older dead letters were pruned from the history`);
    if (ui.json) return printJsonPages(ui, pages);
    const firings = [...pages].flat();
    if (firings.length > 0) return ui.printLines(renderFirings(firings, ui.style));
    ui.printNotice(unresolved ? "There are no dead letters." : "Nothing has fired.");
  },
});
