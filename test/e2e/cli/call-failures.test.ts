import { describe, expect, test } from "bun:test";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createTestEnv = (options) => new TestEnvironment({ s: createStubEntry(options) });
const getToolCalls = (testEnv) => getReceivedMessages(testEnv, "tools/call");

describe.each(["", " --direct"])("a failing server%s", (flag) => {
  test.each([
    [{ command: "no-such-program" }, 'the program "no-such-program" was not found'],
    [{ command: "node server.js" }, 'Put its arguments in "args"'],
    [{ command: "/etc/passwd" }, "cannot be run"],
    [{ ...createStubEntry(), cwd: "/no/such/directory" }, "is not a directory"],
    [{ command: "sh", args: ["-c", "echo missing token >&2; exit 3"] }, "exited with code 3\n  | missing token"],
    [{ ...createStubEntry({ silent: true, linger: true }), initTimeout: 0.5 }, 'raise the entry\'s "initTimeout"'],
    [
      { command: "sh", args: ["-c", "echo Usage: tool; sleep 60"], startupTimeoutMs: 300 },
      "(stdout, not MCP) Usage: tool",
    ],
  ])("that never starts is exit 4: %j", async (entry, message) => {
    const testEnv = new TestEnvironment({ s: entry });
    const { exitCode, stderr } = await testEnv.run(`call s echo message=hi${flag}`);
    expect(stderr).toContain(message);
    expect(exitCode).toBe(4);
    expect(testEnv.listProcesses().filter(({ command }) => !command.includes("__daemon"))).toEqual([]);
  });

  test("that crashes in a call is exit 8, and the call is not repeated", async () => {
    const testEnv = createTestEnv();
    const { exitCode, stderr } = await testEnv.run(`call s crash${flag}`);
    expect(stderr).toContain("exited with code 7\n  | fatal: out of cheese");
    expect([exitCode, getToolCalls(testEnv).length]).toEqual([8, 1]);
    expect(await testEnv.runSuccessfully(`call s echo message=back${flag}`)).toBe("back");
  });

  test("that hangs is exit 5, and the call is cancelled", async () => {
    const testEnv = new TestEnvironment({ s: { ...createStubEntry(), timeout: 0.3 } });
    const { exitCode, stderr } = await testEnv.run(`call s hang${flag}`);
    expect([exitCode, stderr.includes('"timeout"')]).toEqual([5, true]);
    await waitUntil(
      () =>
        getReceivedMessages(testEnv, "notifications/cancelled")[0]?.params.requestId === getToolCalls(testEnv)[0].id,
    );
  });

  test.each(["SIGINT", "SIGKILL"].slice(0, flag ? 1 : 2))(
    "has its call cancelled when the caller gets %s",
    async (signal) => {
      const testEnv = createTestEnv();
      const call = testEnv.start(`call s hang${flag}`);
      await waitUntil(() => getToolCalls(testEnv).length === 1);
      call.child.kill(signal);
      expect((await call.done).exitCode).toBe(signal === "SIGINT" ? 130 : null);
      await waitUntil(() => getReceivedMessages(testEnv, "notifications/cancelled").length === 1);
    },
  );

  test("that prints non-protocol output, or much stderr, still responds", async () => {
    const testEnv = createTestEnv({ banner: "Server v1 ready" });
    expect(await testEnv.runSuccessfully(`call s junk${flag}`)).toBe("after junk");
    expect(await testEnv.runSuccessfully(`call s stderr message@=-${flag}`, { stdin: "noise\n".repeat(50_000) })).toBe(
      "logged",
    );
  });
});

test("a message over 256 MiB is rejected with an error that names the limit", async () => {
  const { exitCode, stderr } = await createTestEnv().run("call s big bytes=270000000");
  expect([exitCode, stderr.includes("256 MiB")]).toEqual([8, true]);
});

test("--timeout includes start-up, and overrides the entry's timeouts", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeServers({
    s: { ...createStubEntry({ waitFor: `${testEnv.cwd}/go` }), initTimeout: 0.001, timeout: 0.001 },
  });
  expect(await testEnv.run("call s count --timeout 300ms")).toMatchObject({
    exitCode: 4,
    stderr: expect.stringContaining("--timeout"),
  });
  testEnv.write("go", "");
  expect(await testEnv.runSuccessfully("call s sleep ms=50 --timeout 20")).toContain("slept");
});

test.each([
  [20_000, 22],
  [20_000, 40],
  [300_000, 4],
])(
  "calls of %d bytes queued on a server that dies at number %d each run at most once",
  async (bytes, fatalCallNumber) => {
    const testEnv = new TestEnvironment({ s: createFixtureEntry("slow-reader") });
    const lines = Array.from({ length: 40 }, (_, n) =>
      JSON.stringify({ n: n + 1, die: n + 1 === fatalCallNumber, pad: "x".repeat(bytes) }),
    );
    const outcomes = parseJsonLines(
      (await testEnv.run("call s count --batch --jobs 40", { stdin: lines.join("\n") })).stdout,
    );
    const executedNumbers = getToolCalls(testEnv).map(({ n }) => n);
    expect(executedNumbers).toEqual([...new Set(executedNumbers)]);
    expect(outcomes[fatalCallNumber - 1].error.code).toBe("lost");
    expect(executedNumbers.filter((n) => outcomes[n - 1].error?.code === "unreachable")).toEqual([]);
  },
);

test("the error quotes a server that rejects the handshake and then stops responding", async () => {
  const errorResponse = JSON.stringify({ jsonrpc: "2.0", id: 0, error: { code: -32000, message: "invalid token" } });
  const testEnv = new TestEnvironment({
    s: { command: "sh", args: ["-c", `read line; echo '${errorResponse}'; cat >/dev/null`] },
  });
  expect(await testEnv.run("call s count")).toMatchObject({
    exitCode: 4,
    stderr: expect.stringContaining("invalid token"),
  });
});
