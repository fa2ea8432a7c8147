// start, restart and stop, concurrent with other commands, and across daemons.
import { describe, expect, test } from "bun:test";
import { chmodSync, mkdirSync, rmSync } from "node:fs";
import { BUN_PATH, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { isProcessAlive, PROJECT_ROOT, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

describe.each(["the daemon", "serve"])("under %s", (mode) => {
  test.each([
    ["restart", "restart"],
    ["restart", "stop"],
    ["start", "restart"],
    ["start", "stop"],
  ])("%s succeeds although %s ends the instance that it is waiting for", async (first, second) => {
    const testEnv = new TestEnvironment({ s: createStubEntry({ waitFor: "ready" }) });
    const countStarts = () => getReceivedMessages(testEnv, "(started)").length;
    const readyPath = testEnv.write("ready", "");
    if (mode === "serve") await testEnv.startServe();
    await testEnv.runSuccessfully("start s");
    if (first === "start") await testEnv.runSuccessfully("stop s");
    rmSync(readyPath);

    const firstCommand = testEnv.start(`${first} s --json`);
    await waitUntil(() => countStarts() === 2);
    const secondCommand = testEnv.start(`${second} s`);
    await waitUntil(() => countStarts() === 3);
    testEnv.write("ready", "");
    const results = await Promise.all([firstCommand.done, secondCommand.done]);
    expect(results.map(({ exitCode }) => exitCode)).toEqual([0, 0]);
    const { pid } = getReceivedMessages(testEnv, "(started)").at(-1);
    expect(JSON.parse(results[0].stdout).servers).toMatchObject([{ state: "connected", pid }]);
    expect(countStarts()).toBe(3);
  });

  test("concurrent restarts all succeed, and leave one server", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    if (mode === "serve") await testEnv.startServe();
    const results = await Promise.all(Array.from({ length: 6 }, () => testEnv.run("restart s")));
    expect(results.filter(({ exitCode }) => exitCode !== 0)).toEqual([]);
    await waitUntil(
      () => getReceivedMessages(testEnv, "(started)").filter(({ pid }) => isProcessAlive(pid)).length === 1,
    );
  });
});

test("stop --session stops that session's instances in every daemon, and no others", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const startInstance = async (session, CI_JOB_ID) =>
    Number(await testEnv.runSuccessfully(`call s pid --session ${session}`, { env: { CI_JOB_ID } }));
  const pids = [await startInstance("a", "1"), await startInstance("a", "2"), await startInstance("b", "2")];
  expect(await testEnv.runJson("stop --session a")).toEqual({ stopped: 2 });
  expect(pids.map(isProcessAlive)).toEqual([false, false, true]);
});

describe("stop --all does not wait for the exit timeout of 15 s", () => {
  async function expectQuickStop(testEnv) {
    const startedAt = performance.now();
    expect(await testEnv.runJson("stop --all")).toEqual({ stopped: 1 });
    expect(performance.now() - startedAt).toBeLessThan(12_000);
  }

  test("of a suspended daemon", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry({ linger: true }) });
    await testEnv.runSuccessfully("call s count");
    process.kill(testEnv.listDaemons()[0].pid, "SIGSTOP");
    await expectQuickStop(testEnv);
    expect(testEnv.listProcesses()).toEqual([]);
  });

  test("of a daemon whose event loop is blocked", async () => {
    const testEnv = new TestEnvironment();
    mkdirSync(`${testEnv.home}/run`, { recursive: true });
    chmodSync(`${testEnv.home}/run`, 0o700);
    const script = `
      import { acquireDaemonLock } from "${PROJECT_ROOT}/lib/registry/daemon-locks.ts";
      globalThis.lock = await acquireDaemonLock({ home: "${testEnv.home}" }, "serve");
      Bun.listen({ unix: "${testEnv.home}/run/serve.sock", socket: { data() {} } });
      process.on("SIGTERM", () => {});
      console.log("blocked");
      Bun.sleepSync(60_000);`;
    const daemon = testEnv.start([testEnv.write("blocked-daemon.ts", script)], { program: [BUN_PATH] });
    await waitUntil(() => daemon.stdout);
    await expectQuickStop(testEnv);
    expect(isProcessAlive(daemon.child.pid)).toBe(false);
  });
});
