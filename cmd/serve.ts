import type { StatusReport } from "../lib/protocol/status.ts";
import { raceWithAbort, waitWithTimeout } from "../lib/util/async/abort.ts";
import { BoundedQueue } from "../lib/util/async/bounded-queue.ts";
import { AppError } from "../lib/util/errors.ts";
import type { LogEvent } from "../lib/util/event-log.ts";
import { SERVE_DAEMON_NAME } from "../lib/util/io/run-paths.ts";
import { type CommandContext, defineCommand } from "./cli/command.ts";
import { renderEvent } from "./ui/events.ts";
import { omitInstanceIds, renderServers } from "./ui/status.ts";

/** Events beyond this many are dropped if the reader of stdout is slow. chatcli.log has them all. */
const MAX_QUEUED_EVENTS = 10_000;
/** Timeout for printing the queued events when `serve` stops. */
const FLUSH_TIMEOUT_MS = 1000;

interface ServeFlags {
  demo: boolean;
  listen?: string;
}

async function stopServe({ caller, ui }: CommandContext): Promise<void> {
  const { stopDaemon } = await import("../lib/registry/daemon-locks.ts");
  const wasRunning = await stopDaemon(caller.home, SERVE_DAEMON_NAME);
  if (ui.json) return ui.printJson({ stopped: Number(wasRunning) });
  ui.printNotice(wasRunning ? "Stopped serve." : "serve is not running.");
}

async function runDetached({ demo, listen }: ServeFlags, { caller, ui, signal }: CommandContext): Promise<void> {
  const { launchDaemon } = await import("../lib/registry/launch.ts");
  const args: string[] = [SERVE_DAEMON_NAME];
  if (caller.configFile) args.push("--mcp-config", caller.configFile);
  if (demo) args.push("--demo");
  if (listen) args.push("--listen", listen);
  const launched = launchDaemon<StatusReport & { pid: number }>(args, caller);
  const { pid, servers, warnings } = await raceWithAbort(launched, signal);
  const report = { serving: true, pid, servers: omitInstanceIds(servers), warnings };
  await ui.printResult(report, (style) => renderServers(servers, style, caller));
  if (ui.json) return;
  for (const warning of warnings) ui.warn(warning);
  ui.printNotice(`serve is running (pid ${pid}). Stop it: chatcli serve --stop`);
}

async function runInForeground({ demo, listen }: ServeFlags, { caller, ui, signal }: CommandContext): Promise<void> {
  const { runServe } = await import("../lib/daemon/serve.ts");
  const queue = new BoundedQueue<LogEvent>({
    write: (events) => Promise.all(events.map((event) => ui.printResult(event, (style) => renderEvent(event, style)))),
    maxSize: MAX_QUEUED_EVENTS,
  });
  try {
    await runServe({ owner: caller, demo, listen, signal, onEvent: (event) => queue.push(event) });
  } finally {
    await waitWithTimeout(FLUSH_TIMEOUT_MS, queue.flush());
  }
}

export default defineCommand({
  description:
    "Supervise every enabled server, store messages, and run sources and triggers.\nOnly one serve runs for each CHATCLI_HOME.",
  args: {
    detach: { type: "boolean", description: "Run in the background; return once it is ready" },
    stop: { type: "boolean", description: "Stop the running serve" },
    demo: { type: "boolean", description: "Also run the built-in demo server" },
    listen: { type: "string", valueHint: "[host:]port", description: "Webhook address; 127.0.0.1:7437 by default" },
  },
  examples: ["chatcli serve", "chatcli serve --detach --demo", "chatcli serve --stop"],
  async run(flags, context) {
    if (flags.stop && (flags.detach || flags.demo || flags.listen)) {
      throw new AppError("usage", "--stop takes no other flag", "Run chatcli serve --stop by itself.");
    }
    if (flags.stop) return stopServe(context);
    // An invalid address is reported before anything starts.
    if (flags.listen !== undefined) (await import("../lib/util/net/http-server.ts")).parseListenAddress(flags.listen);
    return flags.detach ? runDetached(flags, context) : runInForeground(flags, context);
  },
});
