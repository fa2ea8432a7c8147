import { readLog } from "../../lib/channels/log-reader.ts";
import { defineCommand } from "../cli/command.ts";
import { LIMIT_FLAG, MESSAGE_FLAGS, parseMessageQuery, warnAboutMissedMessages } from "../flags/message.ts";
import { renderMessages } from "../ui/messages.ts";
import { openReadOffsets, warnUnlessServing } from "./access.ts";

const DEFAULT_LIMIT = 20;

export default defineCommand({
  description: "List the last 20 messages, or with --unread or --since all of them.\nA star marks a message as unread.",
  args: { ...MESSAGE_FLAGS, ...LIMIT_FLAG },
  examples: ["chatcli channels list", "chatcli channels list 'alerts/*' --unread --json"],
  async run(flags, context) {
    const { ui, caller } = context;
    // Without --unread, --consumer only selects whose unread messages get a star.
    const query = await parseMessageQuery({ ...flags, consumer: flags.unread ? flags.consumer : undefined }, context);
    const limit = query.limit ?? (query.since === undefined ? DEFAULT_LIMIT : undefined);
    const { messages, missed } = readLog(caller.home, { ...query, limit });
    warnAboutMissedMessages(ui, missed);
    const needsOffsets = !ui.json && (messages.length > 0 || flags.consumer !== undefined);
    const offsets = needsOffsets ? await openReadOffsets(context, flags.consumer) : undefined;
    await ui.printResult(messages, (style) =>
      renderMessages(messages, (message) => offsets?.isUnread(message) === true, style),
    );
    if (messages.length === 0 && !ui.json) ui.printNotice("No messages.");
    await warnUnlessServing(context);
  },
});
