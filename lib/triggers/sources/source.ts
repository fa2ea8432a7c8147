import { getMessageData, MAX_MESSAGE_DEPTH } from "../../channels/message.ts";
import type { MessageLog } from "../../channels/message-log.ts";
import type { StateDatabase } from "../../channels/state-database.ts";
import { AppError, toAppError } from "../../util/errors.ts";
import { getValueAtPath, toText } from "../../util/json/values.ts";
import type { TriggerContext } from "../context.ts";
import type { SourceConfig } from "./source-config.ts";

/** The most messages that one delivery or one poll result may contain. */
export const MAX_ITEM_COUNT = 100_000;

/** The dependencies that `serve` passes to its sources. */
export interface SourceContext extends TriggerContext {
  database: StateDatabase;
  messageLog: MessageLog;
}

/** The key includes the kind, since an edit may turn a poll into a webhook of the same name. */
function getHealthKey({ name, poll }: SourceConfig): string {
  return `${poll ? "poll" : "webhook"} ${name}`;
}

/** Records a health problem for `source` until `clearSourceError`. */
export function reportSourceError({ health }: SourceContext, source: SourceConfig, error: unknown): void {
  const { message: reason, hint } = toAppError(error);
  const message = `source "${source.name}" is failing: ${reason}`;
  health.reportIssue(getHealthKey(source), { severity: "problem", source: source.name, message, hint });
}

export function clearSourceError({ health }: SourceContext, source: SourceConfig): void {
  health.clearIssue(getHealthKey(source));
}

/** The keys in a source's `each`. The path `.` has none. */
export function parseEachPath(each: string): string[] {
  return each.split(".").filter(Boolean);
}

function createEachError(message: string): AppError {
  return new AppError("usage", message, 'Check the source\'s "each".');
}

/** The message contents in `text`: all of `text`, or each item of the array at the source's `each`. */
export function splitContent({ each }: SourceConfig, text: string): string[] {
  if (!each) return [text];
  const data = getMessageData({ content: text });
  if (data === undefined)
    throw createEachError(`the content is not JSON, or is nested over ${MAX_MESSAGE_DEPTH} levels deep`);
  const items = getValueAtPath(data, parseEachPath(each));
  // Go serializes a nil slice as null.
  if (items === null) return [];
  if (!Array.isArray(items)) throw createEachError(`there is no array at "${each}"`);
  if (items.length > MAX_ITEM_COUNT)
    throw createEachError(`the array at "${each}" is over the limit of ${MAX_ITEM_COUNT} items`);
  return items.map(toText);
}
