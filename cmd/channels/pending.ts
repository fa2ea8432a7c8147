import { FiringStore } from "../../lib/triggers/store/firing-store.ts";
import { defineCommand } from "../cli/command.ts";
import { openSyncedDatabase } from "../triggers/access.ts";
import { renderPending } from "../ui/messages.ts";

export default defineCommand({
  description: "List the firings that are waiting for confirmation.",
  args: {},
  examples: ["chatcli channels pending"],
  async run(_, context) {
    const { ui } = context;
    const pending = new FiringStore(await openSyncedDatabase(context)).listPending();
    await ui.printResult(pending, (style) => renderPending(pending, style));
    const howToAnswer = "\nAnswer within 30 minutes: chatcli channels confirm <id> yes|no";
    if (!ui.json) ui.printNotice(pending.length > 0 ? howToAnswer : "Nothing is waiting.");
  },
});
