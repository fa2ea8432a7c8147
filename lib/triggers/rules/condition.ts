import { type Condition, type ConditionVariables, compileCondition } from "../../cel/compile.ts";
import { type ChannelMessage, getMessageData } from "../../channels/message.ts";

const MESSAGE_VARIABLES: ConditionVariables<ChannelMessage> = {
  subject: "the message",
  getLength: ({ content, metadata }) => content.length + (metadata ? JSON.stringify(metadata).length : 0),
  strings: {
    content: (message) => message.content,
    server: (message) => message.serverName,
    channel: (message) => message.channel,
  },
  json: { data: getMessageData, metadata: (message) => message.metadata },
};

/** Compiles a trigger rule's `when`. Throws if `source` is invalid. Import this module lazily, since it loads CEL. */
export function compileMessageCondition(source: string): Condition<ChannelMessage> {
  return compileCondition(source, MESSAGE_VARIABLES);
}
