// Saves the binary content of results to files.
import type { BlobSaver } from "../protocol/content.ts";
import { AppError, getErrorMessage } from "../util/errors.ts";
import { fs } from "../util/io/builtin-fs.ts";
import type { Caller } from "../util/process/caller.ts";

interface OutputTarget {
  directory: string;
  /** Set if `--output` names a file. */
  filePath?: string;
}

const EXTENSIONS_BY_SUBTYPE = new Map([
  ["jpeg", "jpg"],
  ["svg+xml", "svg"],
  ["mpeg", "mp3"],
  ["x-wav", "wav"],
  ["plain", "txt"],
  ["gzip", "gz"],
]);
const KNOWN_EXTENSION =
  /^(png|jpe?g|svg|gif|webp|bmp|tiff|avif|wav|ogg|flac|aac|mp3|mp4|webm|pdf|zip|gz|txt|json|csv|xml|bin)$/i;

/** Every call loads this file and few save a blob, so `node:path` is loaded on first use. */
function loadPathModule(): typeof import("node:path") {
  return process.getBuiltinModule("node:path");
}

function getFileExtension(mimeType: unknown): string {
  const subtype = String(mimeType).toLowerCase().split(/[/;]/)[1] ?? "";
  const extension = EXTENSIONS_BY_SUBTYPE.get(subtype) ?? subtype;
  return KNOWN_EXTENSION.test(extension) ? extension : "bin";
}

/** `outputPath` names a file if it has a known extension and is not an existing directory. */
function resolveOutputTarget(caller: Caller, outputPath: string): OutputTarget {
  const { dirname, resolve } = loadPathModule();
  const absolutePath = resolve(caller.cwd, outputPath);
  const isFile = KNOWN_EXTENSION.test(/\.(\w+)$/.exec(outputPath)?.[1] ?? "") && !fs.existsSync(`${absolutePath}/`);
  return isFile ? { directory: dirname(absolutePath), filePath: absolutePath } : { directory: absolutePath };
}

/** Rejects an unusable `--output` before the call is sent, so that no result is lost. */
export function assertValidOutputPath(caller: Caller, outputPath: string): void {
  const { directory } = resolveOutputTarget(caller, outputPath);
  if (!fs.existsSync(directory) || fs.statSync(directory).isDirectory()) return;
  const hint = "Name a directory, or a file such as shot.png.";
  throw new AppError("usage", `--output: ${directory} is not a directory`, hint);
}

/**
 * Creates a saver that writes into the directory `outputPath`, or by default into a private temporary directory. If
 * `outputPath` names a file, the first blob replaces it and later blobs are written to the same directory. No part of a
 * file name comes from the server.
 */
export function createBlobSaver(caller: Caller, outputPath?: string): BlobSaver {
  let { directory, filePath } = outputPath ? resolveOutputTarget(caller, outputPath) : {};
  return (base64, mimeType) => {
    const { join, resolve } = loadPathModule();
    try {
      directory ??= fs.mkdtempSync(resolve(caller.cwd, caller.env.TMPDIR || "/tmp", "chatcli-"));
      fs.mkdirSync(directory, { recursive: true, mode: 0o700 });
      const path = filePath ?? join(directory, `${crypto.randomUUID().slice(0, 13)}.${getFileExtension(mimeType)}`);
      fs.writeFileSync(path, Buffer.from(base64, "base64"), { flag: filePath ? "w" : "wx", mode: 0o600 });
      filePath = undefined;
      return path;
    } catch (error) {
      // The tool has already run, so the data is printed instead of being lost.
      return `(not saved: ${getErrorMessage(error)})\ndata:${mimeType};base64,${base64}`;
    }
  };
}
