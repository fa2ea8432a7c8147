import { describe, expect, test } from "bun:test";
import { appendFileSync, existsSync, rmSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { emitMessage, formatLogLine, listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { createStubEntry } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const AUTO_RULE = { name: "auto", mode: "auto", prompt: "{{content}}", tools: ["echo"], command: ["cat"] };
const CONFIRM_RULE = { name: "confirm", mode: "confirm", prompt: "Look at {{content}}?", command: ["cat"] };
const summarizeFirings = async (testEnv) =>
  (await listFirings(testEnv)).map(({ rule, seq, state }) => `${rule} ${seq} ${state}`);

async function startServeWithRules(rules) {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.writeRules(rules);
  await testEnv.startServe();
  return testEnv;
}

async function killAndRestartServe(testEnv, beforeRestart = () => {}) {
  const { pid } = await testEnv.runJson("status");
  process.kill(pid, "SIGKILL");
  await waitUntil(() => !isProcessAlive(pid));
  await beforeRestart();
  await testEnv.startServe();
}

/** Moves the firings' times back by `minutes`. */
function backdateFirings(testEnv, minutes) {
  const offsetMs = minutes * 60_000;
  const database = new DatabaseSync(`${testEnv.home}/mcp/state.db`);
  database.exec(
    `PRAGMA busy_timeout = 5000; UPDATE firings SET changedAt = changedAt - ${offsetMs}, ageFrom = ageFrom - ${offsetMs}`,
  );
  database.close();
}

describe("firing", () => {
  test("every matching rule fires, and notify shows in the log, the status and the history", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    testEnv.writeRules([
      { name: "any" },
      {
        name: "narrow",
        server: "s",
        channel: "alerts/*",
        contentRegex: "(?i)^disk",
        prompt: "{{server}} {{channel}} {{seq}}: {{content}}",
      },
      { name: "other-server", server: "t" },
      { name: "other-channel", channel: "alerts" },
    ]);
    const serve = testEnv.start("serve");
    await waitUntil(() => serve.stdout.includes("connected"));
    await emitMessage(testEnv, "alerts/a/b", "Disk full {{seq}}");
    expect(await listFirings(testEnv)).toMatchObject([
      {
        id: 1,
        rule: "any",
        mode: "notify",
        seq: 1,
        state: "notified",
        prompt: "Investigate this s/alerts/a/b event: Disk full {{seq}}",
      },
      { id: 2, rule: "narrow", prompt: "s alerts/a/b 1: Disk full {{seq}}" },
    ]);
    expect(await testEnv.runSuccessfully("status")).toMatch(/narrow +s alerts\/a\/b 1: Disk full/);
    await waitUntil(() => /narrow +message 1/.test(serve.stdout));
  });

  test("the rateLimit and dedupWindow windows survive a crash", async () => {
    const testEnv = await startServeWithRules([
      { name: "rate", rateLimit: "1h" },
      { name: "dedup", dedupWindow: "1h" },
    ]);
    await emitMessage(testEnv, "ci", "a");
    await killAndRestartServe(testEnv);
    for (const content of ["a", "b", "b"]) await emitMessage(testEnv, "ci", content);
    expect(await summarizeFirings(testEnv)).toEqual(["rate 1 notified", "dedup 1 notified", "dedup 3 notified"]);
  });

  test("a message stored but not evaluated is evaluated once after a crash, and only notifies if it is old", async () => {
    const testEnv = await startServeWithRules([{ name: "r" }, { ...AUTO_RULE, contentRegex: "old" }]);
    const old = new Date(Date.now() - 31 * 60_000).toISOString();
    await killAndRestartServe(testEnv, () =>
      appendFileSync(`${testEnv.home}/mcp/channels.jsonl`, formatLogLine(1, "old", old) + formatLogLine(2)),
    );
    await killAndRestartServe(testEnv);
    expect(await summarizeFirings(testEnv)).toEqual(["r 1 notified", "auto 1 skipped", "r 2 notified"]);
  });

  test("the pause survives a restart, and its messages are skipped without starting a window", async () => {
    const testEnv = await startServeWithRules([{ name: "r", rateLimit: "1h" }]);
    await testEnv.runSuccessfully("triggers pause");
    await killAndRestartServe(testEnv);
    await emitMessage(testEnv, "ci", "a");
    expect(await testEnv.runSuccessfully("status")).toContain("paused");
    await testEnv.runSuccessfully("triggers resume");
    await emitMessage(testEnv, "ci", "b");
    expect(await summarizeFirings(testEnv)).toEqual(["r 1 skipped", "r 2 notified"]);
  });

  test("the file is watched, and applied atomically", async () => {
    const testEnv = await startServeWithRules([{ name: "old" }]);
    const readEventLog = () => testEnv.read(`${testEnv.home}/chatcli.log`);
    const path = testEnv.writeRules([{ name: "new" }, { name: "typo", chanel: "ci" }]);
    await waitUntil(() => readEventLog().includes("last good rules"));
    await emitMessage(testEnv, "ci", "a");
    expect(await testEnv.run("triggers reload")).toMatchObject({
      exitCode: 3,
      stderr: expect.stringContaining('unknown key "chanel"'),
    });
    expect((await testEnv.runJson("triggers list")).map(({ name }) => name)).toEqual(["old"]);
    testEnv.writeRules([{ name: "new" }]);
    await emitMessage(testEnv, "ci", "b");
    rmSync(path);
    await waitUntil(() => readEventLog().includes("has disappeared"));
    await testEnv.runSuccessfully("triggers reload");
    await emitMessage(testEnv, "ci", "c");
    expect(await summarizeFirings(testEnv)).toEqual(["old 1 notified", "new 2 notified"]);
  });

  test("evaluation waits for a rules file that is invalid at startup", async () => {
    const testEnv = await startServeWithRules([{ name: "r", mode: "Notify" }]);
    await emitMessage(testEnv, "ci", "a");
    testEnv.writeRules([{ name: "r" }]);
    await waitUntil(async () => (await summarizeFirings(testEnv)).join() === "r 1 notified");
  });
});

describe("confirming and running", () => {
  test("a pending confirmation survives a restart, and accepts only one response", async () => {
    const testEnv = await startServeWithRules([CONFIRM_RULE]);
    for (const content of ["a", "b"]) await emitMessage(testEnv, "ci", content);
    await killAndRestartServe(testEnv);
    expect(await testEnv.runJson("channels pending")).toMatchObject([{ id: 1, prompt: "Look at a?" }, { id: 2 }]);
    const answers = await Promise.all([testEnv.run("channels confirm 1"), testEnv.run("channels confirm 1 yes")]);
    expect(answers.map(({ exitCode }) => exitCode).sort()).toEqual([0, 2]);
    await testEnv.runSuccessfully("channels confirm 2 no");
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([
      { state: "done", output: "Look at a?" },
      { state: "declined" },
    ]);
  });

  test("a confirmation expires after 30 minutes, and so does a run that waited for serve", async () => {
    const testEnv = await startServeWithRules([CONFIRM_RULE]);
    for (const content of ["a", "b", "c"]) await emitMessage(testEnv, "ci", content);
    await killAndRestartServe(testEnv, async () => {
      await testEnv.runSuccessfully("channels confirm 1");
      backdateFirings(testEnv, 29);
      await testEnv.runSuccessfully("channels confirm 2");
      backdateFirings(testEnv, 2);
    });
    expect((await testEnv.run("channels confirm 3")).stderr).toContain("expired");
    expect((await waitForFinishedFirings(testEnv)).map(({ state }) => state)).toEqual(["skipped", "done", "expired"]);
    expect((await testEnv.runJson("status")).deadLetters).toEqual({ skipped: 1, expired: 1 });
  });

  test("a pending firing follows an edit of its rule, and is cancelled if the rule is deleted", async () => {
    const rules = ["kept", "edited", "deleted"].map((name) => ({ ...CONFIRM_RULE, name }));
    const testEnv = await startServeWithRules(rules);
    await emitMessage(testEnv, "ci", "a");
    testEnv.writeRules([rules[0], { ...rules[1], prompt: "Delete {{content}}?" }]);
    expect((await testEnv.run("channels confirm 3")).exitCode).toBe(2);
    expect(await summarizeFirings(testEnv)).toEqual(["kept 1 pending", "edited 1 pending", "deleted 1 cancelled"]);
    expect((await testEnv.runJson("channels pending"))[1].prompt).toBe("Delete a?");
  });

  test("more than 1,000 confirmations may be pending", async () => {
    const testEnv = await startServeWithRules([CONFIRM_RULE]);
    await testEnv.runSuccessfully("call s flood count=1002");
    const states = Map.groupBy(await waitForFinishedFirings(testEnv, 1002), ({ state }) => state);
    expect(states.get("pending").length).toBe(1002);
  });

  test("a run that a crash interrupts is never repeated, and the next one starts", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    testEnv.writeRules([
      { ...AUTO_RULE, command: ["sh", "-c", `cat >> ${testEnv.cwd}/runs; grep -q b ${testEnv.cwd}/runs || sleep 60`] },
    ]);
    await testEnv.startServe();
    for (const content of ["a", "b"]) await emitMessage(testEnv, "ci", content);
    await waitUntil(() => testEnv.read("runs") === "a");
    expect(await summarizeFirings(testEnv)).toEqual(["auto 1 running", "auto 2 queued"]);
    await killAndRestartServe(testEnv);
    await waitForFinishedFirings(testEnv);
    expect([await summarizeFirings(testEnv), testEnv.read("runs")]).toEqual([
      ["auto 1 interrupted", "auto 2 done"],
      "ab",
    ]);
  });

  test("with no agent, serve warns and the run fails", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    testEnv.writeRules([{ ...AUTO_RULE, command: undefined }]);
    expect((await testEnv.run("serve --detach")).stderr).toContain("no agent is configured");
    await emitMessage(testEnv, "ci", "a");
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([
      { state: "failed", reason: "no agent is configured" },
    ]);
    expect((await testEnv.run("channels run 1")).exitCode).toBe(3);
  });
});

describe("triggers test", () => {
  test("reports the rules that would fire and each other rule's mismatch, and changes nothing", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write("r.json", {
      rules: [
        { name: "a", server: "ci" },
        { name: "b", channel: "x" },
        { name: "c", contentRegex: "^no" },
        { name: "d", dedupWindow: "1m" },
      ],
    });
    const results = await testEnv.runJson(
      "triggers test r.json --server ci --channel builds --content failed --content failed",
    );
    expect(results.map(({ fires, misses }) => [fires.map(({ rule }) => rule), misses.map(({ key }) => key)])).toEqual([
      [
        ["a", "d"],
        ["channel", "contentRegex"],
      ],
      [["a"], ["channel", "contentRegex", "dedupWindow"]],
    ]);
    expect(
      await testEnv.runSuccessfully("triggers test r.json --messages -", { stdin: '{"channel":"x","content":"hi"}' }),
    ).toMatch(/fires +b .*\n.*\n.*no +a +the server is not "ci"/);
    expect(existsSync(testEnv.home)).toBe(false);
  });
});
