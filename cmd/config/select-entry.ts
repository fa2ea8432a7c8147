import { loadConfig } from "../../lib/config/config.ts";
import { type ConfigTarget, selectConfigFile } from "../../lib/config/edit/config-target.ts";
import { ServerFileEditor } from "../../lib/config/edit/server-file-editor.ts";
import type { Entry } from "../../lib/config/file/entry.ts";
import { DEMO_ENTRY, findEntry } from "../../lib/config/resolve/target.ts";
import { ADD_SERVER_HINT, AppError } from "../../lib/util/errors.ts";
import { escapeControls } from "../../lib/util/text/display.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { promptForLine } from "./prompts.ts";

export const CONFIG_TARGET_FLAGS = {
  user: { type: "boolean", description: "Use your own file" },
  project: { type: "boolean", description: "Use the project's file" },
} as const satisfies ParameterMap;

type SelectionFlags = ParsedValues<typeof CONFIG_TARGET_FLAGS> & { server?: string };

async function promptForServerName(context: CommandContext, names: string[]): Promise<string> {
  const { ui } = context;
  if (names.length === 0) throw new AppError("config", "no servers are configured", ADD_SERVER_HINT);
  if (ui.canPrompt) ui.printNotice(names.map((name, index) => `  ${index + 1}. ${escapeControls(name)}`).join("\n"));
  const answer = await promptForLine(context, "Which server?", "the server's name is missing");
  return names.includes(answer) ? answer : (names[Number(answer) - 1] ?? answer);
}

/** The entry to change: the effective one, unless `--user` selects the user's file. Prompts for a missing name. */
export async function selectEntry(context: CommandContext, flags: SelectionFlags): Promise<Entry & ConfigTarget> {
  const name = flags.server;
  const { caller } = context;
  const configTarget = flags.user || flags.project ? selectConfigFile(caller, flags) : undefined;
  if (configTarget && flags.user) {
    const editor = new ServerFileEditor(configTarget.file);
    const entry = editor.getEntry(name ?? (await promptForServerName(context, [...editor.entries.keys()])));
    return { ...entry, ...configTarget };
  }
  const config = loadConfig(caller);
  if (config.serverFileError) throw config.serverFileError;
  const entry = findEntry(name ?? (await promptForServerName(context, [...config.entries.keys()])), config, caller);
  if (entry === DEMO_ENTRY)
    throw new AppError("usage", '"demo" is built in', "An entry of that name would replace it.");
  if (configTarget && !entry.fingerprint)
    throw new AppError("unknown-server", `the project has no server "${entry.name}"`, "Omit --project.");
  return { ...entry, file: entry.source, project: entry.fingerprint && entry.directory };
}
