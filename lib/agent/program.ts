import { resolve } from "node:path";
import type { AgentSettings } from "../config/file/settings.ts";
import { getUserHome } from "../config/layers.ts";
import { createRedactor } from "../config/secrets/redactor.ts";
import { AppError, getErrno } from "../util/errors.ts";
import type { Caller, Env } from "../util/process/caller.ts";
import { collectChildOutput, startChild } from "../util/process/child.ts";
import type { ChildRegistry } from "../util/process/process-tree.ts";

/** A program that a trigger runs: an agent's command, or a `run` action. */
export interface ProgramOptions {
  /** Names the program in error messages. */
  description: string;
  settings: Pick<AgentSettings, "cwd" | "pass_env" | "api_key_env"> & { command: string[] };
  /** Added to the inherited variables. */
  env: Env;
  input: string;
  owner: Caller;
  children: ChildRegistry;
  signal: AbortSignal;
  onStart?(pid: number): void;
  onText(text: string): void;
}

const MAX_BUFFERED_LINE_LENGTH = 65_536;
/** The variables that a program needs to find other programs and to reach this `serve`. */
const INHERITED_VARIABLE = /^(PATH|HOME|CHATCLI_.*)$/;

/** The program inherits none of `serve`'s credentials, unless `pass_env` names them. */
function createEnvironment({ owner, settings, env }: ProgramOptions): Env {
  const credentialNames = ["CHATCLI_GATEWAY_TOKEN", settings.api_key_env];
  const inherited = Object.entries(owner.env).filter(
    ([name]) => settings.pass_env?.includes(name) || (INHERITED_VARIABLE.test(name) && !credentialNames.includes(name)),
  );
  return { ...Object.fromEntries(inherited), CHATCLI_HOME: owner.home, ...env };
}

/** Passes `output` to `onText` in whole lines, so that a chunk boundary cannot hide a secret from redaction. */
async function forwardWholeLines(output: AsyncIterable<Buffer>, onText: (text: string) => void): Promise<void> {
  const decoder = new TextDecoder();
  let buffered = "";
  for await (const chunk of output) {
    buffered += decoder.decode(chunk, { stream: true });
    let flushLength = buffered.lastIndexOf("\n") + 1;
    if (buffered.length - flushLength > MAX_BUFFERED_LINE_LENGTH) flushLength = buffered.length;
    if (flushLength > 0) onText(buffered.slice(0, flushLength));
    buffered = buffered.slice(flushLength);
  }
  onText(buffered + decoder.decode());
}

/** Runs a program without a shell, and then terminates its descendants. Throws unless its exit code is 0. */
export async function runProgram(options: ProgramOptions): Promise<void> {
  const { description, settings, owner, children, input, signal } = options;
  const expandTilde = (path: string): string => path.replace(/^~(?=\/|$)/, () => getUserHome(owner));
  const [program = "", ...args] = settings.command.map(expandTilde);
  const cwd = resolve(owner.cwd, expandTilde(settings.cwd ?? ""));
  const env = createEnvironment(options);
  const redact = createRedactor(["CHATCLI_SCOPE", ...(settings.pass_env ?? [])].map((name) => env[name] ?? ""));
  const child = await startChild(program, args, { cwd, env, children }).catch((error) => {
    const message = `${description} "${program}" cannot start (${getErrno(error)})`;
    throw new AppError("unreachable", message, "Check its path, and its cwd.");
  });
  try {
    options.onStart?.(child.pid);
  } catch (error) {
    await child.terminate();
    throw error;
  }
  const { exitCode, signalCode } = await collectChildOutput(child, {
    input,
    signal,
    readOutput: (output) => forwardWholeLines(output, (text) => options.onText(redact(text))),
  });
  if (exitCode === 0) return;
  const reason = signalCode ? `was killed by ${signalCode}` : `exited with code ${exitCode}`;
  throw new AppError("model-error", `${description} ${reason}`, "See its output.");
}
