import type { Entry } from "../../config/file/entry.ts";
import type { CallerKind, PermissionRule } from "../../config/file/permissions.ts";
import type { CallerRole, PolicyDecision } from "../../protocol/policy.ts";
import { matchesPattern } from "../../util/text/pattern.ts";
import { formatQualifiedName, matchesToolListItem, resolveToolName } from "./tool-names.ts";

/** The server name under which rules match the built-in tools. */
export const BUILT_IN_SERVER = "chatcli";

/** Two names rather than one qualified name, which server "a__b" and server "a" could share. */
export interface ServerTool {
  server: string;
  tool: string;
}

/** Returns whether the `when` of `rule` holds for one call to `server`, or why it cannot be evaluated. */
export type ConditionEvaluator = (rule: PermissionRule, server: string) => boolean | { reason: string };

interface PolicyInput {
  entry: Pick<Entry, "name" | "formerNames" | "enabledTools" | "disabledTools" | "autoApprove" | "trust">;
  tool: string;
  /** All of the server's tools, since an exact name takes precedence over a prefixed one. */
  tools: { has(name: string): boolean };
  rules: readonly PermissionRule[];
  role: CallerRole;
  /** The qualified names that are approved for this session. */
  approved?: ReadonlySet<string>;
  /** Absent when tools are listed, and there are no arguments. */
  evaluateCondition?: ConditionEvaluator;
}

type ConditionDetails = Pick<PolicyDecision, "conditionError" | "conditionalRules">;

/** Maps `CallerRole.caller` to the `caller` variable of a condition. */
export function getCallerKind(caller: string): CallerKind {
  if (caller === "gateway" || caller === "ask") return caller;
  return /^(trigger|poll):/.test(caller) ? "trigger" : "call";
}

/** Returns an entry that neither hides nor approves any tool. */
export function createDefaultEntry(name: string): PolicyInput["entry"] {
  return { name, trust: false, disabledTools: [], autoApprove: [] };
}

/** Describes the deciding rule for the caller, with the reason if a condition could not be evaluated. */
export function describeDecidingRule({ rule, conditionError }: PolicyDecision): string {
  return conditionError ? `${rule}; ${conditionError}` : rule;
}

function formatRule({ decision, pattern, when, reason }: PermissionRule): string {
  const condition = when === undefined ? "" : ` when ${when.trim().replace(/\s*\n\s*/g, " ")}`;
  return `${decision} rule "${pattern}"${condition}${reason ? ` (${reason})` : ""}`;
}

/** The server names that `rule` is tested with. A rename must neither lift a restriction nor inherit a permission. */
function listServerNames({ decision }: PermissionRule, { name, formerNames = [] }: PolicyInput["entry"]): string[] {
  return decision === "allow" ? [name] : [name, ...formerNames];
}

/** A `deny` or `ask` pattern matches more names than an `allow` pattern, so that an inexact one fails closed. */
function matchesRulePattern({ decision, pattern }: PermissionRule, server: string, tool: string): boolean {
  const qualifiedName = formatQualifiedName(server, tool);
  if (decision === "allow") return matchesPattern(pattern, qualifiedName);
  const lowerCasePattern = pattern.toLowerCase();
  const names = [qualifiedName, tool, `mcp_${tool}`];
  if (lowerCasePattern.startsWith("mcp__")) names.push(`mcp__${server}`);
  return names.some((name) => matchesPattern(lowerCasePattern, name.toLowerCase()));
}

/** Whether `rule` applies to the call. Records in `details` a condition that was skipped or failed. */
function isRuleApplicable(rule: PermissionRule, input: PolicyInput, details: ConditionDetails): boolean {
  if (rule.when === undefined) return true;
  const { entry, evaluateCondition } = input;
  if (!evaluateCondition) {
    details.conditionalRules = [...(details.conditionalRules ?? []), formatRule(rule)];
    return false;
  }
  const results = listServerNames(rule, entry).map((server) => evaluateCondition(rule, server));
  const result = results.find(Boolean) ?? false;
  if (typeof result === "boolean") return result;
  const owner = rule.decision === "allow" ? `the condition of allow rule "${rule.pattern}"` : "its condition";
  details.conditionError = `${owner} cannot be evaluated: ${result.reason}`;
  return rule.decision !== "allow";
}

/** The order of precedence: the first step that applies decides. */
function selectDecision(input: PolicyInput, details: ConditionDetails): PolicyDecision {
  const { entry, tool, tools, role, approved } = input;
  const matchingRules = input.rules.filter((rule) =>
    listServerNames(rule, entry).some((server) => matchesRulePattern(rule, server, tool)),
  );
  const isListed = (list: readonly string[]): boolean =>
    list.some((item) => matchesToolListItem(item, entry.name, tool, tools));
  const applyRules = (verdict: PolicyDecision["verdict"], rules = matchingRules): PolicyDecision | undefined => {
    const rule = rules.find((each) => each.decision === verdict && isRuleApplicable(each, input, details));
    return rule && { verdict, by: "rule", rule: formatRule(rule) };
  };

  if (entry.enabledTools && !isListed(entry.enabledTools))
    return { verdict: "deny", by: "filter", rule: "enabledTools" };
  if (isListed(entry.disabledTools)) return { verdict: "deny", by: "filter", rule: "disabledTools" };
  const denial = applyRules("deny");
  if (denial) return denial;
  if (role.granted && !role.granted.some((grant) => grant.server === entry.name && grant.tool === tool))
    return { verdict: "deny", by: "trigger", rule: "the trigger's tools" };
  if (approved?.has(formatQualifiedName(entry.name, tool))) {
    const conditionalRules = matchingRules.filter((rule) => rule.when !== undefined);
    return applyRules("ask", conditionalRules) ?? { verdict: "allow", by: "session", rule: "session approval" };
  }
  const ruleDecision = applyRules("ask") ?? applyRules("allow");
  if (ruleDecision) return ruleDecision;
  if (isListed(entry.autoApprove)) return { verdict: "allow", by: "entry", rule: "autoApprove" };
  if (entry.trust) return { verdict: "allow", by: "entry", rule: "trust" };
  if (role.granted) return { verdict: "allow", by: "trigger", rule: "the trigger's tools" };
  if (role.yolo) return { verdict: "allow", by: "yolo", rule: "--yolo" };
  return { verdict: role.model ? "ask" : "allow", by: "default", rule: "default" };
}

/** The permission decision for every caller. A condition that cannot be evaluated matches, except for `allow`. */
export function evaluatePolicy(input: PolicyInput): PolicyDecision {
  const details: ConditionDetails = {};
  return { ...selectDecision(input, details), ...details };
}

/** A built-in tool needs no approval by default, but `deny` and `ask` rules apply to it. */
export function evaluateBuiltInPolicy(
  tool: string,
  rules: PolicyInput["rules"],
  options: Pick<PolicyInput, "approved" | "evaluateCondition"> = {},
): PolicyDecision {
  const entry = createDefaultEntry(BUILT_IN_SERVER);
  const role = { caller: "", model: true };
  const decision = evaluatePolicy({ entry, tool, tools: new Set([tool]), rules, role, ...options });
  if (decision.by !== "default") return decision;
  return { ...decision, verdict: "allow", by: "built-in", rule: "a built-in tool" };
}

/** Returns the names of the tools that the `enabledTools` and `disabledTools` of `entry` do not hide. */
export function listVisibleTools(
  entry: PolicyInput["entry"],
  tools: PolicyInput["tools"] & { keys(): Iterable<string> },
): string[] {
  const names = [...tools.keys()];
  if (!entry.enabledTools && entry.disabledTools.length === 0) return names;
  const role = { caller: "", model: false };
  return names.filter((tool) => evaluatePolicy({ entry, tool, tools, rules: [], role }).verdict !== "deny");
}

/**
 * Resolves the `tools` of a trigger rule, given the tool names of each server. A name that matches no tool, or a tool
 * of several servers, grants nothing and gets a warning.
 */
export function resolveGrants(
  names: string[],
  toolsByServer: Map<string, Set<string>>,
): { grants: ServerTool[]; warnings: string[] } {
  const grants: ServerTool[] = [];
  const warnings: string[] = [];
  for (const name of names) {
    const wildcardServers = [...toolsByServer].filter(
      ([server]) => name === "*" || name === formatQualifiedName(server, "*"),
    );
    for (const [server, tools] of wildcardServers) for (const tool of tools) grants.push({ server, tool });
    if (wildcardServers.length > 0) continue;
    const matches = [...toolsByServer].flatMap(([server, tools]) => {
      const tool = resolveToolName(name, server, tools);
      return tool === undefined ? [] : [{ server, tool }];
    });
    const [firstMatch] = matches;
    if (!firstMatch) warnings.push(`"${name}" grants nothing, since no connected server offers it`);
    else if (matches.length === 1) grants.push(firstMatch);
    else {
      const servers = matches.map(({ server }) => server).join(" and ");
      const qualifiedName = formatQualifiedName(firstMatch.server, firstMatch.tool);
      warnings.push(`"${name}" grants nothing, since ${servers} offer it; write ${qualifiedName}`);
    }
  }
  return { grants, warnings };
}
