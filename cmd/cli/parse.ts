import { AppError } from "../../lib/util/errors.ts";
import { parseTimeout } from "../../lib/util/text/duration.ts";
import { formatSuggestion } from "../../lib/util/text/suggest.ts";
import type { ParameterMap, ParsedValues } from "./command.ts";
import { GLOBAL_FLAGS, type Token } from "./tokens.ts";

/** Validates `tokens` against the parameters of the command `title`, and returns the value of each parameter. */
export function parseTokens(
  title: string,
  commandParameters: ParameterMap,
  tokens: Token[],
): ParsedValues<ParameterMap> {
  const createUsageError = (message: string, hint = ""): AppError =>
    new AppError("usage", message, `${hint}See ${`chatcli ${title}`.trim()} --help`);
  const parameters = Object.entries({ ...GLOBAL_FLAGS, ...commandParameters });
  const values: Record<string, unknown> = {};
  const positionals: string[] = [];
  for (const [name, { type, multiple }] of parameters) {
    if (multiple) values[name] = [];
    else if (type === "boolean") values[name] = false;
  }

  for (const { flag, name, parameter, value } of tokens) {
    if (flag === undefined) {
      positionals.push(value ?? "");
      continue;
    }
    if (!name || !parameter) {
      const knownFlags = parameters.filter(([, { type }]) => type !== "positional").map(([key]) => `--${key}`);
      throw createUsageError(`unknown flag ${flag}`, formatSuggestion(flag, knownFlags));
    }
    if (parameter.type === "boolean" && value !== undefined) throw createUsageError(`${flag} takes no value`);
    if (parameter.type !== "boolean" && value === undefined) throw createUsageError(`${flag} needs a value`);
    if (parameter.type === "enum" && !parameter.options?.includes(String(value)))
      throw createUsageError(`${flag} must be one of ${parameter.options?.join(", ")}, not ${JSON.stringify(value)}`);
    if (typeof values[name] === "string") throw createUsageError(`${flag} is given twice`);
    if (parameter.multiple) (values[name] as unknown[]).push(value);
    else values[name] = value ?? true;
  }
  for (const [name, { type, multiple, required }] of parameters) {
    if (type !== "positional") continue;
    if (required && positionals.length === 0) throw createUsageError(`the ${name} is missing`);
    values[name] = multiple ? positionals.splice(0) : positionals.shift();
  }
  if (positionals.length > 0) throw createUsageError(`unexpected argument ${JSON.stringify(positionals[0])}`);
  return values as ParsedValues<ParameterMap>;
}

/** The milliseconds in a `--timeout` value. Undefined if the flag is absent. */
export function parseTimeoutFlag(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const timeoutMs = parseTimeout(text);
  if (timeoutMs) return timeoutMs;
  const hint = "Give seconds, or a duration such as 500ms or 2m.";
  throw new AppError("usage", `--timeout ${JSON.stringify(text)} is not a duration`, hint);
}

/** The integer value of the flag or positional `name`. Undefined if it is absent. */
export function parseIntegerFlag(name: string, text: string | undefined, minimum = 0): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d{1,15}$/.test(text) && Number(text) >= minimum) return Number(text);
  const message = `${name} must be an integer${minimum ? ` from ${minimum}` : ""}, not ${JSON.stringify(text)}`;
  throw new AppError("usage", message, "Correct it and run again.");
}
