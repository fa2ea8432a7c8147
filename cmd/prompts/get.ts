import { createBlobSaver } from "../../lib/mcp/blobs.ts";
import { renderBlock } from "../../lib/protocol/content.ts";
import { AppError } from "../../lib/util/errors.ts";
import { filterObjects, type JsonObject, toText } from "../../lib/util/json/values.ts";
import { formatSuggestion } from "../../lib/util/text/suggest.ts";
import { defineCommand } from "../cli/command.ts";
import { createElicitationHandler } from "../flags/arguments.ts";
import { FETCH_FLAGS, readTextValues, validateValueNames } from "../flags/resources-and-prompts.ts";
import { openServerAccess, parseTargetAndName } from "../flags/server.ts";

function validatePromptArguments(prompts: JsonObject[], name: string, values: Record<string, string>): void {
  const getNames = (items: JsonObject[]): string[] => items.map((item) => toText(item.name));
  const prompt = prompts.find((item) => item.name === name);
  if (!prompt) {
    const hint = `${formatSuggestion(name, getNames(prompts))}List them: chatcli prompts list`;
    throw new AppError("usage", `the server has no prompt "${name}"`, hint);
  }
  const declaredArguments = filterObjects(prompt.arguments);
  const requiredNames = getNames(declaredArguments.filter((item) => item.required));
  validateValueNames(`prompt "${name}"`, "argument", values, getNames(declaredArguments), requiredNames);
}

export default defineCommand({
  description: "Render a prompt and print its messages.",
  args: {
    server: { type: "positional", description: "A configured name, or a URL" },
    prompt: { type: "positional", description: "The prompt's name" },
    arg: { type: "positional", multiple: true, description: "key=value, or key@=file (- is stdin)" },
    ...FETCH_FLAGS,
  },
  examples: ["chatcli prompts get github review number=81", "git diff | chatcli prompts get git commit changes@=-"],
  async run(flags, context) {
    const { ui, caller } = context;
    const [target, name, words] = parseTargetAndName(
      flags,
      [flags.server, flags.prompt, ...flags.arg],
      "prompt",
      "Write chatcli prompts get <server> <prompt> [key=value]...; chatcli prompts list shows them.",
    );
    const { api, timeoutMs, callbacks } = openServerAccess(context, flags);
    const values = await readTextValues(words, ui);
    const deadline = timeoutMs && Date.now() + timeoutMs;
    validatePromptArguments(await api.listItems({ target, timeoutMs, kind: "prompts" }, callbacks), name, values);
    const remainingMs = deadline && Math.max(1, deadline - Date.now());
    const request = { target, timeoutMs: remainingMs, hasAnswers: flags.answer.length > 0 };
    const result = await api.forwardRequest(
      { ...request, method: "prompts/get", params: { name, arguments: values } },
      { ...callbacks, elicit: await createElicitationHandler(flags.answer, ui) },
    );
    if (ui.json) return ui.printJson(result);
    const messages = filterObjects(result.messages);
    const saveBlob = createBlobSaver(caller, flags.output);
    // Roles are printed only for a conversation, so that a user-only prompt can be piped to a model unchanged.
    const hasRoles = messages.some(({ role }) => role !== "user");
    for (const { role, content } of messages) {
      for (const block of filterObjects([content].flat()))
        await ui.print((hasRoles ? `${toText(role)}: ` : "") + renderBlock(block, saveBlob));
    }
  },
});
