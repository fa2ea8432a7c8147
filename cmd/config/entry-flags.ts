import * as v from "valibot";
import type { FieldChange } from "../../lib/config/edit/server-file-editor.ts";
import { ENTRY_FIELDS, type Entry, getTransportKind } from "../../lib/config/file/entry.ts";
import { findProperty } from "../../lib/config/file/server-file.ts";
import { AppError } from "../../lib/util/errors.ts";
import { parseExactJson } from "../../lib/util/json/values.ts";
import { formatSuggestion } from "../../lib/util/text/suggest.ts";
import { splitShellWords } from "../../lib/util/text/words.ts";
import type { CommandContext, ParameterMap, ParsedValues } from "../cli/command.ts";
import { parseTimeoutFlag } from "../cli/parse.ts";
import { readPairs } from "../flags/arguments.ts";
import { parseHeaders } from "../flags/server.ts";

const FIELD_SCHEMAS: Record<string, v.GenericSchema> = ENTRY_FIELDS;
const LOCAL_FIELDS = ["command", "args"];
const REMOTE_FIELDS = ["url", "httpUrl"];

export function isUrl(word: string): boolean {
  return /^[a-z]+:\/\//i.test(word);
}

export function parseEnvChange(pair: string): FieldChange {
  const [, name, value] = /^([^=\s]+)=(.*)$/s.exec(pair) ?? [];
  if (name) return [["env", name], value];
  throw new AppError("usage", "a variable needs a name and a value", "Write it as NAME=value.");
}

/** Parses `field` or `field.key`, as in `env.TOKEN`. */
export function parseFieldPath(key: string): FieldChange[0] {
  const [field = "", ...nestedKey] = key.split(".");
  return [field, nestedKey.join(".") || undefined];
}

/** Sets an entry's `url` or `command`, and removes the fields of the other transport if the transport changes. */
function createRetargetChanges(field: "url" | "command", value: string, current?: Entry): FieldChange[] {
  const wasLocal = current && getTransportKind(current.spec) === "stdio";
  const changesTransport = current && wasLocal !== (field === "command");
  const transportFields = [...(wasLocal ? LOCAL_FIELDS : REMOTE_FIELDS), "transport", "type"];
  const staleFields = changesTransport ? transportFields : [];
  const key = field === "url" && current?.node && findProperty(current.node, "httpurl") ? "httpUrl" : field;
  return [...staleFields.map((each): FieldChange => [[each], undefined]), [[key], value]];
}

export function createTargetChanges([first, ...args]: string[], current?: Entry): FieldChange[] {
  if (first === undefined) return [];
  if (!isUrl(first))
    return [...createRetargetChanges("command", first, current), [["args"], args.length > 0 ? args : undefined]];
  if (args.length === 0) return createRetargetChanges("url", first, current);
  throw new AppError("usage", "a URL takes no arguments", "Send credentials with --header.");
}

/** Converts `text` to the field's type, so that `--set trust=true` and `--set tags=a,b` need no JSON. */
function coerceFieldValue([field, nestedKey]: FieldChange[0], text: string): unknown {
  const schema = Object.hasOwn(FIELD_SCHEMAS, field) ? FIELD_SCHEMAS[field] : undefined;
  if (!schema) {
    const hint = `${formatSuggestion(field, Object.keys(FIELD_SCHEMAS))}List the fields: chatcli config schema servers`;
    throw new AppError("usage", `an entry has no field "${field}"`, hint);
  }
  if (nestedKey !== undefined) return text;
  const scalar = /^(true|false|(0|[1-9]\d*)(\.\d*[1-9])?)$/.test(text) ? parseExactJson(text) : text;
  return [text, scalar, text.split(",").filter(Boolean)].find((value) => v.is(schema, value)) ?? text;
}

/** The parameters of `config add` and `config edit` that set entry fields. */
export const ENTRY_FLAGS = {
  target: { type: "positional", multiple: true, description: "A URL, or after -- a command and its arguments" },
  url: { type: "string", valueHint: "url", description: "The endpoint" },
  command: { type: "string", valueHint: "path", description: "The program" },
  arg: { type: "string", multiple: true, valueHint: "word", description: "One of its arguments; repeatable" },
  stdio: { type: "string", valueHint: "cmd", description: "The program and its arguments, as one word" },
  transport: { type: "string", valueHint: "kind", description: "stdio, http or sse" },
  env: { type: "string", multiple: true, valueHint: "k=v", description: "An environment variable; repeatable" },
  header: { type: "string", multiple: true, valueHint: "h", description: "'Name: ${VAR}'; repeatable" },
  cwd: { type: "string", valueHint: "dir", description: "The working directory" },
  timeout: { type: "string", valueHint: "time", description: "The timeout of a call" },
  description: { type: "string", valueHint: "text", description: "Shown in status" },
  set: { type: "string", multiple: true, valueHint: "k=v", description: "Any field: key=text, or key:=json" },
} as const satisfies ParameterMap;

export function parseHeaderChange(header: string): FieldChange {
  const [[name, value] = []] = Object.entries(parseHeaders([header]));
  return [["headers", name], value];
}

export async function parseEntryFlags(
  flags: ParsedValues<typeof ENTRY_FLAGS>,
  { ui }: CommandContext,
  current?: Entry,
): Promise<FieldChange[]> {
  const { target, url, command, stdio, arg } = flags;
  if ([target[0], url, command, stdio].filter((each) => each !== undefined).length > 1)
    throw new AppError("usage", "the command or URL is given twice", "Give one: a URL, or a command after --.");
  const changes = createTargetChanges(stdio === undefined ? target : splitShellWords(stdio), current);
  if (url !== undefined) changes.push(...createRetargetChanges("url", url, current));
  if (command !== undefined) changes.push(...createRetargetChanges("command", command, current));
  if (arg.length > 0) {
    if (target.length > 1 || stdio) throw new AppError("usage", "the arguments are given twice", "Omit --arg.");
    changes.push([["args"], arg]);
  }
  const transportKey = current?.node && findProperty(current.node, "type") ? "type" : "transport";
  if (flags.transport !== undefined) changes.push([[transportKey], flags.transport]);
  changes.push(...flags.env.map(parseEnvChange), ...flags.header.map(parseHeaderChange));
  for (const field of ["cwd", "description"] as const)
    if (flags[field] !== undefined) changes.push([[field], flags[field]]);
  const timeoutMs = parseTimeoutFlag(flags.timeout);
  if (timeoutMs && timeoutMs % 1000 === 0)
    changes.push([["timeout"], timeoutMs / 1000], [["toolTimeoutMs"], undefined]);
  else if (timeoutMs) changes.push([["timeout"], undefined], [["toolTimeoutMs"], timeoutMs]);
  for (const pair of await readPairs(flags.set, ui)) {
    const path = parseFieldPath(pair.key);
    if (/^name$/i.test(pair.key))
      throw new AppError("usage", "a server's name cannot be set", "Add it under the new name.");
    changes.push([path, "json" in pair ? pair.json : coerceFieldValue(path, pair.text)]);
  }
  return changes;
}
