import { listEntriesForReview, loadConfig } from "../../lib/config/config.ts";
import type { Entry } from "../../lib/config/file/entry.ts";
import { grantTrust } from "../../lib/config/trust.ts";
import { escapeControls } from "../../lib/util/text/display.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { renderEntryReview } from "../ui/entry-review.ts";
import { abbreviateSourcePath } from "../ui/status.ts";
import type { CommandContext } from "./command.ts";

/** Prints the commands and URLs that `entries` would use. */
export function printTrustReview({ ui, caller }: CommandContext, heading: string, entries: Entry[]): void {
  const lines = entries.flatMap((entry) => renderEntryReview(entry, (file) => abbreviateSourcePath(file, caller)));
  ui.printNotice([escapeControls(heading), "", ...lines].join("\n"));
}

/** Prints a project's untrusted `entries`, and trusts exactly those if `yes` is set or the user confirms. */
export function promptTrust(
  context: CommandContext,
  directory: string,
  entries: Entry[],
  yes = false,
): Promise<boolean> {
  const { ui, caller } = context;
  return ui.runDialog(async () => {
    printTrustReview(context, `${directory} has ${formatCount(entries.length, "new or changed server")}:`, entries);
    const isApproved =
      yes || (ui.canPrompt && (await ui.confirm("They will run with your privileges. Trust this directory?")));
    if (isApproved) await grantTrust(caller.home, directory, entries);
    return isApproved;
  });
}

/** Prompts for trust in the current project, when a command needs one of its untrusted servers. */
export async function offerTrust(context: CommandContext): Promise<void> {
  const { caller } = context;
  const untrustedEntries = listEntriesForReview(loadConfig(caller), caller).filter((entry) => entry.untrusted);
  const directory = untrustedEntries.find((entry) => entry.enabled)?.directory;
  if (directory) await promptTrust(context, directory, untrustedEntries);
}
