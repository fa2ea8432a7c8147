import * as v from "valibot";
import { isObject, type JsonObject } from "../../util/json/values.ts";
import type { Diagnostic } from "./document.ts";
import { STRING_FIELD, withDescription } from "./field-reader.ts";

const VERDICT_FIELD = v.picklist(["allow", "deny", "ask"], '"allow", "deny" or "ask"');
const TABLE_FIELD = v.custom<JsonObject>(isObject, "a table");
const CALLER_KINDS = ["call", "gateway", "ask", "trigger"] as const;
export const QUALIFIED_TOOL_NAME = /^mcp__(.+?)__(.+)$/s;

export const PERMISSION_RULE_SCHEMA = v.strictObject(
  {
    decision: withDescription(VERDICT_FIELD, "What happens to a call that the rule matches."),
    pattern: withDescription(
      v.pipe(STRING_FIELD, v.trim(), v.nonEmpty("a pattern such as mcp__server__*")),
      "Matches mcp__server__tool. A * matches any characters.",
    ),
    when: v.optional(withDescription(STRING_FIELD, "A CEL condition over args, server, tool, annotations and caller.")),
    reason: v.optional(withDescription(STRING_FIELD, "Shown with the decision.")),
    scope: v.optional(STRING_FIELD),
  },
  "a table",
);

export const PERMISSION_TEST_SCHEMA = v.strictObject(
  {
    name: v.optional(withDescription(STRING_FIELD, "Shown if the test fails.")),
    tool: v.pipe(STRING_FIELD, v.regex(QUALIFIED_TOOL_NAME, "a name such as mcp__server__tool")),
    args: v.optional(withDescription(TABLE_FIELD, "The arguments of the call."), {}),
    annotations: v.optional(withDescription(TABLE_FIELD, "The tool's annotations, such as readOnlyHint."), {}),
    caller: v.optional(v.picklist(CALLER_KINDS, '"call", "gateway", "ask" or "trigger"'), "gateway"),
    expect: withDescription(VERDICT_FIELD, "The expected decision."),
  },
  "a table",
);

export type FilePosition = Pick<Diagnostic, "file" | "line" | "column">;
export type CallerKind = (typeof CALLER_KINDS)[number];
/** `position` is that of the rule's `when`. */
export type PermissionRule = v.InferOutput<typeof PERMISSION_RULE_SCHEMA> & { position: FilePosition };
/** `position` is that of the test's `expect`. */
export type PermissionTest = v.InferOutput<typeof PERMISSION_TEST_SCHEMA> & { position: FilePosition };

/** Explains why no tool name can match the pattern of a rule, or returns undefined if one can. */
function explainUnmatchablePattern(pattern: string, decision: PermissionRule["decision"]): string | undefined {
  if (/[()]/.test(pattern)) return 'A pattern matches only the name. To match arguments, add "when".';
  if (/[[\]{}|?^\\,]|[_-]\.\*|\.\+|\$$|\smcp__/.test(pattern))
    return "The only wildcard is *. Write one rule for each name.";
  if (/^mcp__($|__)|^mcp__(?:(?!__).)+__$/i.test(pattern)) return "Write it as mcp__server__tool or mcp__server__*.";
  if (decision !== "allow") return undefined;
  const [prefix = "", ...rest] = pattern.split("*");
  const canMatch = rest.length > 0 ? "mcp__".startsWith(prefix.slice(0, 5)) : QUALIFIED_TOOL_NAME.test(pattern);
  return canMatch ? undefined : "An allow rule needs the full name: mcp__server__tool or mcp__server__*.";
}

/**
 * Reports a `pattern` that matches no tool. That is an error in an `mcp__` rule that restricts, which would otherwise
 * fail open. Any other is a warning, since the file may hold another program's rules.
 */
export function checkRulePattern({ decision, pattern }: PermissionRule, position: FilePosition): Diagnostic[] {
  const hint = explainUnmatchablePattern(pattern, decision);
  if (hint === undefined) return [];
  const severity = decision !== "allow" && /^mcp__/i.test(pattern) ? "error" : "warning";
  const message = `the ${decision} pattern ${JSON.stringify(pattern)} cannot match any tool name`;
  return [{ ...position, severity, message, hint }];
}
