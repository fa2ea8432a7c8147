// The output of a ${cmd:…} selects the account, and so the instance.
import { describe, expect, test } from "bun:test";
import { chmodSync } from "node:fs";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createStubEntry } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const GET_ACCOUNT = "call s env name=ACCOUNT";

/** Creates a home with `entry` as server "s", and a program `print-account` that prints the current account. */
function createAccountEnvironment(entry) {
  const testEnv = new TestEnvironment({ s: entry });
  const script = '#!/bin/sh\necho >> "$TEST_ROOT/runs"\ncat "$TEST_ROOT/account"\n';
  chmodSync(testEnv.write("../bin/print-account", script), 0o755);
  testEnv.env.PATH = `${testEnv.dir}/bin:${testEnv.env.PATH}`;
  const switchAccount = (account) => testEnv.write("../account", account);
  switchAccount("account-one");
  return { testEnv, switchAccount, getRunCount: () => testEnv.read("../runs").length };
}

const createStdioEntry = (keyword = "cmd", overrides = {}) => ({
  ...createStubEntry(),
  env: { ACCOUNT: `\${${keyword}:print-account}` },
  ...overrides,
});

describe.each(["the daemon", "serve"])("under %s", (mode) => {
  async function startEnvironment(entry) {
    const accounts = createAccountEnvironment(entry);
    if (mode === "serve") await accounts.testEnv.startServe();
    return accounts;
  }

  test("a switch of account takes effect at the next call, and each account keeps its instance", async () => {
    const { testEnv, switchAccount, getRunCount } = await startEnvironment(createStdioEntry());
    const firstPid = await testEnv.runSuccessfully("call s pid");
    switchAccount("account-two");
    const runCount = getRunCount();
    const { stdout, stderr } = await testEnv.run(GET_ACCOUNT);
    expect([stdout, getRunCount() - runCount]).toEqual(["account-two\n", 1]);
    expect(stderr).toContain("${cmd-once:…}");
    expect(stderr).not.toContain("account-");
    const secondPid = Number(await testEnv.runSuccessfully("call s pid"));
    expect(await testEnv.runJson("status")).toMatchObject({
      servers: [{ pid: secondPid }],
      instances: [{ pid: Number(firstPid) }],
    });

    switchAccount("account-one");
    expect(await testEnv.run("call s pid")).toEqual({ exitCode: 0, stdout: `${firstPid}\n`, stderr: "" });
  });

  test("a batch runs the command once, and a new gateway gets the current account", async () => {
    const { testEnv, switchAccount, getRunCount } = await startEnvironment(createStdioEntry());
    await testEnv.runSuccessfully(GET_ACCOUNT);
    switchAccount("account-two");
    const runCount = getRunCount();
    const stdin = '{"name":"ACCOUNT"}\n'.repeat(20);
    const output = await testEnv.runSuccessfully("call s env --batch --jobs 4", { stdin });
    expect([output.match(/account-two/g).length, getRunCount() - runCount]).toEqual([20, 1]);

    switchAccount("account-three");
    const gateway = await connectGatewayClient(testEnv, undefined, { flags: ["--yolo"] });
    expect((await gateway.callTool("mcp__s__env", { name: "ACCOUNT" })).content[0].text).toBe("account-three");
  });

  test.each([
    ["a session", createStdioEntry(), " --session a"],
    ["a shared entry", createStdioEntry("cmd", { shared: true }), ""],
    ["${cmd-once:…}", createStdioEntry("cmd-once"), ""],
  ])("%s keeps its account until a restart", async (_, entry, flags) => {
    const { testEnv, switchAccount, getRunCount } = await startEnvironment(entry);
    await testEnv.runSuccessfully(GET_ACCOUNT + flags);
    switchAccount("account-two");
    const runCount = getRunCount();
    expect([await testEnv.runSuccessfully(GET_ACCOUNT + flags), getRunCount()]).toEqual(["account-one", runCount]);
    await testEnv.runSuccessfully(`restart s${flags}`);
    expect(await testEnv.runSuccessfully(GET_ACCOUNT + flags)).toBe("account-two");
  });

  test("a command that fails refuses the call, although an instance is running", async () => {
    const { testEnv, switchAccount } = await startEnvironment(createStdioEntry());
    await testEnv.runSuccessfully(GET_ACCOUNT);
    switchAccount("");
    expect(await testEnv.run(GET_ACCOUNT)).toMatchObject({ exitCode: 3, stdout: "" });
  });

  test("an instance that renewed its token after a 401 belongs to the new token", async () => {
    const server = await startStubHttpServer();
    let revokedToken = "";
    server.intercept = ({ headers }, response) => headers["x-token"] === revokedToken && response.writeHead(401).end();
    const entry = { url: server.url, headers: { "X-Token": "${cmd:print-account}" } };
    const { testEnv, switchAccount } = await startEnvironment(entry);
    const gateway = await connectGatewayClient(testEnv, undefined, { flags: ["--yolo"] });
    await gateway.callTool("mcp__s__count");
    revokedToken = "account-one";
    switchAccount("account-two");
    await gateway.callTool("mcp__s__count");
    await gateway.callTool("mcp__s__count");
    expect(server.getRequests("initialize").length).toBe(1);

    revokedToken = "";
    switchAccount("account-one");
    await testEnv.runSuccessfully("call s count");
    expect(server.getRequests("tools/call").at(-1).headers["x-token"]).toBe("account-one");
  });
});

test("serve keeps its account for --shared, also after its server has crashed", async () => {
  const { testEnv, switchAccount } = createAccountEnvironment(createStdioEntry());
  await testEnv.startServe();
  switchAccount("account-two");
  expect((await testEnv.run("call s crash --shared")).exitCode).toBe(8);
  expect(await testEnv.runSuccessfully(`${GET_ACCOUNT} --shared`)).toBe("account-one");
});

test("start starts serve's stopped instance with the current account", async () => {
  const { testEnv, switchAccount } = createAccountEnvironment(createStdioEntry());
  await testEnv.startServe();
  await testEnv.runSuccessfully("stop s");
  switchAccount("account-two");
  await testEnv.runSuccessfully("start s");
  expect(await testEnv.runSuccessfully(`${GET_ACCOUNT} --shared`)).toBe("account-two");
});

test("serve takes over only the on-demand instance that has its account", async () => {
  const { testEnv, switchAccount } = createAccountEnvironment(createStdioEntry());
  const firstPid = Number(await testEnv.runSuccessfully("call s pid"));
  switchAccount("account-two");
  const secondPid = Number(await testEnv.runSuccessfully("call s pid"));
  await testEnv.startServe();
  await waitUntil(() => !isProcessAlive(secondPid));
  switchAccount("account-one");
  expect(Number(await testEnv.runSuccessfully("call s pid"))).toBe(firstPid);
});

test("a command whose output changes each time is named in every warning, also after evictions", async () => {
  const { testEnv, switchAccount } = createAccountEnvironment(createStdioEntry());
  await testEnv.runSuccessfully("call s count");
  for (let index = 0; index < 6; index++) {
    switchAccount(`token-${index}`);
    expect((await testEnv.run("call s count")).stderr).toContain("${cmd-once:…}");
  }
  expect((await testEnv.runJson("stop")).stopped).toBe(4);
});

test.each([[""], [" --direct"]])("--timeout covers a command that hangs, and terminates it%s", async (flags) => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), env: { ACCOUNT: "${cmd:sleep 1000}" } } });
  expect((await testEnv.run(`call s count --timeout 500ms${flags}`)).exitCode).toBe(4);
  await waitUntil(() => !testEnv.listProcesses().some(({ command }) => command.includes("sleep 1000")));
});
