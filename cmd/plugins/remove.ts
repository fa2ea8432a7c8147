import { removePlugin } from "../../lib/config/plugins/installed-plugins.ts";
import { defineCommand } from "../cli/command.ts";

export default defineCommand({
  description: "Remove a plugin's copy and data.\nThe directory that it was installed from is not changed.",
  args: { plugin: { type: "positional", required: true, description: "The plugin" } },
  examples: ["chatcli plugins remove my-plugin"],
  async run({ plugin }, { caller, ui }) {
    await removePlugin(caller.home, plugin);
    await ui.printChange({ plugin, removed: true }, `Removed plugin "${plugin}".`);
  },
});
