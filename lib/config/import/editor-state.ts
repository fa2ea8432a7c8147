// Reads which servers are disabled in VS Code and Cursor, from their SQLite databases of UI state.
import { globSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { fileURLToPath } from "node:url";
import { AppError, getErrorMessage } from "../../util/errors.ts";
import { readFileIfExists, tryStat } from "../../util/io/files.ts";
import { tryParseJson } from "../../util/json/values.ts";
import { resolveRealPath } from "../layers.ts";
import { type DisabledLookupFactory, getSetting } from "./disabled-servers.ts";
import { listAppDataPaths, resolveUserPaths } from "./user-paths.ts";

export const VSCODE_USER_DIRECTORIES = ["Code/User", "Code - Insiders/User"].flatMap(listAppDataPaths);
const CURSOR_USER_DIRECTORIES = listAppDataPaths("Cursor/User");
const BUSY_TIMEOUT_MS = 2000;

/** The JSON array under `key` in the database of a storage `directory`, or undefined if there is none. */
function readStoredArray<Item>(directory: string, key: string): Item[] | undefined {
  const file = join(directory, "state.vscdb");
  if (!tryStat(file)?.size) return undefined;
  try {
    using database = new DatabaseSync(file, { readOnly: true, timeout: BUSY_TIMEOUT_MS });
    const row = database.prepare("SELECT CAST(value AS TEXT) AS json FROM ItemTable WHERE key = ?").get(key);
    return row && [...JSON.parse(String(row.json))];
  } catch (error) {
    const message = `cannot read the disabled servers in ${file}: ${getErrorMessage(error)}`;
    throw new AppError("config", message, "Close the editor, and run the import again.");
  }
}

/** The storage directories of the workspace for `project`, or of every workspace if it is undefined. */
function listWorkspaceDirectories(userDirectory: string, project?: string): string[] {
  const files = globSync("workspaceStorage/*/workspace.json", { cwd: userDirectory });
  const directories = files.map((file) => join(userDirectory, dirname(file)));
  if (!project) return directories;
  return directories.filter((directory) => {
    const uri = String(getSetting(tryParseJson(readFileIfExists(join(directory, "workspace.json")) ?? ""), "folder"));
    return uri.startsWith("file:///") && resolveRealPath(fileURLToPath(uri)) === resolveRealPath(project);
  });
}

/** VS Code stores pairs of a server's id and whether it is enabled. A workspace's pair overrides the profile's. */
export const createVscodeDisabledLookup: DisabledLookupFactory = (_, { file, project }, caller) => {
  const userDirectories = project ? resolveUserPaths(VSCODE_USER_DIRECTORIES, caller) : [dirname(file)];
  const directories = userDirectories.flatMap((directory) => [
    join(directory, "globalStorage"),
    ...(project ? listWorkspaceDirectories(directory, project) : []),
  ]);
  const states = new Map(
    directories.flatMap((each) => readStoredArray<[string, boolean]>(each, "mcp.enablement") ?? []),
  );
  return (server) => states.get(`mcp.config.${project ? "ws0" : "usrlocal"}.${server}`) === false;
};

/** Cursor stores the ids of disabled servers. Without a global list, it disables a user's server in a workspace. */
export const createCursorDisabledLookup: DisabledLookupFactory = (_, { project }, caller) => {
  const disabledIds = resolveUserPaths(CURSOR_USER_DIRECTORIES, caller).flatMap((directory) => {
    const globalIds = readStoredArray(join(directory, "globalStorage"), "cursor/disabledGlobalMcpServers");
    if (globalIds && !project) return globalIds;
    const workspaces = listWorkspaceDirectories(directory, project);
    return workspaces.flatMap((each) => readStoredArray(each, "cursor/disabledMcpServers") ?? []);
  });
  return (server) => disabledIds.includes(project ? `project-0-${basename(project)}-${server}` : `user-${server}`);
};
