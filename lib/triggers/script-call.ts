import { createToolError, renderResult } from "../protocol/content.ts";
import { AppError, toAppError } from "../util/errors.ts";
import { toText } from "../util/json/values.ts";
import { computeDigest } from "../util/text/digest.ts";
import type { RunContext } from "./actions/action.ts";
import type { ToolCallConfig } from "./sources/source-config.ts";

/** A tool's result, with credentials redacted. */
export interface ToolOutput {
  /** The output that `chatcli call` would print. */
  text: string;
  /** `structuredContent` as JSON, or empty if the result has none. */
  structuredText: string;
}

/**
 * Calls a tool under the policy, as a non-interactive script, and returns what `call` would print.
 * It will be stored, so credentials are redacted in it.
 */
export async function callAsScript(
  { context, caller, signal, onCall }: Pick<RunContext, "context" | "caller" | "signal"> & Partial<RunContext>,
  { server, tool, args }: ToolCallConfig,
): Promise<ToolOutput> {
  const api = context.openApi({ caller: context.owner, shared: true, role: { caller, model: false }, onCall });
  try {
    const result = await api.callTool({ target: server, tool, args }, { signal });
    if (result.isError) throw createToolError(tool, result);
    // An image is named and not saved, so that polling neither fills the disk nor misses a change in it.
    const text = renderResult(result, (base64, type) => `(${type} ${computeDigest(base64)})`).join("\n");
    const structuredText = toText(result.structuredContent);
    return {
      text: context.redactCredentials(server, text),
      structuredText: context.redactCredentials(server, structuredText),
    };
  } catch (error) {
    const { code, message, hint, delivery } = toAppError(error);
    throw Object.assign(new AppError(code, context.redactSecrets(server, message), hint), { delivery });
  } finally {
    api.close();
  }
}
