import type { RequestCallbacks } from "../../lib/protocol/api.ts";
import { AppError, toAppError } from "../../lib/util/errors.ts";
import { fs } from "../../lib/util/io/builtin-fs.ts";
import type { ArgumentPair } from "../../lib/util/json/user-input.ts";
import { parseJsonInput, parseJsonObjectInput } from "../../lib/util/json/user-input.ts";
import type { JsonObject } from "../../lib/util/json/values.ts";
import { quoteShellWord } from "../../lib/util/text/words.ts";
import type { ParameterMap } from "../cli/command.ts";
import type { Terminal } from "../ui/terminal.ts";

export const ANSWER_FLAG = {
  answer: { type: "string", multiple: true, valueHint: "k=v", description: "A field of the server's form; repeatable" },
} as const satisfies ParameterMap;

/** Reads the value of `--args`: JSON, `@file`, or `-` for stdin. */
export async function readArgsFlag(value: string | undefined, ui: Terminal): Promise<JsonObject> {
  if (value === undefined) return {};
  const isFile = value === "-" || value.startsWith("@");
  const text = isFile ? await ui.readInput(value.replace(/^@/, "")) : value;
  try {
    return parseJsonObjectInput("--args", text);
  } catch (error) {
    const { findJsonSyntaxError } = await import("../../lib/util/json/syntax-error.ts");
    const syntaxError = findJsonSyntaxError(text);
    if (!syntaxError) throw error;
    const source = isFile ? `--args ${value}` : "--args";
    const hint = isFile ? "Correct it there. JSON has no comments or trailing commas." : toAppError(error).hint;
    throw new AppError("bad-arguments", `${source} is not valid JSON at ${syntaxError}`, hint);
  }
}

async function readPair(word: string, ui: Terminal): Promise<ArgumentPair> {
  const [, key, operator, value = ""] = /^([^=]+?)([:@]?)=(.*)$/s.exec(word) ?? [];
  if (!key || key.startsWith("{"))
    throw new AppError(
      "usage",
      `${JSON.stringify(word)} is not an argument`,
      "Write key=value, key:=json or key@=file.",
    );
  if (operator === ":") return { key, json: parseJsonInput(`argument "${key}"`, value) };
  if (operator === "@") return { key, text: await ui.readInput(value) };
  if (value.startsWith("@") && fs.existsSync(value.slice(1))) {
    const fileArgument = quoteShellWord(`${key}@=${value.slice(1)}`);
    ui.warn(`${key} is sent as the text ${JSON.stringify(value)}. For the file's content, write ${fileArgument}`);
  }
  return { key, text: value };
}

/** Reads words of the forms `key=value`, `key:=json` and `key@=path`. */
export async function readPairs(words: string[], ui: Terminal): Promise<ArgumentPair[]> {
  const pairs: ArgumentPair[] = [];
  for (const word of words) pairs.push(await readPair(word, ui));
  return pairs;
}

/** Creates the callback that responds to a server's elicitation from `--answer` values, or else on the terminal. */
export async function createElicitationHandler(
  answerWords: string[],
  ui: Terminal,
  canPrompt: boolean = ui.canPrompt,
): Promise<RequestCallbacks["elicit"]> {
  const answers = await readPairs(answerWords, ui);
  return async (params) => {
    const { respondToElicitation } = await import("../ui/forms.ts");
    return respondToElicitation(ui, answers, params, canPrompt);
  };
}
