// A tick is the work between two polls for I/O, such as all requests that arrived in one chunk. They all arrived before
// the tick began, so they can share one file-system check, and their output can share one write.

let pendingTasks: (() => void)[] = [];

/** Runs `task` at the end of the current tick, before more input is read. */
export function deferToEndOfTick(task: () => void): void {
  if (pendingTasks.push(task) > 1) return;
  // A `nextTick` callback that a microtask schedules runs after the microtask queue is empty.
  queueMicrotask(() =>
    process.nextTick(() => {
      const dueTasks = pendingTasks;
      pendingTasks = [];
      for (const dueTask of dueTasks) dueTask();
    }),
  );
}

/** Caches values until the end of the current tick. */
export class TickCache<Key, Value> {
  readonly #values = new Map<Key, Value>();

  get(key: Key, computeValue: () => Value): Value {
    const cachedValue = this.#values.get(key);
    if (cachedValue !== undefined) return cachedValue;
    const value = computeValue();
    if (this.#values.size === 0) deferToEndOfTick(() => this.#values.clear());
    this.#values.set(key, value);
    return value;
  }
}

/** Returns a function that queues an item. `flush` receives all queued items at the end of the tick. */
export function createBatchQueue<Item>(flush: (items: Item[]) => void): (item: Item) => void {
  const items: Item[] = [];
  return (item) => {
    if (items.push(item) === 1) deferToEndOfTick(() => flush(items.splice(0)));
  };
}
