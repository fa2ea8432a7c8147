import * as v from "valibot";
import {
  BOOLEAN_FIELD,
  OBJECT_FIELD,
  POSITIVE_INTEGER_FIELD,
  STRING_FIELD,
  STRING_LIST_FIELD,
  STRING_MAP_FIELD,
  withDescription,
} from "../../config/file/field-reader.ts";
import { defineObjectSchema } from "../../config/file/list-item-reader.ts";
import { TOOL_CALL_FIELDS } from "../sources/source-config.ts";

export const LIST_FIELD = v.custom(Array.isArray, "a list");

export const RULE_SCHEMA = defineObjectSchema(
  {
    name: withDescription(STRING_FIELD, "A name that no other rule has."),
    server: withDescription(STRING_FIELD, "The exact name of a server or source. Empty or * is any."),
    channel: withDescription(STRING_FIELD, "A channel, * for any, or a prefix such as alerts/*."),
    contentRegex: withDescription(STRING_FIELD, "An RE2 expression, found anywhere in the content."),
    when: withDescription(STRING_FIELD, "A CEL condition over content, data, metadata, server and channel."),
    mode: withDescription(STRING_FIELD, "notify (the default), confirm or auto."),
    prompt: withDescription(STRING_FIELD, "For the agent. A template, with {{content}}, {{data.a.b}} and others."),
    tools: withDescription(STRING_LIST_FIELD, "The only tools that the agent may call. Required for auto."),
    action: withDescription(OBJECT_FIELD, "What to do instead of asking the agent."),
    rateLimit: withDescription(STRING_FIELD, "The minimum time between firings, such as 5m."),
    dedupWindow: withDescription(STRING_FIELD, "How long a repeated message is ignored after firing."),
    dedupKey: withDescription(STRING_FIELD, "A template for what dedupWindow compares instead of the content."),
    maxRunsPerHour: withDescription(
      POSITIVE_INTEGER_FIELD,
      "Later firings are skipped. By default 10,000 for a post, 1,000 for another action, and 30 for the agent.",
    ),
    maxAge: withDescription(
      STRING_FIELD,
      "An older firing is not started or retried. By default 24h for a post, and otherwise 30m.",
    ),
    concurrency: withDescription(
      POSITIVE_INTEGER_FIELD,
      "How many of its actions may run together, up to 64. With 1, the default, they run in order.",
    ),
    idempotent: withDescription(
      BOOLEAN_FIELD,
      "Whether a duplicate is harmless, so that an action with an unknown outcome is retried.",
    ),
    enabled: withDescription(BOOLEAN_FIELD, "false stops new firings, and holds the queued ones."),
    threshold: withDescription(OBJECT_FIELD, "Fires only on the match that completes a count within a time."),
    absentFor: withDescription(STRING_FIELD, "Fires once when no message has matched for this long, such as 25h."),
    groupBy: withDescription(
      STRING_FIELD,
      "A template. threshold, absentFor, rateLimit and dedupWindow apply to each of its values separately.",
    ),
    command: withDescription(STRING_LIST_FIELD, "A program to use as the agent. It gets the prompt on stdin."),
    cwd: withDescription(STRING_FIELD, "The working directory of the command or the run action."),
    pass_env: withDescription(STRING_LIST_FIELD, "More variables for the command or the run action."),
  },
  [],
  { passenv: "pass_env" },
);

export const THRESHOLD_SCHEMA = defineObjectSchema(
  {
    count: withDescription(POSITIVE_INTEGER_FIELD, "The number of matching messages."),
    within: withDescription(STRING_FIELD, "The longest time from the first of them to the last, such as 10m."),
  },
  ["count", "within"],
);

export const ACTION_SCHEMA = defineObjectSchema({
  run: withDescription(
    STRING_LIST_FIELD,
    "A program and its arguments. It gets the message on stdin and in CHATCLI_CONTENT.",
  ),
  call: withDescription(OBJECT_FIELD, "Calls a tool. Templates fill the strings in its args."),
  post: withDescription(OBJECT_FIELD, "Posts to a URL, by default as JSON."),
});

export const CALL_ACTION_SCHEMA = defineObjectSchema(TOOL_CALL_FIELDS, ["server", "tool"]);

export const POST_ACTION_SCHEMA = defineObjectSchema(
  {
    url: withDescription(STRING_FIELD, "An http or https URL. ${VAR} expands."),
    headers: withDescription(STRING_MAP_FIELD, "More headers. ${VAR} expands."),
    body: withDescription(v.unknown(), "Any JSON, whose strings are templates. The whole message by default."),
  },
  ["url"],
);
