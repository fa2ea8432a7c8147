import {
  DEFAULT_CONTEXT_MESSAGE_COUNT,
  formatContextBlock,
  MAX_HOOK_BLOCK_LENGTH,
  selectOldestMessages,
} from "../../lib/channels/context.ts";
import { readLog } from "../../lib/channels/log-reader.ts";
import type { ChannelMessage } from "../../lib/channels/message.ts";
import { AppError } from "../../lib/util/errors.ts";
import { withLock } from "../../lib/util/io/lock.ts";
import { isObject, tryParseJson } from "../../lib/util/json/values.ts";
import { computeDigest } from "../../lib/util/text/digest.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { type CommandContext, defineCommand, type ParameterMap, type ParsedValues } from "../cli/command.ts";
import { LIMIT_FLAG, MESSAGE_FLAGS, parseMessageQuery, warnAboutMissedMessages } from "../flags/message.ts";
import { openReadOffsets, warnUnlessServing } from "./access.ts";

const CONTEXT_PARAMETERS = {
  ...MESSAGE_FLAGS,
  ...LIMIT_FLAG,
  ack: { type: "boolean", description: "Acknowledge the printed messages for --consumer" },
  "per-session": { type: "boolean", description: "With --ack: keep offsets for the session_id on stdin" },
  "hook-event": { type: "string", valueHint: "name", description: "Print the JSON that an agent's hook must return" },
} as const satisfies ParameterMap;

type ContextFlags = ParsedValues<typeof CONTEXT_PARAMETERS>;

function assertCanAcknowledge({ consumer, server, since }: ContextFlags): void {
  if (consumer === undefined)
    throw new AppError("usage", "--ack needs --consumer", "Write chatcli channels context --consumer NAME --ack.");
  if (server === undefined && since === undefined) return;
  const message = `--ack and ${server === undefined ? "--since" : "--server"} cannot be combined`;
  throw new AppError("usage", message, "An offset covers a whole channel, so select messages by channel.");
}

/** An agent passes the id of its session to a hook on stdin. Undefined if a person runs the hook. */
async function readSessionId({ ui }: CommandContext): Promise<string | undefined> {
  const input = ui.tty.stdin ? undefined : tryParseJson(await ui.readInput("-"));
  return isObject(input) && typeof input.session_id === "string" ? input.session_id : undefined;
}

async function printBlock(
  messages: ChannelMessage[],
  block: string,
  flags: ContextFlags,
  { ui }: CommandContext,
): Promise<void> {
  if (ui.json) return ui.printJson(messages);
  const hookEventName = flags["hook-event"];
  const hookOutput = { hookSpecificOutput: { hookEventName, additionalContext: block } };
  if (block) await ui.print(hookEventName ? JSON.stringify(hookOutput) : block);
}

async function printUnreadMessages(flags: ContextFlags, context: CommandContext, session?: string): Promise<void> {
  const { consumer, channel } = flags;
  const { limit = Infinity, ...query } = await parseMessageQuery(
    { ...flags, consumer: undefined, unread: false },
    context,
  );
  const offsets = await openReadOffsets(context, consumer, session);
  const { lastSeq } = readLog(context.caller.home, { limit: 0 });
  const { messages, omittedCount } = selectOldestMessages(offsets.readUnread(query), limit, MAX_HOOK_BLOCK_LENGTH);
  const missedCount = offsets.countMissed(channel);
  if (context.ui.json) warnAboutMissedMessages(context.ui, missedCount);
  await printBlock(messages, formatContextBlock(messages, omittedCount, missedCount), flags, context);
  // The offset also passes other channels' messages, which would otherwise count as missed once they are deleted.
  const seq = Math.max(messages.at(-1)?.seq ?? 0, omittedCount === 0 ? lastSeq : 0);
  if (flags.ack && seq > offsets.getOffset(channel))
    await openApi(context).ack({ consumer, session, channel, seq }, createRequestCallbacks(context));
}

export default defineCommand({
  description:
    "Print the last 5 messages as a block for a model's prompt.\n" +
    "With --consumer, print its oldest unread messages, within 9,000 characters.",
  args: CONTEXT_PARAMETERS,
  examples: ["chatcli channels context --unread --limit 10", "chatcli channels context --consumer claude --ack"],
  async run(flags, context) {
    // An agent may show a hook's stderr at every prompt, so --ack does not warn.
    if (!flags.ack) {
      if (flags["per-session"]) throw new AppError("usage", "--per-session needs --ack", "Add --consumer NAME --ack.");
      await warnUnlessServing(context);
      if (flags.consumer !== undefined) return printUnreadMessages(flags, context);
      const { limit = DEFAULT_CONTEXT_MESSAGE_COUNT, ...query } = await parseMessageQuery(flags, context);
      const { messages } = readLog(context.caller.home, { ...query, limit });
      return printBlock(messages, formatContextBlock(messages), flags, context);
    }
    assertCanAcknowledge(flags);
    const session = flags["per-session"] ? await readSessionId(context) : undefined;
    // Without the lock, concurrent hooks of one consumer would each print the same messages.
    const lockPath = `${context.caller.home}/mcp/consumer-${computeDigest(flags.consumer ?? "")}.lock`;
    await withLock(lockPath, () => printUnreadMessages(flags, context, session));
  },
});
