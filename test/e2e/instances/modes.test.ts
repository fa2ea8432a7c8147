// One suite for the three processes that can run a server. Each expectation is written once, so all must agree.
import { describe, expect, test } from "bun:test";
import { statSync } from "node:fs";
import { createReferenceEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const PERMISSION_RULES = `[[permission.rules]]
decision = "deny"
pattern = "mcp__s__delete_item"
[[permission.rules]]
decision = "ask"
pattern = "mcp__s__cwd"`;

describe.each(["direct", "the daemon", "serve"])("with %s", (mode) => {
  const flags = mode === "direct" ? ["--direct"] : [];
  const buildArguments = (line) => [...line.split(" "), ...flags];

  async function createTestEnv(servers = { s: createStubEntry() }) {
    const testEnv = new TestEnvironment(servers);
    testEnv.writeSettings(PERMISSION_RULES);
    if (mode === "serve") await testEnv.startServe([], { env: { TZ: "Asia/Tokyo" } });
    testEnv.env.TZ = "Asia/Tokyo";
    return testEnv;
  }

  test("the server runs in the expected process", async () => {
    const testEnv = await createTestEnv();
    const pid = Number(await testEnv.runSuccessfully(buildArguments("call s pid")));
    const daemons = testEnv.listDaemons().map(({ command }) => (command.includes(" serve") ? "serve" : "the daemon"));
    expect([daemons, testEnv.listProcesses().some((each) => each.pid === pid)]).toEqual(
      mode === "direct" ? [[], false] : [[mode], true],
    );
  });

  test("output and exit codes", async () => {
    const testEnv = await createTestEnv();
    const cases = [
      ["call s echo message=hi", 0, "hi\n", ""],
      ["call s echo message=hi --json", 0, '{"content":[{"type":"text","text":"hi"}]}\n', ""],
      ["call s typed count=1790123456789012345 ratio=1.50", 0, '{"count":1790123456789012345,"ratio":1.50}\n', ""],
      ["call s env name=TZ", 0, "Asia/Tokyo\n", ""],
      ["call s fail", 1, "", "error: fail failed: upstream timeout\n"],
      ["call s throw", 1, "", /^error: server "s" answered with error -32000: no such row\n/],
      ["call s eco", 2, "", /^error: server "s" has no tool "eco"\nDid you mean "echo"/],
      ["call t echo", 2, "", /^error: unknown server "t"/],
      ["call s echo", 2, "", /^error: the arguments do not fit echo: "message" is required\n/],
      ["call s hang --timeout 1s", 5, "", /^error: server "s" did not answer within 1s\nIt was cancelled/],
      ["call s delete_item", 6, "", /^error: mcp__s__delete_item is refused by deny rule/],
      ["call s cwd", 6, "", /no user can be prompted\nPass --yes/],
      ["call s cwd --yes", 0, `${testEnv.cwd}\n`, ""],
      ["call s crash", 8, "", /^error: server "s" exited with code 7\n {2}\| fatal: out of cheese\n/],
    ];
    for (const [line, exitCode, stdout, stderr] of cases) {
      const expected = {
        exitCode,
        stdout,
        stderr: typeof stderr === "string" ? stderr : expect.stringMatching(stderr),
      };
      expect([line, await testEnv.run(buildArguments(line))]).toEqual([line, expected]);
    }
  });

  test("elicitations, approvals, resources and prompts", async () => {
    const testEnv = await createTestEnv({ s: createStubEntry(), e: createReferenceEntry("everything") });
    expect(JSON.parse(await testEnv.runSuccessfully(buildArguments("call s elicit --answer name=Ada")))).toEqual({
      action: "accept",
      content: { name: "Ada", age: 30 },
    });
    const terminal = testEnv.startTerminal(buildArguments("call s cwd"));
    await terminal.answerPrompt("Allow it?", "o");
    expect(await terminal.done).toMatchObject({ exitCode: 0, screen: expect.stringContaining(testEnv.cwd) });
    expect(await testEnv.runSuccessfully(buildArguments("resources list e"))).toContain("demo://resource/");
    expect(await testEnv.runSuccessfully(buildArguments("prompts get e args-prompt city=Oslo"))).toContain("Oslo");
  });

  test.each(["SIGINT", "SIGTERM"])("%s cancels a call at the server, and is exit 130", async (signal) => {
    const testEnv = await createTestEnv();
    const call = testEnv.start(buildArguments("call s hang"));
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
    call.child.kill(signal);
    expect(await call.done).toEqual({ exitCode: 130, stdout: "", stderr: "" });
    await waitUntil(() => getReceivedMessages(testEnv, "notifications/cancelled").length === 1);
  });

  test.each(["SIGINT", "SIGTERM"])("%s leaves a batch with a line for each call that was sent", async (signal) => {
    const testEnv = await createTestEnv();
    const stdin = [600_000, 1, 600_000, 1].map((ms) => JSON.stringify({ ms })).join("\n");
    const batch = testEnv.start(buildArguments("call s sleep --batch --jobs 2"), { stdin });
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 3);
    batch.child.kill(signal);
    const { exitCode, stdout, stderr } = await batch.done;
    expect([
      exitCode,
      parseJsonLines(stdout).map(({ line, error }) => `${line} ${error?.code ?? "ok"}`),
      stderr,
    ]).toEqual([
      130,
      ["1 interrupted", "2 ok", "3 interrupted"],
      "1 ok, 0 failed, 2 unknown, 1 unsent. The first unsent line is 4.\n",
    ]);
  });

  test("a call's exit code does not depend on whether its stdout is read", async () => {
    const testEnv = await createTestEnv();
    for (const [line, exitCode] of [
      ["call s echo message=hi", 0],
      ["call s fail --json", 1],
    ]) {
      const call = testEnv.start(buildArguments(line));
      call.child.stdout.destroy();
      expect((await call.done).exitCode).toBe(exitCode);
    }
  });

  test("a failure before the call is sent is not exit 1", async () => {
    const listErrorServerSource = `require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
      const { id, method } = JSON.parse(line);
      const result = { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } };
      const answer = method === "initialize" ? { result } : { error: { code: -32603, message: "no database" } };
      if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
    })`;
    const testEnv = await createTestEnv({ s: { command: "node", args: ["-e", listErrorServerSource] } });
    expect(await testEnv.run(buildArguments("call s echo"))).toMatchObject({
      exitCode: 4,
      stderr: expect.stringContaining("no database"),
    });
  });

  test("a server has the caller's umask, and times are shown in the caller's zone", async () => {
    const testEnv = await createTestEnv({
      s: {
        command: "sh",
        args: ["-c", 'touch "made$(umask)"; exec "$@"', "sh", createStubEntry().command, ...createStubEntry().args],
      },
    });
    for (const [umask, expectedMode] of [
      ["0077", 0o600],
      ["0002", 0o664],
    ]) {
      expect(
        (await testEnv.runShell(`umask ${umask}; chatcli ${buildArguments("call s count").join(" ")}`)).exitCode,
      ).toBe(0);
      expect(statSync(`${testEnv.cwd}/made${umask}`).mode & 0o777).toBe(expectedMode);
    }
    const message = { serverName: "s", channel: "c", content: "x", timestamp: "2020-01-01T00:00:00Z", seq: 1 };
    testEnv.write(`${testEnv.home}/mcp/channels.jsonl`, `${JSON.stringify(message)}\n`);
    expect(await testEnv.runSuccessfully("channels list", { env: { TZ: "America/Lima" } })).toContain("19:00:00");
  });
});
