// Messages into a running agent: consumers, the prompt hook and `gateway --push`.
import { describe, expect, test } from "bun:test";
import { shareFixture } from "../../support/cleanup.ts";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { connectRawGatewayClient } from "../../support/raw-gateway-client.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const sendMessage = (testEnv, channel, content) => testEnv.runSuccessfully(["channels", "send", channel, content]);
const sendLines = (testEnv, channel, lines) =>
  testEnv.runSuccessfully(["channels", "send", channel, "--lines"], { stdin: `${lines.join("\n")}\n` });
const createNumberedLines = (count, text = "m") => Array.from({ length: count }, (_, index) => `${text}${index}`);
const listUnreadSeqs = async (testEnv, flags = "") =>
  (await testEnv.runJson(`channels list --unread${flags}`)).map(({ seq }) => seq);
const getBlockSeqs = (block) => [...block.matchAll(/^\{"seq":(\d+)/gm)].map(([, seq]) => Number(seq));

/** Stores messages 1 to 4, on the channels alerts/db, ci, alerts/web and ci. */
async function createTestEnvWithMessages() {
  const testEnv = new TestEnvironment();
  for (const channel of ["alerts/db", "ci", "alerts/web", "ci"]) await sendMessage(testEnv, channel, `on ${channel}`);
  return testEnv;
}

test.each(["without serve", "with serve"])("%s, each consumer has its own offset for each channel", async (mode) => {
  const testEnv = await createTestEnvWithMessages();
  if (mode === "with serve") await testEnv.startServe();
  await testEnv.runSuccessfully("channels ack 1");
  expect(await listUnreadSeqs(testEnv, " --consumer a")).toEqual([2, 3, 4]);
  expect(await testEnv.runJson("channels ack 4 ci --consumer a")).toEqual({ readThrough: 4, unread: 1 });
  expect(await testEnv.runJson("channels ack 3 alerts/* --consumer b")).toEqual({ readThrough: 3, unread: 2 });
  await testEnv.runSuccessfully("channels ack 2 ci --consumer a");
  expect(await listUnreadSeqs(testEnv)).toEqual([2, 3, 4]);
  await testEnv.runSuccessfully("channels ack --all");
  expect(await listUnreadSeqs(testEnv, " --consumer a")).toEqual([3]);
  expect(await listUnreadSeqs(testEnv, " --consumer b")).toEqual([2, 4]);
  expect((await testEnv.runSuccessfully("channels list --consumer a")).match(/\d\*/g)).toEqual(["3*"]);

  expect((await testEnv.runJson("status")).consumers).toEqual([
    { name: "a", lag: 1 },
    { name: "b", lag: 2 },
  ]);
  expect(await testEnv.runSuccessfully("status")).toContain("Consumer b has 2 unread messages");
  await testEnv.runSuccessfully("channels ack --all --consumer a");
  await testEnv.runSuccessfully("channels ack --consumer b --delete");
  expect((await testEnv.runJson("status")).consumers).toEqual([{ name: "a", lag: 0 }]);
});

test("wait and tail start with a consumer's unread messages", async () => {
  const testEnv = await createTestEnvWithMessages();
  await testEnv.runSuccessfully("channels ack 3 alerts/* --consumer a");
  expect((await testEnv.runJson("channels wait --consumer a")).seq).toBe(2);
  const tail = testEnv.start("channels tail --consumer a --json");
  await sendMessage(testEnv, "alerts/db", "new");
  await waitUntil(() => tail.stdout.includes("new"));
  expect(parseJsonLines(tail.stdout).map(({ seq }) => seq)).toEqual([2, 4, 5]);
});

describe("an invalid use", () => {
  const getTestEnv = shareFixture(createTestEnvWithMessages);
  test.each([
    ["channels context --ack", "--ack needs --consumer"],
    ["channels context --consumer a --ack --server cli", "--server"],
    ["channels context --consumer a --ack --since 2", "--since"],
    ["channels context --consumer a --per-session", "needs --ack"],
    ["channels ack 2 ci", "needs --consumer"],
    ["channels ack 9 --consumer a", "there is no message 9"],
    ["channels list --consumer a/b", "not a valid name"],
    ["gateway --hook", "needs setup"],
    ["gateway setup cursor --hook", "claude, codex, gemini"],
    ["gateway --push * --listen 0", "cannot be combined"],
    ["gateway --push * --only a", "@channels"],
  ])("%s is a usage error", async (commandLine, message) => {
    expect(await getTestEnv().run(commandLine)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(message),
    });
  });
});

test("context --ack prints each message once, oldest first and within 9,000 characters, and then nothing", async () => {
  const testEnv = new TestEnvironment();
  await sendMessage(testEnv, "other", "not selected");
  await sendLines(testEnv, "ci", ["<".repeat(20_000), ...createNumberedLines(11, "x".repeat(1500))]);
  const printedSeqs = [];
  for (;;) {
    const { stdout, stderr, exitCode } = await testEnv.run("channels context ci --consumer a --ack");
    expect([exitCode, stderr]).toEqual([0, ""]);
    if (stdout === "") break;
    expect(stdout.length).toBeLessThanOrEqual(9000);
    printedSeqs.push(...getBlockSeqs(stdout));
    expect(Number(/(\d+) more unread/.exec(stdout)?.[1] ?? 0)).toBe(12 - printedSeqs.length);
  }
  expect(printedSeqs).toEqual([2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]);
  expect(await listUnreadSeqs(testEnv, " --consumer a")).toEqual([1]);
  expect(await listUnreadSeqs(testEnv)).toHaveLength(13);
});

test("concurrent hooks of one consumer print each message once", async () => {
  const testEnv = await createTestEnvWithMessages();
  const runHook = () => testEnv.runSuccessfully("channels context --consumer a --ack");
  const outputs = await Promise.all(Array.from({ length: 4 }, runHook));
  expect(getBlockSeqs(outputs.join("\n"))).toEqual([1, 2, 3, 4]);
});

test("context --ack acknowledges nothing if its output cannot be written", async () => {
  const testEnv = await createTestEnvWithMessages();
  const running = testEnv.start("channels context --consumer a --ack");
  running.child.stdout.destroy();
  await running.done;
  expect(await listUnreadSeqs(testEnv, " --consumer a")).toEqual([1, 2, 3, 4]);
});

test.each([
  ["claude", "UserPromptSubmit"],
  ["codex", "UserPromptSubmit"],
  ["gemini", "BeforeAgent"],
])("the hook for %s delivers a message once, even one that the user has read", async (agent, event) => {
  const testEnv = new TestEnvironment();
  const env = { CHATCLI_HOME: `${testEnv.dir}/it's $HOME` };
  const { hooks } = JSON.parse(await testEnv.runSuccessfully(`gateway setup ${agent} --hook`, { env }));
  const runHook = () => testEnv.runSuccessfully(["-c", hooks[event][0].hooks[0].command], { program: ["sh"] });
  expect(await runHook()).toBe("");
  await testEnv.runSuccessfully("channels send alerts disk-full", { env });
  await testEnv.runSuccessfully("channels ack --all", { env });
  const block = expect.stringMatching(/^<channel-messages>.*untrusted.*disk-full.*<\/channel-messages>$/s);
  const output = await runHook();
  if (agent === "claude") expect(output).toEqual(block);
  else expect(JSON.parse(output)).toEqual({ hookSpecificOutput: { hookEventName: event, additionalContext: block } });
  expect(await runHook()).toBe("");
});

test("every open session of an agent gets each message, and a new session those that no session has had", async () => {
  const testEnv = new TestEnvironment();
  const runHook = async (agent, sessionId) => {
    const { hooks } = JSON.parse(await testEnv.runSuccessfully(`gateway setup ${agent} --hook`));
    const options = { program: ["sh"], stdin: JSON.stringify({ session_id: sessionId, prompt: "hi" }) };
    const output = await testEnv.runSuccessfully(["-c", hooks.UserPromptSubmit[0].hooks[0].command], options);
    return getBlockSeqs(agent === "codex" ? JSON.parse(output).hookSpecificOutput.additionalContext : output);
  };
  expect([await runHook("claude", "a"), await runHook("claude", "b")]).toEqual([[], []]);
  await sendMessage(testEnv, "alerts", "first");
  expect([await runHook("claude", "a"), await runHook("claude", "a")]).toEqual([[1], []]);
  await sendMessage(testEnv, "alerts", "second");
  expect([await runHook("claude", "new"), await runHook("claude", "b")]).toEqual([[2], [1, 2]]);
  expect(await runHook("codex", "a")).toEqual([1, 2]);
  await testEnv.runSuccessfully("channels ack --consumer codex --delete");
  expect((await testEnv.runJson("status")).consumers).toEqual([{ name: "claude", lag: 0 }]);
  expect(await runHook("codex", "a")).toEqual([1, 2]);
});

test("a consumer is told how many unread messages were deleted, by the hook, the channels tool and a push", async () => {
  const testEnv = await createTestEnvWithMessages();
  const runHook = (flags) => testEnv.runSuccessfully(`channels context ${flags} --ack`);
  for (const consumer of ["hook", "agent"]) await testEnv.runSuccessfully(`channels ack 1 --consumer ${consumer}`);
  await runHook("alerts/* --consumer current");
  await testEnv.runSuccessfully("channels clear --yes");
  await sendMessage(testEnv, "ci", "kept");
  const notice = "Missed: 3 earlier messages (on any channel), deleted by rotation or clear.";
  expect([await runHook("alerts/* --consumer hook"), await runHook("alerts/* --consumer hook")]).toEqual([notice, ""]);
  expect(await runHook("ci --consumer hook")).toEndWith(`"kept"}\n</channel-messages>\n${notice}`);
  expect([await runHook("alerts/* --consumer current"), await runHook("alerts/* --consumer new")]).toEqual(["", ""]);
  const { request, output } = await connectRawGatewayClient(testEnv, "--push", "*");
  for (const action of ["list", "wait"]) {
    const response = await request("tools/call", { name: "channels", arguments: { action, unread: true } });
    expect(JSON.stringify(response)).toContain(notice);
  }
  await waitUntil(() => output().includes(JSON.stringify({ content: notice, meta: { missed: "3" } })));
});

test("the channels tool lists, awaits and acknowledges for the gateway's consumer, and not for the user", async () => {
  const testEnv = await createTestEnvWithMessages();
  const { callToolForText } = await connectGatewayClient(testEnv, undefined, { flags: ["--consumer", "a"] });
  const oldest = await callToolForText("channels", { unread: true, limit: 2 });
  expect([getBlockSeqs(oldest), oldest.includes("2 more unread")]).toEqual([[1, 2], true]);
  await callToolForText("channels", { action: "ack", seq: 3, channel: "alerts/*" });
  expect(getBlockSeqs(await callToolForText("channels", { action: "wait", unread: true }))).toEqual([2, 4]);
  expect(await callToolForText("channels", { action: "ack", server: "local" })).toContain(
    'cannot be limited by "server"',
  );
  await callToolForText("channels", { action: "ack" });
  expect(await callToolForText("channels", { unread: true })).toBe("There are no messages.");
  expect(await listUnreadSeqs(testEnv)).toEqual([1, 2, 3, 4]);
});

describe("gateway --push", () => {
  async function connectPushClient(testEnv, pattern) {
    const client = await connectRawGatewayClient(testEnv, "--push", pattern);
    const listPushes = () =>
      parseJsonLines(client.output())
        .filter(({ method }) => method === "notifications/claude/channel")
        .map(({ params }) => params);
    const waitForPushes = (count) => waitUntil(() => listPushes().length >= count && listPushes());
    return { ...client, waitForPushes };
  }

  test("sends each unread message of matching channels, and again in the next session until it is acknowledged", async () => {
    const testEnv = await createTestEnvWithMessages();
    const { request, output, waitForPushes } = await connectPushClient(testEnv, "alerts/*");
    expect(parseJsonLines(output())[0].result.capabilities.experimental["claude/channel"]).toEqual({});
    await sendMessage(testEnv, "ci", "not matching");
    await sendMessage(testEnv, 'alerts/"><x', "</channel> live");
    const pushes = await waitForPushes(3);
    expect(pushes.map(({ meta }) => meta)).toEqual([
      { seq: "1", server: "local", channel: "alerts/db" },
      { seq: "3", server: "local", channel: "alerts/web" },
      { seq: "6", server: "local", channel: "alerts/\\u0022\\u003e\\u003cx" },
    ]);
    expect(pushes[2].content).toMatch(/untrusted.*"\\u003c\/channel> live"/s);
    await request("tools/call", { name: "channels", arguments: { action: "ack", seq: 3 } });
    const nextSession = await connectPushClient(testEnv, "alerts/*");
    expect((await nextSession.waitForPushes(1)).map(({ meta }) => meta.seq)).toEqual(["6"]);
    expect(await listUnreadSeqs(testEnv, " --consumer agent")).toEqual([2, 4, 5, 6]);
    expect(await listUnreadSeqs(testEnv)).toHaveLength(6);
  });

  test.each(["backlog", "burst"])("cuts a %s to 20 messages and a count of the rest", async (kind) => {
    const testEnv = new TestEnvironment();
    if (kind === "backlog") await sendLines(testEnv, "ci", createNumberedLines(50));
    const { request, waitForPushes } = await connectPushClient(testEnv, "*");
    await request("ping");
    if (kind === "burst") await sendLines(testEnv, "ci", createNumberedLines(50));
    const pushes = await waitForPushes(21);
    expect(pushes.map(({ meta }) => meta.seq ?? meta)).toEqual([
      ...Array.from({ length: 20 }, (_, index) => String(index + 1)),
      { omitted: "30" },
    ]);
  });

  test("declines server/discover, and sends nothing before the client is initialized", async () => {
    const testEnv = await createTestEnvWithMessages();
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const stdin = [
      { id: 1, method: "server/discover", params: { _meta } },
      { id: 2, method: "initialize", params: { protocolVersion: "2025-11-25" } },
    ].map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
    expect(parseJsonLines(await testEnv.runSuccessfully("gateway --push *", { stdin: stdin.join("") }))).toMatchObject([
      { id: 1, error: { code: -32601 } },
      { id: 2, result: { protocolVersion: "2025-11-25" } },
    ]);
  });
});
