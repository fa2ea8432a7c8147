import { followLog } from "../../lib/channels/follow.ts";
import { defineCommand } from "../cli/command.ts";
import { LIMIT_FLAG, MESSAGE_FLAGS, parseMessageQuery, warnAboutMissedMessages } from "../flags/message.ts";
import { renderMessage } from "../ui/messages.ts";
import { warnUnlessServing } from "./access.ts";

export default defineCommand({
  description:
    "Print messages as they arrive.\nWith --since, --unread, --consumer or --limit, it starts with stored messages.",
  args: { ...MESSAGE_FLAGS, ...LIMIT_FLAG },
  examples: ["chatcli channels tail", "chatcli channels tail ci-pipeline --since 42 --json"],
  async run(flags, context) {
    const { ui, caller, signal } = context;
    const query = await parseMessageQuery(flags, context);
    const limit = query.limit ?? (query.since === undefined ? 0 : undefined);
    let isFirstPage = true;
    for await (const { messages, missed } of followLog(caller.home, { ...query, limit }, signal)) {
      if (isFirstPage) await warnUnlessServing(context);
      isFirstPage = false;
      warnAboutMissedMessages(ui, missed);
      if (ui.json) await ui.write(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));
      else await ui.printLines(messages.map((message) => renderMessage(message, ui.style)));
    }
  },
});
