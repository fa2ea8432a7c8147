import { expect, test } from "bun:test";
import { JsonDocument } from "../../lib/config/file/document.ts";
import { readRulesFile } from "../../lib/triggers/rules/rules-file.ts";
import { runRuleTests } from "../../lib/triggers/testing/rule-tests.ts";

const RUN_ACTION = { mode: "auto", action: { run: ["true"] } };
const createPostAction = (post) => ({ mode: "auto", action: { post: { url: "${URL}", ...post } } });
const createCallAction = (args) => ({ mode: "auto", action: { call: { server: "s", tool: "t", args } } });
const createMessages = (offsets) => offsets.split(" ").map((at) => ({ at, content: "x" }));
const createFirings = (offsets) => offsets.split(" ").map((at) => ({ rule: "r", at }));

/** The diagnostics of one test, without the prefix that names it. `rules` is a list, or the keys of the rule `r`. */
function getDiagnostics(rules, ruleTest) {
  const file = { rules: Array.isArray(rules) ? rules : [{ name: "r", ...rules }], tests: [ruleTest] };
  const document = new JsonDocument("t.json", JSON.stringify(file).replaceAll('"LONG"', "1790123456789012345"));
  const rulesFile = readRulesFile(document);
  runRuleTests(rulesFile.listTests(), rulesFile);
  return document.diagnostics.map(({ message, ...rest }) => ({
    ...rest,
    message: message.replace(/^test #1 .*?: /, ""),
  }));
}

const getMessages = (rules, ruleTest) => getDiagnostics(rules, ruleTest).map(({ message }) => message);

test.each([
  [{ threshold: { count: 3, within: "10m" } }, "0s 4m 9m 10m 11m 30m 31m 32m", "9m 32m"],
  [{ rateLimit: "5m" }, "0s 4m59.999s 5m 6m", "0s 5m"],
  [{ dedupWindow: "1h" }, "0s 30m 1h", "0s 1h"],
  [{ ...RUN_ACTION, maxRunsPerHour: 2 }, "0s 1m 2m 59m 1h 1h30s 1h1m", "0s 1m 1h 1h1m"],
  [{ absentFor: "1h" }, "30m 1h30m 10h 47h", "2h30m 11h 48h"],
  [{ absentFor: "1h" }, "47h30m", "1h"],
  [{ absentFor: "1h", rateLimit: "10h" }, "2h 4h 20h 47h30m", "1h 21h"],
])("the rule %j with messages at %s fires at %s", (rule, messageOffsets, firingOffsets) => {
  const ruleTest = { messages: createMessages(messageOffsets), duration: "48h", fires: createFirings(firingOffsets) };
  expect(getMessages(rule, ruleTest)).toEqual([]);
  expect(getMessages(rule, { ...ruleTest, fires: ruleTest.fires.slice(1) })).toEqual(["firing 1 is not as expected"]);
});

test("a duration needs no message, and a timeline without one ends at its last message", () => {
  expect(getMessages({ absentFor: "1h" }, { duration: "5h", fires: createFirings("1h") })).toEqual([]);
  expect(getMessages({ absentFor: "1h" }, { content: "x", duration: "59m", fires: [] })).toEqual([]);
  expect(getMessages({ absentFor: "1h" }, { messages: createMessages("30m"), fires: [] })).toEqual([]);
});

test("a timeline's firings are ordered, and a single message's are not", () => {
  const rules = [{ name: "a" }, { name: "b" }];
  expect(getMessages(rules, { content: "x", fires: ["b", "a"] })).toEqual([]);
  expect(getMessages(rules, { messages: [{ content: "x" }], fires: ["a", "b"] })).toEqual([]);
  expect(getMessages(rules, { messages: [{ content: "x" }], fires: ["b", "a"] })).toHaveLength(1);
});

test("a failing timeline shows the expected and actual firings side by side, with their times", () => {
  const ruleTest = { messages: createMessages("0s 4m 25h1m0.5s 30h"), fires: ["r", ...createFirings("4m")] };
  expect(getDiagnostics({ rateLimit: "5m" }, ruleTest)).toMatchObject([
    {
      message: "firing 2 is not as expected",
      details: [
        "     EXPECTED  ACTUAL",
        "  1  r         r at 0s",
        "> 2  r at 4m   r at 25h1m0.5s",
        "> 3  -         r at 30h",
      ],
      hint: expect.stringContaining('Message 2 does not fire "r": it fired within its rateLimit of 5m'),
    },
  ]);
});

test("the table of a long timeline shows only the rows near the first difference", () => {
  const [{ details }] = getDiagnostics({}, { messages: Array(200).fill({ data: 1 }), fires: Array(50).fill("r") });
  expect([details.length, details[1], details[6], details.at(-1)]).toEqual([
    22,
    "  46  r         r at 0s",
    "> 51  -         r at 0s",
    "… 135 more",
  ]);
});

const FORM_HEADERS = { "Content-Type": "application/x-www-form-urlencoded" };

test.each([
  [createPostAction({ body: { b: "{{data.id}}", a: "{{data.t}}!" } }), "body", { a: "a&b!", b: "LONG" }, { a: "a&b!" }],
  [createPostAction({ body: "{{data.t}}" }), "body", "a&b", "a"],
  [createPostAction({ body: "t={{data.t}}", headers: FORM_HEADERS }), "body", "t=a%26b", "t=a&b"],
  [createCallAction({ id: "{{data.id}}" }), "args", { id: "LONG" }, { id: 1790123456789012200 }],
  [{ prompt: "{{data.t}} {{timestamp}}" }, "prompt", "a&b 2000-01-01T00:00:00Z", "a&b"],
])("with the rule %j, %s is compared with what would be sent", (rule, key, correctValue, wrongValue) => {
  const message = { data: { t: "a&b", id: "LONG" } };
  for (const input of [message, { messages: [message] }]) {
    expect(getMessages(rule, { ...input, fires: [{ rule: "r", at: "0s", [key]: correctValue }] })).toEqual([]);
    expect(getDiagnostics(rule, { ...input, fires: [{ rule: "r", [key]: wrongValue }] })).toMatchObject([
      {
        message: `the ${key} of "r" is not as expected`,
        details: [`expected  ${JSON.stringify(wrongValue)}`, expect.stringMatching(/^actual {4}\S/)],
      },
    ]);
  }
});

test.each([
  [{ prompt: "{{data.nmae}} {{data.empty}}" }, ["r", "r"], '"r" uses {{data.nmae}}, which the message lacks'],
  [createPostAction({ body: ["{{metadata.a}}"] }), ["r", "r"], '"r" uses {{metadata.a}}, which the message lacks'],
  [createCallAction({ path: "/{{data.empty}}" }), ["r", "r"], 'the call of "r" fails: {{data.empty}} is null or empty'],
  [{ absentFor: "1h", groupBy: "{{data.hots}}" }, [], '"r" uses {{data.hots}}, which the message lacks'],
])("the rule %j gets one warning about its template", (rule, fires, message) => {
  const messages = Array(2).fill({ data: { empty: "" } });
  expect(getDiagnostics(rule, { messages, fires })).toMatchObject([{ severity: "warning", message }]);
});

test.each([
  [{ messages: [], content: "x", fires: [] }, 'exactly one of "content", "data", "messages"'],
  [{ messages: {}, fires: [] }, '"messages" must be a list'],
  [{ messages: ["x"], fires: [] }, 'exactly one of "content", "data"'],
  [{ messages: [{ content: 1 }], fires: [] }, '"content" must be a string'],
  [{ messages: createMessages("1d"), fires: [] }, 'invalid at "1d"'],
  [{ messages: createMessages("-1s"), fires: [] }, 'invalid at "-1s"'],
  [{ messages: createMessages("2m 1m"), fires: [] }, 'at "1m" is before the previous message'],
  [{ messages: createMessages("2m"), duration: "1m", fires: [] }, 'duration "1m" ends before the last message'],
  [{ duration: "1m", fires: [1] }, "must be a string or an object"],
  [{ duration: "1m", fires: [{ at: "0s" }] }, '"rule" is required'],
  [{ duration: "1m", fires: [{ rule: "q" }] }, 'there is no rule "q"'],
  [{ content: "x", fires: [{ rule: "r", body: {} }] }, 'the rule "r" sends no "body"'],
  [{ content: "x", fires: [{ rule: "r", promt: "p" }] }, 'unknown key "promt"'],
  [{ content: "x", fires: [{ rule: "r", at: "1m" }] }, '"r" fires at 0s, not 1m'],
])("the test %j is an error", (ruleTest, message) => {
  expect(getDiagnostics({}, ruleTest)).toMatchObject([
    { severity: "error", message: expect.stringContaining(message) },
  ]);
});
