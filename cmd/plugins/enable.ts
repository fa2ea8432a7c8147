import { createPluginStore, findPlugin, setPluginEnabled } from "../../lib/config/plugins/installed-plugins.ts";
import { type Command, defineCommand } from "../cli/command.ts";

/** `plugins enable` and `plugins disable`. */
export function createPluginToggleCommand(enabled: boolean): Command {
  const verb = enabled ? "enable" : "disable";
  return defineCommand({
    description: `${enabled ? "Enable" : "Disable"} a plugin, or one of its servers.`,
    args: {
      plugin: { type: "positional", required: true, description: "The plugin" },
      server: { type: "positional", description: "One of its servers" },
    },
    examples: [`chatcli plugins ${verb} my-plugin`, `chatcli plugins ${verb} my-plugin search`],
    async run({ plugin, server }, { caller, ui }) {
      await setPluginEnabled(caller, plugin, server, enabled);
      const isPluginEnabled = findPlugin(createPluginStore(caller.home).read(), plugin).enabled;
      await ui.printChange(
        { plugin, server, enabled },
        `${server === undefined ? "Plugin" : `Server "${server}" of plugin`} "${plugin}" is ${verb}d.`,
        enabled && !isPluginEnabled && `The plugin itself is disabled: chatcli plugins enable ${plugin}`,
      );
    },
  });
}
