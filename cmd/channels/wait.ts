import { followLog } from "../../lib/channels/follow.ts";
import { AppError, getErrorMessage, START_SERVE_HINT } from "../../lib/util/errors.ts";
import { formatDuration } from "../../lib/util/text/duration.ts";
import { defineCommand } from "../cli/command.ts";
import { parseTimeoutFlag } from "../cli/parse.ts";
import { MESSAGE_FLAGS, parseMessageQuery, warnAboutMissedMessages } from "../flags/message.ts";
import { isServing, NOT_RECORDING, openChannelStore } from "./access.ts";

async function createContentMatcher(source: string | undefined): Promise<(content: string) => boolean> {
  if (source === undefined) return () => true;
  const { compileRegex } = await import("../../lib/util/text/regex.ts");
  try {
    return compileRegex(source);
  } catch (error) {
    throw new AppError("usage", `invalid --match: ${getErrorMessage(error)}`, "Use RE2 syntax, as in Go.");
  }
}

export default defineCommand({
  description: "Wait for a new message that matches, and print its content.",
  args: {
    ...MESSAGE_FLAGS,
    match: { type: "string", valueHint: "regex", description: "An RE2 expression that the content must match" },
    timeout: { type: "string", valueHint: "time", description: "Exit 5 if nothing matches within this time" },
  },
  examples: ["chatcli channels wait deploys --match 'done|failed' --timeout 10m"],
  async run(flags, context) {
    const { ui, caller } = context;
    const timeoutMs = parseTimeoutFlag(flags.timeout);
    const query = await parseMessageQuery(flags, context);
    const since = query.since ?? (await openChannelStore(context)).lastSeq;
    const isMatch = await createContentMatcher(flags.match);
    const timeout = new AbortController();
    if (timeoutMs) {
      const message = `no matching message arrived within ${formatDuration(timeoutMs)}`;
      const timer = setTimeout(() => timeout.abort(new AppError("timeout", message, "Raise --timeout.")), timeoutMs);
      context.defer(() => clearTimeout(timer));
    }
    const signal = AbortSignal.any([context.signal, timeout.signal]);
    for await (const { messages, missed } of followLog(caller.home, { ...query, since }, signal)) {
      warnAboutMissedMessages(ui, missed);
      const match = messages.find(({ content }) => isMatch(content));
      if (match) return ui.json ? ui.printJson(match) : ui.print(match.content);
      if (!(await isServing(context))) throw new AppError("unreachable", NOT_RECORDING, START_SERVE_HINT);
    }
  },
});
