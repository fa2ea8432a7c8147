import { listEntriesForReview, loadConfig } from "../../lib/config/config.ts";
import { formatDiagnostic } from "../../lib/config/file/document.ts";
import { type Entry, getFirstError, getTransportKind } from "../../lib/config/file/entry.ts";
import { resolveTimeouts } from "../../lib/config/file/settings.ts";
import { ADD_SERVER_HINT } from "../../lib/util/errors.ts";
import { wrapText } from "../../lib/util/text/display.ts";
import { defineCommand } from "../cli/command.ts";
import { formatEntryTarget } from "../ui/entry-review.ts";
import { abbreviateSourcePath } from "../ui/status.ts";
import { type Cell, renderTable } from "../ui/table.ts";

function getStateCell(entry: Entry): Cell {
  if (getFirstError(entry)) return { text: "faulty", color: "red" };
  if (!entry.enabled) return { text: "disabled", color: "dim" };
  return entry.untrusted ? { text: "untrusted", color: "yellow" } : { text: "enabled", color: "green" };
}

export default defineCommand({
  description: "List the servers and where each comes from. It starts nothing.",
  args: {},
  examples: ["chatcli config list", "chatcli config list --json"],
  async run(_, { ui, caller }) {
    const config = loadConfig(caller);
    const entries = listEntriesForReview(config, caller);
    const summaries = entries.map((entry) => {
      const { name, enabled, source, plugin = null } = entry;
      const { start, call } = resolveTimeouts(entry, config.settings, caller.env);
      const error = getFirstError(entry);
      return {
        name,
        transport: getTransportKind(entry.spec),
        enabled,
        source,
        target: formatEntryTarget(entry),
        plugin,
        trusted: !entry.untrusted,
        startupTimeoutMs: start.ms,
        toolTimeoutMs: call.ms,
        error: error ? formatDiagnostic(error) : null,
      };
    });
    const rows = entries.map((entry): Cell[] => [
      entry.name,
      getStateCell(entry),
      getTransportKind(entry.spec),
      { text: entry.plugin ? `plugin ${entry.plugin}` : abbreviateSourcePath(entry.source, caller), color: "dim" },
    ]);
    await ui.printResult(summaries, (style) => renderTable(rows, style, ["SERVER", "STATE", "VIA", "SOURCE"]));
    for (const warning of config.warnings) ui.warn(warning);
    if (config.settings.error) ui.warn(config.settings.error.message);
    if (ui.json) return;
    if (entries.length === 0) ui.printNotice(wrapText(`No servers are configured. ${ADD_SERVER_HINT}`, 80).join("\n"));
    if (entries.some((entry) => entry.diagnostics.length > 0))
      ui.printNotice("To see what is wrong: chatcli config validate");
    if (entries.some((entry) => entry.untrusted)) ui.printNotice("To review the project's servers: chatcli trust");
  },
});
