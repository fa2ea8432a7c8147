import { loadConfig } from "../../lib/config/config.ts";
import { assertNotPluginEntry } from "../../lib/config/edit/config-target.ts";
import { editServerFile } from "../../lib/config/edit/server-file-editor.ts";
import { AppError } from "../../lib/util/errors.ts";
import { defineCommand } from "../cli/command.ts";
import { abbreviateSourcePath } from "../ui/status.ts";
import { CONFIG_TARGET_FLAGS, selectEntry } from "./select-entry.ts";

export default defineCommand({
  description: "Remove a server from its file.",
  args: {
    server: { type: "positional", description: "The server" },
    yes: { type: "boolean", alias: "y", description: "Do not ask on a terminal" },
    ...CONFIG_TARGET_FLAGS,
  },
  examples: ["chatcli config remove github"],
  async run(flags, context) {
    const { ui, caller } = context;
    const entry = await selectEntry(context, flags);
    const { name, file } = entry;
    const displayPath = abbreviateSourcePath(file, caller);
    assertNotPluginEntry(entry);
    if (ui.canPrompt && !flags.yes && !(await ui.confirm(`Remove "${name}" from ${displayPath}?`)))
      throw new AppError("refused", `"${name}" was not removed`, "Nothing was changed.");
    await editServerFile(file, (editor) => editor.removeEntry(name));
    const remainingEntry = loadConfig(caller).entries.get(name);
    await ui.printChange(
      { name, source: file, removed: true },
      `Removed "${name}" from ${displayPath}.`,
      remainingEntry && `The "${name}" in ${abbreviateSourcePath(remainingEntry.source, caller)} now applies.`,
    );
  },
});
