import {
  ABSENT_CHANNEL,
  type ChannelMessage,
  getMessageData,
  isSystemMessage,
  LOCAL_SERVER,
  matchesChannel,
} from "../../channels/message.ts";
import { isObject } from "../../util/json/values.ts";
import { toSingleLine } from "../../util/text/display.ts";
import type { Rule } from "./rule.ts";

/** The channel of MCP's `notifications/message`. */
const SERVER_LOG_CHANNEL = "message";

/** The rule key that prevents a message from firing the rule. */
export type MismatchKey =
  "enabled" | "server" | "channel" | "contentRegex" | "when" | "absentFor" | "threshold" | "rateLimit" | "dedupWindow";

/** The content of the message that an `absentFor` rule fires on. */
export interface AbsenceData {
  rule: string;
  /** Null without `groupBy`. */
  group: string | null;
  /** Null if no message has matched since the rule was first loaded. */
  lastSeen: string | null;
  text: string;
}

/** Undefined unless `message` reports an absence. */
export function parseAbsenceMessage(message: ChannelMessage): AbsenceData | undefined {
  if (message.channel !== ABSENT_CHANNEL || !isSystemMessage(message)) return undefined;
  const data = getMessageData(message);
  return isObject(data) ? (data as unknown as AbsenceData) : undefined;
}

/** Other senders use the log channel's name too, such as Slack for its `message` events, but without a `level`. */
function isServerLogMessage(message: ChannelMessage): boolean {
  if (message.channel !== SERVER_LOG_CHANNEL || message.serverName === LOCAL_SERVER) return false;
  const data = getMessageData(message);
  return message.truncated === true || (isObject(data) && "level" in data);
}

function matchesServer({ server, channel }: Rule, message: ChannelMessage): boolean {
  if (server) return server.normalize() === message.serverName.normalize();
  const namesChannel = channel !== "" && channel !== "*";
  return !isSystemMessage(message) && (namesChannel || !isServerLogMessage(message));
}

/**
 * The first key of `rule` that `message` does not match, if any. `rateLimit` and `dedupWindow` are not checked.
 * `onConditionError` is called if `when` cannot be evaluated for a reason other than a missing field.
 */
export function findMismatch(
  rule: Rule,
  message: ChannelMessage,
  onConditionError?: (reason: string) => void,
): MismatchKey | undefined {
  if (!matchesServer(rule, message)) return "server";
  if (!matchesChannel(rule.channel, message.channel)) return "channel";
  if (rule.matchesContent && !rule.matchesContent(message.content)) return "contentRegex";
  if (!rule.raw.when) return undefined;
  const result = rule.condition?.(message);
  if (typeof result === "object" && !result.isMissingField) onConditionError?.(result.reason);
  return result === true ? undefined : "when";
}

/** Whether `rule` can have a firing for `message`, whatever its threshold and windows. */
export function canFireRule(rule: Rule, message: ChannelMessage): boolean {
  const absence = parseAbsenceMessage(message);
  if (rule.absentForMs) return absence?.rule === rule.name;
  return !absence && !findMismatch(rule, message);
}

/** A warning for each rule whose `when` reads a field that none of the messages that it has tested had. */
export function listAbsentFieldWarnings(rules: Iterable<Rule>): string[] {
  return [...rules].flatMap(({ name, condition }) => {
    const [reason] = condition?.listAbsentFields() ?? [];
    const hint = "Correct the field's name, or guard it with has()";
    return reason
      ? `the when of rule "${name}" reads a field that no message has had: ${toSingleLine(reason)}. ${hint}`
      : [];
  });
}

/** Describes why `key` of `rule` prevents `message` from firing it. */
export function explainMismatch(key: MismatchKey, { server, raw, condition }: Rule, message: ChannelMessage): string {
  switch (key) {
    case "enabled":
      return "the rule is not enabled";
    case "absentFor":
      return `it matches, which restarts the rule's absentFor of ${raw.absentFor}`;
    case "threshold":
      return `it counts toward the threshold of ${raw.threshold?.count} within ${raw.threshold?.within}`;
    case "server":
      if (parseAbsenceMessage(message)) return "an absence fires only the rule that it is about";
      if (server) return `the server is not ${JSON.stringify(server)}`;
      if (isSystemMessage(message)) return 'only a rule whose server is "chatcli" sees chatcli\'s own messages';
      return `a server's log message matches only a rule that names its server, or the channel "${SERVER_LOG_CHANNEL}"`;
    case "channel":
      return `the channel is not ${JSON.stringify(raw.channel)}`;
    case "contentRegex":
      return `the content does not match ${JSON.stringify(raw.contentRegex)}`;
    case "when": {
      const result = condition?.(message);
      return typeof result === "object" ? result.reason : `the condition is false: ${raw.when}`;
    }
    case "rateLimit":
      return `it fired within its rateLimit of ${raw.rateLimit}`;
    case "dedupWindow":
      return `the same message fired it within its dedupWindow of ${raw.dedupWindow}`;
  }
}
