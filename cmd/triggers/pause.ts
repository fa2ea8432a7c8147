import type { PauseRequest } from "../../lib/protocol/channels.ts";
import { AppError } from "../../lib/util/errors.ts";
import { parseGoDuration } from "../../lib/util/text/duration.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { type Command, type CommandContext, defineCommand } from "../cli/command.ts";
import { describePause } from "../ui/messages.ts";
import { assertRuleExists, assertRuleIsKnown, syncTriggers } from "./access.ts";

function parsePauseDuration(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const durationMs = parseGoDuration(text) ?? 0;
  if (durationMs > 0) return durationMs;
  throw new AppError("usage", `invalid --for ${JSON.stringify(text)}`, "Write it like 30s, 5m or 1h30m. A day is 24h.");
}

async function updatePause(context: CommandContext, request: PauseRequest): Promise<void> {
  const { ui } = context;
  const pauses = await openApi(context).pause(request, createRequestCallbacks(context));
  await syncTriggers(context);
  if (ui.json) return ui.printJson({ paused: pauses.some(({ rule }) => rule === null), pauses });
  for (const pause of pauses) ui.printNotice(`${describePause(pause)}. Messages are still recorded.`);
  if (pauses.length === 0) ui.printNotice("Triggers are on.");
}

export const PAUSE_COMMAND: Command = defineCommand({
  description: "Skip new firings, and hold the queued ones.",
  args: {
    rule: { type: "positional", description: "Only this rule" },
    for: { type: "string", valueHint: "time", description: "Resume automatically after this time" },
  },
  examples: ["chatcli triggers pause", "chatcli triggers pause page --for 1h"],
  async run({ rule, for: duration }, context) {
    const durationMs = parsePauseDuration(duration);
    if (rule !== undefined) await assertRuleExists(context, rule);
    await updatePause(context, { isPaused: true, rule, durationMs });
  },
});

export const RESUME_COMMAND: Command = defineCommand({
  description: "End one rule's pause, or every pause.\nFirings that the pause skipped are not run.",
  args: { rule: { type: "positional", description: "Only this rule" } },
  examples: ["chatcli triggers resume", "chatcli triggers resume page"],
  async run({ rule }, context) {
    await assertRuleIsKnown(context, rule);
    await updatePause(context, { isPaused: false, rule });
  },
});
