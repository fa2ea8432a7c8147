import { expect, test } from "bun:test";
import { parse as parseToml } from "smol-toml";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { BROWSER_COMMAND, startAuthServer, startProtectedServer } from "../../support/mocks/oauth.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createFixtureEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const SERVER_ENTRY = { ...createFixtureEntry("all-capabilities"), trust: true };
const listCacheFiles = (testEnv) => [
  ...new Bun.Glob("cache/lists/*/*.json").scanSync({ cwd: testEnv.home, absolute: true }),
];

test("another account's instructions, resources and prompts are never shown", async () => {
  const testEnv = new TestEnvironment({ s: SERVER_ENTRY });
  await testEnv.runSuccessfully("gateway setup claude", { env: { ACCOUNT: "prod" } });
  testEnv.write(`${testEnv.dir}/wait`, "");
  const { client, listToolNames } = await connectGatewayClient(testEnv, undefined, {
    env: { ACCOUNT: "dev" },
    listTimeout: "100ms",
  });
  expect(await listToolNames()).toContain("mcp__s__meta");
  expect(client.getInstructions()).toBeUndefined();
  expect((await client.listResources()).resources).toEqual([]);
  expect((await client.listPrompts()).prompts).toEqual([]);
});

test("a remote server whose ${cmd:…} runs in another directory is listed again", async () => {
  const server = await startStubHttpServer();
  const testEnv = new TestEnvironment({ web: { url: server.url, headers: { "x-key": "${cmd:cat key}" } } });
  testEnv.write("key", "made-up-1");
  testEnv.write("other/key", "made-up-2");
  await testEnv.runSuccessfully("gateway setup claude");
  await connectGatewayClient(testEnv, undefined, { cwd: `${testEnv.cwd}/other` });
  await waitUntil(() => server.requests.some(({ headers }) => headers["x-key"] === "made-up-2"));
});

test.each(["login web", "logout web", "logout --all"])(
  "%s deletes the previous account's cached lists",
  async (command) => {
    const testEnv = new TestEnvironment({
      web: { url: (await startProtectedServer(startAuthServer())).url },
      s: SERVER_ENTRY,
    });
    testEnv.env.BROWSER = BROWSER_COMMAND;
    await testEnv.runSuccessfully("gateway setup claude");
    const otherFiles = listCacheFiles(testEnv).sort();
    await testEnv.runSuccessfully("login web");
    await testEnv.runSuccessfully("gateway setup claude");
    expect(listCacheFiles(testEnv).length).toBeGreaterThan(otherFiles.length);
    await testEnv.runSuccessfully(command);
    expect(listCacheFiles(testEnv).sort()).toEqual(otherFiles);
  },
);

test.each(["{}", "[null]", '{"tools":[7]}'])("a cached list that holds %s is fetched again", async (text) => {
  const testEnv = new TestEnvironment({ s: SERVER_ENTRY });
  await testEnv.runSuccessfully("gateway setup claude");
  await testEnv.runSuccessfully("stop --all");
  for (const file of listCacheFiles(testEnv)) testEnv.write(file, text);
  const { client, listToolNames } = await connectGatewayClient(testEnv);
  await waitUntil(async () => (await listToolNames()).includes("mcp__s__meta"));
  await waitUntil(async () => (await client.listPrompts()).prompts.length === 1);
});

test("the rules in JARVIS_CODE_HOME apply to an agent that forwards only what its entry names", async () => {
  const testEnv = new TestEnvironment({ s: SERVER_ENTRY });
  testEnv.write("team/config.toml", '[[permission.rules]]\ndecision = "deny"\npattern = "meta"');
  const entry = await testEnv.runSuccessfully("gateway setup codex", { env: { JARVIS_CODE_HOME: "team" } });
  const { env } = parseToml(entry).mcp_servers.chatcli;
  const { callToolForText } = await connectGatewayClient(testEnv, undefined, {
    env,
    cwd: testEnv.dir,
    flags: ["--yolo"],
  });
  expect(await callToolForText("mcp__s__meta")).toContain("deny rule");
});

test("--only offers the channels tool, which reads every server's messages, only by name", async () => {
  const testEnv = new TestEnvironment({ a: SERVER_ENTRY, b: SERVER_ENTRY });
  const withoutChannels = await connectGatewayClient(testEnv, undefined, { flags: ["--only", "a"] });
  expect(await withoutChannels.listToolNames()).not.toContain("channels");
  await expect(withoutChannels.callTool("channels")).rejects.toThrow("no tool");
  const withChannels = await connectGatewayClient(testEnv, undefined, { flags: ["--only", "a,@channels"] });
  expect(await withChannels.callToolForText("channels")).toBe("There are no messages.");
});

test("after a ${cmd:…} selects another account, the previous account's cached tools are replaced", async () => {
  const testEnv = new TestEnvironment({ s: { ...SERVER_ENTRY, env: { ACCOUNT: "${cmd:cat account}" } } });
  testEnv.write("account", "prod");
  await testEnv.runSuccessfully("gateway setup claude");
  testEnv.write("account", "dev");
  const { listToolNames } = await connectGatewayClient(testEnv);
  expect((await listToolNames()).filter((name) => /prod|dev/.test(name))).toEqual(["mcp__s__dev"]);
});

test.each([false, true])(
  "a slow server with a ${cmd:…} shows no list of the previous account (shared: %p)",
  async (shared) => {
    const testEnv = new TestEnvironment({ s: { ...SERVER_ENTRY, shared, env: { ACCOUNT: "${cmd:cat account}" } } });
    testEnv.write("account", "prod");
    await testEnv.runSuccessfully("gateway setup claude");
    await testEnv.runSuccessfully("stop --all");
    testEnv.write("account", "dev");
    testEnv.write(`${testEnv.dir}/wait`, "");
    const { client, listToolNames } = await connectGatewayClient(testEnv, undefined, { listTimeout: "100ms" });
    expect(await listToolNames()).toEqual(["channels"]);
    expect((await client.listResources()).resources).toEqual([]);
    expect(client.getInstructions()).toBeUndefined();
  },
);
