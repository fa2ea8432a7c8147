import { describe, expect, test } from "bun:test";
import { emitMessage } from "../../support/channels.ts";
import { shareFixture } from "../../support/cleanup.ts";
import { connectGatewayClient, GATEWAY_ROUTES, startHttpGateway } from "../../support/gateway-clients.ts";
import {
  BUN_PATH,
  createReferenceEntry,
  createStubEntry,
  getFixturePath,
  getReceivedMessages,
} from "../../support/servers.ts";
import { isProcessAlive, parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const TOOL_LIST_CHANGED = "notifications/tools/list_changed";

const getTwoReferenceServers = shareFixture(
  () => new TestEnvironment({ a: createReferenceEntry("everything"), b: createReferenceEntry("everything") }),
);

describe.each(GATEWAY_ROUTES)("by %s", (route) => {
  const connectByRoute = (testEnv, kind, settings) => connectGatewayClient(testEnv, kind, { ...settings, route });

  test.each(["long", "short"])("%s names are valid and unique, and each reaches its own tool", async (style) => {
    const longServerName = "github.com/some-organisation/a-server-with-a-name-that-is-far-too-long";
    const servers = {
      "a.b": ["x", "only_here"],
      a_b: ["x"],
      a: ["b__x", "ç", "é"],
      a__b: ["x"],
      [longServerName]: ["x", "y".repeat(70)],
    };
    const entries = Object.entries(servers).map(([name, tools]) => [
      name,
      { ...createStubEntry({ tools, label: `${name}/` }), enabledTools: tools },
    ]);
    const { listToolNames, callToolForText } = await connectByRoute(
      new TestEnvironment(Object.fromEntries(entries)),
      undefined,
      {
        flags: ["--yolo", "--names", style],
      },
    );
    const listedNames = (await listToolNames()).filter((name) => name !== "channels");
    expect(listedNames.filter((name) => !/^[\w-]{1,50}$/.test(name))).toEqual([]);
    expect(listedNames).toContain(style === "long" ? "mcp__a_b__only_here" : "mcp_only_here");
    expect(await Promise.all(listedNames.map((name) => callToolForText(name)))).toEqual(
      Object.entries(servers).flatMap(([name, tools]) => tools.map((tool) => `${name}/${tool}`)),
    );
  });

  test("a short name is never reassigned to another server's tool", async () => {
    const createEntry = (label) => createStubEntry({ tools: ["deploy"], label });
    const testEnv = new TestEnvironment({ staging: createEntry("staging/") });
    const { listToolNames, callToolForText } = await connectByRoute(testEnv, undefined, {
      flags: ["--yolo", "--names", "short"],
    });
    expect(await callToolForText("mcp_deploy")).toBe("staging/deploy");
    testEnv.writeServers({ prod: createEntry("prod/") });
    expect(await listToolNames()).toContain("mcp__prod__deploy");
    expect(await callToolForText("mcp_deploy")).toContain("was removed");
  });

  test("rules match the untruncated name", async () => {
    const name = "s".repeat(60);
    const testEnv = new TestEnvironment({ [name]: { ...createStubEntry(), enabledTools: ["count"] } });
    const { listToolNames, callToolForText } = await connectByRoute(testEnv, undefined, { flags: ["--yolo"] });
    const [truncatedName] = await listToolNames();
    testEnv.writeSettings(`[[permission.rules]]\ndecision = "deny"\npattern = "mcp__${name}__count"`);
    expect(await callToolForText(truncatedName)).toContain("deny rule");
  });

  test("a resource that two servers have is qualified, and never guessed", async () => {
    const { client } = await connectByRoute(getTwoReferenceServers());
    const [{ uri }] = (await client.listResources()).resources;
    expect(uri).toStartWith("chatcli://a/");
    expect((await client.readResource({ uri })).contents.length).toBe(1);
    await expect(client.readResource({ uri: uri.slice("chatcli://a/".length) })).rejects.toThrow("several servers");
  });

  test("a malformed tool or a failed server does not invalidate the list", async () => {
    const { listToolNames } = await connectByRoute(
      new TestEnvironment({ s: createStubEntry({ malformed: true }), bad: { command: "no-such-program" } }),
      "1.x",
    );
    expect(await listToolNames()).toContain("mcp__s__no_schema");
  });

  test("overrides hide tools while their server is connected, and restore them when it disconnects", async () => {
    const testEnv = new TestEnvironment();
    const script = `test -e down && exit 1; exec ${BUN_PATH} ${getFixturePath("stub-stdio.ts")}`;
    testEnv.writeServers({
      s: createStubEntry(),
      better: { command: "sh", args: ["-c", script], overrides: ["@channels", "@webfetch", "mcp__s__echo"] },
    });
    const { listToolNames, callTool, notified } = await connectByRoute(testEnv, undefined, { flags: ["--yolo"] });
    const listOverridableNames = async () =>
      (await listToolNames()).filter((name) => name === "channels" || name.endsWith("echo"));
    expect(await listOverridableNames()).toEqual(["mcp__better__echo"]);
    expect((await callTool("mcp__s__echo", { message: "x" })).isError).toBe(true);
    testEnv.write("down", "");
    await callTool("mcp__better__crash");
    await waitUntil(() => notified.includes(TOOL_LIST_CHANGED));
    expect(await listOverridableNames()).toEqual(["mcp__s__echo", "channels"]);
  });

  test("the channels tool lists and acks, and cannot confirm", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    testEnv.writeRules([{ name: "r", mode: "confirm", prompt: "p" }]);
    await testEnv.startServe();
    await emitMessage(testEnv, "ci", "build failed");
    const { callTool, callToolForText } = await connectByRoute(testEnv);
    expect(await callToolForText("channels", { unread: true })).toMatch(/untrusted.*build failed/s);
    await callTool("channels", { action: "ack" });
    expect(await callToolForText("channels", { unread: true })).toBe("There are no messages.");
    expect((await callTool("channels", { action: "confirm", seq: 1 })).isError).toBe(true);
    expect((await testEnv.runJson("channels pending")).length).toBe(1);
    testEnv.writeSettings('[[permission.rules]]\ndecision = "deny"\npattern = "*"');
    expect(await callToolForText("channels")).toContain("deny rule");
  });

  test("the gateway uses serve's matching instances, and starts the others on demand", async () => {
    const testEnv = new TestEnvironment({ same: { ...createStubEntry(), shared: true }, other: createStubEntry() });
    const { servers } = await testEnv.startServe();
    const { callToolForText } = await connectByRoute(testEnv, undefined, { flags: ["--yolo"], env: { ACCOUNT: "b" } });
    expect([
      await callToolForText("mcp__same__pid"),
      await callToolForText("mcp__other__env", { name: "ACCOUNT" }),
    ]).toEqual([`${servers[0].pid}`, "b"]);
    await testEnv.runSuccessfully("serve --stop");
    expect(await callToolForText("mcp__same__env", { name: "ACCOUNT" })).toBe("b");
    const restarted = await testEnv.startServe();
    expect(await callToolForText("mcp__same__pid")).toBe(`${restarted.servers[0].pid}`);
  });

  test("a call that serve's stop interrupts has an unknown outcome, and is not resent", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    await testEnv.startServe();
    const { callToolForText } = await connectByRoute(testEnv, undefined, { flags: ["--yolo"] });
    const pendingResult = callToolForText("mcp__s__hang");
    await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
    await testEnv.runSuccessfully("serve --stop");
    expect(await pendingResult).toContain("may or may not have run");
    expect(getReceivedMessages(testEnv, "tools/call")).toHaveLength(1);
  });

  test("the gateway stops using serve as soon as serve begins to stop", async () => {
    const testEnv = new TestEnvironment({ same: { ...createStubEntry(), shared: true }, slow: createStubEntry() });
    const { servers } = await testEnv.startServe();
    await testEnv.runSuccessfully("call slow stubborn");
    const { callToolForText } = await connectByRoute(testEnv, undefined, { flags: ["--yolo"], env: { ACCOUNT: "b" } });
    expect(await callToolForText("mcp__same__pid")).toBe(`${servers[0].pid}`);
    const stopping = testEnv.runSuccessfully("serve --stop");
    await waitUntil(() => !isProcessAlive(servers[0].pid));
    expect(await callToolForText("mcp__same__env", { name: "ACCOUNT" })).toBe("b");
    await stopping;
  });
});

test("long integers and unknown content pass through both ways, also after stdin has closed", async () => {
  const longInteger = "1790123456789012345";
  const result = `{"content":[{"type":"hologram"}],"structuredContent":{"id":${longInteger}}}`;
  const stdin = [
    '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}',
    "junk",
    '{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"mcp__s__count","arguments":[1]}}',
    `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"mcp__s__typed","arguments":{"count":${longInteger}}}}`,
    JSON.stringify({
      jsonrpc: "2.0",
      id: 3,
      method: "tools/call",
      params: { name: "mcp__s__result", arguments: { json: result } },
    }),
  ].join("\n");
  const stdout = await new TestEnvironment({ s: createStubEntry() }).runSuccessfully("gateway --yolo", { stdin });
  expect(parseJsonLines(stdout).find(({ id }) => id === 2).result.content[0].text).toBe(`{"count":${longInteger}}`);
  expect(stdout).toContain(result);
  expect(stdout).toContain("-32700");
  expect(parseJsonLines(stdout).find(({ id }) => id === 4).error.code).toBe(-32602);
});

test("request ids above 2^53 keep their digits, also in a cancellation", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const gateway = testEnv.start("gateway --yolo");
  const sendLine = (fields) => gateway.child.stdin.write(`{"jsonrpc":"2.0",${fields}}\n`);
  // Both ids round to the same double.
  const [cancelledId, completedId] = ["9007199254740993", "9007199254740992"];
  const params = JSON.stringify({ name: "mcp__s__hold", arguments: { file: `${testEnv.cwd}/release` } });
  for (const id of [cancelledId, completedId]) sendLine(`"id":${id},"method":"tools/call","params":${params}`);
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 2);
  sendLine(`"method":"notifications/cancelled","params":{"requestId":${cancelledId}}`);
  await waitUntil(() => getReceivedMessages(testEnv, "notifications/cancelled").length === 1);
  testEnv.write("release", "");
  sendLine('"id":18446744073709551615,"method":"ping"');
  gateway.child.stdin.end();
  const { stdout } = await gateway.done;
  expect(stdout.match(/(?<="id":)\d+/g).sort()).toEqual(["18446744073709551615", completedId]);
});

test.each(["a command", "a shell script", "a URL"])(
  "a gateway that is its own server, as %s, is not listed",
  async (form) => {
    const testEnv = new TestEnvironment({ s: createStubEntry({ tools: ["only"] }) });
    // Its handshake waits for its own tool list until this timeout.
    const http = await startHttpGateway(testEnv, { listTimeout: "200ms" });
    const [command, ...args] = [...testEnv.program, "gateway", "--yolo"];
    const self = {
      "a command": { command, args },
      "a shell script": { command: "sh", args: [testEnv.write("start.sh", `exec ${command} ${args.join(" ")}`)] },
      "a URL": { url: http.url, headers: http.headers },
    }[form];
    const { listToolNames } = await connectGatewayClient(testEnv);
    const expectedNames = await listToolNames();
    testEnv.writeServers({ s: createStubEntry({ tools: ["only"] }), self });
    await testEnv.runSuccessfully("tools self");
    expect(await listToolNames()).toEqual(expectedNames);
    expect(await (await connectGatewayClient(testEnv)).listToolNames()).toEqual(expectedNames);
  },
);

test("a gateway over another configuration is listed like any server", async () => {
  const testEnv = new TestEnvironment();
  const otherConfig = testEnv.write("other.json", { mcpServers: { s: createStubEntry() } });
  const [command, ...args] = [...testEnv.program, "gateway", "--list-timeout", "30s", "--mcp-config", otherConfig];
  testEnv.writeServers({ other: { command, args } });
  expect(await (await connectGatewayClient(testEnv)).listToolNames()).toContain("mcp__other__mcp__s__echo");
});

test("a gateway with --direct that is its own server starts one copy of itself", async () => {
  const testEnv = new TestEnvironment();
  // The script refuses a fourth start, which bounds the recursion if this test fails.
  const script = `echo >> starts; [ $(wc -l < starts) -le 3 ] && exec ${testEnv.program.join(" ")} gateway --direct`;
  testEnv.writeServers({ self: { command: "sh", args: ["-c", script] } });
  const { listToolNames } = await connectGatewayClient(testEnv, undefined, { flags: ["--direct"] });
  expect([await listToolNames(), testEnv.read("starts")]).toEqual([["channels"], "\n"]);
});
