import { expect, test } from "bun:test";
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { addArchive } from "../../../scripts/build/archive.ts";
import { registerCleanup } from "../../support/cleanup.ts";
import { BINARY_COMMAND, PROJECT_ROOT, TestEnvironment } from "../../support/test-environment.ts";

const PLATFORM = `${process.platform}-${process.arch}`;
const INSTALL_SCRIPT_PATH = join(PROJECT_ROOT, "scripts/install.sh");

/** Writes an executable shell script, and returns its directory. */
function writeScript(testEnv, path, body) {
  const file = testEnv.write(path, `#!/bin/sh\n${body}\n`);
  chmodSync(file, 0o755);
  return dirname(file);
}

/** Serves a release of `binaryDirectory`/chatcli on loopback. */
function startReleaseServer(testEnv, binaryDirectory, platform = PLATFORM) {
  const release = dirname(testEnv.write("release/SHA256SUMS", ""));
  const archive = addArchive(release, platform, binaryDirectory);
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch(request) {
      const file = join(release, new URL(request.url).pathname);
      return existsSync(file) ? new Response(Bun.file(file)) : new Response("not found", { status: 404 });
    },
  });
  registerCleanup(() => server.stop(true));
  return { url: server.url.href, release, archive };
}

const runInstallScript = (testEnv, args, env) => testEnv.run([INSTALL_SCRIPT_PATH, ...args], { program: ["sh"], env });

test("the install script, piped to sh, installs a binary that works", async () => {
  const testEnv = new TestEnvironment();
  const { url } = startReleaseServer(testEnv, dirname(BINARY_COMMAND[0]));
  const stdout = await testEnv.runSuccessfully(["-s", url], {
    program: ["sh"],
    stdin: readFileSync(INSTALL_SCRIPT_PATH),
  });
  expect(stdout).toContain("not on your PATH");
  expect(readdirSync(join(testEnv.dir, ".local/bin"))).toEqual(["chatcli"]);
  expect(
    await testEnv.runSuccessfully("call demo echo message=hi", { program: [join(testEnv.dir, ".local/bin/chatcli")] }),
  ).toBe("hi");
});

const DOWNLOAD_FAULTS = {
  "a corrupted download": [
    ({ archive }) => writeFileSync(archive, readFileSync(archive).fill(0, 40, 44)),
    "does not match its checksum",
  ],
  "a truncated download": [
    ({ archive }) => writeFileSync(archive, readFileSync(archive).subarray(0, 60)),
    "does not match its checksum",
  ],
  "a missing archive": [({ archive }) => rmSync(archive), `cannot download chatcli-${PLATFORM}`],
  "missing checksums": [({ release }) => rmSync(join(release, "SHA256SUMS")), "cannot download SHA256SUMS"],
  "an unlisted archive": [({ release }) => writeFileSync(join(release, "SHA256SUMS"), ""), "does not list"],
};

for (const [fault, [injectFault, message]] of Object.entries(DOWNLOAD_FAULTS)) {
  test(`${fault} runs nothing and keeps the installed chatcli`, async () => {
    const testEnv = new TestEnvironment();
    const releaseServer = startReleaseServer(testEnv, writeScript(testEnv, "new/chatcli", 'touch "$TEST_ROOT/ran"'));
    testEnv.write("my bin/chatcli", "old");
    injectFault(releaseServer);
    expect(await runInstallScript(testEnv, [releaseServer.url, "my bin"])).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining(message),
    });
    expect(readdirSync(join(testEnv.cwd, "my bin"))).toEqual(["chatcli"]);
    expect([testEnv.read("my bin/chatcli"), existsSync(join(testEnv.dir, "ran"))]).toEqual(["old", false]);
  });
}

test("a binary that fails to execute replaces nothing", async () => {
  const testEnv = new TestEnvironment();
  const { url } = startReleaseServer(testEnv, writeScript(testEnv, "new/chatcli", "exit 126"));
  testEnv.write("bin/chatcli", "old");
  expect((await runInstallScript(testEnv, [url, "bin"])).stderr).toContain("does not run on this machine");
  expect(testEnv.read("bin/chatcli")).toBe("old");
});

test("the archive is chosen by uname, and the error on Windows suggests WSL", async () => {
  const testEnv = new TestEnvironment();
  const { url } = startReleaseServer(testEnv, writeScript(testEnv, "new/chatcli", "echo 9.9"), "darwin-arm64");
  const PATH = `${writeScript(testEnv, "fake/uname", '[ "$1" = -s ] && echo "$SYSTEM" || echo arm64')}:${testEnv.env.PATH}`;
  expect((await runInstallScript(testEnv, [url], { PATH, SYSTEM: "Darwin" })).stdout).toContain(
    "Installed chatcli 9.9",
  );
  expect(await runInstallScript(testEnv, [url], { PATH, SYSTEM: "MINGW64_NT" })).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("WSL"),
  });
});

test.each([
  ["musl libc (x86_64)", "linux-x64-musl"],
  ["ldd (GNU libc) 2.36", "linux-x64"],
])("when ldd prints %s, the archive is %s", async (banner, platform) => {
  const testEnv = new TestEnvironment();
  const { url } = startReleaseServer(testEnv, writeScript(testEnv, "new/chatcli", "echo 9.9"), platform);
  writeScript(testEnv, "fake/ldd", `echo "${banner}" >&2; exit 1`);
  const PATH = `${writeScript(testEnv, "fake/uname", '[ "$1" = -s ] && echo Linux || echo x86_64')}:${testEnv.env.PATH}`;
  expect((await runInstallScript(testEnv, [url], { PATH })).stdout).toContain("Installed chatcli 9.9");
});

test("without a base URL it prints the usage", async () => {
  expect(await runInstallScript(new TestEnvironment(), [])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("Usage:"),
  });
});
