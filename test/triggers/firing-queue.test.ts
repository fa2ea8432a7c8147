import { describe, expect, test } from "bun:test";
import { PostStatusError } from "../../lib/triggers/actions/action.ts";
import { AppError } from "../../lib/util/errors.ts";
import { createPostRule, parseRules, QueueHarness } from "./queue-harness.ts";

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const createError = (code) => () => new AppError(code, code, "");
const createStatusError = (code, status, retryAfterMs) => () =>
  new PostStatusError(code, "", "", { status, retryAfterMs });
const createRunRule = (name, keys) => ({ name, mode: "auto", action: { run: ["true"] }, ...keys });

describe("retries", () => {
  test.each([
    ["a post", createPostRule("r"), 24 * HOUR_MS],
    ["a run action", createRunRule("r"), 30 * MINUTE_MS],
    ["a rule with maxAge", createPostRule("r", { maxAge: "10m" }), 10 * MINUTE_MS],
  ])("%s that did not run is retried until maxAge, at most a minute apart", (_, rule, maxAgeMs) => {
    const harness = new QueueHarness([rule]);
    harness.send("a");
    const offsets = harness.runUntilIdle(createError("unreachable"));
    const delays = offsets.slice(1).map((offset, index) => offset - offsets[index]);
    expect([delays.slice(0, 3), Math.max(...delays), offsets.at(-1)]).toEqual([[350, 700, 1400], MINUTE_MS, maxAgeMs]);
    expect(harness.listFirings()).toMatchObject([{ state: "failed", attempts: offsets.length, dismissedAt: null }]);
  });

  test.each([
    ["an unknown outcome", createError("lost"), 1, 13],
    ["a timeout", createError("timeout"), 1, 13],
    ["a 500", createStatusError("server-error", 500), 1, 5],
    ["a redirect", createStatusError("server-error", 307), 1, 1],
    ["a 400", createStatusError("refused", 400), 1, 1],
    ["a tool's error", createError("tool-error"), 1, 1],
    ["a missing login", createError("login-needed"), 13, 13],
  ])("%s gets the right number of attempts without and with idempotent", (_, error, ...expected) => {
    const counts = [false, true].map((idempotent) => {
      const harness = new QueueHarness([createPostRule("r", { idempotent, maxAge: "5m" })]);
      harness.send("a");
      return harness.runUntilIdle(error).length;
    });
    expect(counts).toEqual(expected);
  });

  test("Retry-After is honored across a restart, and one beyond maxAge holds the queue until then", () => {
    const harness = new QueueHarness([createPostRule("r")]);
    harness.send("a", "b");
    harness.finishRun(harness.startRuns().runs[0], createStatusError("unreachable", 429, HOUR_MS)());
    harness.restart();
    expect(harness.runUntilIdle(createStatusError("unreachable", 429, 24 * HOUR_MS))).toEqual([HOUR_MS]);
    expect(harness.listStates()).toEqual(["failed", "skipped"]);
  });

  test("setting the clock back delays no retry, and ends no pause", () => {
    const harness = new QueueHarness([createPostRule("a"), createPostRule("b")]);
    harness.send("x");
    for (const run of harness.startRuns().runs) harness.finishRun(run, createError("unreachable")());
    harness.queue.pauses.pause(harness.now, "b");
    harness.now -= HOUR_MS;
    expect(harness.startRuns().runs.map(({ rule }) => rule.name)).toEqual(["a"]);
  });

  test("a run that a crash interrupted waits for the rules, which determine whether it is idempotent", () => {
    const harness = new QueueHarness([createPostRule("r", { idempotent: true })]);
    harness.send("x");
    harness.startRuns();
    harness.queue.applyRules(undefined);
    harness.transact((queue) => queue.recoverRuns());
    harness.restart();
    expect(harness.listStates()).toEqual(["queued"]);
  });

  test("a crash interrupts a run, unless its rule is idempotent", () => {
    const harness = new QueueHarness([createPostRule("a"), createPostRule("b", { idempotent: true })]);
    harness.send("x");
    harness.startRuns();
    harness.restart();
    expect(harness.listStates()).toEqual(["interrupted", "queued"]);
    harness.applyRules([createPostRule("a"), createPostRule("b")]);
    expect([harness.runUntilIdle(), harness.listStates()]).toEqual([[], ["interrupted", "failed"]]);
  });

  test("the idempotency key is renewed only when the request changes", () => {
    const harness = new QueueHarness([createPostRule("r")]);
    const keys = [];
    const failOnce = () => {
      harness.now += MINUTE_MS;
      const [run] = harness.startRuns().runs;
      keys.push(run.firing.idempotencyKey);
      harness.finishRun(run, createError("unreachable")());
    };
    harness.send("a");
    for (const rule of [
      createPostRule("r"),
      createPostRule("r", { maxAge: "1h" }),
      createPostRule("r", {}, "http://b"),
    ]) {
      harness.restart([rule]);
      failOnce();
      failOnce();
    }
    expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 0, 0, 4, 4]);
  });
});

describe("limits", () => {
  test("concurrency bounds the runs, and a firing that waits for a retry keeps its slot", () => {
    const harness = new QueueHarness([createPostRule("r", { concurrency: 2 })]);
    harness.send(..."abcd");
    const { runs } = harness.startRuns();
    expect(harness.startRuns().runs).toEqual([]);
    harness.finishRun(runs[0], createError("unreachable")());
    harness.finishRun(runs[1]);
    expect(harness.startRuns().runs.map(({ message }) => message.content)).toEqual(["c"]);
  });

  test("maxRunsPerHour counts neither attempts nor manual retries, and survives a restart", () => {
    const harness = new QueueHarness([createPostRule("r", { maxRunsPerHour: 2 })]);
    let failureCount = 0;
    harness.send("a", "b");
    harness.runUntilIdle(() => (failureCount++ < 3 ? createError("unreachable")() : undefined));
    harness.restart();
    harness.send("c");
    harness.runUntilIdle();
    expect(harness.listStates()).toEqual(["done", "done", "skipped"]);
    harness.now += 30 * MINUTE_MS;
    harness.transact((queue) => queue.retryFiring(3));
    harness.runUntilIdle();
    harness.now += 31 * MINUTE_MS;
    harness.send("d", "e", "f");
    harness.runUntilIdle();
    expect(harness.listStates().slice(2)).toEqual(["done", "done", "done", "skipped"]);
  });

  test("age counts from the confirmation or the manual retry, and a notification has none", () => {
    const harness = new QueueHarness([createRunRule("auto"), createRunRule("ask", { mode: "confirm" }), { name: "n" }]);
    harness.send({ content: "old", timestamp: new Date(harness.now - HOUR_MS).toISOString() });
    expect(harness.listStates()).toEqual(["skipped", "pending", "notified"]);
    harness.transact((queue) => [queue.retryFiring(1), queue.confirmFiring(2, true)]);
    harness.now += 29 * MINUTE_MS;
    harness.runUntilIdle();
    expect(harness.listStates()).toEqual(["done", "done", "notified"]);
  });

  test("pruning deletes resolved firings first, and counts a pruned dead letter until dismiss --all", () => {
    const harness = new QueueHarness([createPostRule("r")]);
    const { firings } = harness.queue;
    const pruneAndListIds = (limits) => {
      while (harness.transact(() => firings.pruneHistory({ maxCount: 100, maxBytes: 1e9, ...limits })));
      return harness.listFirings().map(({ id }) => id);
    };
    harness.send("bad", "good", "bad", "good");
    harness.runUntilIdle(({ message }) => (message.content === "bad" ? createError("refused")() : undefined));
    harness.send("queued");
    expect([pruneAndListIds({ maxCount: 3 }), pruneAndListIds({ maxCount: 1 })]).toEqual([
      [1, 3, 4, 5],
      [3, 5],
    ]);
    expect([1, 3].map((seq) => firings.getMessage(seq)?.content)).toEqual([undefined, "bad"]);
    expect([pruneAndListIds({ maxBytes: 1 }), firings.countByState("dead", "pruned")]).toEqual([[5], { failed: 2 }]);
    expect([firings.dismissAll(harness.now), firings.countByState("dead", "pruned")]).toEqual([2, {}]);
  });

  test("the queue is full at 1 GiB of messages", () => {
    const harness = new QueueHarness(Array.from({ length: 52 }, (_, index) => createPostRule(`r${index}`)));
    harness.send("x");
    harness.database.run("UPDATE firings SET bytes = ? WHERE id > 1", 20 << 20);
    expect(harness.queue.isFull).toBe(false);
    harness.database.run("UPDATE firings SET bytes = ?", 20 << 20);
    expect(harness.queue.isFull).toBe(true);
  });
});

describe("editing a rule", () => {
  const CONFIRMED = createPostRule("r", { mode: "confirm" });

  test.each([
    ["a raised limit", createPostRule("r"), [createPostRule("r", { maxRunsPerHour: 5 })], "done"],
    ["a corrected URL", createPostRule("r"), [createPostRule("r", {}, "http://b")], "done"],
    ["a deletion", createPostRule("r"), [], "cancelled"],
    ["a filter that no longer matches", createPostRule("r"), [createPostRule("r", { channel: "x" })], "cancelled"],
    ["a new need for confirmation", createPostRule("r"), [CONFIRMED], "pending"],
    ["a change to notify", createPostRule("r"), [{ name: "r" }], "notified"],
    ["enabled: false", createPostRule("r"), [createPostRule("r", { enabled: false })], "queued"],
    ["another limit after a confirmation", CONFIRMED, [{ ...CONFIRMED, maxAge: "1h" }], "done"],
    ["another URL after a confirmation", CONFIRMED, [createPostRule("r", { mode: "confirm" }, "http://b")], "pending"],
    [
      "another body after a confirmation",
      CONFIRMED,
      [{ ...CONFIRMED, action: { post: { url: "http://127.0.0.1/a" } } }],
      "pending",
    ],
  ])("%s", (_, rule, editedRules, expectedState) => {
    const harness = new QueueHarness([rule]);
    harness.send("a");
    if (rule.mode === "confirm") harness.transact((queue) => queue.confirmFiring(1, true));
    harness.applyRules(editedRules);
    harness.runUntilIdle();
    expect(harness.listStates()).toEqual([expectedState]);
  });
});

test.each([
  ["waits for a retry", createPostRule, undefined, true],
  ["is a post that got a 500", createPostRule, createStatusError("server-error", 500), false],
  ["was refused before it ran", createRunRule, createError("refused"), false],
  ["is a program that failed", createRunRule, createError("model-error"), true],
])("the windows of a firing that %s", (_, createRule, error, isHeld) => {
  for (const window of ["rateLimit", "dedupWindow"]) {
    const harness = new QueueHarness([createRule("r", { [window]: "1h" })]);
    harness.send("a");
    harness.finishRun(harness.startRuns().runs[0], (error ?? createError("unreachable"))());
    harness.send("a");
    expect(harness.listFirings().map(({ heldBack }) => heldBack)).toEqual(isHeld ? [1] : [0, 0]);
  }
});

test("a pause skips the messages of its interval, holds the queue, and ends by itself", () => {
  const harness = new QueueHarness([createPostRule("paused"), createPostRule("other")]);
  harness.send("before");
  harness.now++;
  harness.queue.pauses.pause(harness.now, "paused", HOUR_MS);
  harness.send("during");
  expect(harness.runUntilIdle()).toEqual([1, 1, HOUR_MS + 1]);
  harness.send({ content: "evaluated late", timestamp: new Date(harness.now - 1).toISOString() }, "after");
  const states = harness.listFirings({ rule: "paused" }).map(({ state }) => state);
  expect([states, harness.listFirings({ onlyUnresolved: true })]).toEqual([
    ["done", "skipped", "skipped", "queued"],
    [],
  ]);
});

test.each([
  [{ concurrency: 65 }, "concurrency 65 is over the limit of 64"],
  [{ maxAge: "0s" }, 'invalid maxAge "0s"'],
  [{ absentFor: "1d" }, 'invalid absentFor "1d"'],
  [{ absentFor: "1h", threshold: { count: 2, within: "1m" } }, "absentFor cannot be combined with threshold"],
  [{ threshold: { count: 2 } }, '"within" is required'],
  [{ threshold: { count: 0, within: "1m" } }, '"count" must be'],
  [{ groupBy: "{{data.host}}" }, "groupBy does nothing without"],
  [{ groupBy: "host", rateLimit: "1m" }, "groupBy must name fields"],
  [{ action: undefined, mode: "notify", idempotent: true }, '"idempotent" applies only to an action'],
])("the rule keys %j are refused at their position", (keys, message) => {
  expect(() => parseRules([createPostRule("r", keys)])).toThrow(new RegExp(`:1:\\d+: .*${RegExp.escape(message)}`));
});

test("evaluation yields between costly rules, and runs each filter once", () => {
  const harness = new QueueHarness(["a", "b", "c"].map((name) => ({ name })));
  const filteredRules = [];
  for (const rule of harness.queue.rules.values()) rule.matchesContent = () => filteredRules.push(rule.name) > 1;
  const message = { serverName: "s", channel: "c", content: "x", timestamp: new Date().toISOString(), seq: 1 };
  const progress = [];
  while (harness.evaluator.evaluatedSeq === 0) {
    harness.evaluator.evaluateMessages([message], 0);
    progress.push(filteredRules.join(""));
  }
  expect(progress).toEqual(["a", "ab", "abc", "abc"]);
  expect(harness.listFirings().map(({ rule }) => rule)).toEqual(["b", "c"]);
});

test("a pause holds earlier manual retries but not later ones, and every pause's interval is kept", () => {
  const harness = new QueueHarness([createPostRule("r")]);
  const { pauses } = harness.queue;
  harness.send("a", "b");
  harness.runUntilIdle(createError("refused"));
  harness.transact((queue) => queue.retryFiring(1));
  const timestamp = new Date(++harness.now).toISOString();
  pauses.pause(harness.now);
  harness.transact((queue) => queue.retryFiring(2));
  harness.runUntilIdle();
  pauses.resume(++harness.now);
  pauses.pause(++harness.now, "r");
  harness.send({ content: "from the first pause", timestamp });
  expect(harness.listStates()).toEqual(["queued", "done", "skipped"]);
  harness.applyRules([]);
  expect(pauses.listActive(harness.now)).toEqual([]);
});

test("a pending firing is announced again when its action changes, and only then", () => {
  const harness = new QueueHarness([createPostRule("r", { mode: "confirm" })]);
  const prompts = [];
  harness.queue.onTransition = ({ prompt }) => prompts.push(prompt);
  harness.send("a");
  harness.applyRules([createPostRule("r", { mode: "confirm", maxAge: "1h" })]);
  harness.applyRules([createPostRule("r", { mode: "confirm" }, "http://b")]);
  expect(prompts).toEqual(['post http://127.0.0.1/… "a"', 'post http://b "a"']);
});
