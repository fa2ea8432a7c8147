// The requests, results and callbacks of the API between a command and the process that runs its servers.

import type { AuditRecord } from "../util/audit-log.ts";
import type { ArgumentPair } from "../util/json/user-input.ts";
import type { JsonObject } from "../util/json/values.ts";
import type { Caller } from "../util/process/caller.ts";
import type { Progress, ServerDescription, Tool } from "./mcp.ts";
import type { CallerRole, PolicyDecision } from "./policy.ts";
import type { ServerStatus, StatusReport } from "./status.ts";

/** A server by name, by URL, or by the command that starts it. `lib/config` resolves it, as its type `Target`. */
type ServerTarget = string | { url: string; headers: Record<string, string> } | { command: string; args: string[] };

/** The client on whose behalf requests run. */
export interface ClientContext {
  caller: Caller;
  role: CallerRole;
  /** `--shared`: use `serve`'s servers whatever the caller's environment. */
  shared?: boolean;
  /** Aborts when a trigger run ends, after which its requests fail. */
  expiry?: AbortSignal;
  /** Receives the outcome of every call, `ok` or an error code, for a trigger run's history. */
  onCall?(tool: string, outcome: string): void;
}

/** The outputs of an entry's `${cmd:…}` commands, for the instance key whose digest is `keyId`. */
export interface CommandOutputs {
  keyId: string;
  values: string[];
}

export interface DeclineReason {
  message: string;
  /** Describes a way to use the declining process's instance anyway. Empty if there is none. */
  hint: string;
  /** Set if the process ran the caller's commands, so that the next one need not run them again. */
  commandOutputs?: CommandOutputs;
}

/** Set by the API client, as it sends a request to one process after another. */
export interface RoutingOptions {
  /** `existing`: start no instance on demand. `any`: take `serve`'s instance, even if a call would not reach it. */
  resolveMode?: "existing" | "any";
  /** Set if `serve` declined the request. It becomes a warning if the request starts an instance. */
  declined?: DeclineReason;
}

export interface ServerRequest extends RoutingOptions {
  target: ServerTarget;
  /** `--timeout`: one timeout for the start and the response, in place of the configured ones. */
  timeoutMs?: number;
}

/** The fields that the gateway adds to a request that it forwards. */
export interface RequestOrigin {
  /** Identifies the gateway's client. Elicitations and approvals are never shared between two clients. */
  client?: string;
  /** That client's own name (`clientInfo.name`), for the audit log. */
  clientName?: string;
  /** Added to the request's `_meta`. */
  meta?: JsonObject;
}

/** A request whose result is the server's, unchanged. */
export interface DataRequest extends ServerRequest, RequestOrigin {
  /** Whether `elicit` answers from `--answer`. */
  hasAnswers?: boolean;
  /** Whether the result's large `text`, `data`, `blob` and `structuredContent` may be `RawJson`. */
  raw?: boolean;
}

export interface CallRequest extends DataRequest {
  tool: string;
  /** Set if `tool` came from a list, in which case `mcp_x` is not an alias of `x`. */
  exact?: boolean;
  args: JsonObject;
  /** Coerced to the types of the tool's schema, and merged over `args`. */
  pairs?: ArgumentPair[];
  /** `--no-check`: send the arguments even if they do not fit the schema. */
  unchecked?: boolean;
}

/** The call that a `CallRequest` would send, and the permission decision on it. */
export interface CallPreview {
  tool: string;
  args: JsonObject;
  decision: PolicyDecision;
}

export interface RejectedCall extends RoutingOptions, RequestOrigin {
  tool: string;
  errorCode: string;
}

export interface ListRequest extends ServerRequest {
  kind: "resources" | "resourceTemplates" | "prompts";
}

export interface FetchRequest extends DataRequest {
  method: "resources/read" | "prompts/get" | "completion/complete";
  params: JsonObject;
}

export interface StatusRequest extends RoutingOptions {
  /** Every server by default. */
  target?: ServerTarget;
  /** Whether to ping every server, even one whose process is known to be running. */
  probe?: boolean;
}

export interface ToolListing {
  server: string;
  /** Includes hidden tools, whose decision is the filter that hides them. */
  tools: { tool: Tool; decision: PolicyDecision }[];
  /** The entry's `overrides`. */
  overrides: string[];
  instructions?: string;
  capabilities?: JsonObject;
}

export interface ApprovalRequest {
  /** The tool's qualified name. */
  tool: string;
  args: JsonObject;
  rule: string;
}

/** `unanswered` comes from an agent that receives the request but cannot show it to a user. */
export type Approval = "once" | "session" | "no" | "unanswered";

/** Calls from a request back to its client. Without `approve` or `elicit`, no user can be prompted. */
export interface RequestCallbacks {
  signal: AbortSignal;
  warn?(message: string): void;
  onProgress?(progress: Progress): void;
  /** Awaited just before a request is sent. A request that fails without it has had no effect. */
  onBeforeSend?(): Promise<void> | undefined;
  approve?(request: ApprovalRequest): Promise<Approval>;
  elicit?(params: JsonObject): Promise<JsonObject>;
  /** Prompts the user to review the project's untrusted entries. */
  offerTrust?(): Promise<void>;
  /** Reads a pipe that an entry names, in the caller's process. */
  readPipe?(path: string): Promise<string>;
  /** Called when a watched resource has changed. */
  onResourceUpdated?(): void;
  /** Receives lines of a server's log. The next batch is sent when it resolves. */
  onLogLines?(lines: string[]): Promise<void>;
  /** Receives the server's stderr and logs during a request. */
  onRequestLog?(lines: string[]): Promise<void>;
  /** Receives the server's stderr, and every message and HTTP status, during a request. */
  onRequestTrace?(lines: string[]): Promise<void>;
}

/** One client's access to its servers. Every tool call in the product goes through `callTool`, and so through the policy. */
export interface ServerApi {
  /** Returns the names of the enabled servers. */
  listServers(request?: RoutingOptions, callbacks?: RequestCallbacks): Promise<string[]>;
  listTools(request: ServerRequest, callbacks: RequestCallbacks): Promise<ToolListing>;
  callTool(request: CallRequest, callbacks: RequestCallbacks): Promise<JsonObject>;
  /** Checks a call as `callTool` does, but neither asks for approval nor sends it. */
  previewCall(request: CallRequest, callbacks: RequestCallbacks): Promise<CallPreview>;
  listItems(request: ListRequest, callbacks: RequestCallbacks): Promise<JsonObject[]>;
  forwardRequest(request: FetchRequest, callbacks: RequestCallbacks): Promise<JsonObject>;
  /** Subscribes to a resource, calls `callbacks.onBeforeSend`, and resolves when it is cancelled or the connection ends. */
  watchResource(request: ServerRequest & { uri: string }, callbacks: RequestCallbacks): Promise<void>;
  /** Resolves if the rules allow a call to a built-in tool, which the caller then runs and records the end of. */
  authorizeBuiltInCall(
    request: RoutingOptions & Pick<CallRequest, "tool" | "args" | "client">,
    callbacks: RequestCallbacks,
  ): Promise<AuditRecord | undefined>;
  /** Audits a model's call that the caller has rejected without sending it. `tool` is recorded as it is. */
  recordRejectedCall(request: RejectedCall, callbacks: RequestCallbacks): Promise<void>;
  getStatus(request: StatusRequest, callbacks: RequestCallbacks): Promise<StatusReport>;
  /** Returns a connected server's description of itself, or null. */
  describeServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerDescription | null>;
  startServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerStatus>;
  stopServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerStatus>;
  restartServer(request: ServerRequest, callbacks: RequestCallbacks): Promise<ServerStatus>;
  /** Stops the on-demand instances that the caller would reach, and returns how many were connected. */
  stopOwnInstances(request: RoutingOptions, callbacks: RequestCallbacks): Promise<number>;
  /** Passes a server's log to `callbacks.onLogLines`. With `follow` it continues until it is cancelled. */
  streamLogs(request: ServerRequest & { follow: boolean }, callbacks: RequestCallbacks): Promise<void>;
  /** Called when a server's state or lists change. */
  onChange?: () => void;
  close(): void | Promise<void>;
}
