import type { Node } from "jsonc-parser";
import type { Condition } from "../../cel/compile.ts";
import type { ChannelMessage } from "../../channels/message.ts";
import type { ParsedFields } from "../../config/file/field-reader.ts";
import type { ListItemReader } from "../../config/file/list-item-reader.ts";
import { redactUnlessVariable } from "../../config/secrets/redactor.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { mapJsonStrings } from "../../util/json/values.ts";
import { computeDigest } from "../../util/text/digest.ts";
import { parseGoDuration } from "../../util/text/duration.ts";
import { compileRegex } from "../../util/text/regex.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";
import { type ActionConfig, readActionConfig } from "./action-config.ts";
import { RULE_SCHEMA, THRESHOLD_SCHEMA } from "./schemas.ts";
import { checkTemplates, DEFAULT_PROMPT, isMessageField, listPlaceholders } from "./template.ts";

const MODES = ["notify", "confirm", "auto"] as const;
const DEFAULT_MAX_AGE_MS = { post: 24 * 3_600_000, other: 30 * 60_000 };
const MAX_CONCURRENCY = 64;

export type RuleMode = (typeof MODES)[number];
type RuleFields = ParsedFields<typeof RULE_SCHEMA.fields>;

export interface Threshold {
  count: number;
  withinMs: number;
}

/** A rule's settings for running its firings. */
export interface RunPolicy {
  /** Only an action is retried, never the agent. */
  isAction: boolean;
  isIdempotent: boolean;
  maxAgeMs: number;
}

/** A rule of `triggers.json`. A duration is 0 if its key is absent. */
export interface Rule {
  name: string;
  isEnabled: boolean;
  /** Empty for any. */
  server: string;
  channel: string;
  matchesContent?(content: string): boolean;
  /** The compiled `when`, which `compileConditions` sets. */
  condition?: Condition<ChannelMessage>;
  threshold?: Threshold;
  absentForMs: number;
  rateLimitMs: number;
  dedupWindowMs: number;
  mode: RuleMode;
  prompt: string;
  tools: string[];
  action?: ActionConfig;
  policy: RunPolicy;
  concurrency: number;
  /** The values as they are written, with their positions and the reader that reports diagnostics at them. */
  raw: RuleFields["values"];
  nodes: RuleFields["nodes"];
  reader: ListItemReader;
  /** Changes with any edit of the rule. Firings store it. */
  digest: string;
  /** Changes with what a firing would do, other than through the templates that its prompt shows. */
  targetDigest: string;
  /** Identifies the stored state of `threshold` or `absentFor`, which an edit keeps unless this changes. */
  groupScope: string;
}

function readMode({ values, nodes }: RuleFields, reader: ListItemReader): RuleMode | undefined {
  const text = values.mode || "notify";
  const mode = MODES.find((candidate) => candidate === text);
  const hint = mode ? "" : `${formatSuggestion(text, MODES)}Use notify, confirm or auto, in lower case.`;
  if (!mode) reader.addError(nodes.mode, `invalid mode ${JSON.stringify(text)}`, hint);
  return mode;
}

function checkAgentKeys({ values, nodes }: RuleFields, reader: ListItemReader, mode?: RuleMode): void {
  if (mode === "auto" && !values.tools?.some((tool) => tool.trim())) {
    const hint = 'Add "tools": ["…"], or use "confirm" or an "action".';
    reader.addError(nodes.tools ?? nodes.mode, 'mode "auto" requires a non-empty tools whitelist', hint);
  }
  if (mode && mode !== "notify" && !values.prompt?.trim()) {
    const hint = 'Add "prompt": "… {{content}}", or an "action".';
    reader.addError(nodes.prompt ?? nodes.mode, `mode "${mode}" requires a prompt template`, hint);
  }
  if (values.command && !values.command[0])
    reader.addError(nodes.command, "command names no program", 'Write it as ["program", "argument"].');
  else if (values.command && mode === "notify") {
    const hint = 'To run a program, write "mode": "auto", "action": {"run": […]}.';
    reader.addWarning(nodes.command, 'mode "notify" never runs the command', hint);
  }
  const placeholders = new Set(values.command?.flatMap(listPlaceholders));
  placeholders.delete("mcp_config");
  for (const name of placeholders)
    reader.addWarning(nodes.command, `{{${name}}} is not expanded in command`, "The command gets the prompt on stdin.");
  for (const key of ["concurrency", "idempotent"] as const)
    if (nodes[key]) reader.addError(nodes[key], `"${key}" applies only to an action`, 'Remove it, or add an "action".');
}

function checkActionKeys({ values, nodes }: RuleFields, reader: ListItemReader, mode?: RuleMode): void {
  if (mode === "notify")
    reader.addError(nodes.mode ?? nodes.action, 'mode "notify" never runs an action', 'Set "mode" to auto or confirm.');
  for (const key of ["prompt", "tools", "command"] as const)
    if (nodes[key])
      reader.addError(nodes[key], `"${key}" is for the agent, and this rule has an action`, "Remove one.");
  if ((values.concurrency ?? 1) > MAX_CONCURRENCY) {
    const message = `concurrency ${values.concurrency} is over the limit of ${MAX_CONCURRENCY}`;
    reader.addError(nodes.concurrency, message, "Lower it.");
  }
}

/** Returns 0 for an absent value, and after an error. Only a window may be zero or empty, which turns it off. */
function readDuration(reader: ListItemReader, key: string, text: string | undefined, node: Node | undefined): number {
  const isWindow = key === "rateLimit" || key === "dedupWindow";
  if (text === undefined || (isWindow && text === "")) return 0;
  const durationMs = parseGoDuration(text) ?? -1;
  if (durationMs > 0 || (isWindow && durationMs === 0)) return durationMs;
  const hint = "Write it like 500ms, 30s, 5m or 1h30m. A day is 24h.";
  reader.addError(node, `invalid ${key} ${JSON.stringify(text)}`, hint);
  return 0;
}

function readThreshold(fields: RuleFields, reader: ListItemReader): Threshold | undefined {
  if (!fields.values.threshold) return undefined;
  const { values, nodes } = reader.readFields(THRESHOLD_SCHEMA, fields.nodes.threshold);
  return {
    count: values.count ?? 1,
    withinMs: readDuration(reader, "within", values.within || undefined, nodes.within),
  };
}

/** Checks the keys that relate a message to earlier ones. */
function checkTimeKeys({ values, nodes }: RuleFields, reader: ListItemReader): void {
  for (const key of ["dedupKey", "groupBy"] as const) {
    const fields = listPlaceholders(values[key] ?? "");
    if (values[key] && (fields.length === 0 || !fields.every(isMessageField)))
      reader.addError(nodes[key], `${key} must name fields of the message`, 'Write it like "{{data.id}}".');
  }
  if (values.dedupKey && !nodes.dedupWindow)
    reader.addError(nodes.dedupKey, "dedupKey does nothing without a dedupWindow", 'Add "dedupWindow": "10m".');
  if (values.groupBy && !(nodes.threshold || nodes.absentFor || nodes.rateLimit || nodes.dedupWindow)) {
    const message = "groupBy does nothing without threshold, absentFor, rateLimit or dedupWindow";
    reader.addError(nodes.groupBy, message, "Add one of them, or remove groupBy.");
  }
  if (nodes.absentFor && nodes.threshold)
    reader.addError(nodes.absentFor, "absentFor cannot be combined with threshold", "Write a rule for each.");
}

function readRegex({ values, nodes }: RuleFields, reader: ListItemReader): Rule["matchesContent"] {
  try {
    return values.contentRegex ? compileRegex(values.contentRegex) : undefined;
  } catch (error) {
    const hint = "Use RE2 syntax, as in Go: no lookaround or backreferences.";
    reader.addError(nodes.contentRegex, `invalid contentRegex: ${getErrorMessage(error)}`, hint);
    return undefined;
  }
}

/** Warns of each `*` that is matched literally. */
function checkWildcards({ values, nodes }: RuleFields, reader: ListItemReader): void {
  const checkValue = (key: "server" | "channel" | "tools", value: string, wildcard: RegExp, hint: string): void => {
    if (value.replace(wildcard, "").includes("*"))
      reader.addWarning(nodes[key], `the * in ${key} ${JSON.stringify(value)} is not a wildcard`, hint);
  };
  checkValue("server", values.server ?? "", /^\*$/, 'Write an exact name, or "*" alone.');
  checkValue("channel", values.channel ?? "", /(^|\/)\*$/, 'Write "*" alone, or last after a slash: "alerts/*".');
  for (const tool of values.tools ?? [])
    checkValue("tools", tool, /^(mcp__[^*]+__)?\*$/, 'Write "*" alone, or as "mcp__server__*".');
}

function computeDigests(
  values: RuleFields["values"],
  action: ActionConfig | undefined,
): Pick<Rule, "digest" | "targetDigest" | "groupScope"> {
  const { name, server, channel, contentRegex, when, threshold, absentFor, groupBy } = values;
  const { post, run } = action ?? {};
  // An edited filter resets a threshold's count. It keeps the timers of an absence, or a silent group would be lost.
  const scope = absentFor ? [name, groupBy] : [name, groupBy, Boolean(threshold), server, channel, contentRegex, when];
  // Firings of format 1 were stored with a digest of this same text. The key list omits the keys of nested objects.
  const definition = JSON.stringify(values, Object.keys(RULE_SCHEMA.fields)) + (JSON.stringify(action) ?? "");
  const target = [post?.url, post?.headers, run, values.tools, values.command, values.cwd, values.pass_env];
  return {
    digest: computeDigest(definition),
    targetDigest: computeDigest(JSON.stringify(target)),
    groupScope: computeDigest(JSON.stringify(scope)).slice(0, 16),
  };
}

/** Reads a rule, except for its `when`, which is compiled afterwards. Diagnostics go to `reader`. */
export function readRule(reader: ListItemReader, usedNames: Set<string>): Rule {
  const fields = reader.readFields(RULE_SCHEMA);
  const { values, nodes } = fields;
  const readDurationKey = (key: "rateLimit" | "dedupWindow" | "absentFor" | "maxAge"): number =>
    readDuration(reader, key, values[key], nodes[key]);
  reader.checkName(usedNames, nodes.name);
  const mode = readMode(fields, reader);
  const action = values.action && nodes.action && readActionConfig(reader, nodes.action);
  if (nodes.action) checkActionKeys(fields, reader, mode);
  else checkAgentKeys(fields, reader, mode);
  checkWildcards(fields, reader);
  checkTemplates(reader, nodes.prompt);
  checkTimeKeys(fields, reader);
  return {
    name: reader.name,
    isEnabled: values.enabled ?? true,
    server: values.server === "*" ? "" : (values.server ?? ""),
    channel: values.channel ?? "",
    matchesContent: readRegex(fields, reader),
    threshold: readThreshold(fields, reader),
    absentForMs: readDurationKey("absentFor"),
    rateLimitMs: readDurationKey("rateLimit"),
    dedupWindowMs: readDurationKey("dedupWindow"),
    mode: mode ?? "notify",
    prompt: values.prompt?.trim() ? values.prompt : DEFAULT_PROMPT,
    tools: (values.tools ?? []).filter((tool) => tool.trim()),
    action,
    policy: {
      isAction: action !== undefined,
      isIdempotent: values.idempotent ?? false,
      maxAgeMs: readDurationKey("maxAge") || DEFAULT_MAX_AGE_MS[action?.post ? "post" : "other"],
    },
    concurrency: values.concurrency ?? 1,
    raw: values,
    nodes,
    reader,
    ...computeDigests(values, action),
  };
}

/** `rule` for `triggers list`. A post's URL and headers are redacted, unless they only name a variable. */
export function describeRule({ raw, mode, action }: Rule): Record<string, unknown> {
  if (!action?.post) return { ...raw, mode, action };
  const { url, headers, body } = action.post;
  const post = { url: redactUnlessVariable(url), headers: mapJsonStrings(headers, redactUnlessVariable), body };
  return { ...raw, mode, action: { post } };
}
