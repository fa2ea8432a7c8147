import { describe, expect, test } from "bun:test";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import {
  CONFIG_FORMATS,
  convertToFormat,
  getUserConfigPath,
  listConfiguredServers,
  listToolNames,
} from "../../support/config.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import {
  BUN_PATH,
  createFixtureEntry,
  createStubEntry,
  getFixturePath,
  getReceivedMessages,
} from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const matchFailure = (exitCode, reason) => ({ exitCode, stdout: "", stderr: expect.stringContaining(reason) });

describe.each(CONFIG_FORMATS)("the %s format", (format) => {
  const createTestEnvWith = (servers, env) => {
    const testEnv = new TestEnvironment(convertToFormat(format, servers));
    Object.assign(testEnv.env, env);
    return testEnv;
  };
  const selectByFormat = (array, object) => (format === "array" ? array : object);

  test("every field has its meaning", async () => {
    const { origin, requests } = await startStubHttpServer({ path: "/mcp/" });
    const testEnv = new TestEnvironment();
    Object.assign(testEnv.env, {
      RUNTIME: BUN_PATH,
      SERVER: getFixturePath("stub-stdio.ts"),
      ORIGIN: origin,
      NOTES_DSN: "db",
    });
    Object.assign(testEnv.env, {
      TOKEN: "t0ken-value",
      LEVEL: "2",
      CHATCLI_MCP_CONFIG: getFixturePath(`configs/${format}.jsonc`),
    });
    await testEnv.runSuccessfully("config validate --strict");
    const metadata = { description: "The team's notes", category: "docs", tags: ["prod", "readonly"] };
    expect((await testEnv.runJson("status")).servers).toMatchObject([
      { state: "connected", hiddenTools: 1, overrides: ["@webfetch"], autoApprove: ["echo", "mcp_count"], ...metadata },
      { state: "connected", transport: "sse", tools: 2 },
      { state: "connected", transport: "http", trust: true },
      { state: "disabled" },
    ]);
    expect((await listConfiguredServers(testEnv)).notes).toMatchObject({
      startupTimeoutMs: 45_000,
      toolTimeoutMs: 180_000,
    });
    const results = ["argv", "cwd", "env name=NOTES_TOKEN", "env name=NOTES_LEVEL"].map((call) =>
      testEnv.runSuccessfully(`call notes ${call}`),
    );
    expect(await Promise.all(results)).toEqual(['["--dsn","db"]', testEnv.cwd, "t0ken-value", "2"]);
    for (const { url, headers } of requests) {
      const wiki = { authorization: "Bearer t0ken-value", "x-tenant": "blue", "x-trace": "2" };
      expect(headers).toMatchObject(url === "/mcp/" ? wiki : { "x-api-key": "t0ken-value" });
    }
  });

  test('an entry with no "enabled" has the default', async () => {
    const testEnv = createTestEnvWith({
      s: { ...createStubEntry(), enabled: undefined },
      off: { ...createStubEntry(), disabled: true },
    });
    expect(await testEnv.run("call s count")).toMatchObject(
      selectByFormat(matchFailure(3, '"enabled": true'), { exitCode: 0 }),
    );
    expect((await testEnv.runSuccessfully("status")).includes('Add "enabled": true')).toBe(format === "array");
    expect(await testEnv.run("call off count")).toEqual(matchFailure(3, 'Remove "disabled"'));
  });

  test("tool lists", async () => {
    const testEnv = createTestEnvWith({
      both: { ...createStubEntry(), enabledTools: ["echo", "count"], disabledTools: ["count"] },
      empty: { ...createStubEntry(), enabledTools: [] },
      none: { ...createStubEntry(), disabledTools: ["*"] },
      all: { ...createStubEntry(), enabledTools: ["*"] },
      prefixed: { ...createStubEntry(), enabledTools: ["mcp_echo", "mcp__prefixed__pid", "mcp__other__count"] },
      exact: { ...createStubEntry({ tools: ["mcp_echo"] }), enabledTools: ["mcp_echo"] },
    });
    const all = await listToolNames(testEnv, "all");
    expect(all).toContain("delete_item");
    expect(await listToolNames(testEnv, "both")).toEqual(selectByFormat(["echo", "count"], ["echo"]));
    expect(await listToolNames(testEnv, "empty")).toEqual(selectByFormat(all, []));
    expect(await listToolNames(testEnv, "none")).toEqual([]);
    expect(await listToolNames(testEnv, "prefixed")).toEqual(["echo", "pid"]);
    expect(await listToolNames(testEnv, "exact")).toEqual(["mcp_echo"]);
    for (const name of ["mcp_echo", "mcp__prefixed__echo"])
      expect(await testEnv.runSuccessfully(`call prefixed ${name} message=hi`)).toBe("hi");
    expect(await testEnv.runSuccessfully("call exact mcp_echo")).toBe("mcp_echo");
    for (const name of ["count", "mcp_count"]) expect((await testEnv.run(`call prefixed ${name}`)).exitCode).toBe(6);
  });

  test("timeouts: the entry, the environment, config.toml, the default", async () => {
    const testEnv = createTestEnvWith({
      s: createStubEntry(),
      seconds: { ...createStubEntry(), initTimeout: 7, timeout: 8 },
      ms: { ...createStubEntry(), startupTimeoutMs: 9, toolTimeoutMs: 10 },
    });
    const getTimeouts = async () =>
      (await testEnv.runJson("config list")).flatMap((each) => [each.startupTimeoutMs, each.toolTimeoutMs]);
    const entryTimeouts = [7000, 8000, 9, 10];
    expect(await getTimeouts()).toEqual([selectByFormat(10_000, 30_000), 60_000, ...entryTimeouts]);
    testEnv.writeSettings("[mcp]\nstartup_timeout_ms = 1\ntool_timeout_ms = 2");
    expect(await getTimeouts()).toEqual([1, 2, ...entryTimeouts]);
    Object.assign(testEnv.env, { JARVIS_MCP_STARTUP_TIMEOUT_MS: "3", JARVIS_MCP_TOOL_TIMEOUT_MS: "4" });
    expect(await getTimeouts()).toEqual([3, 4, ...entryTimeouts]);
    Object.assign(testEnv.env, { CHATCLI_MCP_STARTUP_TIMEOUT_MS: "5", CHATCLI_MCP_TOOL_TIMEOUT_MS: "6" });
    expect(await getTimeouts()).toEqual([5, 6, ...entryTimeouts]);
  });

  test("variables in env", async () => {
    const cases = {
      "${SET}": "value",
      "${env:SET}": "value",
      $SET: "value",
      "${UNSET:-http://x:1}": "http://x:1",
      "${EMPTY:-fallback}": "fallback",
      "${NESTED}": "${SET}",
      "${input:api-key}": "asked",
      "$${SET} $$ $(id)": "${SET} $$ $(id)",
      "a${UNSET}b": "ab",
      pa$word: selectByFormat("pa", "pa$word"),
    };
    const env = Object.fromEntries(Object.keys(cases).map((template, n) => [`V${n}`, template]));
    const testEnv = createTestEnvWith(
      { s: { ...createStubEntry(), env: { ...env, BOTH: "entry" } } },
      { SET: "value", EMPTY: "", NESTED: "${SET}", BOTH: "caller", input_api_key: "asked" },
    );
    const stdin = [...Object.keys(env), "BOTH", "SET"].map((name) => `{"name":"${name}"}\n`).join("");
    const { stdout, stderr } = await testEnv.run("call s env --batch", { stdin });
    const values = stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).result.content[0].text);
    expect(values).toEqual([...Object.values(cases), "entry", "value"]);
    expect(stderr).toContain("the variable UNSET is not set");
  });

  test("variables in command, args and cwd", async () => {
    const { args } = createFixtureEntry("stub-stdio", "{}", "${OWN}", "$SUB", "~/x", "a~/x", "$${OWN}");
    const testEnv = createTestEnvWith(
      { s: { command: "~/runtime", args, env: { OWN: "own" }, cwd: "~/$SUB" } },
      { SUB: "work" },
    );
    symlinkSync(BUN_PATH, join(testEnv.dir, "runtime"));
    const options = { cwd: testEnv.dir };
    expect(JSON.parse(await testEnv.runSuccessfully("call s argv", options))).toEqual([
      "own",
      "$SUB",
      `${testEnv.dir}/x`,
      "a~/x",
      "${OWN}",
    ]);
    expect(await testEnv.runSuccessfully("call s cwd", options)).toBe(testEnv.cwd);
  });

  test.each([undefined, ""])("a required variable that is %p fails only that server", async (NEEDED) => {
    const servers = {
      command: { command: "${NEEDED}" },
      args: createFixtureEntry("stub-stdio", "{}", "${NEEDED}"),
      cwd: { ...createStubEntry(), cwd: "${NEEDED}" },
      url: { url: "http://127.0.0.1:1/${NEEDED}" },
      token: { url: "http://127.0.0.1:1/", bearerTokenEnvVar: "NEEDED" },
    };
    const testEnv = createTestEnvWith({ ...servers, good: createStubEntry() }, { NEEDED });
    for (const name of Object.keys(servers))
      expect(await testEnv.run(`call ${name} count`)).toEqual(matchFailure(3, "NEEDED"));
    expect(await testEnv.runSuccessfully("call good count")).toBe("1");
  });

  test("credentials, and the headers that are omitted", async () => {
    const { url, requests } = await startStubHttpServer();
    const cases = [
      [
        { auth: { type: "basic", username: "${USER}", password: "p:w" } },
        { authorization: `Basic ${btoa("ada:p:w")}` },
      ],
      [{ auth: { type: "header", header: "X-Own", token: "$USER" } }, { "x-own": "ada" }],
      [{ auth: { type: "", token: "half-done" } }, {}],
      [{ auth: { type: "bearer", token: "${EMPTY}" }, headers: { "X-Own": "a ${UNSET}" } }, {}],
      [{ headers: { "X-Own": "pa$word" } }, selectByFormat({}, { "x-own": "pa$word" })],
    ];
    const testEnv = createTestEnvWith(
      Object.fromEntries(cases.map(([entry], n) => [`s${n}`, { url: `${url}?${n}`, ...entry }])),
      {
        USER: "ada",
        EMPTY: "",
      },
    );
    await testEnv.runSuccessfully("status --check");
    const sent = cases.map((_, n) => requests.findLast((request) => request.url === `/mcp?${n}`).headers);
    const pickCustomHeaders = (headers) =>
      Object.fromEntries(Object.entries(headers).filter(([name]) => /^(x-|authorization)/.test(name)));
    expect(sent.map(pickCustomHeaders)).toEqual(cases.map(([, headers]) => headers));
  });

  test("an invalid entry disables only itself, and its error has a position", async () => {
    const invalidCases = {
      typed: [{ ...createStubEntry(), args: "x" }, '"args" must be a list of strings'],
      empty: [{}, 'needs "command" or "url"'],
      both: [{ ...createStubEntry(), url: "http://127.0.0.1:1/" }, "has both"],
      transport: [{ ...createStubEntry(), transport: "ws" }, 'unknown transport "ws"'],
      limit: [{ ...createStubEntry(), toolTimeoutMs: 2 ** 31 }, "from 1 to 2147483647"],
      misspelled: [{ ...createStubEntry(), disabledTool: ["echo"] }, 'unknown key "disabledTool"'],
    };
    const entries = Object.fromEntries(Object.entries(invalidCases).map(([name, [entry]]) => [name, entry]));
    const testEnv = createTestEnvWith({ ...entries, good: { ...createStubEntry(), descripton: "", vendorNote: 1 } });
    for (const [name, [, reason]] of Object.entries(invalidCases)) {
      const result = await testEnv.run(`call ${name} count`);
      expect(result).toEqual(matchFailure(3, reason));
      expect(result.stderr).toMatch(/mcp_servers\.json:\d+:\d+: /);
    }
    const { stdout, stderr } = await testEnv.run("call good count");
    expect([stdout, stderr.includes('Did you mean "description"?'), stderr.includes("vendorNote")]).toEqual([
      "1\n",
      true,
      false,
    ]);
    expect(getReceivedMessages(testEnv, "(started)").length).toBe(1);
  });
});

test("a 401 names the variable whose header was omitted", async () => {
  const { url } = await startStubHttpServer({ intercept: (_, response) => response.writeHead(401).end() });
  const testEnv = new TestEnvironment({ s: { url, auth: { type: "bearer", token: "${WIKI_TOKEN}" } } });
  expect(await testEnv.run("call s count")).toEqual(matchFailure(7, "WIKI_TOKEN"));
});

test("a timeout names its setting, and --timeout overrides it for one call", async () => {
  const testEnv = new TestEnvironment({
    s: { ...createStubEntry(), toolTimeoutMs: 50 },
    mute: { ...createStubEntry({ silent: true }), initTimeout: 0.2 },
    t: createStubEntry(),
  });
  expect(await testEnv.run("call s hang")).toEqual(matchFailure(5, "toolTimeoutMs"));
  expect(await testEnv.runSuccessfully("call s sleep ms=150 --timeout 20")).toContain("slept");
  expect(await testEnv.run("call s hang --timeout 100ms")).toEqual(matchFailure(5, "--timeout"));
  expect(await testEnv.run("call s hang")).toEqual(matchFailure(5, "toolTimeoutMs"));
  expect(await testEnv.run("call mute count")).toEqual(matchFailure(4, "initTimeout"));
  const runWithTimeout = (value) => testEnv.run("call t hang --direct", { env: { JARVIS_MCP_TOOL_TIMEOUT_MS: value } });
  expect([await runWithTimeout("50"), await runWithTimeout("soon")]).toEqual(
    [5, 3].map((exitCode) => matchFailure(exitCode, "JARVIS_MCP_TOOL_TIMEOUT_MS")),
  );
});

test("a timeout too long for a timer does not fire at once", async () => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), timeout: 3_600_000, initTimeout: 3_600_000 } });
  expect(await testEnv.runSuccessfully("call s sleep ms=50")).toContain("slept");
});

test("transports: any spelling, a fallback when none is named, and none when one is", async () => {
  const { url, sseUrl } = await startStubHttpServer();
  const spellings = ["http", "HTTP", "streamable-http", "streamableHttp", "streamable_http"];
  const testEnv = new TestEnvironment({
    ...Object.fromEntries(spellings.map((type) => [type, { type, url }])),
    gemini: { httpUrl: url },
    windsurf: { serverUrl: sseUrl },
    wrong: { transport: "http", url: sseUrl },
  });
  const states = (await testEnv.runJson("status")).servers.map(({ state, transport }) => `${state} ${transport}`);
  expect(states).toEqual([...Array(6).fill("connected http"), "connected sse", "failed http"]);
  expect(await testEnv.run("call wrong count")).toEqual(matchFailure(4, '"sse"'));
});

test("a missing cwd fails, and an empty one is the caller's", async () => {
  const testEnv = new TestEnvironment({
    gone: { ...createStubEntry(), cwd: "nowhere" },
    here: { ...createStubEntry(), cwd: "" },
  });
  expect(await testEnv.run("call gone count")).toMatchObject({
    stdout: "",
    stderr: expect.stringContaining("nowhere"),
  });
  expect(await testEnv.runSuccessfully("call here cwd")).toBe(testEnv.cwd);
});

test("a file may have a BOM, CRLF, comments, trailing commas, any key case, accents and bare numbers", async () => {
  const testEnv = new TestEnvironment();
  const entry = `"COMMAND": "${BUN_PATH}", "Args": ["${getFixturePath("stub-stdio.ts")}", "{}", 1.10, "// ação",],`;
  testEnv.write(
    getUserConfigPath(testEnv),
    `\uFEFF// top\r\n{"MCPSERVERS": { /* one */\r\n"produção": {${entry}\r\n"Env": {"Mixed": "é"},},},}\r\n`,
  );
  expect(await testEnv.runSuccessfully("call produção argv")).toBe('["1.10","// ação"]');
  expect(await testEnv.runSuccessfully("call produção env name=Mixed")).toBe("é");
});

test("an editor's file works unchanged", async () => {
  const testEnv = new TestEnvironment();
  const s = {
    ...createFixtureEntry("stub-stdio", "{}", "${workspaceFolder}"),
    envFile: "${workspaceFolder}/.env",
    env: { B: "entry" },
  };
  testEnv.write("app/.env", "A='from file'\nB=file\n");
  testEnv.env.CHATCLI_MCP_CONFIG = testEnv.write("app/.vscode/mcp.json", { inputs: [], servers: { s } });
  const results = [
    await testEnv.runSuccessfully("call s argv"),
    await testEnv.runSuccessfully("call s env name=A"),
    await testEnv.runSuccessfully("call s env name=B"),
  ];
  expect(results).toEqual([JSON.stringify([join(testEnv.cwd, "app")]), "from file", "entry"]);
});

test("an entry named demo replaces the built-in one", async () => {
  expect(await new TestEnvironment({ demo: createStubEntry() }).runSuccessfully("call demo count")).toBe("1");
});

test("two entries of one name are an error", async () => {
  const testEnv = new TestEnvironment([1, 2].map(() => ({ name: "s", enabled: true, ...createStubEntry() })));
  expect(await testEnv.run("call s count")).toEqual(matchFailure(3, 'duplicate server name "s"'));
});

const createFileWithServers = (count) => ({
  mcpServers: Object.fromEntries(Array.from({ length: count }, (_, n) => [`s${n}`, { command: "x" }])),
});
const createNestedJson = (depth) => `{"x":${"[".repeat(depth - 1)}${"]".repeat(depth - 1)}}`;

test.each([
  ["bad syntax", () => '{\r\n  "mcpServers": {\r\n    "s" {}\r\n}}', "mcp_servers.json:3:9: invalid JSON"],
  ["no content", () => "", "the file is empty"],
  ["an array at the top", () => [], "must contain a JSON object"],
  ["a list of the wrong type", () => ({ mcpServers: "s" }), "an array or an object"],
  ["a misspelt root", () => ({ mcpServer: {} }), 'Did you mean "mcpServers"?'],
  ["another encoding", () => Buffer.from('{"é": 1}', "latin1"), "not UTF-8"],
  ["too many bytes", () => `{}${" ".repeat(2 ** 24)}`, "16 MiB"],
  ["too many levels", () => createNestedJson(65), "limit of 64"],
  ["far too many levels", () => createNestedJson(200_000), "limit of 64"],
  ["too many entries", () => createFileWithServers(10_001), "limit of 10000"],
])("a file with %s exits 3", async (_, content, reason) => {
  const testEnv = new TestEnvironment();
  testEnv.write(getUserConfigPath(testEnv), content());
  for (const command of ["call s count", "tools", "status", "config list"])
    expect(await testEnv.run(command)).toEqual(matchFailure(3, reason));
  expect(JSON.parse((await testEnv.run("call s count --json")).stderr).error.code).toBe("config");
});

test("a file at the limits loads, and a named file that is missing does not", async () => {
  const testEnv = new TestEnvironment();
  expect(
    (await testEnv.runJson(`config list --mcp-config ${testEnv.write("a.json", createFileWithServers(10_000))}`))
      .length,
  ).toBe(10_000);
  expect(await testEnv.runJson(`config list --mcp-config ${testEnv.write("b.json", createNestedJson(64))}`)).toEqual(
    [],
  );
  expect(await testEnv.run("tools --mcp-config nowhere.json")).toEqual(matchFailure(3, "nowhere.json"));
});

test("a header that is omitted gets a warning that names it and its variable", async () => {
  const { url } = await startStubHttpServer();
  const testEnv = new TestEnvironment({ s: { url, headers: { "X-Tenant": "${TENANT}" } } });
  const warning = "the variable TENANT is not set, so the header X-Tenant is omitted";
  expect(await testEnv.run("call s count")).toMatchObject({ exitCode: 0, stderr: expect.stringContaining(warning) });
  expect((await testEnv.run("call s count", { env: { TENANT: "blue" } })).stderr).not.toContain("omitted");
});

test("an ambiguous envFile line gets a warning without its value", async () => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), envFile: ".env" } });
  testEnv.write(".env", "A=1\nPASSWORD=hunter#2\n");
  const { stdout, stderr } = await testEnv.run("call s env name=A");
  expect([stdout, stderr.includes("hunter")]).toEqual(["1\n", false]);
  expect(stderr).toContain("line 2 (PASSWORD) of the envFile .env");
});
