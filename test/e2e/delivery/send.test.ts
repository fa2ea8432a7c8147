import { expect, test } from "bun:test";
import { linkSync, renameSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import * as fc from "fast-check";
import { listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { listStoredMessages, startWebhookServe } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const listContents = async (testEnv) => (await listStoredMessages(testEnv)).map(({ content }) => content);

test.each([true, false])("a message is stored with its metadata, and evaluated once (serving: %p)", async (serving) => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r", server: "cron", prompt: "{{metadata.host}}" }]);
  if (serving) await testEnv.startServe();
  expect(await testEnv.run("channels send backups failed --from cron --meta host=a=b --meta empty=")).toEqual({
    exitCode: 0,
    stdout: "",
    stderr: serving ? "" : expect.stringContaining("no rule fires until serve runs"),
  });
  expect(await testEnv.runJson("channels send c -", { stdin: "two\nlines\n" })).toMatchObject({ seq: 2 });
  expect(await listStoredMessages(testEnv)).toMatchObject([
    { serverName: "cron", channel: "backups", content: "failed", metadata: { host: "a=b", empty: "" } },
    { serverName: "local", channel: "c", content: "two\nlines" },
  ]);
  if (!serving) await testEnv.startServe();
  expect(await listFirings(testEnv)).toMatchObject([{ seq: 1, prompt: "a=b" }]);
});

test("--lines stores each line as it arrives, while serve starts and stops, and refuses only an oversized line", async () => {
  const testEnv = new TestEnvironment();
  const send = testEnv.start("channels send log --lines");
  const writeInput = async (text, count) => {
    send.child.stdin.write(text);
    await waitUntil(async () => (await listStoredMessages(testEnv)).length === count);
  };
  await writeInput("a\r\n\n", 1);
  await testEnv.startServe();
  await writeInput(Buffer.from(`\xff\n${"x".repeat((25 << 20) + 1)}\nb\n`, "latin1"), 3);
  await testEnv.runSuccessfully("serve --stop");
  send.child.stdin.end("c");
  expect(await send.done).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/line 4 .*25 MiB/),
  });
  expect(await listContents(testEnv)).toEqual(["a", "\uFFFD", "b", "c"]);
});

test("bad input is refused, and nothing is stored", async () => {
  const testEnv = new TestEnvironment();
  for (const [args, stdin, error] of [
    ["c", "", "send takes one of"],
    ["c x --lines", "", "send takes one of"],
    ["c x --meta key", "", "key=value"],
    ["c x --from chatcli", "", "chatcli's own"],
    ["c x --from=", "", "1 to 1024"],
    ["c -", `${"é".repeat(25 << 19)}x`, "25 MiB"],
    ["c -", "x".repeat(26 << 20), "25 MiB"],
  ])
    expect(await testEnv.run(`channels send ${args}`, { stdin })).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(error),
    });
  expect(await listStoredMessages(testEnv)).toEqual([]);
});

test("a message may have 25 MiB, and bytes that are not UTF-8 become U+FFFD", async () => {
  const testEnv = new TestEnvironment();
  const maxSizeContent = '"'.repeat(25 << 20);
  await testEnv.runSuccessfully("channels send c -", { stdin: `${maxSizeContent}\n` });
  await testEnv.runSuccessfully("channels send c -", { stdin: Buffer.from("café", "latin1") });
  const [first, second] = await listContents(testEnv);
  expect([first === maxSizeContent, second]).toEqual([true, "caf\uFFFD"]);
});

test("senders that race each other and a starting serve get a seq each", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r" }]);
  const sends = Array.from({ length: 12 }, (_, n) => testEnv.runJson(`channels send c ${n}`));
  await testEnv.startServe();
  const seqs = (await Promise.all(sends)).map(({ seq }) => seq);
  const messages = await listStoredMessages(testEnv);
  expect(seqs.map((seq) => messages[seq - 1].content)).toEqual(seqs.map((_, n) => String(n)));
  expect((await listFirings(testEnv)).length).toBe(12);
});

test("a sender waits for a serve whose socket exists, but refuses connections", async () => {
  const testEnv = new TestEnvironment();
  await testEnv.startServe();
  const socket = `${testEnv.home}/run/serve.sock`;
  renameSync(socket, `${testEnv.dir}/live`);
  const closed = Bun.listen({ unix: `${testEnv.dir}/closed`, socket: { data() {} } });
  linkSync(`${testEnv.dir}/closed`, socket);
  closed.stop(true);
  const send = testEnv.start("channels send c early");
  for (const _ of "123") expect((await testEnv.run("reload")).exitCode).toBe(4);
  expect(await listFirings(testEnv)).toEqual([]);
  renameSync(`${testEnv.dir}/live`, socket);
  expect([(await send.done).exitCode, await listContents(testEnv)]).toEqual([0, ["early"]]);
});

test("status waits for a command that has an exclusive lock on state.db, and blocks no call meanwhile", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  await testEnv.runSuccessfully("channels send c x");
  const database = new DatabaseSync(`${testEnv.home}/mcp/state.db`);
  database.exec("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE");
  const status = testEnv.start("status --json");
  await waitUntil(() => getReceivedMessages(testEnv, "tools/list").length > 0);
  expect(await testEnv.runSuccessfully("call s count")).toBe("1");
  database.close();
  expect(JSON.parse((await status.done).stdout).unread).toBe(1);
});

test("SIGKILL at random times under load loses no acknowledged message, and runs no action twice", async () => {
  const action = { run: ["sh", "-c", 'echo "$CHATCLI_CONTENT" >> runs'] };
  const rules = [{ name: "r", contentRegex: "^send|0$", mode: "auto", action, maxRunsPerHour: 100_000 }];
  const { testEnv, post, serve, pid: firstPid } = await startWebhookServe({ rules });
  const acknowledged = [];
  let [pid, nextIndex, isSending] = [firstPid, 0, true];
  const sendContinuously = async (kind, deliver) => {
    while (isSending) {
      const content = `${kind}-${nextIndex++}`;
      if (await deliver(content)) acknowledged.push(content);
    }
  };
  // A sender retries a post that got no response, with the same Idempotency-Key.
  const sendByWebhook = (content) =>
    waitUntil(async () => (await post(content, { "Idempotency-Key": content })).status === 200);
  const sendByCommand = async (content) => (await testEnv.run(`channels send c ${content}`)).exitCode === 0;
  const senders = [
    sendContinuously("post", sendByWebhook),
    sendContinuously("post", sendByWebhook),
    sendContinuously("send", sendByCommand),
    sendContinuously("send", sendByCommand),
  ];
  for (const count of await fc.sample(fc.integer({ min: 20, max: 200 }), { seed: 13, numRuns: 8, unbiased: true })) {
    const target = acknowledged.length + count;
    await waitUntil(() => acknowledged.length >= target);
    process.kill(pid, "SIGKILL");
    await waitUntil(() => !isProcessAlive(pid));
    pid = await serve();
  }
  isSending = false;
  await Promise.all(senders);

  const messages = await listStoredMessages(testEnv);
  const storedContents = new Set(messages.map(({ content }) => content));
  expect(acknowledged.filter((content) => !storedContents.has(content))).toEqual([]);
  expect([storedContents.size, messages.map(({ seq }) => seq)]).toEqual([
    messages.length,
    messages.map((_, index) => index + 1),
  ]);
  const matching = messages.filter(({ content }) => /^send|0$/.test(content));
  const firings = await waitForFinishedFirings(testEnv, matching.length);
  expect(firings.map(({ seq }) => seq)).toEqual(matching.map(({ seq }) => seq));
  const runs = testEnv.read("runs").trim().split("\n");
  const listContentsInState = (expectedState) =>
    firings.filter(({ state }) => state === expectedState).map(({ seq }) => messages[seq - 1].content);
  const interruptedContents = listContentsInState("interrupted");
  expect(new Set(runs).size).toBe(runs.length);
  expect(runs.filter((content) => !interruptedContents.includes(content))).toEqual(listContentsInState("done"));
  expect(listContentsInState("done").length + interruptedContents.length).toBe(firings.length);
}, 120_000);
