import { watch } from "node:fs";
import { basename, dirname } from "node:path";
import { onAbort, waitWithTimeout } from "../util/async/abort.ts";
import { createPrivateDirectory } from "../util/io/files.ts";
import { IS_DENO } from "../util/version.ts";
import { getLogPath, type MessagePage, type MessageQuery, readLog } from "./log-reader.ts";

/** The log is also polled, since some file systems send no change events. */
const POLL_INTERVAL_MS = 250;

/**
 * Yields the stored messages of `query`, and then a page of the new ones, without a limit, for each poll.
 * It reads the files in the caller's own process, so it never blocks `serve`, and continues across a restart of it.
 */
export async function* followLog(home: string, query: MessageQuery, signal: AbortSignal): AsyncGenerator<MessagePage> {
  const path = getLogPath(home);
  createPrivateDirectory(dirname(path));
  let changed = Promise.withResolvers<void>();
  // Deno's watcher would drop this process's lock on state.db, by opening and closing it.
  const watcher = IS_DENO ? undefined : watch(dirname(path));
  watcher?.on("change", (_, name) => String(name).startsWith(basename(path)) && changed.resolve());
  watcher?.on("error", () => {});
  const removeAbortListener = onAbort(signal, () => changed.resolve());
  try {
    for (let { since, limit } = query; ; await waitWithTimeout(POLL_INTERVAL_MS, changed.promise)) {
      signal.throwIfAborted();
      changed = Promise.withResolvers();
      const page = readLog(home, { ...query, since, limit });
      if (page.lastSeq > (since ?? 0)) since = page.lastSeq;
      limit = undefined;
      yield page;
    }
  } finally {
    removeAbortListener();
    watcher?.close();
  }
}
