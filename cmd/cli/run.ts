import { AppError, toAppError } from "../../lib/util/errors.ts";
import { fs } from "../../lib/util/io/builtin-fs.ts";
import { type Caller, createCaller, type Env, isScoped, SCOPES_DIRECTORY } from "../../lib/util/process/caller.ts";
import { formatSuggestion } from "../../lib/util/text/suggest.ts";
import { VERSION } from "../../lib/util/version.ts";
import { BrokenPipeError, Terminal } from "../ui/terminal.ts";
import { assertNotScoped, type CommandContext } from "./command.ts";
import { listPublicCommands } from "./command-table.ts";
import { renderOverview } from "./overview.ts";
import { parseTokens } from "./parse.ts";
import { LEADING_FLAGS, type ResolvedCommand, resolveCommand } from "./resolve-command.ts";
import { trackSigint } from "./sigint.ts";
import { type GlobalFlags, isPositional, scanGlobalFlags } from "./tokens.ts";

/** The only commands that a trigger run's token allows. */
const SCOPED_COMMANDS = ["call", "tools", "gateway"];
/** Commands for which SIGINT is a normal shutdown. */
const LONG_RUNNING_COMMANDS = ["serve", "gateway"];

function getWorkingDirectory(): string {
  try {
    return process.cwd();
  } catch {
    throw new AppError("usage", "the working directory no longer exists", "Change to one that does.");
  }
}

/** The runtime replaces invalid UTF-8 in `argv` with U+FFFD. Only Linux can tell that from a literal U+FFFD. */
function assertUtf8Arguments(argv: string[]): void {
  if (!argv.some((word) => word.includes("\uFFFD"))) return;
  const { isUtf8 } = process.getBuiltinModule("node:buffer");
  if (fs.existsSync("/proc/self/cmdline") && isUtf8(fs.readFileSync("/proc/self/cmdline"))) return;
  throw new AppError("usage", "the command line is not UTF-8 text", "Convert it with iconv, or encode it with base64.");
}

async function resolveCaller(env: Env, flags: GlobalFlags, commandName?: string): Promise<Caller> {
  const caller = createCaller(env, getWorkingDirectory(), flags);
  // Searching the ancestor processes for a trigger run is too slow for any command but the long-running gateway.
  const mayHaveLostScope = env.PATH?.includes(SCOPES_DIRECTORY) || commandName === "gateway";
  if (isScoped(caller) || !mayHaveLostScope) return caller;
  const { restoreScope } = await import("../../lib/util/process/scope.ts");
  return restoreScope(caller);
}

function createUnknownCommandError({ name = "", entry, tokens }: ResolvedCommand): AppError {
  if (!entry) {
    const suggestion = formatSuggestion(name, new Map(listPublicCommands()).keys());
    return new AppError("usage", `unknown command "${name}"`, `${suggestion}See chatcli --help`);
  }
  const subcommandNames = Object.keys(entry.subcommands ?? {});
  const hint = `Its subcommands are ${subcommandNames.join(", ")}.`;
  const word = tokens.find(isPositional)?.value;
  if (!word) return new AppError("usage", `${name} needs a subcommand`, hint);
  return new AppError("usage", `unknown command "${name} ${word}"`, formatSuggestion(word, subcommandNames) + hint);
}

async function dispatchCommand(
  resolved: ResolvedCommand,
  flags: GlobalFlags,
  context: CommandContext,
): Promise<unknown> {
  const { name, entry, command, title, tokens } = resolved;
  const { ui, caller } = context;
  if (name === undefined) {
    const showsVersion = !flags.help && parseTokens("", LEADING_FLAGS, tokens).version;
    return ui.print(showsVersion ? VERSION : renderOverview());
  }
  if (flags.help && entry) {
    const { renderCommandHelp, renderGroupHelp, resolveToolHelp } = await import("./help.ts");
    const toolHelpCommand = await resolveToolHelp(resolved);
    if (toolHelpCommand) return dispatchCommand(toolHelpCommand, { ...flags, help: false }, context);
    if (command && !resolved.isImplicit) return ui.print(await renderCommandHelp(title, command));
    return ui.print(await renderGroupHelp(name, entry));
  }
  if (isScoped(caller) && !SCOPED_COMMANDS.includes(name)) assertNotScoped(context, `"${name}"`);
  if (flags.config !== undefined) assertNotScoped(context, "--mcp-config");
  if (!command) throw createUnknownCommandError(resolved);
  try {
    return await command.run(parseTokens(title, command.args, tokens), context);
  } catch (error) {
    if (!(error instanceof AppError && (error.code === "usage" || error.code === "unknown-server"))) throw error;
    const { addUsageHint } = await import("./usage-hints.ts");
    throw await addUsageHint(error, resolved, context);
  }
}

/** Runs one command line, and returns its exit code. No other function converts errors to exit codes. */
export async function runCommandLine(argv: string[], env: Env): Promise<number> {
  const reraiseSigint = trackSigint();
  const ui = new Terminal(env);
  const cleanups: (() => unknown)[] = [];
  let isLongRunning = false;
  try {
    const resolved = await resolveCommand(argv[0] === "help" ? ["--help", ...argv.slice(1)] : argv);
    const flags = scanGlobalFlags(resolved.tokens);
    ui.json = flags.json;
    isLongRunning = LONG_RUNNING_COMMANDS.includes(resolved.name ?? "");
    assertUtf8Arguments(argv);
    const caller = await resolveCaller(env, flags, resolved.name);
    const defer = (cleanup: () => unknown): unknown => cleanups.unshift(cleanup);
    const exitCode = await dispatchCommand(resolved, flags, { caller, ui, signal: ui.signal, defer });
    return typeof exitCode === "number" ? exitCode : 0;
  } catch (error) {
    if (error instanceof BrokenPipeError) return 0;
    const appError = toAppError(error);
    if (appError.code !== "interrupted" || ui.json) ui.error(appError);
    return appError.exitCode;
  } finally {
    ui.showProgress("");
    for (const cleanup of cleanups) await cleanup();
    await ui.flush();
    if (!isLongRunning) await reraiseSigint();
  }
}
