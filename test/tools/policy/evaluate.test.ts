import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { parse } from "smol-toml";
import { checkRulePattern } from "../../../lib/config/file/permissions.ts";
import { evaluatePolicy, getCallerKind } from "../../../lib/tools/policy/evaluate.ts";
import { formatAllowRuleHint } from "../../../lib/tools/policy/tool-names.ts";

const TOOLS = new Set(["read_file", "delete_file", "mcp_status", "status"]);
const createRule = (decision, pattern = "mcp__files__delete_file") => ({ decision, pattern });
const granted = [{ server: "files", tool: "delete_file" }];
const approved = new Set(["mcp__files__delete_file"]);

function summarizeDecision({ entry = {}, tool = "delete_file", rules = [], role = {}, ...rest }) {
  const { verdict, by } = evaluatePolicy({
    entry: { name: "files", disabledTools: [], autoApprove: [], trust: false, ...entry },
    tool,
    tools: TOOLS,
    rules,
    role: { caller: "test", model: true, ...role },
    ...rest,
  });
  return `${verdict} by ${by}`;
}

test.each([
  ["deny by filter", { entry: { enabledTools: [], trust: true }, rules: [createRule("allow")], approved }],
  ["deny by filter", { entry: { enabledTools: ["*"], disabledTools: ["delete_file"] }, role: { yolo: true } }],
  ["deny by rule", { rules: [createRule("allow"), createRule("deny", "delete_*")], role: { granted }, approved }],
  ["deny by trigger", { rules: [createRule("allow")], role: { granted: [{ server: "other", tool: "delete_file" }] } }],
  ["allow by session", { rules: [createRule("ask")], approved }],
  ["ask by rule", { entry: { trust: true }, rules: [createRule("allow"), createRule("ask", "mcp_delete_file")] }],
  ["allow by rule", { rules: [createRule("allow", "mcp__files__*")] }],
  ["ask by default", { rules: [createRule("allow", "delete_file")] }],
  ["allow by entry", { entry: { autoApprove: ["mcp_delete_file"] } }],
  ["allow by entry", { entry: { trust: true } }],
  ["allow by trigger", { role: { granted } }],
  ["allow by yolo", { role: { yolo: true } }],
  ["allow by default", { role: { model: false } }],
])("%s: %j", (expected, input) => expect(summarizeDecision(input)).toBe(expected));

test.each([
  ["*", [...TOOLS]],
  ["delete_*", ["delete_file"]],
  ["*_file", ["read_file", "delete_file"]],
  ["mcp_read*", ["read_file"]],
  ["mcp__files__de*", ["delete_file"]],
  ["mcp__*__status", ["status"]],
  ["mcp__other__*", []],
  ["*files*", []],
  ["m*", ["mcp_status"]],
  ["mcp_status", ["mcp_status"]],
])("%s in a tool list matches %j", (item, expectedTools) => {
  const filterTools = (list, outcome) =>
    [...TOOLS].filter((tool) => summarizeDecision({ entry: { [list]: [item] }, tool }) === outcome);
  expect(filterTools("disabledTools", "deny by filter")).toEqual(expectedTools);
  expect(filterTools("enabledTools", "ask by default")).toEqual(expectedTools);
  expect(filterTools("autoApprove", "allow by entry")).toEqual(expectedTools);
});

test.each([
  ["mcp__files", true],
  ["MCP__Files", true],
  ["mcp__*les", true],
  ["mcp__FILES__Delete_File", true],
  ["DELETE_*", true],
  ["mcp__file", false],
  ["files", false],
  ["*files", false],
])("the deny or ask pattern %s matches: %p, and never allows", (pattern, isMatch) => {
  for (const decision of ["deny", "ask", "allow"]) {
    const expected = isMatch && decision !== "allow" ? `${decision} by rule` : "ask by default";
    expect(summarizeDecision({ rules: [createRule(decision, pattern)] })).toBe(expected);
  }
});

test.each([
  ["deny", "error", ["mcp__s__write(secret/**)", "MCP__s(a)", "mcp__s__.*", "mcp__s__a|b", "mcp__s__{a,b}"]],
  ["deny", "error", ["mcp__s__drop_.*", "mcp__s__drop-.*", "mcp__s__drop.+"]],
  ["ask", "error", ["mcp__", "mcp__s__", "mcp____t", "mcp__s__a mcp__s__b", "mcp__s__t?"]],
  ["deny", "warning", ["Bash(rm *)", "write_file(secret/**)"]],
  ["allow", "warning", ["mcp__s", "write_file", "write_*", "MCP__s__t", "mcp__s__t(a)"]],
  ["deny", undefined, ["mcp__s", "Bash", "*", "mcp__s__a.b", "mcp__s__a.*", "mcp__my-server__a/b c", "mcp__s__a__"]],
  ["allow", undefined, ["*", "*__read", "mcp_*", "mcp__s*", "mcp__s__t"]],
])("in a rule that is %s, the diagnostic is %p for %j", (decision, severity, patterns) => {
  for (const pattern of patterns)
    expect([pattern, checkRulePattern({ decision, pattern }, {})[0]?.severity]).toEqual([pattern, severity]);
});

const UNEVALUABLE = { reason: "no value" };

test.each([
  ["deny", true, {}, "deny by rule"],
  ["deny", UNEVALUABLE, { approved }, "deny by rule"],
  ["deny", false, {}, "ask by default"],
  ["ask", true, { approved }, "ask by rule"],
  ["ask", UNEVALUABLE, { approved, role: { yolo: true } }, "ask by rule"],
  ["ask", false, { approved }, "allow by session"],
  ["allow", true, {}, "allow by rule"],
  ["allow", UNEVALUABLE, {}, "ask by default"],
])("a conditional %s whose result is %j, with %j, gives %s", (decision, result, input, expected) => {
  const rules = [{ ...createRule(decision), when: "condition" }];
  expect(summarizeDecision({ ...input, rules, evaluateCondition: () => result })).toBe(expected);
});

test("polls and actions are the caller trigger", () => {
  const callers = ["call", "gateway", "ask", "trigger:r", "poll:p"];
  expect(callers.map(getCallerKind)).toEqual(["call", "gateway", "ask", "trigger", "trigger"]);
});

test("the rule in a hint is valid TOML for any tool's name, and allows that tool alone", async () => {
  const property = fc.property(fc.string({ unit: "binary" }), (tool) => {
    const pattern = `mcp__s__${tool}`;
    const parsedHint = parse(formatAllowRuleHint(pattern).split("\n").slice(1).join("\n"));
    expect(parsedHint).toEqual(tool.includes("*") ? {} : { permission: { rules: [createRule("allow", pattern)] } });
  });
  await fc.assert(property, { seed: 3, examples: [["*"], ['"\n[x]\\\x7f']] });
});
