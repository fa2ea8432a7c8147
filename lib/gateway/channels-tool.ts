import { ChannelStore } from "../channels/channel-store.ts";
import { formatContextBlock } from "../channels/context.ts";
import { followLog } from "../channels/follow.ts";
import { type MessageFilter, type MessagePage, type MessageQuery, readLog } from "../channels/log-reader.ts";
import { ReadOffsets } from "../channels/read-offsets.ts";
import type { ChannelApi } from "../protocol/channels.ts";
import type { Tool } from "../protocol/mcp.ts";
import type { BuiltInTool } from "../tools/catalog.ts";
import { AppError } from "../util/errors.ts";
import { toNativeNumbers } from "../util/json/values.ts";

export interface ChannelsToolOptions {
  api: Pick<ChannelApi, "ack">;
  home: string;
  /** The consumer whose offsets `unread` and `ack` use. Without one they use the user's read mark. */
  consumer?: string;
  /** `--push`. It is the default `channel` of `ack`, since the model has not been sent other channels' messages. */
  pushPattern?: string;
}

interface ChannelsToolArguments extends MessageFilter {
  action?: "list" | "wait" | "ack";
  unread?: boolean;
  since?: number;
  limit?: number;
  timeout?: number;
  seq?: number;
}

/** Most agents time out a call after 60 seconds. */
const DEFAULT_WAIT_SECONDS = 50;
const DEFAULT_LIMIT = 20;

/** It cannot confirm a trigger, since that is a person's decision. */
const CHANNELS_TOOL: Tool = {
  name: "channels",
  description: "Lists the messages that MCP servers have pushed, waits for the next one, or marks them as read.",
  inputSchema: {
    type: "object",
    properties: {
      action: { type: "string", enum: ["list", "wait", "ack"], default: "list" },
      channel: { type: "string", description: "One channel, or a prefix such as alerts/*." },
      server: { type: "string", description: "One server." },
      unread: { type: "boolean", description: "Only unread messages. A wait ends at once if there are any." },
      since: { type: "integer", minimum: 0, description: "Only messages after this seq. A wait starts from now." },
      limit: { type: "integer", minimum: 1, maximum: 200, default: DEFAULT_LIMIT },
      timeout: {
        type: "number",
        minimum: 0,
        maximum: 3600,
        default: DEFAULT_WAIT_SECONDS,
        description: "For wait: seconds.",
      },
      seq: { type: "integer", minimum: 0, description: "For ack: the last message read. All of them by default." },
    },
    additionalProperties: false,
  },
};

export function createMessageQuery({ home, consumer }: ChannelsToolOptions, args: ChannelsToolArguments): MessageQuery {
  const { action, channel, server, since, unread } = args;
  if (!unread && action !== "wait") return { channel, server, since };
  using store = new ChannelStore(home);
  if (unread) return new ReadOffsets(store, consumer).restrictToUnread({ channel, server, since });
  return { channel, server, since: since ?? store.lastSeq };
}

function listMessages(options: ChannelsToolOptions, args: ChannelsToolArguments): string {
  const { unread, limit = DEFAULT_LIMIT } = args;
  // A consumer gets the oldest, so that acknowledging the last of them skips no message.
  const newestCount = unread && options.consumer ? undefined : limit;
  const page = readLog(options.home, { ...createMessageQuery(options, args), limit: newestCount });
  return formatOldestMessages(page, limit) || "There are no messages.";
}

function formatOldestMessages({ messages, missed }: MessagePage, limit: number): string {
  return formatContextBlock(messages.slice(0, limit), messages.length - limit, missed);
}

async function waitForMessages(
  options: ChannelsToolOptions,
  args: ChannelsToolArguments,
  signal: AbortSignal,
): Promise<string> {
  const { limit = DEFAULT_LIMIT, timeout = DEFAULT_WAIT_SECONDS } = args;
  const query = createMessageQuery(options, args);
  const deadline = Date.now() + timeout * 1000;
  let missed = 0;
  for await (const page of followLog(options.home, query, signal)) {
    missed += page.missed;
    if (page.messages.length > 0) return formatOldestMessages({ ...page, missed }, limit);
    if (Date.now() >= deadline) break;
  }
  return `No message came within ${timeout} s. To miss none, wait again with "since": ${query.since}. Servers' messages are recorded only while chatcli serve runs. ${formatContextBlock([], 0, missed)}`.trimEnd();
}

async function acknowledgeMessages(
  { api, consumer, pushPattern }: ChannelsToolOptions,
  { seq, channel = pushPattern, server }: ChannelsToolArguments,
  signal: AbortSignal,
): Promise<string> {
  if (server !== undefined || (channel !== undefined && !consumer)) {
    const message = `ack cannot be limited by "${server === undefined ? "channel" : "server"}"`;
    throw new AppError("bad-arguments", message, "Omit that argument to acknowledge every message through seq.");
  }
  return JSON.stringify(await api.ack({ seq, channel, consumer }, { signal }));
}

/** Creates the built-in tool `@channels`. */
export function createChannelsTool(options: ChannelsToolOptions): BuiltInTool {
  return {
    definition: CHANNELS_TOOL,
    async call(rawArgs, signal) {
      const args: ChannelsToolArguments = toNativeNumbers(rawArgs);
      if (args.action === "ack") return acknowledgeMessages(options, args, signal);
      if (args.action === "wait") return waitForMessages(options, args, signal);
      return listMessages(options, args);
    },
  };
}
