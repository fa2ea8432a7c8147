import { closeSync, existsSync, fstatSync, openSync, readdirSync, readSync } from "node:fs";
import { getErrno } from "../util/errors.ts";
import { type ChannelMessage, type LogRecord, matchesChannel, parseLogRecord } from "./message.ts";

export interface MessageFilter {
  /** A channel, or a pattern such as `alerts/*`. */
  channel?: string;
  server?: string;
}

export interface MessageQuery extends MessageFilter {
  /** Only messages with a higher seq. */
  since?: number;
  /** Only the newest `limit` messages. */
  limit?: number;
  /** A further filter, which applies before `limit`. */
  isIncluded?(message: ChannelMessage): boolean;
}

export interface MessagePage {
  /** Oldest first. */
  messages: ChannelMessage[];
  /** The seq of the newest message in the log, whether or not it passed the filter. */
  lastSeq: number;
  /** The number of messages after `since` that are no longer in the log. */
  missed: number;
}

interface OpenSegment {
  fd: number;
  size: number;
}

const MIN_BLOCK_BYTES = 8192;
const MAX_BLOCK_BYTES = 256 * 1024;
const NEWLINE = 10;
/** JSON may escape any character, although chatcli escapes no letter or digit. */
const ASCII_ESCAPE_PREFIX = "\\u00";

export function matchesFilter({ channel = "", server }: MessageFilter, message: ChannelMessage): boolean {
  return matchesChannel(channel, message.channel) && (server === undefined || server === message.serverName);
}

export function getLogPath(home: string): string {
  return `${home}/mcp/channels.jsonl`;
}

export function getRetainedSegmentPath(home: string, lastSeq: number): string {
  return `${home}/mcp/channels-${lastSeq}.jsonl`;
}

/** The segments that are older than `channels.jsonl.1` and have not been deleted yet, newest first. */
export function listRetainedSegments(home: string): { path: string; lastSeq: number }[] {
  const names = existsSync(`${home}/mcp`) ? readdirSync(`${home}/mcp`) : [];
  return names
    .flatMap((name) => /^channels-(\d+)\.jsonl$/.exec(name)?.[1] ?? [])
    .map((digits) => ({ path: getRetainedSegmentPath(home, Number(digits)), lastSeq: Number(digits) }))
    .sort((a, b) => b.lastSeq - a.lastSeq);
}

/** Opens every segment, newest first. Rotation moves a file in the same direction, so none is skipped or read twice. */
function openSegments(home: string): OpenSegment[] & Disposable {
  const byInode = new Map<number, OpenSegment>();
  const openSegment = (path: string): void => {
    try {
      const fd = openSync(path, "r");
      const { ino, size } = fstatSync(fd);
      if (byInode.has(ino)) closeSync(fd);
      else byInode.set(ino, { fd, size });
    } catch (error) {
      if (getErrno(error) !== "ENOENT") throw error;
    }
  };
  openSegment(getLogPath(home));
  openSegment(`${getLogPath(home)}.1`);
  for (const { path } of listRetainedSegments(home)) openSegment(path);
  const closeSegments = (): void => {
    for (const { fd } of byInode.values()) closeSync(fd);
  };
  return Object.assign([...byInode.values()], { [Symbol.dispose]: closeSegments });
}

/**
 * Returns a test that is false only for JSON lines with no message on the channels of `pattern`. It searches for the
 * pattern's ASCII prefix, up to any "K", which Unicode normalization also produces from the kelvin sign.
 */
function createChannelPrefilter(pattern = ""): ((lines: Buffer) => boolean) | undefined {
  // A record may omit the default channel.
  if (matchesChannel(pattern, "default")) return undefined;
  const quotedPrefix = `"${/^[\da-zA-JL-Z_.:-]*/.exec(pattern.normalize())?.[0]}`;
  return (lines) => lines.includes(quotedPrefix) || lines.includes(ASCII_ESCAPE_PREFIX);
}

/** Yields a segment's messages, newest first. After the newest, a block that fails `prefilter` yields only its oldest. */
function* readMessagesBackward(
  { fd, size }: OpenSegment,
  prefilter?: (lines: Buffer) => boolean,
): Generator<ChannelMessage> {
  let buffer = Buffer.allocUnsafe(MIN_BLOCK_BYTES);
  let hasYielded = false;
  for (let end = size, blockBytes = MIN_BLOCK_BYTES; end > 0; blockBytes *= 2) {
    const start = Math.max(0, end - blockBytes);
    if (buffer.length < end - start) buffer = Buffer.allocUnsafe(end - start);
    const block = buffer.subarray(0, readSync(fd, buffer, 0, end - start, start));
    const newlineIndex = start === 0 ? 0 : block.indexOf(NEWLINE);
    // The block doubles until it holds a whole line, so that a long line takes linear time.
    if (newlineIndex < 0) continue;
    end = start + newlineIndex;
    blockBytes = Math.min(blockBytes, MAX_BLOCK_BYTES / 2);
    const lines = block.subarray(newlineIndex);
    const isSkipped = hasYielded && prefilter?.(lines) === false;
    const oldestRecord = isSkipped && parseLogRecord(lines.toString("utf8", 0, lines.indexOf(NEWLINE, 1)));
    if (oldestRecord) {
      yield oldestRecord.message;
      continue;
    }
    for (const line of lines.toString().split("\n").reverse()) {
      const record = parseLogRecord(line);
      hasYielded ||= record !== undefined;
      if (record) yield record.message;
    }
  }
}

function* readRecordsForward({ fd, size }: OpenSegment, since: number): Generator<LogRecord> {
  let partialLine = Buffer.alloc(0);
  let blockBytes = MIN_BLOCK_BYTES;
  for (let start = 0; start < size; blockBytes = Math.min(blockBytes * 2, MAX_BLOCK_BYTES)) {
    // A block is never shorter than the partial line, so that a long line takes linear time.
    const block = Buffer.allocUnsafe(Math.min(Math.max(blockBytes, partialLine.length), size - start));
    const bytes = Buffer.concat([partialLine, block.subarray(0, readSync(fd, block, 0, block.length, start))]);
    start += block.length;
    partialLine = bytes.subarray(start >= size ? bytes.length : bytes.lastIndexOf(NEWLINE) + 1);
    const lines = bytes
      .toString("utf8", 0, bytes.length - partialLine.length)
      .trimEnd()
      .split("\n");
    // The last line of a block shows whether the others need to be parsed.
    const lastRecord = parseLogRecord(lines.pop() ?? "");
    if (lastRecord && lastRecord.message.seq <= since) continue;
    for (const line of lines) {
      const record = parseLogRecord(line);
      if (record && record.message.seq > since) yield record;
    }
    if (lastRecord) yield lastRecord;
  }
}

function readSegmentLastSeq(segment: OpenSegment): number {
  const [message] = readMessagesBackward(segment);
  return message?.seq ?? 0;
}

/** The seq of the last message in `channels.jsonl.1`. Both it and `channels.jsonl` must exist. */
export function readRotatedLastSeq(home: string): number {
  using segments = openSegments(home);
  return readSegmentLastSeq(segments[1] as OpenSegment);
}

/** Streams the records with a seq above `since`, oldest first, in constant memory. */
export function* readRecordsAfter(home: string, since: number): Generator<LogRecord> {
  using segments = openSegments(home);
  for (const segment of segments.toReversed())
    if (readSegmentLastSeq(segment) > since) yield* readRecordsForward(segment, since);
}

/** Reads from the end of the log, so the cost depends on the query and not on the size of the log. */
export function readLog(home: string, query: MessageQuery): MessagePage {
  const { since, limit = Infinity } = query;
  using segments = openSegments(home);
  const messages: ChannelMessage[] = [];
  let lastSeq = 0;
  let oldestSeq = 0;
  const prefilter = createChannelPrefilter(query.channel);
  for (const message of segments.values().flatMap((segment) => readMessagesBackward(segment, prefilter))) {
    lastSeq = Math.max(lastSeq, message.seq);
    if ((since !== undefined && message.seq <= since) || messages.length >= limit)
      return { messages: messages.reverse(), lastSeq, missed: 0 };
    oldestSeq = message.seq;
    if (matchesFilter(query, message) && (query.isIncluded?.(message) ?? true)) messages.push(message);
  }
  return { messages: messages.reverse(), lastSeq, missed: Math.max(0, oldestSeq - (since ?? oldestSeq) - 1) };
}
