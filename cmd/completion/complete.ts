import { type Caller, createCaller } from "../../lib/util/process/caller.ts";
import { escapeControls, toSingleLine, truncateToWidth } from "../../lib/util/text/display.ts";
import { scanShellWords } from "../../lib/util/text/words.ts";
import { defineCommand, type Parameter, type ParameterMap } from "../cli/command.ts";
import { listPublicCommands } from "../cli/command-table.ts";
import { resolveCommand } from "../cli/resolve-command.ts";
import { GLOBAL_FLAGS, scanGlobalFlags, tokenize } from "../cli/tokens.ts";
import { type CompletionCandidate, getShell, type PartialLine, SHELL_PARAMETER } from "./shells.ts";

const MAX_DESCRIPTION_WIDTH = 50;
/** Tells the shell to complete a path after the word's last `=`. */
const COMPLETE_FILES = "files";
type Candidates = CompletionCandidate[] | typeof COMPLETE_FILES;

/** The values that the preceding words provide, by parameter name. */
type ProvidedValues = Map<string, string[]>;

/** The candidate values of a parameter: its `options`, or else those implied by its name or `valueHint`. */
async function listParameterValues(
  name: string,
  parameter: Parameter,
  provided: ProvidedValues,
  current: string,
  caller: Caller,
): Promise<Candidates> {
  if ("options" in parameter) return parameter.options?.map((word) => ({ word })) ?? [];
  const kinds = [name, parameter.valueHint];
  if (["file", "folder", "dir", "path"].some((kind) => kinds.includes(kind))) return COMPLETE_FILES;
  const serverCandidates = await import("./server-candidates.ts");
  const [server] = provided.get("server") ?? [];
  const [tool] = provided.get("tool") ?? [];
  if (kinds.includes("server")) return serverCandidates.listServerCandidates(caller);
  if (server !== undefined && kinds.includes("tool")) return serverCandidates.listToolCandidates(caller, server);
  if (name !== "arg") return [];
  if (/^[^=]+@=/.test(current)) return COMPLETE_FILES;
  if (server === undefined || tool === undefined) return [];
  return serverCandidates.listArgumentCandidates(caller, server, tool, provided.get(name) ?? [], current);
}

/** Completes the words of one command. `subcommands` are the candidates for its first positional. */
async function listCommandCandidates(
  commandParameters: ParameterMap,
  subcommands: CompletionCandidate[],
  { before, current }: PartialLine,
  caller: Caller,
): Promise<Candidates> {
  const parameters = Object.entries({ ...commandParameters, ...GLOBAL_FLAGS });
  const flags = parameters.filter(([, { type }]) => type !== "positional");
  const positionals = parameters.filter(([, { type }]) => type === "positional");
  const provided: ProvidedValues = new Map();
  const findNextPositional = (): [string, Parameter] | undefined =>
    positionals.find(
      ([name, { multiple }]) => (multiple || !provided.has(name)) && !(name === "server" && provided.has("stdio")),
    );
  const { tokens, flagsEnded } = tokenize(commandParameters, before);
  for (const { flag, name, value = "" } of tokens) {
    const parameterName = flag === undefined ? findNextPositional()?.[0] : name;
    if (parameterName) provided.set(parameterName, [...(provided.get(parameterName) ?? []), value]);
  }

  const lastToken = tokens.at(-1);
  if (lastToken?.name && lastToken.parameter && lastToken.parameter.type !== "boolean" && lastToken.value === undefined)
    return listParameterValues(lastToken.name, lastToken.parameter, provided, current, caller);
  if (flagsEnded || !current.startsWith("-")) {
    const positional = findNextPositional();
    const values = positional ? await listParameterValues(...positional, provided, current, caller) : [];
    return subcommands.length > 0 ? subcommands : values;
  }
  const [{ flag, name, parameter, value } = {}] = tokenize(commandParameters, [current]).tokens;
  if (flag === undefined || value === undefined)
    return flags
      .filter(([flagName, { multiple }]) => multiple || !provided.has(flagName))
      .map(([flagName, { description }]) => ({ word: `--${flagName}`, description }));
  const values = name && parameter ? await listParameterValues(name, parameter, provided, value, caller) : [];
  if (values === COMPLETE_FILES) return values;
  return values.map((candidate) => ({ ...candidate, word: `${flag}=${candidate.word}` }));
}

/** Every candidate for the word at the cursor. The shell filters them by prefix. */
async function listCandidates(line: PartialLine, { env, cwd }: Caller): Promise<Candidates> {
  const { name, entry, command, isImplicit, words, tokens } = await resolveCommand(line.before);
  // The line may have its own --mcp-config.
  const config = scanGlobalFlags(tokens).config?.replace(/^~(?=\/)/, () => env.HOME ?? "~");
  const caller = createCaller(env, cwd, { config });
  if (name === undefined) {
    const commands = listPublicCommands().map(([word, { summary }]) => ({ word, description: summary }));
    const version = { type: "boolean", description: "Show the version" } as const;
    return listCommandCandidates({ version }, commands, line, caller);
  }
  const awaitsSubcommand = isImplicit && tokens.every(({ flag }) => flag !== undefined);
  const subcommands = await Promise.all(
    Object.entries((awaitsSubcommand && entry?.subcommands) || {}).map(async ([word, load]) => ({
      word,
      description: (await load()).default.description,
    })),
  );
  return listCommandCandidates(command?.args ?? {}, subcommands, { ...line, before: words }, caller);
}

function parsePartialLine(line: string): PartialLine {
  const { words, lastWord = "", openQuote } = scanShellWords(line);
  const programIndex = words.findIndex((word) => !/^\w+=/.test(word));
  return { before: words.slice(programIndex + 1), current: lastWord, quote: openQuote };
}

export default defineCommand({
  description: 'The completion scripts call this. It prints "files", or "words" and one candidate per line.',
  args: {
    shell: SHELL_PARAMETER,
    line: { type: "positional", required: true, description: "The command, up to the cursor" },
    tail: { type: "positional", description: "The suffix of the line that bash replaces" },
  },
  examples: ["chatcli __complete fish -- 'chatcli call demo '"],
  async run({ shell, line, tail = "" }, context) {
    const { formatCandidate } = getShell(shell);
    const partialLine = parsePartialLine(line);
    const candidates = await listCandidates(partialLine, context.caller);
    if (candidates === COMPLETE_FILES) return context.ui.print(COMPLETE_FILES);
    const lines = candidates
      .filter(({ word }) => word !== "" && escapeControls(word) === word)
      .flatMap(({ word, description = "" }) => {
        const summary = truncateToWidth(toSingleLine(description.trim().split("\n")[0] ?? ""), MAX_DESCRIPTION_WIDTH);
        return formatCandidate({ word, description: summary }, partialLine, tail);
      });
    return context.ui.print(["words", ...lines].join("\n"));
  },
});
