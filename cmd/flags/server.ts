import type { Target } from "../../lib/config/resolve/target.ts";
import type { RequestCallbacks, ServerApi, ServerRequest } from "../../lib/protocol/api.ts";
import { ADD_SERVER_HINT, AppError, toAppError } from "../../lib/util/errors.ts";
import { splitShellWords } from "../../lib/util/text/words.ts";
import { createRequestCallbacks, DIRECT_FLAG, INSTANCE_FLAGS, openApi } from "../cli/api.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { parseTimeoutFlag } from "../cli/parse.ts";
import { createVerboseCallbacks, VERBOSE_FLAGS } from "./verbose.ts";

/** The flags of every command that connects to a server. */
export const SERVER_FLAGS = {
  timeout: { type: "string", valueHint: "time", description: "The timeout, server start-up included" },
  header: { type: "string", multiple: true, valueHint: "h", description: "'Name: ${VAR}', for a URL; repeatable" },
  stdio: { type: "string", valueHint: "cmd", description: "A command to start instead of a named server" },
  ...INSTANCE_FLAGS,
  ...DIRECT_FLAG,
  ...VERBOSE_FLAGS,
} as const satisfies ParameterMap;

type ServerFlags = ParsedValues<typeof SERVER_FLAGS>;

export function parseHeaders(headers: string[]): Record<string, string> {
  return Object.fromEntries(
    headers.map((header) => {
      const colonIndex = header.indexOf(":");
      if (colonIndex < 1) throw new AppError("usage", "a --header has no name", "Write it as 'Name: value'.");
      return [header.slice(0, colonIndex).trim(), header.slice(colonIndex + 1).trim()];
    }),
  );
}

/** Parses the first of `words` as the server, unless `--stdio` specifies it. `rest` has the remaining words. */
export function parseTarget(
  { stdio, header = [] }: Partial<Pick<ServerFlags, "stdio" | "header">>,
  words: (string | undefined)[],
): { target?: Target; rest: string[] } {
  const rest = words.filter((word) => word !== undefined);
  const name = stdio === undefined ? rest.shift() : undefined;
  if (name !== undefined && /^https?:\/\//i.test(name))
    return { target: { url: name, headers: parseHeaders(header) }, rest };
  if (header.length > 0)
    throw new AppError("usage", "--header requires a URL", 'For a configured server, set "headers" in its entry.');
  if (stdio === undefined) return { target: name, rest };
  const [command = "", ...args] = splitShellWords(stdio);
  return { target: { command, args }, rest };
}

/** The server of a command that has no other positional. Undefined means all servers. */
export function parseSoleTarget(
  flags: Pick<ServerFlags, "stdio" | "header"> & { server?: string },
): Target | undefined {
  const { target, rest } = parseTarget(flags, [flags.server]);
  if (rest[0])
    throw new AppError("usage", "--stdio cannot be combined with a server name", `Remove ${JSON.stringify(rest[0])}.`);
  return target;
}

export interface ServerAccess {
  api: ServerApi;
  timeoutMs?: number;
  callbacks: RequestCallbacks;
}

/** Opens the API for a user's command. With `isModelRole`, it reports the policy decisions for a model's calls. */
export function openServerAccess(context: CommandContext, flags: ServerFlags, isModelRole = false): ServerAccess {
  const timeoutMs = parseTimeoutFlag(flags.timeout);
  const callbacks = { ...createRequestCallbacks(context), ...createVerboseCallbacks(context, flags) };
  return { api: openApi(context, { ...flags, role: { caller: "call", model: isModelRole } }), timeoutMs, callbacks };
}

/** Sends a request to `target`, or else to every server. Then a server's error is printed, and sets `exitCode`. */
export async function requestEachServer<T>(
  { ui }: CommandContext,
  { api, timeoutMs, callbacks }: ServerAccess,
  target: Target | undefined,
  sendRequest: (request: ServerRequest) => Promise<T>,
): Promise<{ results: T[]; exitCode: number }> {
  if (target !== undefined) return { results: [await sendRequest({ target, timeoutMs })], exitCode: 0 };
  const serverNames = await api.listServers({}, callbacks);
  if (serverNames.length === 0 && !ui.json) ui.printNotice(`No server is enabled. ${ADD_SERVER_HINT}`);
  const outcomes = await Promise.allSettled(serverNames.map((name) => sendRequest({ target: name, timeoutMs })));
  callbacks.signal.throwIfAborted();
  const errors = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [toAppError(outcome.reason)] : []));
  for (const error of errors) ui.error(error);
  return {
    results: outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : [])),
    exitCode: errors[0]?.exitCode ?? 0,
  };
}

/** Parses the server, and then the tool, prompt or URI, which `noun` names. Throws with `hint` if either is missing. */
export function parseTargetAndName(
  flags: ServerFlags,
  words: (string | undefined)[],
  noun: string,
  hint: string,
): [target: Target, subject: string, words: string[]] {
  const { target, rest } = parseTarget(flags, words);
  const [subject, ...remainingWords] = rest;
  if (target !== undefined && subject !== undefined) return [target, subject, remainingWords];
  throw new AppError("usage", `the ${target === undefined ? "server" : noun} is missing`, hint);
}
