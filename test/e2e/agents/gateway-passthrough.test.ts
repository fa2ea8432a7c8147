import { describe, expect, test } from "bun:test";
import { emitMessage, waitForFinishedFirings } from "../../support/channels.ts";
import { CLIENT_KINDS, connectGatewayClient } from "../../support/gateway-clients.ts";
import { startScriptedModel } from "../../support/mocks/model.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const SERVER_ENTRY = { ...createFixtureEntry("all-capabilities"), trust: true };
const RESOURCE_UPDATED = "notifications/resources/updated";
const readAuditLog = (testEnv) => parseJsonLines(testEnv.read(`${testEnv.home}/mcp/audit.jsonl`));

describe.each(["stdio", "HTTP"].flatMap((route) => CLIENT_KINDS.map((kind) => [route, kind])))(
  "on %s, for %s",
  (route, kind) => {
    const isModern = kind === "2.x modern";
    const connectClient = (testEnv) => connectGatewayClient(testEnv, kind, { route });

    test("_meta, error data, completions, prompt changes and a tool's UI resource pass through", async () => {
      const { client, callTool, notified } = await connectClient(new TestEnvironment({ s: SERVER_ENTRY }));
      const _meta = { traceparent: "00-ab-cd-01" };
      const receivedMeta = JSON.parse(
        (await client.callTool({ name: "mcp__s__meta", arguments: {}, _meta })).content[0].text,
      );
      expect(receivedMeta).toEqual({ ..._meta, progressToken: expect.any(String) });
      expect((await client.readResource({ uri: "ui://mirror/page", _meta })).contents[0].text).toContain("traceparent");
      const error = { code: -32099, message: "over quota", data: { retryAfter: 5 } };
      await expect(callTool("mcp__s__error", { error })).rejects.toMatchObject({ code: error.code, data: error.data });

      const getCompletions = async (ref) =>
        (await client.complete({ ref, argument: { name: "a", value: "b" } })).completion.values;
      expect(await getCompletions({ type: "ref/prompt", name: "mcp__s__first" })).toEqual(["first", "b"]);
      expect(await getCompletions({ type: "ref/resource", uri: "x://rows/{id}" })).toEqual(["x://rows/{id}", "b"]);
      await client.listPrompts();
      await callTool("mcp__s__add_prompt");
      await waitUntil(() => notified.includes("notifications/prompts/list_changed"));
    });

    test("a result is valid for the client's revision", async () => {
      const { callTool } = await connectClient(new TestEnvironment({ s: SERVER_ENTRY }));
      const forwardResult = (result) => callTool("mcp__s__result", { result });
      expect(await forwardResult({ structuredContent: [1] })).toMatchObject({
        content: [{ type: "text", text: "[1]" }],
        structuredContent: isModern ? [1] : { result: [1] },
      });
      const nulls = { content: [{ type: "text", text: "a", annotations: null }], isError: null, _meta: null };
      expect((await forwardResult(nulls)).content).toEqual([{ type: "text", text: "a" }]);
    });

    test("resource updates come from servers of legacy and modern revisions, also after a restart", async () => {
      const testEnv = new TestEnvironment({ s: SERVER_ENTRY, new: { ...createFixtureEntry("modern"), trust: true } });
      const { client, callTool, notified } = await connectClient(testEnv);
      const uris = ["x://a", "chatcli://new/x://c"];
      const listening = isModern && (await client.listen({ resourceSubscriptions: uris }));
      for (const uri of isModern ? [] : uris) await client.subscribeResource({ uri });
      const countUpdates = () => notified.filter((method) => method === RESOURCE_UPDATED).length;
      await callTool("mcp__s__touch", { uri: "x://b" });
      await callTool("mcp__s__touch", { uri: "x://a" });
      await callTool("mcp__new__touch", { uri: "x://c" });
      await waitUntil(() => countUpdates() === 2);
      process.kill((await testEnv.getServerStatus("s")).pid, "SIGKILL");
      await waitUntil(() => getReceivedMessages(testEnv, "resources/subscribe").length === 2);
      await callTool("mcp__s__touch", { uri: "x://a" });
      await waitUntil(() => countUpdates() === 3);
      await (isModern ? listening.close() : client.unsubscribeResource({ uri: "x://a" }));
      await waitUntil(() => getReceivedMessages(testEnv, "resources/unsubscribe").length === 1);
    });
  },
);

test("an agent's subscription neither ends serve's own nor adds to what it records", async () => {
  const testEnv = new TestEnvironment({ s: { ...SERVER_ENTRY, subscribe: ["x://a"] } });
  await testEnv.startServe();
  const { client, callTool, notified } = await connectGatewayClient(testEnv);
  for (const uri of ["x://a", "x://b"]) await client.subscribeResource({ uri });
  for (const uri of ["x://b", "x://a"]) await callTool("mcp__s__touch", { uri });
  await waitUntil(() => notified.filter((method) => method === RESOURCE_UPDATED).length === 2);
  for (const uri of ["x://a", "x://b"]) await client.unsubscribeResource({ uri });
  const unsubscription = await waitUntil(() => getReceivedMessages(testEnv, "resources/unsubscribe")[0]);
  expect(unsubscription.params.uri).toBe("x://b");
  const stored = await waitUntil(async () => (await testEnv.runJson("channels list")).at(-1));
  expect([stored.seq, JSON.stringify(stored).includes("x://a")]).toEqual([1, true]);
});

test("a model whose agent cancels the elicitation is told the rule that would allow the call", async () => {
  const responses = [{ action: "cancel" }, { action: "decline" }];
  const { callToolForText } = await connectGatewayClient(new TestEnvironment({ s: createStubEntry() }), undefined, {
    elicit: () => responses.shift(),
  });
  expect(await callToolForText("mcp__s__count")).toContain('pattern = "mcp__s__count"');
  expect(await callToolForText("mcp__s__count")).not.toContain("pattern");
});

test("--search stays small, finds a tool, and the audit log has the real name", async () => {
  const servers = Array.from({ length: 6 }, (_, n) => [`s${n}`, createStubEntry({ tools: 500 })]);
  const testEnv = new TestEnvironment({
    ...Object.fromEntries(servers),
    ops: { ...SERVER_ENTRY, description: "Looks at itself" },
  });
  await testEnv.runSuccessfully("tools");
  const { listTools, callToolForText } = await connectGatewayClient(testEnv, "1.x", { flags: ["--search"] });
  const listed = await listTools();
  expect(listed.map(({ name }) => name)).toEqual(["search_tools", "call_tool"]);
  expect(JSON.stringify(listed).length).toBeLessThan(4000);
  expect(listed[0].description).toContain("\nops: Looks at itself");
  const [best] = parseJsonLines(await callToolForText("search_tools", { query: "adding prompts" }));
  expect(best).toMatchObject({ name: "mcp__ops__add_prompt", inputSchema: { type: "object" } });
  expect(await callToolForText("search_tools", {})).toContain("query");
  expect(await callToolForText("call_tool", { name: "mcp__ops__meta", arguments: "{}" })).toContain("progressToken");
  expect(await callToolForText("call_tool", { name: "mcp__ops__meta", arguments: 7 })).toContain("as an object");
  expect((await testEnv.runJson("audit")).map(({ tool }) => tool)).toEqual(["mcp__ops__meta", "call_tool"]);
});

test("ask searches when there are more tools than an endpoint allows", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry({ tools: 200 }) });
  const model = startScriptedModel(({ messages }) => {
    const [found, result] = messages.filter(({ role }) => role === "tool").map(({ content }) => content);
    if (!found) return { calls: [["search_tools", { query: "count" }]] };
    return result ? { text: result } : { calls: [["call_tool", { name: parseJsonLines(found)[0].name }]] };
  });
  testEnv.writeSettings(model.settings);
  expect(await testEnv.runSuccessfully("ask --yolo go")).toBe("1");
  expect(model.requests[0].tools).toHaveLength(2);
});

test("the channels tool waits for a message, under the same rules and audit as any tool", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  await testEnv.startServe();
  await emitMessage(testEnv, "ci", "earlier");
  const { callToolForText } = await connectGatewayClient(testEnv);
  expect(await callToolForText("channels", { action: "wait", timeout: 0 })).toContain('"since": 1');
  const waiting = callToolForText("channels", { action: "wait", channel: "ci", since: 1 });
  await emitMessage(testEnv, "chat", "other");
  await emitMessage(testEnv, "ci", "build passed");
  expect((await waiting).match(/earlier|other|build passed/g)).toEqual(["build passed"]);
  testEnv.writeSettings('[[permission.rules]]\ndecision = "ask"\npattern = "channels"');
  expect(await callToolForText("channels")).toContain("no user can be prompted");
  expect(readAuditLog(testEnv).at(-1)).toMatchObject({ tool: "mcp__chatcli__channels", decision: "refused" });
});

test.each([
  ["PATH, to a call", 'PATH="$PATH"', "call"],
  ["PATH, to a gateway", 'PATH="$PATH"', "gateway"],
  ["its parent, to a gateway", "", "gateway"],
])("a run's scope passes by %s when the agent strips the environment", async (_, keptVariables, command) => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), trust: true } });
  const stripped = `env -i HOME="$HOME" DENO_DIR="$DENO_DIR" ${keptVariables} ${testEnv.program.join(" ")}`;
  const formatRequest = (tool) =>
    JSON.stringify({ id: tool, method: "tools/call", params: { name: `mcp__s__${tool}` } });
  const formatCallCommand = (tool) =>
    command === "call" ? `${stripped} call s ${tool}` : `echo '${formatRequest(tool)}' | ${stripped} gateway --yolo`;
  const script = `${formatCallCommand("delete_item")}; ${formatCallCommand("count")}`;
  testEnv.writeRules([
    { name: "r", mode: "auto", prompt: "go", tools: ["count"], command: ["sh", "-c", script], pass_env: ["DENO_DIR"] },
  ]);
  await testEnv.startServe();
  await emitMessage(testEnv, "ci", "alert");
  expect((await waitForFinishedFirings(testEnv))[0].calls).toEqual([
    { tool: "mcp__s__delete_item", outcome: "refused" },
    { tool: "mcp__s__count", outcome: "ok" },
  ]);
});

test("a prompt is valid for the client's revision", async () => {
  const hook = ({ method }) =>
    ({
      initialize: { protocolVersion: "2025-11-25", capabilities: { prompts: {} }, serverInfo: { name: "s" } },
      "prompts/list": { prompts: [{ name: "p" }] },
      "prompts/get": { description: null, messages: [{ role: "user", content: { type: "resource_link", uri: "x:" } }] },
    })[method];
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook) });
  await testEnv.runSuccessfully("gateway setup claude");
  const stdin = [
    { id: 1, method: "initialize", params: { protocolVersion: "2024-11-05" } },
    { id: 2, method: "prompts/get", params: { name: "mcp__s__p" } },
  ].map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const { result } = parseJsonLines(await testEnv.runSuccessfully("gateway", { stdin: stdin.join("") })).find(
    ({ id }) => id === 2,
  );
  expect(result).toEqual({ messages: [{ role: "user", content: { type: "text", text: expect.any(String) } }] });
});

test("a link can be read however many came before it, and a malformed URI names no resource", async () => {
  const testEnv = new TestEnvironment({ s: SERVER_ENTRY });
  const { callTool, client } = await connectGatewayClient(testEnv);
  const content = Array.from({ length: 10_001 }, (_, n) => ({ type: "resource_link", uri: `y://${n}`, name: "y" }));
  await callTool("mcp__s__result", { result: { content } });
  expect((await client.readResource({ uri: "y://10000", _meta: { a: 1 } })).contents[0].uri).toBe("y://10000");
  await expect(client.readResource({ uri: "chatcli://%/x" })).rejects.toThrow("no server has");
});
