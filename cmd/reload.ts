import { createRequestCallbacks, openApi } from "./cli/api.ts";
import { defineCommand } from "./cli/command.ts";

export default defineCommand({
  description: "Make serve reload its config now. It also does so after each edit.",
  args: {},
  examples: ["chatcli reload"],
  async run(_, context) {
    const changes = await openApi(context).reloadConfig({}, createRequestCallbacks(context));
    const lines = Object.entries(changes).flatMap(([change, names]) =>
      names.length > 0 ? [`${change}: ${names.join(", ")}`] : [],
    );
    const { ui } = context;
    await (ui.json ? ui.printJson(changes) : ui.print(lines.join("\n") || "No server needed a restart."));
  },
});
