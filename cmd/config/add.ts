import { existsSync } from "node:fs";
import { loadConfig } from "../../lib/config/config.ts";
import { editEntry, selectConfigFile } from "../../lib/config/edit/config-target.ts";
import { findMissingScheme, resolveScriptPaths } from "../../lib/config/edit/script-path.ts";
import { ServerFileEditor } from "../../lib/config/edit/server-file-editor.ts";
import { AppError } from "../../lib/util/errors.ts";
import { quoteShellWord } from "../../lib/util/text/words.ts";
import { defineCommand } from "../cli/command.ts";
import { abbreviateSourcePath } from "../ui/status.ts";
import { ENTRY_FLAGS, isUrl, parseEntryFlags } from "./entry-flags.ts";
import { promptForChanges, promptForLine } from "./prompts.ts";
import { CONFIG_TARGET_FLAGS } from "./select-entry.ts";

function assertNameAvailable(editor: ServerFileEditor, name: string): void {
  if (name.trim() === "" || isUrl(name) || name === "$schema")
    throw new AppError("usage", "the server needs a name first", "Write chatcli config add <name> <url or command>.");
  if (editor.entries.has(name)) {
    const hint = `Choose another name, or change it: chatcli config edit ${quoteShellWord(name)}`;
    throw new AppError("usage", `server "${name}" is already in ${editor.document.file}`, hint);
  }
}

export default defineCommand({
  description: "Add a server. On a terminal, it asks for what is missing.",
  args: {
    name: { type: "positional", description: "The server's name" },
    ...ENTRY_FLAGS,
    disabled: { type: "boolean", description: "Add it disabled" },
    ...CONFIG_TARGET_FLAGS,
  },
  examples: [
    "chatcli config add files -- npx -y @modelcontextprotocol/server-filesystem .",
    "chatcli config add wiki https://example.com/mcp --header 'X-Key: ${WIKI_KEY}'",
    "chatcli config add",
  ],
  async run(flags, context) {
    const { caller, ui } = context;
    const [program = ""] = flags.target;
    const scheme = findMissingScheme(program);
    if (scheme && !existsSync(program))
      throw new AppError("usage", "the URL has no scheme", `Start it with ${scheme}, or give a program as --command.`);
    const configTarget = selectConfigFile(caller, flags);
    const changes = await parseEntryFlags(flags, context);
    const name = flags.name ?? (await promptForLine(context, "Name:", "the server's name is missing"));
    assertNameAvailable(new ServerFileEditor(configTarget.file), name);
    if (!changes.some(([[field]]) => field === "command" || field === "url"))
      changes.unshift(...(await promptForChanges(context)));

    const previousEntry = loadConfig(caller).entries.get(name);
    await editEntry(caller, configTarget, name, (editor) => {
      assertNameAvailable(editor, name);
      editor.addEntries([[name, {}]]);
      editor.applyChanges(name, resolveScriptPaths(changes, caller.cwd, configTarget.project));
      const { spec } = editor.getEntry(name);
      if (editor.format === "array" && !spec.transport && spec.command)
        editor.applyChange(name, [["transport"], "stdio"]);
      if (flags.disabled || !editor.getFieldNode(name, "enabled"))
        editor.setEnabled(name, !flags.disabled && !editor.getFieldNode(name, "disabled")?.value);
    });
    const effectiveEntry = loadConfig(caller).entries.get(name);
    if (effectiveEntry && effectiveEntry.source !== configTarget.file)
      ui.warn(`here, "${name}" in ${effectiveEntry.source} replaces it`);
    else if (previousEntry) ui.warn(`it replaces "${name}" in ${previousEntry.source}`);
    await ui.printChange(
      { name, source: configTarget.file },
      `Added "${name}" to ${abbreviateSourcePath(configTarget.file, caller)}.`,
      !flags.disabled && `See its tools: chatcli tools ${quoteShellWord(name)}`,
    );
  },
});
