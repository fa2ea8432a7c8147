import { expect, setSystemTime, spyOn, test } from "bun:test";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ChannelStore } from "../../lib/channels/channel-store.ts";
import { getLogPath, listRetainedSegments, readLog, readRecordsAfter } from "../../lib/channels/log-reader.ts";
import { LogWriter } from "../../lib/channels/log-writer.ts";
import { matchesChannel } from "../../lib/channels/message.ts";
import { MessageLog } from "../../lib/channels/message-log.ts";
import { acknowledgeForConsumer, listConsumers, ReadOffsets } from "../../lib/channels/read-offsets.ts";
import { HealthRegistry } from "../../lib/util/health.ts";
import { registerCleanup } from "../support/cleanup.ts";
import { waitUntil } from "../support/wait-until.ts";

function createHome() {
  const home = mkdtempSync(join(tmpdir(), "chatcli-log-"));
  registerCleanup(() => rmSync(home, { recursive: true }));
  return home;
}

function openLog(home, options = {}) {
  const store = new ChannelStore(home, { access: "write" });
  const log = new MessageLog(store, options);
  /** With `isCrash`, nothing more reaches the database. */
  const close = async (isCrash) => {
    if (isCrash) store.database.close();
    await log.close();
    store.database.close();
  };
  registerCleanup(close);
  const append = (contents, key) =>
    log.appendMessages(
      contents.map((content) => ({ serverName: "s", channel: "c", content })),
      { key },
    );
  return { store, log, append, close };
}

const listContents = (home) => readLog(home, {}).messages.map(({ content }) => content);

test("an append is acknowledged and passed to the rules only after its sync", async () => {
  const home = createHome();
  const writer = new LogWriter(home);
  const syncRelease = Promise.withResolvers();
  writer.sync = () => syncRelease.promise;
  const { log, append } = openLog(home, { writer });
  const events = [];
  log.onCommit = () => events.push("committed");
  const appended = append(["a"]).then(() => events.push("acknowledged"));
  await waitUntil(() => listContents(home).length === 1);
  expect([events, log.committedSeq]).toEqual([[], 0]);
  syncRelease.resolve();
  await appended;
  expect([events, log.committedSeq]).toEqual([["committed", "acknowledged"], 1]);
});

test("a key is stored once while it is in flight, after a crash, after clear, and for seven days", async () => {
  registerCleanup(() => setSystemTime());
  const home = createHome();
  const first = openLog(home);
  const seqs = await Promise.all([first.append(["a", "b"], "key"), first.append(["a", "b"], "key")]);
  await first.close(true);
  const { log, append } = openLog(home);
  await log.clear();
  setSystemTime(Date.now() + 6.9 * 86_400_000);
  seqs.push(await append(["a", "b"], "key"));
  setSystemTime(Date.now() + 0.2 * 86_400_000);
  seqs.push(await append(["a", "b"], "key"));
  expect(seqs.join(" ")).toBe("1,2 1,2 1,2 3,4");
});

test("an append that a crash truncated at any line is removed completely, and its seqs are not reused", async () => {
  for (const keptLineCount of [2, 3]) {
    const home = createHome();
    const first = openLog(home);
    await first.append(["é"]);
    await first.append(["x", "y", "z"], "key");
    await first.close(true);
    const lines = readFileSync(getLogPath(home), "utf8").split(/(?<=\n)/);
    truncateSync(getLogPath(home), Buffer.byteLength(lines.slice(0, keptLineCount).join("")) + 5);
    const { append } = openLog(home);
    expect(listContents(home)).toEqual(["é"]);
    expect((await append(["x", "y", "z"], "key"))[0]).toBe(keptLineCount + 1);
    expect(listContents(home)).toEqual(["é", "x", "y", "z"]);
  }
});

test("unevaluated segments are retained up to the limit, which refuses appends until they are evaluated", async () => {
  const home = createHome();
  const health = new HealthRegistry();
  const writer = new LogWriter(home, undefined, 100);
  const { store, log, append } = openLog(home, { health, writer, maxRetainedBytes: 200 });
  for (const content of "abcde") await append([content]);
  await log.runMaintenance();
  await expect(append(["f"])).rejects.toThrow("unevaluated messages have reached the limit");
  expect([listContents(home).join(""), health.getReport().problems.length]).toEqual(["abcde", 1]);
  store.database.setCheckpoint("evaluated", 2);
  await log.runMaintenance();
  await waitUntil(() => health.getReport().problems.length === 0);
  expect([listContents(home).join(""), listRetainedSegments(home).length]).toEqual(["cde", 1]);
  expect(store.getCounts()).toEqual({ lastSeq: 5, unread: 3, unreadRotated: 2 });
});

test("reading forward from any seq gives the same messages as reading backward", async () => {
  const home = createHome();
  const { append } = openLog(home, { writer: new LogWriter(home, undefined, 400_000) });
  const sizes = [1, 8000, 8192, 300_000, 5, 70_000, 2, 600_000, 3, 3, 20_000];
  for (const size of sizes) await append(["é".repeat(size)]);
  for (let since = 0; since <= sizes.length; since++) {
    const forward = Array.from(readRecordsAfter(home, since), ({ message }) => message);
    expect(forward.map(({ content }) => content.length)).toEqual(sizes.slice(since));
    expect(forward).toEqual(readLog(home, { since }).messages);
  }
});

test("after a failed sync, waiting appends are stored in order, and no seq that a reader saw is reused", async () => {
  const home = createHome();
  const health = new HealthRegistry();
  const writer = new LogWriter(home);
  const { log, append, close } = openLog(home, { health, writer });
  const appendWaiting = (content) =>
    log.appendMessages([{ serverName: "s", channel: "c", content }], { waitsForStorage: true });
  const failNextSync = () => {
    writer.sync = async () => {
      delete writer.sync;
      truncateSync(getLogPath(home), 0);
      throw new Error("EIO");
    };
  };
  failNextSync();
  const first = appendWaiting("a");
  await waitUntil(() => health.getReport().problems.length > 0);
  const seqs = await Promise.all([first, appendWaiting("b"), first.then(() => appendWaiting("c"))]);
  expect([seqs.flat(), listContents(home), health.getReport().problems]).toEqual([[2, 3, 4], [..."abc"], []]);
  failNextSync();
  await expect(append(["refused"])).rejects.toThrow("EIO");
  await close();
  expect(await openLog(home).append(["d"])).toEqual([6]);
});

test("a channel filter finds every spelling of its channel in a log of many blocks", () => {
  const home = createHome();
  const rareFields = [
    '"channel":"rare"',
    '"channel": "rare\\/child"',
    '"channel":"\\u0072are"',
    '"channel":"cafe\u0301"',
    '"channel":"\u212Aelvin"',
    '"channel":null',
    `"channel":"rare","metadata":"${"x".repeat(700_000)}"`,
  ];
  const lines = Array.from({ length: 40_000 }, (_, index) => {
    const fields = (index % 5000 === 2500 && rareFields.shift()) || '"channel":"common"';
    return index % 977 === 1 ? "{broken" : `{${fields},"content":"${"y".repeat(60)}","seq":${index + 101}}`;
  });
  mkdirSync(`${home}/mcp`);
  writeFileSync(getLogPath(home), lines.join("\n"));
  const matchCounts = { rare: 3, "rare/*": 4, "caf\u00e9": 1, Kelvin: 1, default: 1, absent: 0 };
  for (const [channel, matchCount] of Object.entries(matchCounts)) {
    expect(readLog(home, { channel }).messages).toHaveLength(matchCount);
    const isIncluded = (message) => matchesChannel(channel, message.channel);
    for (const query of [{ since: 0 }, { since: 10_000 }, { since: 0, limit: 1 }])
      expect(readLog(home, { ...query, channel })).toEqual(readLog(home, { ...query, isIncluded }));
  }
});

test("the lags of all consumers are counted in one scan of the log", () => {
  const home = createHome();
  const channels = ["a", "b/1", "b/2"];
  const messages = Array.from({ length: 1000 }, (_, index) => ({
    channel: channels[index % 3],
    content: "x".repeat(1000),
    seq: index + 101,
  }));
  mkdirSync(`${home}/mcp`);
  writeFileSync(getLogPath(home), messages.map((message) => `${JSON.stringify(message)}\n`).join(""));
  using store = new ChannelStore(home, { access: "write" });
  for (let index = 0; index <= 11; index++) {
    acknowledgeForConsumer(store, `all-${index}`, { seq: index * 100 });
    acknowledgeForConsumer(store, `some-${index}`, { seq: index * 50 });
    acknowledgeForConsumer(store, `some-${index}`, { seq: index * 100, channel: index % 2 ? "a" : "b/*" });
  }
  const parseSpy = spyOn(JSON, "parse");
  const consumers = listConsumers(store);
  const parseCount = parseSpy.mock.calls.length;
  parseSpy.mockRestore();
  expect(parseCount).toBeWithin(800, 1200);
  expect(consumers).toHaveLength(24);
  for (const { name, lag } of consumers) expect(lag).toBe([...new ReadOffsets(store, name).readUnread({})].length);
});
