import { parse, TomlError } from "smol-toml";
import * as v from "valibot";
import { AppError, getFileErrorReason } from "../../util/errors.ts";
import { isObject, type JsonObject } from "../../util/json/values.ts";
import type { Env } from "../../util/process/caller.ts";
import { MAX_TIMER_MS, parseTimeout } from "../../util/text/duration.ts";
import { findClosestMatch } from "../../util/text/suggest.ts";
import { quoteShellWord } from "../../util/text/words.ts";
import { createDiagnosticError, type Diagnostic, readUserFile } from "./document.ts";
import { type ConfigFormat, type Entry, MILLISECONDS_FIELD, type Timeout } from "./entry.ts";
import { BOOLEAN_FIELD, POSITIVE_INTEGER_FIELD, STRING_FIELD, STRING_LIST_FIELD } from "./field-reader.ts";
import {
  checkRulePattern,
  type FilePosition,
  PERMISSION_RULE_SCHEMA,
  PERMISSION_TEST_SCHEMA,
  type PermissionRule,
  type PermissionTest,
} from "./permissions.ts";

const INVALID_FILE_HINT = "Every call is refused until the file is fixed.";
const INVALID_TEST_HINT = "A test has tool and expect, and may have name, args, annotations and caller.";
const TABLE_MESSAGE = "a table";
const DURATION_MESSAGE = 'a duration such as "10m"';
const LISTEN_MESSAGE = 'a port, or "host:port"';

const AGENT_SCHEMA = v.partial(
  v.object(
    {
      model: STRING_FIELD,
      base_url: STRING_FIELD,
      api_key_env: STRING_FIELD,
      command: v.pipe(STRING_LIST_FIELD, v.nonEmpty("a program and its arguments")),
      cwd: STRING_FIELD,
      pass_env: STRING_LIST_FIELD,
      run_timeout: v.pipe(v.string(DURATION_MESSAGE), v.transform(parseTimeout), v.number(DURATION_MESSAGE)),
      max_turns: POSITIVE_INTEGER_FIELD,
      max_runs_per_hour: POSITIVE_INTEGER_FIELD,
    },
    TABLE_MESSAGE,
  ),
);

/** The tables of `config.toml`. Permission tests are read separately, since an invalid one must not refuse calls. */
export const SETTINGS_FIELDS = {
  mcp: v.partial(
    v.object({ startup_timeout_ms: MILLISECONDS_FIELD, tool_timeout_ms: MILLISECONDS_FIELD }, TABLE_MESSAGE),
  ),
  permission: v.object(
    {
      rules: v.optional(v.array(PERMISSION_RULE_SCHEMA, "written as [[permission.rules]]"), []),
      tests: v.optional(v.unknown()),
    },
    TABLE_MESSAGE,
  ),
  audit: v.partial(v.strictObject({ scripts: BOOLEAN_FIELD, arguments: BOOLEAN_FIELD }, TABLE_MESSAGE)),
  agent: AGENT_SCHEMA,
  serve: v.partial(
    v.object(
      { listen: v.pipe(v.union([STRING_FIELD, POSITIVE_INTEGER_FIELD], LISTEN_MESSAGE), v.transform(String)) },
      TABLE_MESSAGE,
    ),
  ),
};
const SETTINGS_SCHEMA = v.partial(v.object(SETTINGS_FIELDS));
const TESTS_SCHEMA = v.object({
  permission: v.object({ tests: v.optional(v.array(PERMISSION_TEST_SCHEMA, "written as [[permission.tests]]"), []) }),
});

export type AgentSettings = v.InferOutput<typeof AGENT_SCHEMA>;

/** The merged content of the `config.toml` files. */
export interface Settings {
  mcp: v.InferOutput<typeof SETTINGS_FIELDS.mcp>;
  rules: PermissionRule[];
  /** `[audit]`: whether scripts' calls, and argument values, are recorded. */
  audit: v.InferOutput<typeof SETTINGS_FIELDS.audit>;
  agent: AgentSettings;
  /** `[serve] listen`. */
  listen?: string;
  /** Set when a file cannot be read. It may hold a deny rule, so nothing may be called. */
  error?: AppError;
}

/** One `config.toml`. A file that does not fit the schema has no `content`. */
export interface SettingsFile {
  file: string;
  content?: v.InferOutput<typeof SETTINGS_SCHEMA>;
  rules: PermissionRule[];
  tests: PermissionTest[];
  diagnostics: Diagnostic[];
  /** The first error outside `[[permission.tests]]`, which refuses every call. */
  error?: Diagnostic;
}

/** Returns the position of the key at `path`, or of its closest ancestor that has a line of its own. */
type KeyLocator = (...path: unknown[]) => FilePosition;

function describeIssue(issue: v.BaseIssue<unknown>): string {
  const key = (issue.path ?? [])
    .map(({ key }) => (typeof key === "number" ? `[${key + 1}]` : `.${String(key)}`))
    .join("")
    .slice(1);
  if (issue.expected === "never") return `unknown key ${key}`;
  return issue.input === undefined && issue.type !== "number" ? `${key} is missing` : `${key} must be ${issue.message}`;
}

/** Indexes the table headers and keys of `source` by line, since the TOML parser keeps no positions. */
function createKeyLocator(file: string, source: string): KeyLocator {
  const positions = new Map<string, FilePosition>();
  const itemCounts = new Map<string, number>();
  let tablePath = "";
  for (const [index, line] of source.split("\n").entries()) {
    const [, brackets, header] = /^\s*(\[\[?) *([\w.-]+) *\]/.exec(line) ?? [];
    const key = /^\s*["']?([\w.-]+)["']?\s*=(?!=)/.exec(line)?.[1];
    if (header && brackets === "[[") {
      const itemIndex = itemCounts.get(header) ?? 0;
      itemCounts.set(header, itemIndex + 1);
      tablePath = `.${header}.${itemIndex}`;
    } else if (header) tablePath = `.${header}`;
    if (header || key) {
      const position = { file, line: index + 1, column: line.search(/\S/) + 1 };
      positions.getOrInsert(key ? `${tablePath}.${key}` : tablePath, position);
    }
  }
  return function locateKey(...path): FilePosition {
    if (path.length === 0) return { file, line: 1, column: 1 };
    return positions.get(`.${path.join(".")}`) ?? locateKey(...path.slice(0, -1));
  };
}

function convertIssue(issue: v.BaseIssue<unknown>, locateKey: KeyLocator, hint: string): Diagnostic {
  const position = locateKey(...(issue.path ?? []).map(({ key }) => key));
  return { ...position, severity: "error", message: describeIssue(issue), hint };
}

/** Throws for a misspelling of `expectedKey`, which would silently drop the deny rules under it. */
function rejectMisspelledKey(table: JsonObject, expectedKey: string): void {
  const typo = Object.keys(table).find((key) => key !== expectedKey && findClosestMatch(key, [expectedKey]));
  if (typo) throw new Error(`unknown key ${typo}; rules are written as [[permission.rules]]`);
}

function parseSettingsFile(file: string, source: string): SettingsFile {
  const table = parse(source);
  const permission = isObject(table.permission) ? table.permission : {};
  rejectMisspelledKey(table, "permission");
  rejectMisspelledKey(permission, "rules");
  const locateKey = createKeyLocator(file, source);
  const { success, issues = [], output } = v.safeParse(SETTINGS_SCHEMA, table);
  const content = success ? output : undefined;
  const rules = (content?.permission?.rules ?? []).map((rule, index) => ({
    ...rule,
    position: locateKey("permission", "rules", index, "when"),
  }));
  const diagnostics = [
    ...issues.map((issue) => convertIssue(issue, locateKey, INVALID_FILE_HINT)),
    ...rules.flatMap((rule, index) => checkRulePattern(rule, locateKey("permission", "rules", index, "pattern"))),
  ];
  const addWarning = (path: string[], message: string, hint: string): void =>
    void diagnostics.push({ ...locateKey(...path), severity: "warning", message, hint });
  if (table.mcp_servers) {
    const hint = `Import them: chatcli config import ${quoteShellWord(file)}`;
    addWarning([], "the servers in [mcp_servers] are not read", hint);
  }
  for (const key of Object.keys(permission).filter((name) => name !== "tests" && findClosestMatch(name, ["tests"])))
    addWarning(["permission", key, "0"], `unknown key permission.${key}`, "Write tests as [[permission.tests]].");
  const error = diagnostics.find(({ severity }) => severity === "error");
  const parsedTests = v.safeParse(TESTS_SCHEMA, { permission });
  for (const issue of parsedTests.issues ?? []) diagnostics.push(convertIssue(issue, locateKey, INVALID_TEST_HINT));
  const tests = (parsedTests.success ? parsedTests.output.permission.tests : []).map((test, index) => ({
    ...test,
    position: locateKey("permission", "tests", index, "expect"),
  }));
  return { file, content, rules, tests, diagnostics, error };
}

/** Reads one `config.toml`. Every error is returned as a diagnostic. Conditions are not compiled. */
export function readSettingsFile(file: string): SettingsFile {
  try {
    return parseSettingsFile(file, readUserFile(file));
  } catch (error) {
    const { line, column } = error instanceof TomlError ? error : { line: 1, column: 1 };
    // The other lines of a TOML error quote the file, which may contain secrets.
    const message = getFileErrorReason(error).split("\n")[0] ?? "";
    const diagnostic = { file, line, column, severity: "error", message, hint: INVALID_FILE_HINT } as const;
    return { file, rules: [], tests: [], diagnostics: [diagnostic], error: diagnostic };
  }
}

/** Merges the files: a later setting wins, the rules of all apply, and any of them can enable an `[audit]` key. */
export function readSettings(paths: string[]): Settings {
  const settings: Settings = { mcp: {}, rules: [], audit: {}, agent: {} };
  for (const { content, rules, error } of paths.map(readSettingsFile)) {
    if (error) settings.error ??= createDiagnosticError(error);
    Object.assign(settings.mcp, content?.mcp);
    Object.assign(settings.agent, content?.agent);
    settings.audit.scripts ||= content?.audit?.scripts;
    settings.audit.arguments ||= content?.audit?.arguments;
    settings.listen = content?.serve?.listen ?? settings.listen;
    settings.rules = settings.rules.concat(rules);
  }
  return settings;
}

const TIMEOUT_VARIABLES = {
  startup: ["CHATCLI_MCP_STARTUP_TIMEOUT_MS", "JARVIS_MCP_STARTUP_TIMEOUT_MS"],
  tool: ["CHATCLI_MCP_TOOL_TIMEOUT_MS", "JARVIS_MCP_TOOL_TIMEOUT_MS"],
};

function getGlobalTimeout(kind: "startup" | "tool", settings: Settings, env: Env): Timeout | undefined {
  for (const setting of TIMEOUT_VARIABLES[kind]) {
    if (!env[setting]) continue;
    const ms = Number(env[setting]);
    if (ms >= 1 && ms <= MAX_TIMER_MS) return { ms, setting };
    const message = `${setting} must be a number from 1 to ${MAX_TIMER_MS}, not ${JSON.stringify(env[setting])}`;
    throw new AppError("config", message, "Correct it, or unset it.");
  }
  const ms = settings.mcp[`${kind}_timeout_ms`];
  return ms ? { ms, setting: `[mcp] ${kind}_timeout_ms in config.toml` } : undefined;
}

export interface EntryTimeouts {
  start: Timeout;
  call: Timeout;
}

export const DEFAULT_TIMEOUTS: Record<ConfigFormat, EntryTimeouts> = {
  array: {
    start: { ms: 10_000, setting: `the entry's "initTimeout"` },
    call: { ms: 60_000, setting: `the entry's "timeout"` },
  },
  object: {
    start: { ms: 30_000, setting: `the entry's "startupTimeoutMs"` },
    call: { ms: 60_000, setting: `the entry's "toolTimeoutMs"` },
  },
};

/** An entry's timeouts: its own, then the environment's, then `config.toml`'s, then the defaults. */
export function resolveTimeouts(entry: Entry, settings: Settings, env: Env): EntryTimeouts {
  const defaults = DEFAULT_TIMEOUTS[entry.format];
  return {
    start: entry.startTimeout ?? getGlobalTimeout("startup", settings, env) ?? defaults.start,
    call: entry.callTimeout ?? getGlobalTimeout("tool", settings, env) ?? defaults.call,
  };
}
