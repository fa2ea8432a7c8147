import { afterEach, expect, test } from "bun:test";
import { shareFixture } from "../../support/cleanup.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";

const SETTINGS = `
[audit]
scripts = true

[[permission.rules]]
decision = "deny"
pattern = "mcp__s__echo"
when = "args.message == 'forbidden'"

[[permission.rules]]
decision = "ask"
pattern = "mcp__s__delete_item"
`;

const getTestEnv = shareFixture(() => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeSettings(SETTINGS);
  return testEnv;
});

afterEach(() => {
  const testEnv = getTestEnv();
  expect([getReceivedMessages(testEnv, "tools/call"), testEnv.read(`${testEnv.home}/mcp/audit.jsonl`)]).toEqual([
    [],
    "",
  ]);
});

test.each(["", " --direct"])("--dry-run prints the typed arguments and the decision%s", async (flag) => {
  expect(await getTestEnv().run(`call s typed zip=01234 count=1790123456789012345 tags=a --dry-run${flag}`)).toEqual({
    exitCode: 0,
    stdout: '{"zip":"01234","count":1790123456789012345,"tags":["a"]}\n',
    stderr: "Dry run of typed: allow. No call was sent.\n",
  });
});

test.each([
  ["echo", 2, '"message" is required'],
  ["no_such_tool", 2, "has no tool"],
  ["echo message=forbidden", 6, 'deny rule "mcp__s__echo"'],
  ["echo message=harmless", 0, "allow"],
  ["delete_item", 6, 'needs approval (ask rule "mcp__s__delete_item")'],
  ["delete_item --yes", 0, 'ask rule "mcp__s__delete_item"'],
  ["delete_item --yes --json", 0, '{"dryRun":{"tool":"delete_item","decision":"ask","rule":"ask rule'],
  ["typed count=-1 --no-check", 0, "allow"],
])("--dry-run of `%s` exits %d", async (words, expectedExitCode, expectedText) => {
  const { exitCode, stderr } = await getTestEnv().run(`call s ${words} --dry-run`);
  expect(stderr).toContain(expectedText);
  expect(exitCode).toBe(expectedExitCode);
});

test("on a terminal, --dry-run does not prompt for approval", async () => {
  const { exitCode, screen } = await getTestEnv().startTerminal("call s delete_item --dry-run").done;
  expect([exitCode, screen]).toEqual([0, expect.stringMatching(/^\{\}\nDry run of delete_item: ask rule/)]);
});

test("--dry-run checks every line of a batch, and exits as its first rejection", async () => {
  const stdin = '{"message":"a"}\n{"message":"forbidden"}\n{}\n';
  const { exitCode, stdout } = await getTestEnv().run("call s echo --batch --dry-run", { stdin });
  expect(parseJsonLines(stdout)).toMatchObject([
    { line: 1, arguments: { message: "a" } },
    { line: 2, error: { code: "refused" } },
    { line: 3, error: { code: "bad-arguments" } },
  ]);
  expect(exitCode).toBe(6);
});

test("a command that a hint suggests keeps --dry-run", async () => {
  expect((await getTestEnv().run("call s.count --dry-run")).stderr).toContain("chatcli call --dry-run s count");
});
