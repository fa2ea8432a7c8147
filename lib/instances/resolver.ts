import type { Config } from "../config/config.ts";
import { formatDiagnostic } from "../config/file/document.ts";
import type { Entry } from "../config/file/entry.ts";
import type { Target } from "../config/resolve/target.ts";
import type { ClientContext, RoutingOptions, StatusRequest } from "../protocol/api.ts";
import type { Declined } from "../protocol/backend.ts";
import type { StatusReport } from "../protocol/status.ts";
import type { Caller } from "../util/process/caller.ts";
import type { CommandOutputCache } from "./command-outputs.ts";
import type { Instance, InstanceClient } from "./instance.ts";

/** The instance that a request addresses, with the caller's own view of its entry. */
export interface Resolution {
  instance: Instance;
  entry: Entry;
  /** `serve`'s own entry, if the caller shares its instance without having the same key. Its filters apply too. */
  serveEntry?: Entry;
  config: Config;
  warnings: string[];
}

/**
 * The purpose for which a request resolves its instance.
 * - `use`: sends it a request. An outdated instance is replaced first.
 * - `inspect`: reads or stops the existing instance, even one that was stopped. Nothing is started or replaced.
 * - `start`: like `use`, and also replaces an instance of `serve` that was stopped by name.
 * - `restart`: always replaces it.
 */
export type ResolveIntent = "use" | "inspect" | "start" | "restart";

export interface ResolveOptions extends Pick<ClientContext, "caller" | "shared">, RoutingOptions {
  intent: ResolveIntent;
  /** Added to the clients of an on-demand instance in the same tick, before another request can evict it. */
  client: InstanceClient;
  commandOutputs: CommandOutputCache;
  /** `--timeout`. */
  timeoutMs?: number;
}

/** Maps requests to the instances of one process. `OnDemandResolver` and `SupervisedResolver` implement it. */
export interface InstanceResolver {
  /** Returns `Declined` if another process should run the instance. Throws if the entry cannot run. */
  resolveInstance(target: Target, options: ResolveOptions): Promise<Resolution | Declined>;
  /** Resolves when the instance has connected and listed its tools, or has failed to. */
  ensureStarted(resolution: Resolution, caller: Caller, signal: AbortSignal): Promise<void>;
  /** Returns the caller's config as it is on disk now. */
  getConfig(caller: Caller): Config;
  listServerNames(options: ResolveOptions): string[];
  /** Returns the on-demand instances that `caller` would reach, or in a session all of that session's. */
  listOwnInstances(caller: Caller): Instance[] | Declined;
  getStatus(request: StatusRequest, options: ResolveOptions, signal: AbortSignal): Promise<StatusReport | Declined>;
}

export function getEntryWarnings(entry: Entry): string[] {
  return entry.diagnostics
    .filter(({ severity }) => severity === "warning")
    .map((diagnostic) => `${formatDiagnostic(diagnostic)}. ${diagnostic.hint}`);
}

export function createResolution(instance: Instance, entry: Entry, config: Config): Resolution {
  const warnings = [...config.warnings, ...getEntryWarnings(entry), ...instance.resolved.warnings];
  return { instance, entry, config, warnings };
}
