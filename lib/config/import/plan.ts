import { basename } from "node:path";
import { getErrorMessage } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json/values.ts";
import { getSelfCommand } from "../../util/self-command.ts";
import { scanShellWords } from "../../util/text/words.ts";
import { isScriptRunner } from "../edit/script-path.ts";
import { JsonDocument } from "../file/document.ts";
import { type ConfigFormat, type Entry, getFirstError, getTransportKind, readEntry } from "../file/entry.ts";
import { listSecretCommands } from "../resolve/variables.ts";
import { convertEntry } from "./convert-entry.ts";
import type { ExternalEntry, ImportFile } from "./import-file.ts";

/** The outcome of importing one server. */
export interface ImportStep {
  source: ImportFile;
  name: string;
  /** The server's name in the other tool. */
  original: string;
  outcome: "added" | "present" | "skipped";
  /** Whether it is skipped because it cannot be converted. */
  isInvalid?: boolean;
  notes: string[];
  fields: JsonObject;
  /** Absent if `outcome` is `skipped`. */
  entry?: Entry;
}

/** The file that receives the imported entries. */
interface ImportDestination {
  format: ConfigFormat;
  project?: string;
  /** The entries whose names are in use. */
  entries: Entry[];
}

/** Reads converted `fields` as they will be read from the file, and throws their first error. */
function readConvertedEntry(fields: JsonObject, name: string, format: ConfigFormat, source: string): Entry {
  const document = new JsonDocument(source, JSON.stringify(fields));
  const entry = document.root && readEntry(document, document.root, format, name, "");
  const error = entry ? getFirstError(entry) : document.diagnostics[0];
  if (!entry || error) throw new Error(`${error?.message}. ${error?.hint}`);
  return entry;
}

/** Whether an entry runs `chatcli gateway` on this machine. One behind `ssh` or `docker` has other servers. */
function isOwnGateway({ spec: { command = "", args = [] } }: Entry): boolean {
  const isLauncher = isScriptRunner(command) || basename(command) === "env";
  const words = [command, ...args].flatMap((word, index) =>
    isLauncher && /^-\w*c$/.test(args[index - 2] ?? "") ? scanShellWords(`${word} `).words : word,
  );
  const ownProgram = getSelfCommand().at(-1);
  const programIndex = words.findIndex((word) => word === ownProgram || /^chatcli(\.ts|@.*)?$/.test(basename(word)));
  return (programIndex === 0 || (programIndex > 0 && isLauncher)) && words.includes("gateway", programIndex);
}

/** A key that is equal for entries that differ only in spelling, or in `enabled`. */
function getEquivalenceKey(entry: Entry): string {
  const { spec, startTimeout, callTimeout, enabledTools, disabledTools, autoApprove, trust, channels } = entry;
  const normalizedSpec = { ...spec, transport: getTransportKind(spec), args: spec.args ?? [], env: spec.env ?? {} };
  const timeouts = [startTimeout?.ms, callTimeout?.ms];
  return JSON.stringify([normalizedSpec, timeouts, enabledTools, disabledTools, autoApprove, trust, channels]);
}

/** Decides what to add. No entry is overwritten: a different server with a name in use gets a suffix. */
export function planImport(sources: ImportFile[], destination: ImportDestination): ImportStep[] {
  const keysByName = new Map(destination.entries.map((entry) => [entry.name, getEquivalenceKey(entry)]));

  function selectName({ name: originalName, project }: ExternalEntry, source: ImportFile, key: string): string {
    const suffixedName = `${originalName}-${project && !source.project ? basename(project) : source.format.id}`;
    let name = originalName || suffixedName;
    for (let attempt = 1; (keysByName.get(name) ?? key) !== key; attempt++)
      name = attempt === 1 ? suffixedName : `${suffixedName}-${attempt}`;
    return name;
  }

  function planStep(external: ExternalEntry, source: ImportFile): ImportStep {
    const original = external.name;
    const skippedStep = { source, name: original, original, outcome: "skipped", fields: {} } as const;
    try {
      const { fields, notes } = convertEntry(external, source, destination);
      const entry = readConvertedEntry(fields, original, destination.format, source.file);
      if (isOwnGateway(entry)) return { ...skippedStep, notes: ["it is chatcli's own gateway"] };
      const key = getEquivalenceKey(entry);
      const name = selectName(external, source, key);
      const step = { source, name, original, fields, entry: { ...entry, name } };
      if (keysByName.has(name)) return { ...step, outcome: "present", notes: [] };
      keysByName.set(name, key);
      for (const { keyword, commandLine } of listSecretCommands(entry.spec))
        notes.push(`\${${keyword}:${commandLine}} is code that will run when the server is used`);
      if (name !== original) {
        notes.unshift(`renamed, since another server is called "${original}", whose deny and ask rules still apply`);
        fields.formerNames = [...(entry.formerNames ?? []), original];
      }
      return { ...step, outcome: "added", notes };
    } catch (error) {
      return { ...skippedStep, isInvalid: true, notes: [getErrorMessage(error)] };
    }
  }

  return sources.flatMap((source) => source.servers.map((external) => planStep(external, source)));
}
