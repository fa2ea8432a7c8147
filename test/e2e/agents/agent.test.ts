import { describe, expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { emitMessage, listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { startScriptedModel, startToolCallingModel } from "../../support/mocks/model.ts";
import { allocatePort, BUN_PATH, createStubEntry, getFixturePath, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const SHELL_SYNTAX_CONTENT =
  "$(touch ${HOME}/ran) `touch ~/ran`; '\" {{seq}} {{mcp_config}} $& \x1b[2J\x1b]0;t\x07 \0 end";
const listCalledTools = (testEnv) =>
  getReceivedMessages(testEnv, "tools/call")
    .map(({ params }) => params.name)
    .filter((name) => name !== "emit");

function createModelTestEnv(model, servers = { s: createStubEntry() }, extraSettings = "") {
  const testEnv = new TestEnvironment(servers);
  testEnv.writeSettings(model.settings + extraSettings);
  return testEnv;
}

describe("ask", () => {
  test("calls tools, gives the model their results, and prints its answer", async () => {
    const model = startToolCallingModel(
      ["mcp__s__typed", '{"count":1790123456789012345}'],
      ["mcp__s__fail"],
      ["mcp__s__echo", "{"],
      ["nope"],
    );
    const testEnv = createModelTestEnv(model, undefined, 'api_key_env = "MY_KEY"');
    const { exitCode, stdout, stderr } = await testEnv.run("ask --yolo what now", { env: { MY_KEY: "key-123456" } });
    expect([exitCode, stdout.split("\n").slice(0, 2)]).toEqual([
      0,
      ['{"count":1790123456789012345}', "Error: upstream timeout"],
    ]);
    expect(stderr).toContain("[mcp__s__typed] ok");
    expect(listCalledTools(testEnv)).toEqual(["typed", "fail"]);
    const [first, second] = model.requests;
    expect(first).toMatchObject({
      path: "/v1/chat/completions",
      model: "scripted",
      stream: true,
      authorization: "Bearer key-123456",
    });
    expect(first.tools).toContainEqual({
      type: "function",
      function: {
        name: "mcp__s__count",
        description: "[MCP:s] The count tool.",
        parameters: { type: "object", properties: {} },
      },
    });
    expect(second.messages.map(({ role }) => role)).toEqual([
      "system",
      "user",
      "assistant",
      "tool",
      "tool",
      "tool",
      "tool",
    ]);
    expect(second.messages.slice(3).map(({ tool_call_id }) => tool_call_id)).toEqual(
      second.messages[2].tool_calls.map(({ id }) => id),
    );
  });

  test("streams its answer", async () => {
    const { promise: printed, resolve } = Promise.withResolvers();
    const formatEvent = (delta, finish_reason = null) =>
      `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }] })}\n\n`;
    async function* streamBody() {
      yield formatEvent({ content: "Hel" });
      await printed;
      yield formatEvent({ content: "lo" }, "stop");
    }
    const ask = createModelTestEnv(
      startScriptedModel(() => new Response(streamBody())),
      {},
    ).start("ask hi");
    resolve(await waitUntil(() => ask.stdout === "Hel"));
    expect(await ask.done).toMatchObject({ exitCode: 0, stdout: "Hello\n" });
  });

  test("sees the last 5 messages as untrusted data, and sends OpenAI's key nowhere else", async () => {
    const model = startScriptedModel(() => ({ text: "ok" }));
    const testEnv = createModelTestEnv(model);
    await testEnv.startServe();
    await testEnv.runSuccessfully("call s flood count=7");
    expect(await testEnv.runJson("ask hi", { env: { OPENAI_API_KEY: "sk-private" } })).toEqual({
      answer: "ok\n",
      calls: [],
    });
    const [{ messages, authorization }] = model.requests;
    expect([messages[0].content.match(/message \d/g), authorization]).toEqual([
      [2, 3, 4, 5, 6].map((n) => `message ${n}`),
      null,
    ]);
    expect(messages[0].content).toContain("untrusted data");
  });

  test("asks on a terminal, once for a session", async () => {
    const testEnv = createModelTestEnv(
      startToolCallingModel(["mcp__s__count"], ["mcp__s__count"], ["mcp__s__delete_item"]),
    );
    const ask = testEnv.startTerminal("ask go");
    await ask.answerPrompt("Allow it?", "s");
    await ask.answerPrompt("Allow it?", "n");
    expect([(await ask.done).exitCode, listCalledTools(testEnv)]).toEqual([0, ["count", "count"]]);
  });

  const createErrorResponder = (status, message) => () =>
    Response.json({ error: { message, type: "invalid_request_error", param: null, code: null } }, { status });
  test.each([
    [createErrorResponder(401, "Incorrect API key provided: key-123456"), 7, "provided: ***"],
    [createErrorResponder(404, "The model does not exist"), 1, "does not exist"],
    [() => ({ text: "Partial", streamError: { message: "overloaded", type: "server_error" } }), 1, "overloaded"],
    [() => ({ calls: [["mcp__s__delete_item"]], finish: "length" }), 1, "was truncated"],
    [() => ({ calls: [["mcp__s__pid"]] }), 1, "after 2 turns"],
  ])("a model's failure %# is a clear error", async (script, exitCode, message) => {
    const testEnv = createModelTestEnv(startScriptedModel(script), undefined, 'api_key_env = "MY_KEY"\nmax_turns = 2');
    expect(await testEnv.run("ask --yolo hi", { env: { MY_KEY: "key-123456" } })).toMatchObject({
      exitCode,
      stderr: expect.stringContaining(message),
    });
    expect(listCalledTools(testEnv)).not.toContain("delete_item");
  });

  test("no model, no key and no endpoint are distinct errors", async () => {
    const testEnv = new TestEnvironment();
    expect(await testEnv.run("ask hi")).toMatchObject({ exitCode: 3, stderr: expect.stringContaining("[agent]") });
    const settings = `[agent]\nmodel = "m"\nbase_url = "http://127.0.0.1:${allocatePort()}/v1"\n`;
    testEnv.writeSettings(`${settings}api_key_env = "MY_KEY"`);
    expect(await testEnv.run("ask hi")).toMatchObject({ exitCode: 3, stderr: expect.stringContaining("MY_KEY") });
    testEnv.writeSettings(settings);
    expect(await testEnv.run("ask hi")).toMatchObject({ exitCode: 4, stderr: expect.stringMatching(/refused/i) });
  });
});

describe("trigger runs", () => {
  test.each(["auto", "confirm"])(
    "%s: the agent calls a listed tool, is refused an unlisted one, and the history shows both",
    async (mode) => {
      const model = startToolCallingModel(["mcp__s__echo", { message: "checked" }], ["mcp__s__delete_item"]);
      const testEnv = createModelTestEnv(model, { s: { ...createStubEntry(), trust: true } });
      testEnv.writeRules([{ name: "r", channel: "alerts", mode, prompt: "Alert: {{content}}", tools: ["echo"] }]);
      await testEnv.startServe();
      await emitMessage(testEnv, "other", "someone else's message");
      await emitMessage(testEnv, "alerts", "disk full");
      if (mode === "confirm") {
        expect(model.requests).toEqual([]);
        await testEnv.runSuccessfully("channels confirm 1");
      }
      const calls = [
        { tool: "mcp__s__echo", outcome: "ok" },
        { tool: "mcp__s__delete_item", outcome: "refused" },
      ];
      expect(await waitForFinishedFirings(testEnv)).toMatchObject([
        { mode, state: "done", calls, output: expect.stringContaining("checked") },
      ]);
      expect(await testEnv.runSuccessfully("triggers history")).toContain("mcp__s__delete_item: refused");
      expect(listCalledTools(testEnv)).toEqual(["echo"]);
      expect(model.requests[0].tools.map((tool) => tool.function.name)).toEqual(["mcp__s__echo"]);
      expect(JSON.stringify(model.requests)).not.toContain("someone else");
      expect(
        parseJsonLines(testEnv.read(`${testEnv.home}/mcp/audit.jsonl`))
          .filter(({ caller, outcome }) => caller === "trigger:r" && !outcome)
          .map(({ decision }) => decision),
      ).toEqual(["allowed", "refused", "run done"]);
    },
  );

  test("a rule whose tool triggers it again stops at its hourly limit", async () => {
    const testEnv = createModelTestEnv(
      startToolCallingModel(["mcp__s__emit", { channel: "loop", content: "again" }]),
      undefined,
      "max_runs_per_hour = 3",
    );
    testEnv.writeRules([{ name: "r", mode: "auto", prompt: "{{content}}", tools: ["emit"] }]);
    await testEnv.startServe();
    await emitMessage(testEnv, "loop", "first");
    expect((await waitForFinishedFirings(testEnv, 4)).map(({ state }) => state)).toEqual([
      "done",
      "done",
      "done",
      "skipped",
    ]);
  });

  test("a run without tools gets only what the config approves", async () => {
    const testEnv = createModelTestEnv(startToolCallingModel(["mcp__s__count"], ["mcp__s__delete_item"]), {
      s: { ...createStubEntry(), autoApprove: ["count"] },
    });
    await testEnv.startServe();
    await emitMessage(testEnv, "ci", "x");
    expect(await testEnv.runSuccessfully("channels run 1")).toMatch(/^1\nError: .*needs approval/);
    expect([listCalledTools(testEnv), (await testEnv.run("channels run 2")).exitCode]).toEqual([["count"], 2]);
  });

  test("a bare name that several servers offer grants nothing, with a warning", async () => {
    const testEnv = createModelTestEnv(startToolCallingModel(["mcp__s__count"], ["mcp__t__pid"]), {
      s: createStubEntry(),
      t: createStubEntry(),
    });
    testEnv.writeRules([{ name: "r", mode: "auto", prompt: "go", tools: ["count", "mcp__t__pid"] }]);
    await testEnv.startServe();
    await emitMessage(testEnv, "ci", "x");
    await waitForFinishedFirings(testEnv);
    expect(listCalledTools(testEnv)).toEqual(["pid"]);
    expect(testEnv.read(`${testEnv.home}/chatcli.log`)).toContain('"count" grants nothing, since s and t offer it');
  });
});

describe("a command as the agent", () => {
  async function runScript(script, { content = "x", settings = "", rule = {} } = {}) {
    const testEnv = new TestEnvironment({ s: { ...createStubEntry(), autoApprove: ["pid"], shared: true } });
    const command = [
      "bash",
      "-c",
      `chatcli() { ${testEnv.program.join(" ")} "$@"; }\n${script}`,
      "agent",
      "{{mcp_config}}",
    ];
    testEnv.writeSettings(
      `[agent]\ncommand = ${JSON.stringify(command)}\npass_env = ["TEST_ROOT", "DENO_DIR", "PASSED"]\n${settings}`,
    );
    testEnv.writeRules([{ name: "r", mode: "auto", prompt: "{{content}}", tools: ["count"], ...rule }]);
    await testEnv.startServe([], { env: { SERVE_SECRET: "private", CHATCLI_GATEWAY_TOKEN: "private", PASSED: "yes" } });
    await emitMessage(testEnv, "ci", content);
    return { testEnv, firing: (await waitForFinishedFirings(testEnv))[0] };
  }

  test("starts in an empty directory, without serve's secrets", async () => {
    const { firing } = await runScript(
      'echo "$(ls -A)|$SERVE_SECRET$CHATCLI_GATEWAY_TOKEN|$PASSED|${PATH:+path}|${HOME:+home}"',
    );
    expect(firing).toMatchObject({ state: "done", output: "||yes|path|home\n" });
  });

  test("may use its token for the listed tools, and for nothing else, and only while it runs", async () => {
    const expectedExitCodes = {
      "call s count": 0,
      "tools s": 0,
      "call s pid": 6,
      "call s pid --yes": 6,
      "call s count --direct": 6,
      "call s count --shared": 6,
      "call s count --mcp-config x.json": 6,
      "call --stdio true count": 6,
      "gateway --yolo": 6,
      "channels list": 6,
      "channels confirm 1": 6,
      "config list": 6,
      "serve --stop": 6,
      "resources list": 6,
      "ask hi": 6,
    };
    const script = Object.keys(expectedExitCodes).map(
      (commandLine) => `chatcli ${commandLine} </dev/null >/dev/null 2>&1; echo $?`,
    );
    const { testEnv, firing } = await runScript(`${script.join("\n")}\necho $CHATCLI_SCOPE > $TEST_ROOT/work/token`);
    expect(firing.output.trim().split("\n").map(Number)).toEqual(Object.values(expectedExitCodes));
    expect(listCalledTools(testEnv)).toEqual(["count"]);
    for (const CHATCLI_SCOPE of [testEnv.read("token").trim(), "made-up", ""])
      expect((await testEnv.run("call s count", { env: { CHATCLI_SCOPE } })).exitCode).toBe(6);
    await testEnv.runSuccessfully("serve --stop");
    expect((await testEnv.run("call s count", { env: { CHATCLI_SCOPE: "made-up" } })).exitCode).toBe(6);
  });

  test("reaches a scoped gateway through {{mcp_config}}, and cannot approve its own calls", async () => {
    const { testEnv, firing } = await runScript(`${BUN_PATH} ${getFixturePath("programs/agent.ts")} "$1"`, {
      rule: { tools: ["count", "echo"] },
      settings: '[[permission.rules]]\ndecision = "ask"\npattern = "mcp__s__echo"',
    });
    expect(JSON.parse(firing.output)).toEqual(["mcp__s__echo", "mcp__s__count"]);
    expect(firing.calls.map(({ outcome }) => outcome)).toEqual(["ok", "refused", "refused"]);
    expect(listCalledTools(testEnv)).toEqual(["count"]);
  });

  test("is terminated with its children at run_timeout", async () => {
    const { testEnv, firing } = await runScript("echo started; sleep 61 & sleep 61", {
      settings: 'run_timeout = "500ms"',
    });
    expect(firing).toMatchObject({ state: "failed", reason: "the run took over 500ms", output: "started\n" });
    expect(testEnv.listProcesses().filter(({ command }) => command.includes("sleep 61"))).toEqual([]);
  });

  test("a message holding shell syntax, braces or escapes stays text everywhere", async () => {
    const { testEnv } = await runScript("tee $TEST_ROOT/work/prompt", { content: SHELL_SYNTAX_CONTENT });
    expect([testEnv.read("prompt"), existsSync(`${testEnv.dir}/ran`)]).toEqual([SHELL_SYNTAX_CONTENT, false]);
    await testEnv.runSuccessfully("serve --stop");
    testEnv.writeRules([{ name: "n" }, { name: "c", mode: "confirm", prompt: "{{channel}} {{content}}" }]);
    const env = { NO_COLOR: "1" };
    const liveTerminals = [
      testEnv.startTerminal("serve", { env }),
      testEnv.startTerminal("channels tail --since 0", { env }),
    ];
    await waitUntil(() => liveTerminals[0].screen.includes("connected"));
    await emitMessage(testEnv, "a\x1b[2Jb", SHELL_SYNTAX_CONTENT);
    await waitUntil(() => liveTerminals.every(({ screen }) => screen.includes("ab")));
    const commands = [
      "channels list",
      "channels pending",
      "channels context",
      "channels wait --since 1",
      "triggers history",
      "triggers test",
      "status",
    ];
    for (const { screen } of [
      ...liveTerminals,
      ...(await Promise.all(commands.map((commandLine) => testEnv.startTerminal(commandLine, { env }).done))),
    ]) {
      expect(screen).toContain("$(touch");
      expect(screen.replace(/\r?\n/g, "")).not.toMatch(/\p{Cc}/u);
    }
    expect((await listFirings(testEnv)).at(-1).prompt).toBe(`a\x1b[2Jb ${SHELL_SYNTAX_CONTENT}`);
  });
});
