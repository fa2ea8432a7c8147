import type { EntryTimeouts } from "../config/file/settings.ts";
import { Backoff } from "../util/async/backoff.ts";
import type { EventLog } from "../util/event-log.ts";
import { formatDuration } from "../util/text/duration.ts";
import { formatCount } from "../util/text/words.ts";
import type { Instance } from "./instance.ts";

const MAX_RETRY_DELAY_MS = 30_000;
/** After this much uptime a server counts as recovered, and its backoff is reset. */
const STABLE_UPTIME_MS = 10_000;

interface SupervisorOptions {
  log: EventLog;
  getTimeouts(): EntryTimeouts;
  /** The first start waits for this. */
  predecessorStopped?: Promise<unknown>;
}

/** Keeps one of `serve`'s instances connected until it is stopped, and logs each change of its state once. */
export class Supervisor {
  readonly #instance: Instance;
  readonly #options: SupervisorOptions;
  readonly #restartBackoff = new Backoff(250, MAX_RETRY_DELAY_MS);
  /** Coalesces a burst of `list_changed` into one listing, and throttles a server that sends them continuously. */
  readonly #relistBackoff = new Backoff(50, MAX_RETRY_DELAY_MS, STABLE_UPTIME_MS);
  #retryTimer?: ReturnType<typeof setTimeout>;
  #pendingStart?: Promise<void>;
  /** Zero while the server is down. */
  #connectedAt = 0;
  #lastLoggedMessage = "";
  #isStopped = false;

  constructor(instance: Instance, options: SupervisorOptions) {
    this.#instance = instance;
    this.#options = options;
    this.#pendingStart = this.#startAfter(options.predecessorStopped);
  }

  /** Resolves when the start in progress, if there is one, has connected or failed. */
  async waitForStart(): Promise<void> {
    await this.#pendingStart;
  }

  /** Starts the instance without waiting for the retry delay. Resolves when it has connected or failed. */
  startNow(): Promise<void> {
    clearTimeout(this.#retryTimer);
    this.#retryTimer = undefined;
    this.#pendingStart ??= this.#startAfter();
    return this.#pendingStart;
  }

  /** Must be called whenever the instance's state or tool list changes. */
  handleChange(): void {
    const { session, error, isStopped } = this.#instance;
    if (isStopped) this.stop();
    if (this.#isStopped || this.#pendingStart) return;
    const tools = session?.toolList.currentTools;
    if (session && tools) {
      const { pid } = session.connection.transport;
      this.#connectedAt = session.connectedAt;
      this.#logOnce("info", `connected, ${formatCount(tools.size, "tool")}${pid ? `, pid ${pid}` : ""}`);
    } else if (session && !error) {
      this.#retryTimer ??= setTimeout(() => this.startNow(), this.#relistBackoff.getNextDelayMs());
    } else if (!this.#retryTimer || this.#connectedAt) {
      this.#scheduleRestart();
    }
  }

  /** Ends supervision. It does not stop the instance. */
  stop(): void {
    clearTimeout(this.#retryTimer);
    this.#isStopped = true;
  }

  async #startAfter(precondition?: Promise<unknown>): Promise<void> {
    await precondition;
    if (!this.#isStopped && !this.#instance.isStopped) await this.#instance.ensureStarted(this.#options.getTimeouts());
    this.#pendingStart = undefined;
    this.handleChange();
  }

  #scheduleRestart(): void {
    const { error, name } = this.#instance;
    if (this.#connectedAt && Date.now() - this.#connectedAt > STABLE_UPTIME_MS) this.#restartBackoff.reset();
    this.#connectedAt = 0;
    const delayMs = this.#restartBackoff.getNextDelayMs();
    clearTimeout(this.#retryTimer);
    this.#retryTimer = setTimeout(() => this.startNow(), delayMs);
    if (error) this.#logOnce("error", error.message, error.hint);
    this.#options.log.write("debug", name, `trying again in ${formatDuration(delayMs)}`);
  }

  #logOnce(level: "info" | "error", message: string, hint?: string): void {
    if (message !== this.#lastLoggedMessage) this.#options.log.write(level, this.#instance.name, message, hint);
    this.#lastLoggedMessage = message;
  }
}
