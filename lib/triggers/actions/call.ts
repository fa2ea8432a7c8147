import type { ChannelMessage } from "../../channels/message.ts";
import { AppError } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json/values.ts";
import { findEmptyInterpolation, renderJsonTemplate } from "../rules/template.ts";
import { callAsScript } from "../script-call.ts";
import type { ToolCallConfig } from "../sources/source-config.ts";
import type { RunContext } from "./action.ts";

/** Rejects a string such as `/srv/{{data.name}}` whose field has no value: the rest of it names another resource. */
function assertFieldsPresent(argsTemplate: JsonObject, message: ChannelMessage): void {
  const field = findEmptyInterpolation(argsTemplate, message);
  if (field === undefined) return;
  throw new AppError(
    "usage",
    `{{${field}}} in "args" is missing, null or empty in message ${message.seq}, so the tool was not called`,
    'Correct the template, or exclude such messages with "when".',
  );
}

export async function callTool(
  { server, tool, args: template }: ToolCallConfig,
  runContext: RunContext,
): Promise<void> {
  const { context, message, onText } = runContext;
  assertFieldsPresent(template, message);
  const args = renderJsonTemplate(template, message) as JsonObject;
  const { text } = await callAsScript(runContext, { server, tool, args });
  onText(context.redactSecrets(server, text));
}
