// The state machine of a firing. Each transition is a pure function that returns the fields to change.
//
//   pending ─confirm─▶ queued ─start─▶ running ─finish─▶ done
//      │                │  ▲              │
//      │                │  └─── retry ────┤
//      ▼                ▼                 ▼
//   declined,        skipped, failed,   failed,
//   expired          cancelled          interrupted
//
// An edit of the rule can make a waiting firing pending or cancelled, and `triggers retry` reopens an ended one.
import type { FiringState } from "../protocol/channels.ts";
import { type AppError, canResend } from "../util/errors.ts";
import { formatDuration } from "../util/text/duration.ts";
import { PostStatusError } from "./actions/action.ts";
import type { RunPolicy } from "./rules/rule.ts";

/** The columns of a firing that transitions read and write. Times are in milliseconds since the epoch. */
export interface FiringRecord {
  id: number;
  rule: string;
  mode: string;
  seq: number;
  server: string;
  channel: string;
  state: FiringState;
  reason: string | null;
  /** When `state` last changed, or the action of a pending firing. */
  changedAt: number;
  /** `maxAge` counts from here: the message, its confirmation or a manual retry, whichever is last. */
  ageFrom: number;
  /** The start of the first attempt, which is the one that counts toward `maxRunsPerHour`. */
  startedAt: number | null;
  /** The earliest time of the next attempt. Null unless the firing is being retried. */
  retryAt: number | null;
  dismissedAt: number | null;
  attempts: number;
  /** Automatic retries since the last manual one. It determines the backoff. */
  retryCount: number;
  /** Responses with a 5xx status that does not suggest an outage, since the last manual retry. */
  serverErrorCount: number;
  /** Whether an attempt since the last manual retry may have had an effect. */
  mayHaveRun: boolean;
  isConfirmed: boolean;
  isManualRetry: boolean;
  /** The version of the rule that the firing was last checked against. */
  ruleDigest: string | null;
  /** Identifies what the firing would do under that version. */
  actionDigest: string | null;
  idempotencyKey: string | null;
}

export type FiringChanges = Partial<FiringRecord>;

/** The current version of a rule, applied to a firing's message. */
type FiringPlan = Pick<FiringRecord, "mode" | "ruleDigest" | "actionDigest">;

export const CONFIRMATION_TIMEOUT_MS = 30 * 60_000;
/** The first two delays add up to just over a second, which is the interval of most chat services' rate limits. */
const FIRST_RETRY_DELAY_MS = 350;
const MAX_RETRY_DELAY_MS = 60_000;
const MAX_SERVER_ERROR_COUNT = 5;
/** Causes that do not depend on the message, and that an edit, a login or a restart removes while the firing waits. */
const RECOVERABLE_ERROR_CODES = [
  "config",
  "unknown-server",
  "unknown-tool",
  "untrusted",
  "login-needed",
  "interrupted",
];

export function isOpenState(state: FiringState): boolean {
  return state === "pending" || state === "queued" || state === "running";
}

export function isDeadLetter({ state, dismissedAt }: FiringRecord): boolean {
  return !isOpenState(state) && !["notified", "done", "declined"].includes(state) && dismissedAt === null;
}

function dequeueFiring(state: FiringState, reason: string | null = null): FiringChanges {
  return { state, reason, retryAt: null };
}

function formatAgeReason({ maxAgeMs }: RunPolicy): string {
  return `it was older than the rule's maxAge of ${formatDuration(maxAgeMs)}`;
}

/** The initial state of a firing whose message has the time `ageFrom`. */
export function createFiring(
  { mode, ageFrom, isPaused }: { mode: string; ageFrom: number; isPaused: boolean },
  policy: RunPolicy,
  now: number,
): FiringChanges & Pick<FiringRecord, "state"> {
  // The user chose the pause, so a firing that it skips is not a dead letter.
  if (isPaused) return { state: "skipped", reason: "triggers were paused", dismissedAt: now };
  if (mode === "notify") return { state: "notified" };
  if (mode === "confirm") return { state: "pending" };
  if (now - ageFrom > policy.maxAgeMs) return { state: "skipped", reason: formatAgeReason(policy) };
  return { state: "queued" };
}

export function confirmFiring(isAccepted: boolean, now: number): FiringChanges {
  return isAccepted ? { state: "queued", reason: null, isConfirmed: true, ageFrom: now } : dequeueFiring("declined");
}

/** Undefined unless `firing` has been pending for too long. */
export function expireFiring(
  firing: Pick<FiringRecord, "state" | "changedAt">,
  now: number,
): FiringChanges | undefined {
  if (firing.state !== "pending" || now - firing.changedAt <= CONFIRMATION_TIMEOUT_MS) return undefined;
  return dequeueFiring("expired", "it was not confirmed within 30 minutes");
}

export function cancelFiring(reason: string): FiringChanges {
  return dequeueFiring("cancelled", reason);
}

/** Brings a pending or queued firing up to date with its edited rule. */
export function replanFiring(firing: FiringRecord, plan: FiringPlan, now: number): FiringChanges {
  const { ruleDigest, actionDigest, mode } = plan;
  const changes: FiringChanges = { ruleDigest, actionDigest, mode };
  const hasActionChanged = actionDigest !== firing.actionDigest;
  if (hasActionChanged) changes.idempotencyKey = null;
  if (mode === "notify") return { ...changes, ...dequeueFiring("notified") };
  if (firing.state === "pending" && hasActionChanged) return { ...changes, changedAt: now };
  const needsConfirmation = firing.isConfirmed ? hasActionChanged : mode === "confirm";
  if (needsConfirmation) return { ...changes, ...dequeueFiring("pending"), isConfirmed: false };
  // A corrected action need not wait for the backoff of the old one.
  if (hasActionChanged && firing.retryAt !== null) changes.retryAt = now;
  return changes;
}

/** `triggers retry`. `mode` is the rule's current one. */
export function reopenFiring(firing: FiringRecord, mode: string, now: number): FiringChanges {
  const state = mode === "confirm" && !firing.isConfirmed ? "pending" : "queued";
  const counters = { retryCount: 0, serverErrorCount: 0, mayHaveRun: false };
  return { ...counters, state, reason: null, ageFrom: now, dismissedAt: null, isManualRetry: true };
}

/** A firing that changed in the future shows that the clock was set back, and need not wait. */
export function isWaitingForRetry({ retryAt, changedAt }: FiringRecord, now: number): boolean {
  return retryAt !== null && retryAt > now && changedAt <= now;
}

/** Whether starting `firing` counts toward `maxRunsPerHour`. */
export function isCountedAsRun(firing: FiringRecord): boolean {
  return firing.startedAt === null && !firing.isManualRetry;
}

/** Starts an attempt at a queued firing, or ends it. `limitReason` is set if the rule's hourly limit is reached. */
export function startFiring(firing: FiringRecord, policy: RunPolicy, now: number, limitReason?: string): FiringChanges {
  // The rule was idempotent when this retry was scheduled, and has been edited since.
  if (firing.mayHaveRun && !policy.isIdempotent)
    return dequeueFiring("failed", firing.reason ?? "an earlier attempt may have run");
  if (now - firing.ageFrom > policy.maxAgeMs)
    return firing.retryAt === null
      ? dequeueFiring("skipped", formatAgeReason(policy))
      : dequeueFiring("failed", firing.reason);
  if (limitReason) return dequeueFiring("skipped", limitReason);
  const changes: FiringChanges = { state: "running", attempts: firing.attempts + 1 };
  if (isCountedAsRun(firing)) changes.startedAt = now;
  if (firing.idempotencyKey === null) changes.idempotencyKey = crypto.randomUUID();
  return changes;
}

/** Ends an attempt. `error` has the code `interrupted` if `serve` ended during it. */
export function finishFiring(firing: FiringRecord, policy: RunPolicy, now: number, error?: AppError): FiringChanges {
  if (!error) return { ...dequeueFiring("done"), mayHaveRun: true };
  const response = error instanceof PostStatusError ? error : undefined;
  const isServerError = response?.delivery === "answered" && response.status >= 500;
  const serverErrorCount = firing.serverErrorCount + Number(isServerError);
  const changes = { serverErrorCount, mayHaveRun: firing.mayHaveRun || error.delivery !== "not-sent" };
  const afterRecovery = RECOVERABLE_ERROR_CODES.includes(error.code);
  const isRetryable = isServerError
    ? policy.isIdempotent && serverErrorCount < MAX_SERVER_ERROR_COUNT
    : canResend(error, { idempotent: policy.isIdempotent, afterRecovery });
  const deadline = firing.ageFrom + policy.maxAgeMs;
  // A firing that must wait beyond its deadline fails then, and blocks the rest of the queue until then.
  const earliestRetry = Math.min(now + (response?.retryAfterMs ?? 0), deadline + 1);
  if (!policy.isAction || !isRetryable || now >= deadline)
    return { ...changes, ...dequeueFiring(error.code === "interrupted" ? "interrupted" : "failed", error.message) };
  const backoffMs = Math.min(FIRST_RETRY_DELAY_MS * 2 ** firing.retryCount, MAX_RETRY_DELAY_MS);
  const retryAt = Math.max(earliestRetry, Math.min(now + backoffMs, deadline));
  return { ...changes, state: "queued", reason: error.message, retryAt, retryCount: firing.retryCount + 1 };
}
