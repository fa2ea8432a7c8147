// Runs the programs of `${cmd:…}` and `${cmd-once:…}` references.
import { isUtf8 } from "node:buffer";
import { AppError, getErrno } from "../../util/errors.ts";
import { readBoundedBytes } from "../../util/io/lines.ts";
import type { Caller } from "../../util/process/caller.ts";
import { type ChildOptions, collectChildOutput, startChild } from "../../util/process/child.ts";
import type { ChildRegistry } from "../../util/process/process-tree.ts";
import { getTextTail } from "../../util/text/truncate.ts";
import { createRedactor } from "../secrets/redactor.ts";
import type { ResolvedServer, SecretCommands } from "./resolve-server.ts";
import { type SecretCommand, type SecretCommandOutputs, TemplateExpander } from "./template-expander.ts";

const MAX_OUTPUT_BYTES = 65_536;
const COMMAND_TIMEOUT_MS = 60_000;
const MAX_STDERR_EXCERPT_LENGTH = 300;

interface SecretCommandOptions {
  children: ChildRegistry;
  signal?: AbortSignal;
}

/** Runs a command with no shell and no stdin, and returns its stdout without the trailing line break. */
async function runSecretCommand(
  { keyword, argv: [program = "", ...args] }: SecretCommand,
  options: SecretCommandOptions & ChildOptions,
  secrets: string[],
): Promise<string> {
  const redact = createRedactor(secrets);
  const defaultHint = args.includes("|")
    ? "It runs with no shell. For a pipe, write ${cmd:sh -c '… | …'}."
    : "Check that it works in your shell, with no prompt.";
  const createError = (reason: string, hint = defaultHint): AppError =>
    new AppError("config", redact(`\${${keyword}:${program}} ${reason}`), hint);
  const readOutput = async (chunks: AsyncIterable<Uint8Array>): Promise<Buffer> => {
    const bytes = await readBoundedBytes(chunks, MAX_OUTPUT_BYTES);
    if (!bytes) throw createError("printed more than 64 KiB");
    return bytes;
  };

  const child = await startChild(program, args, options).catch((error) => {
    throw createError(`cannot start (${getErrno(error)})`, "Check the program's name, and PATH.");
  });
  const timeoutSignal = AbortSignal.timeout(COMMAND_TIMEOUT_MS);
  const signal = options.signal ? AbortSignal.any([timeoutSignal, options.signal]) : timeoutSignal;
  const result = await collectChildOutput(child, { signal, readOutput }).catch((error) => {
    throw error === timeoutSignal.reason ? createError("did not finish within 60 s") : error;
  });
  const { exitCode, signalCode, stdout, stderr } = result;
  if (exitCode !== 0) {
    const excerpt = getTextTail(redact(stderr.toString()).trim(), MAX_STDERR_EXCERPT_LENGTH);
    throw createError(`failed (${signalCode ?? `exit ${exitCode}`})${excerpt && `: ${excerpt}`}`);
  }
  if (!isUtf8(stdout)) throw createError("printed bytes that are not UTF-8");
  const output = stdout.toString().replace(/[\r\n]+$/, "");
  if (!output) throw createError("printed nothing");
  return output;
}

/** Runs each command that has no output yet, one at a time, since a password manager may prompt to be unlocked. */
async function runEntryCommands(
  { name, secrets }: ResolvedServer,
  { definitions, spawnOptions, outputs: previousOutputs }: SecretCommands,
  { children, signal }: SecretCommandOptions,
): Promise<SecretCommandOutputs> {
  const outputs = new Map(previousOutputs);
  for (const command of definitions.filter(({ id }) => !outputs.has(id))) {
    try {
      outputs.set(command.id, await runSecretCommand(command, { ...spawnOptions, children, signal }, secrets));
    } catch (error) {
      if (!(error instanceof AppError) || signal?.aborted) throw error;
      throw new AppError(error.code, `server "${name}": ${error.message}`, error.hint);
    }
  }
  return outputs;
}

/** Whether the entry has a `${cmd:…}`, whose output selects the instance, unlike that of a `${cmd-once:…}`. */
export function hasPerCallCommands({ commands }: ResolvedServer): boolean {
  return commands?.definitions.some(({ keyword }) => keyword === "cmd") ?? false;
}

/** Runs each `${cmd:…}`, and returns a copy of `resolved` with `commands.outputs` set. */
export async function runPerCallCommands<Server extends ResolvedServer>(
  resolved: Server,
  options: SecretCommandOptions,
): Promise<Server> {
  const { commands, secrets, credentials } = resolved;
  if (!commands) return resolved;
  const definitions = commands.definitions.filter(({ keyword }) => keyword === "cmd");
  const outputs = await runEntryCommands(resolved, { ...commands, definitions, outputs: new Map() }, options);
  return { ...resolved, secrets: [...secrets], credentials: [...credentials], commands: { ...commands, outputs } };
}

function appendMissing(list: string[], values: string[]): void {
  list.push(...new Set(values).difference(new Set(list)));
}

/**
 * Runs the commands that have no output yet, or all with `options.renew`, and returns the server with the outputs
 * substituted. They are appended to `resolved.secrets` and `resolved.credentials`, so existing redactors cover them.
 */
export async function resolveSecretCommands<Server extends ResolvedServer>(
  resolved: Server,
  options: SecretCommandOptions & { renew?: boolean },
): Promise<Server> {
  const { commands, secrets, credentials } = resolved;
  if (!commands) return resolved;
  const reusedOutputs = options.renew ? new Map() : commands.outputs;
  const outputs = await runEntryCommands(resolved, { ...commands, outputs: reusedOutputs }, options);
  const complete = commands.resolveWithOutputs(outputs) as Server;
  // A reconnection must not change the account. A stdio server has no 401, so each of its starts gets new output.
  if (resolved.transport !== "stdio") commands.outputs = outputs;
  appendMissing(secrets, complete.secrets);
  appendMissing(credentials, complete.credentials);
  return { ...complete, commands, secrets, credentials };
}

/** The `${cmd-once:…}` outputs of `expandSecrets`, by owner and command id. */
const retainedOutputs = new WeakMap<Caller, Map<string, Promise<string>>>();

/** Makes `expandSecrets` run each `${cmd-once:…}` of `owner` again. It is the response to HTTP 401. */
export function discardCommandOutputs(owner: Caller): void {
  retainedOutputs.delete(owner);
}

/** Expands a secret, URL or header outside an entry, and lists the substituted `values`. An unset variable throws. */
export async function expandSecrets(
  template: string,
  { owner, children }: { owner: Caller; children: ChildRegistry },
  signal?: AbortSignal,
): Promise<{ text: string; values: string[] }> {
  const { env, cwd, umask } = owner;
  const outputs = new Map<string, string>();
  const expander = new TemplateExpander({
    caller: owner,
    outputs,
    createUnsetError: (variable) =>
      new AppError("config", `the variable ${variable} is not set`, "Set it, and start serve again."),
  });
  // The first pass only collects the commands.
  expander.expandRequired("", template);
  const retained = retainedOutputs.getOrInsertComputed(owner, () => new Map());
  for (const command of expander.commands.values()) {
    const output =
      retained.get(command.id) ?? runSecretCommand(command, { env, cwd, umask, children, signal }, expander.secrets);
    if (command.keyword === "cmd-once") retained.set(command.id, output);
    try {
      outputs.set(command.id, await output);
    } catch (error) {
      retained.delete(command.id);
      throw error;
    }
  }
  return { text: expander.expandRequired("", template), values: expander.secrets };
}
