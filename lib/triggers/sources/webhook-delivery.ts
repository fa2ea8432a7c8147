import type { IncomingMessage } from "node:http";
import { getMessageData, type NewMessage } from "../../channels/message.ts";
import { getValueAtPath, isObject } from "../../util/json/values.ts";
import { MAX_ITEM_COUNT, splitContent } from "./source.ts";
import type { SourceConfig } from "./source-config.ts";
import { getRequestHeader, WebhookError } from "./webhook-auth.ts";
import type { DeliveryField, WebhookScheme } from "./webhook-schemes.ts";

/** A longer delivery id or event type is ignored. */
const MAX_FIELD_LENGTH = 1024;

function readDeliveryField(
  field: DeliveryField | undefined,
  request: IncomingMessage,
  content = "",
): string | undefined {
  if (!field) return undefined;
  const value =
    "headers" in field
      ? getRequestHeader(request, ...field.headers)
      : getValueAtPath(getMessageData({ content }), field.bodyPath);
  return typeof value === "string" && value !== "" && value.length <= MAX_FIELD_LENGTH ? value : undefined;
}

/** The challenge in `content`, if `content` is the request with which the sender of `scheme` verifies a URL. */
export function findChallenge({ challengeType }: WebhookScheme, content = ""): unknown {
  if (!challengeType) return undefined;
  const data = getMessageData({ content });
  return isObject(data) && data.type === challengeType ? data.challenge : undefined;
}

/** Converts `documents` to messages, or throws unless all are valid. `id`, if there is one, is equal for a retry. */
export function createDelivery(
  source: SourceConfig,
  scheme: WebhookScheme,
  request: IncomingMessage,
  documents: string[],
): { id?: string; messages: NewMessage[] } {
  const id = readDeliveryField(scheme.deliveryId, request, documents[0]);
  const hasItems = Boolean(source.each) || documents.length > 1;
  const messages: NewMessage[] = [];
  for (const document of documents) {
    const channel = source.channel || readDeliveryField(scheme.eventType, request, document) || "default";
    for (const content of splitContent(source, document)) {
      const item = hasItems ? messages.length : undefined;
      messages.push({ serverName: source.name, channel, content, metadata: id ? { delivery: id, item } : undefined });
    }
    if (messages.length > MAX_ITEM_COUNT)
      throw new WebhookError(400, `the body is over the limit of ${MAX_ITEM_COUNT} items`);
  }
  return { id, messages };
}
