import { ADD_SERVER_HINT, AppError } from "../../util/errors.ts";
import type { Caller } from "../../util/process/caller.ts";
import { getSelfCommand } from "../../util/self-command.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";
import type { Config } from "../config.ts";
import { createEntry, type Entry, getTransportKind } from "../file/entry.ts";
import { escapeTemplate, expandVariables, listSecretCommands } from "./variables.ts";

type UrlTarget = { url: string; headers: Record<string, string> };

/** A server as the command line names it: by name, by URL, or by the command that starts it. */
export type Target = string | UrlTarget | { command: string; args: string[] };

const [demoCommand, ...demoArgs] = getSelfCommand("__demo").map(escapeTemplate);

/** The built-in server. It depends on nothing in the caller's environment, so it is always shared. */
export const DEMO_ENTRY: Entry = createEntry(
  "demo",
  "object",
  "built-in",
  { command: demoCommand, args: demoArgs, cwd: "/" },
  { shared: true, description: "The built-in demo server" },
);

function findEntryByUrl(url: string, config: Config, caller: Caller): Entry | undefined {
  const normalizeUrl = (template: string): string | undefined =>
    URL.parse(expandVariables(template, (name) => caller.env[name], "never").text)?.href;
  const href = normalizeUrl(url);
  const matches = [...config.entries.values()].filter(
    ({ spec }) => href && getTransportKind(spec) !== "stdio" && normalizeUrl(spec.url ?? "") === href,
  );
  if (matches.length < 2) return matches[0];
  const message = `several entries have this URL: ${matches.map((entry) => entry.name).join(", ")}`;
  throw new AppError("usage", message, "Name the one you mean, since their accounts may differ.");
}

/** The configured entry with the target's URL, with the target's headers added, or else an ad hoc entry. */
function resolveUrlTarget(target: UrlTarget, config: Config, caller: Caller): Entry {
  const entry = findEntryByUrl(target.url, config, caller);
  if (!entry) {
    if (listSecretCommands([target.url]).length === 0) return createEntry("adhoc", "object", "command line", target);
    // A script may pass on a URL from its input, which must not run a program.
    const message = "a URL on the command line cannot hold ${cmd:…} or ${cmd-once:…}";
    throw new AppError("usage", message, "Use it in --header, or in an entry.");
  }
  const headerNames = Object.keys(target.headers);
  if (headerNames.length === 0) return entry;
  const spec = { ...entry.spec, headers: { ...entry.spec.headers, ...target.headers } };
  // The entry's credentials would override an Authorization header from the command line.
  if (headerNames.some((name) => /^authorization$/i.test(name))) {
    delete spec.auth;
    delete spec.bearerTokenEnvVar;
  }
  return { ...entry, source: "command line", shared: false, spec };
}

/** The entry that `target` denotes for `caller`. Throws `unknown-server` for a name that has none. */
export function findEntry(target: Target, config: Config, caller: Caller): Entry {
  if (typeof target === "object" && "command" in target) return createEntry("adhoc", "object", "command line", target);
  if (config.serverFileError) throw config.serverFileError;
  if (typeof target === "object") return resolveUrlTarget(target, config, caller);
  const entry = config.entries.get(target);
  if (entry) return entry;
  if (target === DEMO_ENTRY.name) return DEMO_ENTRY;
  const suggestion = formatSuggestion(target, [...config.entries.keys(), DEMO_ENTRY.name]);
  const hint = config.entries.size > 0 ? "List the servers: chatcli config list" : ADD_SERVER_HINT;
  throw new AppError("unknown-server", `unknown server "${target}"`, suggestion + hint);
}
