import { describe, expect, test } from "bun:test";
import { renameSync, rmSync, symlinkSync } from "node:fs";
import * as fc from "fast-check";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import {
  allocatePort,
  createFixtureEntry,
  createStubEntry,
  getReceivedMessages,
  startEverythingServer,
  startHttpServer,
} from "../../support/servers.ts";
import { IS_DENO_RUNTIME, isProcessAlive, parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const listServerProcesses = (testEnv) =>
  testEnv.listProcesses().filter(({ command }) => command.includes("stub-stdio"));
const getRunningLabels = (testEnv) =>
  listServerProcesses(testEnv)
    .map(({ command }) => command.trim().split(" ").at(-1))
    .sort()
    .join();
/** Creates an entry whose `label` shows in the process table, so that a reload is visible without running a command. */
const createLabelledEntry = (label, entryOverrides) => ({
  ...createStubEntry(),
  args: [...createStubEntry().args, label],
  ...entryOverrides,
});
const readEventLog = (testEnv) => testEnv.read(`${testEnv.home}/chatcli.log`);

describe("starting and stopping", () => {
  test.each(["SIGINT", "SIGTERM"])("in the foreground it logs events, and stops cleanly on %s", async (signal) => {
    const testEnv = new TestEnvironment({ s: createStubEntry({ linger: true }) });
    const serve = testEnv.start("serve --json");
    await waitUntil(() => serve.stdout.includes("connected"));
    serve.child.kill(signal);
    const { exitCode, stdout } = await serve.done;
    expect([exitCode, testEnv.listProcesses()]).toEqual([0, []]);
    expect(parseJsonLines(stdout).map(({ source, message }) => `${source} ${message.split(",")[0]}`)).toEqual([
      "serve started",
      "s connected",
      "serve stopped",
    ]);
  });

  test("--detach reports which servers connected, and one that hangs blocks no other", async () => {
    const testEnv = new TestEnvironment({
      hung: { ...createStubEntry({ silent: true }), initTimeout: 1 },
      s: createStubEntry(),
      off: { ...createStubEntry(), enabled: false },
    });
    const { servers } = await testEnv.startServe();
    expect(servers.map(({ name, state }) => `${name} ${state}`)).toEqual([
      "hung failed",
      "s connected",
      "off disabled",
    ]);
    await testEnv.runSuccessfully("serve --stop");
    expect(testEnv.listProcesses()).toEqual([]);
  });

  test("of two concurrent starts, one exits 3 and names the other's pid", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    const results = await Promise.all([testEnv.run("serve --detach"), testEnv.run("serve --detach")]);
    const { pid } = await testEnv.runJson("status");
    expect(results.map(({ exitCode }) => exitCode).sort()).toEqual([0, 3]);
    expect(results.find(({ exitCode }) => exitCode === 3).stderr).toContain(`pid ${pid}`);
    expect(await testEnv.run("serve")).toMatchObject({ exitCode: 3, stderr: expect.stringContaining(`pid ${pid}`) });
    expect(listServerProcesses(testEnv).length).toBe(1);
  });

  test("a home that does not exist yet gets its config later", async () => {
    const testEnv = new TestEnvironment();
    expect((await testEnv.startServe()).servers).toEqual([]);
    testEnv.writeServers({ s: createLabelledEntry("late") });
    await waitUntil(() => getRunningLabels(testEnv) === "late");
  });

  test("a config in a directory that does not exist yet is loaded when it appears", async () => {
    const testEnv = new TestEnvironment();
    await testEnv.startServe(["--mcp-config", "not/yet/servers.json"]);
    testEnv.write("not/yet/servers.json", { mcpServers: { s: createLabelledEntry("late") } });
    await waitUntil(() => getRunningLabels(testEnv) === "late");
  });

  test.each(["", " detached=1"])("stopping a server ends a grandchild that ignores SIGTERM%s", async (detached) => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.startServe();
    const grandchild = Number(await testEnv.runSuccessfully(`call s stubborn${detached}`));
    await testEnv.runSuccessfully("stop s");
    expect(isProcessAlive(grandchild)).toBe(false);
  });

  test.each(["status --direct", "channels list", "call demo echo message=hi"])(
    "after kill -9, `%s` terminates the orphaned servers",
    async (command) => {
      const testEnv = new TestEnvironment({ s: createStubEntry({ linger: true }) });
      const { pid, servers } = await testEnv.startServe();
      process.kill(pid, "SIGKILL");
      await waitUntil(() => !isProcessAlive(pid));
      expect(isProcessAlive(servers[0].pid)).toBe(true);
      await testEnv.runSuccessfully(command);
      expect(isProcessAlive(servers[0].pid)).toBe(false);
      expect((await testEnv.startServe()).serving).toBe(true);
    },
  );

  test("stop, start and restart address one server, and restart applies the caller's environment", async () => {
    const testEnv = new TestEnvironment({ s: { ...createStubEntry(), env: { T: "${TOKEN}" }, shared: true } });
    await testEnv.startServe([], { env: { TOKEN: "old" } });
    await testEnv.runSuccessfully("stop s");
    expect([
      (await testEnv.getServerStatus("s")).state,
      listServerProcesses(testEnv),
      (await testEnv.run("call s count")).exitCode,
    ]).toEqual(["stopped", [], 4]);
    await testEnv.runSuccessfully("reload");
    expect((await testEnv.getServerStatus("s")).state).toBe("stopped");
    await testEnv.runSuccessfully("start s");
    expect(await testEnv.runSuccessfully("call s env name=T")).toBe("old");
    await testEnv.runSuccessfully("restart s", { env: { TOKEN: "new" } });
    expect(await testEnv.runSuccessfully("call s env name=T")).toBe("new");
    await testEnv.runSuccessfully("stop");
    expect((await testEnv.runJson("status")).serving).toBe(true);
    await testEnv.runSuccessfully("stop --all");
    expect([testEnv.listProcesses(), (await testEnv.run("reload")).exitCode]).toEqual([[], 4]);
  });
});

describe("restart, while a call is in flight", () => {
  async function beginRestart() {
    const testEnv = new TestEnvironment({ s: createStubEntry({ linger: true }) });
    await testEnv.startServe([], { env: { ACCOUNT: "dev" } });
    const heldCall = testEnv.start(`call s hold file=${testEnv.cwd}/go --shared`);
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
    const restart = testEnv.start("restart s", { env: { ACCOUNT: "prod" } });
    await waitUntil(() => readEventLog(testEnv).includes("restarting"));
    return { testEnv, heldCall, restart };
  }

  test("fails no call, and is not undone by a start", async () => {
    const { testEnv, heldCall, restart } = await beginRestart();
    const start = testEnv.start("start s");
    expect(await testEnv.runSuccessfully("call s env name=ACCOUNT", { env: { ACCOUNT: "prod" } })).toBe("prod");
    testEnv.write("go", "");
    expect((await Promise.all([heldCall.done, restart.done, start.done])).map(({ exitCode }) => exitCode)).toEqual([
      0, 0, 0,
    ]);
    expect(await testEnv.runSuccessfully("call s env name=ACCOUNT --shared")).toBe("prod");
  });

  test("leaves no process if serve is stopped meanwhile", async () => {
    const { testEnv, heldCall, restart } = await beginRestart();
    await testEnv.runSuccessfully("serve --stop");
    await Promise.all([heldCall.done, restart.done]);
    expect(testEnv.listProcesses()).toEqual([]);
  });
});

test("restart warns when it leaves a variable empty", async () => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), env: { K: "${ONLY_SERVE}" } } });
  await testEnv.startServe([], { env: { ONLY_SERVE: "x" } });
  expect((await testEnv.run("restart s")).stderr).toContain("ONLY_SERVE is not set");
});

describe("reloading", () => {
  test("applies each kind of change", async () => {
    const testEnv = new TestEnvironment({ a: createLabelledEntry("a") });
    const { servers } = await testEnv.startServe();
    testEnv.writeServers({
      a: createLabelledEntry("a", { description: "new", disabledTools: ["echo"], timeout: 5 }),
      b: createLabelledEntry("b"),
    });
    await waitUntil(() => getRunningLabels(testEnv) === "a,b");
    expect(await testEnv.getServerStatus("a")).toMatchObject({
      pid: servers[0].pid,
      description: "new",
      hiddenTools: 1,
    });
    testEnv.writeServers({ a: createLabelledEntry("a2"), b: createLabelledEntry("b") });
    await waitUntil(() => getRunningLabels(testEnv) === "a2,b");
    const previousPid = listServerProcesses(testEnv).find(({ command }) => command.includes("a2")).pid;
    testEnv.writeServers({ a: createLabelledEntry("a2", { env: { V: "1" } }) });
    await waitUntil(() => getRunningLabels(testEnv) === "a2" && !isProcessAlive(previousPid));
    testEnv.writeServers({ a: createLabelledEntry("a2", { enabled: false }), c: createLabelledEntry("c") });
    await waitUntil(() => getRunningLabels(testEnv) === "c");
    rmSync(`${testEnv.home}/mcp_servers.json`);
    await waitUntil(() => getRunningLabels(testEnv) === "");
  });

  test.each(["", '{"mcpServers": {"s": {"comm'])(
    "a half-written file %j keeps the last good config, with warnings",
    async (text) => {
      const testEnv = new TestEnvironment({ s: createLabelledEntry("s") });
      const { servers } = await testEnv.startServe();
      testEnv.write(`${testEnv.home}/mcp_servers.json`, text);
      await waitUntil(() => readEventLog(testEnv).includes("last good config"));
      expect(await testEnv.run("call s pid")).toEqual({
        exitCode: 0,
        stdout: `${servers[0].pid}\n`,
        stderr: expect.stringContaining("last good config"),
      });
      expect((await testEnv.runJson("status")).warnings).toEqual([expect.stringContaining("mcp_servers.json:1:")]);
      expect((await testEnv.run("reload")).exitCode).toBe(3);
      testEnv.writeServers({ s: createLabelledEntry("fixed") });
      await waitUntil(() => getRunningLabels(testEnv) === "fixed");
    },
  );

  test("a file that is malformed at startup is loaded once it is valid", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write(`${testEnv.home}/mcp_servers.json`, "{");
    expect((await testEnv.startServe()).warnings.length).toBe(1);
    testEnv.writeServers({ s: createLabelledEntry("s") });
    await waitUntil(() => getRunningLabels(testEnv) === "s");
  });

  test("rename saves, delete-then-create and symlink swaps all work", async () => {
    const testEnv = new TestEnvironment({ keep: createLabelledEntry("keep") });
    const path = `${testEnv.home}/mcp_servers.json`;
    const { servers } = await testEnv.startServe();
    const createConfig = (label) => ({
      mcpServers: { keep: createLabelledEntry("keep"), s: createLabelledEntry(label) },
    });
    const replaceSymlink = (target, linkPath) => {
      symlinkSync(target, `${linkPath}.new`);
      renameSync(`${linkPath}.new`, linkPath);
    };
    const saveStrategies = {
      rename: (label) => renameSync(testEnv.write("draft", createConfig(label)), path),
      renameagain: (label) => saveStrategies.rename(label),
      recreate: (label) => rmSync(path) ?? testEnv.write(path, createConfig(label)),
      symlink: (label) => replaceSymlink(testEnv.write("v1/servers.json", createConfig(label)), path),
      target: (label) => testEnv.write("v1/servers.json", createConfig(label)),
      symlinkdirectory: (label) => {
        testEnv.write("v2/servers.json", createConfig(label));
        replaceSymlink("v2", `${testEnv.cwd}/current`);
        replaceSymlink(`${testEnv.cwd}/current/servers.json`, path);
      },
      swapdirectory: (label) => {
        testEnv.write("v3/servers.json", createConfig(label));
        replaceSymlink("v3", `${testEnv.cwd}/current`);
      },
    };
    for (const [label, save] of Object.entries(saveStrategies)) {
      save(label);
      await waitUntil(() => getRunningLabels(testEnv) === `keep,${label}`);
    }
    expect(isProcessAlive(servers[0].pid)).toBe(true);
  });

  test("a call in flight finishes on the old server, and a new one does not wait for it", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    const { servers } = await testEnv.startServe();
    const call = testEnv.start(`call s hold file=${testEnv.cwd}/go`);
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
    testEnv.writeServers({ s: { ...createStubEntry(), env: { V: "new" } } });
    await waitUntil(() => readEventLog(testEnv).includes("restarting"));
    expect(await testEnv.runSuccessfully("call s env name=V")).toBe("new");
    testEnv.write("go", "");
    expect(await call.done).toMatchObject({ exitCode: 0, stdout: `held ${servers[0].pid}\n` });
    await waitUntil(() => !isProcessAlive(servers[0].pid) && listServerProcesses(testEnv).length === 1);
  });

  test("random edits end with exactly the configured servers running", async () => {
    const testEnv = new TestEnvironment({});
    await testEnv.startServe();
    const entry = fc.record({ version: fc.integer({ min: 1, max: 2 }), enabled: fc.boolean() });
    const config = fc.dictionary(fc.constantFrom("a", "b", "c", "d"), entry);
    const edit = fc.record({ config, after: fc.constantFrom("nothing", "reload", "status", "break", "delete") });
    const property = fc.asyncProperty(fc.array(edit, { maxLength: 5 }), config, async (edits, last) => {
      const writeConfig = (entries) =>
        testEnv.writeServers(
          Object.fromEntries(
            Object.entries(entries).map(([name, { version, enabled }]) => [
              name,
              createLabelledEntry(name + version, { enabled }),
            ]),
          ),
        );
      for (const { config: entries, after } of edits) {
        const path = writeConfig(entries);
        if (after === "break") testEnv.write(path, "{");
        else if (after === "delete") rmSync(path);
        else if (after !== "nothing") await testEnv.runSuccessfully(after);
      }
      writeConfig(last);
      const expectedLabels = Object.entries(last).flatMap(([name, { version, enabled }]) =>
        enabled ? name + version : [],
      );
      await waitUntil(
        async () =>
          getRunningLabels(testEnv) === expectedLabels.sort().join() &&
          (await testEnv.runJson("status")).servers.length === Object.keys(last).length,
      );
    });
    await fc.assert(property, { seed: 3, numRuns: 8, endOnFailure: true });
  });
});

describe("supervision", () => {
  test("a crashed server is restarted, and its log is kept", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.startServe();
    const follower = testEnv.start("logs s --follow");
    expect((await testEnv.run("call s crash")).exitCode).toBe(8);
    await waitUntil(() => getReceivedMessages(testEnv, "(started)").length === 2);
    await testEnv.runSuccessfully("call s stderr message@=-", {
      stdin: Array.from({ length: 198 }, (_, n) => n).join("\n"),
    });
    await waitUntil(() => follower.stdout.endsWith("197\n"));
    expect((await testEnv.runSuccessfully("logs s")).split("\n").slice(0, 2)).toEqual(["fatal: out of cheese", "0"]);
    await testEnv.runSuccessfully("call s stderr message=a\nb\nc");
    await waitUntil(async () => (await testEnv.runSuccessfully("logs s")).endsWith("c"));
    expect((await testEnv.runSuccessfully("logs s")).split("\n").length).toBe(200);
  });

  test("a server that crashes in a loop is retried with backoff, and status shows the cause", async () => {
    const testEnv = new TestEnvironment({ s: { command: "sh", args: ["-c", "echo no database >&2; exit 4"] } });
    await testEnv.startServe([], { env: { CHATCLI_LOG_LEVEL: "debug" } });
    const listRetryDelays = () =>
      [...readEventLog(testEnv).matchAll(/trying again in ([\d.]+)(m?s)/g)].map(
        ([, n, unit]) => n * (unit === "s" ? 1000 : 1),
      );
    await waitUntil(() => listRetryDelays().length >= 4);
    expect(listRetryDelays()[3]).toBeGreaterThan(listRetryDelays()[0] * 3);
    expect(readEventLog(testEnv).match(/ERROR/g).length).toBe(1);
    const { exitCode, stdout } = await testEnv.run("status --check");
    expect([exitCode, stdout]).toEqual([
      1,
      expect.stringMatching(/s +failed.*\n.*exited with code 4\n +\| no database\n +Check/),
    ]);
  });

  test.each([
    ["http", (port) => startEverythingServer("http", port)],
    ["sse", (port) => startEverythingServer("sse", port)],
    ["http", (port) => startHttpServer(createFixtureEntry("modern"), "/mcp", port)],
    ["http", (port) => startStubHttpServer({ port, noStream: true })],
  ])("a server over %s is reconnected after it restarts (%#)", async (transport, start) => {
    const port = allocatePort();
    const first = await start(port);
    const testEnv = new TestEnvironment({ s: { transport, url: first.url } });
    expect((await testEnv.startServe()).servers[0].state).toBe("connected");
    await first.stop();
    await waitUntil(async () => (await testEnv.getServerStatus("s")).state === "reconnecting");
    expect((await testEnv.run("call s echo message=hi")).exitCode).toBe(4);
    await start(port);
    await waitUntil(async () => (await testEnv.getServerStatus("s")).state === "connected");
    expect(await testEnv.runSuccessfully("call s echo message=hi")).toEndWith("hi");
  });

  test("an expired session and a dropped stream are renewed without a call", async () => {
    const server = await startStubHttpServer();
    const testEnv = new TestEnvironment({ s: { url: server.url } });
    await testEnv.startServe();
    for (const expire of [false, true]) {
      const [stream] = server.streams;
      if (expire) server.sessions.clear();
      stream.destroy();
      await waitUntil(() => server.streams.size === 1 && !server.streams.has(stream));
      expect(server.getRequests("initialize").length).toBe(expire ? 2 : 1);
    }
  });
});

describe("sharing", () => {
  test("a call uses serve's server only if it would have started the same one", async () => {
    const remote = await startStubHttpServer();
    const testEnv = new TestEnvironment({
      s: createStubEntry(),
      pinned: { ...createStubEntry(), cwd: "/" },
      r: { url: remote.url, headers: { "X-Account": "${ACCOUNT:-none}" } },
    });
    const pids = Object.fromEntries((await testEnv.startServe()).servers.map(({ name, pid }) => [name, `${pid}`]));
    expect(
      await testEnv.runSuccessfully("call s pid", { env: { TERM: "vt100", TMUX_PANE: "%9", SSH_TTY: "/dev/pts/9" } }),
    ).toBe(pids.s);
    expect(await testEnv.runSuccessfully("call pinned pid", { cwd: testEnv.dir })).toBe(pids.pinned);
    await testEnv.runSuccessfully("call r count", { env: { OTHER: "1" } });
    expect([remote.sessions.size, testEnv.listDaemons().length]).toEqual([1, 1]);

    const env = { AWS_PROFILE: "prod-secret", ACCOUNT: "b" };
    const first = await testEnv.run("call s env name=AWS_PROFILE", { env });
    expect(first).toEqual({
      exitCode: 0,
      stdout: "prod-secret\n",
      stderr: expect.stringContaining("environment (ACCOUNT, AWS_PROFILE)"),
    });
    expect(first.stderr).not.toContain("prod-secret");
    expect((await testEnv.run("call s count", { env })).stderr).toBe("");
    await testEnv.runSuccessfully("call r count", { env });
    expect(remote.getRequests("tools/call").map(({ headers }) => headers["x-account"])).toEqual(["none", "b"]);
    expect(await testEnv.run("call s cwd", { cwd: testEnv.dir })).toMatchObject({
      stdout: `${testEnv.dir}\n`,
      stderr: expect.stringContaining("working directory"),
    });
    expect(await testEnv.runSuccessfully("call s pid --shared", { env })).toBe(pids.s);
    expect(await testEnv.runSuccessfully("call s pid --direct")).not.toBe(pids.s);
  });

  test("a shared entry uses secrets that only serve holds, but not for another entry of that name", async () => {
    const testEnv = new TestEnvironment({
      s: { ...createStubEntry(), args: [...createStubEntry().args, "${SECRET}"], shared: true },
    });
    await testEnv.startServe([], { env: { SECRET: "only-serve" } });
    expect(await testEnv.runSuccessfully("call s argv")).toBe('["only-serve"]');
    testEnv.write("other.json", { mcpServers: { s: createLabelledEntry("other", { shared: true }) } });
    expect(await testEnv.runSuccessfully("call s argv --mcp-config other.json")).toBe('["other"]');
  });

  test("a caller with a daemon of its own uses serve once that runs, with its stdin intact", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.runSuccessfully("call s count");
    const { servers } = await testEnv.startServe();
    expect(await testEnv.runSuccessfully("call s pid")).toBe(`${servers[0].pid}`);
    expect(await testEnv.runSuccessfully("call s typed count=1790123456789012345")).toBe(
      '{"count":1790123456789012345}',
    );
    expect(await testEnv.runSuccessfully("call s echo message@=-", { stdin: "kept", env: { X: "1" } })).toBe("kept");
    expect((await testEnv.run("call s fail")).exitCode).toBe(1);
  });

  test("a variable that only has a terminal variable's prefix still counts", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.startServe([], { env: { TERMINUS_TOKEN: "dev" } });
    expect(await testEnv.runSuccessfully("call s env name=TERMINUS_TOKEN", { env: { TERMINUS_TOKEN: "prod" } })).toBe(
      "prod",
    );
  });

  test("--shared keeps both entries' filters, and a project's need for trust", async () => {
    const testEnv = new TestEnvironment({ s: { ...createStubEntry(), disabledTools: ["pid"] } });
    await testEnv.startServe([], { cwd: testEnv.dir });
    testEnv.write(".mcp.json", { mcpServers: { s: { ...createStubEntry(), disabledTools: ["count"] } } });
    expect((await testEnv.run("call s cwd --shared")).exitCode).toBe(6);
    await testEnv.runSuccessfully("trust --yes");
    for (const tool of ["count", "pid"]) expect((await testEnv.run(`call s ${tool} --shared`)).exitCode).toBe(6);
    expect(await testEnv.runSuccessfully("call s cwd --shared")).toBe(testEnv.dir);
  });

  test("status and restart reach the caller's own servers when serve has another config", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.startServe([], { cwd: testEnv.dir });
    testEnv.write("other.json", { mcpServers: { down: { command: "no-such-program" } } });
    expect((await testEnv.run("status --check --mcp-config other.json")).exitCode).toBe(1);
    testEnv.write(".mcp.json", { mcpServers: { mine: createStubEntry() } });
    await testEnv.runSuccessfully("trust --yes");
    expect((await testEnv.runJson("status")).warnings).toEqual([expect.stringContaining("chatcli status mine")]);
    expect(await testEnv.runJson("status mine")).toMatchObject({
      serving: true,
      servers: [{ name: "mine", state: "connected" }],
    });
    await testEnv.runSuccessfully("restart mine");
    expect((await testEnv.runJson("status")).servers.map(({ name }) => name)).toEqual(["s", "mine"]);
  });

  test("--shared without serve is exit 4", async () => {
    expect((await new TestEnvironment({ s: createStubEntry() }).run("call s count --shared")).exitCode).toBe(4);
  });
});

describe("status", () => {
  test("has the documented fields, and fits 80 columns", async () => {
    const metadata = {
      description: "Reads the builds",
      category: "ci",
      tags: ["prod", "ro"],
      autoApprove: ["echo"],
      trust: true,
      overrides: ["@webfetch"],
    };
    const testEnv = new TestEnvironment({
      s: { ...createStubEntry(), ...metadata, enabledTools: ["echo"] },
      unset: { command: "${NOPE}" },
      refused: { url: `http://127.0.0.1:${allocatePort()}/mcp` },
    });
    await testEnv.startServe();
    const status = await testEnv.runJson("status");
    expect(status).toMatchObject({ serving: true, lastSeq: 0, unread: 0 });
    expect(status.servers[0]).toMatchObject({
      name: "s",
      state: "connected",
      transport: "stdio",
      source: `${testEnv.home}/mcp_servers.json`,
      tools: 1,
      error: null,
    });
    const { screen } = await testEnv.startTerminal("status", { env: { NO_COLOR: "1" } }).done;
    for (const part of [
      "Reads the builds [ci] #prod #ro",
      "auto-approved: echo",
      "trusted",
      "overrides: @webfetch",
      "Export NOPE",
      "connection refused",
    ]) {
      expect(screen.replace(/\s+/g, " ")).toContain(part);
    }
    expect(screen.split("\n").filter((line) => line.length > 80)).toEqual([]);
    expect(readEventLog(testEnv)).toContain("trust=true");
  });

  test("long names and wide characters still fit 80 columns", async () => {
    const name = "github.com/some-organisation/a-server-with-a-long-name";
    const testEnv = new TestEnvironment({
      [name]: { ...createStubEntry({ tools: ["a_tool_whose_name_is_rather_long_too"] }), autoApprove: ["echo"] },
      s: createStubEntry(),
    });
    await testEnv.startServe();
    await testEnv.runSuccessfully(`call s emit channel=ci content=${"構築失敗".repeat(30)}`);
    for (const command of ["status", "tools", "config list", "channels list"]) {
      const { screen } = await testEnv.startTerminal(command, { env: { NO_COLOR: "1" } }).done;
      expect(screen.split("\n").filter((line) => Bun.stringWidth(line) > 80)).toEqual([]);
      expect(screen).toContain(command === "channels list" ? "構築失敗" : name);
    }
  });

  test("--check is 0 when all are up, and 3 with none enabled", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry(), off: { ...createStubEntry(), enabled: false } });
    expect(await testEnv.runJson("status --check")).toMatchObject({ serving: false });
    testEnv.writeServers([{ name: "s", ...createStubEntry() }]);
    expect(await testEnv.run("status --check")).toMatchObject({
      exitCode: 3,
      stderr: expect.stringContaining('"enabled": true'),
    });
  });

  test("--watch prints each change", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.startServe();
    const watch = testEnv.start("status --watch --json");
    await waitUntil(() => watch.stdout);
    await testEnv.runSuccessfully("stop s");
    await waitUntil(() => parseJsonLines(watch.stdout).at(-1).servers[0].state === "stopped");
  });

  test("no secret shows in any output or file", async () => {
    const rejectWithToken = ({ message: { id }, headers }, response) =>
      response
        .writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ jsonrpc: "2.0", id, error: { code: -32000, message: `bad ${headers.authorization}` } }));
    const remote = await startStubHttpServer({
      intercept: ({ url, headers }, response) => response.writeHead(500).end(`${url} ${JSON.stringify(headers)}`),
    });
    const testEnv = new TestEnvironment({
      talker: { ...createStubEntry({ say: "KEY" }), env: { KEY: "SECRET-literal" } },
      crasher: {
        command: "sh",
        args: ["-c", 'echo "bad $0 and $K" >&2; exit 1', "${IN_ARGS}"],
        env: { K: "${IN_ENV}" },
      },
      remote: {
        url: `http://user:SECRET-password@127.0.0.1:${remote.port}/mcp?key=SECRET-query`,
        headers: { "X-Key": "SECRET-header" },
      },
      rejecting: { url: (await startStubHttpServer({ intercept: rejectWithToken })).url, bearerTokenEnvVar: "IN-AUTH" },
      pasted: { url: remote.url, bearerTokenEnvVar: "SECRET-pasted-Token-0123456789" },
      encoded: { url: `${remote.url}?k=\${IN_URL}` },
      bearer: { url: remote.url, auth: { type: "bearer", token: "${IN_AUTH}" } },
    });
    Object.assign(testEnv.env, {
      IN_ARGS: "SECRET-args",
      IN_ENV: "SECRET-env",
      IN_AUTH: "SECRET-auth",
      "IN-AUTH": "SECRET-dashed",
      IN_URL: "SECRET a/b'c",
      CHATCLI_LOG_LEVEL: "debug",
    });
    const serve = testEnv.start("serve");
    await waitUntil(() => serve.stdout.match(/trying again/g)?.length >= 3 && serve.stdout.includes("connected"));
    const commands = [
      "status",
      "status --json",
      "tools",
      "logs talker",
      "logs crasher",
      "call crasher x",
      "call remote x",
      "call bearer x --direct",
      "restart",
    ];
    const results = await Promise.all(commands.map((command) => testEnv.run(command)));
    const allOutput = [JSON.stringify(results), serve.stdout, serve.stderr, readEventLog(testEnv)].join("\n");
    expect(allOutput).toContain("starting with ***");
    expect(allOutput).toContain("bad *** and ***");
    expect(allOutput).toContain("handshake: bad ***");
    expect(allOutput).not.toContain("SECRET");
  });
});

// Deno stops ignoring SIGHUP once any signal is listened for.
test.skipIf(IS_DENO_RUNTIME)("under nohup, serve survives SIGHUP", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const serve = testEnv.start("serve", { program: ["nohup", ...testEnv.program] });
  await waitUntil(() => serve.stdout.includes("connected"));
  serve.child.kill("SIGHUP");
  expect(await testEnv.runJson("status")).toMatchObject({ pid: serve.child.pid, servers: [{ state: "connected" }] });
});
