import { expect, test } from "bun:test";
import { renameSync, rmSync, symlinkSync } from "node:fs";
import { ChannelStore } from "../../../lib/channels/channel-store.ts";
import { listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { listStoredMessages, startPostReceiver } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createPostRule = (name, url, keys) => ({
  name,
  server: "local",
  mode: "auto",
  action: { post: { url, body: "{{content}}" } },
  ...keys,
});
const sendLines = (testEnv, lines) => testEnv.runSuccessfully("channels send c --lines", { stdin: lines.join("\n") });
const listStates = async (testEnv) => (await waitForFinishedFirings(testEnv)).map(({ state }) => state);

async function startServeWithRules(rules) {
  const testEnv = new TestEnvironment();
  const rulesPath = testEnv.writeRules(rules);
  const { pid } = await testEnv.startServe();
  return { testEnv, rulesPath, pid };
}

async function getHealth(testEnv) {
  const { exitCode, stdout } = await testEnv.run("status --check --json");
  const { problems, warnings } = JSON.parse(stdout);
  return { exitCode, problems, warnings };
}

test("a dead letter fails status --check until it is retried or dismissed, and --all repeats only what is safe", async () => {
  const statuses = { rejected: 400, unknown: 504, other: 500 };
  const receiver = startPostReceiver({
    createResponse: () => new Response("", { status: statuses[receiver.getJsonBodies().at(-1)] ?? 200 }),
  });
  const { testEnv } = await startServeWithRules([createPostRule("r", receiver.url)]);
  await sendLines(testEnv, ["rejected", "unknown", "other", "accepted"]);
  expect(await listStates(testEnv)).toEqual(["failed", "failed", "failed", "done"]);
  expect(await getHealth(testEnv)).toMatchObject({
    exitCode: 1,
    problems: [expect.stringContaining("3 dead letters")],
  });
  expect((await testEnv.runJson("triggers history --unresolved")).map(({ id }) => id)).toEqual([1, 2, 3]);

  for (const content of Object.keys(statuses)) delete statuses[content];
  expect(await testEnv.runSuccessfully("triggers retry --all")).toBe(
    "Retried 1 firing.\nNot retried: 2 (r), since it may have run (to repeat it: chatcli triggers retry 2)\nNot retried: 3 (r), since it may have run (to repeat it: chatcli triggers retry 3)",
  );
  for (const args of ["retry 2 9", "dismiss 3 4", "dismiss", "dismiss 3 --all", "retry 2 --rule r"])
    expect([args, (await testEnv.run(`triggers ${args}`)).exitCode]).toEqual([args, 2]);
  await waitForFinishedFirings(testEnv);
  expect(await testEnv.runJson("triggers retry 2")).toMatchObject({ id: 2, mode: "auto" });
  expect(await listStates(testEnv)).toEqual(["done", "done", "failed", "done"]);
  const keys = receiver.posts.map(({ headers }) => headers["idempotency-key"]);
  expect([keys[0].length, keys.map((key) => keys.indexOf(key))]).toEqual([36, [0, 1, 2, 3, 0, 1]]);

  await testEnv.runSuccessfully("serve --stop");
  expect(await testEnv.runJson("triggers dismiss --all")).toEqual({ dismissed: 1 });
  await testEnv.startServe();
  expect(await getHealth(testEnv)).toEqual({ exitCode: 0, problems: [], warnings: [] });
  expect((await listFirings(testEnv))[2]).toMatchObject({ attempts: 1, dismissedAt: expect.stringMatching(/Z$/) });
});

test("a command rejects an unknown rule, and accepts a deleted one that has history or a pause", async () => {
  const failingRule = { name: "deleted", mode: "auto", action: { run: ["false"] } };
  const idleRules = ["page", "paused"].map((name) => ({ name, channel: "other" }));
  const { testEnv } = await startServeWithRules([failingRule, ...idleRules]);
  await sendLines(testEnv, ["x"]);
  await waitForFinishedFirings(testEnv);
  for (const command of ["resume", "history", "retry --all --rule", "dismiss --all --rule"])
    expect(await testEnv.run(`triggers ${command} pgae`)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringMatching(/there is no rule "pgae".*Did you mean "page"/s),
    });
  expect(await testEnv.runJson("triggers retry --all --rule page")).toEqual({ retried: [], notRetried: [] });
  await testEnv.runSuccessfully("triggers pause paused");
  await testEnv.runSuccessfully("serve --stop");
  testEnv.writeRules([]);
  expect(await testEnv.runJson("triggers resume paused")).toEqual({ paused: false, pauses: [] });
  expect(await testEnv.runJson("triggers history deleted")).toHaveLength(1);
  expect(await testEnv.runJson("triggers dismiss --all --rule deleted")).toEqual({ dismissed: 1 });
});

test("each status of a post is retried only if that is safe, and Retry-After is honored", async () => {
  const cases = [
    [429, { "retry-after": "1" }, false, 2],
    [503, { "retry-after": new Date(0).toUTCString() }, false, 2],
    [503, {}, false, 1],
    [408, {}, false, 1],
    [408, {}, true, 2],
    [502, {}, true, 2],
    [500, {}, true, 2],
    [404, {}, true, 1],
  ];
  const arrivalTimes = cases.map(() => []);
  const receiver = startPostReceiver({
    createResponse(request) {
      const index = Number(new URL(request.url).pathname.slice(1));
      const [status, headers] = cases[index];
      return new Response("", arrivalTimes[index].push(Date.now()) === 1 ? { status, headers } : {});
    },
  });
  const rules = cases.map(([, , idempotent], index) =>
    createPostRule(`r${index}`, `${receiver.url}/${index}`, { idempotent }),
  );
  const { testEnv } = await startServeWithRules(rules);
  await sendLines(testEnv, ["x"]);
  const firings = await waitForFinishedFirings(testEnv, cases.length);
  const expectedCounts = cases.map((row) => row[3]);
  expect(firings.map(({ attempts }) => attempts)).toEqual(expectedCounts);
  expect(arrivalTimes.map(({ length }) => length)).toEqual(expectedCounts);
  expect(arrivalTimes[0][1] - arrivalTimes[0][0]).toBeGreaterThanOrEqual(1000);
});

test("a burst of 1,500 is delivered in order, and concurrency overlaps that many posts", async () => {
  const barrier = Promise.withResolvers();
  const ordered = startPostReceiver();
  const parallel = startPostReceiver({ createResponse: () => barrier.promise.then(() => new Response()) });
  const { testEnv } = await startServeWithRules([
    createPostRule("ordered", ordered.url),
    createPostRule("parallel", parallel.url, { concurrency: 16, contentRegex: "00$" }),
  ]);
  const contents = Array.from({ length: 1500 }, (_, index) => (index % 50 ? `${index}x` : `${index}00`));
  await sendLines(testEnv, contents);
  await waitUntil(() => ordered.posts.length === 1500, 60_000);
  expect([ordered.getJsonBodies(), parallel.posts.length]).toEqual([contents, 16]);
  barrier.resolve();
  await waitUntil(() => parallel.posts.length === 30);
}, 90_000);

test("a crash interrupts a post or repeats an idempotent one, and each burst of dead letters makes one message", async () => {
  let isResponding = false;
  const receiver = startPostReceiver({ createResponse: () => (isResponding ? new Response() : new Promise(() => {})) });
  const { testEnv, pid } = await startServeWithRules([
    createPostRule("once", receiver.url, { maxRunsPerHour: 1 }),
    createPostRule("idempotent", receiver.url, { idempotent: true, contentRegex: "^a" }),
    { name: "tell", server: "chatcli" },
  ]);
  await sendLines(testEnv, [..."abcd"]);
  await waitUntil(() => receiver.posts.length === 2);
  process.kill(pid, "SIGKILL");
  await waitUntil(() => !isProcessAlive(pid));
  isResponding = true;
  await testEnv.startServe();
  const states = (await waitForFinishedFirings(testEnv, 7)).map(({ state }) => state);
  expect(states).toEqual(["interrupted", "done", "skipped", "skipped", "skipped", "notified", "notified"]);
  expect(
    (await listStoredMessages(testEnv, " --server chatcli")).map(({ content }) => JSON.parse(content)),
  ).toMatchObject([
    { event: "interrupted", id: 1, rule: "once", count: 1 },
    {
      event: "skipped",
      id: 3,
      count: 3,
      text: expect.stringMatching(/^Run 3 of rule once was skipped: .* \(and 2 more\)$/),
    },
  ]);
  expect(receiver.posts.length).toBe(3);
});

test.each(["SIGKILL", "SIGTERM"])(
  "the notice of a burst survives %s, and is not repeated afterwards",
  async (signal) => {
    const failingRule = { name: "r", server: "local", mode: "auto", action: { run: ["false"] } };
    const { testEnv, pid } = await startServeWithRules([failingRule, { name: "tell", server: "chatcli" }]);
    const listNotices = async () =>
      (await listStoredMessages(testEnv, " --server chatcli")).map(({ content }) => JSON.parse(content));
    await sendLines(testEnv, ["a"]);
    await waitForFinishedFirings(testEnv);
    process.kill(pid, signal);
    await waitUntil(() => !isProcessAlive(pid));
    await testEnv.startServe();
    await waitUntil(() => {
      using store = new ChannelStore(testEnv.home);
      return store.database.getValue("SELECT announcedAt FROM firings WHERE id = 1");
    });
    await testEnv.runSuccessfully("serve --stop");
    const earlierCount = (await listNotices()).length;
    await testEnv.startServe();
    await sendLines(testEnv, ["b"]);
    await waitUntil(async () => (await listNotices()).length > earlierCount);
    const notices = await listNotices();
    expect(notices[0]).toMatchObject({ event: "failed", id: 1, count: 1 });
    expect(notices[earlierCount].id).toBeGreaterThan(1);
  },
);

test("while triggers.json is absent, messages and firings wait, also across a restart, until reload accepts it", async () => {
  const receiver = startPostReceiver();
  const { testEnv, rulesPath } = await startServeWithRules([createPostRule("r", receiver.url)]);
  renameSync(rulesPath, `${rulesPath}.moved`);
  await sendLines(testEnv, ["a"]);
  await testEnv.runSuccessfully("serve --stop");
  await testEnv.startServe();
  expect(await getHealth(testEnv)).toMatchObject({
    exitCode: 1,
    problems: [expect.stringContaining("has disappeared")],
  });
  renameSync(`${rulesPath}.moved`, rulesPath);
  await waitUntil(() => receiver.posts.length === 1);

  testEnv.writeRules([createPostRule("r", receiver.url, { mode: "confirm" })]);
  await sendLines(testEnv, ["b"]);
  rmSync(rulesPath);
  expect(await listStates(testEnv)).toEqual(["done", "pending"]);
  await testEnv.runSuccessfully("triggers reload");
  testEnv.writeRules([]);
  expect(await listStates(testEnv)).toEqual(["done", "cancelled"]);
  expect(await getHealth(testEnv)).toMatchObject({ exitCode: 0, warnings: [expect.stringContaining("(cancelled)")] });
});

test("a triggers.json that is absent at the start is awaited only if stored messages need it", async () => {
  const { testEnv, rulesPath } = await startServeWithRules([{ name: "r" }]);
  await testEnv.runSuccessfully("serve --stop");
  rmSync(rulesPath);
  await sendLines(testEnv, ["a"]);
  await testEnv.startServe();
  expect((await getHealth(testEnv)).problems).toEqual([expect.stringContaining("has disappeared")]);
  testEnv.writeRules([{ name: "r" }]);
  expect(await listStates(testEnv)).toEqual(["notified"]);
  await testEnv.runSuccessfully("serve --stop");
  rmSync(rulesPath);
  await testEnv.startServe();
  expect((await testEnv.runJson("status")).problems).toEqual([]);
});

test("a post whose secret's command fails is retried", async () => {
  const receiver = startPostReceiver();
  const action = { post: { url: receiver.url, headers: { authorization: "${cmd:cat token}" } } };
  const { testEnv } = await startServeWithRules([createPostRule("r", "", { action })]);
  await sendLines(testEnv, ["a"]);
  await waitUntil(async () => (await listFirings(testEnv))[0].reason.endsWith("trying again"));
  testEnv.write("token", "made-up");
  expect([await listStates(testEnv), receiver.posts[0].headers.authorization]).toEqual([["done"], "made-up"]);
});

test("an action that its configuration prevents is retried, and runs once that is corrected", async () => {
  const receiver = startPostReceiver();
  const callRule = (server) => ({ name: "call", mode: "auto", action: { call: { server, tool: "echo" } } });
  const urlRules = [createPostRule("unset", "${CHAT_URL}"), createPostRule("invalid", "${HOME}")];
  const { testEnv } = await startServeWithRules([...urlRules, callRule("absent")]);
  await sendLines(testEnv, ["x"]);
  await waitUntil(async () => (await listFirings(testEnv)).filter(({ attempts }) => attempts > 1).length === 3);
  expect(await testEnv.runJson("triggers history --unresolved")).toEqual([]);
  await testEnv.runSuccessfully("serve --stop");
  testEnv.writeRules([urlRules[0], createPostRule("invalid", receiver.url)]);
  await testEnv.startServe([], { env: { CHAT_URL: receiver.url } });
  expect(await listStates(testEnv)).toEqual(["done", "done", "cancelled"]);
  expect(receiver.getJsonBodies()).toEqual(["x", "x"]);
});

test("without serve, rotation keeps unevaluated messages, and afterwards status counts the unread ones", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules([{ name: "r", contentRegex: "^alert" }]);
  await sendLines(testEnv, ["alert"]);
  for (const _ of "1234") await testEnv.runSuccessfully("channels send c -", { stdin: "x".repeat(6 << 20) });
  expect(await testEnv.runJson("status")).toMatchObject({ unread: 5, warnings: [] });
  await testEnv.startServe();
  expect(await waitForFinishedFirings(testEnv)).toMatchObject([{ seq: 1, state: "notified" }]);
  await waitUntil(async () => /^3 unread messages rotated out/.test((await getHealth(testEnv)).warnings));
  await testEnv.runSuccessfully("channels ack --all");
  expect((await getHealth(testEnv)).warnings).toEqual([]);
});

test("a message whose sync fails is refused, and fails status --check", async () => {
  const { testEnv } = await startServeWithRules([{ name: "r" }]);
  // The device accepts a write, and rejects fdatasync.
  symlinkSync("/dev/null", `${testEnv.home}/mcp/channels.jsonl`);
  expect(await testEnv.run("channels send c x")).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("cannot be written"),
  });
  expect(await listFirings(testEnv)).toEqual([]);
  expect(testEnv.read(`${testEnv.home}/chatcli.log`)).toContain("ERROR channels: channel messages cannot be stored");
});

test("only a pause with no end fails status --check, and a pause may be for one rule", async () => {
  const { testEnv } = await startServeWithRules([{ name: "a" }, { name: "b" }, { name: "off", enabled: false }]);
  for (const args of ["c", "--for 1d"]) expect((await testEnv.run(`triggers pause ${args}`)).exitCode).toBe(2);
  await testEnv.runSuccessfully("triggers pause a --for 1h");
  await sendLines(testEnv, ["x"]);
  expect(await listStates(testEnv)).toEqual(["skipped", "notified"]);
  expect(await getHealth(testEnv)).toMatchObject({
    exitCode: 0,
    warnings: [expect.stringContaining('"a" is paused until')],
  });
  expect((await testEnv.runJson("triggers list")).map(({ paused }) => paused)).toEqual([true, undefined, undefined]);
  await testEnv.runSuccessfully("triggers pause");
  expect(await getHealth(testEnv)).toMatchObject({ exitCode: 1, problems: [expect.stringContaining("with no end")] });
  await testEnv.runSuccessfully("triggers resume");
  expect(await getHealth(testEnv)).toEqual({ exitCode: 0, problems: [], warnings: [] });
});

test("history --seq shows each rule's firing, or the window or threshold that suppressed the message", async () => {
  const { testEnv } = await startServeWithRules([
    { name: "all" },
    { name: "dedup", dedupWindow: "1h" },
    { name: "count", threshold: { count: 3, within: "1h" } },
  ]);
  await sendLines(testEnv, ["x", "x"]);
  expect(await testEnv.runJson("triggers history --seq 2")).toMatchObject([
    { rule: "all", id: 3, state: "notified" },
    { rule: "dedup", state: "suppressed", reason: "dedupWindow", firing: 2 },
    { rule: "count", state: "suppressed", reason: "threshold", firing: null },
  ]);
  expect(await testEnv.runSuccessfully("triggers history --seq 2")).toContain(
    "dedup: suppressed by its dedupWindow, for firing 2",
  );
  expect((await testEnv.run("triggers history --seq 3")).stderr).toContain("has not been evaluated");
});

test("serve fires an absence at its deadline, and evaluates stored messages first when it starts", async () => {
  const createRule = (absentFor) => ({ name: "r", absentFor, groupBy: "{{content}}", prompt: "{{data.group}}" });
  const { testEnv } = await startServeWithRules([createRule("1h")]);
  await sendLines(testEnv, ["silent", "alive"]);
  await testEnv.runSuccessfully("serve --stop");
  const [{ timestamp }] = await listStoredMessages(testEnv);
  await waitUntil(() => Date.now() > Date.parse(timestamp) + 1000);
  testEnv.writeRules([createRule("1s")]);
  await sendLines(testEnv, ["alive"]);
  await testEnv.startServe();
  expect((await waitForFinishedFirings(testEnv, 2)).map(({ prompt }) => prompt)).toEqual(["silent", "alive"]);
  const [, , lastBeat, , absence] = await listStoredMessages(testEnv);
  expect(absence).toMatchObject({ serverName: "chatcli", channel: "absent" });
  expect(JSON.parse(absence.content)).toMatchObject({ rule: "r", group: "alive", lastSeen: lastBeat.timestamp });
});
