// Decides which values are credentials, from their name or their shape.
import { basename } from "node:path";
import { isObject, type JsonObject, toText } from "../../util/json/values.ts";
import { createCredentialRedactor, REDACTED } from "./redactor.ts";

// The next four patterns match a name in snake case.
const CREDENTIAL_NAME =
  /(password|passwd|passphrase|secret|token|credential|cookie|(api|access|app|auth|private|secret)key)s?(_|$)|(^|_)(keys?|pass|pw|pat|creds)(_|$)|(^|_)(jwt|auth|authorization|bearer|sig|signature|session)$|_pwd$/;
/** A name that describes an identifier, a location or a setting, such as `token_file` or `project_key`. */
const NON_CREDENTIAL_NAME =
  /(^|_)(ids?|uuid|name|user(name)?|email|account|tenant|namespace|project|bucket|region|host|domain|path|file|dir|directory|folder|root|ur[il]|endpoint|type|method|mode|provider|vault|store|scopes?|audience|issuer|prefix|version|sha|commit|timeout|ttl|limit|enabled)$|(^|_)(project|issue|space|team|sort|partition|primary|routing|cache|idempotency|public)_keys?$|^(max|min|no)_/;
/** A credential's name that would otherwise match `NON_CREDENTIAL_NAME`. */
const QUALIFIED_CREDENTIAL_NAME = /pass(word|wd)?_(root|user)$|secret_id$/;
const WEBHOOK_NAME = /hook/;

/** Tokens with a vendor's prefix, JWTs and PEM private keys, anywhere in a text. */
const KNOWN_TOKEN =
  /(?<![\w-])(?:(?:sk-|[sr]k_(?:live|test)_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|xapp-|whsec_|lin_api_|sntry[su]_|ntn_|npm_|hf_)(?=[\w-]{0,64}[A-Z\d])[\w+/=-]{10,}|(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]*)|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*/g;
const AUTHORIZATION_VALUE = /\b(?:Bearer|Basic) +(?=[\w.~+/=-]{0,64}[\d_=-])([\w.~+/=-]{6,})/g;
/** `user:password@host`, in a URL or in a DSN such as `user:password@tcp(db)/app`. */
const ADDRESS_PASSWORD = /(?:^(?!npm:|jsr:|mailto:)|:\/\/)[^\s:/@]{0,256}:(?!\/\/|\d+\/)([^\s"]{1,256})@(?!sha256:)/g;
const HTTP_URL = /\bhttps?:\/\/[^\s"'<>]+/g;
const WEBHOOK_URL = /^https?:\/\/hooks?\.|\/(web)?hooks?\w{0,2}\/./i;
/** The name in `name=value`, `name: value`, `"name": "value"` or `--name value`. */
const ASSIGNMENT_NAME = /(?<![\w-])([\w-]{2,64}(?=["']?[=:])|--[\w-]{2,64})(?:["']?(?:=|: ?(?!\/\/))| (?!-))/g;
const ASSIGNMENT_VALUE = /"([^"]*)|'([^']*)|((?:(?:Bearer|Basic|Token) +)?[^\s;&"']*)/iy;
const SECRET_STORE_PROGRAM = /(^|\/)(op|gopass|bws?|rbw|lpass|vault|security|keyring|keepassxc-cli|sops|gpg|age)$/;
const FILE_PATH = /^(~|\.{1,2})?(\/[\w.@ -]+)+\/?$/;

function toSnakeCase(name: string): string {
  return name
    .replace(/([a-z\d])([A-Z])/g, "$1_$2")
    .replace(/[^a-z\d]+/gi, "_")
    .replace(/^_|_$|_?\d{1,2}$/g, "")
    .toLowerCase();
}

/** Whether `name` describes an identifier, a location or a setting. */
export function isNonCredentialName(name: string): boolean {
  const snakeCaseName = toSnakeCase(name);
  return NON_CREDENTIAL_NAME.test(snakeCaseName) && !QUALIFIED_CREDENTIAL_NAME.test(snakeCaseName);
}

function isCredentialName(name: string): boolean {
  return CREDENTIAL_NAME.test(toSnakeCase(name)) && !isNonCredentialName(name);
}

/** Whether a command reads from a password manager, or names a credential, as `gh auth token` does. */
export function isSecretStoreCommand([program = "", ...args]: string[]): boolean {
  return (
    SECRET_STORE_PROGRAM.test(program) || CREDENTIAL_NAME.test(toSnakeCase([basename(program), ...args].join(" ")))
  );
}

/** Whether `value` is a generated key: its digits and letter cases alternate too often for words or a version. */
function isRandomToken(value: string): boolean {
  if (!/^[\w+/=.-]{20,512}$/.test(value) || !/[a-z\d]{16}/i.test(value)) return false;
  const transitionCount = value.match(/[a-zA-Z](?=\d)|\d(?=[a-zA-Z])|[a-z](?=[A-Z])/g)?.length ?? 0;
  return transitionCount >= value.length / 4;
}

function isCredential(name: string, value: string): boolean {
  // `SSH_KEY` and `GOOGLE_APPLICATION_CREDENTIALS` hold a path, but a base64 key may also start with a slash.
  const isPath = value.length < 4096 && FILE_PATH.test(value) && !/pass|pw/i.test(name);
  if (isCredentialName(name)) return !isPath || isRandomToken(value);
  return !isPath && !isNonCredentialName(name) && isRandomToken(value);
}

/** Like `decodeURIComponent`, but keeps an invalid sequence as it is. */
export function decodePercentEncoding(text: string): string {
  return new URLSearchParams(`value=${text.replace(/[+&]/g, encodeURIComponent)}`).get("value") ?? text;
}

function findUrlCredentials(name: string, address: string): string[] {
  const url = URL.parse(address);
  if (!url) return [];
  const { username, pathname, searchParams } = url;
  const segments = pathname.split("/");
  const isWebhook = pathname !== "/" && (WEBHOOK_NAME.test(toSnakeCase(name)) || WEBHOOK_URL.test(address));
  return [
    ...(isWebhook ? [address] : []),
    ...[username, ...segments].filter(isRandomToken),
    ...[...searchParams].filter(([key, value]) => isCredential(key, value)).map(([, value]) => value),
  ];
}

function findAssignedCredentials(text: string): string[] {
  const credentials: string[] = [];
  let scannedOffset = 0;
  for (const { 0: prefix, 1: key = "", index } of text.matchAll(ASSIGNMENT_NAME)) {
    // `Pwd` is a password in an ODBC connection string, and `PWD` a directory in the environment.
    const name = key.replace(/^[Pp]wd$/, "password");
    if (index < scannedOffset || !isCredentialName(name)) continue;
    ASSIGNMENT_VALUE.lastIndex = index + prefix.length;
    const [, doubleQuoted, singleQuoted, unquoted] = ASSIGNMENT_VALUE.exec(text) ?? [];
    scannedOffset = ASSIGNMENT_VALUE.lastIndex;
    const value = doubleQuoted ?? singleQuoted ?? unquoted ?? "";
    if (isCredential(name, value)) credentials.push(...splitCredential("", value));
  }
  return credentials;
}

/** The values in a `Cookie` header, except those of cookies such as `region` that name a setting. */
export function findCookieCredentials(header: string): string[] {
  return header.split(/;\s*/).flatMap((pair) => {
    const [, name = "", value = ""] = /^(?:([^=]*)=)?(.*)$/s.exec(pair) ?? [];
    return isNonCredentialName(name) && !/sess/i.test(name) && !isRandomToken(value) ? [] : value;
  });
}

/** A credential, and the parts of it that a server may print alone. */
function splitCredential(name: string, value: string): string[] {
  const cookieValues = /cookie/i.test(name) ? findCookieCredentials(value) : [];
  return [value, value.replace(/^(Bearer|Basic|Token|Bot|ApiKey) +/i, ""), ...cookieValues];
}

/** The credentials in a value called `name`: all of it, or parts such as the password in a URL. */
export function findCredentials(name: string, value: string): string[] {
  // An unescaped `@` may belong to the password, or to the rest of the address.
  const passwords = [...value.matchAll(ADDRESS_PASSWORD)].flatMap(([, text = ""]) => [text, text.replace(/@.*/, "")]);
  return [
    ...(isCredential(name, value) ? splitCredential(name, value) : []),
    ...(value.match(KNOWN_TOKEN) ?? []),
    ...Array.from(value.matchAll(AUTHORIZATION_VALUE), ([, token = ""]) => token),
    ...passwords,
    ...passwords.map(decodePercentEncoding),
    ...(value.match(HTTP_URL) ?? []).flatMap((address) => findUrlCredentials(name, address)),
    ...findAssignedCredentials(value),
  ];
}

/** The flag, such as `--api-key`, whose value is the word at `index` of `words`. Empty if there is none. */
function getFlagName(words: unknown[], index: number): string {
  const [previous, word] = [words[index - 1], words[index]];
  const isFlag = typeof word === "string" && word.startsWith("--");
  return !isFlag && typeof previous === "string" && /^-[\w-]+$/.test(previous) ? previous : "";
}

/** The credentials in a program's arguments. The flag before an argument is its name. */
export function findArgumentCredentials(args: string[]): string[] {
  return args.flatMap((arg, index) => {
    const [, inlineName, inlineValue = ""] = /^([\w-]+)(?:=|: )(.*)$/s.exec(arg) ?? [];
    if (inlineName) return [...findCredentials(inlineName, inlineValue), ...findAssignedCredentials(arg)];
    return findCredentials(getFlagName(args, index), arg);
  });
}

/** Above this count of credentials in one argument, all of it is redacted, which keeps the cost linear. */
const MAX_CREDENTIALS_PER_ARGUMENT = 64;

/** Copies a tool call's arguments with credentials redacted: those found by name or shape, and `knownCredentials`. */
export function redactToolArguments(args: JsonObject, knownCredentials: readonly string[] = []): JsonObject {
  const redactKnown = createCredentialRedactor(knownCredentials);

  function redactString(name: string, text: string): string {
    const credentials = [...new Set(findCredentials(name, text))];
    if (credentials.length > MAX_CREDENTIALS_PER_ARGUMENT) return REDACTED;
    return createCredentialRedactor(credentials)(redactKnown(text));
  }

  function redactObject(object: JsonObject): JsonObject {
    // A form field or a header may be written as {"name": "Password", "value": …}.
    const label = [object.name, object.key].find((value) => typeof value === "string");
    const entries = Object.entries(object).map(([key, value]) => {
      // A tool's `key` usually selects a record, so only its shape counts.
      const name = key === "key" ? "" : key;
      return [redactKnown(key), redactValue(key === "value" ? (label ?? name) : name, value)];
    });
    return Object.fromEntries(entries);
  }

  function redactValue(name: string, value: unknown): unknown {
    if (value === null || typeof value === "boolean") return value;
    if (isCredentialName(name)) return REDACTED;
    if (Array.isArray(value)) return value.map((item, index) => redactValue(getFlagName(value, index) || name, item));
    if (isObject(value)) return redactObject(value);
    const text = toText(value);
    const redacted = redactString(name, text);
    return redacted === text ? value : redacted;
  }

  return redactObject(args);
}
