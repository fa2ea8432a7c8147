import { AppError } from "../util/errors.ts";
import { fs } from "../util/io/builtin-fs.ts";
import { getRunDirectory, getRunFilePath } from "../util/io/run-paths.ts";
import type { Caller } from "../util/process/caller.ts";
import { BUILD_ID, VERSION } from "../util/version.ts";

/** A socket path is limited to about 104 bytes. This leaves room for a daemon's name. */
const MAX_SOCKET_DIRECTORY_BYTES = 78;

/** A 64-bit non-cryptographic hash, used only for file names. Loading node:crypto would add a third to a warm call. */
function hashText(text: string): string {
  let high = 0x811c9dc5;
  let low = 0x2545f491;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    high = Math.imul(high ^ code, 0x01000193);
    low = Math.imul((low << 5) ^ (low >>> 27) ^ code, 0x9e3779b1);
  }
  return (high >>> 0).toString(16).padStart(8, "0") + (low >>> 0).toString(16).padStart(8, "0");
}

/** Returns the name of the on-demand daemon that has this build and the caller's process attributes. */
export function getDaemonName({ confinement }: Caller): string {
  return hashText([process.execPath, BUILD_ID || VERSION + import.meta.url, ...Object.values(confinement)].join("\0"));
}

/** Throws if another user could create a socket in `directory`, since a caller sends its environment to that socket. */
export function assertPrivateDirectory(directory: string): void {
  const stats = fs.statSync(directory, { throwIfNoEntry: false });
  if (!stats) return;
  const hint = "Delete that directory, or set CHATCLI_HOME.";
  if (stats.uid !== process.getuid?.()) throw new AppError("config", `${directory} belongs to another user`, hint);
  if (stats.mode & 0o022) throw new AppError("config", `other users can write to ${directory}`, hint);
}

/** Whether the daemon `name` has a socket file that this user owns. */
export function hasSocket(home: string, name: string): boolean {
  try {
    const stats = fs.lstatSync(getRunFilePath(home, name, "sock"), { throwIfNoEntry: false });
    return stats !== undefined && stats.uid === process.getuid?.() && stats.isSocket();
  } catch {
    return false;
  }
}

/** Returns a short symlink to `directory`, and creates it if it is absent. */
function ensureShortSymlink(directory: string): string {
  const parentDirectory = `/tmp/chatcli-${process.getuid?.()}`;
  const linkPath = `${parentDirectory}/${hashText(directory)}`;
  fs.mkdirSync(parentDirectory, { recursive: true, mode: 0o700 });
  if (fs.lstatSync(parentDirectory).isSymbolicLink()) throw new Error(`${parentDirectory} is a symlink`);
  assertPrivateDirectory(parentDirectory);
  try {
    fs.symlinkSync(directory, linkPath);
  } catch (error) {
    if (fs.readlinkSync(linkPath) !== directory) throw error;
  }
  return linkPath;
}

/** Returns the path of a daemon's socket. The socket is always in the home, which a symlink shortens if necessary. */
export function getSocketPath(home: string, name: string): string {
  const directory = getRunDirectory(home);
  const isShortEnough = Buffer.byteLength(directory) <= MAX_SOCKET_DIRECTORY_BYTES;
  return `${isShortEnough ? directory : ensureShortSymlink(directory)}/${name}.sock`;
}
