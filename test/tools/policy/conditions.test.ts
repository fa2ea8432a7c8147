import { expect, test } from "bun:test";
import { createConditionEvaluator } from "../../../lib/tools/policy/conditions.ts";

const RULE = { decision: "deny", pattern: "*", when: "has(args.force)" };
const OPTIONS_SCHEMA = { type: "object", properties: { force: { type: "boolean" } } };
const NESTED_SCHEMA = {
  properties: { options: { $ref: "#/$defs/options" }, steps: { items: OPTIONS_SCHEMA }, env: { type: "object" } },
  $defs: { options: OPTIONS_SCHEMA },
};

function evaluateRule(inputSchema, args) {
  return createConditionEvaluator([RULE], { server: "s", tool: { name: "t", inputSchema }, args, caller: "ask" })(RULE);
}

test.each([
  ["beside a declared key", OPTIONS_SCHEMA, { FORCE: true }],
  ["beside an undeclared key", undefined, { path: "/a", PATH: "/b" }],
  ["under $ref", { $ref: "#/$defs/options", $defs: { options: OPTIONS_SCHEMA } }, { FORCE: true }],
  ["under allOf", { allOf: [OPTIONS_SCHEMA] }, { FORCE: true }],
  ["in a nested object", NESTED_SCHEMA, { options: { force: false, FORCE: true } }],
  ["in an array item", NESTED_SCHEMA, { steps: [{ force: false }, { Force: true }] }],
])("a key in another case %s makes a condition fail closed", (_, inputSchema, args) => {
  expect(evaluateRule(inputSchema, args)).toEqual({ reason: "two argument names differ only in case" });
});

test("the keys of a free-form map may differ only in case", () => {
  const args = { env: { http_proxy: "a", HTTP_PROXY: "a" }, options: { force: true }, steps: [null, { force: true }] };
  expect(evaluateRule(NESTED_SCHEMA, args)).toBe(false);
});
