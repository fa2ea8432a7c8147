import { filterObjects, toText } from "../../lib/util/json/values.ts";
import { defineCommand } from "../cli/command.ts";
import { LIST_ARGS, printServerItems } from "../flags/resources-and-prompts.ts";

export default defineCommand({
  description: "List prompts with their arguments. Optional ones are in brackets.",
  args: LIST_ARGS,
  examples: ["chatcli prompts list", "chatcli prompts list github --json"],
  run: (flags, context) =>
    printServerItems(context, flags, {
      kinds: ["prompts"],
      noun: "prompts",
      heading: ["PROMPT", "ARGUMENTS", "DESCRIPTION"],
      formatRow: (prompt) => [
        { text: toText(prompt.name), color: "bold" },
        filterObjects(prompt.arguments)
          .map(({ name, required }) => (required ? toText(name) : `[${toText(name)}]`))
          .join(" ") || "-",
        toText(prompt.description ?? prompt.title),
      ],
    }),
});
