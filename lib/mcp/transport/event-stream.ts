// A parser for server-sent events, as the HTML standard defines them. It works on bytes, because a parser that works on
// strings copies a large result several times.
import { LineSplitter } from "../../util/io/lines.ts";

/** The state of an event stream that outlives one HTTP response, and is needed to resume it. */
export interface StreamPosition {
  lastEventId?: string;
  retryMs?: number;
}

export type EventHandler = (data: Buffer, eventType: string) => void;

const [LINE_FEED, CARRIAGE_RETURN, SPACE, COLON, OPEN_BRACE] = [0x0a, 0x0d, 0x20, 0x3a, 0x7b];
const BYTE_ORDER_MARK = Buffer.from("\uFEFF");
const DATA_SEPARATOR = Buffer.from("\n");
const DEFAULT_EVENT_TYPE = "message";
const MAX_FIELD_NAME_BYTES = "retry".length;
const MAX_RETRY_MS = 3_600_000;

/** Returns the index of the next `byte` in `chunk`, or the length of `chunk` if there is none. */
function findByte(chunk: Buffer, byte: number, start: number): number {
  const index = chunk.indexOf(byte, start);
  return index < 0 ? chunk.length : index;
}

/** Parses the body of one response. It calls `onEvent` for each event that has data, and keeps `position` current. */
export class EventStreamParser {
  readonly #onEvent: EventHandler;
  readonly #position: StreamPosition;
  readonly #line = new LineSplitter();
  readonly #data = new LineSplitter();
  #hasData = false;
  #eventType = "";
  #eventId?: string;
  #isFirstLine = true;
  /** Whether the last byte was a CR, in which case an LF that follows belongs to the same line ending. */
  #isAfterCarriageReturn = false;

  constructor(onEvent: EventHandler, position: StreamPosition = {}) {
    this.#onEvent = onEvent;
    this.#position = position;
    this.#eventId = position.lastEventId;
  }

  /** The size of the incomplete event. */
  get pendingBytes(): number {
    return this.#line.pendingBytes + this.#data.pendingBytes;
  }

  push(chunk: Buffer): void {
    // Each index is reused until it has been passed, which keeps the search linear for any line ending.
    let lineFeedIndex = -1;
    let carriageReturnIndex = -1;
    for (let start = 0; start < chunk.length;) {
      if (this.#isAfterCarriageReturn && chunk[start] === LINE_FEED) start++;
      if (lineFeedIndex < start) lineFeedIndex = findByte(chunk, LINE_FEED, start);
      if (carriageReturnIndex < start) carriageReturnIndex = findByte(chunk, CARRIAGE_RETURN, start);
      const end = Math.min(lineFeedIndex, carriageReturnIndex);
      this.#isAfterCarriageReturn = chunk[end] === CARRIAGE_RETURN;
      this.#line.add(chunk.subarray(start, end));
      if (end < chunk.length) this.#processLine(this.#line.flush());
      start = end + 1;
    }
  }

  /**
   * Dispatches a final event that lacks its blank line, which some servers omit. If the stream can be resumed, the
   * event may have been truncated, so it is discarded and will be sent again.
   */
  end(): void {
    if (this.#position.lastEventId) return;
    if (this.#line.pendingBytes > 0) this.#processLine(this.#line.flush());
    this.#eventId = undefined;
    this.#dispatchEvent();
  }

  #processLine(rawLine: Buffer): void {
    const hasByteOrderMark = this.#isFirstLine && BYTE_ORDER_MARK.equals(rawLine.subarray(0, BYTE_ORDER_MARK.length));
    const line = hasByteOrderMark ? rawLine.subarray(BYTE_ORDER_MARK.length) : rawLine;
    this.#isFirstLine = false;
    if (line.length === 0) this.#dispatchEvent();
    // Not in the standard: some servers send plain JSON with this content type.
    else if (line[0] === OPEN_BRACE) this.#onEvent(line, DEFAULT_EVENT_TYPE);
    else this.#processField(line);
  }

  /** A comment has an empty field name, and is ignored like any unknown field. */
  #processField(line: Buffer): void {
    const nameEnd = findByte(line, COLON, 0);
    if (nameEnd > MAX_FIELD_NAME_BYTES) return;
    const value = line.subarray(line[nameEnd + 1] === SPACE ? nameEnd + 2 : nameEnd + 1);
    switch (line.toString("latin1", 0, nameEnd)) {
      case "data":
        if (this.#hasData) this.#data.add(DATA_SEPARATOR);
        this.#data.add(value);
        this.#hasData = true;
        break;
      case "event":
        this.#eventType = value.toString();
        break;
      case "id":
        if (!value.includes(0)) this.#eventId = value.toString();
        break;
      case "retry":
        if (/^\d+$/.test(value.toString())) this.#position.retryMs = Math.min(Number(value.toString()), MAX_RETRY_MS);
    }
  }

  #dispatchEvent(): void {
    const data = this.#data.flush();
    const eventType = this.#eventType || DEFAULT_EVENT_TYPE;
    this.#hasData = false;
    this.#eventType = "";
    this.#position.lastEventId = this.#eventId;
    if (data.length > 0) this.#onEvent(data, eventType);
  }
}
