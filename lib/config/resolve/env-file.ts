import { parseEnv } from "node:util";
import type { Env } from "../../util/process/caller.ts";
import { computeDigest } from "../../util/text/digest.ts";
import type { EnvFileSummary } from "../file/entry.ts";

const MAX_REPORTED_LINE_COUNT = 5;

const LITERAL_DOLLAR = String.raw`\$(?![\w{(])`;
const SINGLE_QUOTED = `'[^']*'`;
const DOUBLE_QUOTED = String.raw`"(?:[^"\\$\x60]|\\[^nr"\\$\x60\n]|${LITERAL_DOLLAR})*"`;
const UNQUOTED = String.raw`(?!~)(?:[^\n#'"\\$\x60]|${LITERAL_DOLLAR})*`;
const ASSIGNMENT = String.raw`(?:export[ \t]+)?[\w.-]+[ \t]*=(?:[ \t]*(?:${SINGLE_QUOTED}|${DOUBLE_QUOTED})[ \t]*|${UNQUOTED})`;
/** A blank line, a comment, or an assignment whose value does not depend on quoting or expansion rules. */
const UNAMBIGUOUS_STATEMENT = new RegExp(String.raw`[ \t]*(?:${ASSIGNMENT})?(?:(?<!\S)#[^\n]*)?\r?(?:\n|$)`, "y");

/** Describes the first lines of `text` to which a shell and dotenv give different values. It never includes a value. */
function findAmbiguousLines(text: string, variables: Env): string[] {
  const descriptions: string[] = [];
  let lineNumber = 0;
  let statementEnd = 0;
  for (const { 0: line, index } of text.matchAll(/[^\n]*\n?/g)) {
    lineNumber++;
    if (index < statementEnd) continue;
    UNAMBIGUOUS_STATEMENT.lastIndex = index;
    if (UNAMBIGUOUS_STATEMENT.test(text)) {
      statementEnd = UNAMBIGUOUS_STATEMENT.lastIndex;
      continue;
    }
    const name = /^\s*(?:export\s+)?(\w+)=/.exec(line)?.[1] ?? "";
    descriptions.push(Object.hasOwn(variables, name) ? `line ${lineNumber} (${name})` : `line ${lineNumber}`);
    if (descriptions.length === MAX_REPORTED_LINE_COUNT) break;
  }
  return descriptions;
}

/** Parses an entry's `envFile` by dotenv's rules. `ambiguousLines` are those that a shell reads differently. */
export function parseEnvFile(text: string): { variables: Env; ambiguousLines: string[] } {
  const variables = parseEnv(text);
  return { variables, ambiguousLines: findAmbiguousLines(text, variables) };
}

/** Whether a variable is a credential whose value can be neither a path, a URL nor shell code. */
function isToken([name, value = ""]: [string, string | undefined]): boolean {
  return /(TOKEN|SECRET|PASSWORD|KEY)$/.test(name) && /^(\w[\w+/=.-]*)?$/.test(value);
}

/** Tokens are omitted, so that rotating one needs no new trust. */
export function summarizeEnvFile(path: string, variables: Env): EnvFileSummary {
  const settings = Object.entries(variables)
    .filter((variable) => !isToken(variable))
    .sort();
  const digest = settings.length > 0 ? computeDigest(JSON.stringify(settings)) : "";
  return { path, names: settings.map(([name]) => name), digest };
}
