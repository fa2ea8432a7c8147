import type { FieldChange } from "../../lib/config/edit/server-file-editor.ts";
import type { Entry } from "../../lib/config/file/entry.ts";
import { AppError } from "../../lib/util/errors.ts";
import { escapeControls } from "../../lib/util/text/display.ts";
import { splitShellWords } from "../../lib/util/text/words.ts";
import type { CommandContext } from "../cli/command.ts";
import { formatEntryCommand, formatEntryTarget } from "../ui/entry-review.ts";
import { createTargetChanges, isUrl, parseEnvChange, parseHeaderChange } from "./entry-flags.ts";

/** Prompts until `parseInput` returns a value, so that an invalid input does not discard the earlier ones. */
async function promptUntilValid<T>(
  { ui }: CommandContext,
  question: string,
  parseInput: (input: string) => T | undefined,
): Promise<T> {
  for (;;) {
    const input = await ui.promptLine(`${escapeControls(question)} `);
    if (input === null) throw new AppError("interrupted", "the input ended", "Nothing was changed.");
    try {
      const value = parseInput(input);
      if (value !== undefined) return value;
    } catch (error) {
      if (!(error instanceof AppError)) throw error;
      ui.printNotice(`  ${error.message}. ${error.hint}`);
    }
  }
}

function assertCanPrompt({ ui }: CommandContext, errorMessage: string): void {
  if (!ui.canPrompt)
    throw new AppError("usage", errorMessage, "Give it on the command line (see --help), or use a terminal.");
}

export function promptForLine(context: CommandContext, question: string, errorMessage: string): Promise<string> {
  assertCanPrompt(context, errorMessage);
  return promptUntilValid(context, question, (input) => input || undefined);
}

/** Prompts for an entry's main fields. With a `current` entry, an empty input keeps the field's value. */
export async function promptForChanges(context: CommandContext, current?: Entry): Promise<FieldChange[]> {
  const { ui } = context;
  assertCanPrompt(context, current ? "no flag names a field to change" : "the command or URL is missing");
  const formatDefault = (value: string | undefined): string => (value ? ` [${value}]` : "");
  const currentTarget = current && (formatEntryCommand(current) || formatEntryTarget(current));
  const words = await promptUntilValid(context, `Command or URL${formatDefault(currentTarget)}:`, (input) => {
    if (input) return isUrl(input) ? [input] : splitShellWords(input);
    return currentTarget ? [] : undefined;
  });
  const changes = createTargetChanges(words, current);
  const isRemote = isUrl(words[0] ?? current?.spec.url ?? "");
  const [question, parseInput] = isRemote
    ? ["Header, as Name: value", parseHeaderChange]
    : ["Variable, as NAME=value", parseEnvChange];
  const names = Object.keys((isRemote ? current?.spec.headers : current?.spec.env) ?? {});
  if (names.length > 0) ui.printNotice(`It sets ${escapeControls(names.join(", "))}.`);
  ui.printNotice("To keep a secret out of the file, write ${VAR} for its value.");
  for (;;) {
    const change = await promptUntilValid(context, `${question} (Enter when done):`, (input) =>
      input ? parseInput(input) : null,
    );
    if (!change) break;
    changes.push(change);
  }
  const descriptionDefault = formatDefault(current?.description) || " (optional)";
  const description = await promptUntilValid(context, `Description${descriptionDefault}:`, String);
  return description ? [...changes, [["description"], description]] : changes;
}
