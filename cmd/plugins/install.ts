import { resolve } from "node:path";
import { loadConfig } from "../../lib/config/config.ts";
import { createDiagnosticError } from "../../lib/config/file/document.ts";
import { getFirstError } from "../../lib/config/file/entry.ts";
import { resolveRealPath } from "../../lib/config/layers.ts";
import { installPlugin, isEnabledByDefault } from "../../lib/config/plugins/installed-plugins.ts";
import { readManifest } from "../../lib/config/plugins/manifest.ts";
import { AppError } from "../../lib/util/errors.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { defineCommand } from "../cli/command.ts";
import { printTrustReview } from "../cli/trust-prompt.ts";

export default defineCommand({
  description: "Show what a plugin will run, and install a copy of it.\nInstalling it again updates the copy.",
  args: {
    directory: { type: "positional", required: true, description: "The plugin's directory" },
    yes: { type: "boolean", alias: "y", description: "Do not ask on a terminal" },
  },
  examples: ["chatcli plugins install ./my-plugin"],
  async run({ directory, yes }, context) {
    const { ui, caller } = context;
    const origin = resolveRealPath(resolve(caller.cwd, directory));
    const { name, entries, error = entries.map(getFirstError).find(Boolean) } = readManifest(origin);
    if (error?.file === origin) throw new AppError("config", `${origin} is not a plugin's directory`, error.hint);
    if (error) throw createDiagnosticError(error);
    if (entries.length === 0)
      throw new AppError("config", `plugin "${name}" declares no servers`, 'Add "mcpServers" to its manifest.');

    const configuredEntries = loadConfig(caller).entries;
    const reviewEntries = entries.map((entry) => {
      const existing = configuredEntries.get(entry.name);
      if (existing && !existing.plugin) ui.warn(`"${entry.name}" in ${existing.source} replaces the plugin's entry`);
      const replaces = existing?.plugin && existing.plugin !== name ? existing : undefined;
      return { ...entry, enabled: isEnabledByDefault(entry), replaces };
    });
    printTrustReview(context, `Plugin "${name}" will run:`, reviewEntries);
    if (ui.canPrompt && !yes && !(await ui.confirm("Install it?")))
      throw new AppError("refused", `plugin "${name}" was not installed`, "Nothing was changed.");
    await installPlugin(caller.home, name, origin);
    const servers = entries.map((entry) => entry.name);
    const message = `Installed plugin "${name}", with ${formatCount(servers.length, "server")}.`;
    await ui.printChange({ name, servers }, message);
  },
});
