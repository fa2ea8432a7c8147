import { AppError } from "../../lib/util/errors.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand } from "../cli/command.ts";

export default defineCommand({
  description: "Delete every stored message.",
  args: { yes: { type: "boolean", alias: "y", description: "Do not ask first" } },
  examples: ["chatcli channels clear --yes"],
  async run({ yes }, context) {
    const { ui } = context;
    if (!yes && !ui.canPrompt)
      throw new AppError(
        "refused",
        "clear deletes every stored message, and there is no terminal for a confirmation",
        "Pass --yes.",
      );
    if (!yes && !(await ui.confirm("Delete every stored message?"))) return ui.printNotice("Nothing was deleted.");
    const result = await openApi(context).clear({}, createRequestCallbacks(context));
    if (ui.json) return ui.printJson(result);
    ui.printNotice("Deleted every stored message.");
  },
});
