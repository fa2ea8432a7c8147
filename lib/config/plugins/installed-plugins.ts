import { cpSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import * as v from "valibot";
import { AppError, getErrorMessage } from "../../util/errors.ts";
import { createPrivateDirectory } from "../../util/io/files.ts";
import type { Caller } from "../../util/process/caller.ts";
import { formatSuggestion } from "../../util/text/suggest.ts";
import { quoteShellWord } from "../../util/text/words.ts";
import { formatDiagnostic } from "../file/document.ts";
import type { Entry } from "../file/entry.ts";
import { JsonRecordStore } from "../file/record-store.ts";
import { findProperty } from "../file/server-file.ts";
import type { FileSnapshot } from "../file/snapshot.ts";
import { resolveRealPath } from "../layers.ts";
import { type PluginManifest, readManifest } from "./manifest.ts";

const INSTALLED_PLUGIN_SCHEMA = v.object({
  name: v.string(),
  /** The directory that the plugin was copied from. */
  origin: v.string(),
  /** The name of the copy, which is new for each install. */
  copy: v.string(),
  enabled: v.boolean(),
  /** Each server that was enabled or disabled individually. */
  switches: v.array(v.tuple([v.string(), v.boolean()])),
});

type InstalledPlugin = v.InferOutput<typeof INSTALLED_PLUGIN_SCHEMA>;

export function createPluginStore(home: string): JsonRecordStore<InstalledPlugin> {
  return new JsonRecordStore(join(home, "plugins.json"), INSTALLED_PLUGIN_SCHEMA);
}

/** The directory of a plugin's copy and data. Dots are encoded too, so that no `name` can escape it. */
function getPluginDirectory(home: string, name: string): string {
  return join(home, "plugins", encodeURIComponent(name.toWellFormed()).replaceAll(".", "%2E"));
}

/** A plugin's servers are enabled by default, in either format. */
export function isEnabledByDefault({ node, enabled }: Entry): boolean {
  return enabled || !(node && (findProperty(node, "enabled") || findProperty(node, "disabled")));
}

export function readPlugin({ home, cwd }: Caller, plugin: InstalledPlugin, snapshot?: FileSnapshot): PluginManifest {
  const { name, copy, switches } = plugin;
  const rootDirectory = join(getPluginDirectory(home, name), copy);
  const manifest = readManifest(rootDirectory, snapshot);
  const enabledByServer = new Map(switches);
  const variables = {
    CHATCLI_PLUGIN_ROOT: rootDirectory,
    JARVIS_PLUGIN_ROOT: rootDirectory,
    CLAUDE_PLUGIN_ROOT: rootDirectory,
    ...(manifest.isClaudePlugin && { CLAUDE_PROJECT_DIR: cwd }),
    CLAUDE_PLUGIN_DATA: join(getPluginDirectory(home, name), "data"),
  };
  const entries = manifest.entries.map(
    (entry): Entry => ({
      ...entry,
      plugin: name,
      // Claude Code starts a plugin's servers in the user's project.
      directory: manifest.isClaudePlugin ? undefined : rootDirectory,
      variables,
      enabled: enabledByServer.get(entry.name) ?? isEnabledByDefault(entry),
      enableHint: `Enable it: chatcli plugins enable ${quoteShellWord(name)} ${quoteShellWord(entry.name)}`,
    }),
  );
  return { ...manifest, name, entries: manifest.error ? [] : entries };
}

/** Plugins never replace another file's entry, so an invalid one is omitted, with a warning. */
export function readEnabledPlugins(caller: Caller, snapshot: FileSnapshot, warnings: string[]): PluginManifest[] {
  const store = createPluginStore(caller.home);
  try {
    const installed = snapshot.trackPath(store.file) ? store.read() : [];
    const plugins = installed.filter(({ enabled }) => enabled).map((each) => readPlugin(caller, each, snapshot));
    for (const { name, error } of plugins)
      if (error) warnings.push(`${formatDiagnostic(error)}; the plugin "${name}" is omitted`);
    return plugins;
  } catch (error) {
    warnings.push(`${getErrorMessage(error)}; no plugin is loaded`);
    return [];
  }
}

export function findPlugin(plugins: InstalledPlugin[], name: string): InstalledPlugin {
  const plugin = plugins.find((each) => each.name === name);
  if (plugin) return plugin;
  const names = plugins.map((each) => each.name);
  const hint = `${formatSuggestion(name, names)}List them: chatcli plugins list`;
  throw new AppError("usage", `unknown plugin "${name}"`, hint);
}

/** Enables or disables a plugin, or only its `server`. */
export function setPluginEnabled(
  caller: Caller,
  name: string,
  server: string | undefined,
  enabled: boolean,
): Promise<void> {
  return createPluginStore(caller.home).update((plugins) => {
    const plugin = findPlugin(plugins, name);
    const servers = readPlugin(caller, plugin).entries.map((entry) => entry.name);
    if (server === undefined) plugin.enabled = enabled;
    else if (servers.includes(server)) plugin.switches = [...new Map(plugin.switches).set(server, enabled)];
    else {
      const hint = `${formatSuggestion(server, servers)}List its servers: chatcli plugins list`;
      throw new AppError("unknown-server", `plugin "${name}" has no server "${server}"`, hint);
    }
    return plugins;
  });
}

/** Copies `origin` into a new subdirectory of `pluginDirectory`, and returns that subdirectory's name. */
function copyPluginFiles(origin: string, pluginDirectory: string, home: string): string {
  createPrivateDirectory(join(pluginDirectory, "data"));
  const copyDirectory = mkdtempSync(join(pluginDirectory, "v"));
  try {
    // `origin` may contain the home directory, which would be copied into itself recursively.
    const excludedPaths = [resolveRealPath(home), join(origin, ".git")];
    for (const name of readdirSync(origin).filter((each) => !excludedPaths.includes(join(origin, each))))
      cpSync(join(origin, name), join(copyDirectory, name), { recursive: true, verbatimSymlinks: true });
    return basename(copyDirectory);
  } catch (error) {
    rmSync(copyDirectory, { recursive: true, force: true });
    const message = `cannot copy the plugin in ${origin}: ${getErrorMessage(error)}`;
    throw new AppError("storage", message, "Check the directory's files.", error);
  }
}

/**
 * Copies a plugin into `home`, so that later changes to `origin` do not change what runs.
 * A reinstall switches to a new copy atomically, and keeps the plugin's data and enabled states.
 */
export async function installPlugin(home: string, name: string, origin: string): Promise<void> {
  const pluginDirectory = getPluginDirectory(home, name);
  let previousCopy: string | undefined;
  await createPluginStore(home).update((plugins) => {
    const installed = plugins.find((plugin) => plugin.name === name);
    const copy = copyPluginFiles(origin, pluginDirectory, home);
    if (!installed) return [...plugins, { name, origin, copy, enabled: true, switches: [] }];
    previousCopy = installed.copy;
    return plugins.with(plugins.indexOf(installed), { ...installed, origin, copy });
  });
  if (previousCopy) rmSync(join(pluginDirectory, previousCopy), { recursive: true, force: true });
}

export async function removePlugin(home: string, name: string): Promise<void> {
  await createPluginStore(home).update((plugins) => plugins.toSpliced(plugins.indexOf(findPlugin(plugins, name)), 1));
  rmSync(getPluginDirectory(home, name), { recursive: true, force: true });
}
