import { retryOnStorageError } from "../channels/state-database.ts";
import type { ClientContext } from "../protocol/api.ts";
import type { CallRecord } from "../protocol/channels.ts";
import { waitWithTimeout } from "../util/async/abort.ts";
import { BackgroundTask } from "../util/async/background-task.ts";
import { AppError, toAppError, withDelivery } from "../util/errors.ts";
import { formatDuration } from "../util/text/duration.ts";
import { getTextTail } from "../util/text/truncate.ts";
import type { RunContext } from "./actions/action.ts";
import { runAgent } from "./actions/agent.ts";
import { callTool } from "./actions/call.ts";
import { describeAction } from "./actions/description.ts";
import { sendPost } from "./actions/post.ts";
import { runCommand } from "./actions/run.ts";
import type { TriggerContext } from "./context.ts";
import type { FiringQueue, Run } from "./firing-queue.ts";

/** A run from its start until its outcome is stored. */
interface ActiveRun extends Run {
  controller: AbortController;
  output: string;
  calls: CallRecord[];
  /** Set when the attempt has ended. */
  outcome?: { error?: AppError };
  completion?: Promise<void>;
}

const DEFAULT_RUN_TIMEOUT_MS = 10 * 60_000;
/** The time that running actions get to finish when `serve` stops. */
const STOP_GRACE_MS = 2000;
const MAX_OUTPUT_LENGTH = 65_536;
const MAX_CALL_COUNT = 1000;

/** The `delivery` of the error that this rejects with tells whether the action may have run. */
function executeAction(runContext: RunContext): Promise<void> {
  const { rule, message } = runContext;
  const { run, call, post } = rule?.action ?? {};
  if (run) return runCommand(run, runContext);
  if (call) return callTool(call, runContext);
  if (post) return sendPost(post, runContext);
  return runAgent(describeAction(rule, message), runContext);
}

/** Executes the runs that the queue starts. The outcomes and starts of one turn share a transaction and a sync. */
export class RunScheduler {
  readonly agentScopes = new Map<string, ClientContext>();
  readonly #context: TriggerContext;
  readonly #queue: FiringQueue;
  readonly #dispatchTask: BackgroundTask;
  readonly #activeRuns = new Set<ActiveRun>();
  /** The active runs that have a tool call or an outcome to store. */
  readonly #changedRuns = new Set<ActiveRun>();
  #hasRecovered = false;

  constructor(context: TriggerContext, queue: FiringQueue) {
    this.#context = context;
    this.#queue = queue;
    const consequence = "actions are suspended";
    const { health } = context;
    this.#dispatchTask = new BackgroundTask({ health, source: "triggers", consequence, step: () => this.#dispatch() });
  }

  /** To be called whenever a firing may have become ready to start. */
  scheduleDispatch(): void {
    this.#dispatchTask.schedule();
  }

  #dispatch(): number {
    const queue = this.#queue;
    const { runs, nextTime } = queue.runTransaction(() => {
      if (!this.#hasRecovered) queue.recoverRuns(Array.from(this.#activeRuns, ({ firing }) => firing.id));
      this.#saveChangedRuns();
      queue.reviewNextBatch();
      const isAgentBusy = this.#activeRuns.values().some(({ rule, outcome }) => !rule?.action && !outcome);
      return queue.startDueRuns(!isAgentBusy);
    });
    this.#hasRecovered ||= queue.rules !== undefined;
    for (const run of this.#changedRuns) if (run.outcome) this.#activeRuns.delete(run);
    this.#changedRuns.clear();
    if (runs.length > 0) this.#startRuns(runs);
    return queue.isReviewing ? 0 : nextTime;
  }

  #startRuns(runs: Run[]): void {
    // A start is durable before its action runs, so that a power failure neither repeats it nor changes its key.
    const synced = this.#queue.database.syncToDisk();
    const timeoutMs = this.#context.getConfig().settings.agent.run_timeout ?? DEFAULT_RUN_TIMEOUT_MS;
    for (const run of runs) {
      const activeRun: ActiveRun = { ...run, controller: new AbortController(), output: "", calls: [] };
      this.#activeRuns.add(activeRun);
      activeRun.completion = this.#executeRun(activeRun, synced, timeoutMs);
    }
  }

  #saveChangedRuns(): void {
    for (const run of this.#changedRuns) {
      const hasOutput = run.output !== "" || run.calls.length > 0 || run.firing.attempts > 1;
      if (hasOutput) this.#queue.firings.setOutput(run.firing.id, run.output, run.calls);
      if (run.outcome) this.#queue.finishRun(run, run.outcome.error);
    }
  }

  #markChanged(run: ActiveRun): void {
    this.#changedRuns.add(run);
    this.scheduleDispatch();
  }

  async #executeRun(run: ActiveRun, synced: Promise<void>, timeoutMs: number): Promise<void> {
    const { firing, rule, message, controller } = run;
    const timer = setTimeout(() => controller.abort(createRunTimeoutError(timeoutMs)), timeoutMs);
    let hasStarted = false;
    try {
      await synced;
      controller.signal.throwIfAborted();
      hasStarted = true;
      await executeAction({
        context: this.#context,
        rule,
        message,
        caller: `trigger:${firing.rule}`,
        idempotencyKey: firing.idempotencyKey ?? "",
        agentScopes: this.agentScopes,
        signal: controller.signal,
        onText: (text) => {
          run.output = getTextTail(run.output + text, MAX_OUTPUT_LENGTH);
        },
        onCall: (tool, outcome) => {
          if (run.outcome || run.calls.length >= MAX_CALL_COUNT) return;
          run.calls.push({ tool, outcome });
          this.#markChanged(run);
        },
      });
      run.outcome = {};
    } catch (cause) {
      const error = hasStarted ? toAppError(cause) : withDelivery(cause, "not-sent");
      const wasStopped = controller.signal.reason?.code === "interrupted" && error.delivery !== "not-sent";
      run.outcome = { error: wasStopped ? controller.signal.reason : error };
    }
    clearTimeout(timer);
    this.#markChanged(run);
  }

  /** Starts no more runs. The agent is aborted at once, and an action after the grace period. */
  async stop(): Promise<void> {
    this.#dispatchTask.stop();
    const reason = new AppError("interrupted", "serve was stopped during the run", "");
    const runs = [...this.#activeRuns];
    const completions = Promise.all(runs.map(({ completion }) => completion));
    for (const { rule, controller } of runs) if (!rule?.action) controller.abort(reason);
    await waitWithTimeout(STOP_GRACE_MS, completions);
    for (const { controller } of runs) controller.abort(reason);
    await completions;
    if (runs.length === 0) return;
    const saveOutcomes = (): void => this.#queue.runTransaction(() => this.#saveChangedRuns());
    await retryOnStorageError(saveOutcomes, AbortSignal.timeout(STOP_GRACE_MS)).catch(({ message, hint }: AppError) =>
      this.#context.log.write("error", "triggers", `cannot record the outcome of the last runs: ${message}`, hint),
    );
  }
}

function createRunTimeoutError(timeoutMs: number): AppError {
  const hint = "Raise [agent] run_timeout in config.toml.";
  return new AppError("timeout", `the run took over ${formatDuration(timeoutMs)}`, hint);
}
