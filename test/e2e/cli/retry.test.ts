import { expect, test } from "bun:test";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

/** A home whose server `s` exits before the handshake on its first `failureCount` starts. */
function createTestEnv(failureCount) {
  const { command, args } = createStubEntry();
  const script = `echo >> starts; test "$(wc -l < starts)" -gt ${failureCount} && exec "$@"; exit 1`;
  return new TestEnvironment({ s: { command: "sh", args: ["-c", script, "sh", command, ...args] } });
}

const countCalls = (testEnv) => getReceivedMessages(testEnv, "tools/call").length;
const countStarts = (testEnv) => testEnv.read("starts").length;

test.each(["", " --direct"])("--retry repeats a call that was not sent, and the tool runs once%s", async (flag) => {
  const testEnv = createTestEnv(2);
  const { exitCode, stdout, stderr } = await testEnv.run(`call s count --retry 5${flag}`);
  expect(stderr.match(/retry \d of 5/g)).toEqual(["retry 1 of 5", "retry 2 of 5"]);
  expect([exitCode, stdout, countCalls(testEnv)]).toEqual([0, "1\n", 1]);
});

test("--retry N makes N + 1 attempts, and then exits 4", async () => {
  const testEnv = createTestEnv(99);
  const { exitCode, stderr } = await testEnv.run("call s count --retry 1 --json");
  expect([exitCode, countStarts(testEnv)]).toEqual([4, 2]);
  expect(parseJsonLines(stderr)).toMatchObject([{ warning: expect.any(String) }, { error: { code: "unreachable" } }]);
});

test("--timeout covers all attempts", async () => {
  const testEnv = createTestEnv(99);
  expect((await testEnv.run("call s count --retry 1000 --timeout 1")).exitCode).toBe(4);
  expect(countStarts(testEnv)).toBeLessThanOrEqual(3);
});

test("--retry repeats nothing that ran, may have run, or was refused", async () => {
  const testEnv = createTestEnv(0);
  testEnv.writeSettings('[[permission.rules]]\ndecision = "deny"\npattern = "mcp__s__pid"\n');
  const expectedCodes = { fail: 1, throw: 1, echo: 2, pid: 6, "hang --timeout 1": 5, crash: 8 };
  for (const [words, expectedCode] of Object.entries(expectedCodes)) {
    const { exitCode, stderr } = await testEnv.run(`call s ${words} --retry 3`);
    expect([words, exitCode, stderr.includes("retry 1")]).toEqual([words, expectedCode, false]);
  }
  expect(countCalls(testEnv)).toBe(4);
});

test("--retry applies to each line of a batch", async () => {
  const testEnv = createTestEnv(1);
  const stdout = await testEnv.runSuccessfully("call s count --batch --retry 2", { stdin: "{}\n{}\n" });
  expect(parseJsonLines(stdout).map(({ result }) => result.content[0].text)).toEqual(["1", "2"]);
});

test("SIGINT ends the delay between attempts", async () => {
  const command = createTestEnv(99).start("call s count --retry 1000");
  await waitUntil(() => command.stderr.includes("retry 1 of"));
  command.child.kill("SIGINT");
  expect((await command.done).exitCode).toBe(130);
});
