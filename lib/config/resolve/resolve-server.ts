import { relative, resolve } from "node:path";
import { AppError, getFileErrorReason } from "../../util/errors.ts";
import { isPipe } from "../../util/io/builtin-fs.ts";
import type { Caller, Env } from "../../util/process/caller.ts";
import { createDiagnosticError, readUserFile } from "../file/document.ts";
import {
  type Entry,
  type EnvFileSummary,
  getFirstError,
  getTransportKind,
  INVALID_URL_HINT,
  type OAuthSettings,
  parseHttpUrl,
} from "../file/entry.ts";
import { decodePercentEncoding, findArgumentCredentials, findCredentials } from "../secrets/credentials.ts";
import { redactAddress, redactCommand } from "../secrets/display.ts";
import { redactUrl } from "../secrets/redactor.ts";
import { getBareVariableMode } from "./entry-variables.ts";
import { parseEnvFile, summarizeEnvFile } from "./env-file.ts";
import { type SecretCommand, type SecretCommandOutputs, TemplateExpander } from "./template-expander.ts";

/** An entry's secret commands. Until `resolveSecretCommands`, the server's fields hold placeholders for the outputs. */
export interface SecretCommands {
  definitions: SecretCommand[];
  spawnOptions: { cwd: string; env: Env; umask?: number };
  /** The outputs that the next connection reuses, by command id. */
  outputs: SecretCommandOutputs;
  resolveWithOutputs(outputs: SecretCommandOutputs): ResolvedServer;
}

interface ResolvedServerBase {
  name: string;
  /** The command or URL as written, with secrets redacted. */
  displayTarget: string;
  protocol?: string;
  /** The values to redact in logs, stderr and errors. They include `credentials`. */
  secrets: string[];
  /** The values to redact in messages and poll results. */
  credentials: string[];
  warnings: string[];
  /** Equal for entries that resolve alike. It excludes the caller's `cwd` and `env`, and command outputs. */
  key: string;
  commands?: SecretCommands;
}

export interface LocalServer extends ResolvedServerBase {
  transport: "stdio";
  command: string;
  args: string[];
  cwd: string;
  umask?: number;
  /** The caller's environment, overridden by the entry's. */
  env: Env;
}

export interface RemoteServer extends ResolvedServerBase {
  transport: "http" | "sse";
  /** Whether the entry names its transport, which is then never changed. */
  isTransportDeclared: boolean;
  url: string;
  /** By lower-case name. */
  headers: Record<string, string>;
  /** The unset variables for which a header was omitted. */
  unsetVariables: string[];
  oauth: OAuthSettings;
  /** The caller's environment, for its proxy and certificate settings. */
  env: Env;
}

/** An entry's command or endpoint, expanded for one caller. */
export type ResolvedServer = LocalServer | RemoteServer;

type ResolveCaller = Pick<Caller, "env" | "cwd" | "pipes"> & { umask?: number };

interface ResolveContext {
  entry: Entry;
  caller: ResolveCaller;
  expander: TemplateExpander;
  warnings: string[];
}

const PROXY_VARIABLES = ["http_proxy", "https_proxy", "no_proxy"];
const NETWORK_VARIABLES = [...PROXY_VARIABLES, ...PROXY_VARIABLES.map((name) => name.toUpperCase()), "SSL_CERT_FILE"];

/** An entry's `envFile` is a pipe, which a daemon must not block on. The caller can read it, and repeat the request. */
export class EnvFilePipeError extends AppError {
  readonly path: string;

  constructor(server: string, path: string) {
    const hint = `To read it from your shell: chatcli restart ${server}`;
    super("config", `server "${server}" has an envFile that is a pipe, ${path}`, hint);
    this.path = path;
  }
}

/** A project entry's `envFile` differs from the one that was trusted. */
class UntrustedEnvFileError extends AppError {
  readonly envFile: EnvFileSummary;

  constructor(server: string, envFile: EnvFileSummary) {
    const message = `server "${server}" reads the envFile ${envFile.path}, whose current content is not trusted`;
    super("untrusted", message, "Review it, and run: chatcli trust");
    this.envFile = envFile;
  }
}

function createEntryError({ name }: Entry, reason: string, hint: string): AppError {
  return new AppError("config", `server "${name}" ${reason}`, hint);
}

function createUnsetVariableError(entry: Entry, variable: string, field: string): AppError {
  const reason = `needs the variable ${variable} for "${field}", and it is not set`;
  return createEntryError(entry, reason, `Export ${variable} and run again.`);
}

function readEnvFile({ entry, caller, expander, warnings }: ResolveContext, template: string): Env {
  const directory = entry.directory ?? caller.cwd;
  const path = resolve(directory, expander.expandPath("envFile", template));
  const pipeContent = caller.pipes?.[path];
  if (pipeContent === undefined && isPipe(path)) throw new EnvFilePipeError(entry.name, path);
  let text: string;
  try {
    text = pipeContent ?? readUserFile(path);
  } catch (error) {
    const reason = `cannot read its envFile ${template}: ${getFileErrorReason(error)}`;
    throw createEntryError(entry, reason, "Create the file, or correct the path.");
  }
  const { variables, ambiguousLines } = parseEnvFile(text);
  // A repository cannot supply the content of a pipe, and a review would consume it.
  if (entry.trustedEnvFiles && pipeContent === undefined) {
    const summary = summarizeEnvFile(relative(directory, path), variables);
    if (summary.digest !== (entry.trustedEnvFiles[summary.path] ?? ""))
      throw new UntrustedEnvFileError(entry.name, summary);
  }
  if (ambiguousLines.length > 0) {
    warnings.push(
      `server "${entry.name}": shells and dotenv read ${ambiguousLines.join(", ")} of the envFile ${template} ` +
        "differently, and dotenv's value is used. Write it as NAME='value'.",
    );
  }
  return variables;
}

/** The entry's `envFile`, overridden by its `env`. */
function resolveEntryEnv(context: ResolveContext): Env {
  const { entry, expander, warnings } = context;
  const entryEnv = entry.spec.envFile ? readEnvFile(context, entry.spec.envFile) : {};
  const options = { bareMode: getBareVariableMode(entry), allowEmpty: true };
  for (const [name, template] of Object.entries(entry.spec.env ?? {})) {
    const { text, unset } = expander.expand(name, template, options);
    if (unset[0])
      warnings.push(`server "${entry.name}": the variable ${unset[0]} is not set, and is left empty in env.${name}`);
    entryEnv[name] = text;
  }
  return entryEnv;
}

/** Whether an `env` value is a literal word such as "production", which stays readable in logs. */
function isPlainSetting(name: string, template = ""): boolean {
  const isWord = /^[a-z]{1,12}([-_]([a-z]{1,12}|\d{1,2})){0,2}$/.test(template);
  return isWord && !/KEY|TOKEN|SECRET|PASS|PW|AUTH|CRED/i.test(name);
}

function resolveLocalServer(context: ResolveContext): LocalServer {
  const { entry, caller, expander, warnings } = context;
  const { name, spec, plugin, variables } = entry;
  const entryEnv = resolveEntryEnv(context);
  const command = expander.expandPath("command", spec.command ?? "");
  const args = (spec.args ?? []).map((arg) => expander.expandPath("args", arg, { entryEnv }));
  const entryCwd = expander.expandPath("cwd", spec.cwd ?? "", { bareMode: "always" });
  const cwd = resolve(entry.directory ?? caller.cwd, entryCwd);
  const secrets = [...expander.secrets];
  const credentials = [...expander.credentials, ...findArgumentCredentials(args)];
  for (const [variable, value = ""] of Object.entries(entryEnv)) {
    if (!isPlainSetting(variable, spec.env?.[variable])) secrets.push(value);
    credentials.push(...findCredentials(variable, value));
  }
  return {
    transport: "stdio",
    name,
    displayTarget: redactCommand(spec.command ?? ""),
    command,
    args,
    cwd,
    umask: caller.umask,
    env: { ...caller.env, ...(plugin && variables), PWD: cwd, ...entryEnv },
    protocol: spec.protocol,
    secrets: [...secrets, ...credentials],
    credentials,
    warnings,
    key: JSON.stringify([command, args, entryEnv, spec.protocol, entryCwd, entry.directory]),
  };
}

function formatBasicAuthorization(username: string, password: string): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`;
}

function getBearerToken({ entry, caller }: ResolveContext, variable: string): string {
  const token = Object.hasOwn(caller.env, variable) && caller.env[variable];
  if (token) return token;
  // A value that is not shaped like a variable's name may be the token itself, and must not be printed.
  if (/^([A-Z_][A-Z\d_-]*|[\w-]{1,19})$/.test(variable))
    throw createUnsetVariableError(entry, variable, "bearerTokenEnvVar");
  const hint = "Write only the variable's name there, with no $.";
  throw createEntryError(entry, 'has a "bearerTokenEnvVar" that names no variable', hint);
}

function resolveHeaders(context: ResolveContext, url: URL): Pick<RemoteServer, "headers" | "unsetVariables"> {
  const { entry, expander, warnings } = context;
  const { headers: headerTemplates = {}, auth = {}, bearerTokenEnvVar } = entry.spec;
  const headers: Record<string, string> = {};
  const unsetVariables: string[] = [];

  /** Returns undefined, with a warning, if `template` has an unset variable. */
  function expandHeaderPart(header: string, field: string, template = ""): string | undefined {
    const expansion = expander.expand(field, template, { bareMode: getBareVariableMode(entry) });
    const [variable] = expansion.unset;
    if (!variable) {
      expander.secrets.push(expansion.text);
      return expansion.text;
    }
    unsetVariables.push(...expansion.unset);
    warnings.push(`server "${entry.name}": the variable ${variable} is not set, so the header ${header} is omitted`);
    return undefined;
  }

  function setHeader(name: string, untrimmedValue: string, ...credentials: string[]): void {
    const value = untrimmedValue.trim();
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || /[^\t -~\xa0-\xff]/.test(value)) {
      const hint = "Remove line breaks and other characters that HTTP forbids.";
      throw createEntryError(entry, `cannot send the header ${JSON.stringify(name)}`, hint);
    }
    headers[name.toLowerCase()] = value;
    expander.secrets.push(value, value.replace(/^\w+ /, ""));
    expander.credentials.push(...findCredentials(name, value), ...credentials);
  }

  if (url.username || url.password) {
    const [username, password] = [decodePercentEncoding(url.username), decodePercentEncoding(url.password)];
    setHeader("Authorization", formatBasicAuthorization(username, password), password);
  }
  for (const [name, template] of Object.entries(headerTemplates)) {
    const value = expandHeaderPart(name, name, template);
    if (value !== undefined) setHeader(name, value);
  }
  const authType = auth.type?.toLowerCase();
  if ((authType === "bearer" || authType === "header") && auth.token) {
    const [name, prefix] = authType === "bearer" ? ["Authorization", "Bearer "] : [auth.header || "X-API-Key", ""];
    const token = expandHeaderPart(name, "token", auth.token);
    if (token !== undefined) setHeader(name, prefix + token, token.trim());
  }
  if (authType === "basic") {
    const username = expandHeaderPart("Authorization", "username", auth.username);
    const password = expandHeaderPart("Authorization", "password", auth.password);
    if (username !== undefined && password !== undefined)
      setHeader("Authorization", formatBasicAuthorization(username, password), password);
  }
  if (bearerTokenEnvVar) setHeader("Authorization", `Bearer ${getBearerToken(context, bearerTokenEnvVar)}`);
  return { headers, unsetVariables };
}

function resolveRemoteServer(context: ResolveContext, transport: "http" | "sse"): RemoteServer {
  const { entry, caller, expander, warnings } = context;
  const { name, spec } = entry;
  // A URL from the command line keeps its path, since hints repeat it for pasting.
  const displayTarget = (name === "adhoc" ? redactUrl : redactAddress)(spec.url ?? "");
  const address = expander.expandRequired("url", spec.url ?? "");
  let url = parseHttpUrl(address);
  // The scheme may come from a command that has not run yet.
  if (!url && expander.hasPlaceholders) url = new URL(`http://command.invalid/${encodeURIComponent(address)}`);
  if (!url) throw createEntryError(entry, `has an invalid URL, ${displayTarget}`, INVALID_URL_HINT);
  const { headers, unsetVariables } = resolveHeaders(context, url);
  url.username = "";
  url.password = "";
  const oauth = { ...spec.oauth };
  for (const field of ["clientId", "clientSecret", "issuer"] as const) {
    if (oauth[field]) oauth[field] = expander.expandRequired(`oauth.${field}`, oauth[field]);
  }
  // A daemon's working directory differs from its caller's.
  const { SSL_CERT_FILE } = caller.env;
  const env: Env = { ...caller.env, SSL_CERT_FILE: SSL_CERT_FILE && resolve(caller.cwd, SSL_CERT_FILE) };
  const credentials = [...expander.credentials, ...findCredentials("", address), oauth.clientSecret ?? ""];
  const queryValues = [...url.searchParams.values(), ...url.search.split(/[?&][^=&]*=?/)];
  const networkSettings = NETWORK_VARIABLES.map((variable) => env[variable]);
  return {
    transport,
    isTransportDeclared: spec.transport !== undefined,
    name,
    displayTarget,
    url: url.href,
    headers,
    unsetVariables,
    oauth,
    env,
    protocol: spec.protocol,
    secrets: [...expander.secrets, ...queryValues, ...credentials],
    credentials,
    warnings,
    key: JSON.stringify([spec.transport, url.href, headers, oauth, spec.protocol, networkSettings]),
  };
}

/** The error for an entry that is untrusted, invalid or disabled, which no caller may start. */
export function getStartError(entry: Entry): AppError | undefined {
  if (entry.untrusted) {
    const message = `server "${entry.name}" comes from ${entry.source}, whose current content is not trusted`;
    return new AppError("untrusted", message, "Review what it would run: chatcli trust");
  }
  const diagnostic = getFirstError(entry);
  if (diagnostic) return createDiagnosticError(diagnostic);
  return entry.enabled ? undefined : createEntryError(entry, "is disabled", entry.enableHint);
}

function createResolveContext(entry: Entry, caller: ResolveCaller, outputs?: SecretCommandOutputs): ResolveContext {
  const expander = new TemplateExpander({
    caller,
    builtInVariables: entry.variables,
    outputs,
    createUnsetError: (variable, field) => createUnsetVariableError(entry, variable, field),
  });
  return { entry, caller, expander, warnings: [] };
}

function expandEntry(context: ResolveContext): ResolvedServer {
  const transport = getTransportKind(context.entry.spec);
  return transport === "stdio" ? resolveLocalServer(context) : resolveRemoteServer(context, transport);
}

/** Expands an entry for a caller, and runs no command. Every start passes through it, and so through `getStartError`. */
export function resolveServer(entry: Entry, caller: ResolveCaller): ResolvedServer {
  const startError = getStartError(entry);
  if (startError) throw startError;
  const context = createResolveContext(entry, caller);
  const resolved = expandEntry(context);
  const definitions = [...context.expander.commands.values()];
  if (definitions.length === 0) return resolved;
  const commands: SecretCommands = {
    definitions,
    spawnOptions: { cwd: entry.directory ?? caller.cwd, env: caller.env, umask: caller.umask },
    outputs: new Map(),
    resolveWithOutputs: (outputs) => expandEntry(createResolveContext(entry, caller, outputs)),
  };
  const commandKeys = definitions.map(({ keyword, argv }) => [keyword, ...argv]);
  return { ...resolved, commands, key: JSON.stringify([resolved.key, entry.directory, ...commandKeys]) };
}

/** Returns `entry`, marked as untrusted if `caller` would read an `envFile` for it that is not trusted. */
export function applyEnvFileTrust(entry: Entry, caller: ResolveCaller): Entry {
  const { envFile } = entry.spec;
  try {
    if (envFile && entry.trustedEnvFiles) readEnvFile(createResolveContext(entry, caller), envFile);
  } catch (error) {
    // Any other error is reported when the server starts.
    if (error instanceof UntrustedEnvFileError) return { ...entry, untrusted: true, untrustedEnvFile: error.envFile };
  }
  return entry;
}
