import { AppError, isDeclinedError } from "../lib/util/errors.ts";
import { createRequestCallbacks, openApi } from "./cli/api.ts";
import { defineCommand } from "./cli/command.ts";
import { CONTROL_ARGS } from "./flags/control.ts";
import { parseSoleTarget } from "./flags/server.ts";

export default defineCommand({
  description: "Show the last 200 lines that a server wrote to stderr, across its restarts.",
  args: { ...CONTROL_ARGS, follow: { type: "boolean", alias: "f", description: "Keep printing new lines" } },
  examples: ["chatcli logs github", "chatcli logs github --follow", "chatcli logs --stdio 'node server.js'"],
  async run(flags, context) {
    const { ui } = context;
    const target = parseSoleTarget(flags);
    if (target === undefined)
      throw new AppError("usage", "the argument <server> is missing", "See chatcli logs --help");
    const server = typeof target === "string" ? target : "adhoc";
    const outputController = new AbortController();
    const signal = AbortSignal.any([context.signal, outputController.signal]);
    const formatLine = (line: string): string => `${ui.json ? JSON.stringify({ server, line }) : line}\n`;
    const printLines = (lines: string[]): Promise<void> =>
      ui.write(lines.map(formatLine).join("")).catch((error) => outputController.abort(error));
    const callbacks = { ...createRequestCallbacks(context), signal, onLogLines: printLines };
    try {
      await openApi(context, flags).streamLogs({ target, follow: flags.follow }, callbacks);
    } catch (error) {
      if (!isDeclinedError(error)) throw error;
      ui.printNotice(`${server} is not running, so it has no log. To start it, call it or use chatcli start.`);
    }
  },
});
