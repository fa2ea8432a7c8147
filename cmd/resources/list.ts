import { toText } from "../../lib/util/json/values.ts";
import { defineCommand } from "../cli/command.ts";
import { LIST_ARGS, printServerItems } from "../flags/resources-and-prompts.ts";

export default defineCommand({
  description: "List resources and resource templates.",
  args: { ...LIST_ARGS, templates: { type: "boolean", description: "List only the templates" } },
  examples: ["chatcli resources list", "chatcli resources list docs --templates --json"],
  run: (flags, context) =>
    printServerItems(context, flags, {
      kinds: flags.templates ? ["resourceTemplates"] : ["resources", "resourceTemplates"],
      noun: flags.templates ? "resource templates" : "resources",
      heading: ["NAME", "URI"],
      noTruncate: true,
      formatRow: ({ uri, uriTemplate, title, name }) => [
        toText(title ?? name),
        { text: toText(uri ?? uriTemplate), color: "bold" },
      ],
    }),
});
