import { describe, expect, test } from "bun:test";
import { once } from "node:events";
import { chmodSync, mkdirSync, readdirSync, rmSync, utimesSync } from "node:fs";
import { connect, createServer } from "node:net";
import * as fc from "fast-check";
import { PROTOCOL_VERSION } from "../../../lib/protocol/ipc.ts";
import { getProcessId } from "../../../lib/util/process/process-table.ts";
import { registerCleanup } from "../../support/cleanup.ts";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { IS_DENO_RUNTIME, isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createTestEnv = (options) => new TestEnvironment({ s: createStubEntry(options) });
const CAN_UNSHARE = Bun.spawnSync(["sh", "-c", "unshare --map-root-user --net true"]).success;

function encodeFrame(envelope) {
  const body = Buffer.from(JSON.stringify(envelope));
  const header = Buffer.alloc(5);
  header.writeUInt32BE(body.length, 1);
  return Buffer.concat([header, body]);
}

function sendSignal(pid, name) {
  try {
    process.kill(pid, name);
  } catch {
    // The process has already exited.
  }
}

describe("a caller gets a daemon of its own", () => {
  test.each([
    ["niceness", "nice -n 5", "limits"],
    ["CI job", "env GITHUB_RUN_ID=2", "CI job"],
    ...(Bun.which("prlimit") ? [["limits", "prlimit --fsize=100000000", "limits"]] : []),
    ...(Bun.which("setpriv") ? [["sandbox", "setpriv --no-new-privs", "sandbox"]] : []),
    ...(CAN_UNSHARE ? [["network", "unshare --map-root-user --net", "network"]] : []),
  ])("for another %s, also in a session", async (_, wrapper, expectedDifference) => {
    const testEnv = createTestEnv();
    const program = [...wrapper.split(" "), ...testEnv.program];
    testEnv.env.CHATCLI_SESSION = "a";
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    expect(await testEnv.run("call s count", { program })).toEqual({
      exitCode: 0,
      stdout: "1\n",
      stderr: expect.stringContaining(expectedDifference),
    });
    expect([await testEnv.runSuccessfully("call s count"), testEnv.listDaemons().length]).toEqual(["2", 2]);
  });

  test("but only the 8 most recently used are kept", async () => {
    const testEnv = createTestEnv();
    const pids = [];
    for (let n = 0; n < 10; n++)
      pids.push(Number(await testEnv.runSuccessfully("call s pid", { env: { CI_JOB_ID: `${n}` } })));
    await waitUntil(() => testEnv.listDaemons().length === 8);
    expect(pids.filter(isProcessAlive)).toEqual(pids.slice(2));
  });
});

describe("one caller cannot block another", () => {
  test("a suspended daemon blocks neither --timeout nor validate, and does not run the call when it is continued", async () => {
    const testEnv = createTestEnv();
    testEnv.writeRules([]);
    const { pid } = await testEnv.startServe();
    process.kill(pid, "SIGSTOP");
    registerCleanup(() => sendSignal(pid, "SIGCONT"));
    expect(await testEnv.run("call s count --timeout 200ms")).toMatchObject({
      exitCode: 5,
      stderr: expect.stringContaining("daemon"),
    });
    await Promise.all([testEnv.runSuccessfully("config validate"), testEnv.runSuccessfully("triggers validate")]);
    process.kill(pid, "SIGCONT");
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
  });

  test("an envFile that is a pipe is read by its caller", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry(), piped: { ...createStubEntry(), envFile: "fifo" } });
    await testEnv.runShell("mkfifo fifo");
    expect((await testEnv.startServe()).servers[1]).toMatchObject({
      state: "failed",
      error: expect.stringContaining("pipe"),
    });
    const pendingCall = testEnv.start("call piped env name=KEY");
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    await testEnv.runShell("echo KEY=from-pipe > fifo");
    expect((await pendingCall.done).stdout).toBe("from-pipe\n");
    expect((await testEnv.run("call piped env name=KEY --timeout 200ms")).exitCode).toBe(4);
  });

  test("a config.toml that is a pipe is refused without blocking", async () => {
    const testEnv = createTestEnv();
    await testEnv.startServe();
    const JARVIS_CODE_HOME = testEnv.cwd;
    await testEnv.runShell("mkfifo config.toml");
    expect(await testEnv.run("call s count --shared", { env: { JARVIS_CODE_HOME } })).toMatchObject({
      exitCode: 3,
      stderr: expect.stringContaining("pipe"),
    });
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
  });
});

describe("the socket", () => {
  /** Listens on serve's socket path, and returns the list of received chunks. */
  async function startFakeServe(testEnv, respond) {
    const receivedChunks = [];
    mkdirSync(`${testEnv.home}/run`, { recursive: true, mode: 0o700 });
    const server = createServer((socket) =>
      socket.on("data", (bytes) => receivedChunks.push(bytes) && respond?.(socket)),
    );
    await once(server.listen(`${testEnv.home}/run/serve.sock`), "listening");
    registerCleanup(() => server.close());
    return receivedChunks;
  }

  test("receives nothing if other users can write to its directory", async () => {
    const testEnv = createTestEnv();
    const receivedChunks = await startFakeServe(testEnv);
    chmodSync(`${testEnv.home}/run`, 0o777);
    expect(await testEnv.run("call s count")).toEqual({
      exitCode: 0,
      stdout: "1\n",
      stderr: expect.stringContaining("other users can write"),
    });
    expect([(await testEnv.run("serve")).exitCode, receivedChunks, testEnv.listProcesses()]).toEqual([3, [], []]);
  });

  test("of a serve from another version gives the restart hint, and no second server starts", async () => {
    const testEnv = createTestEnv();
    const handshakeError = {
      code: "unreachable",
      message: "the running serve is from another version of chatcli",
      hint: "Restart it",
    };
    const methodError = { code: "internal", message: 'the other process does not offer "call"', hint: "" };
    await startFakeServe(testEnv, (socket) =>
      socket.write(
        Buffer.concat([encodeFrame({ id: 2, error: methodError }), encodeFrame({ id: 1, error: handshakeError })]),
      ),
    );
    expect(await testEnv.run("call s count")).toMatchObject({
      exitCode: 4,
      stderr: expect.stringContaining("another version"),
    });
    expect(testEnv.listProcesses()).toEqual([]);
  });

  test("rejects malformed input, and keeps serving", async () => {
    const testEnv = createTestEnv();
    await testEnv.startServe();
    const caller = { env: {}, cwd: "/", umask: 0, confinement: {}, home: testEnv.home };
    const encodeHandshake = (identity) =>
      encodeFrame({ id: 1, method: "open", params: { contract: PROTOCOL_VERSION, identity } });
    const validHandshake = encodeHandshake({ caller, role: { caller: "call", model: false }, shared: true });
    const encodeRequest = (method, request) =>
      Buffer.concat([validHandshake, encodeFrame({ id: 2, method, params: { request, callbacks: [] } })]);
    const attempts = [
      [encodeFrame({ id: 1, method: "run", params: { contract: 1 } }), "another version"],
      [encodeHandshake({ caller: { ...caller, cwd: 7 } }), "identity.caller.cwd"],
      [encodeRequest("forwardRequest", { target: "s", method: "tools/call", params: { name: "count" } }), "malformed"],
      [encodeRequest("callTool", { target: "s", tool: "count", args: [] }), "malformed"],
      [encodeRequest("constructor", {}), "malformed"],
      [Buffer.from("GET / HTTP/1.1\r\n\r\n"), "(closed)"],
      [encodeFrame(null), "(closed)"],
    ];
    for (const [bytes, expected] of attempts) {
      let response = "";
      const socket = connect(`${testEnv.home}/run/serve.sock`).on("data", (chunk) => (response += chunk));
      socket
        .on("close", () => (response += "(closed)"))
        .on("error", () => {})
        .write(bytes);
      await waitUntil(() => response.includes(expected));
      socket.destroy();
    }
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
  });
});

describe("orphaned processes", () => {
  test.each(["call s count", "serve --detach"])(
    "after `%s`, are terminated when the home is deleted",
    async (command) => {
      const testEnv = createTestEnv({ linger: true });
      await testEnv.runSuccessfully(command);
      rmSync(testEnv.home, { recursive: true });
      await waitUntil(() => testEnv.listProcesses().length === 0);
    },
  );

  test("of a killed --direct call are terminated, although the next command is warm", async () => {
    const testEnv = createTestEnv({ linger: true });
    await testEnv.runSuccessfully("call demo echo message=warm");
    const call = testEnv.start("call s hang --direct");
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
    call.child.kill("SIGKILL");
    await testEnv.runSuccessfully("call demo echo message=next");
    await waitUntil(() => !isProcessAlive(getReceivedMessages(testEnv, "(started)")[0].pid));
  });

  test("are terminated when their group leader has exited too", async () => {
    const testEnv = createTestEnv();
    const grandchild = Number(await testEnv.runSuccessfully("call s stubborn"));
    process.kill(testEnv.listDaemons()[0].pid, "SIGKILL");
    await waitUntil(() => !isProcessAlive(getReceivedMessages(testEnv, "(started)")[0].pid));
    await testEnv.runSuccessfully("stop --all");
    expect(isProcessAlive(grandchild)).toBe(false);
  });

  test.skipIf(!Bun.which("setsid"))(
    "never include an unrelated process group, or a process from a record of an earlier boot",
    async () => {
      const testEnv = createTestEnv();
      const { stdout } = await testEnv.runShell("setsid sh -c 'sleep 60 > /dev/null 2>&1 & echo $$ $!'");
      const [leader, orphan] = stdout.trim().split(" ").map(Number);
      const unrelatedProcess = getProcessId(testEnv.start(["60"], { program: ["setsid", "sleep"] }).child.pid);
      registerCleanup(() => sendSignal(orphan, "SIGKILL"));
      const deadProcess = { pid: leader, started: "1" };
      testEnv.write(`${testEnv.home}/run/0123456789abcdef.json`, { host: deadProcess, children: [deadProcess] });
      utimesSync(
        testEnv.write(`${testEnv.home}/run/serve.json`, { host: unrelatedProcess, children: [unrelatedProcess] }),
        1,
        1,
      );
      await testEnv.runSuccessfully("stop --all");
      expect([
        isProcessAlive(orphan),
        isProcessAlive(unrelatedProcess.pid),
        readdirSync(`${testEnv.home}/run`),
      ]).toEqual([true, true, []]);
    },
  );
});

test("100 callers under random signals see no duplicate, wrong exit code or orphaned process", async () => {
  const testEnv = new TestEnvironment({ s: createFixtureEntry("rows") });
  const signalTarget = fc.constantFrom("none", "none", "none", "none", "caller", "caller", "daemon", "server");
  const step = fc.record({
    signalTarget,
    name: fc.constantFrom("SIGINT", "SIGTERM", "SIGKILL"),
    afterMs: fc.nat(IS_DENO_RUNTIME ? 600 : 60),
  });
  const steps = (await fc.sample(step, { seed: 12, numRuns: 100 })).entries();
  const results = [];
  const runWorker = async () => {
    for (const [index, { signalTarget, name, afterMs }] of steps) {
      const row = index + 1;
      const call = testEnv.start(`call s put row=${row} kind=slow`);
      // The delay only selects when the signal is sent. No assertion depends on it.
      await Promise.race([call.done, Bun.sleep(afterMs)]);
      const pattern = { daemon: "__daemon", server: "rows.ts" }[signalTarget];
      if (signalTarget === "caller") call.child.kill(name);
      else if (pattern)
        for (const { pid, command } of testEnv.listProcesses()) if (command.includes(pattern)) sendSignal(pid, name);
      results.push({ row, signalled: signalTarget === "caller", ...(await call.done) });
    }
  };
  await Promise.all(Array.from({ length: 6 }, runWorker));
  await testEnv.runSuccessfully("stop --all");
  await waitUntil(() => testEnv.listProcesses().length === 0);
  const executedRows = testEnv.read("rows").split("\n").filter(Boolean).map(Number);
  expect(new Set(executedRows).size).toBe(executedRows.length);
  const hasCorrectExitCode = ({ row, exitCode, stdout, signalled }) => {
    if (exitCode === 0) return executedRows.includes(row) && stdout === `${row}\n`;
    if (exitCode === 4) return !executedRows.includes(row);
    return exitCode === 8 || (signalled && (exitCode === 130 || exitCode === null));
  };
  expect(results.filter((result) => !hasCorrectExitCode(result))).toEqual([]);
  expect(results.filter(({ exitCode }) => exitCode === 0).length).toBeGreaterThan(0);
}, 180_000);
