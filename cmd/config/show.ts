import { loadConfig } from "../../lib/config/config.ts";
import { findEntry } from "../../lib/config/resolve/target.ts";
import { redactEntry } from "../../lib/config/secrets/display.ts";
import { escapeControls } from "../../lib/util/text/display.ts";
import { defineCommand } from "../cli/command.ts";

export default defineCommand({
  description: "Print a server's entry as it is written, with secrets redacted.",
  args: { server: { type: "positional", required: true, description: "The server" } },
  examples: ["chatcli config show github"],
  async run({ server }, { ui, caller }) {
    const entry = findEntry(server, loadConfig(caller), caller);
    const redactedEntry = redactEntry(entry);
    if (!ui.json) ui.printNotice(`From ${escapeControls(entry.source)}:`);
    await ui.printResult(redactedEntry, () => JSON.stringify(redactedEntry, null, 2).split("\n").map(escapeControls));
  },
});
