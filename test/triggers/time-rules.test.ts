import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { QueueHarness } from "./queue-harness.ts";

const MINUTE_MS = 60_000;
const createHostMessage = (host) => ({ content: "x", metadata: { host } });

/** Each firing as its rule, its offset in minutes and its prompt. */
const summarizeFirings = (harness) =>
  harness
    .listFirings()
    .map(({ rule, firedAt, prompt }) => `${rule} ${(Date.parse(firedAt) - harness.startTime) / MINUTE_MS} ${prompt}`);

function sendAtMinutes(harness, minutes, message = "x") {
  for (const minute of minutes) {
    harness.advance(harness.startTime + minute * MINUTE_MS - harness.now);
    harness.send(message);
  }
}

test("a threshold fires on the message that completes the count in a sliding window, then counts from zero", () => {
  const harness = new QueueHarness([{ name: "r", threshold: { count: 3, within: "10m" }, prompt: "{{seq}}" }]);
  sendAtMinutes(harness, [0, 6, 11, 12, 13, 14, 23, 40, 41]);
  expect(summarizeFirings(harness)).toEqual(["r 12 4", "r 23 7"]);
  expect(harness.queue.suppressions.listSuppressions(8)).toEqual([{ rule: "r", reason: "threshold", firing: null }]);
});

test("an absence counts from the first load, fires once, and is armed again by the next match", () => {
  const rules = [
    { name: "r", absentFor: "10m", prompt: "{{data.lastSeen}}" },
    { name: "own", server: "chatcli" },
  ];
  const harness = new QueueHarness(rules);
  harness.advance(5 * MINUTE_MS);
  harness.restart();
  harness.advance(20 * MINUTE_MS);
  harness.restart();
  sendAtMinutes(harness, [60, 69]);
  harness.advance(100 * MINUTE_MS);
  const lastSeen = new Date(harness.startTime + 69 * MINUTE_MS).toISOString();
  expect(summarizeFirings(harness)).toEqual(["r 10 null", `r 79 ${lastSeen}`]);
});

test("groupBy separates absences, thresholds and both windows", () => {
  const keys = { groupBy: "{{metadata.host}}", prompt: "{{metadata.host}}" };
  const harness = new QueueHarness([
    { ...keys, name: "absent", absentFor: "10m", prompt: "{{data.group}}" },
    { ...keys, name: "threshold", threshold: { count: 2, within: "1h" } },
    { ...keys, name: "rate", rateLimit: "1h" },
    { ...keys, name: "dedup", dedupWindow: "1h" },
  ]);
  sendAtMinutes(harness, [20], createHostMessage("a"));
  sendAtMinutes(harness, [21, 25], createHostMessage("b"));
  harness.advance(100 * MINUTE_MS);
  expect(summarizeFirings(harness).join(", ")).toBe(
    "rate 20 a, dedup 20 a, rate 21 b, dedup 21 b, threshold 25 b, absent 30 a, absent 35 b",
  );
});

test("the state survives an edit of what the rule does, and a pause defers an absence", () => {
  const createRules = (prompt) => [
    { name: "absent", absentFor: "10m", prompt },
    { name: "threshold", threshold: { count: 2, within: "1h" }, prompt },
  ];
  const harness = new QueueHarness(createRules("old"));
  sendAtMinutes(harness, [1]);
  harness.applyRules(createRules("new"));
  harness.queue.pauses.pause(harness.now, "absent", 20 * MINUTE_MS);
  sendAtMinutes(harness, [30]);
  expect(summarizeFirings(harness)).toEqual(["absent 21 new", "threshold 30 new"]);
});

test("more than 100,000 groups are a health problem, until idle ones are pruned", () => {
  const harness = new QueueHarness([{ name: "r", groupBy: "{{content}}", threshold: { count: 2, within: "1m" } }]);
  for (let batch = 0; batch < 10; batch++)
    harness.send(...Array.from({ length: 10_000 }, (_, index) => `${batch} ${index}`));
  expect(harness.evaluator.listHealthIssues()).toEqual([]);
  harness.send("one more");
  expect(harness.evaluator.listHealthIssues()).toMatchObject([{ severity: "problem" }]);
  harness.advance(3 * MINUTE_MS);
  harness.evaluator.pruneState();
  expect(harness.evaluator.listHealthIssues()).toEqual([]);
});

test("a timeline gives the same firings with and without restarts and pruning in it", async () => {
  const grouped = { groupBy: "{{metadata.host}}", prompt: "{{content}} {{metadata.host}}" };
  const rules = [
    { name: "absent", absentFor: "7m", prompt: "{{data.text}}" },
    {
      name: "absent by host",
      absentFor: "9m",
      groupBy: "{{metadata.host}}",
      rateLimit: "20m",
      prompt: "{{data.group}}",
    },
    { name: "threshold", threshold: { count: 3, within: "6m" }, prompt: "{{seq}}" },
    { name: "threshold by host", threshold: { count: 2, within: "8m" }, dedupWindow: "15m", ...grouped },
    { name: "capped", mode: "auto", action: { run: ["true"] }, maxRunsPerHour: 6, rateLimit: "2m" },
  ];
  const step = fc.record({ delay: fc.nat(11), host: fc.constantFrom(..."abc"), restarts: fc.boolean() });
  const firedRules = new Set();
  const simulateTimeline = (steps, allowsRestarts) => {
    const harness = new QueueHarness(rules);
    for (const { delay, host, restarts } of steps) {
      harness.advance(delay * 30_000);
      if (restarts && allowsRestarts) {
        harness.evaluator.pruneState();
        harness.restart();
      }
      harness.advance(delay * 30_000);
      harness.send(createHostMessage(host));
      harness.runUntilIdle();
    }
    for (const { rule } of harness.listFirings()) firedRules.add(rule);
    return [summarizeFirings(harness), harness.listStates()];
  };
  const property = fc.property(fc.array(step, { minLength: 10, maxLength: 40 }), (steps) => {
    expect(simulateTimeline(steps, true)).toEqual(simulateTimeline(steps, false));
  });
  await fc.assert(property, { seed: 23, numRuns: 40 });
  expect(firedRules.size).toBe(rules.length);
});

test("an absence fires neither for a match that was still being stored, nor on a match from before the first load", () => {
  const harness = new QueueHarness([{ name: "r", absentFor: "10m", prompt: "absent" }]);
  const createMessage = (minute) => ({
    content: "x",
    timestamp: new Date(harness.startTime + minute * MINUTE_MS).toISOString(),
  });
  harness.send(createMessage(-60));
  harness.advance(9 * MINUTE_MS);
  harness.now += MINUTE_MS;
  harness.send(createMessage(9), ...harness.evaluator.checkAbsences().messages);
  harness.advance(60 * MINUTE_MS);
  expect(summarizeFirings(harness)).toEqual(["r 19 absent"]);
});
