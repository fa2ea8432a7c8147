import type { EventLog, LogEvent } from "../util/event-log.ts";
import { toSingleLine } from "../util/text/display.ts";
import { truncateText } from "../util/text/truncate.ts";
import type { Transition } from "./firing-queue.ts";
import { isOpenState } from "./firing-state.ts";

/** The rate limit that keeps firings from filling the event log. The history has all firings. */
const MAX_EVENTS_PER_SECOND = 20;
const MAX_PROMPT_LENGTH = 300;

function formatPromptLine(prompt = ""): string {
  return truncateText(toSingleLine(truncateText(prompt, MAX_PROMPT_LENGTH * 4, "")), MAX_PROMPT_LENGTH, "…");
}

function describeTransition({ firing, prompt, hint }: Transition): Pick<LogEvent, "level" | "message" | "hint"> {
  const { id, seq, state, reason } = firing;
  switch (state) {
    case "notified":
      return { level: "info", message: `message ${seq}: ${formatPromptLine(prompt)}` };
    case "pending": {
      const message = `asks: ${formatPromptLine(prompt)}`;
      return { level: "warn", message, hint: `Answer: chatcli channels confirm ${id} yes|no` };
    }
    case "running":
      return { level: "info", message: `run ${id} started, for message ${seq}` };
    case "queued":
      return { level: "warn", message: `run ${id} will be tried again: ${reason}`, hint };
    case "done":
    case "declined":
      return { level: "info", message: `run ${id} ${state}` };
    default: {
      const level = state === "failed" || state === "interrupted" ? "error" : "warn";
      return {
        level,
        message: `run ${id} ${state}: ${reason}`,
        hint: hint || `To run it: chatcli triggers retry ${id}`,
      };
    }
  }
}

/** Of a series of retries, only the first is logged. */
function isWorthLogging({ firing: { state, retryCount, dismissedAt } }: Transition): boolean {
  if (state === "queued") return retryCount === 1;
  return state === "running" ? retryCount === 0 : dismissedAt === null;
}

/** Writes the transitions of firings to the event log at a limited rate, and the end of each run to the audit log. */
export class TransitionLog {
  readonly #log: EventLog;
  #windowStart = 0;
  #eventCount = 0;

  constructor(log: EventLog) {
    this.#log = log;
  }

  handleTransition(transition: Transition): void {
    const { rule, state } = transition.firing;
    if (transition.previousState === "running" && !isOpenState(state))
      this.#log.auditLog.enqueue({ caller: `trigger:${rule}`, decision: `run ${state}`, rule });
    if (!isWorthLogging(transition)) return;
    if (Date.now() - this.#windowStart > 1000) {
      this.#windowStart = Date.now();
      this.#eventCount = 0;
    }
    this.#eventCount++;
    if (this.#eventCount <= MAX_EVENTS_PER_SECOND) {
      const { level, message, hint } = describeTransition(transition);
      this.#log.write(level, rule, message, hint);
    } else if (this.#eventCount === MAX_EVENTS_PER_SECOND + 1) {
      const message = `over ${MAX_EVENTS_PER_SECOND} firing events in a second: the rest are not logged`;
      this.#log.write("warn", "triggers", message, "See them all: chatcli triggers history");
    }
  }
}
