import { type Config, ConfigCache, type LastGoodEntries } from "../config/config.ts";
import type { Entry } from "../config/file/entry.ts";
import { resolveTimeouts } from "../config/file/settings.ts";
import { isAbsent } from "../config/file/stat.ts";
import { DEMO_ENTRY } from "../config/resolve/target.ts";
import { watchConfigFiles } from "../config/watcher.ts";
import type { ReloadResult } from "../protocol/status.ts";
import { listVisibleTools } from "../tools/policy/evaluate.ts";
import { AppError, toAppError } from "../util/errors.ts";
import type { EventLog } from "../util/event-log.ts";
import type { HealthRegistry } from "../util/health.ts";
import type { Caller } from "../util/process/caller.ts";
import { computeDigest } from "../util/text/digest.ts";
import type { Instance } from "./instance.ts";
import { createInstanceSpec, type InstanceSpec } from "./instance-spec.ts";
import { type InstancePool, STOP_TIMEOUT_MS } from "./pool.ts";
import { getEntryWarnings } from "./resolver.ts";
import { Supervisor } from "./supervisor.ts";

/** Interval at which the files of every server are checked. A call also checks those of its own server. */
const FILE_CHECK_INTERVAL_MS = 2000;

interface ReconcilerOptions {
  /** The caller that started `serve`. */
  owner: Caller;
  pool: InstancePool;
  log: EventLog;
  health: HealthRegistry;
  /** `--demo`. */
  withDemo: boolean;
}

/** Serializes everything whose change requires a restart. */
function getRestartKey({ key, entry }: InstanceSpec): string {
  return JSON.stringify([key.text, entry.subscribe, entry.events]);
}

/** Follows `serve`'s config, and keeps one supervised instance in the pool for each entry that can run. */
export class InstanceReconciler {
  readonly owner: Caller;
  entries = new Map<string, Entry>();
  /** By server name. An instance that was stopped by name stays here. */
  readonly instances = new Map<string, Instance>();
  /** The error of each entry that cannot run, by server name. */
  startErrors = new Map<string, AppError>();
  readonly #options: ReconcilerOptions;
  readonly #supervisors = new WeakMap<Instance, Supervisor>();
  /** The owners that `restart` has supplied, by server name. */
  readonly #ownerOverrides = new Map<string, Caller>();
  readonly #lastGoodEntries: LastGoodEntries;
  readonly #configs: ConfigCache;
  readonly #watchers = new DisposableStack();
  #isDemoRequested = false;
  #appliedConfig?: Config;
  #reportedWarnings = new Set<string>();

  constructor(options: ReconcilerOptions) {
    const { owner, pool } = options;
    this.owner = owner;
    this.#options = options;
    this.#lastGoodEntries = { owner, files: new Map() };
    this.#configs = new ConfigCache(this.#lastGoodEntries);
    pool.changeListeners.add((instance) => instance && this.getSupervisor(instance)?.handleChange());
  }

  /** Starts the servers, and watches the config and the servers' files until `stop`. */
  start(): void {
    let { snapshot } = this.#applyWholeConfig().config;
    const watcher = watchConfigFiles(
      () => snapshot,
      () => {
        snapshot = this.#applyWholeConfig().config.snapshot;
      },
    );
    const timer = setInterval(() => {
      for (const instance of [...this.instances.values()]) this.restartIfOutdated(instance);
    }, FILE_CHECK_INTERVAL_MS);
    this.#watchers.use(watcher);
    this.#watchers.defer(() => clearInterval(timer));
  }

  /** Stops watching. Connected instances keep running until the pool is closed, but nothing is started or retried. */
  stop(): void {
    this.#watchers.dispose();
    for (const instance of this.instances.values()) this.getSupervisor(instance)?.stop();
  }

  getConfig(caller: Caller): Config {
    const config = this.#configs.get(caller);
    if (this.#options.withDemo) config.entries.getOrInsert(DEMO_ENTRY.name, DEMO_ENTRY);
    return config;
  }

  getSupervisor(instance: Instance): Supervisor | undefined {
    return this.#supervisors.get(instance);
  }

  /** Applies the config now, and waits for the servers that it starts. Throws if a config file is invalid. */
  async reload(): Promise<ReloadResult> {
    const { config, changes } = this.#applyWholeConfig();
    if (config.serverFileError) throw config.serverFileError;
    if (config.warnings[0]) throw new AppError("config", config.warnings[0], "Fix the file and save it.");
    await this.waitForStarts([...changes.started, ...changes.restarted]);
    return changes;
  }

  /**
   * Applies added and changed entries, and returns `serve`'s current config. A removed entry is left to the watcher:
   * its file may be between a delete and a create, which only the watcher's debounce delay can tell.
   */
  reloadIfChanged(force = false): Config {
    const config = this.getConfig(this.owner);
    if (!force && config === this.#appliedConfig) return config;
    const removedEntries = [...this.entries].filter(([name]) => !config.entries.has(name));
    this.#applyConfig(config, new Map([...config.entries, ...removedEntries]));
    return config;
  }

  /** Adds the demo server, which otherwise runs only with `--demo`. */
  includeDemo(): void {
    if (this.entries.get(DEMO_ENTRY.name) === DEMO_ENTRY) return;
    this.#isDemoRequested = true;
    this.reloadIfChanged(true);
  }

  /** Starts a server that is stopped or has no instance. Throws, and changes nothing, if `entry` cannot run. */
  startServer(entry: Entry): void {
    const instance = this.instances.get(entry.name);
    if (!instance || instance.isStopped) this.#replaceInstance(this.#createSpec(entry));
  }

  /** Restarts a server with the caller's environment. Throws, and keeps the old instance, if `entry` cannot run. */
  restartServer(entry: Entry, { env, pipes }: Caller): void {
    const spec = this.#createSpec(entry, { ...this.owner, env, pipes });
    this.#ownerOverrides.set(entry.name, spec.owner);
    this.startErrors.delete(entry.name);
    this.#options.log.write("info", entry.name, "restarting on request");
    this.#replaceInstance(spec, STOP_TIMEOUT_MS);
    this.#reportWarnings();
  }

  restartIfOutdated(instance: Instance): void {
    if (instance.isStopped || !instance.isOutdated()) return;
    this.#options.log.write("info", instance.name, "restarting: its code changed");
    this.#options.pool.recordStateLoss(instance, "its code or its working directory was changed");
    this.#replaceInstance(instance);
  }

  /** Resolves when each start in progress has connected or failed. */
  async waitForStarts(names = [...this.instances.keys()]): Promise<void> {
    const instances = names.flatMap((name) => this.instances.get(name) ?? []);
    await Promise.all(instances.map((instance) => this.getSupervisor(instance)?.waitForStart()));
  }

  /** Returns each server's visible tools as last listed. A server that is down keeps its tool names. */
  getVisibleTools(): Map<string, Set<string>> {
    const toolsByServer = new Map<string, Set<string>>();
    for (const [name, entry] of this.entries) {
      const tools = this.instances.get(name)?.lastTools ?? new Set<string>();
      toolsByServer.set(name, new Set(listVisibleTools(entry, tools)));
    }
    return toolsByServer;
  }

  #createSpec(entry: Entry, owner = this.#ownerOverrides.get(entry.name) ?? this.owner): InstanceSpec {
    return createInstanceSpec(entry, owner, false);
  }

  #applyWholeConfig(): { config: Config; changes: ReloadResult } {
    const config = this.getConfig(this.owner);
    // If a file later appears half-written, its last good state is "absent".
    for (const path of config.snapshot.paths.filter(isAbsent)) this.#lastGoodEntries.files.set(path, []);
    return { config, changes: this.#applyConfig(config, new Map(config.entries)) };
  }

  /** Makes the running instances match `entries`. */
  #applyConfig(config: Config, entries: Map<string, Entry>): ReloadResult {
    const { pool, log } = this.#options;
    const isNewConfig = config !== this.#appliedConfig;
    const changes: ReloadResult = { started: [], stopped: [], restarted: [] };
    if (this.#isDemoRequested) entries.getOrInsert(DEMO_ENTRY.name, DEMO_ENTRY);
    this.entries = entries;
    this.#appliedConfig = config;
    for (const name of this.#ownerOverrides.keys()) {
      if (!entries.has(name)) this.#ownerOverrides.delete(name);
    }
    const specs = this.#createSpecs();

    for (const [name, instance] of this.instances) {
      if (specs.has(name)) continue;
      log.write("info", name, "stopped");
      this.instances.delete(name);
      pool.recordStateLoss(instance, "its entry was changed");
      pool.removeInstance(instance);
      changes.stopped.push(name);
    }
    for (const [name, spec] of specs) {
      const instance = this.instances.get(name);
      if (!instance) {
        this.#replaceInstance(spec);
        changes.started.push(name);
      } else if (instance.isStopped || getRestartKey(instance) === getRestartKey(spec)) {
        instance.entry = spec.entry;
      } else {
        log.write("info", name, "restarting: its settings changed");
        pool.recordStateLoss(instance, "its entry was changed", computeDigest(spec.key.text));
        this.#replaceInstance(spec);
        changes.restarted.push(name);
      }
    }
    if (isNewConfig || changes.stopped.length > 0) pool.notifyChange();
    this.#reportWarnings();
    return changes;
  }

  /** Returns the spec of each entry that can run, and puts the errors of the others in `startErrors`. */
  #createSpecs(): Map<string, InstanceSpec> {
    const specs = new Map<string, InstanceSpec>();
    const previousErrors = this.startErrors;
    this.startErrors = new Map();
    for (const [name, entry] of this.entries) {
      try {
        specs.set(name, this.#createSpec(entry));
      } catch (cause) {
        const error = toAppError(cause);
        this.startErrors.set(name, error);
        const isNew = error.message !== previousErrors.get(name)?.message;
        if (entry.enabled && isNew) this.#options.log.write("error", name, error.message, error.hint);
      }
    }
    return specs;
  }

  /** Starts an instance of `spec`, in place of the one with the same name if there is one. */
  #replaceInstance(spec: InstanceSpec, drainTimeoutMs?: number): void {
    if (this.#watchers.disposed) return;
    const { pool, log } = this.#options;
    const predecessor = this.instances.get(spec.entry.name);
    const instance = pool.addInstance(spec, predecessor, drainTimeoutMs);
    const supervisor = new Supervisor(instance, {
      log,
      getTimeouts: () => resolveTimeouts(instance.entry, this.getConfig(this.owner).settings, instance.owner.env),
      predecessorStopped: predecessor && pool.stopInstance(predecessor),
    });
    this.instances.set(instance.name, instance);
    this.#supervisors.set(instance, supervisor);
  }

  /** Replaces the config warnings in the health registry, which logs the new ones. */
  #reportWarnings(): void {
    const { health } = this.#options;
    const config = this.#appliedConfig;
    const fileErrors = [config?.serverFileError, config?.settings.error].filter((error) => error !== undefined);
    const warnings = new Set([
      ...fileErrors.map(({ message, hint }) => `${message}. ${hint}`),
      ...(config?.warnings ?? []),
      ...[...this.entries.values()].flatMap(getEntryWarnings),
      ...[...this.instances.values()].flatMap(({ resolved }) => resolved.warnings),
    ]);
    for (const message of this.#reportedWarnings.difference(warnings)) health.clearIssue(`config: ${message}`);
    for (const message of warnings) {
      health.reportIssue(`config: ${message}`, { severity: "warning", source: "config", message });
    }
    this.#reportedWarnings = warnings;
  }
}
