import { type Entry, getFirstError, getTransportKind } from "../../lib/config/file/entry.ts";
import { listSecretCommands } from "../../lib/config/resolve/variables.ts";
import { redactAddress, redactCommand } from "../../lib/config/secrets/display.ts";
import { escapeControls } from "../../lib/util/text/display.ts";

/** Quotes `text` if its boundaries would otherwise be ambiguous. */
function quoteIfAmbiguous(text: string): string {
  return /^[^\s"'\\]+$/.test(text) ? text : JSON.stringify(text);
}

/** The command or URL, with possible secrets redacted. */
export function formatEntryTarget({ spec }: Entry): string {
  return getTransportKind(spec) === "stdio" ? redactCommand(spec.command ?? "") : redactAddress(spec.url ?? "");
}

export function formatEntryCommand({ spec: { command, args = [] } }: Entry): string {
  return command === undefined ? "" : [command, ...args].map(quoteIfAmbiguous).join(" ");
}

function listPairRows(label: string, values: object | undefined, separator: string): [string, string][] {
  return Object.entries(values ?? {}).map(([key, value]) => [label, `${quoteIfAmbiguous(key)}${separator}${value}`]);
}

/** Renders everything that an entry would run, send and approve, unexpanded and untruncated, for a trust prompt. */
export function renderEntryReview(entry: Entry, formatPath: (file: string) => string): string[] {
  const { name, spec, replaces } = entry;
  // Only names are shown, since the values may be secret.
  const envFileNames = entry.untrustedEnvFile?.names.join(", ");
  const rows: [string, string | false | undefined][] = [
    ["command", formatEntryCommand(entry)],
    ["cwd", spec.cwd],
    ...listPairRows("env", spec.env, "="),
    ["env file", envFileNames ? `${spec.envFile}, which sets ${envFileNames}` : spec.envFile],
    ["url", spec.url],
    ...listPairRows("header", spec.headers, ": "),
    ...listPairRows("auth", spec.auth, ": "),
    ["token from", spec.bearerTokenEnvVar && `the variable ${spec.bearerTokenEnvVar}`],
    ...listPairRows("oauth", spec.oauth, ": "),
    ...listSecretCommands(spec).map(({ commandLine }): [string, string] => ["also runs", commandLine]),
    [
      "approves",
      entry.trust ? "every tool, without asking (trust)" : entry.autoApprove.map(quoteIfAmbiguous).join(" "),
    ],
    ["overrides", entry.overrides.map(quoteIfAmbiguous).join(" ")],
    ["replaces", replaces && `your "${name}" (${formatEntryTarget(replaces)}) in ${formatPath(replaces.source)}`],
    ["error", getFirstError(entry)?.message],
  ];
  return [
    `${quoteIfAmbiguous(name)} (${getTransportKind(spec)}${entry.enabled ? "" : ", disabled"}) in ${formatPath(entry.source)}`,
    ...rows.flatMap(([label, text]) => (text ? [`  ${label.padEnd(12)}${text}`] : [])),
    "",
  ].map(escapeControls);
}
