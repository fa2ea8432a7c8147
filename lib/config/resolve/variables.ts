import { listJsonStrings } from "../../util/json/values.ts";

/** When a bare `$VAR` is expanded: never, always, or only if it is set. */
export type BareVariableMode = "never" | "always" | "if-set";

/** A `${cmd:…}` or `${cmd-once:…}` in a template. */
export interface CommandReference {
  keyword: "cmd" | "cmd-once";
  /** The program and its arguments, with quotes and variables as written. */
  commandLine: string;
}

export interface Expansion {
  text: string;
  /** The names of the variables that had no value. */
  unset: string[];
  /** The variables that were substituted. */
  substitutions: { name: string; value: string }[];
}

// ${input:…} and ${user_config.…} are other tools' prompts. They count as variables, so they are never sent literally.
const NAME_PATTERN = String.raw`[A-Za-z_]\w*(?:\.[\w.]+)?|input:[\w.-]+`;
/** Text with up to two levels of braces in it, as in `${A}` or a Go template. */
export const BRACED_TEXT_PATTERN = String.raw`(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*`;
// An unclosed command matches as an empty one, so it is rejected and never sent literally.
const COMMAND_PATTERN = String.raw`\$\{(cmd|cmd-once):(${BRACED_TEXT_PATTERN}(?=\})|)\}?`;
const REFERENCE = new RegExp(
  String.raw`\$\$\{?|\$\{(?:env:)?(${NAME_PATTERN})(?::-(${BRACED_TEXT_PATTERN}))?\}|\$([A-Za-z_]\w*)|${COMMAND_PATTERN}`,
  "g",
);

/** The environment variable behind a reference. A shell cannot export `input:key`, so that is `input_key`. */
export function toVariableName(reference: string): string {
  return reference.replace(/\W/g, "_");
}

/** Returns a template that expands to `text`. */
export function escapeTemplate(text: string): string {
  return text.replaceAll("${", () => "$${");
}

/**
 * Expands the variables in `template` in one pass: a substituted value is never expanded again.
 * `getCommandOutput` gives the value of a command reference, which otherwise stays as written.
 */
export function expandVariables(
  template: string,
  getVariable: (name: string) => string | undefined,
  bareMode: BareVariableMode,
  getCommandOutput?: (reference: CommandReference) => string,
): Expansion {
  const unset: string[] = [];
  const substitutions: Expansion["substitutions"] = [];

  function expandReference(
    raw: string,
    bracedName: string | undefined,
    defaultValue: string | undefined,
    bareName: string | undefined,
    keyword: CommandReference["keyword"] | undefined,
    commandLine: string,
  ): string {
    if (keyword) return getCommandOutput?.({ keyword, commandLine: commandLine.trim() }) ?? raw;
    const name = bracedName ? toVariableName(bracedName) : bareName;
    if (name === undefined) return raw === "$${" ? "${" : raw;
    if (bareName && bareMode === "never") return raw;
    const value = getVariable(name);
    if (!value && defaultValue !== undefined) return defaultValue.replace(REFERENCE, expandReference);
    if (value === undefined && bareName && bareMode === "if-set") return raw;
    if (value === undefined) unset.push(name);
    else substitutions.push({ name, value });
    return value ?? "";
  }

  return { text: template.replace(REFERENCE, expandReference), unset, substitutions };
}

/** Each distinct `${cmd:…}` and `${cmd-once:…}` in `spec`. */
export function listSecretCommands(spec: object): CommandReference[] {
  const references = new Map<string, CommandReference>();
  const recordCommand = (reference: CommandReference): string => {
    references.set(`${reference.keyword}:${reference.commandLine}`, reference);
    return "";
  };
  for (const template of listJsonStrings(spec)) expandVariables(template, () => undefined, "never", recordCommand);
  return [...references.values()];
}
