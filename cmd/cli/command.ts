import type { ArgDef } from "citty";
import { AppError } from "../../lib/util/errors.ts";
import { type Caller, isScoped } from "../../lib/util/process/caller.ts";
import type { Terminal } from "../ui/terminal.ts";

/** A citty argument. With `multiple`, a flag can be repeated, and a positional takes all remaining words. */
export type Parameter = ArgDef & { multiple?: boolean };
export type ParameterMap = Record<string, Parameter>;

type ParsedValue<P extends Parameter> = P extends { multiple: true }
  ? string[]
  : P extends { type: "boolean" }
    ? boolean
    : P extends { type: "enum"; options: (infer Option)[] }
      ? Option | undefined
      : P extends { type: "positional"; required: true }
        ? string
        : string | undefined;

export type ParsedValues<P extends ParameterMap> = { [Name in keyof P]: ParsedValue<P[Name]> };

/** A command's only access to its process. */
export interface CommandContext {
  caller: Caller;
  ui: Terminal;
  signal: AbortSignal;
  /** Registers `cleanup` to run after the command returns or throws. Cleanups run in reverse order. */
  defer(cleanup: () => unknown): void;
}

export interface Command<P extends ParameterMap = ParameterMap> {
  description: string;
  args: P;
  examples: string[];
  /** Returns the exit code. Undefined means 0. */
  run(values: ParsedValues<P>, context: CommandContext): Promise<number | undefined> | Promise<void>;
}

/** Infers the types of `run`'s values from `args`. */
export function defineCommand<const P extends ParameterMap>(command: Command<P>): Command {
  return command as unknown as Command;
}

/** Throws if the caller is a trigger run, for which `feature` would exceed what its rule grants. */
export function assertNotScoped({ caller }: CommandContext, feature: string): void {
  if (!isScoped(caller)) return;
  const hint = 'It may call the tools in its rule\'s "tools", as they are configured.';
  throw new AppError("refused", `a trigger run may not use ${feature}`, hint);
}
