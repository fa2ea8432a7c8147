import type { ChannelMessage } from "../../channels/message.ts";
import type { ClientContext } from "../../protocol/api.ts";
import { AppError, type ErrorCode } from "../../util/errors.ts";
import type { TriggerContext } from "../context.ts";
import type { Rule } from "../rules/rule.ts";

/** The environment of one attempt at a firing. */
export interface RunContext {
  context: TriggerContext;
  /** The caller's name in the audit log. */
  caller: string;
  /** Absent for `channels run`. */
  rule?: Rule;
  message: ChannelMessage;
  /** The same for every attempt at a firing, until its request changes. */
  idempotencyKey: string;
  /** The tokens of the agents that are running, each with the client that its holder acts as. */
  agentScopes: Map<string, ClientContext>;
  signal: AbortSignal;
  onText(text: string): void;
  onCall(tool: string, outcome: string): void;
}

/** A response to a `post` action whose status is not 2xx. */
export class PostStatusError extends AppError {
  readonly status: number;
  readonly retryAfterMs?: number;

  constructor(code: ErrorCode, message: string, hint: string, response: { status: number; retryAfterMs?: number }) {
    super(code, message, hint);
    this.status = response.status;
    this.retryAfterMs = response.retryAfterMs;
  }
}
