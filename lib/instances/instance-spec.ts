// Decides which callers share an instance. These functions are pure, apart from reading an entry's envFile.

import type { Entry } from "../config/file/entry.ts";
import { type ResolvedServer, resolveServer } from "../config/resolve/resolve-server.ts";
import type { InstanceRecord } from "../protocol/status.ts";
import type { Caller, Env } from "../util/process/caller.ts";
import { isIgnoredEnvVar } from "../util/process/ignored-env-vars.ts";

/** The values that must be equal for two callers to share an instance. They include secrets, so only names are shown. */
export interface InstanceKey {
  /** `parts` and `env` serialized, for comparison. */
  text: string;
  /** By the name that warnings show. */
  parts: Record<string, string | number | undefined>;
  env: Env;
}

/** An entry as `owner` would run it. */
export interface InstanceSpec {
  entry: Entry;
  owner: Caller;
  resolved: ResolvedServer;
  key: InstanceKey;
}

const MAX_LISTED_VARIABLES = 4;

/** Returns the variables of `env` that count toward the key, sorted by name. */
function getSignificantEnv(entry: Entry, env: Env): Env {
  // An entry may also name a variable for its own shell to expand, as in `sh -c 'server $TMUX_PANE'`.
  const rawArguments = entry.spec.args?.join(" ") ?? "";
  const significant: Env = {};
  for (const name of Object.keys(env).sort()) {
    if (!isIgnoredEnvVar(name, env) || rawArguments.includes(`$${name}`)) significant[name] = env[name];
  }
  // A nested shell repeats the directories that its profile adds to PATH, which changes no lookup.
  significant.PATH &&= [...new Set(significant.PATH.split(":"))].join(":");
  return significant;
}

function computeInstanceKey(entry: Entry, resolved: ResolvedServer, owner: Caller, isShared: boolean): InstanceKey {
  const createKey = (scope: InstanceKey["parts"], env: Env = {}): InstanceKey => {
    const parts = { server: entry.name, "settings or credentials": resolved.key, ...scope };
    return { text: JSON.stringify([parts, env]), parts, env };
  };
  const { session, umask, confinement } = owner;
  if (isShared) return createKey({ sharing: "shared" });
  if (session !== undefined) return createKey({ session });

  // The directory or environment of any child process, a secret command included, may select the account.
  const childProcesses: { cwd: string; env: Env }[] = [];
  if (resolved.commands) childProcesses.push(resolved.commands.spawnOptions);
  if (resolved.transport === "stdio") childProcesses.push(resolved);
  if (!childProcesses[0]) {
    const { user, network, certificates } = confinement;
    return createKey({ user, network, certificates });
  }
  const directories = childProcesses.map(({ cwd }) => cwd).join("\0");
  const env = getSignificantEnv(entry, childProcesses[0].env);
  return createKey({ "working directory": directories, umask, ...confinement }, env);
}

/** Resolves `entry` for `owner`. Throws if the entry cannot run. */
export function createInstanceSpec(entry: Entry, owner: Caller, isShared = entry.shared): InstanceSpec {
  const resolved = resolveServer(entry, owner);
  return { entry, owner, resolved, key: computeInstanceKey(entry, resolved, owner, isShared) };
}

/** Equal for two entries with the same definition. An entry that only has the same name may be another account. */
export function serializeEntry({ name, directory, spec }: Entry): string {
  return JSON.stringify([name, directory, spec]);
}

/** Undefined for a shared entry, which belongs to no session. */
export function getSessionName({ entry, owner }: InstanceSpec): string | undefined {
  return entry.shared ? undefined : owner.session;
}

/** Whether the instance keeps its first caller's directory, environment and `${cmd:…}` outputs for every caller. */
export function isPinned({ entry, owner }: InstanceSpec): boolean {
  return entry.shared || owner.session !== undefined;
}

type InstanceIds = Pick<InstanceRecord, "id" | "entryId">;

/** Whether the calls for the instance `onDemand` go to `supervised`, which `serve` runs. */
export function isSupersededBy(onDemand: InstanceIds, supervised: InstanceIds, isShared: boolean): boolean {
  return onDemand.id === supervised.id || (isShared && onDemand.entryId === supervised.entryId);
}

function listDifferingKeys(first: object, second: object): string[] {
  const firstValues = new Map(Object.entries(first));
  const secondValues = new Map(Object.entries(second));
  return Object.keys({ ...first, ...second }).filter((name) => firstValues.get(name) !== secondValues.get(name));
}

/** Names the parts and variables in which two keys differ, and never a value. Empty for equal keys. */
export function describeKeyDifference(first: Omit<InstanceKey, "text">, second: Omit<InstanceKey, "text">): string {
  const parts = listDifferingKeys(first.parts, second.parts);
  // Keys of different scopes differ in every part, so only the scope is named.
  const scope = parts.find((name) => name === "session" || name === "sharing");
  if (scope) return scope;
  const variables = listDifferingKeys(first.env, second.env).sort();
  if (variables.length === 0) return parts.join(", ");
  const omittedCount = variables.length - MAX_LISTED_VARIABLES;
  const suffix = omittedCount > 0 ? ` and ${omittedCount} more` : "";
  return [...parts, `environment (${variables.slice(0, MAX_LISTED_VARIABLES).join(", ")}${suffix})`].join(", ");
}
