import { AppError } from "../../lib/util/errors.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";

export default defineCommand({
  description:
    "Run the agent on one message, and print its output.\nIt runs in serve, and may call only the tools that the config approves.",
  args: { seq: { type: "positional", required: true, description: "The message" } },
  examples: ["chatcli channels run 42"],
  async run({ seq }, context) {
    const { ui } = context;
    const firing = await openApi(context).runMessage(
      { seq: parseIntegerFlag("the seq", seq) ?? 0 },
      createRequestCallbacks(context),
    );
    if (ui.json) await ui.printJson(firing);
    else if (firing.output) await ui.print(firing.output);
    const outcome = `run ${firing.id} ${firing.state}: ${firing.reason}`;
    if (firing.state !== "done") throw new AppError("model-error", outcome, "See chatcli triggers history");
  },
});
