import type { Activity } from "../lib/protocol/channels.ts";
import type { ServerDescription } from "../lib/protocol/mcp.ts";
import type { StatusReport } from "../lib/protocol/status.ts";
import { sleepUntilAborted } from "../lib/util/async/abort.ts";
import { ADD_SERVER_HINT, AppError, START_SERVE_HINT } from "../lib/util/errors.ts";
import type { Caller } from "../lib/util/process/caller.ts";
import { type Color, wrapText } from "../lib/util/text/display.ts";
import { createRequestCallbacks, DIRECT_FLAG, openApi } from "./cli/api.ts";
import { defineCommand } from "./cli/command.ts";
import { CONTROL_ARGS } from "./flags/control.ts";
import { parseSoleTarget } from "./flags/server.ts";
import { getActivityHealth, renderActivity } from "./ui/messages.ts";
import { renderServerInfo } from "./ui/server-info.ts";
import {
  listOtherInstances,
  type OtherInstance,
  omitInstanceIds,
  renderInstances,
  renderServers,
} from "./ui/status.ts";
import type { RenderStyle } from "./ui/table.ts";

const WATCH_INTERVAL_MS = 1000;
const CLEAR_SCREEN = "\x1b[H\x1b[J";
const RULES_INACTIVE_PROBLEM = `no trigger rule fires, since serve is not running. ${START_SERVE_HINT}`;

/** The output of `status --json`. */
interface StatusOutput extends Omit<StatusReport, "instances">, Activity {
  serving: boolean;
  pid?: number;
  instances: OtherInstance[];
}

/** `serverName` is set if the command is about one server, whose check the state of triggers does not affect. */
function createOutput(status: StatusReport, activity: Activity & { pid?: number }, serverName?: string): StatusOutput {
  const { missing = [], ...otherFields } = status;
  const serving = activity.pid !== undefined;
  const health = getActivityHealth(activity);
  const problems = [...status.problems];
  if (serverName === undefined) {
    problems.push(...health.problems);
    if (activity.hasRulesFile && !serving) problems.push(RULES_INACTIVE_PROBLEM);
  }
  const warnings = [...status.warnings, ...health.warnings];
  if (missing.length > 0) {
    warnings.push(`serve has another config, without ${missing.join(", ")}. Ask by name: chatcli status ${missing[0]}`);
  }
  const servers = omitInstanceIds(status.servers);
  const instances = listOtherInstances(status, serverName);
  return { serving, ...otherFields, problems, servers, instances, warnings, ...activity };
}

function listServeNotes({ serving, pid, unshared }: StatusOutput): string[] {
  if (!serving) return ["serve is not running, so no channels are recorded."];
  if (!unshared) return [`serve is running (pid ${pid}), but these are not its servers.`];
  const notes = [`serve is running (pid ${pid}).`];
  if (unshared.length > 0) notes.push(`Without --shared, a call from here starts its own ${unshared.join(", ")}.`);
  return notes;
}

function renderOutput(
  output: StatusOutput,
  description: ServerDescription | null,
  caller: Caller,
  style: RenderStyle,
): string[] {
  const { colorize, width = 80 } = style;
  const { servers, problems } = output;
  const warnings = output.warnings.filter((warning) => !problems.includes(warning));
  const renderText = (color: Color, text: string): string[] =>
    wrapText(text, width).map((line) => colorize(color, line));
  // Webhooks and rules need no server, so a home with a rules file is already set up.
  const isUnconfigured = servers.length === 0 && !output.hasRulesFile;
  const serverLines = [
    ...(isUnconfigured ? wrapText(`No servers are configured. ${ADD_SERVER_HINT}`, width) : []),
    ...renderServers(servers, style, caller),
    ...(description ? renderServerInfo(description, servers[0]?.protocol ?? null, style) : []),
    ...renderInstances(output.instances, style),
  ];
  return [
    ...(serverLines.length > 0 ? [...serverLines, ""] : []),
    ...problems.flatMap((problem) => renderText("red", `problem: ${problem}`)),
    ...warnings.flatMap((warning) => renderText("yellow", `warning: ${warning}`)),
    ...renderActivity(output, style),
    ...listServeNotes(output).flatMap((note) => renderText("dim", note)),
  ];
}

/** Returns the exit code of `--check`. Throws if there is nothing to check. */
function getCheckExitCode({ servers, problems, serving, hasRulesFile }: StatusOutput): number {
  if (problems.length > 0) return 1;
  const enabledServers = servers.filter(({ state }) => state !== "disabled");
  if (enabledServers.length === 0 && !(serving && hasRulesFile)) {
    throw new AppError("config", "there is no enabled server to check", servers[0]?.hint ?? ADD_SERVER_HINT);
  }
  return enabledServers.every(({ state }) => state === "connected") ? 0 : 1;
}

/** Equal for two outputs that differ only in uptimes. */
function getChangeKey(output: StatusOutput): string {
  return JSON.stringify(output, (key, value) => (key === "uptimeMs" ? undefined : value));
}

export default defineCommand({
  description:
    "Show each server's state. Without serve, this connects to each server.\nName a server to also see its version, capabilities, events and instructions.",
  args: {
    ...CONTROL_ARGS,
    check: { type: "boolean", description: "Exit 1 if a server is down or there is a problem" },
    watch: { type: "boolean", description: "Print the status again whenever it changes" },
    ...DIRECT_FLAG,
  },
  examples: ["chatcli status", "chatcli status --check", "chatcli status github --json"],
  async run(flags, context) {
    const { ui, caller, signal } = context;
    const target = parseSoleTarget(flags);
    const api = openApi(context, flags);
    const callbacks = { ...createRequestCallbacks(context), offerTrust: undefined };
    const redrawsScreen = flags.watch && ui.tty.stdout && !ui.json;
    let previousChangeKey: string | undefined;
    while (true) {
      signal.throwIfAborted();
      const status = await api.getStatus({ target, probe: flags.check }, callbacks);
      const server = target === undefined ? undefined : status.servers[0];
      const output = createOutput(status, await api.getActivity({}, callbacks), server?.name);
      // The server may have stopped since, and its row is still shown.
      const isConnected = target !== undefined && server?.state === "connected";
      const description = isConnected ? await api.describeServer({ target }, callbacks).catch(() => null) : null;
      Object.assign(output.servers[0] ?? {}, description);

      const changeKey = flags.watch ? getChangeKey(output) : "";
      if (redrawsScreen) await ui.writeRaw(CLEAR_SCREEN);
      if (redrawsScreen || changeKey !== previousChangeKey) {
        await ui.printResult(output, (style) => renderOutput(output, description, caller, style));
      }
      previousChangeKey = changeKey;
      const exitCode = flags.check ? getCheckExitCode(output) : 0;
      if (exitCode !== 0 || !flags.watch) return exitCode;
      await sleepUntilAborted(WATCH_INTERVAL_MS, signal);
    }
  },
});
