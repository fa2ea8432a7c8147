import { existsSync } from "node:fs";
import { ChannelStore } from "../channels/channel-store.ts";
import { listConsumers } from "../channels/read-offsets.ts";
import { getStatePath, retryOnStorageError, StateDatabase } from "../channels/state-database.ts";
import { isAbsent } from "../config/file/stat.ts";
import type { Activity } from "../protocol/channels.ts";
import { getRulesPath } from "./rules/rules-file.ts";
import { FiringStore } from "./store/firing-store.ts";
import { PauseStore } from "./store/pause-store.ts";

const LOCK_TIMEOUT_MS = 2000;
const MAX_NOTIFICATION_COUNT = 5;

/** Read in place of an absent `state.db`. Creating its tables for each request would add a tenth to a warm `status`. */
let emptyDatabase: StateDatabase | undefined;

export function getActivity(store: ChannelStore): Activity {
  const firings = new FiringStore(store.database);
  const counts = store.getCounts();
  const notifications = counts.unread > 0 ? firings.listUnreadNotifications(store.ackedSeq) : [];
  const pauses = new PauseStore(store.database).listActive(Date.now());
  const { pending = 0, queued = 0 } = firings.countByState("open");
  const dayStart = Date.now() - 86_400_000;
  return {
    ...counts,
    consumers: listConsumers(store),
    hasRulesFile: !isAbsent(getRulesPath(store.home)),
    paused: pauses.some(({ rule }) => rule === null),
    pauses,
    pending,
    queued,
    deadLetters: firings.countByState("dead", "pruned"),
    runs: {
      failed: firings.countEndedSince("failed", dayStart),
      interrupted: firings.countEndedSince("interrupted", dayStart),
      skipped: firings.countEndedSince("skipped", dayStart),
    },
    notifications: notifications
      .slice(-MAX_NOTIFICATION_COUNT)
      .map(({ id, rule, seq, prompt }) => ({ id, rule, seq, prompt })),
  };
}

/** For a process that does not keep `state.db` open. A command that creates or closes the file locks out readers. */
export function readActivity(home: string): Promise<Activity> {
  const readStore = (): Activity => {
    if (!existsSync(getStatePath(home))) {
      emptyDatabase ??= new StateDatabase();
      return getActivity(new ChannelStore(home, { access: "read" }, emptyDatabase));
    }
    using store = new ChannelStore(home, { access: "read", busyTimeoutMs: 0 });
    return getActivity(store);
  };
  return retryOnStorageError(readStore, AbortSignal.timeout(LOCK_TIMEOUT_MS));
}
