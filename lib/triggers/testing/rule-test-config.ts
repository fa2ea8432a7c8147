import type { Node } from "jsonc-parser";
import * as v from "valibot";
import { type ChannelMessage, LOCAL_SERVER } from "../../channels/message.ts";
import { OBJECT_FIELD, type ParsedFields, STRING_FIELD, withDescription } from "../../config/file/field-reader.ts";
import { defineObjectSchema, type ListItemReader } from "../../config/file/list-item-reader.ts";
import type { JsonObject } from "../../util/json/values.ts";
import { parseGoDuration } from "../../util/text/duration.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";
import type { Rule } from "../rules/rule.ts";
import type { RulesFile } from "../rules/rules-file.ts";
import { LIST_FIELD } from "../rules/schemas.ts";

/** The virtual time at which each test starts. It is fixed, so that a test can expect a `{{timestamp}}`. */
export const TEST_START_TIME = Date.UTC(2000, 0, 1);

const MESSAGE_FIELDS = {
  server: withDescription(STRING_FIELD, "The message's server or source. local by default."),
  channel: withDescription(STRING_FIELD, "Its channel. By default its source's, or else default."),
  content: withDescription(STRING_FIELD, "Its content, as text."),
  data: withDescription(v.unknown(), "Its content, as JSON."),
  metadata: withDescription(v.unknown(), "Its metadata."),
};

export const TEST_MESSAGE_SCHEMA = defineObjectSchema({
  at: withDescription(
    STRING_FIELD,
    "Its time from the start of the test, such as 4m. By default the previous message's.",
  ),
  ...MESSAGE_FIELDS,
});

export const EXPECTED_FIRING_SCHEMA = defineObjectSchema(
  {
    rule: withDescription(STRING_FIELD, "The rule's name."),
    at: withDescription(STRING_FIELD, "The firing's time from the start of the test."),
    body: withDescription(v.unknown(), "The body that its post action would send."),
    args: withDescription(OBJECT_FIELD, "The arguments that its call action would send."),
    prompt: withDescription(STRING_FIELD, "Its prompt, with the template expanded."),
  },
  ["rule"],
);

export const RULE_TEST_SCHEMA = defineObjectSchema(
  {
    name: withDescription(STRING_FIELD, "What the test shows."),
    ...MESSAGE_FIELDS,
    messages: withDescription(LIST_FIELD, "A timeline. The test's server, channel and metadata are their defaults."),
    duration: withDescription(STRING_FIELD, "How long the virtual clock runs. By default until the last message."),
    fires: withDescription(LIST_FIELD, "Every firing, as a rule's name or an object. In a timeline, in order."),
  },
  ["fires"],
);

/** An item of `fires`. */
export interface ExpectedFiring {
  rule: Rule;
  node: Node;
  offsetMs?: number;
  /** The expected `body`, `args` or `prompt`, if the test gives one. */
  output: JsonObject;
}

/** An item of `tests` in `triggers.json`. */
export interface RuleTest {
  /** In the order of their timestamps. */
  messages: ChannelMessage[];
  durationMs: number;
  /** False for a single message without a `duration`, whose `fires` may be in any order. */
  isTimeline: boolean;
  expectedFirings: ExpectedFiring[];
  firesNode?: Node;
}

type MessageNodes = ParsedFields<typeof MESSAGE_FIELDS>["nodes"];

/** Formats `offsetMs` exactly, in the syntax of `at`: `0s`, `25h`, `1h4m0.5s`. */
export function formatOffset(offsetMs: number): string {
  const amounts = {
    h: Math.floor(offsetMs / 3_600_000),
    m: Math.floor(offsetMs / 60_000) % 60,
    s: (offsetMs % 60_000) / 1000,
  };
  const parts = Object.entries(amounts).filter(([, amount]) => amount > 0);
  return parts.map(([unit, amount]) => `${amount}${unit}`).join("") || "0s";
}

function readOffset(reader: ListItemReader, key: "at" | "duration", node: Node | undefined): number | undefined {
  if (typeof node?.value !== "string") return undefined;
  const offsetMs = parseGoDuration(node.value);
  if (offsetMs !== undefined && offsetMs >= 0) return Math.round(offsetMs);
  reader.addError(node, `invalid ${key} ${JSON.stringify(node.value)}`, "Write it like 0s, 5m or 1h30m. A day is 24h.");
  return undefined;
}

function createMessage(
  reader: ListItemReader,
  file: RulesFile,
  nodes: MessageNodes,
  offsetMs: number,
  seq: number,
): ChannelMessage {
  const serverName: string = nodes.server?.value ?? LOCAL_SERVER;
  return {
    serverName,
    channel: nodes.channel?.value ?? file.sources.find(({ name }) => name === serverName)?.channel ?? "default",
    content: nodes.content?.value ?? JSON.stringify(reader.getExactValue(nodes.data)),
    metadata: reader.getExactValue(nodes.metadata),
    timestamp: new Date(TEST_START_TIME + offsetMs).toISOString(),
    seq,
  };
}

function readTimeline(reader: ListItemReader, file: RulesFile, list: Node, defaults: MessageNodes): ChannelMessage[] {
  const messages: ChannelMessage[] = [];
  let previousOffsetMs = 0;
  for (const node of list.children ?? []) {
    const { nodes } = reader.readFields(TEST_MESSAGE_SCHEMA, node);
    reader.requireOneOf(["content", "data"], nodes, node);
    const offsetMs = readOffset(reader, "at", nodes.at) ?? previousOffsetMs;
    if (offsetMs < previousOffsetMs)
      reader.addError(
        nodes.at,
        `at "${nodes.at?.value}" is before the previous message`,
        "List the messages in order.",
      );
    messages.push(createMessage(reader, file, { ...defaults, ...nodes }, offsetMs, messages.length + 1));
    previousOffsetMs = offsetMs;
  }
  return messages;
}

function findRule(reader: ListItemReader, { rules }: RulesFile, node: Node | undefined): Rule | undefined {
  if (typeof node?.value !== "string") return undefined;
  const rule = rules.find(({ name }) => name === node.value);
  if (rule) return rule;
  const ruleNames = rules.map(({ name }) => name);
  const hint = `${formatSuggestion(node.value, ruleNames)}Correct the rule's name.`;
  reader.addError(node, `there is no rule ${JSON.stringify(node.value)}`, hint);
  return undefined;
}

function readExpectedFiring(reader: ListItemReader, file: RulesFile, node: Node): ExpectedFiring | undefined {
  if (node.type !== "string" && node.type !== "object") {
    reader.addError(
      node,
      'an item of "fires" must be a string or an object',
      'Write it as "name" or {"rule": "name"}.',
    );
    return undefined;
  }
  const { nodes } = reader.readFields(EXPECTED_FIRING_SCHEMA, node);
  const rule = findRule(reader, file, nodes.rule ?? node);
  if (!rule) return undefined;
  const hint = 'A post action has a "body", a call action has "args", and a rule without an action has a "prompt".';
  const hasOutput = { body: rule.action?.post, args: rule.action?.call, prompt: !rule.action };
  const output: JsonObject = {};
  for (const key of ["body", "args", "prompt"] as const) {
    if (!nodes[key]) continue;
    if (hasOutput[key]) output[key] = reader.getExactValue(nodes[key]);
    else reader.addError(nodes[key], `the rule ${JSON.stringify(rule.name)} sends no "${key}"`, hint);
  }
  return { rule, node, offsetMs: readOffset(reader, "at", nodes.at), output };
}

/** Reads one test. Errors are added to `reader`. Returns undefined if the test cannot run. */
export function readRuleTest(reader: ListItemReader, file: RulesFile): RuleTest | undefined {
  const { values, nodes } = reader.readFields(RULE_TEST_SCHEMA);
  const hasNoMessages = nodes.duration && !(nodes.content ?? nodes.data ?? nodes.messages);
  const kind = hasNoMessages ? undefined : reader.requireOneOf(["content", "data", "messages"], nodes);
  let messages: ChannelMessage[] = [];
  if (kind === "content" || kind === "data") messages = [createMessage(reader, file, nodes, 0, 1)];
  else if (values.messages && nodes.messages) messages = readTimeline(reader, file, nodes.messages, nodes);
  const lastMessage = messages.at(-1);
  const lastOffsetMs = lastMessage ? Date.parse(lastMessage.timestamp) - TEST_START_TIME : 0;
  const durationMs = readOffset(reader, "duration", nodes.duration) ?? lastOffsetMs;
  if (durationMs < lastOffsetMs)
    reader.addError(nodes.duration, `duration "${values.duration}" ends before the last message`, "Extend it.");
  if (reader.hasErrors) return undefined;
  const firingNodes = nodes.fires?.children ?? [];
  return {
    messages,
    durationMs,
    isTimeline: Boolean(nodes.messages ?? nodes.duration),
    expectedFirings: firingNodes.flatMap((node) => readExpectedFiring(reader, file, node) ?? []),
    firesNode: nodes.fires,
  };
}
