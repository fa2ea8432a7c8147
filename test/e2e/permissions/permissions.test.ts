import { describe, expect, test } from "bun:test";
import { shareFixture } from "../../support/cleanup.ts";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { startToolCallingModel } from "../../support/mocks/model.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const formatRule = (decision, pattern = "mcp__s__count") =>
  `[[permission.rules]]\ndecision = "${decision}"\npattern = "${pattern}"\n`;

/** Whether `count` runs for a person, a model, a model under --yolo, and a trigger that lists it. No approver is present. */
const CASES = [
  ["no rule", {}, "", [true, false, true, true]],
  ["disabledTools", { disabledTools: ["mcp_count"], trust: true }, formatRule("allow"), [false, false, false, false]],
  ["outside enabledTools", { enabledTools: ["echo"], autoApprove: ["*"] }, "", [false, false, false, false]],
  [
    "deny after allow",
    { trust: true },
    formatRule("allow") + formatRule("deny", "mcp__**__c*t"),
    [false, false, false, false],
  ],
  ["a deny for the server", { trust: true }, formatRule("deny", "MCP__S"), [false, false, false, false]],
  ["ask over allow", { trust: true }, formatRule("allow", "mcp__*") + formatRule("ask"), [false, false, false, false]],
  ["an allow rule", {}, formatRule("allow", "mcp__s__*"), [true, true, true, true]],
  [
    "another tool's rules",
    {},
    formatRule("allow", "mcp__s__co") + formatRule("deny", "mcp__t__*"),
    [true, false, true, true],
  ],
  ["autoApprove", { autoApprove: ["mcp__s__count"] }, "", [true, true, true, true]],
  ["alwaysAllow", { alwaysAllow: ["count"] }, "", [true, true, true, true]],
  ["trust", { trust: true }, "", [true, true, true, true]],
  ["a rule with an unknown key", { trust: true }, `${formatRule("allow")}patern = "x"\n`, [false, false, false, false]],
  [
    "a misspelt table",
    { trust: true },
    formatRule("deny").replace("permission", "permissions"),
    [false, false, false, false],
  ],
];

// A route calls `count`, and returns whether it succeeded.

const createGatewayRoute = (flags, route) => async (testEnv) => {
  const { callTool } = await connectGatewayClient(testEnv, undefined, { flags, route });
  const result = await callTool("mcp__s__count").catch(() => ({ isError: true }));
  return result.isError !== true;
};
const createAskRoute = (flags) => async (testEnv) => /^\d+$/m.test((await testEnv.run(`ask go${flags}`)).stdout);
const createCallRoute = (flags, stdin) => async (testEnv) => {
  const { exitCode } = await testEnv.run(`call s count${flags}`, { stdin });
  expect([0, 3, 6]).toContain(exitCode);
  return exitCode === 0;
};
const createTriggerRoute = (ruleName) => async (testEnv) => {
  await testEnv.runSuccessfully(`channels send ${ruleName} go`);
  const isFinished = ({ state }) => state !== "queued" && state !== "running";
  const firing = await waitUntil(async () => (await testEnv.runJson(`triggers history ${ruleName}`)).find(isFinished));
  return firing.calls.some(({ outcome }) => outcome === "ok");
};

/** Each route has the index of its caller in the expected results of a case. */
const ON_DEMAND_ROUTES = [
  ["call", 0, createCallRoute("", "")],
  ["call --direct", 0, createCallRoute(" --direct", "")],
  ["call --batch", 0, createCallRoute(" --batch", "{}")],
  ["the gateway", 1, createGatewayRoute([])],
  ["the gateway with --yolo", 2, createGatewayRoute(["--yolo"])],
  ["the gateway on HTTP", 1, createGatewayRoute([], "HTTP")],
  ["the gateway on HTTP with --yolo", 2, createGatewayRoute(["--yolo"], "HTTP")],
  ["the gateway's call_tool", 1, createGatewayRoute([], "call_tool")],
  ["the gateway's call_tool with --yolo", 2, createGatewayRoute(["--yolo"], "call_tool")],
  ["ask", 1, createAskRoute("")],
  ["ask --yolo", 2, createAskRoute(" --yolo")],
];
const SERVE_ROUTES = [
  ["call", 0, createCallRoute("", "")],
  ["the gateway", 1, createGatewayRoute([])],
  ["a trigger run of the agent", 3, createTriggerRoute("agent")],
  ["a trigger run of a command", 3, createTriggerRoute("command")],
];

describe.each(CASES)("%s", (_title, entry, rules, expectedResults) => {
  describe.each([
    ["on demand", ON_DEMAND_ROUTES],
    ["through serve", SERVE_ROUTES],
  ])("%s", (_mode, routes) => {
    const getTestEnv = shareFixture(async () => {
      const testEnv = new TestEnvironment({ s: { ...createStubEntry(), ...entry } });
      testEnv.writeSettings(startToolCallingModel(["mcp__s__count"]).settings + rules);
      if (routes !== SERVE_ROUTES) return testEnv;
      const command = [...testEnv.program, "call", "s", "count"];
      const commonFields = { mode: "auto", prompt: "go", tools: ["mcp__s__count"] };
      testEnv.writeRules([
        { name: "agent", channel: "agent", ...commonFields },
        { name: "command", channel: "command", ...commonFields, command, pass_env: ["DENO_DIR"] },
      ]);
      await testEnv.startServe();
      return testEnv;
    });

    test.each(routes)("%s", async (_route, callerIndex, callTool) => {
      const testEnv = getTestEnv();
      const countCalls = () => getReceivedMessages(testEnv, "tools/call").length;
      const previousCallCount = countCalls();
      expect(await callTool(testEnv)).toBe(expectedResults[callerIndex]);
      expect(countCalls() - previousCallCount).toBe(Number(expectedResults[callerIndex]));
    });
  });
});

test("a refusal is exit 6 and names the rule, and --yes answers only an ask", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeSettings(
    `${formatRule("deny", "delete_item")}reason = "too risky"\nscope = "user"\n${formatRule("ask")}`,
  );
  expect(await testEnv.run("call s delete_item --yes")).toMatchObject({
    exitCode: 6,
    stderr: expect.stringContaining('deny rule "delete_item" (too risky)'),
  });
  expect(await testEnv.run("call s count")).toMatchObject({ exitCode: 6, stderr: expect.stringContaining("--yes") });
  expect(await testEnv.runSuccessfully("call s count --yes")).toBe("1");
  expect(await testEnv.runSuccessfully("tools s")).toMatch(
    /delete_item +deny rule "delete_item".*\n(.*\n)*count +ask rule "mcp__s__count"/,
  );
});

test("without an approver, a model is told the rule that would allow the call", async () => {
  const { callToolForText } = await connectGatewayClient(new TestEnvironment({ s: createStubEntry() }));
  expect(await callToolForText("mcp__s__count")).toContain('pattern = "mcp__s__count"');
});

test("the terminal prompt shows the arguments as text, and its default is no", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeSettings(formatRule("ask", "mcp__s__echo"));
  for (const [answer, exitCode] of [
    ["", 6],
    ["o", 0],
  ]) {
    const call = testEnv.startTerminal(["call", "s", "echo", "message=a\x1b[2J\u202eb"]);
    await call.answerPrompt("Allow it?", answer);
    expect(await call.done).toMatchObject({
      exitCode,
      screen: expect.stringContaining('"message": "a\\u001b[2J\\u202eb"'),
    });
  }
  expect(getReceivedMessages(testEnv, "tools/call").length).toBe(1);
});

test("Ctrl-C at the prompt is exit 130, and nothing is sent", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeSettings(formatRule("ask"));
  for (const flag of ["", " --direct"]) {
    const call = testEnv.startTerminal(`call s count${flag}`);
    await call.answerPrompt("Allow it?", "\x03");
    expect((await call.done).exitCode).toBe(130);
  }
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
});

test("the audit log has approvals and refusals, and no argument values", async () => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), autoApprove: ["echo"] } });
  testEnv.writeSettings(formatRule("deny"));
  await testEnv.runSuccessfully("call s echo message=private-words");
  await testEnv.run("call s count --direct");
  await testEnv.runSuccessfully("call s pid");
  const approval = {
    timestamp: expect.any(String),
    callId: expect.any(String),
    tool: "mcp__s__echo",
    caller: "call",
    decision: "allowed",
    rule: "autoApprove",
  };
  expect(parseJsonLines(testEnv.read(`${testEnv.home}/mcp/audit.jsonl`))).toEqual([
    approval,
    { ...approval, outcome: "ok", durationMs: expect.any(Number) },
    {
      timestamp: expect.any(String),
      tool: "mcp__s__count",
      caller: "call",
      decision: "refused",
      rule: 'deny rule "mcp__s__count"',
    },
  ]);
  expect(testEnv.read(`${testEnv.home}/chatcli.log`)).toContain("MCP tool auto-approved by config tool=echo");
});

test("an invalid rule is reported with its line", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeSettings(`${formatRule("deny")}\n${formatRule("allow")}patern = "x"\n`);
  expect((await testEnv.run("call demo echo message=hi")).stderr).toContain(
    "config.toml:8:1: unknown key permission.rules[2].patern",
  );
});
