import type { ChannelMessage } from "../../channels/message.ts";
import { isObject, type JsonObject, toText } from "../../util/json/values.ts";
import type { PostConfig } from "../rules/action-config.ts";
import { renderJsonTemplate, renderTemplate } from "../rules/template.ts";

const JSON_TYPE = /^[^;]*[/+]json\s*(;|$)/i;
const FORM_TYPE = /^\s*application\/x-www-form-urlencoded\s*(;|$)/i;

function getContentType({ headers }: PostConfig): string {
  return Object.entries(headers).findLast(([name]) => name.toLowerCase() === "content-type")?.[1] ?? "application/json";
}

function encodeFormValue(text: string): string {
  return encodeURIComponent(text.toWellFormed());
}

/** An array repeats its field's name, null is an empty value, and a nested object is JSON text. */
function encodeForm(fields: JsonObject): string {
  const form = new URLSearchParams();
  for (const [name, value] of Object.entries(fields)) {
    for (const item of [value].flat()) form.append(name, toText(item ?? ""));
  }
  return form.toString();
}

/**
 * The request body of a `post` action for `message`. `contentType` is the header's value after `${VAR}` expansion,
 * and by default its value as configured.
 */
export function renderPostBody(post: PostConfig, message: ChannelMessage, contentType = getContentType(post)): string {
  const isForm = FORM_TYPE.test(contentType);
  if (typeof post.body === "string" && !JSON_TYPE.test(contentType))
    return renderTemplate(post.body, message, isForm ? encodeFormValue : undefined);
  const body = post.body === undefined ? message : renderJsonTemplate(post.body, message);
  return isForm && isObject(body) ? encodeForm(body) : JSON.stringify(body);
}
