import { type NewMessage, truncateMessage } from "../../channels/message.ts";
import type { CheckpointKey } from "../../channels/state-database.ts";
import type { Entry, EventRequest } from "../../config/file/entry.ts";
import { SUBSCRIPTION_ID_META_KEY } from "../../protocol/json-rpc.ts";
import type { NotificationSink } from "../../protocol/mcp.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { isObject, type JsonObject } from "../../util/json/values.ts";
import { computeDigest } from "../../util/text/digest.ts";
import { formatCount } from "../../util/text/words.ts";
import type { SourceContext } from "./source.ts";

type NotificationContext = Pick<SourceContext, "log" | "health" | "database" | "messageLog">;

/** Omits the subscription id, which differs between streams and would defeat `dedupWindow`. */
function serializeParams(params: unknown): string {
  if (!isObject(params) || !isObject(params._meta)) return JSON.stringify(params ?? {});
  const { [SUBSCRIPTION_ID_META_KEY]: _, ...meta } = params._meta;
  return JSON.stringify({ ...params, _meta: Object.keys(meta).length > 0 ? meta : undefined });
}

function findNonEmptyString(...values: unknown[]): string | undefined {
  return values.find((value): value is string => typeof value === "string" && value !== "");
}

function convertNotification(serverName: string, method: string, params: unknown): NewMessage {
  const fields: JsonObject = isObject(params) ? params : {};
  if (method === "channel/message" || method === "message") {
    const content = findNonEmptyString(fields.content, fields.text, fields.message) ?? serializeParams(params);
    const channel = findNonEmptyString(fields.channel) ?? "default";
    return { serverName, channel, content, metadata: fields.metadata ?? undefined };
  }
  if (method === "notifications/claude/channel") {
    const content = findNonEmptyString(fields.content) ?? serializeParams(params);
    return { serverName, channel: "claude/channel", content, metadata: fields.meta ?? undefined };
  }
  return { serverName, channel: method.replace(/^notifications\//, ""), content: serializeParams(params) };
}

/** The names in an entry's `channels` are literal, except for `*`. An empty list allows every channel. */
function isChannelAllowed({ channels }: Entry, channel: string): boolean {
  return channels.length === 0 || channels.some((name) => name === "*" || name.normalize() === channel.normalize());
}

/** Stores the notifications and events of `serve`'s servers as channel messages. */
export class NotificationSource {
  readonly #context: NotificationContext;
  #lostCount = 0;

  constructor(context: NotificationContext) {
    this.#context = context;
  }

  /** `getEntry` is called for each message, since `channels` may be edited without a restart. */
  createSink(getEntry: () => Entry): NotificationSink {
    const { name, subscribe, events, spec } = getEntry();
    const { database, log } = this.#context;
    // A cursor is valid only for the server that issued it.
    const origin = computeDigest(JSON.stringify([name, spec.url, spec.command, spec.args])).slice(0, 16);
    const getCursorKey = (event: EventRequest): CheckpointKey =>
      `cursor ${origin} ${event.name}${event.arguments ? ` ${computeDigest(JSON.stringify(event.arguments))}` : ""}`;
    return {
      subscribe,
      events,
      warn: (message) => log.write("warn", name, message),
      getCursor: (event) => database.getCheckpoint<string>(getCursorKey(event)),
      saveCursor(event, cursor) {
        try {
          database.setCheckpoint(getCursorKey(event), cursor);
        } catch {
          // The server replays from the last saved cursor, and the append keys drop the duplicates.
        }
      },
      onNotification: (method, params) =>
        this.#storeMessage(getEntry(), () => convertNotification(name, method, params)),
      storeEvent: (channel, { eventId, data }) => {
        const createMessage = (): NewMessage => ({
          serverName: name,
          channel,
          content: JSON.stringify(data ?? null),
          metadata: { eventId },
        });
        return this.#storeMessage(getEntry(), createMessage, eventId ? origin : undefined);
      },
    };
  }

  /** With `eventOrigin`, an identical message from that origin is a replay. Never rejects: a loss is counted. */
  async #storeMessage(entry: Entry, createMessage: () => NewMessage, eventOrigin?: string): Promise<void> {
    const { log, health, messageLog } = this.#context;
    try {
      const message = truncateMessage(createMessage());
      if (!isChannelAllowed(entry, message.channel))
        return log.write(
          "debug",
          entry.name,
          `dropped a message for "${message.channel}", which is not in its channels`,
        );
      const key = eventOrigin && JSON.stringify(["event", eventOrigin, message]);
      await messageLog.appendMessages([message], { key, waitsForStorage: true });
    } catch (error) {
      const count = formatCount(++this.#lostCount, "channel message");
      const message = `${count} could not be stored, the last from "${entry.name}": ${getErrorMessage(error)}`;
      health.reportRecurringIssue("lost messages", { severity: "warning", source: "channels", message });
    }
  }
}
