import { AppError, getErrorMessage } from "../errors.ts";
import { isObject, type JsonObject, parseExactJson } from "./values.ts";

/** A command-line argument: `text` that the schema coerces, or `json` that is used unchanged. */
export type ArgumentPair = { key: string; text: string } | { key: string; json: unknown };

/** Parses JSON that a user provided. `sourceName` names it in the error. */
export function parseJsonInput(
  sourceName: string,
  text: string,
  hint = "Check its quotes, also those for the shell.",
): unknown {
  try {
    return parseExactJson(text);
  } catch (error) {
    throw new AppError("bad-arguments", `${sourceName} is not valid JSON: ${getErrorMessage(error)}`, hint);
  }
}

export function parseJsonObjectInput(sourceName: string, text: string, hint?: string): JsonObject {
  const value = parseJsonInput(sourceName, text, hint);
  if (isObject(value)) return value;
  throw new AppError("bad-arguments", `${sourceName} must be a JSON object`, 'Write it as {"key": "value"}.');
}
