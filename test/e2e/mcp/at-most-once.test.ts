import { describe, expect, test } from "bun:test";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry, isToolCall, sendJsonRpcResponse } from "../../support/scripted.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

async function setUp(transport, respond) {
  const intercept = (request, response) => isToolCall(request) && respond(response, request.message.id);
  const server = await startStubHttpServer({ intercept, noStream: true });
  const url = transport === "sse" ? server.sseUrl : server.url;
  return { server, testEnv: new TestEnvironment({ s: { url, autoApprove: ["count"] } }) };
}

describe.each(["http", "sse"])("over %s", (transport) => {
  test.each([307, 400, 401, 403, 404, 408, 429, 500])(
    "an error with the call's id and HTTP %d is its response",
    async (status) => {
      const error = { code: -32002, message: "charged, but no receipt" };
      const { testEnv, server } = await setUp(transport, (response, id) =>
        sendJsonRpcResponse(response, status, { id, error }, { location: "/mcp" }),
      );
      expect(await testEnv.run("call s count")).toMatchObject({
        exitCode: 1,
        stderr: expect.stringContaining(error.message),
      });
      expect(server.getRequests("tools/call")).toHaveLength(1);
    },
  );

  test("a result under an error status is printed, also as an event", async () => {
    const { testEnv } = await setUp(transport, (response, id) =>
      response.writeHead(500).end(`data: {"jsonrpc":"2.0","id":${id},"result":{"structuredContent":7}}\n\n`),
    );
    expect(await testEnv.runSuccessfully("call s count")).toBe("7");
  });

  test("a 404 with no JSON-RPC body in a valid session does not cause a resend", async () => {
    const { testEnv, server } = await setUp(transport, (response) => response.writeHead(404).end("no such row"));
    expect(await testEnv.run("call s count")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("no such row"),
    });
    expect(server.getRequests("tools/call")).toHaveLength(1);
  });

  test.each([
    [202, { accepted: true, sessionId: "1" }],
    [429, { message: "too many requests in this session" }],
    [400, { id: "session-check", error: { code: -32602, message: "params is required" } }],
  ])("a session check that gets HTTP %d with %j does not cause a resend", async (status, body) => {
    const { testEnv, server } = await setUp(transport);
    server.intercept = (request, response) => {
      if (request.message?.id === "session-check") return sendJsonRpcResponse(response, status, body);
      return isToolCall(request) && response.writeHead(404).end("no such row");
    };
    expect((await testEnv.run("call s count")).exitCode).toBe(1);
    expect(server.getRequests("tools/call")).toHaveLength(1);
  });

  test.each([307, 429])("a truncated body under HTTP %d leaves the outcome unknown", async (status) => {
    const { testEnv, server } = await setUp(transport, (response) => {
      response.writeHead(status, { location: "/mcp", "content-length": 100 });
      response.write('{"jsonrpc":"2.0",', () => response.socket.end());
      return true;
    });
    expect((await testEnv.run("call s count --retry 1")).exitCode).toBe(8);
    expect(server.getRequests("tools/call")).toHaveLength(1);
  });

  test("a 408 is an unknown outcome, and no route resends the call", async () => {
    const { testEnv, server } = await setUp(transport, (response) => response.writeHead(408).end());
    const expectCallCount = (count) => expect(server.getRequests("tools/call")).toHaveLength(count);
    for (const command of ["call s count --retry 3", "call s count --direct"])
      expect(await testEnv.run(command)).toMatchObject({ exitCode: 8, stderr: expect.stringContaining("HTTP 408") });
    expectCallCount(2);

    const batch = await testEnv.run("call s count --batch", { stdin: "{}\n" });
    expect(batch).toMatchObject({ exitCode: 8, stderr: expect.stringContaining("1 unknown") });
    expectCallCount(3);

    const gateway = await connectGatewayClient(testEnv);
    expect(await gateway.callToolForText("mcp__s__count")).toContain("may or may not have run");
    expectCallCount(4);

    const action = { call: { server: "s", tool: "count" } };
    testEnv.writeRules([{ name: "deploy", channel: "releases", mode: "auto", action }]);
    await testEnv.startServe();
    await testEnv.runSuccessfully("channels send releases v2");
    await waitUntil(async () => (await testEnv.runJson("triggers history"))[0]?.state === "failed");
    expectCallCount(5);
  });

  test("a 408 before any call was sent is exit 4", async () => {
    const { testEnv, server } = await setUp(transport);
    for (const method of ["initialize", "tools/list"]) {
      server.intercept = ({ message }, response) => message.method === method && response.writeHead(408).end();
      expect((await testEnv.run("call s count --direct")).exitCode).toBe(4);
    }
    expect(server.getRequests("tools/call")).toEqual([]);
  });

  test.each([302, 310])("a %d for a call leaves its outcome unknown", async (status) => {
    const { testEnv, server } = await setUp(transport, (response) =>
      response.writeHead(status, { location: "/done" }).end(),
    );
    expect((await testEnv.run("call s count")).exitCode).toBe(8);
    expect(server.getRequests("tools/call")).toHaveLength(1);
  });
});

describe("an expired session", () => {
  async function setUpExpiredSession(reject) {
    const server = await startStubHttpServer({ noStream: true });
    const testEnv = new TestEnvironment({ s: { url: server.url } });
    expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    const [expiredSessionId] = server.sessions;
    server.intercept = ({ headers, message }, response) =>
      headers["mcp-session-id"] === expiredSessionId && reject(response, message.id);
    return testEnv;
  }
  const error = { code: -32600, message: "Session not found" };

  test.each([401, 403, 410])("that is rejected with %d is renewed, and the call runs once", async (status) => {
    const testEnv = await setUpExpiredSession((response) => sendJsonRpcResponse(response, status, { id: null, error }));
    expect(await testEnv.runSuccessfully("call s count")).toBe("2");
  });

  test.each([200, 404, 500])("that answers the call with %d is renewed for the next call", async (status) => {
    const testEnv = await setUpExpiredSession((response, id) => sendJsonRpcResponse(response, status, { id, error }));
    expect(await testEnv.run("call s count")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining(error.message),
    });
    expect(await testEnv.runSuccessfully("call s count")).toBe("2");
  });
});

test.each([
  ["requires a new header", 0, 2],
  ["is unchanged", 1, 1],
  ["cannot be fetched", 1, 1],
])("after a header mismatch, if the tool list %s, the exit code is %d", async (listState, exitCode, callCount) => {
  const intercept = ({ message: { id, method }, headers }, response) => {
    const respond = (result) => sendJsonRpcResponse(response, 200, { id, result });
    if (method === "server/discover")
      return respond({ supportedVersions: ["2026-07-28"], capabilities: { tools: {} } });
    if (method === "tools/call" && headers["mcp-param-region"]) return respond({ content: [] });
    if (method === "tools/call")
      return sendJsonRpcResponse(response, 400, { id, error: { code: -32020, message: "" } });
    const isRefetch = server.getRequests("tools/call").length > 0 && server.getRequests("tools/list").length === 2;
    if (isRefetch && listState === "cannot be fetched") return response.writeHead(503).end();
    const hasHeader = isRefetch && listState === "requires a new header";
    const region = { type: "string", ...(hasHeader && { "x-mcp-header": "Region" }) };
    return respond({ tools: [{ name: "t", inputSchema: { type: "object", properties: { region } } }] });
  };
  const server = await startStubHttpServer({ intercept });
  const testEnv = new TestEnvironment({ s: { url: server.url } });
  await testEnv.runSuccessfully("tools s");
  expect((await testEnv.run("call s t region=eu --retry 1")).exitCode).toBe(exitCode);
  expect(server.getRequests("tools/call")).toHaveLength(callCount);
});

test("a server that requires a login only for calls is exit 7", async () => {
  const { testEnv } = await setUp("http", (response) => response.writeHead(401).end());
  expect((await testEnv.run("call s count")).exitCode).toBe(7);
});

test.each([
  ["2026-07-28", {}],
  ["2025-11-25", { requestState: "next" }],
])("a server of %s that requires input with no way to continue is not called again", async (protocol, extraFields) => {
  const hook = ({ method, params }) =>
    ({
      "server/discover": { supportedVersions: ["2026-07-28"], capabilities: { tools: {} } },
      "tools/call": { resultType: "input_required", ...params?.arguments },
    })[method];
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook, { protocol }) });
  const { exitCode, stderr } = await testEnv.run(["call", "s", "t", "--args", JSON.stringify(extraFields)]);
  expect([exitCode, stderr]).toEqual([1, expect.stringContaining("no way to continue")]);
  expect(testEnv.read("../journal.jsonl").match(/tools\/call/g)).toHaveLength(1);
});
