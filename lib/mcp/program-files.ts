// Locates the files of a local server, and detects changes to them.
import { closeSync, openSync, readdirSync, readSync, realpathSync, type Stats } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { LocalServer } from "../config/resolve/resolve-server.ts";
import { TickCache } from "../util/async/tick.ts";
import { tryStat } from "../util/io/files.ts";

/** Programs whose first argument is a script, regardless of its extension. */
const INTERPRETER = /(^|\/)(node|bun|tsx|python[\d.]*|ruby|perl|php|lua|(ba|z|da)?sh)$/;
const SCRIPT_EXTENSION = /\.([cm]?[jt]sx?|pyz?|rb|sh|bash|php|pl|lua|jar|dll|exs?|go|r|jl|ps1|wasm)$/i;
const SOURCE_EXTENSIONS = [/\.[cm]?[jt]sx?$/, /\.py$/, /\.rb$/, /\.php$/, /\.p[lm]$/, /\.lua$/, /\.go$/, /\.exs?$/];
const DEPENDENCY_DIRECTORY = /\/(node_modules|site-packages|dist-packages|gems|vendor)(\/|$)/;
/** Each source file costs one `stat` per call. */
const MAX_SOURCE_FILE_COUNT = 500;
const MAX_PACKAGE_DEPTH = 4;

/** `serve` checks all its servers in one tick, and many of them have the same interpreter or source directory. */
const statsByPath = new TickCache<string, Stats | null>();

function getCachedStats(path: string): Stats | null {
  return statsByPath.get(path, () => tryStat(path) ?? null);
}

/** Returns the path of the server's `command`, searching PATH as a shell does. */
export function findServerProgram({ command, cwd, env }: LocalServer): string | undefined {
  if (command.includes("/")) return resolve(cwd, command);
  for (const directory of (env.PATH ?? "/usr/bin:/bin").split(":")) {
    const path = `${directory.startsWith("/") ? directory : resolve(cwd, directory)}/${command}`;
    const stats = getCachedStats(path);
    if (stats?.isFile() && stats.mode & 0o111) return path;
  }
  return undefined;
}

/** Excludes data files: a server that writes to a file in its arguments would otherwise restart on every call. */
function isScript(path: string): boolean {
  if (!tryStat(path)?.isFile()) return false;
  if (SCRIPT_EXTENSION.test(path)) return true;
  try {
    const header = Buffer.alloc(2);
    const file = openSync(path, "r");
    readSync(file, header);
    closeSync(file);
    return header.toString() === "#!";
  } catch {
    return false;
  }
}

function findScripts({ command, args, cwd }: LocalServer): string[] {
  // A script may also be in --require=x.js, or in the text of sh -c.
  const scriptPaths = args
    .flatMap((arg) => [arg, ...arg.split(/[\s=;'"]+/)])
    .map((word) => resolve(cwd, word))
    .filter(isScript);
  const firstArg = INTERPRETER.test(command) ? args.find((arg) => !arg.startsWith("-")) : undefined;
  const interpretedPaths = firstArg && tryStat(resolve(cwd, firstArg))?.isFile() ? [resolve(cwd, firstArg)] : [];
  return [...new Set([...interpretedPaths, ...scriptPaths])];
}

/** Omits the ctime, which changes whenever pnpm or uv hard-links the file into another project. */
function getFilesSignature(paths: string[]): string {
  return paths
    .map(getCachedStats)
    .map((stats) => stats && `${stats.ino}:${stats.birthtimeMs}:${stats.size}:${stats.mtimeMs}`)
    .join();
}

/** Returns a check for whether the server's program, scripts or working directory have changed since this call. */
export function createProgramChangeCheck(server: LocalServer): () => boolean {
  const scripts = findScripts(server);
  const getSignature = (): string =>
    getFilesSignature([findServerProgram(server) ?? "", ...scripts]) + getCachedStats(server.cwd)?.ino;
  const initialSignature = getSignature();
  return () => getSignature() !== initialSignature;
}

/** Finds the file that `python -m` runs, if it is in the working directory or on PYTHONPATH. */
function findPythonModule({ args, cwd, env }: LocalServer): string[] {
  const name = args.includes("-m") ? args[args.indexOf("-m") + 1] : undefined;
  const [topLevelName = ""] = name?.split(".") ?? [];
  const directories = topLevelName ? ["", ...(env.PYTHONPATH?.split(":") ?? [])] : [];
  const candidates = directories.flatMap((directory) =>
    [`${topLevelName}/__init__.py`, `${topLevelName}/__main__.py`, `${topLevelName}.py`].map((file) =>
      resolve(cwd, directory, file),
    ),
  );
  return candidates.filter((path) => tryStat(path)?.isFile()).slice(0, 1);
}

/** Lists the files in `directory`, and in its Python subpackages, that match `extensionPattern`. */
function listSourceFiles(directory: string, extensionPattern: RegExp, depth = 0): string[] {
  try {
    return readdirSync(directory).flatMap((name) => {
      const path = join(directory, name);
      if (extensionPattern.test(name)) return path;
      const isPackage = extensionPattern.test(".py") && depth < MAX_PACKAGE_DEPTH && tryStat(join(path, "__init__.py"));
      return isPackage ? listSourceFiles(path, extensionPattern, depth + 1) : [];
    });
  } catch {
    return [];
  }
}

/**
 * Returns a check for whether a source file in the directory of the server's script has changed since this call. Call
 * it after the server has started: one that rewrites a source file at startup would otherwise restart indefinitely.
 */
export function createSourceChangeCheck(server: LocalServer): () => boolean {
  const scripts = [findServerProgram(server) ?? "", ...findScripts(server), ...findPythonModule(server)];
  const sources = scripts.flatMap((script) => {
    const extensionPattern = SOURCE_EXTENSIONS.find((pattern) => pattern.test(script));
    if (!extensionPattern || !tryStat(script)) return [];
    const directory = dirname(realpathSync(script));
    return DEPENDENCY_DIRECTORY.test(directory) ? [] : listSourceFiles(directory, extensionPattern);
  });
  const watchedPaths = [...new Set(sources)].slice(0, MAX_SOURCE_FILE_COUNT);
  const initialSignature = getFilesSignature(watchedPaths);
  return () => getFilesSignature(watchedPaths) !== initialSignature;
}
