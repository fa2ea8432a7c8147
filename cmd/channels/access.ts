// Shared by the channel and trigger commands: read access to the store, and the check for a running `serve`.
import type { ChannelStore } from "../../lib/channels/channel-store.ts";
import type { ReadOffsets } from "../../lib/channels/read-offsets.ts";
import { hasSocket } from "../../lib/registry/socket-paths.ts";
import { START_SERVE_HINT } from "../../lib/util/errors.ts";
import { SERVE_DAEMON_NAME } from "../../lib/util/io/run-paths.ts";
import { createRequestCallbacks, openApi } from "../cli/api.ts";
import type { CommandContext } from "../cli/command.ts";

export const NOT_RECORDING = "nothing is being recorded, since serve is not running";

/** Opens the home's store for reading, until the command ends. SQLite is loaded only then. */
export async function openChannelStore({ caller: { home }, defer }: CommandContext): Promise<ChannelStore> {
  const store = new (await import("../../lib/channels/channel-store.ts")).ChannelStore(home);
  defer(() => store.database.close());
  return store;
}

/** Reads the offsets of `consumer`, or the user's. A new reader is stored, so that others' acks no longer move it. */
export async function openReadOffsets(
  context: CommandContext,
  consumer?: string,
  session?: string,
): Promise<ReadOffsets> {
  const { ReadOffsets } = await import("../../lib/channels/read-offsets.ts");
  const offsets = new ReadOffsets(await openChannelStore(context), consumer, session);
  if (offsets.isNewReader) await openApi(context).ack({ consumer, session, seq: 0 }, createRequestCallbacks(context));
  return offsets;
}

/** Whether `serve` is running. If it was killed, its servers are terminated and its files removed. */
export async function isServing({ caller: { home } }: CommandContext): Promise<boolean> {
  if (!hasSocket(home, SERVE_DAEMON_NAME)) return false;
  if ((await import("../../lib/registry/process-records.ts")).readLiveRecord(home, SERVE_DAEMON_NAME)) return true;
  await (await import("../../lib/registry/daemon-locks.ts")).reapDeadDaemons(home);
  return false;
}

export async function warnUnlessServing(context: CommandContext, warning: string = NOT_RECORDING): Promise<void> {
  if (!(await isServing(context))) context.ui.warn(`${warning}. ${START_SERVE_HINT}`);
}
