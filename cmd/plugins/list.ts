import { formatDiagnostic } from "../../lib/config/file/document.ts";
import { createPluginStore, readPlugin } from "../../lib/config/plugins/installed-plugins.ts";
import { defineCommand } from "../cli/command.ts";
import { renderTable } from "../ui/table.ts";

function formatPluginState(enabled: boolean, error: string | null): string {
  if (error) return "broken";
  return enabled ? "enabled" : "disabled";
}

export default defineCommand({
  description: "List the installed plugins and their servers.",
  args: {},
  examples: ["chatcli plugins list"],
  async run(_, { ui, caller }) {
    const plugins = createPluginStore(caller.home)
      .read()
      .map((installed) => {
        const { name, enabled, origin } = installed;
        const { version = null, entries, error } = readPlugin(caller, installed);
        const servers = entries.map((entry) => ({ name: entry.name, enabled: entry.enabled }));
        return { name, version, enabled, origin, servers, error: error ? formatDiagnostic(error) : null };
      });
    if (plugins.length === 0 && !ui.json)
      return ui.printNotice("No plugin is installed. Add one: chatcli plugins install <directory>");
    const rows = plugins.map(({ name, version, enabled, servers, error }) => [
      name,
      version ?? "-",
      formatPluginState(enabled, error),
      servers.map((server) => `${server.name}${server.enabled ? "" : " (off)"}`).join(", "),
    ]);
    await ui.printResult(plugins, (style) => renderTable(rows, style, ["PLUGIN", "VERSION", "STATE", "SERVERS"]));
    for (const { error } of plugins) if (error) ui.warn(error);
  },
});
