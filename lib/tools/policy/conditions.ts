// The `when` of permission rules, and `[[permission.tests]]`. Import this module lazily, since it loads CEL.
import { type ConditionResult, type ConditionVariables, compileCondition } from "../../cel/compile.ts";
import { createDiagnosticError, type Diagnostic } from "../../config/file/document.ts";
import {
  type CallerKind,
  type PermissionRule,
  type PermissionTest,
  QUALIFIED_TOOL_NAME,
} from "../../config/file/permissions.ts";
import type { SettingsFile } from "../../config/file/settings.ts";
import type { Tool } from "../../protocol/mcp.ts";
import type { PolicyDecision } from "../../protocol/policy.ts";
import { collectBranches, getItemBranches, getParameters } from "../../schema/introspect.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { filterObjects, type JsonObject } from "../../util/json/values.ts";
import {
  BUILT_IN_SERVER,
  type ConditionEvaluator,
  createDefaultEntry,
  describeDecidingRule,
  evaluateBuiltInPolicy,
  evaluatePolicy,
} from "./evaluate.ts";

/** The call that a condition is evaluated on. */
interface ConditionInput {
  server: string;
  tool: Tool;
  args: JsonObject;
  caller: CallerKind;
}

interface CompiledRules {
  conditions: Map<PermissionRule, (input: ConditionInput) => ConditionResult>;
  diagnostics: Diagnostic[];
}

const CALL_VARIABLES: ConditionVariables<ConditionInput> = {
  subject: "the call",
  getLength: (call) => JSON.stringify(call.args).length,
  strings: { server: (call) => call.server, tool: (call) => call.tool.name, caller: (call) => call.caller },
  json: { args: (call) => call.args, annotations: (call) => call.tool.annotations ?? {} },
};

const compiledRuleCache = new WeakMap<readonly PermissionRule[], CompiledRules>();

/** Compiles the `when` of each rule, with a diagnostic for each that is invalid. */
function compileRuleConditions(rules: readonly PermissionRule[]): CompiledRules {
  const compiled: CompiledRules = { conditions: new Map(), diagnostics: [] };
  for (const rule of rules) {
    try {
      if (rule.when !== undefined) compiled.conditions.set(rule, compileCondition(rule.when, CALL_VARIABLES));
    } catch (error) {
      const message = `invalid when: ${getErrorMessage(error)}`;
      const hint = "Write it in CEL: !isPathWithin(args.path, '/srv/out'). Every call is refused until it is fixed.";
      compiled.diagnostics.push({ ...rule.position, severity: "error", message, hint });
    }
  }
  return compiled;
}

function foldCase(name: string): string {
  return name.toUpperCase().toLowerCase();
}

/**
 * Whether a key in `values`, at any depth, differs only in case from one that `schema` declares. At the top level, two
 * undeclared keys count too. Go's JSON decoder ignores case, so a server could use `PATH` where a rule checked `path`.
 */
function hasAmbiguousKey(values: unknown[], schema: unknown, root = schema): boolean {
  const items = values.filter(Array.isArray).flat();
  const itemBranches = items.length > 0 ? getItemBranches(collectBranches(schema, root), root) : [];
  if (itemBranches.length > 0 && hasAmbiguousKey(items, { allOf: itemBranches }, root)) return true;
  const parameters = getParameters(schema, root);
  const foldedKeys = new Set(parameters.keys().map(foldCase));
  for (const [key, entries] of Map.groupBy(filterObjects(values).flatMap(Object.entries), ([name]) => name)) {
    const branches = parameters.get(key);
    if (branches) {
      const children = entries.map(([, child]) => child).filter((child) => typeof child === "object");
      if (children.length > 0 && hasAmbiguousKey(children, { allOf: branches }, root)) return true;
    } else if (foldedKeys.has(foldCase(key))) return true;
    else if (schema === root) foldedKeys.add(foldCase(key));
  }
  return false;
}

/** Returns the function that evaluates the conditions of `rules` for one call. Throws if one does not compile. */
export function createConditionEvaluator(rules: readonly PermissionRule[], input: ConditionInput): ConditionEvaluator {
  const { conditions, diagnostics } = compiledRuleCache.getOrInsertComputed(rules, compileRuleConditions);
  if (diagnostics[0]) throw createDiagnosticError(diagnostics[0]);
  if (hasAmbiguousKey([input.args], input.tool.inputSchema))
    return () => ({ reason: "two argument names differ only in case" });
  return (rule, server) => conditions.get(rule)?.(server === input.server ? input : { ...input, server }) ?? true;
}

function evaluateTest(test: PermissionTest, rules: readonly PermissionRule[]): PolicyDecision {
  const [, server = "", tool = ""] = QUALIFIED_TOOL_NAME.exec(test.tool) ?? [];
  const { annotations, caller } = test;
  // A TOML date becomes the string that it would be in a call.
  const args = JSON.parse(JSON.stringify(test.args));
  const call = { server, tool: { name: tool, annotations }, args, caller };
  const evaluateCondition = createConditionEvaluator(rules, call);
  if (server === BUILT_IN_SERVER) return evaluateBuiltInPolicy(tool, rules, { evaluateCondition });
  const role = { caller, model: caller === "gateway" || caller === "ask" };
  const entry = createDefaultEntry(server);
  return evaluatePolicy({ entry, tool, tools: new Set([tool]), rules, role, evaluateCondition });
}

/** Returns an error for each of `tests` whose decision under `rules` is not its `expect`. No server entry is read. */
function runPermissionTests(tests: PermissionTest[], rules: readonly PermissionRule[]): Diagnostic[] {
  return tests.flatMap((test, index) => {
    const decision = evaluateTest(test, rules);
    if (decision.verdict === test.expect) return [];
    const title = `permission test #${index + 1} (${JSON.stringify(test.name ?? test.tool)})`;
    const message = `${title}: expected ${test.expect}, but got ${decision.verdict} by ${describeDecidingRule(decision)}`;
    return [{ ...test.position, severity: "error", message, hint: "Correct the rules, or the test." }];
  });
}

/** Adds to each file the errors of its conditions, and of its tests when they run against the rules of all `files`. */
export function checkPermissions(files: SettingsFile[]): void {
  for (const { rules, diagnostics } of files) diagnostics.push(...compileRuleConditions(rules).diagnostics);
  const allRules = files.flatMap(({ rules }) => rules);
  if (files.some(({ content }) => !content) || compileRuleConditions(allRules).diagnostics.length > 0) return;
  for (const { tests, diagnostics } of files) diagnostics.push(...runPermissionTests(tests, allRules));
}
