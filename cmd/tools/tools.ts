import type { Target } from "../../lib/config/resolve/target.ts";
import { redactUrl } from "../../lib/config/secrets/redactor.ts";
import { createUnknownToolError, resolveToolName } from "../../lib/tools/policy/tool-names.ts";
import { AppError } from "../../lib/util/errors.ts";
import { quoteShellWord } from "../../lib/util/text/words.ts";
import { defineCommand } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";
import { openServerAccess, parseTarget, requestEachServer, SERVER_FLAGS } from "../flags/server.ts";
import { type ListedTool, renderTools } from "./tool-table.ts";

const DEFAULT_SEARCH_LIMIT = 10;

function isVisible({ decision }: ListedTool): boolean {
  return decision.by !== "filter" && !(decision.by === "trigger" && decision.verdict === "deny");
}

function toJsonRows(tools: ListedTool[]): object[] {
  return tools.map(({ server, tool }) => ({ ...tool, server }));
}

function findVisibleTool(tools: ListedTool[], name: string, server: string): ListedTool {
  const toolsByName = new Map(tools.map((listedTool) => [listedTool.tool.name, listedTool]));
  const listedTool = toolsByName.get(resolveToolName(name, server, toolsByName) ?? "");
  if (!listedTool) {
    const visibleNames = tools.filter(isVisible).map(({ tool }) => tool.name);
    throw createUnknownToolError(server, name, visibleNames);
  }
  if (isVisible(listedTool)) return listedTool;
  const message = `${listedTool.tool.name} is hidden by ${listedTool.decision.rule}`;
  throw new AppError("refused", message, "To use it, change that list.");
}

/** The command-line words that specify `target`. */
function formatTargetArgument(target: Target, stdio = ""): string {
  if (typeof target === "string") return quoteShellWord(target);
  return "url" in target ? quoteShellWord(redactUrl(target.url)) : `--stdio ${quoteShellWord(stdio)}`;
}

export default defineCommand({
  description:
    "List or search tools, or show how to call one.\n" +
    "FOR MODELS is the permission decision for a model's call: ask by default.",
  args: {
    server: { type: "positional", description: "A configured name, demo, or a URL; all by default" },
    tool: { type: "positional", description: "The tool to show" },
    search: { type: "string", valueHint: "words", description: "Rank the tools by these words, best first" },
    limit: { type: "string", valueHint: "n", description: `The number of matches; ${DEFAULT_SEARCH_LIMIT} by default` },
    ...SERVER_FLAGS,
  },
  examples: ["chatcli tools", "chatcli tools --search 'take a screenshot'", "chatcli tools demo echo"],
  async run(flags, context) {
    const { ui } = context;
    const { search } = flags;
    const { target, rest } = parseTarget(flags, [flags.server, flags.tool]);
    const [name] = rest;
    const limit = parseIntegerFlag("--limit", flags.limit, 1);
    const hint = "Write chatcli tools [server] --search 'some words'.";
    if (limit && search === undefined) throw new AppError("usage", "--limit requires --search", hint);
    if (search?.trim() === "") throw new AppError("usage", "--search is empty", hint);
    if (search && name !== undefined)
      throw new AppError("usage", `--search cannot be combined with the tool "${name}"`, hint);

    const access = openServerAccess(context, flags, true);
    const { results, exitCode } =
      search && target === undefined
        ? await (await import("./cached-tools.ts")).listCachedTools(context, access, flags)
        : await requestEachServer(context, access, target, (request) =>
            access.api.listTools(request, access.callbacks),
          );
    const allTools = results.flatMap(({ server, tools }) => tools.map((listedTool) => ({ ...listedTool, server })));
    if (target !== undefined && name !== undefined) {
      const selectedTool = findVisibleTool(allTools, name, results[0]?.server ?? "");
      const { renderToolHelp } = await import("./tool-help.ts");
      await ui.printResult(toJsonRows([selectedTool]), (style) =>
        renderToolHelp(selectedTool, formatTargetArgument(target, flags.stdio), style),
      );
      return exitCode;
    }
    let shownTools = allTools.filter(isVisible);
    if (search) {
      const { searchTools } = await import("../../lib/tools/search.ts");
      shownTools = searchTools(shownTools, search, limit ?? DEFAULT_SEARCH_LIMIT);
    }
    await ui.printResult(toJsonRows(shownTools), (style) =>
      renderTools(shownTools, target === undefined, style, Boolean(search)),
    );
    if (search && shownTools.length === 0 && !ui.json)
      ui.printNotice("No tool matches. Try other words, or list all: chatcli tools");
    return exitCode;
  },
});
