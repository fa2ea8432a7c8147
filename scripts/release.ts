// Writes dist/release: one archive for each platform, their checksums, and the install script.
// Arguments select the platforms to build. The default is all of them.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import lockfile from "../package-lock.json" with { type: "json" };
import { addArchive } from "./build/archive.ts";
import { type CrossCompileTarget, compileBinary, formatFileSize, PROJECT_ROOT } from "./build/compile.ts";

const PLATFORMS = [
  "linux-x64",
  "linux-arm64",
  "linux-x64-musl",
  "linux-arm64-musl",
  "darwin-x64",
  "darwin-arm64",
] as const;
const RELEASE_DIRECTORY = join(PROJECT_ROOT, "dist/release");

const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
const isMusl = process.platform === "linux" && !header.glibcVersionRuntime;
const CURRENT_PLATFORM = `${process.platform}-${process.arch}${isMusl ? "-musl" : ""}`;

const requestedPlatforms = process.argv.slice(2);
const selectedPlatforms = PLATFORMS.filter(
  (platform) => requestedPlatforms.length === 0 || requestedPlatforms.includes(platform),
);
if (selectedPlatforms.length < requestedPlatforms.length)
  throw new Error(`unknown platform in "${requestedPlatforms.join(" ")}"; expected any of ${PLATFORMS.join(", ")}`);

/** Fetches another platform's Bun from npm, exactly as the lockfile pins it. */
function fetchBun(platform: (typeof PLATFORMS)[number], buildDirectory: string): CrossCompileTarget {
  const name = `@oven/bun-${platform.replace("arm64", "aarch64")}`;
  const lockfileEntry = lockfile.packages[`node_modules/${name}` as "node_modules/@oven/bun-linux-x64"];
  const tarballName = execFileSync("npm", ["pack", "--silent", `${name}@${lockfileEntry.version}`], {
    cwd: buildDirectory,
  });
  const tarball = join(buildDirectory, tarballName.toString().trim());
  if (`sha512-${createHash("sha512").update(readFileSync(tarball)).digest("base64")}` !== lockfileEntry.integrity)
    throw new Error(`${name} does not match its checksum in package-lock.json`);
  execFileSync("tar", ["-xzf", tarball, "package/bin/bun"], { cwd: buildDirectory });
  return { target: `bun-${platform}`, executablePath: join(buildDirectory, "package/bin/bun") };
}

rmSync(RELEASE_DIRECTORY, { recursive: true, force: true });
mkdirSync(RELEASE_DIRECTORY, { recursive: true });
for (const platform of selectedPlatforms) {
  const buildDirectory = mkdtempSync(join(tmpdir(), "chatcli-release-"));
  try {
    const isNative = platform === CURRENT_PLATFORM;
    const binary = join(buildDirectory, "chatcli");
    await compileBinary(binary, isNative ? undefined : fetchBun(platform, buildDirectory));
    const archive = addArchive(RELEASE_DIRECTORY, platform, buildDirectory);
    const codeFormat = isNative ? "machine code" : "bytecode";
    console.log(
      `${basename(archive).padEnd(33)}${formatFileSize(archive)}, ${formatFileSize(binary)} unpacked, ${codeFormat}`,
    );
  } finally {
    rmSync(buildDirectory, { recursive: true });
  }
}
copyFileSync(join(PROJECT_ROOT, "scripts/install.sh"), join(RELEASE_DIRECTORY, "install.sh"));
console.log("The release is in dist/release.");
