import type { Node } from "jsonc-parser";
import * as v from "valibot";
import { SYSTEM_SERVER } from "../../channels/message.ts";
import { OBJECT_FIELD, STRING_FIELD, withDescription } from "../../config/file/field-reader.ts";
import { defineObjectSchema, type ListItemReader } from "../../config/file/list-item-reader.ts";
import { isObject, type JsonObject } from "../../util/json/values.ts";
import { parseTimeout } from "../../util/text/duration.ts";
import { WEBHOOK_SCHEME_NAMES, type WebhookSchemeName } from "./webhook-schemes.ts";

export const WEBHOOK_SCHEMA = defineObjectSchema(
  {
    secret: withDescription(STRING_FIELD, "The token, or the key of the signature. ${VAR} expands."),
    scheme: withDescription(
      v.picklist(WEBHOOK_SCHEME_NAMES, `one of ${WEBHOOK_SCHEME_NAMES.join(", ")}`),
      "How the sender proves that it knows the secret. By default a bearer token, Basic or GitHub's signature.",
    ),
    timestampHeader: withDescription(STRING_FIELD, "For grafana: the Timestamp Header of its HMAC settings, if any."),
  },
  ["secret"],
);

export const TOOL_CALL_FIELDS = {
  server: withDescription(STRING_FIELD, "The server's name."),
  tool: withDescription(STRING_FIELD, "The tool's name."),
  args: withDescription(OBJECT_FIELD, "The tool's arguments."),
};

export const POLL_SCHEMA = defineObjectSchema(
  { ...TOOL_CALL_FIELDS, every: withDescription(STRING_FIELD, "The time between calls. 1m by default.") },
  ["server", "tool"],
);

export const SOURCE_SCHEMA = defineObjectSchema({
  name: withDescription(STRING_FIELD, "The server name of its messages."),
  channel: withDescription(STRING_FIELD, "Their channel. By default the webhook's event type, or else default."),
  each: withDescription(STRING_FIELD, "A dotted path to an array, or . for the whole. Each item becomes a message."),
  key: withDescription(STRING_FIELD, "For a poll with each: a dotted path to what identifies an item."),
  webhook: withDescription(OBJECT_FIELD, "Takes posts at /hooks/<name>."),
  poll: withDescription(OBJECT_FIELD, "Calls a tool, and reports what changed."),
  send: withDescription(OBJECT_FIELD, "Declares a name for channels send --from, so that validate knows it."),
});

export interface ToolCallConfig {
  server: string;
  tool: string;
  args: JsonObject;
}

export interface WebhookConfig {
  secret: string;
  scheme?: WebhookSchemeName;
  timestampHeader?: string;
}

/** An item of `sources` in `triggers.json`. */
export interface SourceConfig {
  name: string;
  channel?: string;
  each?: string;
  key?: string;
  webhook?: WebhookConfig;
  poll?: ToolCallConfig & { everyMs: number };
}

const MIN_POLL_INTERVAL_MS = 100;

function readPollConfig(reader: ListItemReader, node: Node): SourceConfig["poll"] {
  const { values, nodes } = reader.readFields(POLL_SCHEMA, node);
  const { server = "", tool = "", every = "1m" } = values;
  const everyMs = parseTimeout(every) ?? 0;
  if (everyMs < MIN_POLL_INTERVAL_MS)
    reader.addError(nodes.every, `invalid every ${JSON.stringify(every)}`, "Write it like 30s or 5m, from 100ms up.");
  const args = reader.getExactValue(nodes.args);
  return { server, tool, args: isObject(args) ? args : {}, everyMs };
}

function readWebhookConfig(reader: ListItemReader, node: Node): WebhookConfig {
  const { values, nodes } = reader.readFields(WEBHOOK_SCHEMA, node);
  if (values.timestampHeader && values.scheme !== "grafana")
    reader.addError(nodes.timestampHeader, '"timestampHeader" works only with the scheme "grafana"', "Remove it.");
  return { secret: "", ...values };
}

export function readSourceConfig(reader: ListItemReader, usedNames: Set<string>): SourceConfig {
  const { name } = reader;
  const { values, nodes } = reader.readFields(SOURCE_SCHEMA);
  const { channel, each, key } = values;
  reader.checkName(usedNames, nodes.name);
  if (name === SYSTEM_SERVER)
    reader.addError(nodes.name, `the name "${name}" is reserved for chatcli's own messages`, "Choose another name.");
  const kind = reader.requireOneOf(["webhook", "poll", "send"], nodes);
  if (kind === "webhook" && /[^\w.-]/.test(name))
    reader.addError(nodes.name, "a webhook's name is part of its URL", "Use only letters, digits, _, . and -.");
  if (key && !(each && kind === "poll"))
    reader.addError(nodes.key, '"key" works only in a poll with "each"', "To ignore repeats, use a rule's dedupKey.");
  if (kind === "send" && (each || channel))
    reader.addError(nodes.send, '"each" and "channel" do not apply to "send"', "Give the channel to channels send.");
  return {
    name,
    channel,
    each,
    key,
    webhook: nodes.webhook && readWebhookConfig(reader, nodes.webhook),
    poll: nodes.poll && readPollConfig(reader, nodes.poll),
  };
}
