// Drives the real log, database, evaluator and queue through random faults, on a virtual clock.
import { expect, setSystemTime, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { ChannelStore } from "../../lib/channels/channel-store.ts";
import { LogCursor } from "../../lib/channels/log-cursor.ts";
import { listRetainedSegments } from "../../lib/channels/log-reader.ts";
import { LogWriter } from "../../lib/channels/log-writer.ts";
import { MessageLog } from "../../lib/channels/message-log.ts";
import { PostStatusError } from "../../lib/triggers/actions/action.ts";
import { RuleEvaluator } from "../../lib/triggers/evaluator.ts";
import { FiringQueue } from "../../lib/triggers/firing-queue.ts";
import { AppError } from "../../lib/util/errors.ts";
import { registerCleanup } from "../support/cleanup.ts";
import { createPostRule, listAllFirings, parseRules } from "./queue-harness.ts";

const SEGMENT_BYTES = 1500;

/** For each state of the target: whether a request has an effect there, and the error that the action gets. */
const TARGET_BEHAVIORS = {
  up: { hasEffect: true },
  down: { hasEffect: false, error: new AppError("unreachable", "connection refused", "") },
  limiting: {
    hasEffect: false,
    error: new PostStatusError("unreachable", "429", "", { status: 429, retryAfterMs: 5000 }),
  },
  rejecting: { hasEffect: false, error: new PostStatusError("refused", "400", "", { status: 400 }) },
  "timing out": { hasEffect: true, error: new AppError("timeout", "no response", "") },
  failing: { hasEffect: true, error: new PostStatusError("server-error", "500", "", { status: 500 }) },
};

class FaultyWriter extends LogWriter {
  isFull = false;
  /** If set, a write stores only this fraction of its text and then fails, as if the process were killed. */
  tornFraction;

  write(text) {
    if (this.isFull) throw new Error("ENOSPC");
    super.write(text.slice(0, Math.ceil(text.length * (this.tornFraction ?? 1))));
    if (this.tornFraction !== undefined) throw new Error("killed");
  }
}

/** A sender, `serve` and a target. Each public method is a step. */
class DeliveryModel {
  home = mkdtempSync(join(tmpdir(), "chatcli-model-"));
  /** The deliveries that the sender has made, and those that it must repeat. */
  deliveries = [];
  unacknowledged = new Set();
  /** The number of effects that each firing has had at the target. */
  effectCounts = new Map();
  edit = { url: "http://a", mode: "auto", hasOptionalRule: true, enabled: true };
  target = "up";
  activeRuns = [];

  constructor(coverage) {
    this.coverage = coverage;
    this.#start();
  }

  #start() {
    this.store = new ChannelStore(this.home, { access: "write" });
    this.writer = new FaultyWriter(this.home, undefined, SEGMENT_BYTES);
    this.log = new MessageLog(this.store, { writer: this.writer });
    this.cursor = new LogCursor(this.home);
    this.log.onCommit = (messages) => (this.cursor.latestCommit = messages);
    this.queue = new FiringQueue(this.store.database);
    this.queue.onTransition = ({ firing }) => this.coverage.add(firing.state);
    this.evaluator = new RuleEvaluator(this.queue);
    this.editRules({});
    this.queue.runTransaction(() => this.queue.recoverRuns());
  }

  /** Returns undefined if the disk is full. */
  #tryWrite(operation) {
    try {
      return operation();
    } catch (error) {
      if (error.code !== "storage" || !this.writer.isFull) throw error;
      this.coverage.add("rolled back");
    }
  }

  #transact(operation) {
    return this.#tryWrite(() => this.queue.runTransaction(operation));
  }

  async #deliver(delivery) {
    this.unacknowledged.add(delivery);
    const messages = delivery.contents.map((content) => ({ serverName: "s", channel: "c", content }));
    const seqs = await this.log.appendMessages(messages, { key: delivery.key }).catch(() => undefined);
    if (!seqs) return;
    expect(seqs).toEqual(delivery.seqs ?? seqs);
    delivery.seqs = seqs;
    this.unacknowledged.delete(delivery);
  }

  sendBurst(count) {
    const key = `d${this.deliveries.length}`;
    this.deliveries.push({ key, contents: Array.from({ length: count }, (_, index) => `${key} ${index}`) });
    return this.#deliver(this.deliveries.at(-1));
  }

  /** Also repeats one delivery that was acknowledged, as a sender does that has missed the response. */
  async repeatDeliveries(index) {
    const repeated = this.deliveries[index % this.deliveries.length] ?? [];
    await Promise.all([...this.unacknowledged].concat(repeated).map((delivery) => this.#deliver(delivery)));
  }

  evaluateMessages(limit) {
    const messages = this.cursor.readMessages(this.evaluator.evaluatedSeq, this.log.committedSeq).take(limit);
    this.#tryWrite(() => this.evaluator.evaluateMessages(messages));
  }

  startRuns() {
    this.#transact(() => this.queue.reviewNextBatch());
    for (const run of this.#transact(() => this.queue.startDueRuns(true))?.runs ?? []) {
      const { hasEffect, error } = TARGET_BEHAVIORS[this.target];
      if (hasEffect) this.effectCounts.set(run.firing.id, (this.effectCounts.get(run.firing.id) ?? 0) + 1);
      this.activeRuns.push({ run, error });
    }
  }

  finishRuns() {
    const finished = this.#transact(() => this.activeRuns.map(({ run, error }) => this.queue.finishRun(run, error)));
    if (finished) this.activeRuns = [];
  }

  runRounds(count) {
    for (let round = 0; round < count; round++) {
      this.finishRuns();
      this.startRuns();
    }
  }

  setTarget(state) {
    this.target = state;
  }

  editRules(changes) {
    const { url, mode, hasOptionalRule, enabled } = Object.assign(this.edit, changes);
    const rules = parseRules([
      createPostRule("once", { mode, maxAge: "2h" }, url),
      createPostRule("idempotent", { idempotent: true, concurrency: 3, maxRunsPerHour: 40 }, url),
      createPostRule("limited", { rateLimit: "1m" }, url),
      ...(hasOptionalRule ? [createPostRule("optional", { enabled }, url)] : []),
    ]);
    this.#tryWrite(() => this.evaluator.applyRules(rules));
  }

  pauseRules(durationMs) {
    this.#transact(() => this.queue.pauses.pause(Date.now(), undefined, durationMs));
  }

  answerConfirmations(isAccepted) {
    for (const { id } of this.queue.firings.listPending())
      this.#transact(() => this.queue.confirmFiring(id, isAccepted));
  }

  retryDeadLetters() {
    this.#transact(() => this.queue.retryDeadLetters(0));
  }

  async advanceClock(durationMs) {
    setSystemTime(Date.now() + durationMs);
    this.#transact(() => this.queue.expireConfirmations());
    if (listRetainedSegments(this.home).length > 0) this.coverage.add("retained segment");
    await this.log.runMaintenance();
  }

  /** A full disk lets a transaction make its changes, and then fails its commit. */
  setDiskFull(isFull) {
    const { database } = this.store;
    this.writer.isFull = isFull;
    delete database.run;
    if (!isFull) return;
    const run = database.run.bind(database);
    database.run = (sql, ...values) => {
      if (sql === "COMMIT") throw new AppError("storage", "database or disk is full", "");
      return run(sql, ...values);
    };
  }

  /** Kills `serve` during an append, of which `writtenFraction` reaches the file, and starts it again. */
  async crash(writtenFraction) {
    this.writer.tornFraction = writtenFraction;
    await this.sendBurst(4);
    await this.stop();
    this.activeRuns = [];
    this.#start();
  }

  /** The database is closed first, so that nothing more is saved. */
  async stop() {
    this.cursor.close();
    this.store.database.close();
    await this.log.close();
  }

  /** Ends every fault, and runs until nothing is left to do. */
  async drain() {
    this.setDiskFull(false);
    this.setTarget("up");
    this.editRules({ enabled: true });
    this.#transact(() => this.queue.pauses.resume(Date.now()));
    await this.repeatDeliveries(0);
    this.evaluateMessages(Infinity);
    for (let round = 0; round < 100 && this.queue.firings.getTotals("open").count > 0; round++) {
      this.answerConfirmations(true);
      this.runRounds(20);
      await this.advanceClock(60_000);
    }
    await this.log.runMaintenance();
  }
}

function assertInvariants(model) {
  const { queue, deliveries, effectCounts } = model;
  const firings = listAllFirings(queue);
  const contentsBySeq = new Map(deliveries.flatMap(({ seqs, contents }) => seqs.map((seq, i) => [seq, contents[i]])));
  const acknowledgedSeqs = [...contentsBySeq.keys()].sort((a, b) => a - b);
  const listSeqs = (name) => firings.filter(({ rule }) => rule === name).map(({ seq }) => seq);
  const suppressedSeqs = acknowledgedSeqs.filter((seq) => queue.suppressions.listSuppressions(seq).length > 0);

  // Every acknowledged message was evaluated exactly once, in order, and no other message was.
  expect(acknowledgedSeqs.length).toBe(deliveries.flatMap(({ contents }) => contents).length);
  expect([listSeqs("once"), listSeqs("idempotent")]).toEqual([acknowledgedSeqs, acknowledgedSeqs]);
  expect([...listSeqs("limited"), ...suppressedSeqs].sort((a, b) => a - b)).toEqual(acknowledgedSeqs);

  const deadLetterIds = new Set(listAllFirings(queue, { onlyUnresolved: true }).map(({ id }) => id));
  for (const { id, rule, seq, state, reason } of firings) {
    const effectCount = effectCounts.get(id) ?? 0;
    const isUserDecision = state === "declined" || reason === "triggers were paused";
    const isAccountedFor = state === "done" ? effectCount > 0 : isUserDecision || deadLetterIds.has(id);
    expect({ id, state, isAccountedFor }).toEqual({ id, state, isAccountedFor: true });
    expect(queue.firings.getMessage(seq).content).toBe(contentsBySeq.get(seq));
    if (rule !== "idempotent") expect(effectCount).toBeLessThanOrEqual(1);
    else if (effectCount > 1) model.coverage.add("repeated effect");
  }
  expect([queue.firings.getTotals("open").count, queue.firings.getTotals("dead").count]).toEqual([
    0,
    deadLetterIds.size,
  ]);
  expect(listRetainedSegments(model.home)).toEqual([]);
}

const createStep = (weight, method, argument = fc.constant(undefined)) => ({
  weight,
  arbitrary: fc.tuple(fc.constant(method), argument),
});

const STEP = fc.oneof(
  createStep(5, "sendBurst", fc.integer({ min: 1, max: 12 })),
  createStep(1, "repeatDeliveries", fc.nat(100)),
  createStep(5, "evaluateMessages", fc.integer({ min: 1, max: 15 })),
  createStep(7, "runRounds", fc.integer({ min: 1, max: 6 })),
  createStep(3, "setTarget", fc.constantFrom(...Object.keys(TARGET_BEHAVIORS))),
  createStep(
    2,
    "editRules",
    fc.record({
      url: fc.constantFrom("http://a", "http://b"),
      mode: fc.constantFrom("auto", "auto", "confirm"),
      hasOptionalRule: fc.boolean(),
      enabled: fc.boolean(),
    }),
  ),
  createStep(1, "pauseRules", fc.constantFrom(1000, 600_000)),
  createStep(1, "answerConfirmations", fc.boolean()),
  createStep(1, "retryDeadLetters"),
  createStep(5, "advanceClock", fc.constantFrom(500, 10_000, 600_000, 2 * 3_600_000)),
  createStep(2, "setDiskFull", fc.constantFrom(true, false, false)),
  createStep(2, "crash", fc.constantFrom(0, 0.1, 0.5, 0.99, 1)),
);

test("every acknowledged message is accounted for, and no action without idempotent runs twice", async () => {
  registerCleanup(() => setSystemTime());
  const coverage = new Set();
  const property = fc.asyncProperty(fc.array(STEP, { minLength: 50, maxLength: 70 }), async (steps) => {
    setSystemTime(new Date("2027-01-01T00:00:00Z"));
    const model = new DeliveryModel(coverage);
    try {
      for (const [method, argument] of steps) await model[method](argument);
      await model.drain();
      assertInvariants(model);
    } finally {
      await model.stop();
      rmSync(model.home, { recursive: true });
    }
  });
  await fc.assert(property, {
    seed: 20,
    numRuns: Number(process.env.CHATCLI_TEST_MODEL_RUNS ?? 25),
    endOnFailure: true,
  });
  const states = "pending queued running done declined failed interrupted skipped cancelled expired".split(" ");
  expect([...coverage].sort()).toEqual([...states, "repeated effect", "retained segment", "rolled back"].sort());
}, 120_000);
