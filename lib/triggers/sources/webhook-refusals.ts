import { getErrorMessage } from "../../util/errors.ts";
import type { HealthIssue } from "../../util/health.ts";
import type { SourceContext } from "./source.ts";

/** The minimum time between log lines for refusals of one source with the same status and hint. */
const LOG_INTERVAL_MS = 60_000;

interface WebhookRefusal {
  status: number;
  reason: string;
  hint?: string;
  /** Whether the request proved that it knows the secret. */
  isAuthenticated: boolean;
}

/** Counts and logs one source's refused deliveries. Only an authenticated one is a problem: anyone can cause a 401. */
export class RefusalTracker {
  readonly #context: SourceContext;
  readonly #source: string;
  readonly #logTimes = new Map<string, number>();
  #count = 0;
  #last?: WebhookRefusal;
  /** The reason of the last authenticated refusal, also of an earlier `serve`. Empty once a delivery is stored. */
  #unresolvedReason: string;
  #savedReason: string;

  constructor(context: SourceContext, source: string) {
    this.#context = context;
    this.#source = source;
    this.#savedReason = context.database.getCheckpoint<string>(`refusal ${source}`) ?? "";
    this.#unresolvedReason = this.#savedReason;
  }

  *listIssues(): Generator<HealthIssue> {
    const source = this.#source;
    if (this.#last) {
      const { status, reason, hint } = this.#last;
      const countText = this.#count === 1 ? "1 delivery" : `${this.#count} deliveries`;
      const message = `source "${source}" refused ${countText}, the last with ${status}: ${reason}`;
      yield { severity: "warning", source, message, hint };
    }
    if (!this.#unresolvedReason) return;
    const message = `source "${source}" refused a delivery that had the right secret: ${this.#unresolvedReason}`;
    yield { severity: "problem", source, message, hint: "Correct the cause, and have the sender deliver it again." };
  }

  recordRefusal(refusal: WebhookRefusal): void {
    const { status, reason, hint, isAuthenticated } = refusal;
    this.#count++;
    this.#last = refusal;
    if (isAuthenticated) this.saveUnresolvedReason(reason);
    const logKey = `${status} ${isAuthenticated} ${hint}`;
    const now = performance.now();
    if (now - (this.#logTimes.get(logKey) ?? -Infinity) < LOG_INTERVAL_MS) return;
    this.#logTimes.set(logKey, now);
    const message = `refused a delivery with ${status} (${this.#count} so far): ${reason}`;
    // The log file has no hints, and this one may name the scheme that the sender uses.
    this.#context.log.write(isAuthenticated ? "error" : "warn", this.#source, hint ? `${message}. ${hint}` : message);
  }

  /** A full disk, which also causes refusals, makes this fail. A call without `reason` then tries again. */
  saveUnresolvedReason(reason = this.#unresolvedReason): void {
    this.#unresolvedReason = reason;
    try {
      if (reason !== this.#savedReason) this.#context.database.setCheckpoint(`refusal ${this.#source}`, reason);
      this.#savedReason = reason;
    } catch (error) {
      this.#context.log.write("debug", "webhooks", `cannot save a refusal: ${getErrorMessage(error)}`);
    }
  }
}
