import { formatCount } from "../../lib/util/text/words.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand } from "../cli/command.ts";
import { FIRING_SELECTION_ARGS, parseFiringSelection } from "./access.ts";

export default defineCommand({
  description: "Resolve dead letters without running them.",
  args: FIRING_SELECTION_ARGS,
  examples: ["chatcli triggers dismiss 7 8", "chatcli triggers dismiss --all --rule page"],
  async run(flags, context) {
    const selection = await parseFiringSelection(flags, context);
    const dismissed = await openApi(context).dismiss(selection, createRequestCallbacks(context));
    await context.ui.printChange({ dismissed }, `Dismissed ${formatCount(dismissed, "dead letter")}.`);
  },
});
