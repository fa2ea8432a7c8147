import { type Config, listEnabledServerNames } from "../config/config.ts";
import type { Entry } from "../config/file/entry.ts";
import { resolveTimeouts } from "../config/file/settings.ts";
import { getStartError } from "../config/resolve/resolve-server.ts";
import { hasPerCallCommands } from "../config/resolve/secret-commands.ts";
import { DEMO_ENTRY, findEntry, type Target } from "../config/resolve/target.ts";
import type { StatusRequest } from "../protocol/api.ts";
import { Declined } from "../protocol/backend.ts";
import type { InstanceRecord, StatusReport } from "../protocol/status.ts";
import { waitWithTimeout } from "../util/async/abort.ts";
import type { Caller } from "../util/process/caller.ts";
import { computeDigest } from "../util/text/digest.ts";
import {
  COMMAND_ONCE_HINT,
  COMMAND_OUTPUT_DIFFERENCE,
  getCommandOutputs,
  hasCommandOutputs,
} from "./command-outputs.ts";
import { createStoppedError, type Instance } from "./instance.ts";
import { createInstanceSpec, describeKeyDifference, serializeEntry } from "./instance-spec.ts";
import type { InstancePool } from "./pool.ts";
import type { InstanceReconciler } from "./reconciler.ts";
import { createResolution, type InstanceResolver, type Resolution, type ResolveOptions } from "./resolver.ts";
import { getServerStatus } from "./status.ts";

/** Timeout for the pings to remote servers in a `status` without `--check`. */
const STATUS_PROBE_TIMEOUT_MS = 1000;
const SHARED_FLAG_HINT = "Pass --shared to use serve's instance.";

/** One of `serve`'s entries that a caller may use. */
interface EntryMatch {
  /** The caller's own entry and config. */
  entry: Entry;
  config: Config;
  serveEntry: Entry;
  /** Whether the match holds regardless of the caller's instance key and `${cmd:…}` outputs. */
  isUnconditional: boolean;
}

function formatDifference(name: string, difference: string): string {
  return `serve runs "${name}" too, but differs from this caller in: ${difference}`;
}

/** Gives `serve`'s instances to the callers that would have started the same ones, or have asked to share them. */
export class SupervisedResolver implements InstanceResolver {
  readonly #reconciler: InstanceReconciler;
  readonly #pool: InstancePool;

  constructor(reconciler: InstanceReconciler, pool: InstancePool) {
    this.#reconciler = reconciler;
    this.#pool = pool;
  }

  async resolveInstance(target: Target, options: ResolveOptions): Promise<Resolution | Declined> {
    const reconciler = this.#reconciler;
    let match = this.#matchEntry(target, options);
    if (match instanceof Declined && typeof target === "string" && this.#isStartingStdioServer(target)) {
      // Only its handshake shows whether the server consumes its messages, in which case every caller shares it.
      await reconciler.waitForStarts([target]);
      match = this.#matchEntry(target, options);
    }
    if (match instanceof Declined) return match;
    if (this.#dependsOnCommandOutputs(match)) {
      const declined = await this.#compareCommandOutputs(match, options);
      if (declined) return declined;
    }

    const { entry, config, serveEntry } = match;
    if (options.intent === "start") reconciler.startServer(serveEntry);
    if (options.intent === "restart") reconciler.restartServer(serveEntry, options.caller);
    if (options.intent === "use") {
      const current = this.#getInstance(serveEntry);
      if (current.isStopped) throw createStoppedError(current.name);
      reconciler.restartIfOutdated(current);
    }
    const resolution = createResolution(this.#getInstance(serveEntry), entry, config);
    if (match.isUnconditional) resolution.serveEntry = serveEntry;
    if (options.intent !== "inspect") resolution.instance.addClient(options.client);
    return resolution;
  }

  async ensureStarted({ instance }: Resolution): Promise<void> {
    await this.#reconciler.getSupervisor(instance)?.startNow();
  }

  getConfig(caller: Caller): Config {
    return this.#reconciler.getConfig(caller);
  }

  listServerNames(options: ResolveOptions): string[] {
    const reconciler = this.#reconciler;
    reconciler.reloadIfChanged();
    if (options.resolveMode === "any" && this.#usesServeConfig(options)) return listEnabledServerNames(reconciler);
    return listEnabledServerNames(this.getConfig(options.shared ? reconciler.owner : options.caller));
  }

  listOwnInstances(): Declined {
    return new Declined("serve runs nothing on demand");
  }

  async getStatus({ target, probe }: StatusRequest, options: ResolveOptions): Promise<StatusReport | Declined> {
    const reconciler = this.#reconciler;
    reconciler.reloadIfChanged();
    const entries = this.#selectStatusEntries(target, options);
    if (entries instanceof Declined) return entries;
    const listInstances = (): Instance[] => entries.flatMap(({ name }) => reconciler.instances.get(name) ?? []);
    const refreshed = Promise.all(listInstances().map((instance) => this.#refreshState(instance, probe)));
    await (probe ? refreshed : waitWithTimeout(STATUS_PROBE_TIMEOUT_MS, refreshed));

    const instances = this.#pool.listConnectedInstances();
    const isUnshared = await Promise.all(entries.map(({ name }) => this.#isUnshared(name, options, instances)));
    const callerServerNames = target === undefined ? [...this.getConfig(options.caller).entries.keys()] : [];
    return {
      servers: entries.map((entry) =>
        getServerStatus(entry, reconciler.instances.get(entry.name), reconciler.startErrors.get(entry.name)),
      ),
      instances,
      warnings: [],
      problems: listInstances().flatMap(({ name, session }) =>
        (session?.subscriptions.errors ?? []).map((error) => `server "${name}" ${error}`),
      ),
      unshared: entries.filter((_, index) => isUnshared[index]).map(({ name }) => name),
      missing: callerServerNames.filter((name) => !reconciler.entries.has(name)),
    };
  }

  /** Whether the caller passed `--shared`, or has no `--mcp-config` other than `serve`'s. */
  #usesServeConfig({ caller, shared }: ResolveOptions): boolean {
    return shared === true || !caller.configFile || caller.configFile === this.#reconciler.owner.configFile;
  }

  #isStartingStdioServer(name: string): boolean {
    const instance = this.#reconciler.instances.get(name);
    return instance?.state === "starting" && instance.resolved.transport === "stdio";
  }

  #getInstance({ name }: Entry): Instance {
    const instance = this.#reconciler.instances.get(name);
    if (!instance) throw this.#reconciler.startErrors.get(name) ?? createStoppedError(name);
    return instance;
  }

  /** Matches the caller's entry for `target` with `serve`'s, by everything except `${cmd:…}` outputs. */
  #matchEntry(target: Target, options: ResolveOptions): EntryMatch | Declined {
    const { caller, shared = false } = options;
    const reconciler = this.#reconciler;
    const serveConfig = reconciler.reloadIfChanged();
    const config = this.getConfig(caller);
    const acceptsAny = options.resolveMode === "any" && caller.session === undefined && this.#usesServeConfig(options);
    // The caller's own entry takes precedence, also under --shared, so that its filters and its need for trust apply.
    const isUnknownToCaller = typeof target === "string" && !config.serverFileError && !config.entries.has(target);
    const fallbackEntry = isUnknownToCaller ? serveConfig.entries.get(target) : undefined;
    const usesFallback = fallbackEntry && (shared || acceptsAny || fallbackEntry.shared);
    const entry = usesFallback ? fallbackEntry : findEntry(target, config, caller);
    const startError = getStartError(entry);
    if (startError) throw startError;
    if (entry === DEMO_ENTRY) reconciler.includeDemo();

    const { name } = entry;
    const serveEntry = reconciler.entries.get(name);
    if (!serveEntry || entry.source === "command line") return new Declined(`serve does not run "${name}"`);
    if (serveEntry.spec.envFile) reconciler.reloadIfChanged(true);
    const instance = reconciler.instances.get(name);
    const isSameEntry = entry === serveEntry || serializeEntry(entry) === serializeEntry(serveEntry);
    const isSharedEntry = isSameEntry && (acceptsAny || entry.shared || instance?.consumesMessages === true);
    if (shared || isSharedEntry) return { entry, config, serveEntry, isUnconditional: true };
    if (!instance) return new Declined(`serve cannot run "${name}"`);
    const { key } = createInstanceSpec(entry, caller, false);
    if (key.text === instance.key.text) return { entry, config, serveEntry, isUnconditional: false };
    // A caller that names a session expects instances of its own, so it gets no hint.
    const hint = caller.session === undefined ? SHARED_FLAG_HINT : "";
    return new Declined(formatDifference(name, describeKeyDifference(key, instance.key)), hint);
  }

  #dependsOnCommandOutputs({ serveEntry, isUnconditional }: EntryMatch): boolean {
    if (isUnconditional) return false;
    // A stopped instance runs the commands again when it is started.
    const { isStopped, resolved } = this.#getInstance(serveEntry);
    return !isStopped && hasPerCallCommands(resolved);
  }

  /** Runs the caller's `${cmd:…}` commands, and declines if their outputs differ from those of `serve`'s instance. */
  async #compareCommandOutputs(match: EntryMatch, options: ResolveOptions): Promise<Declined | undefined> {
    const { entry, config, serveEntry } = match;
    const { caller, commandOutputs, timeoutMs } = options;
    if (!getCommandOutputs(this.#getInstance(serveEntry).resolved)) await this.#reconciler.waitForStarts([entry.name]);
    const spec = createInstanceSpec(entry, caller, false);
    const startTimeout = resolveTimeouts(entry, config.settings, caller.env).start;
    const values = await commandOutputs.getOutputs(spec, { startTimeout, timeoutMs });
    // The instance may have been replaced, or may have started consuming messages, while the commands ran.
    const instance = this.#getInstance(serveEntry);
    if (instance.consumesMessages) return undefined;
    // An instance without outputs runs the commands when it next connects, in an environment equal to the caller's.
    const hasSameOutputs = !getCommandOutputs(instance.resolved) || hasCommandOutputs(instance.resolved, values);
    if (hasSameOutputs && instance.key.text === spec.key.text) {
      commandOutputs.bindInstance(spec, instance);
      return undefined;
    }
    const hint = `${SHARED_FLAG_HINT} ${COMMAND_ONCE_HINT}`;
    const outputs = { keyId: computeDigest(spec.key.text), values };
    return new Declined(formatDifference(entry.name, COMMAND_OUTPUT_DIFFERENCE), hint, outputs);
  }

  #selectStatusEntries(target: Target | undefined, options: ResolveOptions): Entry[] | Declined {
    const { entries, owner } = this.#reconciler;
    if (!this.#usesServeConfig(options)) return new Declined("serve has another config");
    if (target === undefined) return [...entries.values()];
    const isKnownToCaller = typeof target !== "string" || this.getConfig(options.caller).entries.has(target);
    const viewer = isKnownToCaller ? options.caller : owner;
    const entry = findEntry(target, this.getConfig(viewer), viewer);
    const serveEntry = entry === DEMO_ENTRY ? entry : entries.get(entry.name);
    if (serveEntry && (options.shared || serializeEntry(serveEntry) === serializeEntry(entry))) return [serveEntry];
    return new Declined(`serve does not run "${entry.name}"`);
  }

  async #refreshState(instance: Instance, alwaysPing = false): Promise<void> {
    // The user may have logged in since the last attempt.
    if (instance.state === "needs-login") await this.#reconciler.getSupervisor(instance)?.startNow();
    else if (alwaysPing || !instance.session?.connection.transport.isMonitored) await instance.probe();
  }

  /** Whether a call from this caller would reach an instance other than `serve`'s. */
  async #isUnshared(name: string, options: ResolveOptions, connectedInstances: InstanceRecord[]): Promise<boolean> {
    const instance = this.#reconciler.instances.get(name);
    if (!instance || !this.getConfig(options.caller).entries.has(name)) return false;
    try {
      const match = this.#matchEntry(name, { ...options, resolveMode: undefined });
      if (match instanceof Declined) return true;
      // `status` runs a secret command only if the result could select another instance that exists.
      const hasOtherAccount = connectedInstances.some(
        ({ id, keyId }) => keyId === instance.keyId && id !== instance.id,
      );
      if (!hasOtherAccount || !this.#dependsOnCommandOutputs(match)) return false;
      return (await this.#compareCommandOutputs(match, options)) !== undefined;
    } catch {
      return true;
    }
  }
}
