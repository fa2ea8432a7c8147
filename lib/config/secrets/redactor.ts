// Replaces secrets in text: known values in what a server or a program sends, and possible ones in templates.

export const REDACTED = "***";
/** A shorter value would also match unrelated text, so it is redacted only by `createShortSecretPattern`. */
const MIN_SECRET_LENGTH = 6;
/** Text that introduces a credential, such as `password=`, `"token": "` or `--api-key `. */
const CREDENTIAL_LABEL = String.raw`(?:[Pp]ass(?:word|wd)?|PASS(?:WORD|WD)?|[Pp]wd?|PWD?|[Ss]ecret|SECRET|[Tt]oken|TOKEN|[Aa]pi[_-]?[Kk]ey|API_KEY|\bpin|PIN|Bearer)[\\"' :=]{1,6}`;
const AFTER_CREDENTIAL_LABEL = new RegExp(`(?<=${CREDENTIAL_LABEL})`, "y");

export type RedactText = (text: string) => string;

/** One encoding of a secret. Without a `pattern`, every occurrence of `text` is redacted. */
interface Encoding {
  text: string;
  pattern?: RegExp;
}

/** Matches `secret` after a credential's label and as a URL's password, or as any whole word if it is unlike one. */
function createShortSecretPattern(secret: string): RegExp {
  const literal = RegExp.escape(secret);
  const isDistinctive = secret.length >= 4 && /\d/.test(secret) && /[a-z]/i.test(secret);
  const prefix = isDistinctive ? String.raw`(?<![\w-])` : CREDENTIAL_LABEL;
  return new RegExp(String.raw`${literal}(?:(?<=${prefix}${literal})(?![\w-])|(?<=:${literal})(?=@))`, "g");
}

/** The encodings in which `secrets` may appear, longest first: line by line, as JSON, in a URL, and in a form. */
function listEncodings(secrets: readonly string[]): Encoding[] {
  const texts = secrets.flatMap((secret) => [
    secret,
    ...secret.split(/\r?\n/),
    JSON.stringify(secret).slice(1, -1),
    encodeURI(secret.toWellFormed()),
    encodeURIComponent(secret.toWellFormed()),
    new URLSearchParams({ "": secret }).toString().slice(1),
  ]);
  return [...new Set(texts)]
    .filter((text) => text.trim())
    .sort((a, b) => b.length - a.length)
    .map((text) => ({ text, pattern: text.length < MIN_SECRET_LENGTH ? createShortSecretPattern(text) : undefined }));
}

/** Caches `listEncodings(secrets)` until a value is appended to `secrets`. */
function cacheEncodings(secrets: readonly string[]): () => Encoding[] {
  let secretCount = 0;
  let encodings: Encoding[] = [];
  return () => {
    if (secrets.length !== secretCount) encodings = listEncodings(secrets);
    secretCount = secrets.length;
    return encodings;
  };
}

function replaceSecret(input: string, { text, pattern }: Encoding): string {
  return input.replaceAll(pattern ?? text, REDACTED);
}

/** Creates the redactor for logs, stderr and errors. It also redacts values that are appended to `secrets` later. */
export function createRedactor(secrets: readonly string[]): RedactText {
  const getEncodings = cacheEncodings(secrets);
  return (text) => getEncodings().reduce(replaceSecret, text);
}

/** A numeric credential matches only a whole number, and not some of the digits of an id or a timestamp. */
function replaceCredential(input: string, encoding: Encoding): string {
  if (encoding.pattern || !/^\d+$/.test(encoding.text)) return replaceSecret(input, encoding);
  return input.replace(new RegExp(String.raw`(?<!\d\.?)${encoding.text}(?!\.?\d)`, "g"), REDACTED);
}

/** Whether `text` is a JSON object, array or string. */
function isJsonText(text: string): boolean {
  if (!/^\s*[[{"]/.test(text)) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** The offset after the closing quote of the JSON string that starts at `start`. */
function findStringEnd(json: string, start: number): number {
  let offset = start + 1;
  while (json[offset] !== '"') offset += json[offset] === "\\" ? 2 : 1;
  return offset + 1;
}

function isAfterCredentialKey(json: string, offset: number): boolean {
  AFTER_CREDENTIAL_LABEL.lastIndex = offset;
  return AFTER_CREDENTIAL_LABEL.test(json);
}

/** Applies `redact` to each decoded string and each number in valid `json`. All other bytes are preserved. */
function redactJsonTokens(json: string, redact: RedactText): string {
  const tokenPattern = /"|-?\d[\d.eE+-]*/g;
  let output = "";
  let copiedOffset = 0;
  for (let match = tokenPattern.exec(json); match; match = tokenPattern.exec(json)) {
    const isString = match[0] === '"';
    if (isString) tokenPattern.lastIndex = findStringEnd(json, match.index);
    const value: string = isString ? JSON.parse(json.slice(match.index, tokenPattern.lastIndex)) : match[0];
    // A short credential is recognized by its label, which here is the member's key.
    const isLabelled = value.length < MIN_SECRET_LENGTH && isAfterCredentialKey(json, match.index);
    const redacted = isLabelled && redact(`token=${value}`) === `token=${REDACTED}` ? REDACTED : redact(value);
    if (redacted === value) continue;
    output += json.slice(copiedOffset, match.index) + JSON.stringify(redacted);
    copiedOffset = tokenPattern.lastIndex;
  }
  return output + json.slice(copiedOffset);
}

/**
 * Creates the redactor for data that rules act on: messages, poll results and webhook bodies. JSON text stays valid,
 * also when it is nested in a JSON string. It also redacts values that are appended to `credentials` later.
 */
export function createCredentialRedactor(credentials: readonly string[]): RedactText {
  const getEncodings = cacheEncodings(credentials);
  return function redactCredentials(text: string): string {
    const encodings = getEncodings();
    if (encodings.length === 0) return text;
    const presentEncodings = encodings.filter((encoding) => text.includes(encoding.text));
    // JSON may spell any character of a credential as an escape sequence.
    const mayHaveCredential = presentEncodings.length > 0 || text.includes("\\");
    if (mayHaveCredential && isJsonText(text)) return redactJsonTokens(text, redactCredentials);
    return presentEncodings.reduce(replaceCredential, text);
  };
}

/** Returns `value` if it is only a `${VAR}` template, and otherwise redacts it. */
export function redactUnlessVariable(value: string): string {
  return /^(Bearer |Basic )?\$\{[\w:]+\}$/.test(value) ? value : REDACTED;
}

/** Redacts the password and the query values of a URL template. */
export function redactUrl(template: string): string {
  return template
    .replace(/(\/\/[^/?#:@]*:)([^/?#]*)(?=@)/, (_, user, password) => user + redactUnlessVariable(password))
    .replace(/([?&](?:[^=&]*=)?)([^&]*)/g, (_, key, value) => key + redactUnlessVariable(value));
}

const STRING_PREFIX = String.raw`"(?:[^"\\\r\n]|\\.)*`;
const NON_SECRET_PROPERTY = String.raw`"(?:name|transport|type|command|protocol|enabled|disabled|\w*[tT]imeout(?:Ms)?)"\s*:\s*(?:"[\w./-]*"|-?[\d.]+)`;
const JSON_SOURCE_TOKEN = new RegExp(
  String.raw`(${NON_SECRET_PROPERTY}|${STRING_PREFIX}"(?=\s*:)|\b(?:true|false|null)\b)|${STRING_PREFIX}"?|[^\s"{}[\],:]+`,
  "g",
);

/** Replaces each character of a possible secret in JSON source, valid or not, with `*`. Keys and offsets are kept. */
export function redactJsonSource(text: string): string {
  return text.replace(JSON_SOURCE_TOKEN, (token, kept?: string) => kept ?? token.replace(/[^"]/g, "*"));
}
