import type { Node } from "jsonc-parser";
import * as v from "valibot";
import { isObject, type JsonObject } from "../../util/json/values.ts";
import { MAX_TIMER_MS } from "../../util/text/duration.ts";
import type { Diagnostic, JsonDocument } from "./document.ts";
import {
  BOOLEAN_FIELD,
  createFieldReader,
  getExactValue,
  OBJECT_FIELD,
  type ParsedFields,
  STRING_FIELD,
  STRING_LIST_FIELD,
  STRING_MAP_FIELD,
  withDescription,
} from "./field-reader.ts";

const PROTOCOLS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] as const;

const SECONDS_MESSAGE = "a number of seconds";
const MILLISECONDS_MESSAGE = `a number from 1 to ${MAX_TIMER_MS}`;

const SECONDS_FIELD = v.pipe(v.number(SECONDS_MESSAGE), v.minValue(0, SECONDS_MESSAGE));
export const MILLISECONDS_FIELD = v.pipe(
  v.number(MILLISECONDS_MESSAGE),
  v.minValue(1, MILLISECONDS_MESSAGE),
  v.maxValue(MAX_TIMER_MS, MILLISECONDS_MESSAGE),
);

const EVENTS_MESSAGE = 'a list of names, or of {"name", "arguments"}';
const EVENT_FIELD = v.union(
  [
    v.string(EVENTS_MESSAGE),
    v.strictObject(
      { name: v.string(EVENTS_MESSAGE), arguments: v.optional(v.custom<JsonObject>(isObject, EVENTS_MESSAGE)) },
      EVENTS_MESSAGE,
    ),
  ],
  EVENTS_MESSAGE,
);

// `auth` and `oauth` are checked key by key, so that each error has its own position.
export const AUTH_FIELDS = {
  type: withDescription(STRING_FIELD, "bearer, basic or header. Empty turns auth off."),
  token: withDescription(STRING_FIELD, "The token, for bearer and header."),
  header: withDescription(STRING_FIELD, "The header's name, for header. X-API-Key by default."),
  username: withDescription(STRING_FIELD, "The user, for basic."),
  password: withDescription(STRING_FIELD, "The password, for basic."),
};

export const OAUTH_FIELDS = {
  clientId: withDescription(STRING_FIELD, "A client that is already registered."),
  clientSecret: withDescription(STRING_FIELD, "That client's secret."),
  clientMetadataUrl: withDescription(STRING_FIELD, "The URL of a client ID metadata document."),
  grant: withDescription(
    v.picklist(["authorization_code", "client_credentials"], '"authorization_code" or "client_credentials"'),
    "client_credentials logs in with no person present.",
  ),
  issuer: withDescription(STRING_FIELD, "The only authorization server to use."),
  scope: withDescription(STRING_FIELD, "Scopes to ask for, separated by spaces."),
  callbackPort: withDescription(v.number("a port number"), "The loopback port that the client's redirect URL names."),
  redirectUrl: withDescription(
    STRING_FIELD,
    "The client's whole redirect URL, on loopback. It wins over callbackPort.",
  ),
};

/** Every key of a server entry, in either format. */
export const ENTRY_FIELDS = {
  name: withDescription(STRING_FIELD, "The server's name, in the array form."),
  transport: withDescription(STRING_FIELD, "stdio, http or sse."),
  type: withDescription(STRING_FIELD, "The same as transport."),
  command: withDescription(STRING_FIELD, "The program to start."),
  args: withDescription(STRING_LIST_FIELD, "Its arguments."),
  env: withDescription(STRING_MAP_FIELD, "Variables set over the inherited environment."),
  envFile: withDescription(STRING_FIELD, "A file of NAME=value lines, read under env."),
  cwd: withDescription(STRING_FIELD, "The working directory."),
  url: withDescription(STRING_FIELD, "The endpoint, used exactly as written."),
  httpUrl: withDescription(STRING_FIELD, "The same as url with the http transport."),
  headers: withDescription(STRING_MAP_FIELD, "Headers sent to the endpoint's origin."),
  auth: withDescription(v.union([OBJECT_FIELD, v.literal("oauth")], "an object"), "Static credentials."),
  bearerTokenEnvVar: withDescription(STRING_FIELD, "The variable that holds a bearer token."),
  oauth: withDescription(v.union([OBJECT_FIELD, BOOLEAN_FIELD], "an object"), "Settings for chatcli login."),
  protocol: withDescription(v.picklist(PROTOCOLS, `one of ${PROTOCOLS.join(", ")}`), "Pins a protocol revision."),
  enabled: withDescription(BOOLEAN_FIELD, "Off by default in the array form, on in the object form."),
  disabled: withDescription(BOOLEAN_FIELD, "Turns the server off."),
  shared: withDescription(BOOLEAN_FIELD, "Calls always use the server that serve runs."),
  timeout: withDescription(SECONDS_FIELD, "Seconds to wait for a response."),
  initTimeout: withDescription(SECONDS_FIELD, "Seconds to wait for the server to start."),
  toolTimeoutMs: withDescription(MILLISECONDS_FIELD, "Milliseconds to wait for a response."),
  startupTimeoutMs: withDescription(MILLISECONDS_FIELD, "Milliseconds to wait for the server to start."),
  enabledTools: withDescription(STRING_LIST_FIELD, "The only tools offered."),
  disabledTools: withDescription(STRING_LIST_FIELD, "Tools that are hidden."),
  autoApprove: withDescription(STRING_LIST_FIELD, "Tools that a model may call without asking."),
  alwaysAllow: withDescription(STRING_LIST_FIELD, "The same as autoApprove."),
  trust: withDescription(BOOLEAN_FIELD, "A model may call every tool without asking."),
  formerNames: withDescription(STRING_LIST_FIELD, "Other server names whose deny and ask rules apply."),
  overrides: withDescription(STRING_LIST_FIELD, "Tools hidden from models while this server is connected."),
  channels: withDescription(STRING_LIST_FIELD, "The only channels recorded."),
  subscribe: withDescription(STRING_LIST_FIELD, "Resource URIs whose updates are recorded."),
  events: withDescription(
    v.array(EVENT_FIELD, EVENTS_MESSAGE),
    "Events that are recorded: each a name, or a name with arguments.",
  ),
  description: withDescription(STRING_FIELD, "Shown in status."),
  category: withDescription(STRING_FIELD, "Shown in status."),
  tags: withDescription(STRING_LIST_FIELD, "Shown in status."),
};

/** Keys whose misspelling is an error, since ignoring it would drop a restriction. */
export const RESTRICTING_KEYS = ["enabled", "disabled", "enabledTools", "disabledTools", "formerNames", "channels"];

/** Other tools' names for entry fields, in lower case. */
export const ENTRY_ALIASES = {
  serverurl: "url",
  baseurl: "url",
  includetools: "enabledTools",
  allowedtools: "enabledTools",
  excludetools: "disabledTools",
  blockedtools: "disabledTools",
} as const;

/** An item of an entry's `events`. */
export interface EventRequest {
  name: string;
  arguments?: Record<string, unknown>;
}

type TransportKind = (typeof TRANSPORT_KINDS)[number];
export type ConfigFormat = "array" | "object";
type EntryFields = ParsedFields<typeof ENTRY_FIELDS>;
type EntryValues = EntryFields["values"];
export type OAuthSettings = ParsedFields<typeof OAUTH_FIELDS>["values"];

/** A timeout, with the name of the setting that it came from. */
export interface Timeout {
  ms: number;
  setting: string;
}

/** An entry's command or endpoint settings, with variables not yet expanded. */
export interface ServerSpec
  extends Pick<
    EntryValues,
    "command" | "args" | "env" | "envFile" | "cwd" | "url" | "headers" | "bearerTokenEnvVar" | "protocol"
  > {
  /** Undefined if the entry declares none, so that it is detected. */
  transport?: TransportKind;
  auth?: ParsedFields<typeof AUTH_FIELDS>["values"];
  oauth?: OAuthSettings;
}

/** The part of an `envFile` that trust is bound to: every variable except tokens. */
export interface EnvFileSummary {
  /** Relative to the project. */
  path: string;
  names: string[];
  /** Empty if there is no such variable. */
  digest: string;
}

/** A server entry, normalized from either format. */
export interface Entry {
  name: string;
  format: ConfigFormat;
  /** The file that defines it, `built-in` or `command line`. */
  source: string;
  spec: ServerSpec;
  enabled: boolean;
  /** The hint for a call to the entry while it is disabled. */
  enableHint: string;
  shared: boolean;
  startTimeout?: Timeout;
  callTimeout?: Timeout;
  /** Absent means no filter; empty hides every tool. */
  enabledTools?: string[];
  disabledTools: string[];
  autoApprove: string[];
  trust: boolean;
  formerNames?: string[];
  overrides: string[];
  channels: string[];
  subscribe: string[];
  events: EventRequest[];
  description?: string;
  category?: string;
  tags: string[];
  diagnostics: Diagnostic[];
  /** The working directory of a project's or plugin's server. By default it is the caller's. */
  directory?: string;
  /** Variables that the entry's source defines, such as `workspaceFolder`. */
  variables?: Record<string, string>;
  /** The plugin that the entry comes from. */
  plugin?: string;
  /** For a project entry: whether its current content lacks a trust grant. */
  untrusted?: boolean;
  /** For a project entry: a digest of its content, which trust is bound to. */
  fingerprint?: string;
  /** For a project entry: the digest of each `envFile` that is trusted, by its path relative to the project. */
  trustedEnvFiles?: Record<string, string>;
  /** For a project entry under review: its `envFile`, if that needs trust. */
  untrustedEnvFile?: EnvFileSummary;
  /** For a project entry: the user's or plugin's entry that it shadows. */
  replaces?: Entry;
  /** The entry's node in its file's syntax tree. */
  node?: Node;
}

const TRANSPORT_KINDS = ["stdio", "http", "sse"] as const;
const REQUIRED_KEYS = { stdio: "command", http: "url", sse: "url" } as const;
export const INVALID_URL_HINT = "Write the whole address, starting with http:// or https://.";

const readAuth = createFieldReader({ fields: AUTH_FIELDS, verbatim: ["token", "username", "password"] });
const readOAuth = createFieldReader({ fields: OAUTH_FIELDS, restricting: ["issuer"] });
export const readEntryFields = createFieldReader({
  fields: ENTRY_FIELDS,
  aliases: ENTRY_ALIASES,
  restricting: RESTRICTING_KEYS,
  verbatim: ["args", "env", "headers"],
});

export function getTransportKind(spec: ServerSpec): TransportKind {
  return spec.transport ?? (spec.command ? "stdio" : "http");
}

/** Ignores case and separators. Returns undefined for an unknown `name`. */
export function parseTransportKind(name: string): TransportKind | undefined {
  const spelling = name.toLowerCase().replace(/[-_ ]/g, "");
  return spelling === "streamablehttp" ? "http" : TRANSPORT_KINDS.find((kind) => kind === spelling);
}

export function parseHttpUrl(address: string): URL | undefined {
  const url = URL.parse(address);
  return url && /^https?:$/.test(url.protocol) ? url : undefined;
}

export function getFirstError(entry: Entry): Diagnostic | undefined {
  return entry.diagnostics.find((diagnostic) => diagnostic.severity === "error");
}

function getEntryTimeout(
  values: EntryValues,
  secondsKey: "timeout" | "initTimeout",
  millisecondsKey: "toolTimeoutMs" | "startupTimeoutMs",
): Timeout | undefined {
  const { [millisecondsKey]: ms, [secondsKey]: seconds } = values;
  if (ms) return { ms, setting: `the entry's "${millisecondsKey}"` };
  return seconds ? { ms: seconds * 1000, setting: `the entry's "${secondsKey}"` } : undefined;
}

function formatEnableHint({ enabled, disabled }: EntryValues, source: string): string {
  if (disabled) return `Remove "disabled" from its entry in ${source}.`;
  return `${enabled === false ? "Set" : "Add"} "enabled": true in its entry in ${source}.`;
}

/** Creates an entry from its field `values`, with the defaults of `format`. */
export function createEntry(
  name: string,
  format: ConfigFormat,
  source: string,
  spec: ServerSpec,
  values: EntryValues = {},
): Entry {
  const { enabledTools, disabledTools = [] } = values;
  const isAllowListExclusive = format === "array" && Boolean(enabledTools?.length);
  return {
    name,
    format,
    source,
    spec,
    enabled: !values.disabled && (values.enabled ?? format === "object"),
    enableHint: formatEnableHint(values, source),
    shared: values.shared ?? false,
    startTimeout: getEntryTimeout(values, "initTimeout", "startupTimeoutMs"),
    callTimeout: getEntryTimeout(values, "timeout", "toolTimeoutMs"),
    enabledTools: format === "object" || isAllowListExclusive ? enabledTools : undefined,
    disabledTools: isAllowListExclusive ? [] : disabledTools,
    autoApprove: [...(values.autoApprove ?? []), ...(values.alwaysAllow ?? [])],
    trust: values.trust ?? false,
    formerNames: values.formerNames,
    overrides: values.overrides ?? [],
    channels: (values.channels ?? []).map((channel) => channel.trim()).filter(Boolean),
    subscribe: values.subscribe ?? [],
    events: (values.events ?? []).map((event) => (typeof event === "string" ? { name: event } : event)),
    description: values.description,
    category: values.category,
    tags: values.tags ?? [],
    diagnostics: [],
  };
}

function readSpec(document: JsonDocument, node: Node, parsed: EntryFields, messagePrefix: string): ServerSpec {
  const { values, nodes } = parsed;
  const addError = (errorNode: Node | undefined, message: string, hint: string): void =>
    document.addError(errorNode ?? node, messagePrefix + message, hint);
  const { command, args, env, envFile, cwd, headers, bearerTokenEnvVar, protocol } = values;
  const transportName = values.transport || values.type || (values.httpUrl && "http");
  const transport = transportName ? parseTransportKind(transportName) : undefined;
  const url = values.httpUrl || values.url;
  const auth = nodes.auth && readAuth(document, nodes.auth, messagePrefix).values;
  const oauth = nodes.oauth && readOAuth(document, nodes.oauth, messagePrefix).values;
  const requiredKeys = transport ? [REQUIRED_KEYS[transport]] : (["command", "url"] as const);

  if (transportName && !transport) {
    const message = `unknown transport ${JSON.stringify(transportName)}`;
    addError(nodes.transport ?? nodes.type, message, "Use stdio, http or sse.");
  } else if (!transport && command && url) {
    addError(node, 'has both "command" and "url"', 'Keep one, or say which with "transport".');
  } else if (!requiredKeys.some((key) => ({ command, url })[key])) {
    const hint = 'Add "command" for a program, or "url" for a remote server.';
    addError(node, `needs "${requiredKeys.join('" or "')}"`, hint);
  } else if (url && transport !== "stdio" && !url.includes("${") && !parseHttpUrl(url)) {
    addError(nodes.httpUrl ?? nodes.url, "has an invalid URL", INVALID_URL_HINT);
  }
  if (auth?.type && !/^(bearer|basic|header)$/i.test(auth.type)) {
    const hint = "Use bearer, basic or header. OAuth needs no auth: run chatcli login.";
    addError(nodes.auth, `unknown auth type ${JSON.stringify(auth.type)}`, hint);
  }
  return { transport, command, args, env, envFile, cwd, url, headers, auth, bearerTokenEnvVar, oauth, protocol };
}

/** Reads one entry. An error disables only this entry. Each diagnostic starts with `messagePrefix`. */
export function readEntry(
  document: JsonDocument,
  node: Node,
  format: ConfigFormat,
  name: string,
  messagePrefix = `server ${JSON.stringify(name)}: `,
): Entry {
  const diagnosticCount = document.diagnostics.length;
  const parsed = readEntryFields(document, node, messagePrefix);
  if (node.type !== "object")
    document.addError(node, `${messagePrefix}must be an object`, 'For example: {"command": "my-server"}');
  const spec = node.type === "object" ? readSpec(document, node, parsed, messagePrefix) : {};
  const { values, nodes } = parsed;
  // Read again, so that a long id among the arguments keeps its digits.
  if (values.events && nodes.events) values.events = getExactValue(document, nodes.events) as EntryValues["events"];
  const entry = createEntry(name, format, document.file, spec, values);
  const pattern = entry.channels.find((channel) => channel !== "*" && channel.includes("*"));
  if (pattern) {
    const message = `${messagePrefix}"channels" takes exact names, so ${JSON.stringify(pattern)} is not a pattern`;
    document.addWarning(nodes.channels ?? node, message, "List each channel, or its messages are dropped.");
  }
  return { ...entry, node, diagnostics: document.diagnostics.slice(diagnosticCount) };
}
