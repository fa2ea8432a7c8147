import { expect, test } from "bun:test";
import { existsSync, rmSync } from "node:fs";
import { listRetainedSegments } from "../../../lib/channels/log-reader.ts";
import { StateDatabase } from "../../../lib/channels/state-database.ts";
import { listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { allocatePort, createReferenceEntry, createStubEntry } from "../../support/servers.ts";
import { IS_DENO_RUNTIME, parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { listStoredMessages, WEBHOOK_SOURCE, writeTriggersFile } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const RUN_RULE = {
  name: "r",
  mode: "auto",
  action: { run: ["sh", "-c", 'echo "$CHATCLI_CONTENT" >> runs; test -e fixed'] },
};

async function expectStatusCheck(testEnv, problem) {
  const { exitCode, stdout } = await testEnv.run("status --check --json");
  expect([exitCode, JSON.parse(stdout).problems]).toEqual(problem ? [1, [expect.stringContaining(problem)]] : [0, []]);
}

test("status --check fails while a message could not trigger its action", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r", mode: "Notify" }]);
  await expectStatusCheck(testEnv, "serve is not running");
  await testEnv.startServe(["--listen", String(allocatePort())]);
  await expectStatusCheck(testEnv, "no rule fires until it is fixed");
  const applyRulesFile = async (file) => {
    writeTriggersFile(testEnv, file);
    await testEnv.runSuccessfully("triggers reload");
  };
  await applyRulesFile({ sources: [WEBHOOK_SOURCE] });
  await expectStatusCheck(testEnv, "HOOK_SECRET is not set");
  await applyRulesFile({ rules: [{ ...RUN_RULE, action: { post: { url: "${CHAT_URL}" } } }] });
  await expectStatusCheck(testEnv, "CHAT_URL is not set");
  await applyRulesFile({ rules: [{ name: "r", mode: "confirm", prompt: "p" }] });
  await expectStatusCheck(testEnv, "no agent is configured");
  await applyRulesFile({ rules: [{ ...RUN_RULE, name: "stuck", action: { run: ["./missing"] } }] });
  await testEnv.runSuccessfully("channels send c x");
  await waitUntil(async () => (await listFirings(testEnv))[0].reason);
  await expectStatusCheck(testEnv, "cannot start");
  await applyRulesFile({ rules: [{ ...RUN_RULE, maxRunsPerHour: 1 }] });
  await expectStatusCheck(testEnv);
  await waitUntil(() =>
    testEnv.read(`${testEnv.home}/chatcli.log`).includes("stuck: run 1 cancelled: its rule was deleted"),
  );
  await testEnv.runSuccessfully("channels send c x");
  await waitForFinishedFirings(testEnv, 2);
  await testEnv.runSuccessfully("triggers dismiss --all");
  await expectStatusCheck(testEnv, "maxRunsPerHour");
  expect((await testEnv.runSuccessfully("status")).match(/maxRunsPerHour/g).length).toBe(1);
});

test("a home with only webhooks gets no hint to add a server, and an empty home does", async () => {
  const testEnv = new TestEnvironment();
  expect(await testEnv.runSuccessfully("status")).toContain("No servers are configured");
  testEnv.env.HOOK_SECRET = "made-up-secret";
  writeTriggersFile(testEnv, { sources: [WEBHOOK_SOURCE], rules: [{ name: "r" }] });
  const { stdout, stderr } = await testEnv.run(["serve", "--detach", "--listen", String(allocatePort())]);
  expect(stdout + stderr).toMatch(/^serve is running .*\n$/);
  expect(await testEnv.runSuccessfully("status --check")).toMatch(/^serve is running \(pid \d+\)\.\s*$/);
});

test("a type error in a condition is reported in status and logged once, until the rule is edited", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r", when: "data.used > 90" }]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c --lines", {
    stdin: '{"used": "97"}\n{"used": "98"}\n{"other": 1}\ntext',
  });
  expect((await testEnv.runJson("status")).warnings).toEqual([
    `rule "r" could not test message 2, and did not fire: ">" cannot take '(string, int)'`,
  ]);
  expect(testEnv.read(`${testEnv.home}/chatcli.log`).match(/could not test/g).length).toBe(1);
  testEnv.writeRules([{ name: "r", when: "double(data.used) > 90" }]);
  await testEnv.runSuccessfully("triggers reload");
  expect((await testEnv.runJson("status")).warnings).toEqual([]);
});

test("a field that a when reads and no message has had is a warning, until one has it", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([
    { name: "typo", when: "data.status == 'firing' && data.labels.severty == 'page'" },
    { name: "key", when: "data.labels['a/b'] == 'x'" },
    { name: "item", when: "data.pods.exists(pod, pod.restrts > 5)" },
    { name: "healthy", when: "data.status == 'unknown'" },
    { name: "guarded", when: "has(data.rare) && data.rare == 1" },
  ]);
  await testEnv.startServe();
  const alert = '{"status": "firing", "labels": {"severity": "page"}, "pods": [{"restarts": 9}]}';
  const stdin = ["text", alert, '{"status": "resolved"}', ...Array(20).fill("{}")].join("\n");
  await testEnv.runSuccessfully("channels send c --lines", { stdin });
  const listWarnedRules = (text) => Array.from(text.matchAll(/the when of rule "(\w+)"/g), ([, name]) => name);
  for (const command of ["triggers list", "triggers test", "status --check"]) {
    const { exitCode, stdout, stderr } = await testEnv.run(command);
    expect([exitCode, listWarnedRules(stdout + stderr)]).toEqual([0, ["typo", "key", "item"]]);
    expect(stdout + stderr).toMatch(/data\.labels\.severty.*a\/b.*restrts/s);
  }
  await testEnv.runSuccessfully(["channels", "send", "c", '{"labels": {"a/b": "y"}}']);
  expect(listWarnedRules((await testEnv.run("triggers list")).stderr)).toEqual(["typo", "item"]);
});

test("a message that is nested too deeply for a template does not stop the rules", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r", prompt: "a: {{data.a}}" }]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c --lines", {
    stdin: `{"a": ${"[".repeat(200_000)}${"]".repeat(200_000)}}\n{"a": 1}`,
  });
  expect((await listFirings(testEnv)).map(({ prompt }) => prompt)).toEqual(["a: ", "a: 1"]);
});

// Deno cannot start under a file size limit, since it writes its own caches.
test.skipIf(IS_DENO_RUNTIME || !Bun.which("prlimit"))("status --check passes once disk space is freed", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([]);
  await testEnv.runShell("trap '' XFSZ; ulimit -S -f 200; chatcli serve --detach");
  expect((await testEnv.run("channels send c -", { stdin: "x".repeat(300_000) })).stderr).toContain(
    "cannot be written",
  );
  await expectStatusCheck(testEnv, "cannot be stored");
  await testEnv.runSuccessfully([`--pid=${(await testEnv.runJson("status")).pid}`, "--fsize=unlimited:"], {
    program: ["prlimit"],
  });
  await waitUntil(async () => (await testEnv.run("status --check")).exitCode === 0);
});

test("triggers list redacts a post's URL and headers, unless they only name a variable", async () => {
  const testEnv = new TestEnvironment();
  const post = { url: "https://example.com/s3cret", headers: { a: "s3cret", b: "Bearer ${TOKEN}" } };
  testEnv.writeRules([{ ...RUN_RULE, action: { post } }]);
  const [{ action }] = await testEnv.runJson("triggers list");
  expect(action).toEqual({ post: { url: "***", headers: { a: "***", b: "Bearer ${TOKEN}" } } });
});

test("the notice of a confirmation stays short, whatever the size of the message", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([
    { ...RUN_RULE, mode: "confirm" },
    { name: "tell", server: "chatcli", prompt: "{{data.text}}" },
  ]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c -", { stdin: "x".repeat(1_000_000) });
  expect((await waitForFinishedFirings(testEnv, 2))[1].prompt).toEndWith(
    "x…\nAnswer: chatcli channels confirm 1 yes|no",
  );
});

test("rotation deletes no message while the rules file is invalid", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeRules([{ name: "r", mode: "Notify" }]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("call s flood count=230 size=100000");
  testEnv.writeRules([{ name: "r", prompt: "{{seq}}" }]);
  expect((await waitForFinishedFirings(testEnv, 230)).length).toBe(230);
  await waitUntil(() => listRetainedSegments(testEnv.home).length === 0);
  const oldestSeq = JSON.parse(testEnv.read(`${testEnv.home}/mcp/channels.jsonl.1`).split("\n")[0]).seq;
  expect((await testEnv.runJson("status")).warnings).toEqual([
    expect.stringContaining(`${oldestSeq - 1} unread messages rotated out of the log`),
  ]);
});

test("the error for a corrupt state.db names it, and its recovery hint keeps the messages", async () => {
  const testEnv = new TestEnvironment();
  await testEnv.runSuccessfully("channels send c kept");
  for (const suffix of ["-wal", "-shm"]) rmSync(`${testEnv.home}/mcp/state.db${suffix}`, { force: true });
  const path = testEnv.write(`${testEnv.home}/mcp/state.db`, "not a database at all".repeat(100));
  for (const command of ["serve --detach", "status", "triggers history", "channels send c x"])
    expect(await testEnv.run(command)).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/state.db: .*\n.*move state.db/),
    });
  rmSync(path);
  await testEnv.startServe();
  expect(await listStoredMessages(testEnv)).toMatchObject([{ content: "kept" }]);
});

test("serve keeps its lock on state.db, so another program that closes the file cannot delete its WAL", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r" }]);
  await testEnv.startServe();
  for (const count of [1, 2, 3]) {
    await testEnv.runSuccessfully("channels send c x");
    const otherDatabase = new StateDatabase(testEnv.home, { access: "read" });
    otherDatabase.getRow("PRAGMA wal_checkpoint");
    await waitForFinishedFirings(testEnv, count);
    otherDatabase.close();
  }
  expect(existsSync(`${testEnv.home}/mcp/state.db-wal`)).toBe(true);
});

test("state.db enables fullfsync, which macOS needs for durability", () => {
  expect(new StateDatabase().getRow("PRAGMA fullfsync")).toEqual({ fullfsync: 1 });
});

test("triggers retry repeats a firing with its own message, beyond maxRunsPerHour and after the log is cleared", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ ...RUN_RULE, maxRunsPerHour: 1 }, { name: "notes" }]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c first");
  await waitForFinishedFirings(testEnv);
  for (const [id, error] of [
    [2, "only notifies"],
    [9, "there is no firing 9"],
  ])
    expect(await testEnv.run(`triggers retry ${id}`)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(error),
    });
  await testEnv.runSuccessfully("channels clear --yes");
  testEnv.write("fixed", "");
  expect(await testEnv.runJson("triggers retry 1")).toMatchObject({ id: 1, rule: "r", seq: 1 });
  expect((await waitForFinishedFirings(testEnv, 2)).map(({ state }) => state)).toEqual(["done", "notified"]);
  expect(testEnv.read("runs")).toBe("first\nfirst\n");
});

test("responses to confirmations are written to the audit log", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ ...RUN_RULE, mode: "confirm" }]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c --lines", { stdin: "a\nb" });
  expect((await testEnv.run("triggers retry 1")).stderr).toContain("1: it is still pending");
  await testEnv.runSuccessfully("channels confirm 1 no");
  await testEnv.runSuccessfully("channels confirm 2");
  expect(parseJsonLines(testEnv.read(`${testEnv.home}/mcp/audit.jsonl`)).slice(0, 2)).toMatchObject([
    { caller: "confirm", rule: "r", decision: "declined run 1" },
    { caller: "confirm", rule: "r", decision: "confirmed run 2" },
  ]);
});

test("a server's outage and recovery are stored while a rule names chatcli, and a restart on request is not", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  await testEnv.startServe();
  const crashServer = async () => {
    const { pid } = await testEnv.getServerStatus("s");
    process.kill(pid, "SIGKILL");
    await waitUntil(async () => {
      const serverStatus = await testEnv.getServerStatus("s");
      return serverStatus.state === "connected" && serverStatus.pid !== pid;
    });
  };
  await crashServer();
  testEnv.writeRules([{ name: "r", server: "chatcli", channel: "servers", prompt: "{{data.server}} {{data.event}}" }]);
  await testEnv.runSuccessfully("triggers reload");
  await testEnv.runSuccessfully("restart s");
  await crashServer();
  expect((await listFirings(testEnv)).map(({ seq, prompt }) => `${seq} ${prompt}`)).toEqual(["1 s down", "2 s back"]);
});

test("a server's secret is redacted in a call action's output", async () => {
  const testEnv = new TestEnvironment({
    every: { ...createReferenceEntry("everything"), env: { API_TOKEN: "${TOKEN}" } },
  });
  testEnv.env.TOKEN = "t0ken-of-the-server";
  testEnv.writeRules([
    { name: "r", server: "local", mode: "auto", action: { call: { server: "every", tool: "get-env" } } },
  ]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c x");
  expect(JSON.parse((await waitForFinishedFirings(testEnv))[0].output).API_TOKEN).toBe("***");
});

test("a long history is printed completely and in order, and --limit selects the newest firings", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "a" }, { name: "b" }]);
  await testEnv.startServe();
  await testEnv.runSuccessfully("channels send c --lines", { stdin: "x\n".repeat(450) });
  const listIds = async (flags) => (await testEnv.runJson(`triggers history${flags}`)).map(({ id }) => id);
  expect(await listIds("")).toEqual(Array.from({ length: 900 }, (_, n) => n + 1));
  expect(await listIds(" a --limit 201")).toEqual(Array.from({ length: 201 }, (_, n) => 499 + 2 * n));
  expect(await listIds(" --limit 0")).toEqual([]);
});

test("pausing and resuming are written to the log", async () => {
  const testEnv = new TestEnvironment();
  await testEnv.runSuccessfully("triggers pause");
  await testEnv.runSuccessfully("triggers resume");
  expect(testEnv.read(`${testEnv.home}/chatcli.log`)).toMatch(/triggers: paused\n.* triggers: resumed\n$/);
});
