// `isPathWithin` and `getUrlHost`. Each throws where a server might read its argument differently, which makes a
// permission rule fail closed whether or not the rule negates the result.
import { lstatSync, readdirSync, readlinkSync, realpathSync, type Stats } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { TickCache } from "../util/async/tick.ts";
import { createConversionError } from "./conversions.ts";
import { defineFunction, type Overload } from "./overload.ts";

const MAX_PATH_LENGTH = 4096;
const MAX_SYMLINK_COUNT = 40;
/** These links have a different target in each process, and the server is another process. */
const PROCESS_LINK = /^\/proc\/(thread-)?self$/;
/** Matches any name that has a canonically equivalent spelling. In ASCII, only these three characters have one. */
const HAS_EQUIVALENT_SPELLING = /[^ -~]|[K;`]/;
/** A browser parses `javascript://localhost/%0Acode` as having a host, but runs it without contacting one. */
const HOSTLESS_PROTOCOLS = ["javascript:", "data:", "about:", "blob:", "view-source:"];

// The two paths of a call usually share their leading directories, and so do the calls of one tick.
const linkStatsCache = new TickCache<string, Stats | undefined>();
const realPathCache = new TickCache<string, string>();

function statLink(path: string): Stats | undefined {
  return linkStatsCache.get(path, () => lstatSync(path, { throwIfNoEntry: false }));
}

/** Throws if `directory` has another Unicode form of the absent `name`, which some servers would open instead. */
function assertNoEquivalentEntry(directory: string, name: string): void {
  if (!HAS_EQUIVALENT_SPELLING.test(name)) return;
  const normalizedName = name.normalize();
  if (readdirSync(directory).some((entry) => entry.normalize() === normalizedName))
    throw new Error(`${JSON.stringify(join(directory, name))} exists in another Unicode normalization form`);
}

/** Resolves `path` as the kernel would if its absent directories were created. A dangling symlink is followed. */
function resolvePhysicalPath(path: string): string {
  const pendingNames = path.split("/").reverse();
  const absentNames: string[] = [];
  let existingPath = "/";
  let symlinkCount = 0;
  for (let name = pendingNames.pop(); name !== undefined; name = pendingNames.pop()) {
    if (name === "" || name === ".") continue;
    if (name === "..") {
      if (absentNames.pop() === undefined) existingPath = dirname(existingPath);
      continue;
    }
    const childPath = join(existingPath, name);
    const stats = absentNames.length === 0 ? statLink(childPath) : undefined;
    if (!stats) {
      if (absentNames.length === 0) assertNoEquivalentEntry(existingPath, name);
      absentNames.push(name);
    } else if (stats.isSymbolicLink()) {
      if (++symlinkCount > MAX_SYMLINK_COUNT || PROCESS_LINK.test(childPath))
        throw new Error(`the symlink ${JSON.stringify(childPath)} has no fixed target`);
      const target = readlinkSync(childPath);
      if (target.startsWith("/")) existingPath = "/";
      pendingNames.push(...target.split("/").reverse());
    } else existingPath = childPath;
  }
  // On a case-insensitive file system, this gives each name the case that it is stored in.
  const realPath = realPathCache.get(existingPath, () => realpathSync.native(existingPath));
  return join(realPath, ...absentNames);
}

function resolveAbsolutePath(path: string): string {
  if (path.length > MAX_PATH_LENGTH) throw new Error(`the path has over ${MAX_PATH_LENGTH} characters`);
  if (!path.startsWith("/") || path.includes("\0")) throw createConversionError(path, "an absolute path");
  const physicalPath = resolvePhysicalPath(path);
  // Some servers remove `..` before they follow symlinks, and others after.
  if (path.includes("/..") && resolvePhysicalPath(resolve(path)) !== physicalPath)
    throw new Error(`${JSON.stringify(path)} is ambiguous, since it has ".." after a symlink`);
  return physicalPath;
}

/** Whether `path` is `directory` or lies under it, after `..` and existing symlinks in both are resolved. */
function isPathWithin([path, directory]: [string, string]): boolean {
  return `${resolveAbsolutePath(path)}/`.startsWith(join(resolveAbsolutePath(directory), "/"));
}

/** Returns the host of `url` under the WHATWG URL standard, in lower case, without the port or a trailing dot. */
function getUrlHost([url]: [string]): string {
  const parsedUrl = URL.parse(url);
  if (!parsedUrl?.hostname || HOSTLESS_PROTOCOLS.includes(parsedUrl.protocol))
    throw createConversionError(url, "a URL with a host");
  // DNS resolves `a.example.` as it does `a.example`.
  return parsedUrl.hostname.toLowerCase().replace(/(?<!\.)\.+$/, "");
}

export const LOCATION_FUNCTIONS: Overload[] = [
  defineFunction("isPathWithin", ["string", "string"], isPathWithin),
  defineFunction("getUrlHost", ["string"], getUrlHost),
];
