import { createBlobSaver } from "../../lib/mcp/blobs.ts";
import { isText, renderBlock } from "../../lib/protocol/content.ts";
import { AppError, getErrorMessage } from "../../lib/util/errors.ts";
import { filterObjects } from "../../lib/util/json/values.ts";
import { defineCommand } from "../cli/command.ts";
import { createElicitationHandler } from "../flags/arguments.ts";
import { FETCH_FLAGS, readTextValues, validateValueNames } from "../flags/resources-and-prompts.ts";
import { openServerAccess, parseTargetAndName } from "../flags/server.ts";

/** Expands an RFC 6570 template. Only query variables are optional. */
async function expandTemplate(text: string, values: Record<string, string>): Promise<string> {
  const { UriTemplate } = await import("@modelcontextprotocol/client");
  const [template, requiredNames] = await Promise.try(
    () => [new UriTemplate(text), new UriTemplate(text.replace(/\{[?&][^}]*\}/g, "")).variableNames] as const,
  ).catch((error) => {
    const message = `the URI is not a valid template: ${getErrorMessage(error)}`;
    throw new AppError("usage", message, "Write a literal { as %7B.");
  });
  validateValueNames("the URI", "variable", values, template.variableNames, requiredNames);
  return template.expand(values);
}

export default defineCommand({
  description: "Print a resource. Binary content is saved, and its path printed.",
  args: {
    server: { type: "positional", description: "A configured name, or a URL" },
    uri: { type: "positional", description: "A resource's URI, or a template" },
    value: { type: "positional", multiple: true, description: "key=value, for a template's variable" },
    ...FETCH_FLAGS,
  },
  examples: ["chatcli resources read docs file:///readme.md", "chatcli resources read crm 'crm://people/{id}' id=42"],
  async run(flags, context) {
    const { ui, caller } = context;
    const [target, uriArgument, words] = parseTargetAndName(
      flags,
      [flags.server, flags.uri, ...flags.value],
      "URI",
      "Write chatcli resources read <server> <uri>; chatcli resources list shows them.",
    );
    const { api, timeoutMs, callbacks } = openServerAccess(context, flags);
    const isTemplate = uriArgument.includes("{") || words.length > 0;
    const uri = isTemplate ? await expandTemplate(uriArgument, await readTextValues(words, ui)) : uriArgument;
    const result = await api.forwardRequest(
      { target, timeoutMs, hasAnswers: flags.answer.length > 0, raw: true, method: "resources/read", params: { uri } },
      { ...callbacks, elicit: await createElicitationHandler(flags.answer, ui) },
    );
    if (ui.json) return ui.printJson(result);
    const contents = filterObjects(result.contents);
    const text = contents.length === 1 ? contents[0]?.text : undefined;
    // Redirected output must equal the resource, so no newline is added.
    if (isText(text) && !ui.tty.stdout) return ui.print(text, "");
    const saveBlob = createBlobSaver(caller, flags.output);
    for (const content of contents) await ui.print(renderBlock(content, saveBlob));
  },
});
