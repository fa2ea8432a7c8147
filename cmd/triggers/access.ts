// Shared by the trigger commands: the selection of firings, and access to the rules and the history.
import type { StateDatabase } from "../../lib/channels/state-database.ts";
import { isAbsent } from "../../lib/config/file/stat.ts";
import type { ActiveRules, FiringSelection } from "../../lib/protocol/channels.ts";
import { AppError, ServeNotRunningError } from "../../lib/util/errors.ts";
import { formatSuggestion } from "../../lib/util/text/suggest.ts";
import { isServing, openChannelStore } from "../channels/access.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";

export const FIRING_SELECTION_ARGS = {
  id: { type: "positional", multiple: true, description: "From chatcli triggers history" },
  all: { type: "boolean", description: "Select the dead letters, instead of ids" },
  rule: { type: "string", valueHint: "name", description: "With --all, only this rule's" },
} as const satisfies ParameterMap;

export async function parseFiringSelection(
  { id, all, rule }: ParsedValues<typeof FIRING_SELECTION_ARGS>,
  context: CommandContext,
): Promise<FiringSelection> {
  const hint = "List the dead letters: chatcli triggers history --unresolved";
  if (Boolean(all) === id.length > 0) throw new AppError("usage", "exactly one of <id>... and --all is required", hint);
  if (!all && rule !== undefined) throw new AppError("usage", `--rule ${rule} needs --all`, hint);
  await assertRuleIsKnown(context, rule);
  return all ? { rule } : { ids: [...new Set(id.map((text) => parseIntegerFlag("the id", text) as number))] };
}

/** Makes `serve` apply any edit of the rules, and evaluate what is stored. Undefined if it is not running. */
export async function syncTriggers(context: CommandContext): Promise<ActiveRules | undefined> {
  if (!(await isServing(context))) return undefined;
  try {
    return await openApi(context).syncTriggers({}, createRequestCallbacks(context));
  } catch (error) {
    if (error instanceof ServeNotRunningError) return undefined;
    throw error;
  }
}

/** The rules in the home's file, for when `serve` is not running. Throws if the file is invalid. */
export async function readSavedRules({ caller: { home } }: CommandContext): Promise<ActiveRules> {
  const [{ getRulesPath, loadRules }, { describeRule }] = await Promise.all([
    import("../../lib/triggers/rules/rules-file.ts"),
    import("../../lib/triggers/rules/rule.ts"),
  ]);
  const path = getRulesPath(home);
  return { rules: isAbsent(path) ? [] : (await loadRules(path)).map(describeRule), warnings: [] };
}

export async function assertRuleExists(context: CommandContext, name: string): Promise<void> {
  const { rules } = (await syncTriggers(context)) ?? (await readSavedRules(context));
  const names = rules.map((rule) => String(rule.name));
  if (names.includes(name)) return;
  const hint = `${formatSuggestion(name, names)}List the rules: chatcli triggers list`;
  throw new AppError("usage", `there is no rule ${JSON.stringify(name)}`, hint);
}

/** Like `assertRuleExists`, but accepts no `name`, and a deleted rule that still has history or a pause. */
export async function assertRuleIsKnown(context: CommandContext, name: string | undefined): Promise<void> {
  if (name === undefined) return;
  const { FiringStore } = await import("../../lib/triggers/store/firing-store.ts");
  const { database } = await openChannelStore(context);
  if (!new FiringStore(database).hasRuleRecords(name)) await assertRuleExists(context, name);
}

/** Opens `state.db` for reading, once it reflects the rules file and the stored messages. */
export async function openSyncedDatabase(context: CommandContext): Promise<StateDatabase> {
  await syncTriggers(context);
  return (await openChannelStore(context)).database;
}
