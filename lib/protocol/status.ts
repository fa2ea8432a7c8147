// The results of the API methods that report on instances.

export type InstanceState = "starting" | "connected" | "reconnecting" | "failed" | "needs-login" | "stopped";

export interface ServerStatus {
  name: string;
  state: InstanceState | "disabled" | "untrusted";
  transport: string;
  source: string;
  tools: number;
  hiddenTools: number;
  pid: number | null;
  error: string | null;
  hint: string | null;
  protocol: string | null;
  uptimeMs: number | null;
  description: string | null;
  category: string | null;
  tags: string[];
  autoApprove: string[];
  trust: boolean;
  /** The entry's `overrides`, which apply only while the server is connected. */
  overrides: string[];
  /** The `InstanceRecord.id` of the instance that this row describes. It is never printed. */
  instanceId?: string;
}

/** One instance, as its daemon publishes it in `run/<name>.json`. */
export interface InstanceRecord {
  /** A digest of the instance key and of the `${cmd:…}` outputs in use. */
  id: string;
  /** A digest of the instance key alone. State loss is recorded under it. */
  keyId: string;
  /** A digest of the entry as written. */
  entryId: string;
  server: string;
  session: string | null;
  pid: number | null;
  cwd: string | null;
  /** Whether the instance has served a call, and so may hold state. */
  used: boolean;
  connected: boolean;
}

export interface StatusReport {
  servers: ServerStatus[];
  /** Every connected instance in this home, whichever daemon runs it. */
  instances: InstanceRecord[];
  warnings: string[];
  /** The problems that fail `status --check`, apart from a server that is not connected. */
  problems: string[];
  /** Only from `serve`: its servers that a call from this caller would not reach. */
  unshared?: string[];
  /** Only from `serve`: the caller's servers that are not in its config. */
  missing?: string[];
}

/** The names of the servers that a reload affected. */
export interface ReloadResult {
  started: string[];
  stopped: string[];
  restarted: string[];
}
