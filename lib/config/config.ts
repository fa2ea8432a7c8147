import type { AppError } from "../util/errors.ts";
import type { Caller } from "../util/process/caller.ts";
import { createDiagnosticError, formatDiagnostic } from "./file/document.ts";
import type { Entry } from "./file/entry.ts";
import { readSettings, type Settings } from "./file/settings.ts";
import { FileSnapshot } from "./file/snapshot.ts";
import { isAbsent } from "./file/stat.ts";
import { type ConfigLayer, findLayers, getJarvisHome, getSettingsFiles } from "./layers.ts";
import { readEnabledPlugins } from "./plugins/installed-plugins.ts";
import { applyEnvFileTrust } from "./resolve/resolve-server.ts";
import { readTrustGrants } from "./trust.ts";

/** The merged content of one caller's config files. */
export interface Config {
  entries: Map<string, Entry>;
  settings: Settings;
  /** Set if a server file is invalid. That file could replace any entry, so `entries` is then empty. */
  serverFileError?: AppError;
  /** Invalid files that block no other entry: a plugin's, or one whose last good entries are in use. */
  warnings: string[];
  snapshot: FileSnapshot;
}

/** The last good entries of each file. Only `serve` keeps one. */
export interface LastGoodEntries {
  /** Only the files of this caller are kept. */
  owner: Caller;
  files: Map<string, Entry[]>;
}

/** Reads the entries of `layer`. If its file is invalid, returns its last good entries or sets `serverFileError`. */
function readLayerEntries(layer: ConfigLayer, config: Config, caller: Caller, lastGood?: LastGoodEntries): Entry[] {
  const { entries, error } = layer.read();
  const lastGoodEntries = lastGood?.files.get(layer.file);
  if (!error) {
    if (lastGoodEntries || caller === lastGood?.owner) lastGood?.files.set(layer.file, entries);
    return entries;
  }
  if (lastGoodEntries && !isAbsent(layer.file)) {
    config.warnings.push(`${formatDiagnostic(error)}; the last good config stays in use`);
    return lastGoodEntries;
  }
  config.serverFileError ??= createDiagnosticError(error);
  return [];
}

export function loadConfig(caller: Caller, lastGood?: LastGoodEntries): Config {
  const snapshot = new FileSnapshot();
  const settings = readSettings(getSettingsFiles(caller).filter((file) => snapshot.trackPath(file)));
  const config: Config = { entries: new Map(), settings, warnings: [], snapshot };
  if (!caller.configFile) {
    for (const plugin of readEnabledPlugins(caller, snapshot, config.warnings))
      for (const entry of plugin.entries) config.entries.set(entry.name, entry);
  }
  for (const layer of findLayers(caller, snapshot)) {
    const { project, variables } = layer;
    const grants = project ? readTrustGrants(caller.home, project, snapshot) : undefined;
    for (const layerEntry of readLayerEntries(layer, config, caller, lastGood)) {
      const entry: Entry = { ...layerEntry, variables };
      if (grants) {
        const grant = grants.get(entry.name);
        const shadowed = config.entries.get(entry.name);
        entry.directory = project;
        entry.untrusted = !grant || grant.fingerprint !== entry.fingerprint;
        entry.trustedEnvFiles = grant?.envFiles ?? {};
        entry.replaces = shadowed?.fingerprint ? shadowed.replaces : shadowed;
      }
      config.entries.set(entry.name, entry);
    }
  }
  if (config.serverFileError) config.entries.clear();
  return config;
}

/** Throws `serverFileError` if it is set. */
export function listEnabledServerNames(config: Pick<Config, "entries" | "serverFileError">): string[] {
  if (config.serverFileError) throw config.serverFileError;
  return [...config.entries.values()].filter(({ enabled }) => enabled).map(({ name }) => name);
}

/** The entries of `config`, whose `untrusted` also covers the `envFile` that `caller` would read now. */
export function listEntriesForReview(config: Config, caller: Caller): Entry[] {
  if (config.serverFileError) throw config.serverFileError;
  return [...config.entries.values()].map((entry) => applyEnvFileTrust(entry, caller));
}

const MAX_CACHED_CONFIG_COUNT = 32;

/** Caches each caller's config until one of its files changes. */
export class ConfigCache {
  readonly #configs = new Map<string, Config>();
  readonly #lastGood: LastGoodEntries | undefined;

  constructor(lastGood?: LastGoodEntries) {
    this.#lastGood = lastGood;
  }

  get(caller: Caller): Config {
    const key = [caller.configFile, caller.cwd, caller.env.HOME, getJarvisHome(caller)].join("\0");
    const cached = this.#configs.get(key);
    if (cached?.snapshot.isCurrent) return cached;
    if (this.#configs.size >= MAX_CACHED_CONFIG_COUNT) this.#configs.clear();
    const config = loadConfig(caller, this.#lastGood);
    this.#configs.set(key, config);
    return config;
  }
}
