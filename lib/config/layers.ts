import { existsSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { tryStat } from "../util/io/files.ts";
import type { Caller } from "../util/process/caller.ts";
import { quoteShellWord } from "../util/text/words.ts";
import { JsonDocument } from "./file/document.ts";
import { readServerFile, type ServerFile } from "./file/server-file.ts";
import { FileSnapshot } from "./file/snapshot.ts";
import { computeEntryFingerprint, hasTrustGrants } from "./trust.ts";

/** One source of server entries. */
export interface ConfigLayer {
  file: string;
  /** The project directory, for a layer that needs trust. */
  project?: string;
  /** Variables that the layer's entries may use in addition to the environment. */
  variables: Record<string, string>;
  read(): ServerFile & { document: JsonDocument };
}

export const OWN_PROJECT_FILE = ".chatcli/mcp_servers.json";
const PROJECT_FILES = [".mcp.json", ".jarvis-code/mcp.json", OWN_PROJECT_FILE];

export function getUserServerFile(caller: Caller): string {
  return join(caller.home, "mcp_servers.json");
}

/** The caller's home directory. Like every path from the environment, it may be relative to the caller's directory. */
export function getUserHome({ env, cwd }: Pick<Caller, "env" | "cwd">): string {
  return resolve(cwd, env.HOME || "/");
}

export function getJarvisHome(caller: Caller): string {
  return resolve(caller.cwd, caller.env.JARVIS_CODE_HOME || join(getUserHome(caller), ".jarvis-code"));
}

export function getSettingsFiles(caller: Caller): string[] {
  return [getJarvisHome(caller), caller.home].map((directory) => join(directory, "config.toml"));
}

function getUserServerFiles(caller: Caller): string[] {
  return [join(getJarvisHome(caller), "mcp.json"), getUserServerFile(caller)];
}

/** The candidate project directories, nearest first: `cwd` up to the git root, or only `cwd` outside a repository. */
export function listProjectDirectories(caller: Caller, snapshot = new FileSnapshot()): string[] {
  const ancestors = [caller.cwd];
  for (let path = caller.cwd; path !== dirname(path); path = dirname(path)) ancestors.push(dirname(path));
  const gitRootIndex = ancestors.findIndex((directory) => snapshot.trackPath(join(directory, ".git")));
  const directories = ancestors.slice(0, Math.max(gitRootIndex, 0) + 1);
  const homeIndex = directories.indexOf(resolveRealPath(getUserHome(caller)));
  return homeIndex < 0 ? directories : directories.slice(0, homeIndex);
}

/** Resolves symlinks if `path` exists. */
export function resolveRealPath(path: string): string {
  return existsSync(path) ? realpathSync(path) : resolve(path);
}

/** The nearest directory with a project file. */
export function findProject(
  caller: Caller,
  snapshot = new FileSnapshot(),
): { directory: string; files: string[] } | undefined {
  const userFiles = getUserServerFiles(caller).map((file) => join(resolveRealPath(dirname(file)), basename(file)));
  for (const directory of listProjectDirectories(caller, snapshot)) {
    // Under sudo or cron the directory may be unreadable. Skipping an untrusted one is safe, as its servers never run.
    if (!tryStat(`${directory}/.`) && !hasTrustGrants(caller.home, directory)) continue;
    const files = PROJECT_FILES.map((file) => join(directory, file)).filter(
      (file) => !userFiles.includes(file) && snapshot.trackPath(file),
    );
    if (files.length > 0) return { directory, files };
  }
  return undefined;
}

export function createFileLayer(caller: Caller, file: string, project?: string): ConfigLayer {
  const isInEditorDirectory = /^\.(vscode|cursor)$/.test(basename(dirname(file)));
  const workspaceFolder = project ?? (isInEditorDirectory ? dirname(dirname(file)) : caller.cwd);
  const variables = {
    workspaceFolder,
    workspaceFolderBasename: basename(workspaceFolder),
    userHome: getUserHome(caller),
  };
  const read: ConfigLayer["read"] = () => {
    // A cloned repository can contain a symlink to a device or a pipe, on which a read could block forever.
    const isRegularFile = !project || tryStat(file)?.isFile() !== false;
    const document = new JsonDocument(file, isRegularFile ? undefined : "{}");
    if (!isRegularFile)
      document.addError({ offset: 0 }, "the path is not a regular file", "Replace it with one, or remove it.");
    const content = readServerFile(document);
    if (content.error && file.endsWith(".toml"))
      content.error.hint = `Convert the file: chatcli config import ${quoteShellWord(file)}`;
    if (project) for (const entry of content.entries) entry.fingerprint = computeEntryFingerprint(document, entry);
    return { ...content, document };
  };
  return { file, project, variables, read };
}

/** The caller's existing server files, in ascending precedence. Plugins have lower precedence than all of them. */
export function findLayers(caller: Caller, snapshot = new FileSnapshot()): ConfigLayer[] {
  if (caller.configFile) {
    snapshot.trackPath(caller.configFile);
    return [createFileLayer(caller, caller.configFile)];
  }
  const project = findProject(caller, snapshot);
  const userFiles = getUserServerFiles(caller).filter((file) => snapshot.trackPath(file));
  const projectLayers = project?.files.map((file) => createFileLayer(caller, file, project.directory)) ?? [];
  return [...userFiles.map((file) => createFileLayer(caller, file)), ...projectLayers];
}
