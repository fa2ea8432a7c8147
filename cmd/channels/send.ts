import { assertMessageFits, LOCAL_SERVER, MAX_MESSAGE_BYTES } from "../../lib/channels/message.ts";
import { raceWithAbort } from "../../lib/util/async/abort.ts";
import { AppError, toAppError } from "../../lib/util/errors.ts";
import { readBoundedBytes, readBoundedLines } from "../../lib/util/io/lines.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import { type CommandContext, defineCommand } from "../cli/command.ts";
import { warnUnlessServing } from "./access.ts";

/** Stores a message for each content, and resolves to the seq of the last. */
type ContentSender = (contents: string[]) => Promise<number>;

interface SendSummary {
  stored: number;
  refused: number;
  /** The seq of the last message. */
  seq?: number;
}

/** The maximum message size, plus a line ending. */
const MAX_INPUT_BYTES = MAX_MESSAGE_BYTES + 2;

function parseMetadata(pairs: string[]): Record<string, string> | undefined {
  const entries = pairs.map((pair) => {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (!key) throw new AppError("usage", `--meta ${pair} has no key`, "Write it as --meta key=value.");
    return [key, value];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** An alert matters more than its encoding, so bytes that are not UTF-8 become U+FFFD. */
const decoder = new TextDecoder();

async function readStdinContent({ ui }: CommandContext): Promise<string> {
  const bytes = await readBoundedBytes(ui.readStdinChunks(), MAX_INPUT_BYTES);
  if (!bytes) throw new AppError("usage", "stdin is over the limit of 25 MiB", "Send it in parts, or with --lines.");
  return decoder.decode(bytes).replace(/\r?\n$/, "");
}

/** Sends each line that is not blank. An oversized line is refused, and the others are still stored. */
async function sendLines(sendContents: ContentSender, { ui }: CommandContext): Promise<SendSummary> {
  const summary: SendSummary = { stored: 0, refused: 0 };
  let lineNumber = 0;
  for await (const lines of readBoundedLines(ui.readStdinChunks(), MAX_INPUT_BYTES)) {
    const contents: string[] = [];
    for (const { bytes } of lines) {
      lineNumber++;
      const content = decoder.decode(bytes).replace(/\r$/, "");
      try {
        assertMessageFits({ content });
        if (/[^ \t\r]/.test(content)) contents.push(content);
      } catch (error) {
        summary.refused++;
        ui.warn(`line ${lineNumber} was not stored: ${toAppError(error).message}`);
      }
    }
    if (contents.length > 0) summary.seq = await sendContents(contents);
    summary.stored += contents.length;
  }
  return summary;
}

export default defineCommand({
  description: "Store a message, for rules to react to.\nExit 0 means that it is on disk, with or without serve.",
  args: {
    channel: { type: "positional", required: true, description: "The message's channel" },
    content: { type: "positional", description: "The message's text; - is stdin" },
    meta: { type: "string", multiple: true, valueHint: "key=value", description: "Metadata; repeatable" },
    from: { type: "string", valueHint: "name", description: "The message's server name; local by default" },
    lines: { type: "boolean", description: "Send each line of stdin as it arrives" },
  },
  examples: [
    "chatcli channels send backups 'nightly backup failed' --meta host=db1",
    "tail -F app.log | chatcli channels send app --lines",
  ],
  async run({ channel, content, meta, from = LOCAL_SERVER, lines }, context) {
    const { ui, signal } = context;
    if (lines ? content !== undefined && content !== "-" : content === undefined)
      throw new AppError("usage", "send takes one of: the content, - for stdin, or --lines", "Nothing was stored.");
    const origin = { serverName: from, channel, metadata: parseMetadata(meta) };
    const [api, callbacks] = [openApi(context), createRequestCallbacks(context)];
    const sendContents: ContentSender = (contents) => api.send({ ...origin, contents }, callbacks);
    const text = content === "-" && !lines ? await raceWithAbort(readStdinContent(context), signal) : content;
    const summary = lines
      ? await raceWithAbort(sendLines(sendContents, context), signal)
      : { stored: 1, refused: 0, seq: await sendContents([text ?? ""]) };
    if (ui.json) await ui.printJson(summary);
    // Success prints nothing outside a terminal, because cron emails any output of a job.
    else if (ui.tty.stderr)
      ui.printNotice(lines ? `Stored ${formatCount(summary.stored, "message")}.` : `Stored message ${summary.seq}.`);
    await warnUnlessServing(context, "no rule fires until serve runs");
    return summary.refused > 0 ? 1 : 0;
  },
});
