import type { RequestCallbacks } from "../../lib/protocol/api.ts";
import type { Progress } from "../../lib/protocol/mcp.ts";
import { isScoped } from "../../lib/util/process/caller.ts";
import { toSingleLine } from "../../lib/util/text/display.ts";
import { assertNotScoped, type CommandContext, type ParameterMap, type ParsedValues } from "../cli/command.ts";

export const VERBOSE_FLAGS = {
  verbose: { type: "boolean", alias: "v", description: "Show the server's stderr, logs and progress" },
  trace: { type: "boolean", description: "Show every message and HTTP status" },
} as const satisfies ParameterMap;

export function formatProgress({ progress, total, message }: Progress): string {
  return toSingleLine(`${total ? `${Math.round((100 * progress) / total)}%` : progress} ${message ?? ""}`);
}

/** The callbacks for `--verbose`, `--trace` and `CHATCLI_LOG_LEVEL=debug`. Empty if none of them is set. */
export function createVerboseCallbacks(
  context: CommandContext,
  { verbose, trace }: ParsedValues<typeof VERBOSE_FLAGS>,
): Partial<RequestCallbacks> {
  const { ui, caller } = context;
  if (verbose || trace) assertNotScoped(context, trace ? "--trace" : "--verbose");
  else if (caller.env.CHATCLI_LOG_LEVEL !== "debug" || isScoped(caller)) return {};
  const printLogLines = (lines: string[]): Promise<void> => {
    ui.printNotice(lines.map((log) => (ui.json ? JSON.stringify({ log }) : log)).join("\n"));
    return ui.flush();
  };
  return trace
    ? { onRequestTrace: printLogLines }
    : {
        onRequestLog: printLogLines,
        onProgress: (progress) => printLogLines([`progress: ${formatProgress(progress)}`]),
      };
}
