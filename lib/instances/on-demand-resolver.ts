import { type Config, ConfigCache, listEnabledServerNames } from "../config/config.ts";
import type { Entry } from "../config/file/entry.ts";
import { resolveTimeouts } from "../config/file/settings.ts";
import { hasPerCallCommands } from "../config/resolve/secret-commands.ts";
import { findEntry, type Target } from "../config/resolve/target.ts";
import type { StatusRequest } from "../protocol/api.ts";
import { Declined } from "../protocol/backend.ts";
import type { ServerStatus, StatusReport } from "../protocol/status.ts";
import { readLiveRecord } from "../registry/process-records.ts";
import { AppError, toAppError } from "../util/errors.ts";
import { tryStat } from "../util/io/files.ts";
import { SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";
import { computeDigest } from "../util/text/digest.ts";
import { parseTimeout } from "../util/text/duration.ts";
import { hasCommandOutputs, withCommandOutputs } from "./command-outputs.ts";
import type { Instance } from "./instance.ts";
import { createInstanceSpec, getSessionName, type InstanceSpec, isPinned, isSupersededBy } from "./instance-spec.ts";
import { type InstancePool, STOP_TIMEOUT_MS } from "./pool.ts";
import { createResolution, type InstanceResolver, type Resolution, type ResolveOptions } from "./resolver.ts";
import { SUPERSEDED_BY_SERVE } from "./state-loss-warning.ts";
import { getServerStatus } from "./status.ts";

/** Returns the idle timeout that applies after `spec.owner` has used the instance. */
function getIdleTimeoutMs(spec: InstanceSpec): number {
  const text = spec.owner.env.CHATCLI_IDLE_TIMEOUT || (getSessionName(spec) === undefined ? "5m" : "1h");
  const timeoutMs = parseTimeout(text);
  if (timeoutMs) return timeoutMs;
  const hint = "Set it to seconds, or to a duration such as 10m.";
  throw new AppError("config", `CHATCLI_IDLE_TIMEOUT is not a duration: ${JSON.stringify(text)}`, hint);
}

/** A pinned instance survives the deletion of its first caller's directory, where it could not be started again. */
function isPinnedToDeletedDirectory(instance: Instance): boolean {
  return isPinned(instance) && instance.resolved.transport === "stdio" && !tryStat(instance.resolved.cwd);
}

/** Starts each instance when a caller first needs it. It runs in the on-demand daemon, or in a command's own process. */
export class OnDemandResolver implements InstanceResolver {
  readonly #pool: InstancePool;
  readonly #configs = new ConfigCache();
  readonly #knownConfigs = new WeakSet<Config>();
  readonly #specsByCaller = new WeakMap<Caller, WeakMap<Entry, InstanceSpec>>();

  constructor(pool: InstancePool) {
    this.#pool = pool;
  }

  async resolveInstance(target: Target, options: ResolveOptions): Promise<Resolution | Declined> {
    const { caller, intent, declined, timeoutMs } = options;
    const config = this.getConfig(caller);
    const entry = findEntry(target, config, caller);
    const spec = this.#getSpec(entry, caller);
    const canStart = intent !== "inspect" && options.resolveMode !== "existing";

    let [existing] = this.#pool.findByKey(spec.key);
    let outputs: string[] | undefined;
    if ((existing || canStart) && hasPerCallCommands(spec.resolved) && !isPinned(spec)) {
      const startTimeout = resolveTimeouts(entry, config.settings, caller.env).start;
      const runOptions = { startTimeout, timeoutMs, knownOutputs: declined?.commandOutputs };
      const callerOutputs = await options.commandOutputs.getOutputs(spec, runOptions);
      existing = this.#pool.findByKey(spec.key).find(({ resolved }) => hasCommandOutputs(resolved, callerOutputs));
      outputs = callerOutputs;
    }

    if (!existing && !canStart) return new Declined(`server "${entry.name}" is not running`);
    if (existing && intent === "inspect") return createResolution(existing, entry, config);
    if (existing && intent === "restart") {
      await this.#pool.stopInstance(existing, STOP_TIMEOUT_MS);
      return this.resolveInstance(target, { ...options, intent: "start", resolveMode: undefined });
    }
    if (existing?.isStopped && !canStart) return new Declined(`server "${entry.name}" was stopped`);

    const idleTimeoutMs = getIdleTimeoutMs(spec);
    const instance = this.#getUsableInstance(spec, outputs, existing);
    instance.idleTimeoutMs = idleTimeoutMs;
    instance.idleSince = Date.now();
    instance.addClient(options.client);
    if (outputs) options.commandOutputs.bindInstance(spec, instance);
    const resolution = createResolution(instance, entry, config);
    // The reason why serve declined is shown only if its hint offers a way to use serve's instance.
    if (!existing && declined?.hint) resolution.warnings.push(`${declined.message}. ${declined.hint}`);
    return resolution;
  }

  ensureStarted({ instance, entry, config }: Resolution, caller: Caller, signal: AbortSignal): Promise<void> {
    return instance.ensureStarted(resolveTimeouts(entry, config.settings, caller.env), signal);
  }

  getConfig(caller: Caller): Config {
    const config = this.#configs.get(caller);
    if (!this.#knownConfigs.has(config)) this.#removeUnreachable([...this.#pool.instances]);
    this.#knownConfigs.add(config);
    return config;
  }

  listServerNames({ caller }: ResolveOptions): string[] {
    return listEnabledServerNames(this.getConfig(caller));
  }

  listOwnInstances(caller: Caller): Instance[] {
    return [...this.#pool.instances].filter((instance) =>
      caller.session === undefined
        ? this.#computeCurrentKey(instance, caller) === instance.key.text
        : getSessionName(instance) === caller.session,
    );
  }

  /** Connects to each server to determine its state. */
  async getStatus(request: StatusRequest, options: ResolveOptions, signal: AbortSignal): Promise<StatusReport> {
    const { target, probe } = request;
    const { caller } = options;
    const config = this.getConfig(caller);
    if (target === undefined && config.serverFileError) throw config.serverFileError;
    const entries = target === undefined ? [...config.entries.values()] : [findEntry(target, config, caller)];
    const warnings = new Set(config.warnings);
    if (config.settings.error) warnings.add(config.settings.error.message);
    // A client of its own, so that `status --watch` does not hold instances between two reports.
    const client = { isClosed: false };
    const checkServer = async (entry: Entry): Promise<ServerStatus[]> => {
      try {
        const resolution = await this.resolveInstance(target ?? entry.name, { ...options, client });
        if (resolution instanceof Declined) return [];
        const { instance } = resolution;
        for (const warning of resolution.warnings) warnings.add(warning);
        if (probe || !instance.session?.connection.transport.isMonitored) await instance.probe();
        if (!instance.session?.toolList.currentTools) await this.ensureStarted(resolution, caller, signal);
        this.#pool.notifyChange(instance);
        const status = getServerStatus(entry, instance);
        // An on-demand instance does not reconnect in the background.
        return [status.state === "reconnecting" ? { ...status, state: "failed" } : status];
      } catch (error) {
        return options.resolveMode === "existing" ? [] : [getServerStatus(entry, undefined, toAppError(error))];
      }
    };
    const servers = (await Promise.all(entries.map(checkServer))).flat();
    const instances = this.#pool.listConnectedInstances();
    this.#pool.releaseClient(client);
    return { servers, instances, warnings: [...warnings], problems: [] };
  }

  /** Stops each instance whose calls now go to `serve`. It would keep a port or a lock, or consume `serve`'s messages. */
  stopSupersededInstances(): void {
    const supervisedRecords = readLiveRecord(this.#pool.record.home, SERVE_DAEMON_NAME)?.instances ?? [];
    for (const instance of this.#pool.instances) {
      const isShared = instance.entry.shared || instance.consumesMessages;
      const successor = supervisedRecords.find((record) => isSupersededBy(instance, record, isShared));
      if (!successor) continue;
      if (!successor.used) this.#pool.recordStateLoss(instance, SUPERSEDED_BY_SERVE, successor.keyId);
      this.#pool.removeInstance(instance);
    }
  }

  #getSpec(entry: Entry, caller: Caller): InstanceSpec {
    // An envFile is read for each request, because the config snapshot does not cover it.
    if (entry.spec.envFile) return createInstanceSpec(entry, caller);
    const specs = this.#specsByCaller.getOrInsertComputed(caller, () => new WeakMap());
    return specs.getOrInsertComputed(entry, () => createInstanceSpec(entry, caller));
  }

  /** Returns `existing` if it can serve a request, and otherwise a new instance that connects with `outputs`. */
  #getUsableInstance(spec: InstanceSpec, outputs: string[] | undefined, existing: Instance | undefined): Instance {
    const pool = this.#pool;
    const createSpec = (): InstanceSpec => ({ ...spec, resolved: withCommandOutputs(spec.resolved, outputs ?? []) });
    if (!existing) {
      // A changed envFile leaves an instance under the old key, although no config has changed.
      this.#removeUnreachable([...pool.instances].filter(({ name }) => name === spec.entry.name));
      return pool.addInstance(createSpec());
    }
    // Also replace an instance that never connected: it may start with this caller's `cwd` and `env`.
    const isUnused = !existing.lastCalledSession && !existing.session && existing.clients.size === 0;
    if (existing.isStopped || isUnused) return pool.addInstance(createSpec(), existing, STOP_TIMEOUT_MS);
    if (!existing.isOutdated() || isPinnedToDeletedDirectory(existing)) return existing;
    pool.recordStateLoss(existing, "its code or its working directory was changed");
    return pool.addInstance(existing, existing);
  }

  /** Returns the key that the instance's entry has now for `caller`. Undefined if that entry cannot run. */
  #computeCurrentKey({ entry }: Instance, caller: Caller): string | undefined {
    try {
      const isConfigured = entry.source !== "command line";
      const currentEntry = isConfigured ? findEntry(entry.name, this.#configs.get(caller), caller) : entry;
      return createInstanceSpec(currentEntry, caller).key.text;
    } catch {
      return undefined;
    }
  }

  /** Removes those of `instances` that even their own `owner` would no longer reach. */
  #removeUnreachable(instances: Instance[]): void {
    for (const instance of instances) {
      if (this.#configs.get(instance.owner).serverFileError) continue;
      const currentKey = this.#computeCurrentKey(instance, instance.owner);
      if (currentKey === instance.key.text) continue;
      this.#pool.recordStateLoss(instance, "its entry was changed", currentKey && computeDigest(currentKey));
      this.#pool.removeInstance(instance);
    }
  }
}
