import type { Settings } from "../../config/file/settings.ts";
import { redactToolArguments } from "../../config/secrets/credentials.ts";
import type { CallRequest, ClientContext, RejectedCall } from "../../protocol/api.ts";
import type { PolicyDecision } from "../../protocol/policy.ts";
import type { AuditLog, AuditRecord } from "../../util/audit-log.ts";
import { AppError, type Delivery, toAppError } from "../../util/errors.ts";
import { type JsonObject, mapJsonStrings } from "../../util/json/values.ts";
import { truncateText } from "../../util/text/truncate.ts";
import { formatQualifiedName } from "../policy/tool-names.ts";

// These limits keep one call from rotating earlier calls out of the log.
const MAX_STRING_LENGTH = 1000;
const MAX_ARGUMENTS_LENGTH = 16_384;

/** A call with the permission decision on it. `tool` is the qualified name. */
export interface DecidedCall {
  tool: string;
  decision: PolicyDecision;
  args?: JsonObject;
}

/** A refusal by the permission rules, or for lack of an approval. */
export class CallRefusedError extends AppError {
  readonly call: DecidedCall;

  constructor(call: DecidedCall, reason: string, hint: string) {
    super("refused", `${call.tool} ${reason}`, hint);
    this.call = call;
  }
}

/** The server that a call resolved to. */
export interface AuditedServer {
  name: string;
  settings: Settings;
  credentials: readonly string[];
  /** Also redacts the tokens of a login. */
  redactCredentials(text: string): string;
}

function describeError({ code, delivery }: { code: string; delivery?: Delivery }): Partial<AuditRecord> {
  if (code === "refused" || code === "untrusted") return { outcome: "refused", errorCode: code };
  return { outcome: delivery === "unknown" ? "unknown" : "error", errorCode: code };
}

/** The record that completes `startRecord`. `error` is undefined if the call succeeded. */
function createEndRecord(startRecord: AuditRecord, durationMs: number, error?: unknown): AuditRecord {
  const outcome = error === undefined ? { outcome: "ok" as const } : describeError(toAppError(error));
  return { ...startRecord, arguments: undefined, ...outcome, durationMs: Math.round(durationMs) };
}

/** Runs a built-in tool, which is authorized in another process, and completes the `startRecord` written there. */
export async function recordBuiltInCall<Result>(
  log: AuditLog | undefined,
  startRecord: AuditRecord | undefined,
  runTool: () => Promise<Result>,
): Promise<Result> {
  const startedAt = performance.now();
  let error: unknown;
  try {
    return await runTool();
  } catch (thrown) {
    error = thrown;
    throw thrown;
  } finally {
    if (startRecord) log?.append(createEndRecord(startRecord, performance.now() - startedAt, error));
  }
}

/**
 * Writes the audit records of one call: one before it is sent and another when it ends, or a single record if it is never
 * authorized. Unless `[audit] scripts` is set, a script's or a poll's call is recorded only if it is refused or a rule
 * decides it.
 */
export class CallAudit {
  /** Set once the call is authorized, if it is recorded. */
  startRecord?: AuditRecord;
  readonly #log: AuditLog;
  readonly #client: ClientContext;
  readonly #request: CallRequest;
  readonly #getSettings: () => Settings;
  #server?: AuditedServer;
  #startedAt = performance.now();

  /** `getSettings` is used for a call that fails before `setServer`. */
  constructor(log: AuditLog, client: ClientContext, request: CallRequest, getSettings: () => Settings) {
    this.#log = log;
    this.#client = client;
    this.#request = request;
    this.#getSettings = getSettings;
  }

  setServer(server: AuditedServer): void {
    this.#server = server;
  }

  /** The log must be flushed between this and sending the call. */
  recordStart(call: DecidedCall): void {
    const { verdict, by } = call.decision;
    const isDecidedByRule = verdict === "ask" || (by !== "default" && by !== "session");
    // A call that is authorized again after a change of the tool list keeps its first record.
    if (this.startRecord || !(isDecidedByRule || this.#recordsEveryCall())) return;
    const decision = verdict === "ask" ? "approved" : "allowed";
    this.startRecord = { ...this.#createRecord(call), decision, callId: crypto.randomUUID() };
    this.#startedAt = performance.now();
    this.#log.enqueue(this.startRecord);
  }

  /** `error` is undefined if the call succeeded. */
  recordEnd(error?: unknown): void {
    const durationMs = performance.now() - this.#startedAt;
    if (this.startRecord) this.#log.enqueue(createEndRecord(this.startRecord, durationMs, error));
    else if (error instanceof CallRefusedError)
      this.#log.enqueue({ ...this.#createRecord(error.call), decision: "refused" });
    else if (error !== undefined && this.#recordsEveryCall())
      this.#log.enqueue({
        ...this.#createRecord(),
        ...describeError(toAppError(error)),
        durationMs: Math.round(durationMs),
      });
  }

  recordRejection({ tool, errorCode }: RejectedCall): void {
    this.#log.enqueue({ ...this.#createRecord({ tool }), ...describeError({ code: errorCode }) });
  }

  #recordsEveryCall(): boolean {
    const { model, caller } = this.#client.role;
    if (model || caller.startsWith("trigger:")) return true;
    return (this.#server?.settings ?? this.#getSettings()).audit.scripts === true;
  }

  #createRecord(call?: Partial<DecidedCall>): AuditRecord {
    const { target, tool, args, client, clientName } = this.#request;
    const serverName = this.#server?.name ?? (typeof target === "string" ? target : "adhoc");
    return {
      tool: truncateText(call?.tool ?? formatQualifiedName(serverName, tool), MAX_STRING_LENGTH),
      caller: this.#client.role.caller,
      client: clientName,
      session: this.#client.caller.session ?? client,
      rule: call?.decision?.rule,
      arguments: this.#formatArguments(call?.args ?? args),
    };
  }

  /** Before `setServer` the credentials are unknown, so no arguments are stored. */
  #formatArguments(args: JsonObject): unknown {
    const server = this.#server;
    if (!server?.settings.audit.arguments) return undefined;
    const redacted = mapJsonStrings(redactToolArguments(args, server.credentials), (text) =>
      truncateText(server.redactCredentials(text), MAX_STRING_LENGTH, "…"),
    );
    const json = JSON.stringify(redacted);
    return json.length > MAX_ARGUMENTS_LENGTH ? truncateText(json, MAX_ARGUMENTS_LENGTH, "…") : redacted;
  }
}
