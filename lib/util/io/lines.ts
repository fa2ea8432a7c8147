import { reportGarbage } from "../process/memory.ts";

export const MAX_PROTOCOL_MESSAGE_BYTES = 256 * 1024 * 1024;

const NEWLINE = 0x0a;
/** Untouched pages cost no memory, so growing the buffer in few large steps keeps the peak near the data's size. */
const GROWTH_FACTOR = 16;
const MAX_CAPACITY_BYTES = MAX_PROTOCOL_MESSAGE_BYTES + MAX_PROTOCOL_MESSAGE_BYTES / GROWTH_FACTOR;
/** From this frame size on, each copied chunk is reported as garbage. */
const LARGE_FRAME_BYTES = 4 * 1024 * 1024;
const EMPTY_BUFFER = Buffer.alloc(0);

/** Splits a byte stream into frames, which are lines or blocks of `expectedBytes`, in linear time. */
export class LineSplitter {
  /** The size of the incomplete frame. */
  pendingBytes = 0;
  /** The size of the next frame, if it is not a line. It may be set between the frames of one chunk. */
  expectedBytes?: number;
  #buffer: Buffer = EMPTY_BUFFER;

  /** Yields the frames that `chunk` completes. A line excludes its newline. */
  *push(chunk: Buffer): Generator<Buffer> {
    for (let start = 0; start < chunk.length;) {
      const { expectedBytes, pendingBytes } = this;
      const end = expectedBytes === undefined ? chunk.indexOf(NEWLINE, start) : start + expectedBytes - pendingBytes;
      if (end < 0 || end > chunk.length) return this.add(chunk.subarray(start));
      this.add(chunk.subarray(start, end));
      start = expectedBytes === undefined ? end + 1 : end;
      this.expectedBytes = undefined;
      yield this.flush();
    }
  }

  /** Appends `bytes` to the incomplete frame, without searching them for a newline. */
  add(bytes: Buffer): void {
    const totalBytes = this.pendingBytes + bytes.length;
    if (this.pendingBytes === 0) this.#buffer = bytes;
    else {
      if (totalBytes > this.#buffer.length) this.#growBuffer(totalBytes);
      this.#buffer.set(bytes, this.pendingBytes);
      if (totalBytes > LARGE_FRAME_BYTES) reportGarbage(bytes.length);
    }
    this.pendingBytes = totalBytes;
  }

  /** Removes and returns the incomplete frame. */
  flush(): Buffer {
    const frame = this.pendingBytes < this.#buffer.length ? this.#buffer.subarray(0, this.pendingBytes) : this.#buffer;
    this.#buffer = EMPTY_BUFFER;
    this.pendingBytes = 0;
    return frame;
  }

  #growBuffer(requiredBytes: number): void {
    const preferredBytes = Math.min(this.expectedBytes ?? requiredBytes * GROWTH_FACTOR, MAX_CAPACITY_BYTES);
    const buffer = Buffer.allocUnsafe(Math.max(requiredBytes, preferredBytes));
    buffer.set(this.#buffer.subarray(0, this.pendingBytes));
    this.#buffer = buffer;
  }
}

export interface BoundedLine {
  /** The line without its newline, or its first `maxLineBytes` bytes if `isTruncated`. */
  bytes: Buffer;
  isTruncated: boolean;
}

/**
 * Yields the lines of each chunk of `input`, and a final line that lacks its newline. A line over `maxLineBytes` is
 * yielded, truncated, as soon as it passes the limit, and its remainder is discarded. Each iterable is lazy and must be
 * consumed before the next, which lets a caller that passes `splitter` set its `expectedBytes` between lines.
 */
export async function* readBoundedLines(
  input: AsyncIterable<Buffer>,
  maxLineBytes: number,
  splitter: LineSplitter = new LineSplitter(),
): AsyncGenerator<Iterable<BoundedLine>> {
  let isDiscarding = false;

  function createLine(bytes: Buffer): BoundedLine {
    const isTruncated = bytes.length > maxLineBytes;
    return { bytes: isTruncated ? bytes.subarray(0, maxLineBytes) : bytes, isTruncated };
  }

  function* splitChunk(chunk: Buffer): Generator<BoundedLine> {
    for (const bytes of splitter.push(chunk)) {
      if (!isDiscarding) yield createLine(bytes);
      isDiscarding = false;
    }
    if (!isDiscarding && splitter.pendingBytes > maxLineBytes) {
      isDiscarding = true;
      yield createLine(splitter.flush());
    }
    if (isDiscarding) splitter.flush();
  }

  for await (const chunk of input) yield splitChunk(chunk);
  if (splitter.pendingBytes > 0) yield [createLine(splitter.flush())];
}

/** Reads all of `input`, such as a response body. Stops reading and returns undefined once it exceeds `maxBytes`. */
export async function readBoundedBytes(
  input: AsyncIterable<Uint8Array> | null,
  maxBytes: number,
): Promise<Buffer | undefined> {
  const collector = new LineSplitter();
  for await (const chunk of input ?? []) {
    if (collector.pendingBytes + chunk.length > maxBytes) return undefined;
    collector.add(Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length));
  }
  return collector.flush();
}
