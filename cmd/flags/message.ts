import type { MessageQuery } from "../../lib/channels/log-reader.ts";
import { openReadOffsets } from "../channels/access.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";
import type { Terminal } from "../ui/terminal.ts";

/** The filters of the commands that read the channel log. */
export const MESSAGE_FLAGS = {
  channel: { type: "positional", description: "A channel, or a prefix such as 'alerts/*'" },
  server: { type: "string", valueHint: "name", description: "Only this server's messages" },
  unread: { type: "boolean", description: "Only messages after the last ack" },
  consumer: { type: "string", valueHint: "name", description: "Use this consumer's read offsets, not yours" },
  since: { type: "string", valueHint: "seq", description: "Only messages after this seq" },
} as const satisfies ParameterMap;

export const LIMIT_FLAG = {
  limit: { type: "string", valueHint: "n", description: "Only the last n messages" },
} as const satisfies ParameterMap;

/** `--consumer` implies `--unread`. */
export async function parseMessageQuery(
  flags: ParsedValues<typeof MESSAGE_FLAGS> & { limit?: string },
  context: CommandContext,
): Promise<MessageQuery> {
  const { channel, server, unread, consumer } = flags;
  const since = parseIntegerFlag("--since", flags.since);
  const query = { channel, server, since, limit: parseIntegerFlag("--limit", flags.limit) };
  if (!unread && consumer === undefined) return query;
  return (await openReadOffsets(context, consumer)).restrictToUnread(query);
}

export function warnAboutMissedMessages(ui: Terminal, missed: number): void {
  if (missed > 0)
    ui.warn(`${missed} earlier ${missed === 1 ? "message has" : "messages have"} been deleted by rotation or clear`);
}
