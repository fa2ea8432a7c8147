import { editEntry } from "../../lib/config/edit/config-target.ts";
import { setPluginEnabled } from "../../lib/config/plugins/installed-plugins.ts";
import { type Command, defineCommand } from "../cli/command.ts";
import { CONFIG_TARGET_FLAGS, selectEntry } from "./select-entry.ts";

/** `config enable` and `config disable`. */
export function createServerToggleCommand(enabled: boolean): Command {
  const verb = enabled ? "enable" : "disable";
  return defineCommand({
    description: enabled ? "Enable a server." : "Disable a server, and keep its entry.",
    args: { server: { type: "positional", description: "The server" }, ...CONFIG_TARGET_FLAGS },
    examples: [`chatcli config ${verb} github`],
    async run(flags, context) {
      const entry = await selectEntry(context, flags);
      const { name, source, plugin } = entry;
      if (plugin) await setPluginEnabled(context.caller, plugin, name, enabled);
      else await editEntry(context.caller, entry, name, (editor) => editor.setEnabled(name, enabled));
      await context.ui.printChange(
        { name, source, enabled },
        `Server "${name}" is ${verb}d.`,
        enabled && entry.untrusted && "It starts once you have reviewed it: chatcli trust",
      );
    },
  });
}
