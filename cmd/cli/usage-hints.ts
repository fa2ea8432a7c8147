// Recognizes common mistakes in a command line that was rejected, and suggests the correction. None is applied.

import { loadConfig } from "../../lib/config/config.ts";
import { findMissingScheme, isScriptRunner } from "../../lib/config/edit/script-path.ts";
import { DEMO_ENTRY } from "../../lib/config/resolve/target.ts";
import { getParameters } from "../../lib/schema/introspect.ts";
import { resolveToolName } from "../../lib/tools/policy/tool-names.ts";
import { AppError } from "../../lib/util/errors.ts";
import { filterObjects } from "../../lib/util/json/values.ts";
import type { Caller } from "../../lib/util/process/caller.ts";
import { findClosestMatch } from "../../lib/util/text/suggest.ts";
import { quoteShellWord } from "../../lib/util/text/words.ts";
import { openServerAccess, parseTargetAndName, type SERVER_FLAGS } from "../flags/server.ts";
import type { CommandContext, ParsedValues } from "./command.ts";
import { parseTokens } from "./parse.ts";
import type { ResolvedCommand } from "./resolve-command.ts";
import { findFlagToken, GLOBAL_FLAGS, isPositional, type Token } from "./tokens.ts";

/** The time limit for fetching the schema that a hint depends on. */
const SCHEMA_TIMEOUT_MS = 10_000;

function isUnknownFlag({ flag, name }: Token): boolean {
  return flag !== undefined && name === undefined;
}

/** For `config add files npx -y server`, where `-y` was meant for `npx`. */
function suggestFlagTerminator({ title, tokens, command }: ResolvedCommand): string | undefined {
  const knownFlags = Object.keys({ ...GLOBAL_FLAGS, ...command?.args }).map((name) => `--${name}`);
  const foreignFlag = tokens.find((token) => isUnknownFlag(token) && !findClosestMatch(token.flag ?? "", knownFlags));
  const [name, program] = tokens.filter(isPositional);
  if (!foreignFlag || !program || program.index > foreignFlag.index || program.value?.includes("://")) return undefined;
  const corrected = `chatcli ${title} ${quoteShellWord(name?.value ?? "")} -- ${quoteShellWord(program.value ?? "")} …`;
  return `Put -- before the command, so that its flags stay its own: ${corrected}`;
}

/** For `--search take a screenshot`. */
function suggestQuotedSearch({ tokens }: ResolvedCommand): string | undefined {
  const search = findFlagToken(tokens, "search");
  const extraWords = tokens.filter((token) => search && isPositional(token) && token.index > search.index);
  if (extraWords.length === 0) return undefined;
  const query = [search, ...extraWords].map((token) => token?.value).join(" ");
  return `Put the words in quotes: --search ${quoteShellWord(query)}`;
}

/** For a first positional that is not a server's name. */
function suggestServerSyntax({ title, tokens }: ResolvedCommand, caller: Caller): string | undefined {
  const word = tokens.find(isPositional)?.value;
  const { entries, serverFileError } = loadConfig(caller);
  const serverNames = [...entries.keys(), DEMO_ENTRY.name];
  if (!word || serverFileError || findFlagToken(tokens, "stdio") || serverNames.includes(word)) return undefined;
  // Without this flag, the suggested command would run the tool.
  const command = findFlagToken(tokens, "dry-run") ? `chatcli ${title} --dry-run` : `chatcli ${title}`;
  const unprefixed = word.replace(/^mcp__/, "");
  for (const server of serverNames.filter((name) => unprefixed.startsWith(name))) {
    const tool = /^(?:__|[./:])(.+)/.exec(unprefixed.slice(server.length))?.[1];
    if (tool && title !== "status" && title !== "logs")
      return `The server and the tool are separate arguments: ${command} ${quoteShellWord(server)} ${quoteShellWord(tool)}`;
  }
  const scheme = findMissingScheme(word);
  if (scheme) return `A URL starts with its scheme: ${quoteShellWord(scheme + word.replace(/\?.*/, "?…"))}`;
  if (isScriptRunner(word.split(" ")[0] ?? "")) {
    const commandLine = quoteShellWord(word.includes(" ") ? word : `${word} …`);
    return `Pass a command as one argument after --stdio: ${command} --stdio ${commandLine}`;
  }
  return word === "adhoc" ? `Name it as you called it: ${command} <url>, or --stdio '<command>'` : undefined;
}

/** The argument names of the tool or prompt that the command line names. It may start the server, and calls nothing. */
async function listArgumentNames(
  { title, tokens, command }: ResolvedCommand,
  context: CommandContext,
): Promise<unknown[]> {
  const knownTokens = tokens.filter((token) => !isUnknownFlag(token));
  const flags = parseTokens(title, command?.args ?? {}, knownTokens) as unknown as ParsedValues<typeof SERVER_FLAGS>;
  const positionals = tokens.filter(isPositional).map(({ value }) => value);
  const [target, name] = parseTargetAndName(flags, positionals, "name", "");
  const { api, timeoutMs = SCHEMA_TIMEOUT_MS, callbacks } = openServerAccess(context, flags);
  callbacks.offerTrust = undefined;
  if (title !== "call") {
    const prompts = await api.listItems({ target, timeoutMs, kind: "prompts" }, callbacks);
    return filterObjects(prompts.find((prompt) => prompt.name === name)?.arguments).map((argument) => argument.name);
  }
  const { server, tools } = await api.listTools({ target, timeoutMs }, callbacks);
  const toolsByName = new Map(tools.map(({ tool }) => [tool.name, tool]));
  const tool = toolsByName.get(resolveToolName(name, server, toolsByName) ?? "");
  return [...getParameters(tool?.inputSchema).keys()];
}

/** For a command that takes `key=value` arguments. */
async function suggestArgumentSyntax(resolved: ResolvedCommand, context: CommandContext): Promise<string | undefined> {
  const { tokens, words, command } = resolved;
  const unknownFlag = tokens.find(isUnknownFlag);
  if (!unknownFlag?.flag?.startsWith("--")) {
    const hasJson = tokens.some((token) => isPositional(token) && token.value?.startsWith("{"));
    return hasJson && command?.args.args ? "Put --args before a JSON object: --args '{…}'" : undefined;
  }
  // A server may ignore an unknown argument, so `simulate=true` in place of `--simulate` could run the tool for real.
  const name = unknownFlag.flag.slice(2);
  const argumentNames = await listArgumentNames(resolved, context).catch((): unknown[] => []);
  if (!argumentNames.includes(name)) return undefined;
  const nextWord = words[unknownFlag.index + 1];
  const value = unknownFlag.value ?? (nextWord === undefined || /^--|=/.test(nextWord) ? "true" : nextWord);
  return `An argument has no dashes: ${quoteShellWord(`${name}=${value}`)}`;
}

async function findHint(resolved: ResolvedCommand, context: CommandContext): Promise<string | undefined> {
  const parameters = resolved.command?.args ?? {};
  if (parameters.target) return suggestFlagTerminator(resolved);
  if (!parameters.stdio) return undefined;
  const hint = suggestQuotedSearch(resolved) ?? suggestServerSyntax(resolved, context.caller);
  if (hint || parameters.arg?.type !== "positional") return hint;
  return suggestArgumentSyntax(resolved, context);
}

/** Returns `error`, with a more specific hint if the command line has a recognized mistake. */
export async function addUsageHint(
  error: AppError,
  resolved: ResolvedCommand,
  context: CommandContext,
): Promise<AppError> {
  const hint = await findHint(resolved, context);
  return hint ? new AppError(error.code, error.message, hint) : error;
}
