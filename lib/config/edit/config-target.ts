import { join } from "node:path";
import { AppError } from "../../util/errors.ts";
import type { Caller } from "../../util/process/caller.ts";
import type { Entry } from "../file/entry.ts";
import {
  createFileLayer,
  findProject,
  getUserServerFile,
  listProjectDirectories,
  OWN_PROJECT_FILE,
} from "../layers.ts";
import { applyEnvFileTrust } from "../resolve/resolve-server.ts";
import { computeEntryFingerprint, grantTrust, readTrustGrants } from "../trust.ts";
import { editServerFile, type ServerFileEditor } from "./server-file-editor.ts";

/** A server file, and the project directory if the file is a project's. */
export interface ConfigTarget {
  file: string;
  project?: string;
}

/** The file that receives new entries. */
export function selectConfigFile(caller: Caller, { user, project }: { user: boolean; project: boolean }): ConfigTarget {
  if ([user, project, caller.configFile].filter(Boolean).length > 1)
    throw new AppError("usage", "--user, --project and --mcp-config each choose a file", "Give one of them.");
  if (!project) return { file: caller.configFile ?? getUserServerFile(caller) };
  const directory = findProject(caller)?.directory ?? listProjectDirectories(caller).at(-1);
  if (!directory) throw new AppError("usage", "the home directory is never a project", "Omit --project.");
  // The project's other files are read by other tools, which know only some of chatcli's fields.
  return { file: join(directory, OWN_PROJECT_FILE), project: directory };
}

export function assertNotPluginEntry({ name, plugin }: Entry): void {
  if (plugin === undefined) return;
  const hint = `Disable it with "chatcli config disable ${name}", or replace it with "chatcli config add".`;
  throw new AppError("usage", `server "${name}" belongs to the plugin "${plugin}"`, hint);
}

/** Changes one entry. In a project, an entry that the user adds, or edits while it is trusted, is trusted. */
export async function editEntry(
  caller: Caller,
  { file, project }: ConfigTarget,
  name: string,
  change: (editor: ServerFileEditor) => void,
): Promise<void> {
  let previous: { fingerprint: string; envFile?: string } | undefined;
  const { document, entries } = await editServerFile(file, (editor) => {
    const entry = editor.entries.get(name);
    previous = entry && { fingerprint: computeEntryFingerprint(editor.document, entry), envFile: entry.spec.envFile };
    change(editor);
  });
  const entry = entries.get(name);
  if (!project || !entry) return;
  const grant = readTrustGrants(caller.home, project).get(name);
  if (previous && previous.fingerprint !== grant?.fingerprint) return;
  const editedEntry: Entry = {
    ...entry,
    directory: project,
    variables: createFileLayer(caller, file, project).variables,
    fingerprint: computeEntryFingerprint(document, entry),
    trustedEnvFiles: grant?.envFiles ?? {},
  };
  // Naming an envFile trusts its content. Any other edit must not, since the file may have changed in the meantime.
  const hasNewEnvFile = entry.spec.envFile !== previous?.envFile;
  await grantTrust(caller.home, project, [hasNewEnvFile ? applyEnvFileTrust(editedEntry, caller) : editedEntry]);
}
