import type { Command, ParameterMap } from "./command.ts";
import { type CommandEntry, findCommandEntry } from "./command-table.ts";
import { isPositional, type Token, tokenize } from "./tokens.ts";

/** The command that a command line names. Fields are absent where the line is incomplete or invalid. */
export interface ResolvedCommand {
  /** The first positional. */
  name?: string;
  /** Absent if `name` is not a command. */
  entry?: CommandEntry;
  /** Absent for a group without a subcommand. */
  command?: Command;
  /** The command's full name, such as `channels list`. */
  title: string;
  /** Whether the line names a group and none of its subcommands, so that `command` is the group's default. */
  isImplicit?: boolean;
  /** The remaining words, and their tokens. */
  words: string[];
  tokens: Token[];
}

/** The flags that can precede a command's name, in addition to global flags and boolean ones. */
export const LEADING_FLAGS: ParameterMap = {
  version: { type: "boolean", description: "Show the version" },
  timeout: { type: "string" },
  session: { type: "string" },
};

export async function resolveCommand(argv: string[]): Promise<ResolvedCommand> {
  const leadingTokens = tokenize(LEADING_FLAGS, argv).tokens;
  const { index: nameIndex = -1, value: name } = leadingTokens.find(isPositional) ?? {};
  const entry = findCommandEntry(name);
  if (name === undefined || !entry) return { name, title: "", words: argv, tokens: leadingTokens };
  const remainingWords = argv.toSpliced(nameIndex, 1);
  const createResult = (title: string, words: string[], command?: Command): ResolvedCommand => {
    const { tokens } = tokenize(command?.args ?? {}, words);
    return { name, entry, command, title, words, tokens };
  };
  const { load, subcommands = {}, defaultSubcommand = "" } = entry;
  if (load) return createResult(name, remainingWords, (await load()).default);
  // Only a subcommand's own parameters distinguish its name from a flag's value, as in `channels --limit 5 list`.
  for (const [index, word] of remainingWords.entries()) {
    const command = Object.hasOwn(subcommands, word) ? (await subcommands[word]?.())?.default : undefined;
    if (command && tokenize(command.args, remainingWords).tokens.find(isPositional)?.index === index)
      return createResult(`${name} ${word}`, remainingWords.toSpliced(index, 1), command);
  }
  const defaultCommand = (await subcommands[defaultSubcommand]?.())?.default;
  const title = defaultCommand ? `${name} ${defaultSubcommand}` : name;
  return { ...createResult(title, remainingWords, defaultCommand), isImplicit: true };
}
