export interface BoundedQueueOptions<Item> {
  /** Delivers a batch. The next batch is delivered when the returned promise settles; a rejection is ignored. */
  write(items: Item[]): unknown;
  /** The total size of queued items at which further items are dropped. */
  maxSize: number;
  /** The size of one item. The default is 1, which makes `maxSize` an item count. */
  getSize?(item: Item): number;
  /** Queued once in place of each run of dropped items. */
  overflowMarker?: Item;
}

/** Delivers items in order to a reader that may be slow, and drops items instead of growing without bound. */
export class BoundedQueue<Item> {
  readonly #options: BoundedQueueOptions<Item>;
  readonly #items: Item[] = [];
  #queuedSize = 0;
  #hasOverflowed = false;
  #writing?: Promise<void>;

  constructor(options: BoundedQueueOptions<Item>) {
    this.#options = options;
  }

  push(item: Item): void {
    const { maxSize, getSize, overflowMarker } = this.#options;
    if (this.#queuedSize >= maxSize) {
      if (!this.#hasOverflowed && overflowMarker !== undefined) this.#items.push(overflowMarker);
      this.#hasOverflowed = true;
      return;
    }
    this.#items.push(item);
    this.#queuedSize += getSize?.(item) ?? 1;
    this.#writing ??= this.#writeBatches();
  }

  /** Resolves when every queued item has been written. */
  async flush(): Promise<void> {
    await this.#writing;
  }

  async #writeBatches(): Promise<void> {
    while (this.#items.length > 0) {
      this.#queuedSize = 0;
      this.#hasOverflowed = false;
      await Promise.try(this.#options.write, this.#items.splice(0)).catch(() => {});
    }
    this.#writing = undefined;
  }
}
