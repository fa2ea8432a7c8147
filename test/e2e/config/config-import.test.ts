import { describe, expect, test } from "bun:test";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { pathToFileURL } from "node:url";
import {
  CONFIG_FORMATS,
  convertToFormat,
  createProjectEnvironment,
  getUserConfigPath,
  listConfiguredServers,
  listToolNames,
  readSavedServers,
} from "../../support/config.ts";
import { connectRawGatewayClient } from "../../support/raw-gateway-client.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const url = "http://127.0.0.1:1/mcp";
const createSingleServerFile = (s) => ({ mcpServers: { s } });

const CODEX_TOML = `model = "m"
[mcp_servers.s]
url = "${url}"
bearer_token_env_var = "TOKEN"
http_headers = { X-Region = "eu" }
env_http_headers = { X-Key = "KEY" }
startup_timeout_sec = 1.5
tool_timeout_sec = 90
enabled_tools = ["a", "b"]
disabled_tools = ["b"]
[mcp_servers."x.y"]
command = "sh"
args = ["-c", "echo \${line}"]
env_vars = ["HOME"]
enabled = false
env.A = "1"
`;

/** Each row has a tool's id, its file's path and content, and the expected entries. */
const IMPORT_CASES = [
  [
    "claude-code",
    ".claude.json",
    { numStartups: 3, ...createSingleServerFile({ type: "http", url, timeout: 2000 }) },
    { s: { transport: "http", url, toolTimeoutMs: 2000 } },
  ],
  [
    "claude-desktop",
    "Library/Application Support/Claude/claude_desktop_config.json",
    { globalShortcut: "", ...createSingleServerFile({ command: "sh", args: ["-c", "A=$(id) run ~ ${A}"] }) },
    { s: { command: "sh", args: ["-c", "A=$(id) run ~ $${A}"] } },
  ],
  [
    "cursor",
    ".cursor/mcp.json",
    createSingleServerFile({ url, auth: { CLIENT_ID: "${env:ID}", scopes: ["read", "write"] } }),
    { s: { url, oauth: { clientId: "${env:ID}", scope: "read write" } } },
  ],
  [
    "vscode",
    ".config/Code/User/settings.json",
    `// settings\n{"editor.tabSize": 2, "mcp": {"servers": {"s": {"type": "sse", "url": "${url}",},}}}`,
    { s: { transport: "sse", url } },
  ],
  [
    "cline",
    ".config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    {
      mcpServers: {
        "a.b/c": { url, timeout: 1800, disabled: true },
        s: { type: "streamableHttp", url },
        old: { transportType: "http", url },
      },
    },
    {
      "a.b/c": { transport: "sse", url, timeout: 1800, disabled: true },
      s: { transport: "http", url },
      old: { transport: "http", url },
    },
  ],
  [
    "windsurf",
    ".codeium/windsurf/mcp_config.json",
    { McpServers: { s: { serverUrl: url }, t: { serverUrl: `${url}/sse` } } },
    { s: { url }, t: { transport: "sse", url: `${url}/sse` } },
  ],
  [
    "gemini",
    ".gemini/settings.json",
    {
      mcp: { excluded: ["off"] },
      mcpServers: {
        s: { url, timeout: 1500, includeTools: ["a"], excludeTools: ["b"] },
        h: { httpUrl: url },
        off: { command: "x", args: ["$DIR"] },
      },
    },
    {
      s: { url, toolTimeoutMs: 1500, enabledTools: ["a"], disabledTools: ["b"] },
      h: { transport: "http", url },
      off: { command: "x", args: ["${DIR}"], enabled: false },
    },
  ],
  [
    "kiro",
    ".kiro/settings/mcp.json",
    createSingleServerFile({ command: "x", timeout: 3000, autoApprove: ["*"] }),
    { s: { command: "x", toolTimeoutMs: 3000, autoApprove: ["*"] } },
  ],
  [
    "amazonq",
    ".aws/amazonq/mcp.json",
    createSingleServerFile({ command: "x", timeout: 2000 }),
    { s: { command: "x", toolTimeoutMs: 2000 } },
  ],
  [
    "opencode",
    ".config/opencode/opencode.jsonc",
    {
      mcp: {
        s: { type: "local", command: ["x", "{env:DIR}"], environment: { A: "1" }, timeout: 8000 },
        r: { type: "remote", url, enabled: false },
      },
    },
    {
      s: {
        transport: "stdio",
        command: "x",
        args: ["${DIR}"],
        env: { A: "1" },
        startupTimeoutMs: 8000,
        toolTimeoutMs: 8000,
      },
      r: { url, enabled: false },
    },
  ],
  [
    "opencode",
    ".config/opencode/opencode.json",
    { mcp: { servers: { s: { type: "remote", url, timeout: { startup: 4000, execution: 5000 } } } } },
    { s: { url, startupTimeoutMs: 4000, toolTimeoutMs: 5000 } },
  ],
  [
    "codex",
    ".codex/config.toml",
    CODEX_TOML,
    {
      s: {
        url,
        bearerTokenEnvVar: "TOKEN",
        headers: { "X-Region": "eu", "X-Key": "${KEY}" },
        startupTimeoutMs: 1500,
        toolTimeoutMs: 90_000,
        enabledTools: ["a", "b"],
        disabledTools: ["b"],
      },
      "x.y": { command: "sh", args: ["-c", "echo $${line}"], enabled: false, env: { A: "1" } },
    },
  ],
  [
    "cline",
    ".cline/data/settings/cline_mcp_settings.json",
    {
      mcpServers: {
        s: { transport: { type: "stdio", command: "x", args: ["y"] }, disabled: true },
        h: {
          transport: { type: "streamableHttp", url },
          oauthClient: { clientId: "c" },
          oauth: { tokens: { access_token: "t" } },
        },
      },
    },
    {
      s: { transport: "stdio", command: "x", args: ["y"], disabled: true },
      h: { transport: "http", url, oauth: { clientId: "c" } },
    },
  ],
  [
    "zed",
    ".config/zed/settings.json",
    {
      context_servers: {
        s: { source: "custom", command: "x", args: [], timeout: 90, enabled: false },
        old: { command: { path: "x", args: ["y"] }, settings: {} },
        h: { url, oauth: { client_id: "c" } },
        extension: { settings: { token: "t" } },
      },
    },
    {
      s: { command: "x", args: [], toolTimeoutMs: 90_000, enabled: false },
      old: { command: "x", args: ["y"] },
      h: { url, oauth: { clientId: "c" } },
    },
  ],
  [
    "mcporter",
    ".mcporter/mcporter.json",
    { mcpServers: { s: { baseUrl: url, bearerToken: "$env:TOKEN" }, c: { command: "npx -y 'my server'" } } },
    { s: { url, auth: { type: "bearer", token: "${TOKEN}" } }, c: { command: "npx", args: ["-y", "my server"] } },
  ],
];

test.each(IMPORT_CASES)("%s is found at ~/%s", async (tool, path, content, expected) => {
  const testEnv = new TestEnvironment();
  testEnv.write(`../${path}`, content);
  expect((await testEnv.runJson("config import")).sources).toMatchObject([{ tool }]);
  expect(readSavedServers(testEnv)).toEqual(expected);

  // At another path, the format is detected from the content or the file name, or is given with --from.
  const hasAmbiguousContent = ["cline", "kiro", "amazonq"].includes(tool);
  const moved = testEnv.write(hasAmbiguousContent ? `my-${tool}.json` : "moved", content);
  await testEnv.runSuccessfully(`config import ${moved} --mcp-config a.json`);
  await testEnv.runSuccessfully(
    `config import ${testEnv.write("plain.json", content)} --from ${tool} --mcp-config b.json`,
  );
  expect([readSavedServers(testEnv, "a.json"), readSavedServers(testEnv, "b.json")]).toEqual([expected, expected]);
});

const importFile = async (tool, content, files = {}) => {
  const testEnv = new TestEnvironment();
  for (const [path, text] of Object.entries(files)) testEnv.write(path, text);
  const stdout = await testEnv.runSuccessfully(
    `config import ${testEnv.write("their/file.json", content)} --from ${tool}`,
  );
  return { testEnv, stdout, servers: readSavedServers(testEnv) };
};

test.each([
  ["claude-code", { oauth: { callbackPort: 3118 } }, "http://localhost:3118/callback"],
  [
    "gemini",
    { oauth: { enabled: true, redirectUri: "http://localhost:7/oauth/callback" } },
    "http://localhost:7/oauth/callback",
  ],
  ["opencode", { oauth: { callback_port: 7 } }, "http://127.0.0.1:7/mcp/oauth/callback"],
  ["opencode", { oauth: { redirectUri: "http://localhost:8/a", callbackPort: 7 } }, "http://localhost:8/a"],
  ["codex", { oauth: { callback_url: "http://localhost:7/a" } }, "http://localhost:7/a"],
  ["mcporter", { oauth_redirect_url: "http://localhost:7/a" }, "http://localhost:7/a"],
  ["amazonq", { oauth: { redirectUri: ":7778" } }, "http://127.0.0.1:7778"],
])("a client registered for %s keeps its redirect URL (%j)", async (tool, fields, redirectUrl) => {
  expect((await importFile(tool, createSingleServerFile({ url, ...fields }))).servers.s).toEqual({
    url,
    oauth: { redirectUrl },
  });
});

describe("a server that is disabled outside its entry stays disabled", () => {
  const mcpServers = { A: { url }, b: { url }, c: { url } };
  const off = { url, enabled: false };

  test("in Gemini CLI", async () => {
    const files = { "../.gemini/mcp-server-enablement.json": { a: { enabled: false }, c: { enabled: true } } };
    const { servers } = await importFile("gemini", { mcpServers, mcp: { excluded: ["B"] } }, files);
    expect(servers).toEqual({ A: off, b: off, c: { url } });
  });

  test("in opencode", async () => {
    const { servers } = await importFile("opencode", {
      mcp: mcpServers,
      tools: { "A*": false, bash: false },
      permission: { "b_rm*": "deny" },
    });
    expect(servers).toEqual({ A: off, b: { url, disabledTools: ["rm*"] }, c: { url } });
  });

  test("in a Claude Code project", async () => {
    const testEnv = createProjectEnvironment(mcpServers);
    testEnv.write("../.claude.json", { projects: { [testEnv.cwd]: { disabledMcpServers: ["A"] } } });
    testEnv.write(".claude/settings.local.json", { disabledMcpjsonServers: ["b"] });
    await testEnv.runSuccessfully("config import .mcp.json");
    expect(readSavedServers(testEnv)).toEqual({ A: off, b: off, c: { url } });
  });

  /** Writes an editor's state.vscdb in `directory`, which is relative to the home. `projectDirectory` makes it a workspace's. */
  function writeEditorState(testEnv, directory, key, value, projectDirectory) {
    if (projectDirectory)
      testEnv.write(`../${directory}/workspace.json`, { folder: pathToFileURL(projectDirectory).href });
    using database = new DatabaseSync(testEnv.write(`../${directory}/state.vscdb`, ""));
    database.exec("CREATE TABLE ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)");
    const json = JSON.stringify(value);
    database.prepare("INSERT INTO ItemTable VALUES (?, ?)").run(key, projectDirectory ? Buffer.from(json) : json);
  }

  test("in VS Code, where a project's workspace overrides the profile", async () => {
    const testEnv = new TestEnvironment();
    const writeStates = (directory, states, projectDirectory) =>
      writeEditorState(
        testEnv,
        `.config/Code/User/${directory}`,
        "mcp.enablement",
        Object.entries(states),
        projectDirectory,
      );
    testEnv.write("../.config/Code/User/mcp.json", { servers: mcpServers });
    testEnv.write(".vscode/mcp.json", { servers: { d: { url }, e: { url }, f: { url } } });
    const profileIds = ["usrlocal.A", "ws0.b", "ws0.d", "ws0.e"].map((id) => [`mcp.config.${id}`, false]);
    writeStates("globalStorage", Object.fromEntries(profileIds));
    writeStates("workspaceStorage/1", { "mcp.config.ws0.e": true, "mcp.config.ws0.f": false }, testEnv.cwd);
    writeStates("workspaceStorage/2", { "mcp.config.ws0.d": true, "mcp.config.usrlocal.c": false }, "/src/other");
    await testEnv.runSuccessfully("config import ../.config/Code/User/mcp.json .vscode/mcp.json");
    expect(readSavedServers(testEnv)).toEqual({ A: off, b: { url }, c: { url }, d: off, e: { url }, f: off });
  });

  test.each([true, false])("in Cursor (with a global list: %p)", async (hasGlobalList) => {
    const testEnv = new TestEnvironment();
    const storage = "Library/Application Support/Cursor/User";
    const writeWorkspace = (name, ids, projectDirectory) =>
      writeEditorState(
        testEnv,
        `${storage}/workspaceStorage/${name}`,
        "cursor/disabledMcpServers",
        ids,
        projectDirectory,
      );
    testEnv.write("../.cursor/mcp.json", { mcpServers });
    testEnv.write(".cursor/mcp.json", { mcpServers: { d: { url }, e: { url } } });
    if (hasGlobalList)
      writeEditorState(testEnv, `${storage}/globalStorage`, "cursor/disabledGlobalMcpServers", ["user-A"]);
    writeWorkspace("1", ["project-0-work-d"], testEnv.cwd);
    writeWorkspace("2", ["project-0-work-e", "user-b"], "/other/work");
    await testEnv.runSuccessfully("config import ../.cursor/mcp.json .cursor/mcp.json");
    const [A, b] = hasGlobalList ? [off, { url }] : [{ url }, off];
    expect(readSavedServers(testEnv)).toEqual({ A, b, c: { url }, d: off, e: { url } });
  });

  test("nothing is imported if an editor's database cannot be read", async () => {
    const files = { "../.config/Cursor/User/globalStorage/state.vscdb": "not a database" };
    await expect(importFile("cursor", { mcpServers }, files)).rejects.toThrow(/code 3.*state\.vscdb/s);
  });

  test("nothing is imported if that setting cannot be read", async () => {
    const files = { "../.gemini/mcp-server-enablement.json": "{" };
    await expect(importFile("gemini", { mcpServers }, files)).rejects.toThrow(/code 3.*enablement.json:1/s);
  });
});

test("mcporter's relative paths are resolved against its file's directory", async () => {
  const { testEnv, servers } = await importFile("mcporter", createSingleServerFile({ command: "node ./server.js" }));
  expect(servers.s.cwd).toBe(join(testEnv.cwd, "their"));
});

test("a null variable is emptied, and a secret command is reported", async () => {
  const env = { GONE: null, KEY: "{file:~/key}", PASS: "${cmd: pass show x}" };
  const { stdout, servers } = await importFile("opencode", createSingleServerFile({ command: "x", env }));
  expect(servers.s.env).toEqual({ ...env, GONE: "", KEY: "${cmd:cat '${HOME}/key'}" });
  for (const part of ["GONE is made empty", "${cmd:pass show x} is code that will run"]) expect(stdout).toContain(part);
});

test("Claude Code's servers of each project keep their directory and disabled state", async () => {
  const testEnv = new TestEnvironment();
  const projects = {
    "/src/api": createSingleServerFile({ command: "./run" }),
    "/src/web": { ...createSingleServerFile({ command: "./run", cwd: "tools" }), disabledMcpServers: ["s"] },
    "/src/none": { mcpServers: {} },
  };
  testEnv.write("../.claude.json", { ...createSingleServerFile({ url }), projects });
  await testEnv.runSuccessfully("config import");
  expect(readSavedServers(testEnv)).toEqual({
    s: { url },
    "s-api": { command: "./run", cwd: "/src/api", formerNames: ["s"] },
    "s-web": { command: "./run", cwd: "/src/web/tools", enabled: false, formerNames: ["s"] },
  });
});

test("a name collision adds a suffix, an equivalent server is not added, and a second run adds nothing", async () => {
  const testEnv = new TestEnvironment({ s: { command: "mine" } });
  testEnv.write("../.jarvis-code/mcp.json", { mcpServers: { j: { command: "jarvis" } } });
  testEnv.write("../.cursor/mcp.json", {
    mcpServers: { s: { command: "x", disabledTools: ["mcp__s__rm"] }, j: { command: "y" } },
  });
  testEnv.write(
    "../.kiro/settings/mcp.json",
    createSingleServerFile({ type: "stdio", command: "mine", args: [], env: {} }),
  );
  const { servers } = await testEnv.runJson("config import");
  expect(servers.map(({ name, outcome }) => `${name} ${outcome}`)).toEqual([
    "s-cursor added",
    "j-cursor added",
    "s present",
  ]);
  expect(readSavedServers(testEnv)).toMatchObject({
    s: { command: "mine" },
    "s-cursor": { command: "x", disabledTools: ["rm"] },
  });
  const text = testEnv.read(getUserConfigPath(testEnv));
  expect(await testEnv.runSuccessfully("config import")).toContain("Added 0 servers");
  expect(testEnv.read(getUserConfigPath(testEnv))).toBe(text);
});

test("a renamed server keeps the deny and ask rules of its former name, and gains no allow rule", async () => {
  const testEnv = new TestEnvironment({ s: { command: "mine" } });
  testEnv.write("../.cursor/mcp.json", createSingleServerFile(createStubEntry({ tools: ["a", "b", "c", "d", "e"] })));
  await testEnv.runSuccessfully("config import");
  const rules = [
    'decision = "deny"\npattern = "mcp__s__a"',
    'decision = "ask"\npattern = "mcp__s__b*"',
    `decision = "deny"\npattern = "mcp__*__c"\nwhen = "server == 's'"`,
    'decision = "allow"\npattern = "mcp__s__d"',
    `decision = "allow"\npattern = "mcp__*__e"\nwhen = "server == 's'"`,
  ];
  testEnv.writeSettings(rules.map((rule) => `[[permission.rules]]\n${rule}\n`).join(""));
  for (const tool of "abc") expect([tool, (await testEnv.run(`call s-cursor ${tool}`)).exitCode]).toEqual([tool, 6]);
  const gateway = await connectRawGatewayClient(testEnv);
  expect(await gateway.listTools()).not.toContain("mcp__s-cursor__a");
  for (const tool of "de") await gateway.request("tools/call", { name: `mcp__s-cursor__${tool}` });
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
  await testEnv.runSuccessfully("config edit s-cursor --unset formerNames");
  expect(await testEnv.runSuccessfully("call s-cursor a")).toBe("a");
});

describe.each(CONFIG_FORMATS)("from the %s format", (from) => {
  test.each(CONFIG_FORMATS)("into the %s format, entries keep their meaning", async (to) => {
    const servers = {
      env: { ...createStubEntry(), env: { A: "pa$word", B: "$SET", C: "x-$SET" } },
      both: { ...createStubEntry(), enabledTools: ["echo", "count"], disabledTools: ["mcp_count"] },
      empty: { ...createStubEntry(), enabledTools: [] },
      star: { ...createStubEntry(), enabledTools: ["*"], disabledTools: ["echo"] },
      pattern: { ...createStubEntry(), enabledTools: ["echo", "count"], disabledTools: ["co*"] },
      unsaid: { ...createStubEntry(), enabled: undefined },
    };
    const testEnv = new TestEnvironment(convertToFormat(to, {}));
    testEnv.env.SET = "value";
    const file = testEnv.write("theirs.json", { mcpServers: convertToFormat(from, servers) });
    await testEnv.runSuccessfully(`config import ${file}`);
    expect([Array.isArray(readSavedServers(testEnv)), getReceivedMessages(testEnv)]).toEqual([to === "array", []]);
    const observeBehaviour = async () => [
      (await testEnv.runJson("config list")).map(({ source, ...rest }) => rest),
      await testEnv.runSuccessfully("call env env --batch", { stdin: '{"name":"A"}\n{"name":"B"}\n{"name":"C"}\n' }),
      await Promise.all(["both", "empty", "star", "pattern"].map((name) => listToolNames(testEnv, name))),
    ];
    const importedBehaviour = await observeBehaviour();
    testEnv.env.CHATCLI_MCP_CONFIG = file;
    expect(importedBehaviour).toEqual(await observeBehaviour());
  });
});

test("an unconvertible entry is reported without its secrets, and the others are imported", async () => {
  const testEnv = new TestEnvironment();
  const servers = {
    asks: { command: "x", env: { A: "${input:api-key}", B: "${command:pick}", C: "hunter2" }, dev: { watch: "*" } },
    socket: { type: "ws", url: "ws://127.0.0.1:1/?hunter2" },
    misspelled: { command: "x", disabledTool: ["rm"] },
    text: "x",
    slow: { command: "x", timeout: 120_000 },
  };
  const stdout = await testEnv.runSuccessfully(
    `config import ${testEnv.write("f.json", { inputs: [{ id: "api-key" }], servers })}`,
  );
  const named = ["export input_api_key", "${command:pick}", '"dev"', '"inputs"', 'transport "ws"', '"disabledTool"'];
  for (const part of [...named, "taken as milliseconds", "3 cannot be imported"]) expect(stdout).toContain(part);
  expect(stdout).not.toContain("hunter2");
  expect(Object.keys(readSavedServers(testEnv))).toEqual(["asks", "slow"]);
});

test("numbers keep their digits, and __proto__ is a valid name", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("f.json", '{"__proto__": {"command": "x", "args": [1.10, 1790123456789012345]}}');
  await testEnv.runSuccessfully("config import f.json");
  expect(testEnv.read(getUserConfigPath(testEnv))).toMatch(/"__proto__".*\[1\.10, 1790123456789012345\]/s);
});

test("--dry-run writes nothing", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("../.cursor/mcp.json", createSingleServerFile({ url }));
  expect(await testEnv.runSuccessfully("config import --dry-run")).toContain("Would add 1 server");
  expect(testEnv.read(getUserConfigPath(testEnv))).toBe("");
});

test("an invalid file is a warning when discovered, and an error when named", async () => {
  const testEnv = new TestEnvironment();
  const broken = testEnv.write("../.codex/config.toml", 'token = "hunter2"\n[mcp_servers');
  testEnv.write("../.cursor/mcp.json", createSingleServerFile({ url }));
  const [found, named] = [await testEnv.run("config import"), await testEnv.run(`config import ${broken}`)];
  expect([found.exitCode, named.exitCode, Object.keys(readSavedServers(testEnv))]).toEqual([0, 3, ["s"]]);
  for (const { stderr } of [found, named])
    expect([stderr.includes("config.toml:2:"), stderr.includes("hunter2")]).toEqual([true, false]);
  for (const file of [
    "nowhere.json",
    testEnv.write("none.json", {}),
    testEnv.write("bad.json", createSingleServerFile({})),
  ])
    expect((await testEnv.run(`config import ${file}`)).exitCode).toBe(3);
});

describe("a project's files", () => {
  const createProject = () => {
    const testEnv = createProjectEnvironment({ layer: createStubEntry() });
    testEnv.write(".vscode/mcp.json", {
      servers: { s: { ...createStubEntry(), env: { ROOT: "${workspaceFolder}" } } },
    });
    return testEnv;
  };

  test("are reported, and need trust after --project", async () => {
    const testEnv = createProject();
    expect((await testEnv.run("config import")).stderr).toContain("config import --project");
    expect(testEnv.read(getUserConfigPath(testEnv))).toBe("");
    await testEnv.runSuccessfully("config import --project");
    expect(await listConfiguredServers(testEnv)).toMatchObject({
      s: { trusted: false, source: join(testEnv.cwd, ".chatcli/mcp_servers.json") },
    });
    expect((await testEnv.run("call s count")).exitCode).toBe(6);
  });

  test("are shown when named, and then work from any directory", async () => {
    const testEnv = createProject();
    expect((await testEnv.run("config import .vscode/mcp.json")).stderr).toMatch(/without chatcli trust.*stub-stdio/s);
    for (const call of ["cwd", "env name=ROOT"])
      expect(await testEnv.runSuccessfully(`call s ${call}`, { cwd: testEnv.dir })).toBe(testEnv.cwd);
  });

  test("need confirmation on a terminal", async () => {
    const testEnv = createProject();
    const session = testEnv.startTerminal("config import .mcp.json");
    await session.answerPrompt("Import them? [y/N]", "");
    expect([(await session.done).exitCode, testEnv.read(getUserConfigPath(testEnv))]).toEqual([6, ""]);
  });
});

test("chatcli's own gateway is skipped however it is launched, and one on another machine is imported", async () => {
  const testEnv = new TestEnvironment();
  const { entry } = await testEnv.runJson("gateway setup claude");
  const ownGateways = {
    ...JSON.parse(entry).mcpServers,
    onPath: { command: "chatcli", args: ["--mcp-config", "servers.json", "gateway"] },
    shell: { command: "bash", args: ["-lc", "exec ~/bin/chatcli gateway --yolo"] },
    env: { command: "/usr/bin/env", args: ["A=1", "chatcli", "gateway"] },
  };
  testEnv.write("../.claude.json", { mcpServers: ownGateways });
  expect(await testEnv.runSuccessfully("config import")).toMatch(/chatcli's own gateway.*Added 0 servers to \S+$/s);
  const otherServers = {
    remote: { command: "ssh", args: ["build-host", "chatcli", "gateway"] },
    docker: { command: "docker", args: ["mcp", "gateway", "run"] },
  };
  testEnv.write("../.claude.json", { mcpServers: { ...ownGateways, ...otherServers } });
  await testEnv.runSuccessfully("config import");
  expect(readSavedServers(testEnv)).toEqual(otherServers);
});
