import { type Entry, getFirstError, getTransportKind } from "../config/file/entry.ts";
import type { ServerStatus } from "../protocol/status.ts";
import { listVisibleTools } from "../tools/policy/evaluate.ts";
import type { AppError } from "../util/errors.ts";
import type { Instance } from "./instance.ts";

interface Condition {
  state: ServerStatus["state"];
  error?: AppError;
  /** Replaces the hint of `error`. */
  hint?: string;
}

function getInstanceCondition({ session, state, error }: Instance): Condition {
  // A server counts as connected only once its tools are known.
  if (session && !session.toolList.lastTools) return { state: error ? "failed" : "starting", error };
  return { state, error };
}

function getEntryCondition(entry: Entry, startError?: AppError): Condition {
  if (!entry.enabled && !getFirstError(entry)) return { state: "disabled", hint: entry.enableHint };
  if (entry.untrusted || startError?.code === "untrusted") return { state: "untrusted", error: startError };
  return { state: startError ? "failed" : "stopped", error: startError };
}

/** Returns the status row of `entry`: from `instance` if there is one, and otherwise from `startError`. */
export function getServerStatus(entry: Entry, instance: Instance | undefined, startError?: AppError): ServerStatus {
  const { name, source, tags, autoApprove, trust } = entry;
  const { state, error, hint } = instance ? getInstanceCondition(instance) : getEntryCondition(entry, startError);
  const session = instance?.session;
  const tools = session?.toolList.lastTools ?? new Map<string, unknown>();
  const visibleToolCount = listVisibleTools(entry, tools).length;
  return {
    name,
    state,
    transport: session?.connection.transport.kind ?? getTransportKind(entry.spec),
    source,
    tools: visibleToolCount,
    hiddenTools: tools.size - visibleToolCount,
    pid: session?.connection.transport.pid ?? null,
    error: error?.message ?? null,
    hint: hint ?? error?.hint ?? null,
    protocol: session?.connection.client.getNegotiatedProtocolVersion() ?? null,
    uptimeMs: session ? Date.now() - session.connectedAt : null,
    description: entry.description ?? null,
    category: entry.category ?? null,
    tags,
    autoApprove,
    trust,
    overrides: session ? entry.overrides : [],
    instanceId: instance?.id,
  };
}
