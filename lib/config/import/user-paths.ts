import { resolve } from "node:path";
import type { Caller } from "../../util/process/caller.ts";

/** The settings directories of desktop programs on Linux, macOS and Windows. */
const APP_DATA_DIRECTORIES = ["$XDG_CONFIG_HOME", ".config", "Library/Application Support", "$APPDATA"];

export function listAppDataPaths(path: string): string[] {
  return APP_DATA_DIRECTORIES.map((directory) => `${directory}/${path}`);
}

/** Resolves each path against the home directory, or the directory in its leading `$VARIABLE` if that is set. */
export function resolveUserPaths(paths: string[], { env, cwd }: Caller): string[] {
  return paths.flatMap((path) => {
    const [, variable = "HOME", relativePath = path] = /^\$(\w+)\/(.*)/.exec(path) ?? [];
    const directory = env[variable];
    return directory ? [resolve(cwd, directory, relativePath)] : [];
  });
}
