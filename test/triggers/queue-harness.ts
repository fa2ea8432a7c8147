import { StateDatabase } from "../../lib/channels/state-database.ts";
import { JsonDocument } from "../../lib/config/file/document.ts";
import { RuleEvaluator } from "../../lib/triggers/evaluator.ts";
import { FiringQueue } from "../../lib/triggers/firing-queue.ts";
import { getRulesFileError, readRulesFile } from "../../lib/triggers/rules/rules-file.ts";

/** Reads rules that have no `when`. Throws their first error. */
export function parseRules(rules) {
  const document = new JsonDocument("triggers.json", JSON.stringify({ rules }));
  const file = readRulesFile(document);
  const error = getRulesFileError(document);
  if (error) throw error;
  return file.rules;
}

export const createPostRule = (name, keys = {}, url = "http://127.0.0.1/a") => ({
  name,
  mode: "auto",
  action: { post: { url, body: "{{content}}" } },
  ...keys,
});

export const listAllFirings = (queue, query = {}) => [...queue.firings.readHistoryPages(query, 1e9)].flat();

/** The evaluator and the queue on a database in memory, with a clock that only the test advances. */
export class QueueHarness {
  now = Date.now();
  startTime = this.now;
  database = new StateDatabase();
  #lastSeq = 0;

  constructor(rules) {
    this.restart(rules);
  }

  /** Discards all state in memory, as a restart of `serve` does. */
  restart(rules = this.rules) {
    this.queue = new FiringQueue(this.database, () => this.now);
    this.evaluator = new RuleEvaluator(this.queue);
    this.applyRules(rules);
    this.queue.runTransaction(() => this.queue.recoverRuns());
  }

  applyRules(rules) {
    this.rules = rules;
    this.evaluator.applyRules(parseRules(rules));
    while (this.queue.isReviewing) this.transact((queue) => queue.reviewNextBatch());
  }

  transact(operation) {
    return this.queue.runTransaction(() => operation(this.queue));
  }

  /** Evaluates each message, or each content, at the current time. */
  send(...items) {
    const timestamp = new Date(this.now).toISOString();
    const messages = items.map((item) => (typeof item === "string" ? { content: item } : item));
    this.evaluator.evaluateMessages(
      messages.map((message) => ({ serverName: "s", channel: "c", timestamp, seq: ++this.#lastSeq, ...message })),
    );
  }

  /** Advances the clock by `durationMs`, and stops at each absence deadline on the way. */
  advance(durationMs) {
    const endTime = this.now + durationMs;
    while (true) {
      const { messages, nextDeadline } = this.evaluator.checkAbsences();
      if (messages.length > 0) this.send(...messages);
      else if (this.now === endTime) return;
      else this.now = Math.min(nextDeadline, endTime);
    }
  }

  startRuns() {
    return this.transact((queue) => queue.startDueRuns(true));
  }

  finishRun(run, error) {
    this.transact((queue) => queue.finishRun(run, error));
  }

  /** Ends every attempt with `createError()`, and follows the retry schedule. Returns the offset of each attempt. */
  runUntilIdle(createError = () => undefined) {
    const offsets = [];
    while (true) {
      const { runs, nextTime } = this.startRuns();
      for (const run of runs) {
        offsets.push(this.now - this.startTime);
        this.finishRun(run, createError(run));
      }
      if (runs.length === 0 && nextTime === Infinity) return offsets;
      if (runs.length === 0) this.now = nextTime;
    }
  }

  listFirings(query) {
    return listAllFirings(this.queue, query);
  }

  listStates() {
    return this.listFirings().map(({ state }) => state);
  }
}
