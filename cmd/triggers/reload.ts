import { formatCount } from "../../lib/util/text/words.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand } from "../cli/command.ts";

export default defineCommand({
  description: "Make serve read triggers.json. An invalid file changes nothing.",
  args: {},
  examples: ["chatcli triggers reload"],
  async run(_, context) {
    const rules = (await openApi(context).syncTriggers({ reload: true }, createRequestCallbacks(context))).rules.length;
    await context.ui.printResult({ rules }, () => [`${formatCount(rules, "rule")} active.`]);
  },
});
