import type { Target } from "../lib/config/resolve/target.ts";
import type { ServerApi } from "../lib/protocol/api.ts";
import { AppError, isDeclinedError } from "../lib/util/errors.ts";
import { formatCount } from "../lib/util/text/words.ts";
import { createRequestCallbacks, openApi } from "./cli/api.ts";
import { type CommandContext, defineCommand } from "./cli/command.ts";
import { CONTROL_ARGS } from "./flags/control.ts";
import { parseSoleTarget } from "./flags/server.ts";
import { omitInstanceIds } from "./ui/status.ts";

async function stopAllDaemons({ caller: { home }, ui }: CommandContext): Promise<void> {
  const { listDaemonNames, reapDeadDaemons, stopDaemon } = await import("../lib/registry/daemon-locks.ts");
  const wasRunning = await Promise.all(listDaemonNames(home).map((name) => stopDaemon(home, name)));
  await reapDeadDaemons(home);
  const stopped = wasRunning.filter(Boolean).length;
  if (ui.json) return ui.printJson({ stopped });
  ui.printNotice(stopped > 0 ? `Stopped ${formatCount(stopped, "daemon")}.` : "No daemon is running.");
}

async function stopOwnServers(api: ServerApi, context: CommandContext): Promise<void> {
  const { ui, caller } = context;
  const stopped = await api.stopOwnInstances({}, createRequestCallbacks(context));
  if (ui.json) return ui.printJson({ stopped });
  const scope = caller.session === undefined ? "for this shell" : `in session "${caller.session}"`;
  if (stopped === 0) ui.printNotice(`No on-demand server is running ${scope}.`);
  else ui.printNotice(`Stopped ${formatCount(stopped, "server")}.`);
}

async function stopServer(api: ServerApi, target: Target, context: CommandContext): Promise<void> {
  const { ui } = context;
  try {
    const server = await api.stopServer({ target }, createRequestCallbacks(context));
    if (ui.json) await ui.printJson({ servers: omitInstanceIds([server]) });
    else ui.printNotice(`Stopped ${server.name}.`);
  } catch (error) {
    if (!isDeclinedError(error)) throw error;
    if (ui.json) await ui.printJson({ servers: [] });
    ui.warn(`nothing was stopped: ${error.message}. ${error.hint}`.trim());
  }
}

export default defineCommand({
  description: "Stop one server, a session, or every on-demand server that this shell uses.",
  args: { ...CONTROL_ARGS, all: { type: "boolean", description: "Stop every daemon, serve included" } },
  examples: ["chatcli stop", "chatcli stop github", "chatcli stop --session deploy", "chatcli stop --all"],
  async run(flags, context) {
    const target = parseSoleTarget(flags);
    if (flags.all && (target !== undefined || flags.session)) {
      throw new AppError("usage", "--all takes no server or session", "Pass one or the other.");
    }
    if (flags.all) return stopAllDaemons(context);
    if (target === undefined && flags.shared) {
      throw new AppError("usage", "--shared needs a server", "To stop serve itself: chatcli serve --stop");
    }
    const api = openApi(context, flags);
    return target === undefined ? stopOwnServers(api, context) : stopServer(api, target, context);
  },
});
