import { ABSENT_CHANNEL, type ChannelMessage, type NewMessage, SYSTEM_SERVER } from "../channels/message.ts";
import type { HealthIssue } from "../util/health.ts";
import { computeDigest } from "../util/text/digest.ts";
import type { FiringQueue } from "./firing-queue.ts";
import { type AbsenceData, findMismatch, type MismatchKey, parseAbsenceMessage } from "./rules/match.ts";
import type { Rule } from "./rules/rule.ts";
import { getMessageTime, renderTemplate } from "./rules/template.ts";
import { type GroupState, GroupStore } from "./store/group-store.ts";
import { findPause, type PauseInterval } from "./store/pause-store.ts";
import { listWindows, type Suppression } from "./store/suppression-store.ts";

const MAX_GROUP_COUNT = 100_000;
const MAX_GROUP_NAME_LENGTH = 256;
const ABSENCE_BATCH_SIZE = 500;

/** The value of the rule's `groupBy`. A long one is shortened, and stays unique through its digest. */
function getGroupName({ raw: { groupBy } }: Rule, message: ChannelMessage): string {
  const name = groupBy ? renderTemplate(groupBy, message) : "";
  if (name.length <= MAX_GROUP_NAME_LENGTH && !name.includes("\0") && name.isWellFormed()) return name;
  return `${name.slice(0, MAX_GROUP_NAME_LENGTH).replaceAll("\0", "").toWellFormed()}… ${computeDigest(name)}`;
}

function createAbsenceMessage({ name: rule, raw }: Rule, { name, lastSeen, count }: GroupState): NewMessage {
  const subject = name ? `Rule ${rule} has matched no message for ${name}` : `Rule ${rule} has matched no message`;
  const data: AbsenceData = {
    rule,
    group: raw.groupBy ? name : null,
    lastSeen: count > 0 ? new Date(lastSeen).toISOString() : null,
    text: `${subject} in ${raw.absentFor}.`,
  };
  return { serverName: SYSTEM_SERVER, channel: ABSENT_CHANNEL, content: JSON.stringify(data) };
}

/**
 * Turns messages into firings. It has no timers and takes the time from its queue's clock, so `serve` and rule tests
 * run the same code. All its durable state is in the queue's database.
 */
export class RuleEvaluator {
  /** Called for each rule that a message does not fire, with the rule key that is responsible. */
  onMismatch?: (rule: Rule, message: ChannelMessage, key: MismatchKey) => void;
  /** Called if a rule's `when` cannot be evaluated for a reason other than a missing field. */
  onConditionError?: (rule: Rule, message: ChannelMessage, reason: string) => void;
  readonly #queue: FiringQueue;
  readonly #groups: GroupStore;
  #rules: Rule[] = [];
  #pauses: PauseInterval[] = [];
  #suspendedFilters?: { seq: number; mismatches: (MismatchKey | undefined)[] };
  /** For the current transaction: how many messages each firing's windows have suppressed. */
  readonly #suppressedCounts = new Map<number, number>();

  constructor(queue: FiringQueue) {
    this.#queue = queue;
    this.#groups = new GroupStore(queue.database);
  }

  #runTransaction<T>(operation: () => T): T {
    try {
      return this.#queue.runTransaction(operation);
    } catch (error) {
      this.#groups.clearIndex();
      throw error;
    }
  }

  /** The seq of the last message that was evaluated. */
  get evaluatedSeq(): number {
    return this.#queue.database.getCheckpoint("evaluated") ?? 0;
  }

  /** Activates `rules`, in the queue too. */
  applyRules(rules: Rule[]): void {
    const enabledRules = rules.filter(({ isEnabled }) => isEnabled);
    this.#runTransaction(() => {
      this.#queue.pauses.retainRules(rules.map(({ name }) => name));
      this.#groups.retainScopes(enabledRules.map(({ groupScope }) => groupScope));
      for (const { absentForMs, groupScope, raw } of enabledRules)
        if (absentForMs && !raw.groupBy) this.#groups.armOnce(groupScope, this.#queue.clock());
    });
    this.#rules = rules;
    this.#suspendedFilters = undefined;
    this.#queue.applyRules(rules);
  }

  /**
   * Evaluates `messages` in order, and stops early after `sliceMs`. The firings and the checkpoint are one transaction,
   * so a message is evaluated exactly once despite crashes. Returns false if `messages` is empty.
   */
  evaluateMessages(messages: Iterable<ChannelMessage>, sliceMs = Infinity): boolean {
    const { database, firings, pauses } = this.#queue;
    const deadline = performance.now() + sliceMs;
    this.#pauses = pauses.listIntervals(this.#queue.clock());
    this.#suppressedCounts.clear();
    return this.#runTransaction(() => {
      let hasMessages = false;
      let lastSeq: number | undefined;
      for (const message of messages) {
        hasMessages = true;
        if (!this.#evaluateMessage(message, deadline + sliceMs)) break;
        lastSeq = message.seq;
        if (performance.now() > deadline) break;
      }
      for (const [id, count] of this.#suppressedCounts) firings.addSuppressedCount(id, count);
      if (lastSeq !== undefined) database.setCheckpoint("evaluated", lastSeq);
      return hasMessages;
    });
  }

  /** Returns false, having changed nothing, if the rules' filters are still running at `deadline`. */
  #evaluateMessage(message: ChannelMessage, deadline: number): boolean {
    const absence = parseAbsenceMessage(message);
    const mismatches = absence ? [] : this.#applyFilters(message, deadline);
    if (!mismatches) return false;
    for (const [index, rule] of this.#rules.entries()) {
      const key = absence
        ? this.#evaluateAbsence(rule, message, absence)
        : (mismatches[index] ?? this.#evaluateMatch(rule, message));
      if (key) this.onMismatch?.(rule, message, key);
    }
    return true;
  }

  /** For each rule, the key that `message` does not match. Costly filters resume where the last slice stopped. */
  #applyFilters(message: ChannelMessage, deadline: number): (MismatchKey | undefined)[] | undefined {
    const mismatches = this.#suspendedFilters?.seq === message.seq ? this.#suspendedFilters.mismatches : [];
    this.#suspendedFilters = undefined;
    for (const rule of this.#rules.slice(mismatches.length)) {
      const onError = (reason: string): void => this.onConditionError?.(rule, message, reason);
      const key = rule.isEnabled ? findMismatch(rule, message, onError) : "enabled";
      mismatches.push(key);
      if (key === "server" || key === "channel" || performance.now() < deadline) continue;
      this.#suspendedFilters = { seq: message.seq, mismatches };
      return undefined;
    }
    return mismatches;
  }

  /** Returns the rule key that prevents a matching `message` from firing `rule`, if any. */
  #evaluateMatch(rule: Rule, message: ChannelMessage): MismatchKey | undefined {
    const { absentForMs, threshold, groupScope } = rule;
    const group = getGroupName(rule, message);
    const time = getMessageTime(message);
    if (absentForMs) {
      this.#groups.recordPresence(groupScope, group, time);
      return "absentFor";
    }
    if (threshold && !this.#groups.countMatch(groupScope, group, time, threshold))
      return this.#suppressMessage(rule, message, { reason: "threshold", firing: null });
    return this.#fireRule(rule, message, group);
  }

  #evaluateAbsence(rule: Rule, message: ChannelMessage, absence: AbsenceData): MismatchKey | undefined {
    if (rule.name !== absence.rule || !rule.absentForMs) return "server";
    if (!rule.isEnabled) return "enabled";
    const group = absence.group ?? "";
    // A matching message may have been appended, but not yet synced, when the deadline passed.
    if (this.#groups.hasMatchedAfter(rule.groupScope, group, getMessageTime(message) - rule.absentForMs))
      return "absentFor";
    this.#groups.disarm(rule.groupScope, group);
    return this.#fireRule(rule, message, group);
  }

  #fireRule(rule: Rule, message: ChannelMessage, group: string): MismatchKey | undefined {
    const { suppressions } = this.#queue;
    const windows = listWindows(rule, message, group);
    const suppression = suppressions.findSuppression(rule.name, message, windows);
    if (suppression) return this.#suppressMessage(rule, message, suppression);
    const isPaused = this.#pauses.length > 0 && findPause(this.#pauses, rule.name, getMessageTime(message));
    const { id, state } = this.#queue.addFiring(rule, message, Boolean(isPaused));
    if (state !== "skipped") suppressions.openWindows(rule.name, message, windows, id);
    return undefined;
  }

  #suppressMessage(rule: Rule, { seq }: ChannelMessage, suppression: Suppression): MismatchKey {
    const { firing, reason } = suppression;
    this.#queue.suppressions.recordSuppression(rule.name, seq, suppression);
    if (firing !== null) this.#suppressedCounts.set(firing, (this.#suppressedCounts.get(firing) ?? 0) + 1);
    return reason;
  }

  /**
   * The messages for the absences that are due, and the time of the next deadline. The caller must have evaluated every
   * stored message, and must store and evaluate these before it calls again. A pause defers a rule's deadlines.
   */
  checkAbsences(): { messages: NewMessage[]; nextDeadline: number } {
    const now = this.#queue.clock();
    const messages: NewMessage[] = [];
    let nextDeadline = Infinity;
    for (const rule of this.#rules) {
      const { name, groupScope, absentForMs, isEnabled } = rule;
      if (!absentForMs || !isEnabled) continue;
      const [oldest] = this.#groups.listUnseenSince(groupScope, Infinity, 1);
      let deadline = (oldest?.lastSeen ?? Infinity) + absentForMs;
      const pause = deadline <= now && findPause(this.#queue.pauses.listIntervals(now), name, now);
      if (pause) deadline = pause.until ?? Infinity;
      nextDeadline = Math.min(nextDeadline, deadline);
      if (deadline > now) continue;
      for (const group of this.#groups.listUnseenSince(groupScope, now - absentForMs, ABSENCE_BATCH_SIZE))
        messages.push(createAbsenceMessage(rule, group));
    }
    return { messages, nextDeadline };
  }

  /** Deletes state that no future message can depend on. The caller must have evaluated every stored message. */
  pruneState(): void {
    // A message's timestamp is assigned shortly before it is stored.
    const time = this.#queue.clock() - 60_000;
    this.#runTransaction(() => {
      this.#queue.suppressions.prune(time);
      this.#queue.pauses.prune(time);
      for (const { threshold, groupScope } of this.#rules)
        if (threshold) this.#groups.pruneIdleGroups(groupScope, time - threshold.withinMs);
    });
  }

  /** Whether any threshold or absence has stored state. */
  hasGroups(): boolean {
    return this.#groups.hasGroups();
  }

  listHealthIssues(): HealthIssue[] {
    return this.#rules
      .filter(({ raw, groupScope }) => raw.groupBy && this.#groups.countGroups(groupScope) > MAX_GROUP_COUNT)
      .map(({ name, raw }) => ({
        severity: "problem",
        source: name,
        message: `rule "${name}" has more than ${MAX_GROUP_COUNT} groups for groupBy ${JSON.stringify(raw.groupBy)}`,
        hint: "Group by a field with fewer values.",
      }));
  }
}
