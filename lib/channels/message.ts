import { AppError } from "../util/errors.ts";
import { isObject, tryParseJson } from "../util/json/values.ts";
import { computeDigest } from "../util/text/digest.ts";

/** A message before it is stored. */
export interface NewMessage {
  serverName: string;
  channel: string;
  content: string;
  metadata?: unknown;
  /** Set if a server's notification was over the size limit, and has been truncated. */
  truncated?: true;
}

export interface ChannelMessage extends NewMessage {
  timestamp: string;
  seq: number;
}

/** A line of `channels.jsonl`. */
export interface LogRecord {
  message: ChannelMessage;
  /** On the first line of an append that has a key or several messages. `key` is a digest. */
  append?: { key?: string; count: number };
}

/** The server name of chatcli's own messages. */
export const SYSTEM_SERVER = "chatcli";
/** The default server name for `channels send`. */
export const LOCAL_SERVER = "local";
/** The channel of the message that an `absentFor` rule fires on. */
export const ABSENT_CHANNEL = "absent";
/** Far below the depth at which serializing a message would overflow the stack. */
export const MAX_MESSAGE_DEPTH = 256;
/** The limit for a message's content, and for its metadata as JSON. */
export const MAX_MESSAGE_BYTES = 25 * 1024 * 1024;

const MAX_NAME_LENGTH = 1024;
const TRUNCATION_MARK = "… [cut at 25 MiB]";

/** Whether a message is one of chatcli's own. A configured server may be named "chatcli" too. */
export function isSystemMessage({ serverName, channel }: Pick<NewMessage, "serverName" | "channel">): boolean {
  return (
    serverName === SYSTEM_SERVER && (channel === "servers" || channel === "triggers" || channel === ABSENT_CHANNEL)
  );
}

/** Whether `pattern` matches `channel`. `alerts/*` matches `alerts` and every channel under it. */
export function matchesChannel(pattern: string, channel: string): boolean {
  if (pattern === "" || pattern === "*") return true;
  // Some systems store an accented letter as two code points.
  const [expected, actual] = [pattern.normalize(), channel.normalize()];
  return expected === actual || (expected.endsWith("/*") && `${actual}/`.startsWith(expected.slice(0, -1)));
}

function isDeeperThan(value: unknown, maxDepth: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return maxDepth === 0 || Object.values(value).some((item) => isDeeperThan(item, maxDepth - 1));
}

/** A UTF-16 code unit takes at most 3 bytes, so most texts need not be measured. */
function isOverSizeLimit(text: string): boolean {
  return text.length * 3 > MAX_MESSAGE_BYTES && Buffer.byteLength(text) > MAX_MESSAGE_BYTES;
}

function serializeMetadata({ metadata }: Pick<NewMessage, "metadata">): string {
  if (!isDeeperThan(metadata, MAX_MESSAGE_DEPTH)) return JSON.stringify(metadata) ?? "";
  throw new AppError("usage", `its metadata is nested over ${MAX_MESSAGE_DEPTH} levels deep`, "Flatten the metadata.");
}

/** The approximate length of a message's line. Throws if the message cannot be serialized. */
export function estimateMessageBytes(message: NewMessage): number {
  return message.content.length + message.channel.length + serializeMetadata(message).length + 128;
}

/** Rejects an oversized message, for a sender that can receive an error. */
export function assertMessageFits(message: Pick<NewMessage, "content" | "metadata">): void {
  if (isOverSizeLimit(message.content) || isOverSizeLimit(serializeMetadata(message)))
    throw new AppError("usage", "the message is over the limit of 25 MiB", "Send it in parts.");
}

/** Rejects a server name or channel that `channels send` may not use. */
export function assertValidOrigin({ serverName, channel }: Pick<NewMessage, "serverName" | "channel">): void {
  if (serverName === SYSTEM_SERVER)
    throw new AppError(
      "usage",
      `the name "${SYSTEM_SERVER}" is for chatcli's own messages`,
      "Give --from another name.",
    );
  if ([serverName, channel].some((name) => !name || name.length > MAX_NAME_LENGTH))
    throw new AppError(
      "usage",
      `the channel and --from need 1 to ${MAX_NAME_LENGTH} characters`,
      "Nothing was stored.",
    );
}

/** Truncates an oversized message, for a sender that cannot be refused. Oversized metadata is dropped. */
export function truncateMessage(message: NewMessage): NewMessage {
  let result = message;
  if (isOverSizeLimit(serializeMetadata(message))) result = { ...result, metadata: undefined, truncated: true };
  if (isOverSizeLimit(message.channel))
    result = { ...result, channel: message.channel.slice(0, MAX_NAME_LENGTH).toWellFormed(), truncated: true };
  if (!isOverSizeLimit(message.content)) return result;
  const buffer = new Uint8Array(MAX_MESSAGE_BYTES - Buffer.byteLength(TRUNCATION_MARK));
  const keptLength = new TextEncoder().encodeInto(message.content, buffer).read;
  return { ...result, content: message.content.slice(0, keptLength) + TRUNCATION_MARK, truncated: true };
}

let lastParsed: { content: string; data: unknown } | undefined;

/** `content` parsed as JSON, unless it is nested too deeply. The last result is cached, since every rule needs it. */
export function getMessageData({ content }: Pick<NewMessage, "content">): unknown {
  if (lastParsed?.content !== content) {
    const data = tryParseJson(content);
    lastParsed = { content, data: isDeeperThan(data, MAX_MESSAGE_DEPTH) ? undefined : data };
  }
  return lastParsed.data;
}

/** Equal for messages that `dedupWindow` treats as duplicates. */
export function computeDedupKey(message: NewMessage, comparedText = message.content): string {
  return computeDigest(JSON.stringify([message.serverName, message.channel, comparedText]));
}

/** The append key that makes a repeated webhook delivery a duplicate. */
export function getDeliveryKey(sourceName: string, deliveryId: string): string {
  return JSON.stringify(["delivery", sourceName, deliveryId]);
}

export function serializeLogRecord({ message, append }: LogRecord): string {
  return `${JSON.stringify(append ? { ...message, append } : message)}\n`;
}

/** Undefined for a line that is incomplete or is not a message. A null field takes its default. */
export function parseLogRecord(line: string, defaults: Partial<ChannelMessage> = {}): LogRecord | undefined {
  const value = line ? tryParseJson(line.startsWith("\uFEFF") ? line.slice(1) : line) : undefined;
  if (!isObject(value)) return undefined;
  const { append, ...fields } = value;
  const serverName = value.serverName ?? defaults.serverName ?? "";
  const channel = value.channel ?? defaults.channel ?? "default";
  const { content } = value;
  if (typeof content !== "string" || typeof serverName !== "string" || typeof channel !== "string") return undefined;
  const timestamp = typeof value.timestamp === "string" ? value.timestamp : (defaults.timestamp ?? "");
  const seq = Number(typeof value.seq === "object" ? defaults.seq : (value.seq ?? defaults.seq)) || 0;
  const message = Object.assign(fields, { serverName, channel, content, timestamp, seq });
  return { message, append: append as LogRecord["append"] };
}
