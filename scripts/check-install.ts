// Installs this tree outside the checkout by each method that npm offers, and runs every installed binary in a
// directory with an untrusted bunfig.toml and .env. With $BUILD_CACHE_DIR set, the installs reuse one build.
import { equal, match, notEqual } from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { PROJECT_ROOT } from "./build/compile.ts";

type Environment = NodeJS.ProcessEnv;

const temporaryRoot = mkdtempSync(join(tmpdir(), "chatcli-install-"));
/** A user's environment: without the npm_* variables and the PATH entries that `npm run` adds. */
const userEnv: Environment = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(npm_|CHATCLI_|JARVIS_)/.test(name))),
  PATH: process.env.PATH?.split(":")
    .filter((directory) => !directory.includes("node_modules"))
    .join(":"),
  // Each install from git runs `npm ci`. These settings spare it registry requests that do not affect the result.
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_prefer_offline: "true",
};

async function runCommand(cwd: string, [program = "", ...args]: string[], env = userEnv): Promise<string> {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env, encoding: "utf8" });
  return stdout.trim();
}

function createDirectory(name: string, files: Record<string, string> = {}): string {
  const directory = join(temporaryRoot, name);
  mkdirSync(directory);
  for (const [file, text] of Object.entries(files)) writeFileSync(join(directory, file), text);
  return directory;
}

/** Commits the working tree, including uncommitted files, to a new repository, and returns its directory. */
async function createSourceRepository(name: string): Promise<string> {
  const repository = createDirectory(name);
  const files = await runCommand(PROJECT_ROOT, ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  for (const file of files.split("\0"))
    if (file && existsSync(join(PROJECT_ROOT, file))) cpSync(join(PROJECT_ROOT, file), join(repository, file));
  const git = ["git", "-c", "user.name=check", "-c", "user.email=", "-c", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], ["commit", "-m", "Snapshot"]])
    await runCommand(repository, [...git, ...args]);
  return repository;
}

/** Returns an environment whose `npm` is npm 12, which refuses git URLs and install scripts by default. */
async function installNpm12(): Promise<Environment> {
  const prefix = createDirectory("npm12");
  await runCommand(prefix, ["npm", "install", "--prefix", prefix, "npm@12"]);
  const env = { ...userEnv, PATH: `${join(prefix, "node_modules/.bin")}:${userEnv.PATH}` };
  match(await runCommand(prefix, ["npm", "--version"], env), /^12\./);
  return env;
}

/** Runs `npm install ...args`, globally if `name` ends in "global", and returns the path of the installed command. */
async function installPackage(name: string, args: string[], env: Environment): Promise<string> {
  if (name.endsWith("global")) {
    const prefix = createDirectory(name);
    await runCommand(prefix, ["npm", "install", "--global", "--prefix", prefix, ...args], env);
    return join(prefix, "bin/chatcli");
  }
  const project = createDirectory(name, { "package.json": "{}" });
  await runCommand(project, ["npm", "install", ...args], env);
  return join(project, "node_modules/.bin/chatcli");
}

async function verifyInstallation(name: string, binaryPath: string): Promise<void> {
  const cwd = createDirectory(`${name}-work`, {
    "bunfig.toml": 'preload = ["./preload.js"]\n',
    "preload.js": 'require("node:fs").writeFileSync(__dirname + "/preloaded", "");\n',
    // If this file is loaded, every call fails with a config error.
    ".env": "CHATCLI_MCP_CONFIG=missing.json\n",
  });
  const env = { ...userEnv, HOME: createDirectory(`${name}-home`) };
  try {
    for (const flags of [[], [], ["--direct"]])
      equal(await runCommand(cwd, [binaryPath, "call", "demo", "echo", "message=hi", ...flags], env), "hi");
  } finally {
    await runCommand(temporaryRoot, [binaryPath, "stop", "--all"], env);
  }
  equal(existsSync(join(cwd, "preloaded")), false, `${binaryPath} loaded the working directory's bunfig.toml`);
  notEqual(readFileSync(binaryPath).toString("latin1", 0, 2), "#!", `${binaryPath} is a script, not the binary`);
}

/** Installs from a tarball and from git, globally and into a project, with the npm on `env.PATH`. */
async function checkInstallMethods(npmName: string, env: Environment): Promise<void> {
  const repository = await createSourceRepository(`${npmName}-source`);
  const tarball = join(repository, await runCommand(repository, ["npm", "pack", "--silent"], env));
  // The arguments that docs/install.md gives.
  const argsByMethod = { tarball: [tarball], git: ["--allow-git=all", `git+file://${repository}`] };
  const binaryPaths = new Map<string, string>();
  for (const [method, args] of Object.entries(argsByMethod))
    for (const name of [`${npmName}-${method}-global`, `${npmName}-${method}-project`])
      binaryPaths.set(name, await installPackage(name, args, env));
  // An installation that is only a symlink to the repository must fail the check.
  rmSync(repository, { recursive: true });
  for (const [name, binaryPath] of binaryPaths) {
    await verifyInstallation(name, binaryPath);
    console.log(`ok  ${name}`);
  }
}

const outcomes = await Promise.allSettled([
  checkInstallMethods("npm", userEnv),
  installNpm12().then((env) => checkInstallMethods("npm12", env)),
]);
rmSync(temporaryRoot, { recursive: true, force: true });
for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
