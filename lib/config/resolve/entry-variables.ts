import { listJsonStrings } from "../../util/json/values.ts";
import type { Env } from "../../util/process/caller.ts";
import type { Entry } from "../file/entry.ts";
import { type BareVariableMode, expandVariables } from "./variables.ts";

/** The mode of the entry's format for a bare `$VAR` in `env`, `headers` and `auth`. */
export function getBareVariableMode({ format }: Entry): BareVariableMode {
  return format === "array" ? "always" : "if-set";
}

/** The environment variables that an entry references. */
export function listReferencedVariables({ spec, variables = {} }: Entry): string[] {
  const names = new Set(listJsonStrings(spec.bearerTokenEnvVar));
  const recordName = (name: string): undefined => void names.add(name);
  for (const template of listJsonStrings(spec)) expandVariables(template, recordName, "never");
  for (const template of listJsonStrings([spec.env, spec.headers, spec.auth, spec.cwd]))
    expandVariables(template, recordName, "always");
  return [...names].filter((name) => /^[A-Za-z_]\w*$/.test(name) && !Object.hasOwn(variables, name));
}

/** The unset variables that leave an `env` value empty or omit a header, but do not prevent the start. */
export function listMissingVariables(entry: Entry, env: Env): string[] {
  const { spec, variables } = entry;
  const getVariable = (name: string): string | undefined => variables?.[name] || env[name] || undefined;
  const names = listJsonStrings([spec.env, spec.headers, spec.auth]).flatMap(
    (template) => expandVariables(template, getVariable, getBareVariableMode(entry)).unset,
  );
  return [...new Set(names)];
}
