import { AppError } from "../../util/errors.ts";
import type { Caller, Env } from "../../util/process/caller.ts";
import { splitShellWords } from "../../util/text/words.ts";
import { getUserHome } from "../layers.ts";
import { findCredentials, isNonCredentialName, isSecretStoreCommand } from "../secrets/credentials.ts";
import { type BareVariableMode, type CommandReference, type Expansion, expandVariables } from "./variables.ts";

/** A `${cmd:…}` or `${cmd-once:…}`, ready to run. */
export interface SecretCommand {
  /** Equal for equal references, which run only once. */
  id: string;
  keyword: CommandReference["keyword"];
  argv: string[];
}

/** By command id. */
export type SecretCommandOutputs = ReadonlyMap<string, string>;

interface TemplateExpanderOptions {
  caller: Pick<Caller, "env" | "cwd">;
  /** Variables that take precedence over the environment, and are not secret, such as `workspaceFolder`. */
  builtInVariables?: Record<string, string>;
  /** A command that has no output expands to a placeholder. */
  outputs?: SecretCommandOutputs;
  createUnsetError(variable: string, field: string): AppError;
}

interface ExpandOptions {
  /** By default `never`. */
  bareMode?: BareVariableMode;
  /** The entry's own `env`, which takes precedence over the caller's. */
  entryEnv?: Env;
  /** By default an empty variable counts as unset, since that is how CI passes a missing secret. */
  allowEmpty?: boolean;
}

function splitCommandLine({ keyword, commandLine }: CommandReference): string[] {
  const message = `a \${${keyword}:…} is empty, holds another, or has an unclosed quote or brace`;
  const error = new AppError("config", message, `Write it as \${${keyword}:program args}.`);
  if (/\$\{cmd(-once)?:/.test(commandLine)) throw error;
  try {
    return splitShellWords(commandLine);
  } catch {
    throw error;
  }
}

/** Expands templates for one caller, and collects the commands in them and the values that must be redacted. */
export class TemplateExpander {
  /** Every substituted value. */
  readonly secrets: string[] = [];
  /** The substituted values, or parts of them, that are credentials. */
  readonly credentials: string[] = [];
  /** By command id. */
  readonly commands = new Map<string, SecretCommand>();
  hasPlaceholders = false;
  readonly #options: TemplateExpanderOptions;

  constructor(options: TemplateExpanderOptions) {
    this.#options = options;
  }

  /** Expands `template`, which is the value of `field`. An unset variable becomes empty, and is listed in `unset`. */
  expand(field: string, template: string, { bareMode = "never", entryEnv, allowEmpty }: ExpandOptions = {}): Expansion {
    const { caller, builtInVariables = {} } = this.#options;
    const getVariable = (name: string): string | undefined => {
      const scope = [builtInVariables, entryEnv, caller.env].find((each) => each && Object.hasOwn(each, name));
      return scope?.[name] === "" && !allowEmpty ? undefined : scope?.[name];
    };
    const expansion = expandVariables(template, getVariable, bareMode, (command) => this.#getOutput(field, command));
    for (const { name, value } of expansion.substitutions) {
      if (Object.values(builtInVariables).includes(value)) continue;
      this.secrets.push(value);
      this.credentials.push(...findCredentials(name, value));
    }
    return expansion;
  }

  /** Like `expand`, but throws for an unset variable. */
  expandRequired(field: string, template: string, options?: ExpandOptions): string {
    const { text, unset } = this.expand(field, template, options);
    if (unset[0]) throw this.#options.createUnsetError(unset[0], field);
    return text;
  }

  /** Like `expandRequired`, and also expands a leading `~/`. */
  expandPath(field: string, template: string, options?: ExpandOptions): string {
    const { caller, createUnsetError } = this.#options;
    const startsAtHome = template.startsWith("~/") || (template === "~" && field === "cwd");
    if (!startsAtHome) return this.expandRequired(field, template, options);
    if (!caller.env.HOME) throw createUnsetError("HOME", field);
    return getUserHome(caller) + this.expandRequired(field, template.slice(1), options);
  }

  #getOutput(field: string, reference: CommandReference): string {
    const { keyword, commandLine } = reference;
    const id = `${keyword}:${commandLine}`;
    // Variables are expanded after the split, so that a value is always one argument.
    const argv = splitCommandLine(reference).map((word) => this.expandPath("cmd", word));
    this.commands.set(id, { id, keyword, argv });
    const output = this.#options.outputs?.get(id);
    this.hasPlaceholders ||= output === undefined;
    if (output === undefined) return `cmd-${[...this.commands.keys()].indexOf(id)}`;
    this.secrets.push(output);
    // In a URL, a command supplies either the address or a credential inside it.
    const isIdentifier = field === "url" ? URL.canParse(output) : isNonCredentialName(field);
    const isStoredSecret = isSecretStoreCommand(argv) && !isIdentifier;
    this.credentials.push(...findCredentials(isStoredSecret ? "secret" : field, output));
    return output;
  }
}
