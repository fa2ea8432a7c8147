import { loadConfig } from "../../lib/config/config.ts";
import type { Entry } from "../../lib/config/file/entry.ts";
import { type RemoteServer, resolveServer } from "../../lib/config/resolve/resolve-server.ts";
import { resolveSecretCommands } from "../../lib/config/resolve/secret-commands.ts";
import { findEntry } from "../../lib/config/resolve/target.ts";
import { ProcessRecordWriter } from "../../lib/registry/process-records.ts";
import { AppError } from "../../lib/util/errors.ts";
import type { CommandContext } from "../cli/command.ts";
import { parseTarget } from "../flags/server.ts";

/** The remote server that `login` or `logout` names. It need not be enabled. */
export async function resolveLoginTarget(
  word: string,
  header: string[],
  { caller, signal }: CommandContext,
): Promise<{ entry: Entry; resolved: RemoteServer }> {
  const { target = word } = parseTarget({ header }, [word]);
  const entry = findEntry(target, loadConfig(caller), caller);
  const resolved = resolveServer({ ...entry, enabled: true }, caller);
  if (resolved.transport === "stdio") {
    const message = `server "${entry.name}" is a local program, which has no login`;
    throw new AppError("usage", message, 'Give it its credentials in its entry\'s "env".');
  }
  const children = new ProcessRecordWriter(caller);
  const resolvedWithSecrets = resolveSecretCommands(resolved, { children, signal }).finally(() => children.close());
  return { entry, resolved: await resolvedWithSecrets };
}
