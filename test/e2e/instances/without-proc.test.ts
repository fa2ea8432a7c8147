// Runs the macOS code paths, in a build whose platform is "darwin", which finds no /proc, and whose `ps` is a test script.
import { afterAll, beforeAll, expect, test } from "bun:test";
import { chmodSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createStubEntry } from "../../support/servers.ts";
import { isProcessAlive, PROJECT_ROOT, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const buildDirectory = mkdtempSync(join(tmpdir(), "chatcli-no-proc-"));
const [binaryPath, ps, psLogPath] = ["chatcli", "ps", "log"].map((name) => join(buildDirectory, name));

beforeAll(async () => {
  const registerRewrite = (build) =>
    build.onLoad({ filter: new RegExp(`^${RegExp.escape(PROJECT_ROOT)}/(lib|cmd)/`) }, ({ path }) => ({
      loader: "ts",
      contents: readFileSync(path, "utf8")
        .replaceAll("process.platform", '"darwin"')
        .replace(/\/proc(?=[/"])/g, "/no-proc")
        .replaceAll("/bin/ps", ps),
    }));
  await Bun.build({
    entrypoints: [join(PROJECT_ROOT, "cmd/chatcli.ts")],
    compile: { outfile: binaryPath },
    define: { CHATCLI_BUILD: '"without-proc"' },
    plugins: [{ name: "without-proc", setup: registerRewrite }],
  });
});
afterAll(() => rmSync(buildDirectory, { recursive: true }));

const PS_SCRIPTS = {
  working: 'exec /bin/ps "$@"',
  hanging: "exec /bin/sleep 1000",
  blocked: "",
  missing: "",
};

function createTestEnvWithPs(kind, servers) {
  writeFileSync(psLogPath, "");
  writeFileSync(ps, `#!/bin/sh\necho run >> '${psLogPath}'\n${PS_SCRIPTS[kind]}\n`);
  chmodSync(ps, kind === "blocked" ? 0o644 : 0o755);
  if (kind === "missing") rmSync(ps);
  return new TestEnvironment(servers, [binaryPath]);
}

const getPsRunCount = () => readFileSync(psLogPath, "utf8").split("\n").length - 1;
const findPids = (testEnv, text) =>
  testEnv.listProcesses().flatMap(({ pid, command }) => (command.includes(text) ? pid : []));

/** Creates an entry that runs `script` and then a server that does not exit when its stdin closes. */
function createEntryWithPrelude(script) {
  const { command, args } = createStubEntry({ linger: true });
  return { command: "sh", args: ["-c", `${script} exec "$@"`, "sh", command, ...args] };
}

test.each(["working", "blocked"])(
  "calls never run a %s ps, and stopping terminates a server's whole group",
  async (kind) => {
    const testEnv = createTestEnvWithPs(kind, { s: createEntryWithPrelude("(trap '' TERM; exec sleep 1001) &") });
    expect([await testEnv.runSuccessfully("call s count"), await testEnv.runSuccessfully("call s count")]).toEqual([
      "1",
      "2",
    ]);
    await testEnv.runSuccessfully("status");
    expect([getPsRunCount(), findPids(testEnv, "sleep 1001").length]).toEqual([0, 1]);
    await testEnv.runSuccessfully("stop --all");
    expect(testEnv.listProcesses()).toEqual([]);
    expect(getPsRunCount()).toBeLessThanOrEqual(1);
  },
);

test.each(["hanging", "missing"])("--direct and serve work with a %s ps", async (kind) => {
  const testEnv = createTestEnvWithPs(kind, { s: createStubEntry() });
  expect(await testEnv.runSuccessfully("call s count --direct")).toBe("1");
  expect((await testEnv.startServe()).servers).toMatchObject([{ state: "connected" }]);
  await testEnv.runSuccessfully("serve --stop");
  expect(testEnv.listProcesses()).toEqual([]);
});

test("a descendant that left the group is terminated too", async () => {
  const testEnv = createTestEnvWithPs("working", {
    s: createEntryWithPrelude("perl -e 'setpgrp; exec qw(sleep 1002)' &"),
  });
  await testEnv.runSuccessfully("call s count");
  await waitUntil(() => testEnv.listProcesses().some(({ command }) => /^[ \d]*sleep 1002/.test(command)));
  await testEnv.runSuccessfully("stop --all");
  expect(testEnv.listProcesses()).toEqual([]);
});

test.each([[false], [true]])(
  "a killed daemon's orphans are terminated (its server has exited too: %p)",
  async (hasLeaderExited) => {
    const testEnv = createTestEnvWithPs("working", { s: createEntryWithPrelude("sleep 1003 &") });
    await testEnv.runSuccessfully("call s count");
    const [[daemon], [server], [child]] = ["__daemon", "stub-stdio", "sleep 1003"].map((text) =>
      findPids(testEnv, text),
    );
    for (const pid of hasLeaderExited ? [daemon, server] : [daemon]) process.kill(pid, "SIGKILL");
    await waitUntil(() => !isProcessAlive(daemon));
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    await waitUntil(() => !isProcessAlive(server) && !isProcessAlive(child));
    await testEnv.runSuccessfully("stop --all");
  },
);

test.each(["working", "blocked"])(
  "a stale record never terminates an unrelated process with the same pid (%s ps)",
  async (kind) => {
    const testEnv = createTestEnvWithPs(kind, {});
    const { child } = testEnv.start(["-e", "setpgrp; sleep 1004"], { program: ["perl"] });
    const staleProcessId = { pid: child.pid, started: "Thu, 01 Jan 2026 00:00:00" };
    testEnv.write(join(testEnv.home, "run/serve.json"), { host: staleProcessId, children: [staleProcessId] });
    chmodSync(join(testEnv.home, "run"), 0o700);
    await testEnv.runSuccessfully("stop --all");
    expect([isProcessAlive(child.pid), testEnv.read(join(testEnv.home, "run/serve.json"))]).toEqual([true, ""]);
  },
);
