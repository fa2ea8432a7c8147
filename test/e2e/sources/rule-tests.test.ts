import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { TestEnvironment } from "../../support/test-environment.ts";

const RUN_ACTION = { run: ["touch", "ran"] };
const TOOL_CALL = { server: "s", tool: "t" };
const RULES_FILE = {
  sources: [{ name: "am", webhook: { secret: "${UNSET}" }, channel: "alerts" }],
  rules: [
    {
      name: "page",
      server: "am",
      channel: "alerts",
      when: "data.labels.severity == 'page'",
      mode: "auto",
      action: RUN_ACTION,
    },
    { name: "log", rateLimit: "1h" },
  ],
};
const createAlertTest = (severity, fires) => ({ name: severity, server: "am", data: { labels: { severity } }, fires });

async function validateFile(file, flags = "") {
  const testEnv = new TestEnvironment();
  testEnv.write("t.json", file);
  testEnv.write("servers.json", { mcpServers: { s: { command: "never-run" } } });
  const { exitCode, stdout } = await testEnv.run(`triggers validate t.json --json${flags}`);
  const messages = JSON.parse(stdout).findings.map(({ message }) => message);
  expect(exitCode).toBe(messages.length > 0 ? 1 : 0);
  return messages;
}

test("validate runs the tests, each from an empty state, with no secret set and no action run", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("t.json", {
    ...RULES_FILE,
    tests: [createAlertTest("page", ["log", "page"]), createAlertTest("low", ["log"])],
  });
  expect(await testEnv.runSuccessfully("triggers validate t.json --strict")).toBe(
    "t.json: ok, 2 rules, 1 source, 2 tests",
  );
  expect([existsSync(`${testEnv.cwd}/ran`), existsSync(testEnv.home)]).toEqual([false, false]);
});

test("a failing test reports its cause", async () => {
  const tests = [
    createAlertTest("page", ["log"]),
    createAlertTest("low", ["log", "page", "pager"]),
    { ...createAlertTest("x", ["log", "page"]), data: {} },
  ];
  expect(await validateFile({ ...RULES_FILE, tests })).toEqual([
    'test #1 ("page"): "page" fires, and is not in "fires"',
    `test #2 ("low"): "page" does not fire: the condition is false: data.labels.severity == 'page'`,
    'test #2 ("low"): there is no rule "pager"',
    'test #3 ("x"): "page" does not fire: the message has no data.labels.severity',
  ]);
});

const withRule = (fields) => ({ rules: [{ name: "r", ...fields }] });
const withAction = (action, fields) => withRule({ mode: "auto", action, ...fields });
const withSource = (fields) => ({ sources: [{ name: "a", ...fields }] });

test.each([
  [withRule({ when: "data.a = 1" }), "invalid when: at character 8"],
  [withRule({ when: "dat.a == 1" }), 'unknown name "dat". Did you mean "data"?'],
  [withRule({ when: "data.list.exists(x, y > 1)" }), 'unknown name "y"'],
  [withRule({ when: "content.includes('a')" }), 'unknown function "includes"'],
  [withRule({ when: "content.matches('(')" }), "error parsing regexp"],
  [withRule({ when: "(".repeat(100_000) }), "invalid when"],
  [withRule({ when: "content.status == 'x'" }), 'content is text; the fields of JSON are in "data"'],
  [withRule({ when: "has(data.labels['a/b'])" }), "write 'key' in data.labels"],
  [withRule({ when: "matches(content, '(')" }), "error parsing regexp"],
  [withRule({ dedupWindow: "1m", dedupKey: "data.id" }), "dedupKey must name fields of the message"],
  [withRule({ dedupWindow: "1m", dedupKey: "{{id}}" }), "dedupKey must name fields of the message"],
  [withRule({ wen: "true" }), 'unknown key "wen"'],
  [withRule({ dedupKey: "{{data.id}}" }), "dedupKey does nothing without a dedupWindow"],
  [withRule({ maxRunsPerHour: 0 }), "must be a positive integer"],
  [withRule({ action: RUN_ACTION }), 'mode "notify" never runs an action'],
  [withAction(RUN_ACTION, { prompt: "p" }), '"prompt" is for the agent'],
  [withAction({}), 'exactly one of "run", "call", "post"'],
  [withAction({ ...RUN_ACTION, call: TOOL_CALL }), "exactly one of"],
  [withAction({ run: [] }), "run names no program"],
  [withAction({ run: "ls -l" }), '"run" must be a list of strings'],
  [withAction({ run: ["sh", "-c", "echo {{content}}"] }), "{{content}} is not allowed in run"],
  [withAction({ call: { server: "s" } }), '"tool" is required'],
  [withAction({ call: { server: "s", tool: "{{data.tool}}" } }), "is not allowed in the server or the tool"],
  [withAction({ post: { url: "https://example.com/{{data.id}}" } }), "{{data.id}} is not allowed in the url"],
  [withAction({ post: { url: "${URL}", headers: { a: "{{content}}" } } }), "is not allowed in headers"],
  [withAction({ post: { url: "example.com" } }), "not an http or https URL"],
  [withSource({}), 'exactly one of "webhook", "poll", "send"'],
  [withSource({ webhook: {} }), '"secret" is required'],
  [withSource({ webhook: { secret: "" } }), '"secret" is required'],
  [withSource({ name: "a/b", webhook: { secret: "s" } }), "part of its URL"],
  [withSource({ name: "chatcli", poll: TOOL_CALL }), "chatcli's own messages"],
  [withSource({ poll: { ...TOOL_CALL, every: "1d" } }), 'invalid every "1d"'],
  [withSource({ poll: TOOL_CALL, key: "id" }), '"key" works only in a poll with "each"'],
  [withSource({ webhook: { secret: "s", scheme: "strip" } }), '"scheme" must be one of github, gitlab, standard'],
  [withRule({ absentFor: "1h", threshold: { count: 2, within: "1m" } }), "absentFor cannot be combined with threshold"],
  [{ rules: [], tests: [{ content: "x" }] }, '"fires" is required'],
  [{ rules: [], tests: [{ fires: [] }] }, 'exactly one of "content", "data"'],
])("invalid file %# gets one diagnostic", async (file, message) => {
  expect(await validateFile(file)).toEqual([expect.stringContaining(message)]);
});

test("a template that cannot be parsed and a call that can fire its own rule are warnings", async () => {
  const callRule = { mode: "auto", action: { call: TOOL_CALL } };
  const rules = [
    { name: "template", prompt: "{{data.a b}} {{data['a b']}} {{contnet}} {{data.c}" },
    { name: "any-server", ...callRule },
    { name: "own-server", server: "s", ...callRule },
    { name: "other-server", server: "local", ...callRule },
    { name: "limited", rateLimit: "1s", ...callRule },
    { name: "deduplicated", dedupWindow: "1s", ...callRule },
    { name: "confirmed", ...callRule, mode: "confirm" },
  ];
  expect(await validateFile({ rules }, " --strict")).toEqual([
    'rule #1 ("template"): cannot parse {{data.a b}}',
    'rule #1 ("template"): unknown variable {{contnet}}',
    'rule #1 ("template"): cannot parse {{data.c: it has no closing }}',
    'rule #2 ("any-server"): the action calls "s", whose own messages can fire this rule again',
    'rule #3 ("own-server"): the action calls "s", whose own messages can fire this rule again',
  ]);
  const testEnv = new TestEnvironment();
  await testEnv.runSuccessfully(["triggers", "validate", testEnv.write("t.json", { rules })]);
});

test("triggers test replays the log with thresholds, hourly limits and absences", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([
    { name: "pair", threshold: { count: 2, within: "1h" } },
    { name: "limited", mode: "auto", action: RUN_ACTION, maxRunsPerHour: 1 },
    { name: "absent", absentFor: "2h" },
  ]);
  const storedAbsence = { serverName: "chatcli", channel: "absent", content: '{"rule":"absent"}' };
  const lines = [["00:00"], ["00:30"], ["02:31", storedAbsence], ["05:00"]].map(([time, fields], index) =>
    JSON.stringify({ serverName: "s", content: "x", timestamp: `2026-01-01T${time}:00Z`, seq: index + 1, ...fields }),
  );
  testEnv.write(`${testEnv.home}/mcp/channels.jsonl`, `${lines.join("\n")}\n`);
  const reports = await testEnv.runJson("triggers test");
  expect(
    reports.map(({ message, fires }) => [message.timestamp.slice(11, 16), ...fires.map(({ rule }) => rule)]),
  ).toEqual([
    ["00:00", "limited"],
    ["00:30", "pair"],
    ["02:30", "absent"],
    ["05:00", "limited"],
  ]);
  expect(reports[1].misses.map(({ key }) => key).toSorted()).toEqual(["absentFor", "maxRunsPerHour"]);
});

test("triggers test summarizes more than 20 messages, unless --all is given", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([
    { name: "sevens", contentRegex: "7", dedupWindow: "1h" },
    { name: "other", channel: "other" },
  ]);
  const stdin = Array.from({ length: 30 }, (_, index) => JSON.stringify({ content: `${index % 20}` })).join("\n");
  const summary = await testEnv.runSuccessfully("triggers test --messages -", { stdin });
  expect(summary.split("\n").map((line) => line.split(/ {2,}/))).toEqual([
    ["RULE", "FIRES", "LAST SEQ", "PREVENTED BY"],
    ["sevens", "2", "18", "contentRegex 27, dedupWindow 1"],
    ["other", "0", "-", "channel 30"],
  ]);
  expect((await testEnv.runSuccessfully("triggers test --messages - --all", { stdin })).split("\n")).toHaveLength(90);
});

test("with --mcp-config, sources count as servers, and a call must name a configured server", async () => {
  const sources = [
    { name: "cron", send: {} },
    { name: "p", poll: { ...TOOL_CALL, server: "t" } },
  ];
  const rules = ["cron", "p", "local", "chatcli"].map((server) => ({ name: server, server }));
  expect(await validateFile({ sources, rules }, " --mcp-config servers.json")).toEqual([
    '"p" calls the unknown server "t"',
  ]);
});

test("dedupKey defines duplicates, and a message that lacks its field is compared by content", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("t.json", withRule({ dedupWindow: "1m", dedupKey: "{{data.id}}" }));
  const contents = ['{"id":1,"at":1}', '{"id":1,"at":2}', '{"id":2}', '{"a":1}', '{"a":2}', '{"a":2}'];
  contents.push('{"id":null,"a":1}', '{"id":null,"a":2}', '{"id":"","a":1}', '{"id":"","a":2}');
  const results = await testEnv.runJson([
    "triggers",
    "test",
    "t.json",
    ...contents.flatMap((content) => ["--content", content]),
  ]);
  expect(results.map(({ fires }) => fires.length)).toEqual([1, 0, 1, 1, 1, 0, 1, 1, 1, 1]);
});

test("the schema describes every key of sources, actions and tests", async () => {
  const { properties } = await new TestEnvironment().runJson("config schema triggers");
  const { sources, rules, tests } = properties;
  expect(sources.items.properties.poll).toMatchObject({ required: ["server", "tool"], properties: { every: {} } });
  expect(sources.items.properties.webhook.required).toEqual(["secret"]);
  expect(Object.keys(rules.items.properties)).toContainValues(["when", "dedupKey", "maxRunsPerHour"]);
  expect(rules.items.properties.action.properties).toMatchObject({
    run: { type: "array" },
    call: { properties: { args: { description: expect.any(String) } } },
    post: { required: ["url"] },
  });
  expect(tests.items.required).toEqual(["fires"]);
  expect(sources.items.properties.webhook.properties.scheme.enum).toContainValues(["stripe", "query"]);
  expect(Object.keys(rules.items.properties)).toContainValues(["threshold", "absentFor", "groupBy"]);
  expect(tests.items.properties).toMatchObject({
    duration: { type: "string" },
    messages: { items: { properties: { at: { type: "string" }, content: { type: "string" } } } },
    fires: { items: { anyOf: [{ type: "string" }, { required: ["rule"], properties: { args: {}, body: {} } }] } },
  });
});
