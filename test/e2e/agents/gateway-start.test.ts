import { expect, test } from "bun:test";
import { readFileSync, rmSync, utimesSync } from "node:fs";
import { dirname } from "node:path";
import { parse as parseToml } from "smol-toml";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const TOOL_LIST_CHANGED = "notifications/tools/list_changed";
const createEntry = (env) => ({ ...createFixtureEntry("all-capabilities"), trust: true, env });
const countStarts = (testEnv) => getReceivedMessages(testEnv, "(started)").length;
const listCacheFiles = (testEnv) => [
  ...new Bun.Glob("cache/lists/*/*.json").scanSync({ cwd: testEnv.home, absolute: true }),
];

/** A home whose servers have been listed once, and are not running. */
async function createListedTestEnv(servers, options) {
  const testEnv = new TestEnvironment(servers);
  await testEnv.runSuccessfully("gateway setup claude", options);
  await testEnv.runSuccessfully("stop --all");
  rmSync(`${testEnv.dir}/journal.jsonl`);
  return testEnv;
}

test("every list and the instructions are cached, and only a called server starts", async () => {
  const testEnv = await createListedTestEnv({ a: createEntry(), b: createStubEntry() });
  const { client, listToolNames, callToolForText } = await connectGatewayClient(testEnv, undefined, {
    env: { SET_BY_THE_AGENT: "1" },
  });
  expect(client.getInstructions()).toContain("Look before you leap.");
  expect(await listToolNames()).toEqual(expect.arrayContaining(["mcp__a__meta", "mcp__b__echo"]));
  expect((await client.listPrompts()).prompts.map(({ name }) => name)).toEqual(["mcp__a__first"]);
  expect((await client.listResources()).resources.map(({ name }) => name)).toEqual(["a", "x://b"]);
  expect((await client.listResourceTemplates()).resourceTemplates).toHaveLength(1);
  expect(countStarts(testEnv)).toBe(0);
  await callToolForText("mcp__a__meta");
  expect(countStarts(testEnv)).toBe(1);
});

test("a call is checked against the live list and the current rules", async () => {
  const testEnv = new TestEnvironment({ s: createEntry() });
  testEnv.write("tools", "gone denied");
  await testEnv.runSuccessfully("tools s --direct");
  testEnv.write("tools", "denied added");
  const { listToolNames, callToolForText, notified } = await connectGatewayClient(testEnv);
  expect(await listToolNames()).toContain("mcp__s__gone");
  expect(await callToolForText("mcp__s__gone")).toContain("no longer available");
  await waitUntil(() => notified.includes(TOOL_LIST_CHANGED));
  testEnv.writeSettings('[[permission.rules]]\ndecision = "deny"\npattern = "denied"');
  expect(await callToolForText("mcp__s__denied")).toContain("deny rule");
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
  await testEnv.runSuccessfully("stop --all");
  const laterClient = await connectGatewayClient(testEnv);
  expect((await laterClient.listToolNames()).filter((name) => /gone|denied|added/.test(name))).toEqual([
    "mcp__s__added",
  ]);
});

test.each(["stop s", "stop --all"])("after %s, only a call starts the server again", async (stop) => {
  const testEnv = await createListedTestEnv({ s: createEntry() });
  const { listToolNames, callTool, client } = await connectGatewayClient(testEnv);
  await callTool("mcp__s__meta");
  await listToolNames();
  await testEnv.runSuccessfully(stop);
  expect(await listToolNames()).toContain("mcp__s__meta");
  expect((await client.listPrompts()).prompts).toHaveLength(1);
  expect(countStarts(testEnv)).toBe(1);
  await callTool("mcp__s__meta");
  expect(countStarts(testEnv)).toBe(2);
});

test.each(["a_b", "a.b"])("a tool that the cached list of %s lacks can be called", async (server) => {
  const testEnv = await createListedTestEnv({ [server]: createEntry() });
  testEnv.write("tools", "added");
  expect(await (await connectGatewayClient(testEnv)).callToolForText("mcp__a_b__added")).toBe('"added"');
});

test("a call to a cached tool that was removed never runs one with a similar name", async () => {
  const testEnv = new TestEnvironment({ s: createEntry() });
  testEnv.write("tools", "mcp_drop drop");
  await testEnv.runSuccessfully("tools s --direct");
  testEnv.write("tools", "drop");
  expect(await (await connectGatewayClient(testEnv)).callToolForText("mcp__s__mcp_drop")).toContain(
    "no longer available",
  );
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
});

test("a server that was never listed delays no list, and joins afterwards", async () => {
  const testEnv = await createListedTestEnv({ quick: createStubEntry() });
  testEnv.writeServers({ quick: createStubEntry(), slow: createEntry() });
  const blockingFile = testEnv.write(`${testEnv.dir}/wait`, "");
  const { listToolNames, notified, callToolForText } = await connectGatewayClient(testEnv, undefined, {
    listTimeout: null,
  });
  expect((await listToolNames()).filter((name) => /echo|meta/.test(name))).toEqual(["mcp__quick__echo"]);
  const earlyCall = callToolForText("mcp__slow__result", { result: { content: [{ type: "text", text: "ran" }] } });
  rmSync(blockingFile);
  expect(await earlyCall).toBe("ran");
  await waitUntil(() => notified.includes(TOOL_LIST_CHANGED));
  expect(await listToolNames()).toContain("mcp__slow__meta");
});

test("a day-old list is shown, and refreshed in the background", async () => {
  const testEnv = await createListedTestEnv({ s: createEntry() });
  for (const file of listCacheFiles(testEnv)) utimesSync(file, new Date(), new Date(Date.now() - 25 * 3_600_000));
  testEnv.write("tools", "added");
  const blockingFile = testEnv.write(`${testEnv.dir}/wait`, "");
  const { listToolNames, notified } = await connectGatewayClient(testEnv);
  expect(await listToolNames()).toContain("mcp__s__meta");
  rmSync(blockingFile);
  await waitUntil(() => notified.includes(TOOL_LIST_CHANGED));
  expect(await listToolNames()).toContain("mcp__s__added");
});

test("a list for other values of an entry's variables is never shown", async () => {
  const testEnv = await createListedTestEnv({ s: createEntry({ TOOLS: "${STAGE}" }) }, { env: { STAGE: "prod" } });
  testEnv.write(`${testEnv.dir}/wait`, "");
  expect(
    await (
      await connectGatewayClient(testEnv, undefined, { env: { STAGE: "dev" }, listTimeout: "100ms" })
    ).listToolNames(),
  ).toEqual(["channels"]);
});

test.each(["directory", "inherited account"])(
  "another %s's list is shown only until the server responds",
  async (difference) => {
    const testEnv = await createListedTestEnv({ s: createEntry() });
    testEnv.write("other/tools", "own");
    const blockingFile = testEnv.write(`${testEnv.dir}/wait`, "");
    const otherContext = difference === "directory" ? { cwd: `${testEnv.cwd}/other` } : { env: { ACCOUNT: "own" } };
    const { listToolNames, notified } = await connectGatewayClient(testEnv, undefined, {
      ...otherContext,
      listTimeout: "100ms",
    });
    expect(await listToolNames()).toContain("mcp__s__meta");
    rmSync(blockingFile);
    await waitUntil(() => notified.includes(TOOL_LIST_CHANGED));
    expect(await listToolNames()).toContain("mcp__s__own");
    expect(await (await connectGatewayClient(testEnv)).listToolNames()).not.toContain("mcp__s__own");
  },
);

test("cached tools are shown in a new directory, unless they have differed between directories", async () => {
  const testEnv = await createListedTestEnv({ s: createEntry() });
  const createDirectory = (name) => dirname(testEnv.write(`${name}/file`, ""));
  const listWhileStarting = async (options) => {
    testEnv.write(`${testEnv.dir}/wait`, "");
    return (await connectGatewayClient(testEnv, undefined, { ...options, listTimeout: "100ms" })).listToolNames();
  };
  await testEnv.runSuccessfully("tools s --direct", { cwd: createDirectory("second") });
  expect(await listWhileStarting({ cwd: createDirectory("third") })).toContain("mcp__s__meta");
  rmSync(`${testEnv.dir}/wait`);
  testEnv.write("fourth/tools", "own");
  await testEnv.runSuccessfully("tools s --direct", { cwd: createDirectory("fourth") });
  expect(await listWhileStarting({ cwd: createDirectory("fifth") })).toEqual(["channels"]);
  expect(await listWhileStarting({ env: { ACCOUNT: "other" } })).toEqual(["channels"]);
});

test("no secret is cached, and a corrupt list is fetched again", async () => {
  const env = { SECRET: "made-up-secret-1" };
  const testEnv = await createListedTestEnv(
    { prose: createEntry({ TOKEN: "${SECRET}" }), name: createEntry({ TOOLS: "${SECRET}" }) },
    { env },
  );
  const stored = listCacheFiles(testEnv).map((file) => readFileSync(file, "utf8"));
  expect(stored.join()).toContain("Does meta. ***");
  expect(stored.join()).not.toContain(env.SECRET);
  for (const file of listCacheFiles(testEnv)) testEnv.write(file, "{");
  const { listToolNames } = await connectGatewayClient(testEnv, undefined, { env });
  await waitUntil(async () => (await listToolNames()).includes("mcp__prose__meta"));
});

test("an entry that is no longer trusted has no cached tools", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write(".mcp.json", { mcpServers: { s: createFixtureEntry("all-capabilities") } });
  await testEnv.runSuccessfully("trust --yes");
  await testEnv.runSuccessfully("tools s");
  await testEnv.runSuccessfully("trust --revoke");
  const { listToolNames, client } = await connectGatewayClient(testEnv);
  expect(await listToolNames()).toEqual(["channels"]);
  expect(client.getInstructions()).toContain("not trusted");
});

test("the agent is warned of a server that runs without a variable that its entry references", async () => {
  const testEnv = await createListedTestEnv({ s: createEntry({ TOKEN: "${OPS_TOKEN}", TOOLS: "${OPTIONAL:-}" }) });
  const { client, callTool } = await connectGatewayClient(testEnv, undefined, { env: { OPS_TOKEN: "" } });
  const warning = /runs without OPS_TOKEN,.*gateway setup/;
  expect(client.getInstructions()).toMatch(warning);
  expect((await callTool("mcp__s__meta")).content.at(-1).text).toMatch(warning);
  expect((await callTool("mcp__s__meta")).content).toHaveLength(1);
});

test("--only offers just those servers", async () => {
  const testEnv = await createListedTestEnv({ a: createEntry(), b: createEntry() });
  const { listToolNames, callTool, client } = await connectGatewayClient(testEnv, undefined, {
    flags: ["--only", "a"],
  });
  expect((await listToolNames()).filter((name) => name.endsWith("meta"))).toEqual(["mcp__a__meta"]);
  await expect(callTool("mcp__b__meta")).rejects.toThrow("no tool");
  await expect(client.readResource({ uri: "chatcli://b/x://a" })).rejects.toThrow("no server");
  expect(await testEnv.run("gateway --only a,c")).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('"c"'),
  });
  expect(countStarts(testEnv)).toBe(0);
});

test("setup prints an entry that names each variable, and holds none of their values", async () => {
  const testEnv = new TestEnvironment({
    s: createEntry({ TOKEN: "${OPS_TOKEN}" }),
    off: { ...createEntry({ A: "${UNUSED}" }), enabled: false },
  });
  const runSetup = (agent) => testEnv.run(`gateway setup ${agent} --search`, { env: { OPS_TOKEN: "made-up-1" } });
  const codex = await runSetup("codex");
  expect(codex.stderr).toMatch(/~\/\.codex\/config\.toml.*s: 5 tools/s);
  const { command, args, env_vars } = parseToml(codex.stdout).mcp_servers.chatcli;
  expect([command, args.slice(-3), env_vars]).toEqual([
    testEnv.program[0],
    ["gateway", "--yolo", "--search"],
    ["OPS_TOKEN"],
  ]);
  for (const agent of ["claude", "gemini", "opencode", "cursor", "vscode"]) {
    const entry = JSON.stringify(JSON.parse((await runSetup(agent)).stdout));
    expect([entry.includes("OPS_TOKEN}"), entry.includes("made-up-1")]).toEqual([
      !/claude|opencode/.test(agent),
      false,
    ]);
  }
  expect(await runSetup("emacs")).toMatchObject({ exitCode: 2, stdout: "" });
});
