import type { ChannelMessage } from "../channels/message.ts";
import type { StateDatabase } from "../channels/state-database.ts";
import type { FiringState, RetryResult } from "../protocol/channels.ts";
import { AppError } from "../util/errors.ts";
import { computeDigest } from "../util/text/digest.ts";
import { describeAction } from "./actions/description.ts";
import * as transitions from "./firing-state.ts";
import { type FiringChanges, type FiringRecord, isDeadLetter, isOpenState } from "./firing-state.ts";
import { canFireRule } from "./rules/match.ts";
import type { Rule, RunPolicy } from "./rules/rule.ts";
import { getMessageTime } from "./rules/template.ts";
import { RunLimiter } from "./run-limiter.ts";
import { FiringStore } from "./store/firing-store.ts";
import { findPause, PauseStore } from "./store/pause-store.ts";
import { SuppressionStore } from "./store/suppression-store.ts";

/** The current time in milliseconds since the epoch. */
export type Clock = () => number;

/** A change of a firing's state, or of the action of a pending one. */
export interface Transition {
  firing: FiringRecord;
  /** Undefined for a new firing. */
  previousState?: FiringState;
  /** Set for a new firing, and for one that is checked against its edited rule. */
  prompt?: string;
  hint?: string;
}

/** An attempt that is recorded as running. The caller executes it, and reports the outcome with `finishRun`. */
export interface Run {
  firing: FiringRecord;
  message: ChannelMessage;
  /** Undefined for `channels run`. */
  rule?: Rule;
}

/** The rule name and the policy of the firings of `channels run`. */
const MANUAL_RULE_NAME = "(manual)";
const MANUAL_POLICY: RunPolicy = { isAction: false, isIdempotent: false, maxAgeMs: 30 * 60_000 };
const MAX_OPEN_COUNT = 1_000_000;
const MAX_OPEN_BYTES = 1024 ** 3;
/** Bounds the work of one transaction, so that `serve` keeps answering calls. */
const BATCH_SIZE = 100;
const HISTORY_HINT = "See chatcli triggers history";

function computeActionDigest(rule: Rule, prompt: string): string {
  return computeDigest(rule.targetDigest + prompt);
}

/**
 * Moves firings through the state machine in `firing-state.ts`, and stores each step. It has no timers and runs no
 * action. Every method that writes must be called inside `runTransaction`.
 */
export class FiringQueue {
  /** Undefined while no rules file is active. Firings then wait. */
  rules?: Map<string, Rule>;
  /** Called after the commit of each transition. */
  onTransition?: (transition: Transition) => void;
  readonly database: StateDatabase;
  readonly clock: Clock;
  readonly firings: FiringStore;
  readonly suppressions: SuppressionStore;
  readonly pauses: PauseStore;
  readonly limiter: RunLimiter;
  /** The names of the rules that may have queued firings. */
  #activeRules = new Set([MANUAL_RULE_NAME]);
  /** The last open firing that has been checked against the current rules. Undefined once all have. */
  #reviewedId?: number;
  readonly #uncommitted: Transition[] = [];

  constructor(database: StateDatabase, clock: Clock = Date.now) {
    this.database = database;
    this.clock = clock;
    this.firings = new FiringStore(database);
    this.suppressions = new SuppressionStore(database);
    this.pauses = new PauseStore(database);
    this.limiter = new RunLimiter(this.firings);
  }

  /** Whether evaluation must wait for the queue. */
  get isFull(): boolean {
    const { count, bytes } = this.firings.getTotals("open");
    return count >= MAX_OPEN_COUNT || bytes >= MAX_OPEN_BYTES;
  }

  get isReviewing(): boolean {
    return this.#reviewedId !== undefined;
  }

  applyRules(rules: Rule[] | undefined): void {
    this.rules = rules && new Map(rules.map((rule) => [rule.name, rule]));
    this.#activeRules = new Set([MANUAL_RULE_NAME, ...(this.rules?.keys() ?? [])]);
    this.#reviewedId = rules && 0;
  }

  runTransaction<T>(operation: () => T): T {
    const reviewedId = this.#reviewedId;
    let result: T;
    try {
      result = this.database.runTransaction(operation);
    } catch (error) {
      // The state in memory may reflect writes that were rolled back.
      for (const { firing } of this.#uncommitted.splice(0)) this.#activeRules.add(firing.rule);
      this.#reviewedId = reviewedId;
      this.limiter.reset();
      throw error;
    }
    for (const transition of this.#uncommitted.splice(0)) this.onTransition?.(transition);
    return result;
  }

  #getRule({ mode, rule }: FiringRecord): Rule | undefined {
    return mode === "manual" ? undefined : this.rules?.get(rule);
  }

  #applyChanges(firing: FiringRecord, changes: FiringChanges, details: Omit<Transition, "firing"> = {}): FiringRecord {
    const { state = firing.state } = changes;
    const timedChanges = state === firing.state ? changes : { ...changes, changedAt: this.clock() };
    const updated = { ...firing, ...timedChanges };
    this.firings.updateFiring(firing.id, timedChanges);
    if (timedChanges.changedAt === undefined) return updated;
    if (state === "queued") this.#activeRules.add(firing.rule);
    const isUndelivered = !updated.mayHaveRun || this.#getRule(firing)?.action?.post !== undefined;
    if (!isOpenState(state) && state !== "done" && state !== "notified" && isUndelivered)
      this.suppressions.releaseWindows(firing.id);
    this.#uncommitted.push({ firing: updated, previousState: firing.state, ...details });
    return updated;
  }

  /** Without `rule`, the firing passes `message` to the agent for `channels run`. */
  addFiring(rule: Rule | undefined, message: ChannelMessage, isPaused = false): FiringRecord {
    const now = this.clock();
    const prompt = describeAction(rule, message);
    const mode = rule?.mode ?? "manual";
    const ageFrom = rule ? getMessageTime(message) : now;
    const fields = {
      ...transitions.createFiring({ mode, ageFrom, isPaused }, rule?.policy ?? MANUAL_POLICY, now),
      rule: rule?.name ?? MANUAL_RULE_NAME,
      mode,
      ageFrom,
      changedAt: now,
    };
    if (rule && mode !== "notify") {
      fields.ruleDigest = rule.digest;
      fields.actionDigest = computeActionDigest(rule, prompt);
    }
    const firing = this.firings.insertFiring(fields, message, prompt);
    if (firing.state === "queued") this.#activeRules.add(firing.rule);
    this.#uncommitted.push({ firing, prompt });
    return firing;
  }

  /** Checks a pending or queued firing against its rule, if that has been edited or deleted. */
  #reviewFiring(firing: FiringRecord): FiringRecord {
    const rule = this.#getRule(firing);
    const isWaiting = firing.state === "pending" || firing.state === "queued";
    if (!isWaiting || !this.rules || firing.mode === "manual" || rule?.digest === firing.ruleDigest) return firing;
    if (!rule) return this.#applyChanges(firing, transitions.cancelFiring("its rule was deleted"));
    const message = this.firings.getMessage(firing.seq);
    if (message && canFireRule(rule, message)) return this.#replanFiring(firing, rule, message);
    return this.#applyChanges(firing, transitions.cancelFiring("its rule no longer matches its message"));
  }

  #replanFiring(firing: FiringRecord, rule: Rule, message: ChannelMessage): FiringRecord {
    const prompt = describeAction(rule, message);
    const plan = { mode: rule.mode, ruleDigest: rule.digest, actionDigest: computeActionDigest(rule, prompt) };
    const updated = this.#applyChanges(firing, transitions.replanFiring(firing, plan, this.clock()), { prompt });
    this.firings.setPrompt(updated, prompt);
    return updated;
  }

  /** Checks the next batch of open firings against the current rules. */
  reviewNextBatch(): void {
    if (this.#reviewedId === undefined) return;
    const batch = this.firings.listPhase("open", this.#reviewedId, BATCH_SIZE);
    for (const firing of batch) this.#reviewFiring(firing);
    this.#reviewedId = batch.length < BATCH_SIZE ? undefined : batch.at(-1)?.id;
  }

  /** Ends the attempts that an earlier `serve` left running. Those of a rule wait until the rules are known. */
  recoverRuns(activeIds: number[] = []): void {
    const error = new AppError("interrupted", "serve ended during the run", "");
    for (const firing of this.firings.listRunning()) {
      const isRecoverable = (this.rules || firing.mode === "manual") && !activeIds.includes(firing.id);
      if (isRecoverable) this.finishRun({ firing, rule: this.#getRule(firing) }, error);
    }
  }

  finishRun({ firing, rule }: Omit<Run, "message">, error?: AppError): void {
    const changes = transitions.finishFiring(firing, rule?.policy ?? MANUAL_POLICY, this.clock(), error);
    this.#reviewFiring(this.#applyChanges(firing, changes, { hint: error?.hint }));
  }

  /**
   * Starts the firings that are due. A firing that waits for a retry keeps its slot, which preserves the order and
   * limits the load on a target that is down. `nextTime` is when to call again if nothing else changes.
   */
  startDueRuns(isAgentIdle: boolean): { runs: Run[]; nextTime: number } {
    const runs: Run[] = [];
    for (let endedCount = 0; endedCount < BATCH_SIZE;) {
      const endedBefore = endedCount;
      let { heads, nextTime } = this.#listQueueHeads();
      for (const head of heads) {
        const rule = this.#getRule(head);
        if (!rule?.action && !(isAgentIdle && runs.every((run) => run.rule?.action))) continue;
        const firing = this.#reviewFiring(head);
        if (transitions.isWaitingForRetry(firing, this.clock())) {
          nextTime = Math.min(nextTime, firing.retryAt as number);
          continue;
        }
        const run = firing.state === "queued" ? this.#startRun(firing, rule) : undefined;
        if (run) runs.push(run);
        else endedCount++;
      }
      if (endedCount === endedBefore) return { runs, nextTime };
    }
    return { runs, nextTime: this.clock() };
  }

  /** The oldest queued firings of each rule, one for each free slot, and the time at which the first pause ends. */
  #listQueueHeads(): { heads: FiringRecord[]; nextTime: number } {
    const pauses = this.pauses.listIntervals(this.clock());
    const heads: FiringRecord[] = [];
    let nextTime = Infinity;
    for (const name of this.#activeRules) {
      const rule = this.rules?.get(name);
      if (!rule?.isEnabled && name !== MANUAL_RULE_NAME) continue;
      const freeSlots = (rule?.concurrency ?? 1) - this.firings.countRunning(name);
      if (freeSlots <= 0) continue;
      const pause = rule && findPause(pauses, name, this.clock());
      const queued = this.firings.listQueued(name, freeSlots, pause?.since);
      heads.push(...queued);
      if (pause) nextTime = Math.min(nextTime, pause.until ?? Infinity);
      else if (queued.length === 0) this.#activeRules.delete(name);
    }
    return { heads: heads.sort((a, b) => a.id - b.id), nextTime };
  }

  /** Undefined if the firing ends instead. */
  #startRun(queued: FiringRecord, rule: Rule | undefined): Run | undefined {
    const now = this.clock();
    const message = this.firings.getMessage(queued.seq);
    const countedRule = transitions.isCountedAsRun(queued) ? rule : undefined;
    const limitReason = countedRule && this.limiter.getLimitReason(countedRule, now);
    const changes = message
      ? transitions.startFiring(queued, rule?.policy ?? MANUAL_POLICY, now, limitReason)
      : transitions.cancelFiring(`message ${queued.seq} is no longer stored`);
    const firing = this.#applyChanges(queued, changes);
    if (!message || firing.state !== "running") return undefined;
    if (countedRule) this.limiter.recordRun(countedRule, now);
    return { firing, message, rule };
  }

  /** Expires a batch of confirmations. Returns whether more may be due. */
  expireConfirmations(): boolean {
    const now = this.clock();
    const batch = this.firings.listPendingSince(now - transitions.CONFIRMATION_TIMEOUT_MS, BATCH_SIZE);
    for (const firing of batch) this.#applyChanges(firing, transitions.expireFiring(firing, now) as FiringChanges);
    return batch.length === BATCH_SIZE;
  }

  /** Accepts or declines a pending firing. Throws if it is no longer pending. */
  confirmFiring(id: number, isAccepted: boolean): void {
    const firing = this.firings.getRecord(id);
    const state = transitions.expireFiring(firing, this.clock())?.state ?? firing.state;
    if (state !== "pending") {
      const hint = "List the pending firings: chatcli channels pending";
      throw new AppError("usage", `firing ${id} is not pending: it is ${state}`, hint);
    }
    const updated = this.#applyChanges(firing, transitions.confirmFiring(isAccepted, this.clock()));
    this.firings.setPrompt(updated, this.firings.getFiring(id).prompt);
    this.#reviewFiring(updated);
  }

  /** Withdraws a firing of `channels run` whose caller has disconnected, unless it has started. */
  withdrawFiring(id: number): void {
    const firing = this.firings.getRecord(id);
    if (firing.state !== "queued") return;
    this.#applyChanges(firing, { ...transitions.cancelFiring("its caller left"), dismissedAt: this.clock() });
  }

  dismissFiring(id: number): void {
    const firing = this.firings.getRecord(id);
    if (!isDeadLetter(firing)) {
      const status = firing.dismissedAt === null ? firing.state : "already dismissed";
      throw new AppError("usage", `firing ${id} is not a dead letter: it is ${status}`, `${HISTORY_HINT} --unresolved`);
    }
    this.#applyChanges(firing, { dismissedAt: this.clock() });
  }

  /** The reason that `firing` cannot be retried even by its id, if any. */
  #findRetryBlocker(firing: FiringRecord, message: ChannelMessage | undefined): string | undefined {
    const rule = this.#getRule(firing);
    if (isOpenState(firing.state)) return `it is still ${firing.state}`;
    if (!rule && firing.mode !== "manual") return `its rule "${firing.rule}" is not active`;
    if (rule?.mode === "notify") return `its rule "${firing.rule}" only notifies, so there is nothing to run`;
    return message ? undefined : `message ${firing.seq} is no longer stored`;
  }

  retryFiring(id: number): void {
    const firing = this.firings.getRecord(id);
    const message = this.firings.getMessage(firing.seq);
    const blocker = this.#findRetryBlocker(firing, message);
    if (blocker || !message) throw new AppError("usage", `cannot retry firing ${id}: ${blocker}`, HISTORY_HINT);
    const rule = this.#getRule(firing);
    const changes = transitions.reopenFiring(firing, rule?.mode ?? firing.mode, this.clock());
    const reopened = this.#applyChanges(firing, changes, { prompt: describeAction(rule, message) });
    if (rule) this.#replanFiring(reopened, rule, message);
  }

  /** Retries those of the next batch of dead letters that are safe to repeat. `lastId` is undefined at the end. */
  retryDeadLetters(afterId: number, ruleName?: string): RetryResult & { lastId?: number } {
    const result: RetryResult = { retried: [], notRetried: [] };
    const batch = this.firings.listPhase("dead", afterId, BATCH_SIZE);
    for (const firing of batch.filter(({ rule }) => ruleName === undefined || rule === ruleName)) {
      const rule = this.#getRule(firing);
      const message = this.firings.getMessage(firing.seq);
      let reason = this.#findRetryBlocker(firing, message);
      if (firing.mayHaveRun && !rule?.policy.isIdempotent)
        reason ??= `it may have run (to repeat it: chatcli triggers retry ${firing.id})`;
      if (rule && message && !canFireRule(rule, message)) reason ??= "its rule no longer matches its message";
      if (reason) {
        result.notRetried.push({ id: firing.id, rule: firing.rule, reason });
        continue;
      }
      this.retryFiring(firing.id);
      result.retried.push(firing.id);
    }
    return { ...result, lastId: batch.at(-1)?.id };
  }
}
