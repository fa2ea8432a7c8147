import { getNodeValue } from "jsonc-parser";
import { isObject } from "../../util/json/values.ts";
import type { Entry } from "../file/entry.ts";
import { REDACTED, redactUnlessVariable, redactUrl } from "./redactor.ts";

/** Fields that hold no secret. Any other string is redacted, since an unknown field may be another tool's token. */
const NON_SECRET_FIELD =
  /^(name|transport|type|cwd|envFile|protocol|\w*tools|autoApprove|alwaysAllow|formerNames|overrides|channels|subscribe|events|description|category|tags|username|clientId|grant|issuer|scope)$/i;
const SECRET_FLAG = /key|token|secret|pass|pwd|auth|credential|cookie|header|^-[Hk]$|\bpat\b/i;
const FLAG = /^(-[a-zA-Z]{1,3}|--([a-z][\w-]*)?)$/;
/** The start of `--flag=value`, `NAME=value` or `Header: value`, but not base64 with its padding. */
const VALUE_NAME = /^(--[a-z][\w-]*=|[A-Z][\w-]*(=|: |:(?=\$\{)))(?=[^=])/;
/** A URL, or a DSN such as `me:password@tcp(db)/app`. */
const ADDRESS = /^([a-z][a-z\d+]*:\/\/|[\w.-]+:\S+@tcp\()\S+$/;
/** Captures the scheme, user info, host, path and the rest. A password may have unescaped characters. */
const ADDRESS_PARTS = /^([^:/]*:\/\/)?(?:([^/:?#]*(?::(?!\d+[/?#])[^@]*(?:@[^?@]*)*)?)@)?([^/?#]*)([^?#]*)(.*)$/s;
const PATH_WORD = /^([a-z._-]+\d?|v[\d.]{1,5}[a-z]*)\}?$/;
/** The shapes that a secret does not have: a path, a script, a package or image, and a common subcommand. */
const NON_SECRET_ARGUMENTS = [
  /^((~|\.\.?|\$\{[\w:]+\})(\/|$)|\/)[\w./:~@-]*$/,
  /^[\w./-]+\.([cm]?[jt]s|py|rb|jar|dll|sh|json|ya?ml|toml)$/,
  /^(@[a-z\d-]+\/|(?=.*\b(mcp|server)\b))[a-z\d./_-]+(([@:]|==)(latest|v?\d[\d.]*))?$/,
  /^(run|exec|tool|start|serve|stdio|http|sse|true|false)$/,
];
/** A UUID, letters and digits that alternate as in no name or version, or a long run with a digit. */
const KEY_LIKE_WORD = /[\da-f]{8}-[\da-f]{4}-|\d[a-z]+\d+[a-z]|^(?=.*\d).*[a-z\d]{20}/i;

/** Redacts each word of `text` that may be a key. */
function redactKeyLikeWords(text: string): string {
  return text.replace(/(?<![\w${-])[\w-]{12,}/g, (word) => (KEY_LIKE_WORD.test(word) ? REDACTED : word));
}

/** A password can be any word, so an argument is redacted unless its shape or its `flag` shows that it is none. */
function redactArgument(word: string, flag = ""): string {
  const name = VALUE_NAME.exec(word)?.[0];
  const isHeader = /^(-H|--headers?)$/.test(flag) && name?.includes(":");
  const followsSecretFlag = FLAG.test(flag) && SECRET_FLAG.test(flag) && !word.startsWith("--");
  if (followsSecretFlag && !isHeader) return redactUnlessVariable(word);
  if (name) {
    const value = word.slice(name.length);
    return name + (name.startsWith("--") ? redactArgument(value, name.slice(0, -1)) : redactUnlessVariable(value));
  }
  if (ADDRESS.test(word)) return redactAddress(word);
  const isPort = /^-p$|port$/.test(flag) && /^[\d:.]+$/.test(word);
  const isVariableName = /^(-e|--env)$/.test(flag) && /^[A-Z][A-Z\d_]*$/.test(word);
  const isModuleName = flag === "-m" && /^[a-z][a-z\d_.]*$/.test(word);
  // -p is a password as often as it is a port.
  const hasNonSecretShape = flag !== "-p" && NON_SECRET_ARGUMENTS.some((pattern) => pattern.test(word));
  const isShown = FLAG.test(word) || isPort || isVariableName || isModuleName || hasNonSecretShape;
  return isShown ? redactKeyLikeWords(word) : redactUnlessVariable(word);
}

/** Redacts a URL or DSN: its credentials, its query and fragment, and each path segment that is not a lower-case word. */
export function redactAddress(address: string): string {
  const [, scheme = "", userInfo, host = "", path = "", suffix = ""] = ADDRESS_PARTS.exec(address) ?? [];
  // A user name without a password is usually a token.
  const [, user = "", secret] = /^([^:]*:(?!\w+\}))?(.+)/s.exec(userInfo ?? "") ?? [];
  const redactSegment = (segment: string): string =>
    PATH_WORD.test(segment) ? segment : redactUnlessVariable(segment);
  const parts = [
    scheme,
    secret ? `${user}${redactUnlessVariable(secret)}@` : "",
    // SQL Server's connection strings put their properties after the host.
    host.replace(/([;&]).*/s, `$1${REDACTED}`),
    path.replace(/[^/]+/g, redactSegment),
    redactUrl(suffix).replace(/#.+/s, `#${REDACTED}`),
  ];
  return redactKeyLikeWords(parts.join(""));
}

function redactArguments(words: string[]): string[] {
  return words.map((word, index) => redactArgument(word, words[index - 1]));
}

/** Redacts the arguments that a `command` has by mistake. A word with a slash continues a path that has spaces. */
export function redactCommand(command: string): string {
  const [program = "", args = ""] = command.split(/ (?![\w .()-]*\w\/)(.*)/s);
  return args ? [program, ...redactArguments(args.split(" "))].join(" ") : command;
}

/** `key` is "" for the entry itself, and "-" for a value under a user-defined name, such as a header. */
function redactField(key: string, value: unknown): unknown {
  if (/^args$/i.test(key) && Array.isArray(value)) return redactArguments(value.map(String));
  if (Array.isArray(value)) return value.map((item) => redactField(key, item));
  if (isObject(value)) {
    const hasSchemaKeys = /^o?auth$|^events$|^$/i.test(key);
    return Object.fromEntries(
      Object.entries(value).map(([name, item]) => [name, redactField(hasSchemaKeys ? name : "-", item)]),
    );
  }
  if (typeof value !== "string") return typeof value === "number" && key === "-" ? REDACTED : value;
  if (/^command$/i.test(key)) return redactCommand(value);
  if (/url$|^bearerTokenEnvVar$/i.test(key)) return redactAddress(value);
  // Any other string in these two fields is a misplaced credential, as in `"auth": "Bearer …"`.
  if (/^auth$/i.test(key) && value === "oauth") return value;
  if (/^header$/i.test(key) && /^[\w-]+$/.test(value)) return value;
  return NON_SECRET_FIELD.test(key) ? value : redactUnlessVariable(value);
}

/** An entry's fields as they are written, with every possible secret redacted. */
export function redactEntry({ node, spec }: Entry): unknown {
  return redactField("", node ? getNodeValue(node) : spec);
}
