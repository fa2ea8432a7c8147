import { expect, test } from "bun:test";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { listConfiguredServers } from "../../support/config.ts";
import { connectRawGatewayClient } from "../../support/raw-gateway-client.ts";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

function createPluginEnvironment(mcpServers = { a: createStubEntry(), b: createStubEntry() }, userServers) {
  const testEnv = new TestEnvironment(userServers);
  testEnv.write("kit/plugin.json", { name: "kit", version: "1.2.0", mcpServers });
  return testEnv;
}

const MANIFEST_METADATA = { name: "kit", author: { url: "https://example.com" } };
test.each([
  ["plugin.json", { "plugin.json": { ...MANIFEST_METADATA, mcpServers: { s: createStubEntry() } } }],
  [
    "the array form",
    { "jarvis.plugin.json": { ...MANIFEST_METADATA, mcpServers: [{ name: "s", ...createStubEntry() }] } },
  ],
  ["Claude Code's", { ".claude-plugin/plugin.json": MANIFEST_METADATA, ".mcp.json": { s: createStubEntry() } }],
  ["Claude Code's, with no manifest", { ".mcp.json": { s: createStubEntry() } }],
  [
    "a path to the servers",
    {
      ".claude-plugin/plugin.json": { mcpServers: "./m/x.json" },
      "m/x.json": { mcpServers: { s: createStubEntry() } },
    },
  ],
])("installing shows what will run, and runs nothing: %s", async (_, files) => {
  const testEnv = new TestEnvironment();
  for (const [path, content] of Object.entries(files)) testEnv.write(`kit/${path}`, content);
  expect(await testEnv.run("plugins install kit")).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining("stub-stdio"),
  });
  expect(await testEnv.runJson("config list")).toMatchObject([{ name: "s", enabled: true, plugin: "kit" }]);
  expect(getReceivedMessages(testEnv)).toEqual([]);
  expect(await testEnv.runSuccessfully("call s count")).toBe("1");
});

test("a plugin runs from its own copy, which installing again replaces", async () => {
  const testEnv = createPluginEnvironment({
    a: createFixtureEntry("stub-stdio", "{}", "${CLAUDE_PLUGIN_ROOT}/note"),
    b: createStubEntry(),
  });
  const readNote = async () => testEnv.read(JSON.parse(await testEnv.runSuccessfully("call a argv"))[0]);
  testEnv.write("kit/note", "first");
  await testEnv.runSuccessfully("plugins install kit");
  await testEnv.runSuccessfully("plugins disable kit b");
  testEnv.write("kit/note", "second");
  expect(await readNote()).toBe("first");
  await testEnv.runSuccessfully("plugins install kit");
  rmSync(join(testEnv.cwd, "kit"), { recursive: true });
  expect(await readNote()).toBe("second");
  expect(await testEnv.runSuccessfully("call a env name=CLAUDE_PLUGIN_ROOT")).toBe(
    await testEnv.runSuccessfully("call a cwd"),
  );
  expect((await listConfiguredServers(testEnv)).b.enabled).toBe(false);
  expect(readdirSync(join(testEnv.home, "plugins/kit")).length).toBe(2);
});

test("a Claude Code plugin runs in the caller's directory, with its options' defaults", async () => {
  const userConfig = { region: { default: "eu" }, zones: { default: ["a", "b"] }, note: {}, key: { required: true } };
  const words = ["${CLAUDE_PROJECT_DIR}", ...Object.keys(userConfig).map((name) => `\${user_config.${name}}`)];
  const testEnv = new TestEnvironment();
  testEnv.write("kit/.claude-plugin/plugin.json", { name: "kit", userConfig });
  testEnv.write("kit/.mcp.json", { s: createFixtureEntry("stub-stdio", "{}", ...words) });
  await testEnv.runSuccessfully("plugins install kit");
  expect(await testEnv.run("call s argv")).toMatchObject({
    exitCode: 3,
    stderr: expect.stringContaining("user_config_key"),
  });
  testEnv.env.user_config_key = "k";
  expect(JSON.parse(await testEnv.runSuccessfully("call s argv"))).toEqual([testEnv.cwd, "eu", "a,b", "", "k"]);
  const otherCallerOptions = { cwd: testEnv.dir, env: { user_config_region: "us" } };
  expect(JSON.parse(await testEnv.runSuccessfully("call s argv", otherCallerOptions)).slice(0, 2)).toEqual([
    testEnv.dir,
    "us",
  ]);
  expect(await testEnv.runSuccessfully("call s cwd", otherCallerOptions)).toBe(testEnv.dir);
});

test("servers are enabled individually, and with their plugin", async () => {
  const testEnv = createPluginEnvironment();
  await testEnv.runSuccessfully("plugins install kit");
  await testEnv.runSuccessfully("config disable a");
  expect(await testEnv.run("call a count")).toMatchObject({
    exitCode: 3,
    stderr: expect.stringContaining("enable kit a"),
  });
  expect(await testEnv.runJson("plugins list")).toMatchObject([
    { name: "kit", version: "1.2.0", enabled: true, servers: [{ enabled: false }, { name: "b", enabled: true }] },
  ]);
  await testEnv.runSuccessfully("plugins disable kit");
  expect(await listConfiguredServers(testEnv)).toEqual({});
  await testEnv.runSuccessfully("plugins enable kit");
  await testEnv.runSuccessfully("plugins enable kit a");
  expect(await testEnv.runSuccessfully("call a count")).toBe("1");
  for (const command of ["plugins enable kti", "plugins disable kit c", "plugins remove x", "config remove a"])
    expect((await testEnv.run(command)).exitCode).toBe(2);
  await testEnv.runSuccessfully("plugins remove kit");
  expect(await testEnv.runJson("plugins list")).toEqual([]);
  expect([existsSync(join(testEnv.home, "plugins/kit")), existsSync(join(testEnv.cwd, "kit"))]).toEqual([false, true]);
});

test("a user's entry replaces a plugin's, and --mcp-config excludes plugins", async () => {
  const testEnv = createPluginEnvironment(undefined, { a: createStubEntry() });
  expect((await testEnv.run("plugins install kit")).stderr).toContain("replaces the plugin's entry");
  expect(await listConfiguredServers(testEnv)).toMatchObject({ a: { plugin: null }, b: { plugin: "kit" } });
  expect(await testEnv.runJson(`config list --mcp-config ${testEnv.write("none.json", {})}`)).toEqual([]);
});

test("a change reaches serve without a reload", async () => {
  const testEnv = createPluginEnvironment();
  const waitForServerCount = (count) =>
    waitUntil(() => testEnv.listProcesses().filter(({ command }) => command.includes("stub-stdio")).length === count);
  await testEnv.startServe();
  await testEnv.runSuccessfully("plugins install kit");
  await waitForServerCount(2);
  await testEnv.runSuccessfully("plugins disable kit a");
  await waitForServerCount(1);
  await testEnv.runSuccessfully("plugins remove kit");
  await waitForServerCount(0);
});

test.each([[[]], [["--frozen"]]])("a change reaches an open gateway %p", async (flags) => {
  const testEnv = createPluginEnvironment({ a: { ...createStubEntry(), trust: true } });
  const gateway = await connectRawGatewayClient(testEnv, ...flags);
  const callTool = async () => JSON.stringify(await gateway.request("tools/call", { name: "mcp__a__delete_item" }));
  await gateway.listTools();
  await testEnv.runSuccessfully("plugins install kit");
  await waitUntil(() => gateway.output().includes("tools/list_changed"));
  await waitUntil(async () => (await gateway.listTools()).includes("mcp__a__delete_item"));
  expect(await callTool()).toContain('"deleted"');
  await testEnv.runSuccessfully("plugins disable kit");
  expect(await callTool()).toContain("removed");
});

test.each([
  ["no manifest", { "readme.txt": "" }, "not a plugin's directory"],
  ["bad JSON", { "plugin.json": "{\n oops" }, "plugin.json:2:2"],
  ["no servers", { "plugin.json": MANIFEST_METADATA }, "declares no servers"],
  ["an invalid entry", { "plugin.json": { mcpServers: { s: {} } } }, 'needs "command" or "url"'],
  [
    "a path that leaves it",
    { "plugin.json": { mcpServers: "../x.json" }, "../x.json": { s: createStubEntry() } },
    "no file",
  ],
])("a directory with %s is refused", async (_, files, reason) => {
  const testEnv = new TestEnvironment();
  for (const [path, content] of Object.entries(files)) testEnv.write(`kit/${path}`, content);
  expect(await testEnv.run("plugins install kit")).toMatchObject({
    exitCode: 3,
    stderr: expect.stringContaining(reason),
  });
  expect(await testEnv.runJson("plugins list")).toEqual([]);
});

test("a plugin's name cannot escape its directory", async () => {
  const testEnv = new TestEnvironment({ mine: createStubEntry() });
  testEnv.write("kit/plugin.json", { name: "..", mcpServers: { s: createStubEntry() } });
  await testEnv.runSuccessfully("plugins install kit");
  await testEnv.runSuccessfully("plugins remove ..");
  expect(Object.keys(await listConfiguredServers(testEnv))).toEqual(["mine"]);
});

test("a plugin that becomes invalid disables only its own servers", async () => {
  const testEnv = createPluginEnvironment(undefined, { mine: createStubEntry() });
  await testEnv.runSuccessfully("plugins install kit");
  testEnv.write((await listConfiguredServers(testEnv)).a.source, "{");
  expect(await testEnv.runSuccessfully("call mine count")).toBe("1");
  expect((await testEnv.run("config list")).stderr).toContain('the plugin "kit" is omitted');
  expect((await testEnv.run("config validate")).exitCode).toBe(1);
});

test("on a terminal, installing asks for confirmation", async () => {
  const testEnv = createPluginEnvironment();
  for (const [answer, exitCode, count] of [
    ["", 6, 0],
    ["y", 0, 1],
  ]) {
    const session = testEnv.startTerminal("plugins install kit");
    await session.answerPrompt("Install it? [y/N]", answer);
    expect([(await session.done).exitCode, (await testEnv.runJson("plugins list")).length]).toEqual([exitCode, count]);
  }
});
