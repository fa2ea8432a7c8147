import { LogCursor } from "../channels/log-cursor.ts";
import type { ChannelMessage, NewMessage } from "../channels/message.ts";
import type { MessageLog } from "../channels/message-log.ts";
import { BackgroundTask } from "../util/async/background-task.ts";
import { type AppError, getErrorMessage } from "../util/errors.ts";
import { toSingleLine } from "../util/text/display.ts";
import { truncateText } from "../util/text/truncate.ts";
import { formatCount } from "../util/text/words.ts";
import type { TriggerContext } from "./context.ts";
import { RuleEvaluator } from "./evaluator.ts";
import type { FiringQueue, Transition } from "./firing-queue.ts";
import { isOpenState } from "./firing-state.ts";
import { listRuleIssues } from "./rule-health.ts";
import type { Rule } from "./rules/rule.ts";
import { getRulesPath } from "./rules/rules-file.ts";
import { type RulesFileState, RulesLoader } from "./rules-loader.ts";
import { RunScheduler } from "./scheduler.ts";
import { SourceManager } from "./sources/source-manager.ts";
import { SystemEventPublisher } from "./system-events.ts";
import { TransitionLog } from "./transition-log.ts";

type RulesFileStatus = "" | "loaded" | "missing";

/** Evaluation yields to calls and webhooks after this long. */
const EVALUATION_SLICE_MS = 5;
const MAINTENANCE_INTERVAL_MS = 30_000;
/** The timeout for which a command waits for a backlog before it reads the history. */
const EVALUATION_WAIT_TIMEOUT_MS = 2000;
const RULES_FILE_HEALTH_KEY = "rules file";

/** The triggers of `serve`: follows the rules file, runs its sources, evaluates stored messages and runs firings. */
export class TriggerService {
  readonly queue: FiringQueue;
  readonly scheduler: RunScheduler;
  readonly systemEvents: SystemEventPublisher;
  readonly #context: TriggerContext;
  readonly #messageLog: MessageLog;
  readonly #evaluator: RuleEvaluator;
  readonly #cursor: LogCursor;
  readonly #loader: RulesLoader;
  readonly #sources: SourceManager;
  readonly #evaluationTask: BackgroundTask;
  readonly #maintenanceTask: BackgroundTask;
  readonly #endListeners = new Map<number, () => void>();
  /** Rules that have been read, and that the next evaluation step activates. */
  #unappliedRules?: Rule[];
  #rulesFileError?: AppError;
  /** Unless it is empty, the absence of `triggers.json` holds messages and firings. */
  #rulesFileStatus: RulesFileStatus;
  #isStoringAbsences = false;

  constructor(context: TriggerContext, queue: FiringQueue, messageLog: MessageLog) {
    const { owner, health } = context;
    const { database } = queue;
    this.#context = context;
    this.#messageLog = messageLog;
    this.queue = queue;
    this.scheduler = new RunScheduler(context, queue);
    this.systemEvents = new SystemEventPublisher(queue, messageLog);
    this.#evaluator = new RuleEvaluator(queue);
    this.#cursor = new LogCursor(owner.home);
    this.#loader = new RulesLoader(getRulesPath(owner.home), (state) => this.#handleRulesFile(state));
    this.#sources = new SourceManager({ ...context, database, messageLog });
    const createTask = (consequence: string, step: () => number): BackgroundTask =>
      new BackgroundTask({ health, source: "triggers", consequence, step });
    this.#evaluationTask = createTask("rule evaluation is suspended", () => this.#evaluateNextSlice());
    this.#maintenanceTask = createTask("history pruning is suspended", () => this.#runMaintenance());
    // A file that was removed while `serve` was down is expected only if something depends on it.
    const hasDependents =
      queue.firings.getTotals("open").count > 0 ||
      this.#evaluator.evaluatedSeq < messageLog.committedSeq ||
      this.#evaluator.hasGroups();
    const savedStatus = database.getCheckpoint<RulesFileStatus>("rules file") ?? "";
    this.#rulesFileStatus = savedStatus === "loaded" && !hasDependents ? "" : savedStatus;
  }

  /** Resolves once the rules are active and the sources have started, or have failed to. */
  async start(): Promise<void> {
    const { log, health, getConfig } = this.#context;
    const transitionLog = new TransitionLog(log);
    this.queue.database.disableBusyTimeout();
    this.queue.limiter.getAgentLimit = () => getConfig().settings.agent.max_runs_per_hour;
    this.queue.onTransition = (transition) => {
      transitionLog.handleTransition(transition);
      this.#handleTransition(transition);
    };
    this.#evaluator.onConditionError = (rule, message, reason) => this.#reportConditionError(rule, message, reason);
    this.#messageLog.onCommit = (messages) => {
      this.#cursor.latestCommit = messages;
      this.#loader.reloadIfChanged();
      this.#evaluationTask.runNow();
    };
    health.addCheck(() => [...listRuleIssues(this.#context, this.queue), ...this.#evaluator.listHealthIssues()]);
    await this.#loader.start();
    this.#maintenanceTask.runNow();
    await this.#sources.update();
  }

  #handleRulesFile(state: RulesFileState): void {
    const { health, owner } = this.#context;
    const reportProblem = (message: string, hint: string): void =>
      health.reportIssue(RULES_FILE_HEALTH_KEY, { severity: "problem", source: "triggers", message, hint });
    this.#rulesFileError = state.status === "invalid" ? state.error : undefined;
    if (state.status === "invalid") {
      const hasRules = this.#unappliedRules ?? this.queue.rules;
      const consequence = hasRules ? "the last good rules stay active" : "no rule fires until it is fixed";
      reportProblem(`${state.error.message}; ${consequence}`, state.error.hint);
    } else if (state.status === "absent" && this.#rulesFileStatus) {
      this.#rulesFileStatus = "missing";
      this.#unappliedRules = undefined;
      this.queue.applyRules(undefined);
      const hint = "Restore it, or accept that there are no rules: chatcli triggers reload";
      reportProblem(`${getRulesPath(owner.home)} has disappeared, so messages and firings wait`, hint);
    } else {
      const { rules, sources } = state.status === "valid" ? state.file : { rules: [], sources: [] };
      health.clearIssue(RULES_FILE_HEALTH_KEY);
      this.#unappliedRules = rules;
      this.#sources.update(sources);
    }
    if (state.status !== "absent") this.#rulesFileStatus = "loaded";
    this.#evaluationTask.runNow();
    this.scheduler.scheduleDispatch();
  }

  #applyRules(rules: Rule[]): void {
    const { log, health } = this.#context;
    const previousDigests = new Set(this.queue.rules?.values().map(({ digest }) => digest));
    const digests = new Set(rules.map(({ digest }) => digest));
    const hadRules = this.queue.rules !== undefined;
    this.#evaluator.applyRules(rules);
    this.#unappliedRules = undefined;
    if (!hadRules) this.systemEvents.announceMissedEvents();
    this.scheduler.scheduleDispatch();
    if (digests.symmetricDifference(previousDigests).size === 0) return;
    for (const digest of previousDigests.difference(digests)) health.clearIssue(`condition ${digest}`);
    log.write("info", "triggers", `${formatCount(rules.length, "rule")} active`);
    for (const { message, hint } of listRuleIssues(this.#context, this.queue))
      log.write("warn", "triggers", message, hint);
  }

  #reportConditionError({ name, digest }: Rule, { seq }: ChannelMessage, reason: string): void {
    const shortReason = toSingleLine(truncateText(reason, 200, "…"));
    const message = `rule "${name}" could not test message ${seq}, and did not fire: ${shortReason}`;
    this.#context.health.reportRecurringIssue(`condition ${digest}`, {
      severity: "warning",
      source: "triggers",
      message,
    });
  }

  /** Returns the time of the next step. A commit, a change of the rules or a firing's end starts one earlier. */
  #evaluateNextSlice(): number {
    const { queue } = this;
    const { database } = queue;
    if (this.#rulesFileStatus !== (database.getCheckpoint("rules file") ?? ""))
      database.setCheckpoint("rules file", this.#rulesFileStatus);
    if (this.#unappliedRules) this.#applyRules(this.#unappliedRules);
    if (!queue.rules) return Infinity;
    if (this.#loader.isLoading) return 0;
    const { evaluatedSeq } = this.#evaluator;
    const { committedSeq } = this.#messageLog;
    if (evaluatedSeq < committedSeq) {
      if (queue.isFull) return Date.now() + 100;
      const messages = this.#cursor.readMessages(evaluatedSeq, committedSeq);
      const hasMessages = this.#evaluator.evaluateMessages(messages, EVALUATION_SLICE_MS);
      // `channels clear` or the user has deleted the unevaluated messages.
      if (!hasMessages) database.setCheckpoint("evaluated", committedSeq);
      this.#messageLog.scheduleMaintenance();
      if (this.#evaluator.evaluatedSeq < committedSeq) return 0;
    }
    if (this.#isStoringAbsences) return Infinity;
    const { messages, nextDeadline } = this.#evaluator.checkAbsences();
    if (messages.length === 0) return nextDeadline;
    this.#storeAbsences(messages);
    return Infinity;
  }

  async #storeAbsences(messages: NewMessage[]): Promise<void> {
    this.#isStoringAbsences = true;
    await this.#messageLog.appendMessages(messages, { waitsForStorage: true }).catch(async (error) => {
      this.#context.log.write("debug", "triggers", `cannot store an absence: ${getErrorMessage(error)}`);
      await new Promise((resolve) => setTimeout(resolve, 1000).unref());
    });
    this.#isStoringAbsences = false;
    this.#evaluationTask.schedule();
  }

  #runMaintenance(): number {
    const { queue } = this;
    if (queue.runTransaction(() => queue.expireConfirmations() || queue.firings.pruneHistory())) return 0;
    if (queue.rules && this.#evaluator.evaluatedSeq >= this.#messageLog.committedSeq) this.#evaluator.pruneState();
    return Date.now() + MAINTENANCE_INTERVAL_MS;
  }

  #handleTransition(transition: Transition): void {
    const { id, state } = transition.firing;
    this.systemEvents.handleTransition(transition);
    if (state === "queued" && transition.previousState !== "running") this.scheduler.scheduleDispatch();
    if (isOpenState(state)) return;
    this.#endListeners.get(id)?.();
    this.#endListeners.delete(id);
  }

  /** Resolves when firing `id` has ended. */
  async waitForEnd(id: number): Promise<void> {
    if (!isOpenState(this.queue.firings.getRecord(id).state)) return;
    return new Promise((resolve) => this.#endListeners.set(id, resolve));
  }

  /** Reads the rules file now, and accepts its absence. Throws if it is invalid. */
  async reloadRules(): Promise<void> {
    this.#rulesFileStatus = "";
    await this.#loader.reload();
    await this.#sources.update();
    if (this.#rulesFileError) throw this.#rulesFileError;
  }

  /** Applies any edit of the rules file or of a pause, and waits until the stored messages have been evaluated. */
  async waitForEvaluation(): Promise<void> {
    await this.#loader.reloadIfChanged();
    await this.#messageLog.flush();
    this.#evaluationTask.runNow();
    this.scheduler.scheduleDispatch();
    const deadline = Date.now() + EVALUATION_WAIT_TIMEOUT_MS;
    do await new Promise(setImmediate);
    while ((this.#evaluationTask.isScheduled || this.queue.isReviewing) && Date.now() < deadline);
  }

  async stop(): Promise<void> {
    this.#loader.close();
    this.#maintenanceTask.stop();
    this.#evaluationTask.stop();
    this.#cursor.close();
    await Promise.all([this.scheduler.stop(), this.#sources.stop()]);
    this.systemEvents.close();
  }
}
