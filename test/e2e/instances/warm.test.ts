import { expect, test } from "bun:test";
import { appendFileSync, chmodSync, existsSync, mkdirSync, readdirSync, rmSync, statSync } from "node:fs";
import { BUN_PATH, createStubEntry, getFixturePath, getReceivedMessages } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createTestEnv = (options) => new TestEnvironment({ s: createStubEntry(options) });

test("the server keeps its state between calls, until stop", async () => {
  const testEnv = createTestEnv();
  expect([await testEnv.runSuccessfully("call s count"), await testEnv.runSuccessfully("call s count")]).toEqual([
    "1",
    "2",
  ]);
  await testEnv.runSuccessfully("stop");
  expect(testEnv.listProcesses().filter(({ command }) => !command.includes("__daemon"))).toEqual([]);
  await waitUntil(() => testEnv.listProcesses().length === 0);
  expect(await testEnv.runSuccessfully("call s count")).toBe("1");
});

test("30 first calls at once start one daemon and one server", async () => {
  const testEnv = createTestEnv();
  const counts = await Promise.all(Array.from({ length: 30 }, () => testEnv.runSuccessfully("call s count")));
  expect(counts.map(Number).sort((a, b) => a - b)).toEqual(
    Array.from({ length: 30 }, (_, callNumber) => callNumber + 1),
  );
  expect(getReceivedMessages(testEnv, "(started)").length).toBe(1);
  await waitUntil(() => testEnv.listDaemons().length === 1);
});

test("callers with another environment, directory or config never share a server", async () => {
  const testEnv = createTestEnv();
  const getProfile = (AWS_PROFILE) => testEnv.runSuccessfully("call s env name=AWS_PROFILE", { env: { AWS_PROFILE } });
  expect([await getProfile("dev"), await getProfile("prod"), await getProfile("dev")]).toEqual(["dev", "prod", "dev"]);
  expect([
    await testEnv.runSuccessfully("call s cwd"),
    await testEnv.runSuccessfully("call s cwd", { cwd: testEnv.dir }),
  ]).toEqual([testEnv.cwd, testEnv.dir]);
  testEnv.write("other.json", { mcpServers: { s: { ...createStubEntry(), env: { WHO: "other" } } } });
  expect([
    await testEnv.runSuccessfully("call s env name=WHO --mcp-config other.json"),
    await testEnv.runSuccessfully("call s env name=WHO"),
  ]).toEqual(["other", "(unset)"]);
});

test("shell and job variables are ignored, unless an entry names one", async () => {
  const testEnv = new TestEnvironment({
    s: createStubEntry(),
    named: { ...createStubEntry(), env: { JOB: "${PARALLEL_SEQ}" } },
  });
  for (const callNumber of ["1", "2"]) {
    const env = { PARALLEL_SEQ: callNumber, SHLVL: callNumber, OLDPWD: callNumber, _: callNumber };
    expect(await testEnv.runSuccessfully("call s count", { env })).toBe(callNumber);
    expect(await testEnv.runSuccessfully("call named env name=JOB", { env })).toBe(callNumber);
  }
});

test("a call sees every edit saved before it, and only a launch change restarts", async () => {
  const testEnv = createTestEnv();
  for (const value of ["a", "b", "c"]) {
    testEnv.writeServers({ s: { ...createStubEntry(), env: { V: value } } });
    expect(await testEnv.runSuccessfully("call s env name=V")).toBe(value);
  }
  const pid = await testEnv.runSuccessfully("call s pid");
  testEnv.writeServers({ s: { ...createStubEntry(), env: { V: "c" }, disabledTools: ["count"] } });
  expect((await testEnv.run("call s count")).exitCode).toBe(6);
  testEnv.writeSettings('[[permission.rules]]\ndecision = "deny"\npattern = "mcp__s__env"');
  expect((await testEnv.run("call s env name=V")).exitCode).toBe(6);
  expect(await testEnv.runSuccessfully("call s pid")).toBe(pid);
  testEnv.writeServers({});
  expect((await testEnv.run("call s pid")).exitCode).toBe(2);
  await waitUntil(() => !isProcessAlive(Number(pid)));
});

test("a changed script or program is restarted, but not for a changed data file", async () => {
  const testEnv = new TestEnvironment();
  const script = testEnv.write("server.ts", `import "${getFixturePath("stub-stdio.ts")}";\n`);
  const program = testEnv.write("bin/run", `#!/bin/sh\nexec ${BUN_PATH} "$@"\n`);
  chmodSync(program, 0o755);
  testEnv.writeServers({ s: { command: "bin/run", args: ["server.ts", "{}", testEnv.write("data.db", "")] } });
  await testEnv.runSuccessfully("call s count");
  testEnv.write("data.db", "rows");
  expect(await testEnv.runSuccessfully("call s count")).toBe("2");
  for (const file of [script, program]) {
    appendFileSync(file, "\n");
    expect([await testEnv.runSuccessfully("call s count"), await testEnv.runSuccessfully("call s count")]).toEqual([
      "1",
      "2",
    ]);
  }
});

test("a working directory that was deleted and recreated gets a new server", async () => {
  const testEnv = createTestEnv();
  await testEnv.runSuccessfully("call s count");
  rmSync(testEnv.cwd, { recursive: true });
  mkdirSync(testEnv.cwd);
  expect(await testEnv.runSuccessfully("call s count")).toBe("1");
});

test("a slow call blocks no other, and one caller's timeout does not apply to the next", async () => {
  const testEnv = createTestEnv();
  const slowCall = testEnv.start(`call s hold file=${testEnv.cwd}/go`);
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
  expect((await testEnv.run("call s hang --timeout 100ms")).exitCode).toBe(5);
  expect(await testEnv.runSuccessfully("call s sleep ms=300")).toContain("slept");
  testEnv.write("go", "");
  expect((await slowCall.done).exitCode).toBe(0);
});

test("a server that died while idle is replaced without an error, and status does not report it as connected", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeServers({
    s: {
      command: "sh",
      args: ["-c", `test -e broken && exit 9; exec ${BUN_PATH} ${getFixturePath("stub-stdio.ts")}`],
    },
  });
  for (const isBroken of [false, true]) {
    const pid = Number(await testEnv.runSuccessfully("call s pid"));
    if (isBroken) testEnv.write("broken", "");
    process.kill(pid, "SIGKILL");
    await waitUntil(() => !isProcessAlive(pid));
    if (!isBroken) expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    else {
      // The daemon is notified only after the last thread of the zombie has exited.
      await waitUntil(() => !existsSync(`/proc/${pid}`));
      expect(await testEnv.getServerStatus("s")).toMatchObject({
        state: "failed",
        error: expect.stringContaining("code 9"),
      });
    }
  }
});

test("a killed daemon is replaced, and its orphaned server is terminated", async () => {
  const testEnv = createTestEnv({ linger: true });
  const pid = Number(await testEnv.runSuccessfully("call s pid"));
  process.kill(testEnv.listDaemons()[0].pid, "SIGKILL");
  await waitUntil(() => testEnv.listDaemons().length === 0);
  expect(isProcessAlive(pid)).toBe(true);
  expect(await testEnv.run("call s count")).toEqual({
    exitCode: 0,
    stdout: "1\n",
    stderr: expect.stringContaining("state is gone"),
  });
  expect(isProcessAlive(pid)).toBe(false);
});

test.each(["SIGKILL", "SIGTERM"])(
  "a daemon that gets %s during a call is exit 8, and the call is not repeated",
  async (signal) => {
    const testEnv = createTestEnv();
    const call = testEnv.start("call s hang");
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
    process.kill(testEnv.listDaemons()[0].pid, signal);
    expect((await call.done).exitCode).toBe(8);
    expect(getReceivedMessages(testEnv, "tools/call").length).toBe(1);
  },
);

test("a record whose pid now belongs to another process kills nothing", async () => {
  const testEnv = createTestEnv();
  const unrelatedProcess = testEnv.start(["-e", "setpgrp; sleep 60"], { program: ["perl"] });
  const staleProcessId = { pid: unrelatedProcess.child.pid, started: "1" };
  testEnv.write(`${testEnv.home}/run/0123456789abcdef.json`, { host: staleProcessId, children: [staleProcessId] });
  await testEnv.runSuccessfully("stop --all");
  expect([isProcessAlive(staleProcessId.pid), readdirSync(`${testEnv.home}/run`)]).toEqual([true, []]);
});

test("an idle daemon exits with its servers", async () => {
  const testEnv = createTestEnv({ linger: true });
  await testEnv.runSuccessfully("call s count", { env: { CHATCLI_IDLE_TIMEOUT: "200ms" } });
  await waitUntil(() => testEnv.listProcesses().length === 0);
  expect(readdirSync(`${testEnv.home}/run`)).toEqual([]);
  expect((await testEnv.run("call s count", { env: { CHATCLI_IDLE_TIMEOUT: "never" } })).exitCode).toBe(3);
});

test("a daemon that has no instance exits at once", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write(`${testEnv.home}/mcp_servers.json`, "{");
  expect((await testEnv.run("call s count")).exitCode).toBe(3);
  await waitUntil(() => testEnv.listProcesses().length === 0);
});

test("the daemon holds none of the caller's pipes", async () => {
  const testEnv = createTestEnv();
  expect((await testEnv.runShell("{ chatcli call s count 3>&1 7>&1 2>&1; } | cat")).stdout).toBe("1\n");
  expect(testEnv.listDaemons().length).toBe(1);
});

test("--direct leaves no process, and creates no home", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("servers.json", { mcpServers: { s: createStubEntry({ linger: true }) } });
  expect(await testEnv.runSuccessfully("call s stubborn --direct --mcp-config servers.json")).toMatch(/^\d+$/);
  expect([testEnv.listProcesses(), existsSync(testEnv.home)]).toEqual([[], false]);
});

test("where no daemon can start, the call runs in process with one warning", async () => {
  const testEnv = new TestEnvironment();
  const { exitCode, stdout, stderr } = await testEnv.run("call demo echo message=hi", {
    env: { CHATCLI_HOME: "/proc/no-home" },
  });
  expect([exitCode, stdout, stderr.trim().split("\n")]).toEqual([
    0,
    "hi\n",
    [expect.stringContaining("runs directly")],
  ]);
});

test("a home with a long path works, and all state is owner-only", async () => {
  const testEnv = new TestEnvironment();
  testEnv.env.CHATCLI_HOME = testEnv.home = `${testEnv.dir}/${"deep/".repeat(40)}home`;
  expect(await testEnv.runSuccessfully("call demo echo message=hi")).toBe("hi");
  await testEnv.startServe(["--demo"]);
  await testEnv.runSuccessfully("call demo emit content=hi");
  expect(testEnv.listDaemons().length).toBe(2);
  const paths = ["", ...readdirSync(testEnv.home, { recursive: true })];
  expect(paths).toContain("run/serve.sock");
  expect(paths.filter((path) => statSync(`${testEnv.home}/${path}`).mode & 0o077)).toEqual([]);
});

test.each([
  ["a script with no extension", { command: "node", args: ["server"] }],
  ["a script in the text of sh -c", { command: "sh", args: ["-c", "exec node server.js"] }],
])("%s is restarted when it changes", async (_, entry) => {
  const testEnv = new TestEnvironment({ s: entry });
  const text = `require("child_process").spawn("${BUN_PATH}", ["${getFixturePath("stub-stdio.ts")}"], { stdio: "inherit" });`;
  for (const version of ["", "\n"]) {
    for (const name of ["server", "server.js"]) testEnv.write(name, text + version);
    expect([await testEnv.runSuccessfully("call s count"), await testEnv.runSuccessfully("call s count")]).toEqual([
      "1",
      "2",
    ]);
  }
});
