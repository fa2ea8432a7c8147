import type { InstanceRecord } from "../protocol/status.ts";
import type { ProcessRecordWriter } from "../registry/process-records.ts";
import { recordStateLoss } from "../registry/state-loss.ts";
import { waitWithTimeout } from "../util/async/abort.ts";
import { createBatchQueue } from "../util/async/tick.ts";
import type { EventLog } from "../util/event-log.ts";
import { MAX_TIMER_MS } from "../util/text/duration.ts";
import { Instance, type InstanceClient, type InstanceOptions } from "./instance.ts";
import { getSessionName, type InstanceKey, type InstanceSpec, isPinned } from "./instance-spec.ts";
import { syncCachedLists } from "./list-sync.ts";

/** Timeout for the calls in flight on an instance that is stopped on request. */
export const STOP_TIMEOUT_MS = 5000;
/** Timeout after which a new instance starts although its predecessor still has calls in flight. */
const PREDECESSOR_DRAIN_TIMEOUT_MS = 2000;
const MAX_IDLE_INSTANCES_PER_ENTRY = 4;
const MAX_IDLE_INSTANCES = 32;

interface PoolOptions extends Pick<InstanceOptions, "createNotificationSink"> {
  record: ProcessRecordWriter;
  log: EventLog;
  /**
   * `in-process` instances end with their command, so they are not published and their loss is not reported.
   * `supervised` instances never expire.
   */
  kind: "in-process" | "on-demand" | "supervised";
}

/** Returns the idle instances over the limits: the oldest of each entry, and then the oldest of all. */
export function selectEvictions<Idle extends { entryId: string; idleSince: number }>(instances: Idle[]): Idle[] {
  const countsByEntry = new Map<string, number>();
  const evictions: Idle[] = [];
  let retainedCount = 0;
  for (const instance of instances.toSorted((a, b) => b.idleSince - a.idleSince)) {
    const entryCount = (countsByEntry.get(instance.entryId) ?? 0) + 1;
    countsByEntry.set(instance.entryId, entryCount);
    if (entryCount > MAX_IDLE_INSTANCES_PER_ENTRY || retainedCount >= MAX_IDLE_INSTANCES) evictions.push(instance);
    else retainedCount++;
  }
  return evictions;
}

/** Waits for `predecessor` to release its ports and locks, but not behind its slow calls. */
async function waitForPredecessor(predecessor: Instance, stopped: Promise<void>): Promise<void> {
  await waitWithTimeout(PREDECESSOR_DRAIN_TIMEOUT_MS, stopped);
  if (predecessor.activeRequestCount === 0) await stopped;
}

/** The instances that one process runs. */
export class InstancePool {
  /** Includes instances that were stopped by name, which keep their log. */
  readonly instances = new Set<Instance>();
  /** Called when a server's state or lists change, with the instance if the change concerns just one. */
  readonly changeListeners = new Set<(instance?: Instance) => void>();
  readonly record: ProcessRecordWriter;
  /** Whether the instances outlive the command that started them. */
  readonly isPersistent: boolean;
  readonly #options: PoolOptions;
  readonly #stopping = new Map<Instance, Promise<void>>();
  readonly #queueRecordWrite = createBatchQueue<null>(() => this.record.save({ instances: this.#listOwnRecords() }));

  constructor(options: PoolOptions) {
    this.record = options.record;
    this.isPersistent = options.kind !== "in-process";
    this.#options = options;
  }

  get isEmpty(): boolean {
    return this.instances.size === 0 && this.#stopping.size === 0;
  }

  /** Several instances have the same key only if their `${cmd:…}` outputs differ. */
  findByKey({ text }: InstanceKey): Instance[] {
    return [...this.instances].filter(({ key }) => key.text === text);
  }

  /** Adds an instance, which connects when it is first used. `predecessor` gets `drainTimeoutMs` to finish its calls. */
  addInstance(spec: InstanceSpec, predecessor?: Instance, drainTimeoutMs?: number): Instance {
    if (predecessor) this.removeInstance(predecessor, drainTimeoutMs);
    const stopsOfEntry = [...this.#stopping]
      .filter(([stopping]) => stopping.name === spec.entry.name)
      .map(([stopping, stopped]) => waitForPredecessor(stopping, stopped));
    const instance = new Instance(spec, {
      home: this.record.home,
      children: this.record,
      predecessor,
      predecessorsStopped: Promise.all(stopsOfEntry),
      createNotificationSink: this.#options.createNotificationSink,
      onChange: (changed) => this.notifyChange(changed),
    });
    this.#options.log.warnIfTrusted(spec.entry);
    this.instances.add(instance);
    if (this.isPersistent) this.#queueRecordWrite(null);
    return instance;
  }

  /** Stops `instance` when its calls have ended, or after `drainTimeoutMs`. It stays in the pool. */
  stopInstance(instance: Instance, drainTimeoutMs = MAX_TIMER_MS): Promise<void> {
    return this.#stopping.getOrInsertComputed(instance, () =>
      instance.drainAndStop(drainTimeoutMs).finally(() => {
        instance.lastCalledSession = undefined;
        this.#stopping.delete(instance);
        this.notifyChange(instance);
      }),
    );
  }

  removeInstance(instance: Instance, drainTimeoutMs?: number): Promise<void> {
    this.instances.delete(instance);
    return this.stopInstance(instance, drainTimeoutMs);
  }

  /** Records `reason` under `successorKeyId`. The next call to an instance with that key gets a state-loss warning. */
  recordStateLoss(instance: Instance, reason: string, successorKeyId = instance.keyId): void {
    if (instance.lastCalledSession && this.isPersistent) recordStateLoss(this.record.home, successorKeyId, reason);
  }

  releaseClient(client: InstanceClient): void {
    for (const instance of this.instances) {
      if (instance.clients.delete(client)) instance.idleSince = Date.now();
    }
    this.removeIdleInstances();
  }

  /** Removes the instances that are past their idle timeout or over the limits. `evictAll` lowers the limits to zero. */
  removeIdleInstances(evictAll = false): void {
    if (this.#options.kind === "supervised") return;
    const evictable: Instance[] = [];
    for (const instance of this.instances) {
      if (instance.clients.size > 0) continue;
      const hasState = instance.session || instance.lastCalledSession || instance.log.lines.length > 0;
      if (hasState && Date.now() - instance.idleSince < instance.idleTimeoutMs) {
        if (!isPinned(instance)) evictable.push(instance);
        continue;
      }
      if (getSessionName(instance) !== undefined)
        this.recordStateLoss(instance, "its session reached the idle timeout");
      this.removeInstance(instance);
    }
    for (const instance of evictAll ? evictable : selectEvictions(evictable)) {
      this.recordStateLoss(instance, "it was evicted at the instance limit");
      this.removeInstance(instance);
    }
  }

  /** Updates the list cache and the process record, and calls `changeListeners`. */
  notifyChange(instance?: Instance): void {
    if (instance) syncCachedLists(instance);
    if (this.isPersistent) this.#queueRecordWrite(null);
    for (const listener of this.changeListeners) listener(instance);
  }

  /** Returns the connected instances of this process and of every other process in the home. */
  listConnectedInstances(): InstanceRecord[] {
    const otherRecords = [...this.record.readOtherRecords().values()].flatMap(({ instances = [] }) => instances);
    return [...this.#listOwnRecords(), ...otherRecords].filter(({ connected }) => connected);
  }

  /** Stops every instance, without waiting for its calls. */
  async close(): Promise<void> {
    const instances = [...this.instances, ...this.#stopping.keys()];
    for (const instance of instances) {
      if (instance.clients.size > 0) this.recordStateLoss(instance, "it was stopped");
    }
    await Promise.all(instances.map((instance) => instance.stop()));
  }

  #listOwnRecords(): InstanceRecord[] {
    return this.isPersistent ? [...this.instances].map((instance) => instance.toRecord()) : [];
  }
}
