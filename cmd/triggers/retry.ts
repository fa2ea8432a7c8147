import { FiringStore } from "../../lib/triggers/store/firing-store.ts";
import { toSingleLine } from "../../lib/util/text/display.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { openChannelStore } from "../channels/access.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand } from "../cli/command.ts";
import { FIRING_SELECTION_ARGS, parseFiringSelection } from "./access.ts";

export default defineCommand({
  description:
    "Queue firings again, with the current definition of their rule.\n--all takes the dead letters that are safe to repeat, and lists the rest.",
  args: FIRING_SELECTION_ARGS,
  examples: ["chatcli triggers retry 7", "chatcli triggers retry --all --rule page"],
  async run(flags, context) {
    const { ui } = context;
    const selection = await parseFiringSelection(flags, context);
    const result = await openApi(context).retry(selection, createRequestCallbacks(context));
    if (selection.ids?.length === 1) {
      const firing = new FiringStore((await openChannelStore(context)).database).getFiring(selection.ids[0] as number);
      const confirmHint = `Firing ${firing.id} needs confirmation: chatcli channels confirm ${firing.id} yes|no`;
      const followHint = `Queued firing ${firing.id} again. Follow it: chatcli triggers history`;
      return ui.json ? ui.printJson(firing) : ui.printNotice(firing.state === "pending" ? confirmHint : followHint);
    }
    await ui.printResult(result, () => [
      `Retried ${formatCount(result.retried.length, "firing")}.`,
      ...result.notRetried.map(({ id, rule, reason }) => toSingleLine(`Not retried: ${id} (${rule}), since ${reason}`)),
    ]);
  },
});
