import { describe, expect, test } from "bun:test";
import { appendFileSync, linkSync, mkdirSync, rmSync, utimesSync } from "node:fs";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createPlaywrightEntry, HAS_BROWSER } from "../../support/playwright.ts";
import { BUN_PATH, createStubEntry, getFixturePath, getReceivedMessages } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createTestEnv = (entryOverrides) => new TestEnvironment({ s: { ...createStubEntry(), ...entryOverrides } });
const getServerPid = async (testEnv, options, flags = "") =>
  Number(await testEnv.runSuccessfully(`call s pid${flags}`, options));
const listServerProcesses = (testEnv) =>
  testEnv.listProcesses().filter(({ command }) => command.includes("stub-stdio"));
const STATE_LOSS_WARNING = expect.stringContaining("state is gone");

test.skipIf(!HAS_BROWSER)(
  "a browser's page stays open wherever a script calls from",
  async () => {
    const testEnv = new TestEnvironment({ pw: createPlaywrightEntry() });
    testEnv.write("Makefile", "all:\n\t@./title\n");
    testEnv.write(
      "title",
      `#!/bin/sh\nexec ${testEnv.program.join(" ")} call pw browser_evaluate 'function=() => document.title'\n`,
    );
    // Each calling context prints its name once it has seen the page.
    const script = `
    chmod +x title; mkdir other; socket=$TEST_ROOT/tmux
    open() { chatcli call pw browser_navigate "url=data:text/html,<title>$1</title>" > /dev/null; }
    sees() { page=$1 label=$2; shift 2; "$@" | grep -q "\\"$page\\"" && echo "$label"; }
    pane() { tmux -S $socket new-window "$1 > out 2>&1; tmux -S $socket wait-for -S done"; tmux -S $socket wait-for done; cat out; }
    step() { env GITHUB_ACTION=__run_$1 GITHUB_OUTPUT=/out_$1 GITHUB_ENV=/env_$1 GITHUB_PATH=/path_$1 GITHUB_STATE=/state_$1 GITHUB_STEP_SUMMARY=/sum_$1 bash -e -c ./title; }
    tmux -S $socket -f /dev/null new-session -d cat
    open kept
    sees kept make make; sees kept make-s make -s -j2; sees kept zsh zsh -c ./title
    sees kept parallel parallel --will-cite -N0 ./title ::: 1 2; sees kept pane pane ./title
    chatcli stop 2> /dev/null
    (export CI=true GITHUB_ACTIONS=true GITHUB_RUN_ID=7 GITHUB_JOB=test; open job; sees job step-1 step 1; sees job step-2 step 2; chatcli stop 2> /dev/null)
    export CHATCLI_SESSION=script; open session
    sees session session-pane pane "CHATCLI_SESSION=script ./title"
    cd other; export CHANGED=1; sees session cd-and-export ../title
    tmux -S $socket kill-server`;
    // An interactive shell has these variables. Without them, tmux and parallel would add them.
    const { stdout, stderr } = await testEnv.runShell(script, {
      env: { SHELL: "/bin/bash", LANG: "C.UTF-8", TMPDIR: undefined },
    });
    expect([stdout.trim().split("\n").join(" "), stderr]).toEqual([
      "make make-s zsh parallel pane step-1 step-2 session-pane cd-and-export",
      "",
    ]);
  },
  120_000,
);

describe("sessions", () => {
  test("keep their servers through cd and export, isolated from each other, until they are stopped", async () => {
    const testEnv = createTestEnv();
    const [a, b, none] = [
      await getServerPid(testEnv, {}, " --session a"),
      await getServerPid(testEnv, {}, " --session b"),
      await getServerPid(testEnv),
    ];
    expect(new Set([a, b, none]).size).toBe(3);
    const movedCaller = { cwd: testEnv.dir, env: { CHATCLI_SESSION: "a", AWS_PROFILE: "prod" } };
    expect(await testEnv.run("call s pid", movedCaller)).toEqual({ exitCode: 0, stdout: `${a}\n`, stderr: "" });
    expect(await testEnv.runSuccessfully("call s env name=AWS_PROFILE", movedCaller)).toBe("(unset)");
    expect((await testEnv.runJson("status")).instances).toEqual([
      { server: "s", session: "a", pid: a, cwd: testEnv.cwd },
      { server: "s", session: "b", pid: b, cwd: testEnv.cwd },
    ]);
    await testEnv.runSuccessfully("stop");
    await testEnv.runSuccessfully("stop --session a");
    expect([a, b, none].map(isProcessAlive)).toEqual([false, true, false]);
  });

  test("never cross accounts that the entry names", async () => {
    const testEnv = createTestEnv({ env: { ACCOUNT: "${WHO}" } });
    for (const WHO of ["dev", "prod", "dev"])
      expect(await testEnv.runSuccessfully("call s env name=ACCOUNT --session a", { env: { WHO } })).toBe(WHO);
  });

  test("report their expiry, even after the daemon has exited", async () => {
    const testEnv = createTestEnv();
    await testEnv.runSuccessfully("call s count --session a", { env: { CHATCLI_IDLE_TIMEOUT: "100ms" } });
    await waitUntil(() => testEnv.listProcesses().length === 0);
    expect(await testEnv.run("call s count --session a")).toEqual({
      exitCode: 0,
      stdout: "1\n",
      stderr: expect.stringContaining("idle"),
    });
    expect((await testEnv.run("call s count --session a")).stderr).toBe("");
  });

  test("do not apply to a shared entry, even without serve", async () => {
    const testEnv = createTestEnv({ shared: true });
    const pid = await getServerPid(testEnv, { env: { A: "1" } }, " --session a");
    expect(await testEnv.run("call s pid", { cwd: testEnv.dir })).toEqual({
      exitCode: 0,
      stdout: `${pid}\n`,
      stderr: "",
    });
    await testEnv.runSuccessfully("stop --session a");
    expect(isProcessAlive(pid)).toBe(true);
  });
});

describe("state-loss warnings", () => {
  test("a second instance names what differs, but no value, and only once", async () => {
    const testEnv = createTestEnv();
    await testEnv.runSuccessfully("call s count");
    const other = { cwd: testEnv.dir, env: { AWS_PROFILE: "prod-secret" } };
    const { stdout, stderr } = await testEnv.run("call s count", other);
    expect([stdout, stderr]).toEqual([
      "1\n",
      expect.stringMatching(/working directory, environment \(AWS_PROFILE\).*--session/),
    ]);
    expect(stderr).not.toContain("prod-secret");
    expect((await testEnv.run("call s count", other)).stderr).toBe("");
  });

  test("an instance that has served no call causes none", async () => {
    const testEnv = createTestEnv();
    await testEnv.runSuccessfully("tools s");
    expect((await testEnv.run("call s count", { env: { A: "1" } })).stderr).toBe("");
  });

  test.each([
    ["a crash", (testEnv) => testEnv.run("call s crash")],
    ["an edited entry", (testEnv) => testEnv.writeServers({ s: { ...createStubEntry(), env: { V: "2" } } })],
  ])("after %s the first call gets one", async (_, loseState) => {
    for (const serving of [false, true]) {
      const testEnv = createTestEnv();
      if (serving) await testEnv.startServe();
      await testEnv.runSuccessfully("call s count");
      await loseState(testEnv);
      expect(await testEnv.run("call s count")).toEqual({ exitCode: 0, stdout: "1\n", stderr: STATE_LOSS_WARNING });
      expect((await testEnv.run("call s count")).stderr).toBe("");
      await testEnv.runSuccessfully("restart s");
      expect(await testEnv.run("call s count")).toEqual({ exitCode: 0, stdout: "1\n", stderr: "" });
    }
  });

  test("12 environments leave one daemon and the last 4 instances, and evict no session", async () => {
    const testEnv = createTestEnv();
    const sessionPid = await getServerPid(testEnv, {}, " --session a");
    const pids = [];
    for (let n = 0; n < 12; n++) pids.push(await getServerPid(testEnv, { env: { N: `${n}` } }));
    await waitUntil(() => listServerProcesses(testEnv).length === 5);
    expect([testEnv.listDaemons().length, [sessionPid, ...pids].filter(isProcessAlive)]).toEqual([
      1,
      [sessionPid, ...pids.slice(-4)],
    ]);
    expect((await testEnv.run("call s count", { env: { N: "0" } })).stderr).toEqual(STATE_LOSS_WARNING);
  });

  test("a remote server is one instance whatever else changes", async () => {
    const remote = await startStubHttpServer();
    const testEnv = new TestEnvironment({ s: { url: remote.url } });
    for (const N of ["1", "2", "3"])
      expect(await testEnv.run("call s count", { env: { N } })).toEqual({ exitCode: 0, stdout: `${N}\n`, stderr: "" });
    expect(remote.getRequests("initialize").length).toBe(1);
  });
});

describe.each(["the daemon", "serve"])("a change of source, under %s,", (mode) => {
  const STUB_SCRIPT = `import "${getFixturePath("stub-stdio.ts")}";\n`;
  const isRestartedByEdit = async (testEnv, file) => {
    const pid = await getServerPid(testEnv);
    appendFileSync(testEnv.write(file, testEnv.read(file)), "\n");
    return (await getServerPid(testEnv)) !== pid;
  };

  test("restarts a script when it is in a source file beside it", async () => {
    const testEnv = new TestEnvironment({ s: { command: BUN_PATH, args: ["src/server.ts"] } });
    testEnv.write("src/server.ts", `${STUB_SCRIPT}Bun.write("src/generated.ts", "");`);
    const files = { "src/helper.js": true, "src/data.json": false, "src/deploy.py": false, "other.js": false };
    for (const file of ["src/generated.ts", ...Object.keys(files)]) testEnv.write(file, "");
    if (mode === "serve") await testEnv.startServe();
    for (const [file, restarts] of Object.entries(files))
      expect([file, await isRestartedByEdit(testEnv, file)]).toEqual([file, restarts]);
  });

  test("restarts a script that is replaced, but not one that is linked from elsewhere", async () => {
    const testEnv = new TestEnvironment({ s: { command: BUN_PATH, args: ["server.ts"] } });
    const installScript = () => utimesSync(testEnv.write("server.ts", STUB_SCRIPT), 1, 1);
    installScript();
    if (mode === "serve") await testEnv.startServe();
    const pid = await getServerPid(testEnv);
    linkSync(`${testEnv.cwd}/server.ts`, `${testEnv.dir}/linked`);
    expect(await getServerPid(testEnv)).toBe(pid);
    rmSync(`${testEnv.cwd}/server.ts`);
    installScript();
    expect(await getServerPid(testEnv)).not.toBe(pid);
  });

  test("restarts python -m, but not a script in a package directory", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write(
      "app/__main__.py",
      `import os\nos.execv("${BUN_PATH}", ["bun", "${getFixturePath("stub-stdio.ts")}"])`,
    );
    for (const file of ["app/tools/__init__.py", "app/tools/db.py", "node_modules/x/helper.ts"])
      testEnv.write(file, "");
    testEnv.write("node_modules/x/server.ts", STUB_SCRIPT);
    testEnv.writeServers({ s: { command: "python3", args: ["-m", "app"] } });
    if (mode === "serve") await testEnv.startServe();
    expect(await isRestartedByEdit(testEnv, "app/tools/db.py")).toBe(true);
    testEnv.writeServers({ s: { command: BUN_PATH, args: ["node_modules/x/server.ts"] } });
    expect(await isRestartedByEdit(testEnv, "node_modules/x/helper.ts")).toBe(false);
  });
});

describe("beside serve", () => {
  test("status, logs, restart and stop address the instance that a call reaches", async () => {
    const testEnv = createTestEnv();
    const servePid = (await testEnv.startServe()).servers[0].pid;
    const ownCaller = { env: { ACCOUNT: "mine" } };
    expect(await testEnv.runJson("status", ownCaller)).toMatchObject({ servers: [{ pid: servePid }], unshared: ["s"] });
    const ownPid = await getServerPid(testEnv, ownCaller);
    await testEnv.runSuccessfully("call s stderr message=from-mine", ownCaller);
    expect(await testEnv.runJson("status", ownCaller)).toMatchObject({
      servers: [{ pid: ownPid }],
      instances: [{ pid: servePid }],
    });
    expect(await testEnv.runJson("status")).toMatchObject({
      servers: [{ pid: servePid }],
      instances: [{ pid: ownPid }],
    });
    await waitUntil(async () => (await testEnv.runSuccessfully("logs s", ownCaller)) === "from-mine");
    expect(await testEnv.runSuccessfully("logs s")).toBe("");
    const restartedPid = (await testEnv.runJson("restart s", ownCaller)).servers[0].pid;
    expect([await getServerPid(testEnv, ownCaller), isProcessAlive(ownPid), isProcessAlive(servePid)]).toEqual([
      restartedPid,
      false,
      true,
    ]);
    for (const _ of ["once", "again"]) await testEnv.runSuccessfully("stop s", ownCaller);
    expect([isProcessAlive(restartedPid), isProcessAlive(servePid)]).toEqual([false, true]);
    await testEnv.runSuccessfully("stop s --shared", ownCaller);
    expect(isProcessAlive(servePid)).toBe(false);
  });

  test("a server that declares claude/channel runs once, for any caller and in either start order", async () => {
    const testEnv = new TestEnvironment();
    const channelServerSource = `import { createStubHandler } from "${getFixturePath("stub-handler.ts")}";
      const handle = createStubHandler();
      const write = (line) => console.log(line.replace('"capabilities":{', '"capabilities":{"experimental":{"claude/channel":{}},'));
      for await (const line of console) handle(line, write);`;
    testEnv.writeServers({ s: { command: BUN_PATH, args: [testEnv.write("bot/server.ts", channelServerSource)] } });
    const onDemandPid = await getServerPid(testEnv);
    const servePid = (await testEnv.startServe()).servers[0].pid;
    expect(await getServerPid(testEnv, { cwd: testEnv.dir, env: { A: "1" } }, " --session a")).toBe(servePid);
    await waitUntil(() => !isProcessAlive(onDemandPid));
  });
});

test("restart takes --stdio and URLs, and stop without a server stops only this caller's instances", async () => {
  const remote = await startStubHttpServer();
  const testEnv = createTestEnv();
  const stdio = ["--stdio", `${BUN_PATH} ${getFixturePath("stub-stdio.ts")}`];
  const originalPid = await testEnv.runSuccessfully(["call", ...stdio, "pid"]);
  await testEnv.runSuccessfully(["restart", ...stdio]);
  expect([isProcessAlive(Number(originalPid)), await testEnv.runSuccessfully(["call", ...stdio, "count"])]).toEqual([
    false,
    "1",
  ]);
  await testEnv.runSuccessfully(`call ${remote.url} count`);
  await testEnv.runSuccessfully(`restart ${remote.url}`);
  expect(remote.getRequests("initialize").length).toBe(2);
  mkdirSync(`${testEnv.dir}/other`);
  const other = await getServerPid(testEnv, { cwd: `${testEnv.dir}/other` });
  expect(await testEnv.runJson("stop")).toEqual({ stopped: 2 });
  expect([
    listServerProcesses(testEnv).map(({ pid }) => pid),
    getReceivedMessages(testEnv, "(started)").length,
  ]).toEqual([[other], 3]);
});
