// Warns the first call on a new session if it may expect state that the server does not have.

import { consumeStateLoss } from "../registry/state-loss.ts";
import { SERVE_DAEMON_NAME } from "../util/io/run-paths.ts";
import { COMMAND_ONCE_HINT, COMMAND_OUTPUT_DIFFERENCE } from "./command-outputs.ts";
import type { Instance } from "./instance.ts";
import { describeKeyDifference, getSessionName, isSupersededBy } from "./instance-spec.ts";
import type { McpSession } from "./mcp-session.ts";
import type { InstancePool } from "./pool.ts";

export const SUPERSEDED_BY_SERVE = "serve has taken it over";
const SESSION_HINT = "To keep a script on one instance, pass --session NAME or set CHATCLI_SESSION.";

function formatRestartWarning({ name }: Instance, reason: string): string {
  return `server "${name}" was restarted, and its earlier state is gone: ${reason}`;
}

function formatSecondInstanceWarning({ name }: Instance, explanation: string): string {
  return `this call started a second instance of server "${name}", which has none of the first one's state. ${explanation}`;
}

/** A caller that names a new session expects new instances, so only an instance in that session counts. */
function isRelevantSession(instance: Instance, otherSession: string | undefined): boolean {
  const session = getSessionName(instance);
  return session === undefined || otherSession === session;
}

/** Returns the most similar connected instance of the same entry in `pool` that has served calls. */
function findSibling(pool: InstancePool, instance: Instance): Instance | undefined {
  const getDistance = (other: Instance): number =>
    getSessionName(other) === getSessionName(instance)
      ? describeKeyDifference(instance.key, other.key).length
      : Number.MAX_SAFE_INTEGER;
  return [...pool.instances]
    .filter((other) => other !== instance && other.entryId === instance.entryId)
    .filter((other) => other.lastCalledSession && other.session && isRelevantSession(instance, getSessionName(other)))
    .sort((a, b) => getDistance(a) - getDistance(b))[0];
}

function describeSiblingDifference(instance: Instance, sibling: Instance): string {
  if (sibling.keyId === instance.keyId) return `They differ in: ${COMMAND_OUTPUT_DIFFERENCE}. ${COMMAND_ONCE_HINT}`;
  const difference = `They differ in: ${describeKeyDifference(instance.key, sibling.key)}.`;
  const canShareSession = getSessionName(instance) === undefined && sibling.resolved.key === instance.resolved.key;
  return canShareSession ? `${difference} ${SESSION_HINT}` : difference;
}

/** Warns of an instance of the same entry that has served calls in an on-demand daemon other than this process. */
function getOtherDaemonWarning(pool: InstancePool, instance: Instance): string | undefined {
  for (const [daemonName, { instances = [], confinement = {} }] of pool.record.readOtherRecords()) {
    const siblings = instances.filter(
      ({ used, entryId, session }) =>
        used && entryId === instance.entryId && isRelevantSession(instance, session ?? undefined),
    );
    if (siblings.length === 0 || daemonName === SERVE_DAEMON_NAME) continue;
    if (pool.record.name !== SERVE_DAEMON_NAME) {
      const difference =
        describeKeyDifference({ parts: instance.owner.confinement, env: {} }, { parts: confinement, env: {} }) ||
        "the build of chatcli";
      return formatSecondInstanceWarning(instance, `They cannot share a daemon, since they differ in: ${difference}.`);
    }
    const isShared = instance.entry.shared || instance.consumesMessages;
    if (siblings.some((sibling) => isSupersededBy(sibling, instance, isShared))) {
      return formatRestartWarning(instance, SUPERSEDED_BY_SERVE);
    }
  }
  return undefined;
}

/** Records that `session` serves a call. Returns a warning if it is the session's first, and earlier state is missing. */
export function getStateLossWarning(pool: InstancePool, instance: Instance, session: McpSession): string | undefined {
  const previousSession = instance.lastCalledSession;
  // A closed session serves no call: the call is resent on the next one.
  if (previousSession === session || session.connection.closeSignal.aborted) return undefined;
  instance.lastCalledSession = session;
  pool.notifyChange(instance);
  if (previousSession) {
    if (session.connection.transport.kind === "stdio") return formatRestartWarning(instance, "its process ended");
    // A remote server of revision 2026-07-28 or later has no session state.
    return session.connection.isModern ? undefined : formatRestartWarning(instance, "its session ended");
  }
  if (!pool.isPersistent) return undefined;
  const reason = consumeStateLoss(pool.record.home, instance.keyId);
  const sibling = findSibling(pool, instance);
  // A `${cmd:…}` whose output changes for each call also causes evictions, and is the more useful cause to name.
  if (reason && sibling?.keyId !== instance.keyId) return formatRestartWarning(instance, reason);
  if (sibling) return formatSecondInstanceWarning(instance, describeSiblingDifference(instance, sibling));
  return getOtherDaemonWarning(pool, instance);
}
