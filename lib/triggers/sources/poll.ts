import { truncateMessage } from "../../channels/message.ts";
import { retryOnStorageError } from "../../channels/state-database.ts";
import { sleepUntilAborted } from "../../util/async/abort.ts";
import { AppError } from "../../util/errors.ts";
import { getValueAtPath, toText, tryParseJson } from "../../util/json/values.ts";
import { computeDigest } from "../../util/text/digest.ts";
import { callAsScript, type ToolOutput } from "../script-call.ts";
import { clearSourceError, parseEachPath, reportSourceError, type SourceContext, splitContent } from "./source.ts";
import type { SourceConfig } from "./source-config.ts";

type PollSource = SourceConfig & Required<Pick<SourceConfig, "poll">>;

/** The stored state of a poll. */
interface PollCheckpoint {
  /** The digest of the call, `each` and `key`. If it changes, the next result is a new baseline. */
  origin: string;
  /** The last seq at the time of saving. It identifies this checkpoint in append keys. */
  seq: number;
  /** The key of each item, and the digest of its content. */
  seen: [string, string][];
}

/** The digest of the item's `key` field, or of its whole `content` if that field is missing, null or empty. */
function computeItemKey({ each, key }: SourceConfig, content: string): string {
  if (!each) return "";
  const keyValue = key ? getValueAtPath(tryParseJson(content), key.split(".")) : undefined;
  return computeDigest(toText(keyValue ?? "") || content);
}

/** Maps each item's key to its content. An item with a duplicate key is keyed by its content, so it hides no other. */
function indexItems(source: SourceConfig, contents: string[]): Map<string, string> {
  const lacksKey = (content: string): boolean => computeItemKey(source, content) === computeDigest(content);
  if (source.key && contents.length > 0 && contents.every(lacksKey))
    throw new AppError("config", `no item has "${source.key}"`, 'Check the source\'s "key".');
  const items = new Map<string, string>();
  for (const content of new Set(contents)) {
    const itemKey = computeItemKey(source, content);
    items.set(items.has(itemKey) ? computeDigest(content) : itemKey, content);
  }
  return items;
}

/**
 * The text that `each` splits: the tool's text if it has an array at that path, and otherwise `structuredContent`.
 * The Python SDK sends a list as `{"result": […]}` and as one text block for each item, so the text of a list with one
 * item is valid JSON, and may have a `result` of its own.
 */
function selectPolledText({ each }: SourceConfig, { text, structuredText }: ToolOutput): string {
  if (!each || !structuredText) return text;
  const path = parseEachPath(each);
  const candidates = each === "result" ? [structuredText, text] : [text, structuredText];
  const withArray = candidates.find((candidate) => Array.isArray(getValueAtPath(tryParseJson(candidate), path)));
  if (withArray !== undefined) return withArray;
  return tryParseJson(text) === undefined ? structuredText : text;
}

/** Calls tools at intervals, and stores a message for each new or changed item in their results. */
export class PollRunner {
  readonly #context: SourceContext;
  /** Keyed by each source's config as JSON, so that an edit restarts the poll. */
  readonly #runningPolls = new Map<string, { controller: AbortController; stopped: Promise<void> }>();

  constructor(context: SourceContext) {
    this.#context = context;
  }

  async applySources(sources: SourceConfig[]): Promise<void> {
    const polls = sources.filter((source): source is PollSource => source.poll !== undefined);
    const configuredPolls = new Map(polls.map((source) => [JSON.stringify(source), source]));
    for (const [configJson, { controller, stopped }] of this.#runningPolls) {
      // A poll that is unchanged keeps running, and is removed from those to start.
      if (configuredPolls.delete(configJson)) continue;
      controller.abort();
      await stopped;
      this.#runningPolls.delete(configJson);
    }
    for (const [configJson, source] of configuredPolls) {
      const controller = new AbortController();
      this.#runningPolls.set(configJson, { controller, stopped: this.#runPollLoop(source, controller.signal) });
    }
  }

  async #runPollLoop(source: PollSource, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      try {
        await this.#pollSource(source, signal);
        clearSourceError(this.#context, source);
      } catch (error) {
        if (!signal.aborted) reportSourceError(this.#context, source, error);
      }
      await sleepUntilAborted(source.poll.everyMs, signal);
    }
    clearSourceError(this.#context, source);
  }

  /** The first result is the baseline, and makes no message. */
  async #pollSource(source: PollSource, signal: AbortSignal): Promise<void> {
    const { name, channel = "default", poll, each, key } = source;
    const { messageLog, database } = this.#context;
    const output = await callAsScript({ context: this.#context, caller: `poll:${name}`, signal }, poll);
    const items = indexItems(source, splitContent(source, selectPolledText(source, output)));
    const seen = new Map(items.entries().map(([key, content]) => [key, computeDigest(content)]));
    const origin = computeDigest(JSON.stringify([poll.server, poll.tool, poll.args, each, key]));
    const saved: PollCheckpoint | null = JSON.parse(database.getCheckpoint<string>(`poll ${name}`) ?? "null");
    const previous = saved?.origin === origin ? new Map(saved.seen) : undefined;
    const changed = previous ? [...items].filter(([key]) => previous.get(key) !== seen.get(key)) : [];
    await Promise.all(
      changed.map(([itemKey, content]) => {
        const metadata = { change: previous?.has(itemKey) ? "changed" : "added" };
        // Until the checkpoint is saved, a repeated poll produces the same keys, and so no duplicates.
        const key = JSON.stringify(["poll", name, origin, saved?.seq, itemKey, seen.get(itemKey)]);
        return messageLog.appendMessages([truncateMessage({ serverName: name, channel, content, metadata })], { key });
      }),
    );
    if (changed.length === 0 && previous?.size === seen.size) return;
    const checkpoint = JSON.stringify({ origin, seq: messageLog.lastSeq, seen: [...seen] } satisfies PollCheckpoint);
    await retryOnStorageError(() => database.setCheckpoint(`poll ${name}`, checkpoint), signal);
  }
}
