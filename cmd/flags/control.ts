import type { ServerStatus } from "../../lib/protocol/status.ts";
import { toAppError } from "../../lib/util/errors.ts";
import { createRequestCallbacks, INSTANCE_FLAGS, openApi } from "../cli/api.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { omitInstanceIds, renderServers } from "../ui/status.ts";
import { parseSoleTarget, SERVER_FLAGS } from "./server.ts";

/** The parameters with which `status`, `logs`, `start`, `stop` and `restart` address the instance that a call would reach. */
export const CONTROL_ARGS = {
  server: { type: "positional", description: "A configured name, or a URL" },
  header: SERVER_FLAGS.header,
  stdio: SERVER_FLAGS.stdio,
  ...INSTANCE_FLAGS,
} as const satisfies ParameterMap;

/** Returns 0 if all `expectedCount` servers are connected, 7 if the first that is not needs a login, and otherwise 4. */
function getExitCode(servers: ServerStatus[], expectedCount: number): number {
  const disconnected = servers.find(({ state }) => state !== "connected");
  if (disconnected?.state === "needs-login") return 7;
  return disconnected || servers.length < expectedCount ? 4 : 0;
}

/** Starts or restarts one server or all, prints their status, and returns the exit code. */
export async function startServers(
  method: "startServer" | "restartServer",
  flags: ParsedValues<typeof CONTROL_ARGS>,
  context: CommandContext,
): Promise<number> {
  const { ui, caller } = context;
  const namedTarget = parseSoleTarget(flags);
  const api = openApi(context, flags);
  const callbacks = createRequestCallbacks(context);
  // Without a server name, the command addresses all of serve's servers, whatever this shell's environment.
  const resolveMode = namedTarget === undefined && method === "startServer" ? "any" : undefined;
  const targets = namedTarget === undefined ? await api.listServers({ resolveMode: "any" }, callbacks) : [namedTarget];
  const outcomes = await Promise.allSettled(targets.map((target) => api[method]({ target, resolveMode }, callbacks)));
  callbacks.signal.throwIfAborted();
  const servers: ServerStatus[] = [];
  for (const outcome of outcomes) {
    if (outcome.status === "fulfilled") servers.push(outcome.value);
    else if (namedTarget === undefined) ui.error(toAppError(outcome.reason));
    else throw outcome.reason;
  }
  await ui.printResult({ servers: omitInstanceIds(servers) }, (style) => renderServers(servers, style, caller));
  return getExitCode(servers, targets.length);
}
