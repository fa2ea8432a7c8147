import type { ChannelMessage } from "../../channels/message.ts";
import { StateDatabase } from "../../channels/state-database.ts";
import { RuleEvaluator } from "../evaluator.ts";
import { FiringQueue, type Transition } from "../firing-queue.ts";
import { explainMismatch, type MismatchKey } from "../rules/match.ts";
import type { Rule } from "../rules/rule.ts";
import { getMessageTime } from "../rules/template.ts";

/** The rule key that prevented a firing. */
export type RuleMiss = { key: MismatchKey } | { key: "maxRunsPerHour"; reason: string };

/** The outcome of each rule for one message. */
export interface SimulationResult {
  message: ChannelMessage;
  /** In the order of the rules file. */
  firedRules: Rule[];
  misses: Map<Rule, RuleMiss>;
}

export function explainMiss(miss: RuleMiss, rule: Rule, message: ChannelMessage): string {
  return "reason" in miss ? miss.reason : explainMismatch(miss.key, rule, message);
}

/** A database in memory whose one transaction stays open, which is faster than committing and deleting rows. */
export class SimulationDatabase extends StateDatabase {
  constructor() {
    super();
    this.run("SAVEPOINT empty");
  }

  override runTransaction<T>(operation: () => T): T {
    return operation();
  }

  clear(): void {
    this.run("ROLLBACK TO empty");
  }
}

/** Runs the evaluator and the queue of `serve` on a virtual clock. No action runs: each one succeeds at once. */
export class RuleSimulator {
  readonly #rules: Rule[];
  readonly #queue: FiringQueue;
  readonly #evaluator: RuleEvaluator;
  #now: number;
  /** The seq that the evaluator last saw. The seqs of the input need not be unique, so it gets its own. */
  #evaluatedSeq = 0;
  #misses = new Map<Rule, RuleMiss>();
  #hasQueuedFirings = false;

  /** Loads `rules` at `startTime`. `database` is emptied: reusing one is faster than creating it. */
  constructor(rules: Rule[], startTime: number, database = new SimulationDatabase()) {
    database.clear();
    this.#rules = rules;
    this.#now = startTime;
    this.#queue = new FiringQueue(database, () => this.#now);
    this.#queue.onTransition = (transition) => this.#recordTransition(transition);
    this.#evaluator = new RuleEvaluator(this.#queue);
    this.#evaluator.onMismatch = (rule, _message, key) => this.#misses.set(rule, { key });
    this.#evaluator.applyRules(rules);
  }

  /** Yields a result for each of `messages`, and for each absence that is due before one of them or by `endTime`. */
  *simulate(messages: Iterable<ChannelMessage>, endTime = -Infinity): Generator<SimulationResult> {
    for (const message of messages) {
      const time = getMessageTime(message);
      // A message that arrives exactly at a deadline is in time.
      yield* this.#simulateAbsences((deadline) => deadline < time);
      this.#now = time;
      yield this.#evaluateMessage(message);
    }
    yield* this.#simulateAbsences((deadline) => deadline <= endTime);
  }

  *#simulateAbsences(isDue: (deadline: number) => boolean): Generator<SimulationResult> {
    while (true) {
      const { messages, nextDeadline } = this.#evaluator.checkAbsences();
      if (!isDue(nextDeadline)) return;
      this.#now = Math.max(this.#now, Math.ceil(nextDeadline));
      const timestamp = new Date(this.#now).toISOString();
      for (const message of messages)
        yield this.#evaluateMessage({ ...message, timestamp, seq: this.#evaluatedSeq + 1 });
    }
  }

  #evaluateMessage(message: ChannelMessage): SimulationResult {
    const misses = new Map<Rule, RuleMiss>();
    this.#misses = misses;
    this.#evaluatedSeq++;
    this.#evaluator.evaluateMessages([{ ...message, seq: this.#evaluatedSeq }]);
    if (this.#hasQueuedFirings) this.#queue.runTransaction(() => this.#finishQueuedRuns());
    this.#hasQueuedFirings = false;
    return { message, firedRules: this.#rules.filter((rule) => !misses.has(rule)), misses };
  }

  #finishQueuedRuns(): void {
    while (true) {
      const { runs, nextTime } = this.#queue.startDueRuns(true);
      if (runs.length === 0 && nextTime > this.#now) return;
      for (const run of runs) this.#queue.finishRun(run);
    }
  }

  #recordTransition({ firing: { state, rule: ruleName, reason } }: Transition): void {
    if (state === "queued") this.#hasQueuedFirings = true;
    // Nothing is paused or delayed in a simulation, so only the hourly limit skips a firing.
    const skippedRule = state === "skipped" ? this.#queue.rules?.get(ruleName) : undefined;
    if (skippedRule) this.#misses.set(skippedRule, { key: "maxRunsPerHour", reason: reason ?? "" });
  }
}

/** Simulates `messages` at their own timestamps, with `rules` loaded at the first one. */
export function simulateMessages(rules: Rule[], messages: ChannelMessage[]): Generator<SimulationResult> {
  const startTime = messages[0] ? getMessageTime(messages[0]) : 0;
  return new RuleSimulator(rules, startTime).simulate(messages);
}
