import { assertNotPluginEntry, editEntry } from "../../lib/config/edit/config-target.ts";
import { AppError } from "../../lib/util/errors.ts";
import { defineCommand } from "../cli/command.ts";
import { abbreviateSourcePath } from "../ui/status.ts";
import { ENTRY_FLAGS, parseEntryFlags, parseFieldPath } from "./entry-flags.ts";
import { promptForChanges } from "./prompts.ts";
import { CONFIG_TARGET_FLAGS, selectEntry } from "./select-entry.ts";

export default defineCommand({
  description:
    "Change a server, and nothing else in its file.\nWithout flags, it prompts for the changes on a terminal.",
  args: {
    server: { type: "positional", description: "The server" },
    ...ENTRY_FLAGS,
    unset: { type: "string", multiple: true, valueHint: "key", description: "Remove a field, or env.NAME" },
    ...CONFIG_TARGET_FLAGS,
  },
  examples: [
    "chatcli config edit github --timeout 2m --env 'TOKEN=${GH_TOKEN}'",
    "chatcli config edit files --set disabledTools=write_file,move_file",
    "chatcli config edit wiki --unset headers.X-Key",
  ],
  async run(flags, context) {
    const entry = await selectEntry(context, flags);
    const { name, file } = entry;
    assertNotPluginEntry(entry);
    const flagChanges = await parseEntryFlags(flags, context, entry);
    const changes = flagChanges.length + flags.unset.length > 0 ? flagChanges : await promptForChanges(context, entry);
    await editEntry(context.caller, entry, name, (editor) => {
      for (const key of flags.unset) {
        const previousDocument = editor.document;
        editor.applyChange(name, [parseFieldPath(key), undefined]);
        if (editor.document === previousDocument || !editor.entries.has(name))
          throw new AppError("usage", `server "${name}" has no "${key}" to unset`, "Nothing was changed.");
      }
      editor.applyChanges(name, changes, entry.diagnostics);
    });
    const message = `Saved "${name}" in ${abbreviateSourcePath(file, context.caller)}.`;
    await context.ui.printChange({ name, source: file }, message);
  },
});
