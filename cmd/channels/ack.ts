import type { AckRequest } from "../../lib/protocol/channels.ts";
import { AppError } from "../../lib/util/errors.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { defineCommand, type ParameterMap, type ParsedValues } from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";
import { MESSAGE_FLAGS } from "../flags/message.ts";

const ACK_PARAMETERS = {
  seq: { type: "positional", description: "The seq of the last message to mark" },
  channel: { type: "positional", description: "With --consumer: only this channel, or a prefix such as 'alerts/*'" },
  all: { type: "boolean", description: "Mark every message" },
  consumer: MESSAGE_FLAGS.consumer,
  delete: { type: "boolean", description: "Delete the offsets of --consumer instead" },
} as const satisfies ParameterMap;

function parseAckRequest({ seq, channel, all, consumer }: ParsedValues<typeof ACK_PARAMETERS>): AckRequest {
  // --all replaces the seq, so the only positional argument is then the channel.
  const isChannelOnly = all && channel === undefined && consumer !== undefined && /\D/.test(seq ?? "");
  if (isChannelOnly) return { consumer, channel: seq };
  if (all === (seq !== undefined))
    throw new AppError(
      "usage",
      "exactly one of <seq> and --all is required",
      "Write chatcli channels ack 42, or ack --all.",
    );
  if (channel !== undefined && consumer === undefined) {
    const message = `acknowledging only the channel "${channel}" needs --consumer`;
    throw new AppError("usage", message, "Your own read mark covers all channels.");
  }
  return { seq: parseIntegerFlag("the seq", seq), channel, consumer };
}

export default defineCommand({
  description: "Mark the messages up to and including SEQ as read.",
  args: ACK_PARAMETERS,
  examples: ["chatcli channels ack 42", "chatcli channels ack --all", "chatcli channels ack 42 ci --consumer bot"],
  async run(flags, context) {
    const { ui } = context;
    const { consumer } = flags;
    const api = openApi(context);
    const callbacks = createRequestCallbacks(context);
    if (flags.delete) {
      const hint = "Write chatcli channels ack --consumer NAME --delete.";
      if (consumer === undefined || flags.seq !== undefined || flags.all)
        throw new AppError("usage", "--delete takes only --consumer", hint);
      await api.deleteConsumer({ consumer }, callbacks);
      return ui.json ? ui.printJson({ deleted: consumer }) : ui.printNotice(`Deleted consumer ${consumer}.`);
    }
    const result = await api.ack(parseAckRequest(flags), callbacks);
    if (ui.json) return ui.printJson(result);
    ui.printNotice(`Read through ${result.readThrough}; ${result.unread} unread.`);
  },
});
