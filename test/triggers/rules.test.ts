import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { StateDatabase } from "../../lib/channels/state-database.ts";
import { JsonDocument } from "../../lib/config/file/document.ts";
import { RuleEvaluator } from "../../lib/triggers/evaluator.ts";
import { FiringQueue } from "../../lib/triggers/firing-queue.ts";
import { readRulesFile } from "../../lib/triggers/rules/rules-file.ts";
import { simulateMessages } from "../../lib/triggers/testing/simulation.ts";

const parseRules = (...rules) => readRulesFile(new JsonDocument("t.json", JSON.stringify({ rules }))).rules;
const createMessage = (content, seconds = 0, fields = {}) => ({
  serverName: "s",
  channel: "c",
  content,
  seq: 7,
  timestamp: new Date(seconds * 1000).toISOString(),
  ...fields,
});

/** Whether each of `messages` fires `rule`. */
const simulateRule = (rule, messages) =>
  [...simulateMessages(parseRules({ name: "r", ...rule }), messages)].map(({ firedRules }) => firedRules.length === 1);

test("a message is suppressed only by the rateLimit or dedupWindow of an earlier firing", async () => {
  const arrival = fc.record({ gapSeconds: fc.nat(5), content: fc.constantFrom("a", "b", "a\0b", "") });
  const timeline = fc.array(arrival, { maxLength: 30 });
  const property = fc.property(fc.nat(6), fc.nat(12), timeline, (rateSeconds, dedupSeconds, arrivals) => {
    const firings = [];
    const messages = [];
    const expected = [];
    let time = 0;
    for (const { gapSeconds, content } of arrivals) {
      time += gapSeconds;
      const isSuppressed = firings.some((firing) => {
        const windowSeconds = firing.content === content ? Math.max(rateSeconds, dedupSeconds) : rateSeconds;
        return time - firing.time < windowSeconds;
      });
      if (!isSuppressed) firings.push({ time, content });
      messages.push(createMessage(content, time));
      expected.push(!isSuppressed);
    }
    expect(simulateRule({ rateLimit: `${rateSeconds}s`, dedupWindow: `${dedupSeconds}s` }, messages)).toEqual(expected);
  });
  await fc.assert(property, { seed: 6 });
});

test.each(["x", "😀"])("dedupWindow compares all of a long text of %s", (character) => {
  const messages = ["a1", "a2", "b", "a1"].map((suffix) => createMessage(character.repeat(255) + suffix));
  expect(simulateRule({ dedupWindow: "1m" }, messages)).toEqual([true, true, true, false]);
});

test("contentRegex accepts Go's syntax, and terminates on a pattern with catastrophic backtracking", () => {
  const contentRegex = String.raw`(?i)(?P<word>\pL+)[[:space:]]FALHOU\z`;
  const messages = [createMessage("a ação falhou"), createMessage("falhou")];
  expect(simulateRule({ contentRegex }, messages)).toEqual([true, false]);
  expect(simulateRule({ contentRegex: "(a+)+$" }, [createMessage(`${"a".repeat(10_000)}!`)])).toEqual([false]);
});

test("a rule without a server or channel ignores log messages, but not other messages on that channel", () => {
  const contents = ['{"level":"info","data":"x"}', '{"event":{"type":"message"}}', "text"];
  const messages = contents.map((content) => createMessage(content, 0, { channel: "message" }));
  expect(simulateRule({}, messages)).toEqual([false, true, true]);
});

test("a rolled-back evaluation leaves no state in thresholds or absence timers", () => {
  let now = 0;
  const queue = new FiringQueue(new StateDatabase(), () => now);
  const evaluator = new RuleEvaluator(queue);
  const firedSeqs = [];
  queue.onTransition = ({ firing }) => firedSeqs.push(firing.seq);
  const threshold = { count: 2, within: "1h" };
  evaluator.applyRules(parseRules({ name: "t", threshold }, { name: "a", absentFor: "1m", groupBy: "{{content}}" }));
  const messages = [1, 2].map((seq) => createMessage("db1", seq, { seq }));
  function* failAfterFirstMessage() {
    yield messages[0];
    throw new Error("disk full");
  }
  expect(() => evaluator.evaluateMessages(failAfterFirstMessage())).toThrow("disk full");
  evaluator.evaluateMessages(messages);
  expect(firedSeqs).toEqual([2]);
  now = 62_000;
  expect(evaluator.checkAbsences().messages.map(({ content }) => JSON.parse(content).group)).toEqual(["db1"]);
});
