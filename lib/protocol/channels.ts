// The requests and results of the API for channels and triggers.
import type { RequestCallbacks } from "./api.ts";

/** One message for each of `contents`. */
export interface PublishRequest {
  serverName: string;
  channel: string;
  contents: string[];
  metadata?: Record<string, string>;
}

export interface AckRequest {
  /** The default is the last message. */
  seq?: number;
  /** The consumer whose offsets advance. The default is the user's read mark. */
  consumer?: string;
  /** With `consumer`: the id of an agent's session, whose own offsets advance too. */
  session?: string;
  /** With `consumer`: a channel, or a pattern such as `alerts/*`. The default is every channel. */
  channel?: string;
}

export interface ConsumerStatus {
  name: string;
  /** The number of stored messages that the consumer has not acknowledged. */
  lag: number;
}

export interface AckResult {
  readThrough: number;
  unread: number;
}

export type DeadLetterState = "failed" | "interrupted" | "skipped" | "cancelled" | "expired";
export type FiringState = "pending" | "queued" | "running" | "notified" | "done" | "declined" | DeadLetterState;

export interface CallRecord {
  tool: string;
  /** `ok`, or an error code such as `refused` or `tool-error`. */
  outcome: string;
}

/** One rule's reaction to one message, as `triggers history --json` prints it. */
export interface Firing {
  id: number;
  rule: string;
  /** The rule's mode, or `manual` for `channels run`. */
  mode: string;
  seq: number;
  state: FiringState;
  server: string;
  channel: string;
  prompt: string;
  firedAt: string;
  changedAt: string;
  reason: string | null;
  output: string | null;
  calls: CallRecord[];
  /** The number of later messages that this firing's windows have suppressed. */
  heldBack: number;
  attempts: number;
  dismissedAt: string | null;
}

/** The firings with `ids`, or without `ids` every dead letter, optionally of one `rule`. */
export interface FiringSelection {
  ids?: number[];
  rule?: string;
}

export interface RetryResult {
  retried: number[];
  /** The dead letters that `--all` did not retry. */
  notRetried: { id: number; rule: string; reason: string }[];
}

export interface Pause {
  /** Null for a pause of every rule. */
  rule: string | null;
  /** Null for a pause with no end. */
  until: string | null;
}

export interface PauseRequest {
  isPaused: boolean;
  rule?: string;
  durationMs?: number;
}

/** The channel and trigger fields of `status`. */
export interface Activity {
  lastSeq: number;
  unread: number;
  /** Unread messages that rotation has deleted. */
  unreadRotated: number;
  consumers: ConsumerStatus[];
  hasRulesFile: boolean;
  /** Whether every rule is paused. */
  paused: boolean;
  pauses: Pause[];
  pending: number;
  queued: number;
  /** Unresolved dead letters by state, including those that were pruned from the history. */
  deadLetters: Partial<Record<DeadLetterState, number>>;
  /** The number of firings that ended in each of these states in the last 24 hours. */
  runs: { failed: number; interrupted: number; skipped: number };
  /** The latest notifications about unread messages. */
  notifications: { id: number; rule: string; seq: number; prompt: string }[];
}

export interface ActiveRules {
  /** Each rule as `triggers list --json` prints it. */
  rules: Record<string, unknown>[];
  warnings: string[];
}

/** The methods that write to the message log or `state.db`. They run in the process that holds `serve`'s lock. */
export interface ChannelApi {
  /** Stores all of the messages or none, and resolves to the seq of the last. */
  send(request: PublishRequest, callbacks: RequestCallbacks): Promise<number>;
  ack(request: AckRequest, callbacks: RequestCallbacks): Promise<AckResult>;
  deleteConsumer(request: { consumer: string }, callbacks: RequestCallbacks): Promise<void>;
  clear(request: object, callbacks: RequestCallbacks): Promise<{ lastSeq: number }>;
  confirm(request: { id: number; isAccepted: boolean }, callbacks: RequestCallbacks): Promise<Firing>;
  /** Resolves to the number of dead letters that were dismissed. */
  dismiss(request: FiringSelection, callbacks: RequestCallbacks): Promise<number>;
  /** Resolves to the pauses that are then in effect. */
  pause(request: PauseRequest, callbacks: RequestCallbacks): Promise<Pause[]>;
}

/** The methods that need `serve`'s rules or servers. */
export interface TriggerApi {
  /** Applies any edit of the rules file, and evaluates stored messages. With `reload`, an invalid file is an error. */
  syncTriggers(request: { reload?: boolean }, callbacks: RequestCallbacks): Promise<ActiveRules>;
  /** Passes a message to the agent, and waits for the run to end. */
  runMessage(request: { seq: number }, callbacks: RequestCallbacks): Promise<Firing>;
  retry(request: FiringSelection, callbacks: RequestCallbacks): Promise<RetryResult>;
}
