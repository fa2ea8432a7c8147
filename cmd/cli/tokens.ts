import type { Parameter, ParameterMap } from "./command.ts";

export const GLOBAL_FLAGS: ParameterMap = {
  json: { type: "boolean", description: "Print data and errors as JSON" },
  "mcp-config": { type: "string", valueHint: "file", description: "Load servers from this file only" },
  help: { type: "boolean", alias: "h", description: "Show usage and examples" },
};

export interface Token {
  /** The index of its first word. */
  index: number;
  /** The flag as typed, without its value. Absent for a positional. */
  flag?: string;
  /** The flag's name and definition. Both are absent if the command has no such flag. */
  name?: string;
  parameter?: Parameter;
  value?: string;
}

export function isPositional({ flag }: Token): boolean {
  return flag === undefined;
}

/** The last token for the flag `name`. */
export function findFlagToken(tokens: Token[], name: string): Token | undefined {
  return tokens.findLast((token) => token.name === name);
}

function resolveFlagName(parameters: ParameterMap, flag: string): string | undefined {
  if (flag.length === 2)
    return Object.keys(parameters).find((name) => (parameters[name] as { alias?: string }).alias === flag[1]);
  const name = flag.slice(2);
  const isKnown = flag.startsWith("--") && Object.hasOwn(parameters, name) && parameters[name]?.type !== "positional";
  return isKnown ? name : undefined;
}

/**
 * Splits `words` into flags and positionals. It never throws, so that command resolution, parsing and completion can
 * share it. citty's parser is not used: it accepts unknown flags, keeps only the last value of a repeated flag, and
 * treats every word that starts with `--no-` as a negation.
 */
export function tokenize(commandParameters: ParameterMap, words: string[]): { tokens: Token[]; flagsEnded: boolean } {
  const parameters = { ...GLOBAL_FLAGS, ...commandParameters };
  const tokens: Token[] = [];
  let flagsEnded = false;
  for (let index = 0; index < words.length; index++) {
    const word = words[index] ?? "";
    if (flagsEnded || !word.startsWith("-") || word === "-") tokens.push({ index, value: word });
    else if (word === "--") flagsEnded = true;
    else {
      const equalsIndex = word.indexOf("=");
      const flag = equalsIndex < 0 ? word : word.slice(0, equalsIndex);
      const name = resolveFlagName(parameters, flag);
      const token: Token = { index, flag, name, parameter: name === undefined ? undefined : parameters[name] };
      if (equalsIndex >= 0) token.value = word.slice(equalsIndex + 1);
      else if (token.parameter && token.parameter.type !== "boolean") token.value = words[++index];
      tokens.push(token);
    }
  }
  return { tokens, flagsEnded };
}

export interface GlobalFlags {
  json: boolean;
  help: boolean;
  config?: string;
  session?: string;
}

/** Reads the flags that apply before a command runs, even if its other tokens are invalid. */
export function scanGlobalFlags(tokens: Token[]): GlobalFlags {
  return {
    json: findFlagToken(tokens, "json") !== undefined,
    help: findFlagToken(tokens, "help") !== undefined,
    config: findFlagToken(tokens, "mcp-config")?.value,
    session: findFlagToken(tokens, "session")?.value,
  };
}
