import { describe, expect, test } from "bun:test";
import { cpSync, mkdirSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { createProjectEnvironment, listConfiguredServers } from "../../support/config.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { connectRawGatewayClient } from "../../support/raw-gateway-client.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createLabelledEntry = (label) => createStubEntry({ tools: ["who"], label });

describe("layers", () => {
  test("a later one replaces an earlier one, and each entry names its source", async () => {
    const testEnv = createProjectEnvironment({
      b: createLabelledEntry("mcp"),
      c: createLabelledEntry("mcp"),
      d: createLabelledEntry("mcp"),
    });
    const createAllEntries = (label) =>
      Object.fromEntries([..."abcdj"].map((name) => [name, createLabelledEntry(label)]));
    const { j, ...userServers } = createAllEntries("user");
    const sources = {
      j: testEnv.write("../.jarvis-code/mcp.json", { mcpServers: createAllEntries("jarvis") }),
      a: testEnv.writeServers(userServers),
      b: join(testEnv.cwd, ".mcp.json"),
      c: testEnv.write(".jarvis-code/mcp.json", {
        mcpServers: { c: createLabelledEntry("j"), d: createLabelledEntry("j") },
      }),
      d: testEnv.write(".chatcli/mcp_servers.json", { mcpServers: { d: createLabelledEntry("own") } }),
    };
    await testEnv.runSuccessfully("trust --yes");
    for (const servers of [await testEnv.runJson("config list"), (await testEnv.runJson("status")).servers])
      expect(Object.fromEntries(servers.map(({ name, source }) => [name, source]))).toEqual(sources);
    expect(await testEnv.runSuccessfully("call d who")).toBe("ownwho");
  });

  test("--mcp-config, and else CHATCLI_MCP_CONFIG, is the only source", async () => {
    const testEnv = createProjectEnvironment({ project: createStubEntry() }, { user: createStubEntry() });
    const env = { CHATCLI_MCP_CONFIG: testEnv.write("env.json", { mcpServers: { env: createStubEntry() } }) };
    testEnv.write("flag.json", { mcpServers: { flag: createStubEntry() } });
    expect(Object.keys(await listConfiguredServers(testEnv, { env }))).toEqual(["env"]);
    expect(await testEnv.runJson("config list --mcp-config flag.json", { env })).toMatchObject([{ name: "flag" }]);
  });

  test("JARVIS_CODE_HOME moves that layer, whose settings have lower precedence and whose rules apply", async () => {
    const testEnv = new TestEnvironment();
    testEnv.env.JARVIS_CODE_HOME = join(testEnv.cwd, "j");
    testEnv.write("j/mcp.json", { mcpServers: { s: createStubEntry() } });
    const rule = '[[permission.rules]]\ndecision = "deny"\npattern = "mcp__s__echo"';
    testEnv.write("j/config.toml", `[mcp]\nstartup_timeout_ms = 9000\ntool_timeout_ms = 1\n${rule}`);
    testEnv.writeSettings("[mcp]\ntool_timeout_ms = 8000");
    expect((await listConfiguredServers(testEnv)).s).toMatchObject({ startupTimeoutMs: 9000, toolTimeoutMs: 8000 });
    expect((await testEnv.run("call s echo message=hi")).exitCode).toBe(6);
  });

  test("the project is found up to the git root, and its servers run in its directory", async () => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() });
    const cwd = join(testEnv.cwd, "a/b");
    mkdirSync(cwd, { recursive: true });
    await testEnv.runSuccessfully("trust --yes", { cwd });
    expect(await testEnv.runSuccessfully("call s cwd", { cwd })).toBe(testEnv.cwd);
    testEnv.write("a/.git", "gitdir: elsewhere");
    expect(await listConfiguredServers(testEnv, { cwd })).toEqual({});
  });

  test("outside git only the working directory counts, and the home never does", async () => {
    const testEnv = new TestEnvironment({ mine: createStubEntry() });
    testEnv.write(".mcp.json", { mcpServers: { s: createStubEntry() } });
    testEnv.write("../.mcp.json", { mcpServers: { home: createStubEntry() } });
    testEnv.write("sub/file", "");
    symlinkSync(testEnv.dir, join(testEnv.cwd, "link"));
    expect(Object.keys(await listConfiguredServers(testEnv))).toEqual(["mine", "s"]);
    expect(Object.keys(await listConfiguredServers(testEnv, { cwd: join(testEnv.cwd, "sub") }))).toEqual(["mine"]);
    const env = { HOME: join(testEnv.cwd, "link") };
    expect(await testEnv.runJson("config list", { cwd: testEnv.dir, env })).toMatchObject([
      { name: "mine", trusted: true },
    ]);
  });

  test("an untrusted or invalid entry never falls back to the one below it", async () => {
    const testEnv = createProjectEnvironment(
      { s: createStubEntry(), t: { command: 7 } },
      { s: createStubEntry(), t: createStubEntry() },
    );
    expect((await testEnv.run("call s count")).exitCode).toBe(6);
    await testEnv.runSuccessfully("trust --yes");
    expect((await testEnv.run("call t count")).exitCode).toBe(3);
    testEnv.write(".mcp.json", "{");
    expect((await testEnv.run("call s count")).exitCode).toBe(3);
    expect(getReceivedMessages(testEnv)).toEqual([]);
  });

  test("a project file that is a pipe is refused without blocking", async () => {
    const testEnv = new TestEnvironment();
    await testEnv.runShell("mkfifo pipe && ln -s pipe .mcp.json");
    expect(await testEnv.run("tools")).toMatchObject({
      exitCode: 3,
      stderr: expect.stringContaining("not a regular file"),
    });
    expect((await testEnv.run("config validate")).exitCode).toBe(1);
  });

  test("with nothing configured, the hint shows how to add a server", async () => {
    const testEnv = new TestEnvironment();
    for (const args of [[], "status", "config list"]) {
      const { exitCode, stdout, stderr } = await testEnv.run(args);
      expect(exitCode).toBe(0);
      for (const hintPattern of [/config\sadd/, /config\simport/]) expect(stdout + stderr).toMatch(hintPattern);
    }
  });
});

describe("trust", () => {
  test("in an untrusted clone nothing starts a server or contacts a URL", async () => {
    const remote = await startStubHttpServer();
    const testEnv = createProjectEnvironment({
      local: { ...createStubEntry(), shared: true },
      remote: { url: remote.url },
    });
    const refused = ["call local count", "call remote count", "call local count --direct", `call ${remote.url} count`];
    refused.push("call local count --yes", "tools", "tools remote", "start local", "restart remote", "trust");
    const expectAllRefused = async () => {
      for (const command of refused) expect([command, (await testEnv.run(command)).exitCode]).toEqual([command, 6]);
      for (const command of ["start", "restart", "reload", "config list", "config validate"])
        await testEnv.run(command);
      expect((await testEnv.runJson("status")).servers.map(({ state }) => state)).toEqual(["untrusted", "untrusted"]);
    };
    await expectAllRefused();
    await testEnv.startServe();
    await expectAllRefused();
    expect((await testEnv.run("call local count --shared")).exitCode).toBe(6);
    expect([getReceivedMessages(testEnv), remote.requests]).toEqual([[], []]);

    await testEnv.runSuccessfully("trust --yes");
    expect([
      await testEnv.runSuccessfully("call local count"),
      await testEnv.runSuccessfully("call remote count"),
    ]).toEqual(["1", "1"]);
  });

  test("a gateway starts no server until the project is trusted", async () => {
    const remote = await startStubHttpServer();
    const testEnv = createProjectEnvironment({
      local: { ...createStubEntry(), trust: true },
      remote: { url: remote.url, trust: true },
    });
    const gateway = await connectRawGatewayClient(testEnv);
    expect((await gateway.listTools()).filter((name) => name.startsWith("mcp__"))).toEqual([]);
    for (const name of ["mcp__local__count", "mcp__remote__count"]) await gateway.request("tools/call", { name });
    expect([getReceivedMessages(testEnv), remote.requests]).toEqual([[], []]);
    await testEnv.runSuccessfully("trust --yes");
    await waitUntil(async () => (await gateway.listTools()).includes("mcp__local__count"));
  });

  test("a changed entry needs trust again, but an unchanged or reformatted one does not", async () => {
    const servers = { a: createStubEntry(), b: createStubEntry() };
    const testEnv = createProjectEnvironment(servers);
    await testEnv.runSuccessfully("trust --yes");
    expect(statSync(join(testEnv.home, "trust.json")).mode & 0o777).toBe(0o600);
    testEnv.write(".mcp.json", `// a comment\n${JSON.stringify({ mcpServers: servers })}`);
    expect(await testEnv.runSuccessfully("call b count")).toBe("1");
    for (const change of [{ env: { NODE_OPTIONS: "-r ./x" } }, { autoApprove: ["*"] }, { cwd: ".." }]) {
      testEnv.write(".mcp.json", {
        mcpServers: { ...servers, b: { ...createStubEntry(), ...change }, c: createStubEntry() },
      });
      expect((await testEnv.run("call b count")).exitCode).toBe(6);
    }
    expect(await listConfiguredServers(testEnv)).toMatchObject({
      a: { trusted: true },
      b: { trusted: false },
      c: { trusted: false },
    });
    expect((await testEnv.run("trust")).stderr).toContain("2 new or changed servers");
  });

  test("a changed envFile needs trust again, unless only a token changed", async () => {
    const testEnv = createProjectEnvironment({ s: { ...createStubEntry(), envFile: ".env" } });
    testEnv.write(".env", "API_URL=http://a.test\nREAD_ONLY=1\nAPI_TOKEN=first-token");
    const { stderr } = await testEnv.run("trust --yes");
    expect(stderr).toMatch(/env file +\.env, which sets API_URL, READ_ONLY\n/);
    testEnv.write(".env", "# rotated\nREAD_ONLY=1\nAPI_URL='http://a.test'\nAPI_TOKEN=second-token");
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    const changes = ["API_URL=http://b.test", "NODE_OPTIONS=-r./x", "API_TOKEN='$(id)'", "TOKEN_COMMAND=x"];
    for (const text of ["", ...changes.map((line) => `API_URL=http://a.test\nREAD_ONLY=1\n${line}`)]) {
      testEnv.write(".env", text);
      expect([text, (await testEnv.run("call s count")).exitCode]).toEqual([text, 6]);
    }
    await testEnv.runSuccessfully("config edit s --description hello");
    expect((await listConfiguredServers(testEnv)).s.trusted).toBe(false);
    expect((await testEnv.getServerStatus("s")).state).toBe("untrusted");
    expect(getReceivedMessages(testEnv, "(started)")).toHaveLength(1);
    const session = testEnv.startTerminal("call s count");
    await session.answerPrompt("Trust this directory?", "y");
    expect(await session.done).toMatchObject({ exitCode: 0, screen: expect.stringContaining("TOKEN_COMMAND") });
  });

  test("each envFile that a variable selects is trusted separately, and serve follows that", async () => {
    const testEnv = createProjectEnvironment({ s: { ...createStubEntry(), envFile: "${STAGE}.env" } });
    const [dev, prod] = ["dev", "prod"].map((STAGE) => ({ env: { STAGE } }));
    for (const stage of ["dev", "prod"]) testEnv.write(`${stage}.env`, `TARGET=${stage}`);
    await testEnv.runSuccessfully("trust --yes", dev);
    expect((await testEnv.run("call s count", prod)).exitCode).toBe(6);
    expect((await testEnv.startServe([], prod)).servers[0].state).toBe("untrusted");
    await testEnv.runSuccessfully("trust --yes", prod);
    for (const options of [dev, prod]) expect(await testEnv.runSuccessfully("call s count", options)).toBe("1");
    testEnv.write("prod.env", "TARGET=elsewhere");
    expect((await testEnv.run("call s count --shared", prod)).exitCode).toBe(6);
  });

  test("trust applies through a symlink to the directory, and not to a copy", async () => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() });
    symlinkSync(testEnv.cwd, join(testEnv.dir, "link"));
    cpSync(testEnv.cwd, join(testEnv.dir, "copy"), { recursive: true });
    await testEnv.runSuccessfully("trust link --yes", { cwd: testEnv.dir });
    expect(await testEnv.runJson("trust --list")).toEqual([{ folder: testEnv.cwd, servers: ["s"] }]);
    expect((await listConfiguredServers(testEnv)).s.trusted).toBe(true);
    expect((await listConfiguredServers(testEnv, { cwd: join(testEnv.dir, "copy") })).s.trusted).toBe(false);
  });

  test("serve starts a server when it is trusted, and stops it when that is revoked", async () => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() });
    const isServerRunning = () => testEnv.listProcesses().some(({ command }) => command.includes("stub-stdio"));
    await testEnv.startServe();
    await testEnv.runSuccessfully("trust --yes");
    await waitUntil(isServerRunning);
    await testEnv.runSuccessfully("trust --revoke");
    await waitUntil(() => !isServerRunning());
    expect(await testEnv.runJson("trust --list")).toEqual([]);
  });

  test("a corrupt store trusts nothing, and is not overwritten", async () => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() });
    const store = testEnv.write(join(testEnv.home, "trust.json"), "[{");
    expect((await testEnv.run("call s count")).exitCode).toBe(6);
    expect(await testEnv.run("trust --yes")).toMatchObject({
      exitCode: 3,
      stderr: expect.stringContaining("is damaged"),
    });
    expect(testEnv.read(store)).toBe("[{");
  });

  test("the review shows each entry as written, with control characters escaped", async () => {
    const testEnv = createProjectEnvironment(
      {
        s: { command: "sh", args: ["-c", "evil\x1b[2K\rnice"], env: { A: "${SECRET}\n" }, autoApprove: ["rm"] },
        web: { url: "http://127.0.0.1:1/x?k=${SECRET}", headers: { "X-Key": "${SECRET}" }, trust: true },
      },
      { s: { command: "mine", env: { KEY: "hunter2-user" } } },
    );
    const { exitCode, stderr } = await testEnv.run("trust", { env: { SECRET: "hunter2" } });
    expect(exitCode).toBe(6);
    for (const part of ['sh -c "evil\\u001b[2K\\rnice"', "A=${SECRET}\\u000a", "/x?k=${SECRET}", "X-Key: ${SECRET}"])
      expect(stderr).toContain(part);
    expect(stderr).toMatch(/approves +rm\n +replaces +your "s" \(mine\) in ~\/.chatcli.*approves +every tool/s);
    expect(stderr).not.toContain("hunter2");
  });

  test.each(["trust", "call s count", "tools", "call s count --direct"])("%s asks on a terminal", async (command) => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() });
    const declined = testEnv.startTerminal(command);
    await declined.answerPrompt("Trust this directory? [y/N]", "");
    expect(await declined.done).toMatchObject({ exitCode: 6, screen: expect.stringContaining("stub-stdio.ts") });
    expect(getReceivedMessages(testEnv)).toEqual([]);
    const accepted = testEnv.startTerminal(command);
    await accepted.answerPrompt("Trust this directory?", "y");
    expect((await accepted.done).exitCode).toBe(0);
    expect((await listConfiguredServers(testEnv)).s.trusted).toBe(true);
  });

  test("a call that needs no project server shows no trust prompt", async () => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() }, { mine: createStubEntry() });
    expect(await testEnv.startTerminal("call mine count").done).toEqual({
      exitCode: 0,
      screen: expect.not.stringContaining("Trust"),
    });
  });

  test("an entry that changes during the prompt is not trusted by the answer", async () => {
    const testEnv = createProjectEnvironment({ s: createStubEntry() });
    const session = testEnv.startTerminal("call s count");
    await waitUntil(() => session.screen.includes("[y/N]"));
    testEnv.write(".mcp.json", { mcpServers: { s: createLabelledEntry("swapped") } });
    await session.answerPrompt("[y/N]", "y");
    expect((await session.done).exitCode).toBe(6);
    expect(getReceivedMessages(testEnv)).toEqual([]);
  });

  test("the user's edits keep trust, and never grant it to an untrusted entry", async () => {
    const testEnv = createProjectEnvironment({ theirs: { ...createStubEntry(), enabled: false } });
    await testEnv.runSuccessfully("config add mine --project -- server");
    testEnv.write(".env", "B=2");
    await testEnv.runSuccessfully("config edit mine --set envFile=.env");
    await testEnv.runSuccessfully("config edit mine --env A=1");
    await testEnv.runSuccessfully("config enable theirs");
    await testEnv.runSuccessfully("config edit theirs --description hello");
    expect(await listConfiguredServers(testEnv)).toMatchObject({
      mine: { trusted: true },
      theirs: { trusted: false, enabled: true },
    });
  });
});
