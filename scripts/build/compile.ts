import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { GRAPHEME_SEGMENTER_PLUGIN, OPENAI_CHAT_ONLY_PLUGIN, REMOVED_FEATURES } from "./trim.ts";

export const PROJECT_ROOT: string = join(import.meta.dirname, "../..");
export const BINARY_PATH: string = join(PROJECT_ROOT, "dist/chatcli");

/** A platform other than the current one, and the path of Bun's executable for it. */
export interface CrossCompileTarget {
  target: Bun.Build.CompileTarget;
  executablePath: string;
}

const SDK_SHIMS_PLUGIN: Bun.BunPlugin = {
  name: "sdk-shims",
  setup(build: Bun.PluginBuilder): void {
    build.onResolve({ filter: /^@modelcontextprotocol\/\w+\/_shims$/ }, () => ({
      path: join(import.meta.dirname, "sdk-shims.ts"),
    }));
  },
};

const BUNDLE_OPTIONS = {
  entrypoints: [join(PROJECT_ROOT, "cmd/chatcli.ts")],
  target: "bun",
  format: "esm",
  minify: true,
  plugins: [SDK_SHIMS_PLUGIN, OPENAI_CHAT_ONLY_PLUGIN, GRAPHEME_SEGMENTER_PLUGIN],
} satisfies Bun.BuildConfig;

/** Compiles chatcli to machine code, or to bytecode for a `crossTarget`, because `aot` cannot cross-compile. */
export async function compileBinary(outfile: string, crossTarget?: CrossCompileTarget): Promise<void> {
  await Bun.build({
    ...BUNDLE_OPTIONS,
    splitting: true,
    bytecode: crossTarget !== undefined,
    define: { CHATCLI_BUILD: JSON.stringify(crypto.randomUUID()) },
    compile: {
      outfile,
      ...crossTarget,
      ...(crossTarget === undefined && { aot: true, functionSource: false }),
      // No output depends on the locale, and the data for other locales is 5 MiB. Bytecode needs the interpreter.
      trim: { locales: ["en"], remove: crossTarget ? [] : REMOVED_FEATURES },
      // Otherwise the binary runs the preload of the working directory's bunfig.toml, and passes its .env to servers.
      autoloadBunfig: false,
      autoloadDotenv: false,
      // Without a JIT, the parsers that zod generates add a tenth to the SDK's load time and save less.
      disallowCodeGenerationFromStrings: true,
    },
  });
}

/** Hashes the bundled source, the compiler options and Bun's revision. Bundling takes under a second. */
async function computeCacheKey(): Promise<string> {
  const hash = createHash("sha256").update(`${Bun.revision} ${process.platform} ${process.arch}`);
  hash.update(readFileSync(import.meta.filename)).update(REMOVED_FEATURES.join());
  for (const output of (await Bun.build(BUNDLE_OPTIONS)).outputs) hash.update(await output.text());
  return hash.digest("hex");
}

/** Copies through a rename, so that `destination` is never partial and may be a running executable. */
function copyFileAtomic(source: string, destination: string): void {
  const temporaryPath = `${destination}.${process.pid}.tmp`;
  mkdirSync(dirname(destination), { recursive: true });
  copyFileSync(source, temporaryPath);
  renameSync(temporaryPath, destination);
}

/**
 * Writes the binary to `outfile`. `cacheDirectory` keeps the latest build, which is reused if the source is unchanged.
 */
export async function compileBinaryCached(outfile: string, cacheDirectory: string): Promise<void> {
  const cachedPath = join(cacheDirectory, await computeCacheKey());
  if (existsSync(cachedPath)) return copyFileAtomic(cachedPath, outfile);
  await compileBinary(outfile);
  rmSync(cacheDirectory, { recursive: true, force: true });
  copyFileAtomic(outfile, cachedPath);
}

export function formatFileSize(path: string): string {
  return `${(Bun.file(path).size / 2 ** 20).toFixed(1)} MiB`;
}
