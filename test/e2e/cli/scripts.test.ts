import { describe, expect, test } from "bun:test";
import { chmodSync, mkdirSync, utimesSync } from "node:fs";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createTestEnv = (entryFields) => new TestEnvironment({ s: { ...createStubEntry(), ...entryFields } });
const STATE_LOSS_WARNING = expect.stringContaining("state is gone");

/** An entry that fails to start while another instance runs, like a server that binds a port. */
function createSingletonEntry(entryFields) {
  const { command, args } = createStubEntry();
  const script = 'kill -0 "$(cat "$TEST_ROOT/pid")" && exit 1; echo $$ > "$TEST_ROOT/pid"; exec "$@"';
  return { command: "sh", args: ["-c", script, "sh", command, ...args], ...entryFields };
}

describe("Ctrl-C", () => {
  test("stops the script that made the call, also if all its streams are redirected", async () => {
    const testEnv = createTestEnv();
    const script = `for n in 1 2; do ${testEnv.program.join(" ")} call s hang < /dev/null &> out; echo continued; break; done`;
    const shell = testEnv.startTerminal(["-c", script], { program: ["bash"] });
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length > 0);
    shell.typeText("\x03");
    expect(await shell.done).toEqual({ exitCode: 130, screen: expect.not.stringContaining("continued") });
  });

  test.skipIf(process.platform !== "linux")(
    "stops the script if it arrives during the command's last write",
    async () => {
      const testEnv = new TestEnvironment();
      // The pipe is full, so the command blocks in a synchronous write, and exits right after it.
      const script = `mkfifo pipe; exec 3<> pipe; head -c 65536 /dev/zero >&3
      ${testEnv.program.join(" ")} skill > pipe; echo continued`;
      const shell = testEnv.startTerminal(["-c", script], { program: ["bash"] });
      const isBlockedInWrite = ({ pid }) => /pipe_write/.test(testEnv.read(`/proc/${pid}/wchan`));
      await waitUntil(() =>
        testEnv.listProcesses().some((info) => info.command.includes("skill") && isBlockedInWrite(info)),
      );
      shell.typeText("\x03");
      await waitUntil(() => shell.screen.includes("^C"));
      await testEnv.runShell("head -c 65536 pipe > /dev/null");
      expect(await shell.done).toEqual({ exitCode: 130, screen: expect.not.stringContaining("continued") });
    },
  );

  test("is not success for a batch whose input it truncated", async () => {
    const batchRun = createTestEnv().start("call s count --batch");
    batchRun.child.stdin.write("{}\n");
    await waitUntil(() => batchRun.stdout);
    batchRun.child.kill("SIGINT");
    batchRun.child.stdin.end();
    expect((await batchRun.done).exitCode).toBe(130);
  });
});

test("a request over the size limit is rejected immediately", async () => {
  const testEnv = createTestEnv();
  // Each of these bytes takes six in JSON.
  testEnv.write("large", new Uint8Array(48 * 2 ** 20).fill(1));
  expect(await testEnv.run("call s echo message@=large")).toEqual({
    exitCode: 2,
    stdout: "",
    stderr: expect.stringContaining("over the limit of 256 MiB"),
  });
});

describe("when serve starts", () => {
  test.each([
    ["the same instance", {}, {}],
    ["a shared entry", { shared: true }, { ELSEWHERE: "1" }],
  ])("%s stops in the daemon, and only the next call gets a warning", async (_, entryFields, env) => {
    const testEnv = createTestEnv(entryFields);
    const daemonServerPid = Number(await testEnv.runSuccessfully("call s pid"));
    await testEnv.startServe([], { env });
    await waitUntil(() => !isProcessAlive(daemonServerPid));
    expect([await testEnv.run("call s count"), await testEnv.run("call s count")]).toEqual([
      { exitCode: 0, stdout: "1\n", stderr: STATE_LOSS_WARNING },
      { exitCode: 0, stdout: "2\n", stderr: "" },
    ]);
  });

  test("a server that can run only once starts under serve", async () => {
    const testEnv = new TestEnvironment({ s: createSingletonEntry({ shared: true }) });
    await testEnv.runSuccessfully("call s count");
    await testEnv.startServe();
    await waitUntil(async () => (await testEnv.run("call s count")).exitCode === 0);
  });

  test("other callers keep their instances, and a new session gets no warning", async () => {
    const testEnv = createTestEnv();
    await testEnv.runSuccessfully("call s count", { env: { A: "1" } });
    await testEnv.startServe();
    expect(await testEnv.run("call s count --session a")).toEqual({ exitCode: 0, stdout: "1\n", stderr: "" });
    expect(await testEnv.runSuccessfully("call s count", { env: { A: "1" } })).toBe("2");
  });
});

test.each(["the daemon", "serve"])(
  "under %s, an entry that was temporarily disabled warns of its lost state",
  async (mode) => {
    const testEnv = createTestEnv();
    if (mode === "serve") await testEnv.startServe();
    await testEnv.runSuccessfully("call s count");
    testEnv.writeServers({ s: { ...createStubEntry(), disabled: true } });
    expect((await testEnv.run("call s count")).exitCode).toBe(3);
    testEnv.writeServers({ s: createStubEntry() });
    expect(await testEnv.run("call s count")).toEqual({ exitCode: 0, stdout: "1\n", stderr: STATE_LOSS_WARNING });
  },
);

test("a second instance is compared with the most similar one", async () => {
  const testEnv = createTestEnv();
  await testEnv.runSuccessfully("call s count");
  await testEnv.runSuccessfully("call s count", { cwd: testEnv.dir });
  await testEnv.runSuccessfully("call s count --session a");
  expect((await testEnv.run("call s count", { env: { A: "1" } })).stderr).toContain("They differ in: environment (A).");
});

test.skipIf(process.platform !== "linux")("serve is still found after the clock has jumped ahead", async () => {
  const testEnv = new TestEnvironment();
  const { pid } = await testEnv.startServe();
  utimesSync(`${testEnv.home}/run/serve.json`, 1, 1);
  expect([await testEnv.runJson("serve --stop"), isProcessAlive(pid)]).toEqual([{ stopped: 1 }, false]);
});

test("a --timeout that ends while serve is starting the server says that nothing was sent", async () => {
  const testEnv = new TestEnvironment({ s: createFixtureEntry("all-capabilities") });
  testEnv.write(`${testEnv.dir}/wait`, "");
  testEnv.start("serve");
  await waitUntil(() => testEnv.read(`${testEnv.dir}/journal.jsonl`));
  expect((await testEnv.run("call s meta --timeout 300ms", { env: { A: "1" } })).exitCode).toBe(4);
});

test("a session keeps its server when the first caller's directory is deleted", async () => {
  const testEnv = createTestEnv();
  const script = `export CHATCLI_SESSION=a
    mkdir scratch; (cd scratch; chatcli call s count); rmdir scratch; chatcli call s count`;
  expect(await testEnv.runShell(script)).toEqual({ exitCode: 0, stdout: "1\n2\n", stderr: "" });
});

// Root can read any directory.
test.skipIf(process.getuid() === 0 && !Bun.which("setpriv"))(
  "an inaccessible run directory makes the call run in process",
  async () => {
    const testEnv = createTestEnv();
    mkdirSync(`${testEnv.home}/run`, { mode: 0 });
    const dropCapabilities = process.getuid() === 0 ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] : [];
    const { exitCode, stdout } = await testEnv.run("call s count", {
      program: [...dropCapabilities, ...testEnv.program],
    });
    chmodSync(`${testEnv.home}/run`, 0o700);
    expect([exitCode, stdout]).toEqual([0, "1\n"]);
  },
);

test("a busy batch loses no line when the entry of a server that can run only once is edited", async () => {
  const testEnv = new TestEnvironment({ s: createSingletonEntry() });
  const batchRun = testEnv.start("call s sleep --batch --jobs 4");
  batchRun.child.stdin.write('{"ms":300}\n');
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length > 0);
  testEnv.writeServers({ s: createSingletonEntry({ env: { EDITED: "yes" } }) });
  batchRun.child.stdin.end('{"ms":1}\n');
  expect(await batchRun.done).toMatchObject({ exitCode: 0, stderr: STATE_LOSS_WARNING });
});
