import { AppError } from "../../lib/util/errors.ts";
import { toSingleLine } from "../../lib/util/text/display.ts";
import { truncateText } from "../../lib/util/text/truncate.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";
import { syncTriggers } from "../triggers/access.ts";

const MAX_PROMPT_LENGTH = 300;

export default defineCommand({
  description: "Confirm a pending firing so that it runs, or decline it.",
  args: {
    id: { type: "positional", required: true, description: "From chatcli channels pending" },
    answer: { type: "positional", options: ["yes", "no"], description: "yes (the default) or no" },
  },
  examples: ["chatcli channels confirm 7", "chatcli channels confirm 7 no"],
  async run({ id, answer = "yes" }, context) {
    const { ui } = context;
    if (!/^(y|yes|n|no)$/i.test(answer)) {
      const message = `the answer must be yes or no, not ${JSON.stringify(answer)}`;
      throw new AppError("usage", message, "Nothing was changed.");
    }
    const request = { id: parseIntegerFlag("the id", id) as number, isAccepted: /^y/i.test(answer) };
    const isServing = (await syncTriggers(context)) !== undefined;
    const firing = await openApi(context).confirm(request, createRequestCallbacks(context));
    if (ui.json) return ui.printJson(firing);
    if (firing.state !== "queued") return ui.printNotice(`Firing ${id} is ${firing.state}.`);
    const nextStep = isServing ? "Follow it: chatcli triggers history" : "It runs if serve starts within its maxAge.";
    ui.printNotice(`Queued ${id}: ${truncateText(toSingleLine(firing.prompt), MAX_PROMPT_LENGTH, "…")}\n${nextStep}`);
  },
});
