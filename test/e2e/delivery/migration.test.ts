import { describe, expect, test } from "bun:test";
import { chmodSync, readFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { computeDigest } from "../../../lib/util/text/digest.ts";
import homeOf010 from "../../fixtures/old-home/0.1.0.json";
import homeOf020 from "../../fixtures/old-home/0.2.0.json";
import { emitMessage, listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { allocatePort } from "../../support/servers.ts";
import { IS_DENO_RUNTIME, TestEnvironment } from "../../support/test-environment.ts";
import { WEBHOOK_SECRET } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const COMMON_FIRINGS = ["dedup 1 notified", "rate 2 notified", "auto 2 done", "ask 3 pending"];
const getStatePath = (testEnv) => `${testEnv.home}/mcp/state.db`;
const summarizeFirings = async (testEnv) =>
  (await listFirings(testEnv)).map(({ rule, seq, state }) => `${rule} ${seq} ${state}`);

/** Restores a recorded home, with its timestamps shifted to the present. */
function restoreHome({ files, state, madeAt }) {
  const testEnv = new TestEnvironment();
  const offsetMs = Date.now() - madeAt;
  const shiftTimestamp = (_, timestamp) => `"timestamp":"${new Date(Date.parse(timestamp) + offsetMs).toISOString()}"`;
  for (const [path, text] of Object.entries(files))
    testEnv.write(`../${path}`, text.replaceAll("<HOME>", testEnv.dir).replace(/"timestamp":"(.*?)"/g, shiftTimestamp));
  using database = new DatabaseSync(getStatePath(testEnv));
  database.exec(state.sql.join(";"));
  for (const [table, rows] of Object.entries(state.rows)) {
    for (const row of rows) {
      const values = Object.entries(row).map(([column, value]) =>
        value && /At$|^until$/.test(column) ? value + offsetMs : value,
      );
      database.prepare(`INSERT INTO ${table} VALUES (${values.map(() => "?")})`).run(...values);
    }
  }
  return testEnv;
}

function queryState(testEnv, sql) {
  using database = new DatabaseSync(getStatePath(testEnv), { timeout: 5000 });
  return Object.values(database.prepare(sql).get() ?? {})[0];
}

describe.each([
  ["0.1.0", homeOf010],
  ["0.2.0", homeOf020],
])("a home written by %s", (_, home) => {
  test("keeps its messages, read mark, history, confirmations and windows", async () => {
    const testEnv = restoreHome(home);
    const contents = (await testEnv.runJson("channels list")).map(({ content }) => content);
    expect(contents.slice(0, 3)).toEqual(["disk full", "red build", "v2"]);
    expect((await testEnv.runJson("channels list --unread"))[0].seq).toBe(3);
    expect((await summarizeFirings(testEnv)).slice(0, 4)).toEqual(COMMON_FIRINGS);
    expect(queryState(testEnv, "PRAGMA user_version")).toBe(1);

    await testEnv.runSuccessfully("channels confirm 4");
    expect(queryState(testEnv, "PRAGMA user_version")).toBe(2);
    await testEnv.runSuccessfully("triggers resume");
    await testEnv.startServe(["--demo", "--listen", String(allocatePort())]);
    const firings = await waitUntil(
      async () => (await listFirings(testEnv))[3].state === "done" && listFirings(testEnv),
    );
    expect(firings.slice(2, 4).map(({ output }) => output)).toEqual(["red build", "Ship v2?"]);
    await emitMessage(testEnv, "disk", "disk full", "demo");
    await emitMessage(testEnv, "ci", "green build", "demo");
    await emitMessage(testEnv, "disk", "disk slow", "demo");
    expect((await summarizeFirings(testEnv)).slice(firings.length)).toEqual([`dedup ${contents.length + 3} notified`]);
  });

  test("keeps its login, its plugin and its trusted project", async () => {
    const testEnv = restoreHome(home);
    const web = await startStubHttpServer({ port: home.port });
    const login = JSON.parse(Object.entries(home.files).find(([path]) => path.includes("logins/"))[1]);
    for (const server of ["web", "kit", "project"])
      expect(await testEnv.runSuccessfully(`call ${server} echo message=hi`)).toBe("hi");
    expect(web.getRequests("tools/call")[0].headers.authorization).toBe(`Bearer ${login.tokens.access}`);
    expect(await testEnv.runJson("plugins list")).toMatchObject([{ name: "kit", version: "1.2.0" }]);
  });

  // Deno cannot start under a file size limit, since it writes its own caches.
  test.skipIf(IS_DENO_RUNTIME)("is intact after its migration was interrupted at any point", async () => {
    const testEnv = restoreHome(home);
    const firings = await summarizeFirings(testEnv);
    let interruptedCount = 0;
    // A write past the limit of `ulimit -f` kills the process or fails, a little later in each round.
    for (let limitKib = 40; queryState(testEnv, "PRAGMA user_version") === 1; limitKib += 30) {
      await testEnv.runShell(`ulimit -f ${limitKib}; chatcli channels ack 2`);
      expect(await summarizeFirings(testEnv)).toEqual(firings);
      interruptedCount++;
    }
    expect([interruptedCount > 2, queryState(testEnv, "PRAGMA integrity_check")]).toEqual([true, "ok"]);
  });
});

test("0.2.0's pause, queue, counts and delivery ids are kept, and its dead letters are dismissed", async () => {
  const testEnv = restoreHome(homeOf020);
  const port = allocatePort();
  chmodSync(testEnv.write("later.sh", '#!/bin/sh\necho "$CHATCLI_CONTENT" >> runs'), 0o700);
  testEnv.write("fixed", "");
  const status = await testEnv.startServe(["--listen", String(port)], { env: { HOOK_SECRET: WEBHOOK_SECRET } });
  expect(await testEnv.runJson("status")).toMatchObject({ pid: status.pid, paused: true, queued: 2, deadLetters: {} });
  const headers = { authorization: `Bearer ${WEBHOOK_SECRET}`, "idempotency-key": "delivery-1" };
  const response = await fetch(`http://127.0.0.1:${port}/hooks/hook`, { method: "POST", headers, body: '["a", "b"]' });
  expect(await response.json()).toEqual({ seqs: [4, 5] });
  await testEnv.runSuccessfully("channels clear --yes");
  await testEnv.runSuccessfully("triggers resume");
  await testEnv.runSuccessfully("triggers retry 5");
  const firings = await waitForFinishedFirings(testEnv);
  expect([firings[0].heldBack, testEnv.read("runs")]).toEqual([1, "a\nb\n"]);
  expect(firings.filter(({ rule }) => rule === "fails")).toMatchObject([
    { state: "done", attempts: 2, dismissedAt: null },
    { state: "failed", attempts: 1, dismissedAt: expect.any(String) },
  ]);
});

test.each([
  ["0.1.0", homeOf010, (prefix) => JSON.stringify(prefix)],
  ["0.2.0", homeOf020, (prefix) => computeDigest(JSON.stringify(["demo", "disk", prefix]))],
])("a window that %s keyed by a prefix suppresses only the text that opened it", async (_, home, computeOldKey) => {
  const prefix = "x".repeat(256);
  const editedHome = JSON.parse(
    JSON.stringify(home).replaceAll('\\"content\\":\\"disk full', `\\"content\\":\\"${prefix}1`),
  );
  const { windows, rule_windows = windows } = editedHome.state.rows;
  rule_windows.find(({ rule }) => rule === "dedup").key = computeOldKey(prefix);
  const testEnv = restoreHome(editedHome);
  await testEnv.runSuccessfully("triggers resume");
  await testEnv.startServe(["--listen", String(allocatePort())]);
  const stdin = `${prefix}1\n${prefix}2`;
  const { seq } = await testEnv.runJson("channels send disk --from demo --lines", { stdin });
  expect((await testEnv.runJson("triggers history dedup")).map((firing) => firing.seq)).toEqual([1, seq]);
});

const canMountReadOnly = Bun.spawnSync(["sh", "-c", "unshare -rm mount --bind /tmp /tmp"]).success;

test.skipIf(!canMountReadOnly).each([1, 2])("a read-only home of format %d can be read", async (format) => {
  const testEnv = restoreHome(homeOf020);
  if (format === 2) await testEnv.runSuccessfully("channels ack 2");
  const bytes = readFileSync(getStatePath(testEnv));
  const script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"';
  const options = { program: ["unshare", "-rm", "sh", "-c", script, testEnv.home, ...testEnv.program] };
  expect(await testEnv.runJson("status", options)).toMatchObject({ lastSeq: 6, unread: 4, pending: 1 });
  expect(await testEnv.runSuccessfully("channels list", options)).toMatch(/^3\* .* v2$/m);
  expect(await testEnv.runJson("triggers history", options)).toHaveLength(8);
  expect((await testEnv.run("channels ack 3", options)).exitCode).toBe(1);
  expect(readFileSync(getStatePath(testEnv))).toEqual(bytes);
});
