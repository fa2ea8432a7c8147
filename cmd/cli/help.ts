import { renderUsage } from "citty";
import { stripControls } from "../../lib/util/text/display.ts";
import type { Command } from "./command.ts";
import type { CommandEntry } from "./command-table.ts";
import { type ResolvedCommand, resolveCommand } from "./resolve-command.ts";
import { findFlagToken, GLOBAL_FLAGS, isPositional } from "./tokens.ts";

function formatHelpPage(description: string, usage: string, examples: string[]): string {
  // citty starts with a heading of its own, and adds color and padding even if the output is not a terminal.
  const body = stripControls(usage)
    .split("\n")
    .slice(1)
    .map((line) => line.trimEnd())
    .join("\n");
  return `${description}\n${body.trimEnd()}\n\nEXAMPLES\n\n${examples.map((example) => `  ${example}\n`).join("")}`;
}

export async function renderCommandHelp(title: string, { description, args, examples }: Command): Promise<string> {
  const parameters = Object.entries({ ...args, ...GLOBAL_FLAGS }).map(([name, parameter]) => [
    parameter.type === "positional" && parameter.multiple ? `${name}...` : name,
    { required: false, ...parameter },
  ]);
  const usage = await renderUsage({ meta: { name: `chatcli ${title}` }, args: Object.fromEntries(parameters) });
  return formatHelpPage(description, usage.replaceAll("(Required)", ""), examples);
}

export async function renderGroupHelp(name: string, { summary, subcommands = {} }: CommandEntry): Promise<string> {
  const subCommands: Record<string, { meta: { description?: string } }> = {};
  const examples: string[] = [];
  for (const [subcommandName, load] of Object.entries(subcommands)) {
    const { default: command } = await load();
    subCommands[subcommandName] = { meta: { description: command.description.split("\n")[0] } };
    examples.push(...command.examples.slice(0, 1));
  }
  const usage = await renderUsage({ meta: { name: `chatcli ${name}` }, subCommands });
  return formatHelpPage(`${summary}.`, usage.replace(Object.keys(subcommands).join("|"), "<command>"), examples);
}

/** Converts `call <server> <tool> --help` to `tools <server> <tool>`. Undefined if the line names no tool. */
export async function resolveToolHelp({ title, tokens }: ResolvedCommand): Promise<ResolvedCommand | undefined> {
  const requiredCount = findFlagToken(tokens, "stdio") ? 1 : 2;
  const positionals = tokens.filter(isPositional).slice(0, requiredCount);
  if ((title !== "call" && title !== "tools") || positionals.length < requiredCount) return undefined;
  const toolsCommand = await resolveCommand(["tools"]);
  const parameters = { ...GLOBAL_FLAGS, ...toolsCommand.command?.args };
  return { ...toolsCommand, tokens: [...positionals, ...tokens.filter(({ name }) => name && name in parameters)] };
}
