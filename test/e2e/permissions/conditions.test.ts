import { expect, test } from "bun:test";
import { Validator } from "@cfworker/json-schema";
import { parse } from "smol-toml";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createReferenceEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const formatRule = (decision, pattern, when) =>
  `[[permission.rules]]\ndecision = "${decision}"\npattern = "${pattern}"\n${when ? `when = "${when}"\n` : ""}`;
const formatTest = (tool, args, decision, extraLine = "") =>
  `[[permission.tests]]\ntool = "${tool}"\nargs = ${args}\nexpect = "${decision}"\n${extraLine}\n`;
const WRITE_RULE = formatRule("deny", "mcp__files__write_file", "!isPathWithin(args.path, '/srv/out')");

function createEnvironment(settings) {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeSettings(settings);
  return testEnv;
}

test("tools lists a tool with its conditional rules, and the gateway does not hide it", async () => {
  const testEnv = createEnvironment(
    formatRule("deny", "echo", "args.message == 'no'") + formatRule("allow", "mcp__s__*"),
  );
  const description = `deny rule "echo" when args.message == 'no'; otherwise allow rule "mcp__s__*"`;
  expect(await testEnv.runSuccessfully("tools s")).toContain(description);
  expect(await (await connectGatewayClient(testEnv)).listToolNames()).toContain("mcp__s__echo");
});

test("a condition sees coerced arguments, which are validated even with --no-check", async () => {
  const testEnv = createEnvironment(formatRule("deny", "typed", "args.dryRun == false || args.count > 5"));
  expect(await testEnv.runSuccessfully("call s typed dryRun=true count=5")).toBe('{"dryRun":true,"count":5}');
  expect((await testEnv.run("call s typed dryRun=true count=6")).exitCode).toBe(6);
  expect(await testEnv.run('call s typed --no-check --args {"dryRun":"false","count":1}')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("--no-check does not apply"),
  });
  expect(getReceivedMessages(testEnv, "tools/call")).toHaveLength(1);
});

test("--no-check needs the tool list only for a tool with a conditional rule", async () => {
  const testEnv = createEnvironment(formatRule("deny", "echo", "args.message == 'no'") + formatRule("deny", "pid"));
  const failToolList = ({ id, method }, { send }) => {
    if (method === "tools/list") send({ id, error: { code: -32603, message: "backend unavailable" } });
    return method === "tools/list";
  };
  testEnv.writeServers({ s: createScriptedEntry(failToolList) });
  expect(await testEnv.runSuccessfully("call s count --no-check --args {}")).toBe("ran");
  expect((await testEnv.run("call s pid --no-check --args {}")).exitCode).toBe(6);
  expect((await testEnv.run('call s echo --no-check --args {"message":"hi"}')).stderr).toContain("backend unavailable");
  expect(getReceivedMessages(testEnv, "tools/call")).toHaveLength(1);
});

test("call --dry-run shows the rule that decides for its arguments, and sends nothing", async () => {
  const testEnv = createEnvironment(
    formatRule("deny", "echo", "args.message == 'no'") + formatRule("allow", "mcp__s__echo", "args.message == 'yes'"),
  );
  for (const [message, exitCode, rule] of [
    ["no", 6, `deny rule "echo" when args.message == 'no'`],
    ["yes", 0, `allow rule "mcp__s__echo" when args.message == 'yes'`],
    ["other", 0, ": allow."],
  ]) {
    const result = await testEnv.run(`call s echo message=${message} --dry-run`);
    expect([result.exitCode, result.stderr]).toEqual([exitCode, expect.stringContaining(rule)]);
  }
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
});

test("a refusal says why a condition cannot be evaluated, and the audit log has no argument value", async () => {
  const when = "isPathWithin(args.message, '/srv')";
  const testEnv = createEnvironment(formatRule("deny", "echo", when));
  const reason = 'cannot be evaluated: cannot convert "~/private" to an absolute path';
  expect(await testEnv.run("call s echo message=~/private")).toMatchObject({
    exitCode: 6,
    stderr: expect.stringContaining(`its condition ${reason}`),
  });
  testEnv.writeSettings(formatRule("allow", "mcp__s__echo", when));
  const { callToolForText } = await connectGatewayClient(testEnv);
  expect(await callToolForText("mcp__s__echo", { message: "~/private" })).toContain(reason);
  expect(await callToolForText("mcp__s__echo", { message: "/srv/a" })).toBe("/srv/a");
  const auditLog = testEnv.read(`${testEnv.home}/mcp/audit.jsonl`);
  expect(auditLog).toContain(when);
  expect(auditLog).not.toContain("private");
});

test("a condition reads the caller and the annotations, also for a built-in tool", async () => {
  const when = "caller == 'gateway' && server == 's' && tool != '' && !annotations.readOnlyHint";
  const testEnv = createEnvironment(
    formatRule("deny", "mcp__s", when) + formatRule("deny", "mcp__chatcli", "args.action == 'ack'"),
  );
  testEnv.writeServers({ s: createReferenceEntry("filesystem", testEnv.cwd) });
  const { callToolForText } = await connectGatewayClient(testEnv, undefined, { flags: ["--yolo"] });
  expect(await callToolForText("mcp__s__create_directory", { path: "a" })).toContain(`when ${when}`);
  expect(await callToolForText("mcp__s__list_allowed_directories")).toContain(testEnv.cwd);
  expect(await testEnv.runSuccessfully("call s create_directory path=a")).toContain("created");
  expect(await callToolForText("channels", { action: "ack" })).toContain("is refused by");
  expect(await callToolForText("channels", { action: "list" })).not.toContain("is refused by");
});

test.each([
  [
    formatRule("deny", "count", "arg.x == 1"),
    'config.toml:4:1: invalid when: unknown name "arg". Did you mean "args"?',
  ],
  [formatRule("deny", "mcp__s__count(secret/**)"), "config.toml:3:1: the deny pattern"],
])("an invalid rule refuses every call: %#", async (settings, message) => {
  const testEnv = createEnvironment(settings);
  expect(await testEnv.run("call s echo message=hi")).toMatchObject({
    exitCode: 3,
    stderr: expect.stringContaining(message),
  });
  expect(await testEnv.run("config validate")).toMatchObject({ exitCode: 1 });
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
});

test("another program's pattern is a warning, and an invalid test does not refuse calls", async () => {
  const testEnv = createEnvironment(formatRule("deny", "Bash(rm *)"));
  expect(await testEnv.runSuccessfully("config validate")).toContain(
    'warning: the deny pattern "Bash(rm *)" cannot match',
  );
  expect((await testEnv.run("config validate --strict")).exitCode).toBe(1);
  testEnv.writeSettings(formatTest("echo", "{}", "allow"));
  expect((await testEnv.run("config validate")).stdout).toContain(":2:1: error: permission.tests[1].tool must be");
  expect(await testEnv.runSuccessfully("call s count")).toBe("1");
});

test("config validate runs permission tests against the rules of all files, and starts no server", async () => {
  const tests = [
    formatTest("mcp__files__write_file", '{ path = "/srv/out/../secret" }', "deny"),
    formatTest("mcp__files__write_file", '{ path = "/srv/out/a" }', "ask"),
    formatTest("mcp__files__write_file", '{ path = "/srv/out/a" }', "allow", 'caller = "trigger"'),
    formatTest("mcp__s__drop", "{}", "deny", "annotations = { destructiveHint = true }"),
    formatTest("mcp__chatcli__channels", "{}", "allow"),
  ];
  const testEnv = createEnvironment(formatRule("deny", "mcp__s", "annotations.destructiveHint") + tests.join(""));
  testEnv.write("../.jarvis-code/config.toml", WRITE_RULE);
  expect(await testEnv.runSuccessfully("config validate")).toContain("ok, 1 permission rule, 5 tests");
  expect(getReceivedMessages(testEnv)).toEqual([]);
});

test.each([
  [WRITE_RULE + formatTest("mcp__files__write_file", '{ path = "~/a" }', "allow"), 8, "expected allow, but got deny"],
  [WRITE_RULE + formatRule("ask", "*", "args.a ="), 8, "invalid when: at character 8"],
  [`${WRITE_RULE}\n${formatTest("mcp__s__t", "{}", "ask", "arg = 1")}`, 10, "unknown key permission.tests[1].arg"],
])("config validate reports an error at its line: %#", async (settings, line, message) => {
  const testEnv = new TestEnvironment();
  testEnv.write("policy.toml", settings);
  const { exitCode, stdout } = await testEnv.run("config validate policy.toml --format github");
  expect([exitCode, stdout]).toEqual([1, expect.stringContaining(`::error file=policy.toml,line=${line},col=1::`)]);
  expect(stdout).toContain(message);
});

test("the editor schema accepts rules and tests, and rejects a misspelt key", async () => {
  const validator = new Validator(await new TestEnvironment().runJson("config schema settings"), { defaultDraft: "7" });
  const isValid = (settings) => validator.validate(structuredClone(parse(settings))).valid;
  expect(isValid(`[agent]\nrun_timeout = "5m"\n${WRITE_RULE}${formatTest("mcp__s__t", "{ a = 1 }", "ask")}`)).toBe(
    true,
  );
  expect(isValid(WRITE_RULE.replace("when", "wen"))).toBe(false);
  expect(isValid(formatTest("mcp__s__t", "{}", "refuse"))).toBe(false);
});
