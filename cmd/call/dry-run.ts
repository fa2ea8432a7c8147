import type { CallPreview, CallRequest, RequestCallbacks, ServerApi } from "../../lib/protocol/api.ts";
import { AppError } from "../../lib/util/errors.ts";
import { describeDecision } from "../tools/tool-table.ts";
import type { Terminal } from "../ui/terminal.ts";

/** Checks a call without sending it, and throws the error with which it would be rejected. It prompts for no approval. */
export async function previewCall(
  api: ServerApi,
  request: CallRequest,
  callbacks: RequestCallbacks,
): Promise<CallPreview> {
  const preview = await api.previewCall(request, callbacks);
  if (preview.decision.verdict !== "ask" || callbacks.approve) return preview;
  const message = `${preview.tool} needs approval (${describeDecision(preview.decision)}), and there is no terminal to prompt on`;
  throw new AppError("refused", message, 'Pass --yes, or change that rule to "allow" in config.toml.');
}

/** Prints the arguments to stdout, and the permission decision to stderr. */
export async function printPreview({ tool, args, decision }: CallPreview, ui: Terminal): Promise<void> {
  await ui.printJson(args);
  const dryRun = { tool, decision: decision.verdict, rule: decision.rule };
  const text = `Dry run of ${tool}: ${describeDecision(decision)}. No call was sent.`;
  ui.printNotice(ui.json ? JSON.stringify({ dryRun }) : text);
}
