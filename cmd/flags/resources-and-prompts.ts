import type { ListRequest } from "../../lib/protocol/api.ts";
import { AppError } from "../../lib/util/errors.ts";
import { type JsonObject, toText } from "../../lib/util/json/values.ts";
import { formatSuggestion } from "../../lib/util/text/suggest.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { type Cell, renderTable } from "../ui/table.ts";
import type { Terminal } from "../ui/terminal.ts";
import { ANSWER_FLAG, readPairs } from "./arguments.ts";
import { openServerAccess, parseSoleTarget, requestEachServer, SERVER_FLAGS } from "./server.ts";

export const LIST_ARGS = {
  server: { type: "positional", description: "A configured name, or a URL; all by default" },
  ...SERVER_FLAGS,
} as const satisfies ParameterMap;

export const FETCH_FLAGS = {
  output: { type: "string", valueHint: "dir", description: "The directory for binary content" },
  ...ANSWER_FLAG,
  ...SERVER_FLAGS,
} as const satisfies ParameterMap;

export interface ListLayout {
  kinds: ListRequest["kind"][];
  /** The plural name of the items, for the notice that there are none. */
  noun: string;
  heading: string[];
  /** Never truncate the last column to the terminal's width. */
  noTruncate?: boolean;
  formatRow(item: JsonObject): Cell[];
}

/** Prints the resources or prompts of one server or of all, and returns the exit code. JSON items gain `server`. */
export async function printServerItems(
  context: CommandContext,
  flags: ParsedValues<typeof LIST_ARGS>,
  { kinds, noun, heading, noTruncate, formatRow }: ListLayout,
): Promise<number> {
  const { ui } = context;
  const target = parseSoleTarget(flags);
  const access = openServerAccess(context, flags);
  const { results, exitCode } = await requestEachServer(context, access, target, async (request) => {
    const lists = await Promise.all(kinds.map((kind) => access.api.listItems({ ...request, kind }, access.callbacks)));
    const server = typeof request.target === "string" ? request.target : "adhoc";
    return lists.flat().map((item) => ({ ...item, server }));
  });
  const items = results.flat();
  if (results.length > 0 && items.length === 0 && !ui.json) ui.printNotice(`There are no ${noun}.`);
  const firstColumn = target === undefined ? 0 : 1;
  const rows = items.map((item) => [item.server, ...formatRow(item)].slice(firstColumn));
  await ui.printResult(items, (style) =>
    renderTable(rows, noTruncate ? { colorize: style.colorize } : style, ["SERVER", ...heading].slice(firstColumn)),
  );
  return exitCode;
}

/** Reads `key=value` words for a URI template or a prompt, whose values are always strings. */
export async function readTextValues(words: string[], ui: Terminal): Promise<Record<string, string>> {
  const pairs = await readPairs(words, ui);
  return Object.fromEntries(pairs.map((pair) => [pair.key, "text" in pair ? pair.text : toText(pair.json)]));
}

/** Throws if `values` has a key outside `knownNames`, or lacks one of `requiredNames`. */
export function validateValueNames(
  subject: string,
  noun: string,
  values: object,
  knownNames: string[],
  requiredNames: string[],
): void {
  const unknownName = Object.keys(values).find((name) => !knownNames.includes(name));
  if (unknownName) {
    const hint = `${formatSuggestion(unknownName, knownNames)}It takes ${knownNames.join(", ") || "none"}.`;
    throw new AppError("bad-arguments", `${subject} has no ${noun} "${unknownName}"`, hint);
  }
  const missingName = requiredNames.find((name) => !Object.hasOwn(values, name));
  if (missingName)
    throw new AppError("bad-arguments", `${subject} needs "${missingName}"`, `Add ${missingName}=<value>.`);
}
