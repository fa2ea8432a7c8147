import { describe, expect, test } from "bun:test";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { isToolCall, sendJsonRpcResponse } from "../../support/scripted.ts";
import { allocatePort, createFixtureEntry, startHttpServer } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const ECHO_CALL = "call web echo message=hi";
const sendResult = (response, { id }, result) => sendJsonRpcResponse(response, 200, { id, result });
const openStream = (response) => response.writeHead(200, { "content-type": "text/event-stream" });

async function setUp(transport, options = {}, entry = {}) {
  const server = await startStubHttpServer({ json: transport === "json", ...options });
  const url = transport === "sse" ? server.sseUrl : server.url;
  return { server, url, testEnv: new TestEnvironment({ web: { url, ...entry } }) };
}

describe.each(["http", "json", "sse"])("over %s", (transport) => {
  test("19-digit integers keep their digits both ways", async () => {
    const { testEnv } = await setUp(transport);
    expect(await testEnv.runSuccessfully("call web typed count=1790123456789012345")).toBe(
      '{"count":1790123456789012345}',
    );
    const json = '{"content":[],"structuredContent":{"id":1790123456789012345,"price":1.10}}';
    expect(await testEnv.runSuccessfully(["call", "web", "result", `json=${json}`, "--json"])).toBe(json);
  });

  test("a 30 MB result arrives whole", async () => {
    const { testEnv } = await setUp(transport);
    expect((await testEnv.runSuccessfully("call web big bytes=30000000")).length).toBe(30_000_000);
  });

  test("Ctrl-C and a timeout cancel the call at the server", async () => {
    const { testEnv, server } = await setUp(transport);
    for (const [index, args] of ["call web hang", "call web hang --direct"].entries()) {
      const call = testEnv.start(args);
      await waitUntil(() => server.getRequests("tools/call")[index]);
      call.child.kill("SIGINT");
      expect((await call.done).exitCode).toBe(130);
      await waitUntil(() => server.getRequests("notifications/cancelled")[index]);
    }
    expect((await testEnv.run("call web hang --timeout 1s")).exitCode).toBe(5);
    await waitUntil(() => server.getRequests("notifications/cancelled").length === 3);
    const ids = server.getRequests("tools/call").map(({ message }) => message.id);
    expect(server.getRequests("notifications/cancelled").map(({ message }) => message.params.requestId)).toEqual(ids);
    expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  });

  test("a call is not sent again when its connection breaks, new or reused", async () => {
    const { testEnv, server } = await setUp(transport);
    for (const warmCallCount of [0, 3]) {
      for (let index = 0; index < warmCallCount; index++) await testEnv.runSuccessfully(ECHO_CALL);
      const initialCallCount = server.getRequests("tools/call").length;
      server.intercept = (request) => isToolCall(request) && request.socket.destroy();
      expect(await testEnv.run(ECHO_CALL)).toMatchObject({
        exitCode: 8,
        stderr: expect.stringMatching(/may or may not have run/),
      });
      expect(server.getRequests("tools/call")).toHaveLength(initialCallCount + 1);
      server.intercept = undefined;
    }
    expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  });

  test("a stopped server is exit 4, and is reconnected after its restart", async () => {
    const { testEnv, server } = await setUp(transport);
    await testEnv.runSuccessfully(ECHO_CALL);
    server.stop();
    expect(await testEnv.run(ECHO_CALL)).toMatchObject({
      exitCode: 4,
      stderr: expect.stringMatching(/connection refused/),
    });
    await startStubHttpServer({ port: server.port });
    expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  });
});

describe.each(["http", "sse"])("credentials over %s", (transport) => {
  test.each([
    [{ auth: { type: "bearer", token: "${KEY}" } }, { authorization: "Bearer open-sesame" }],
    [{ auth: { type: "header", token: "${KEY}" } }, { "x-api-key": "open-sesame" }],
    [{ auth: { type: "header", header: "X-Pass", token: "$KEY" } }, { "x-pass": "open-sesame" }],
    [{ auth: { type: "basic", username: "me", password: "${KEY}" } }, { authorization: "Basic bWU6b3Blbi1zZXNhbWU=" }],
    [{ bearerTokenEnvVar: "KEY" }, { authorization: "Bearer open-sesame" }],
    [{ headers: { "X-Key": "v1 ${KEY}" } }, { "x-key": "v1 open-sesame" }],
  ])("%j is sent with every request", async (entry, headers) => {
    const { testEnv, server } = await setUp(transport, {}, entry);
    expect(await testEnv.runSuccessfully(`${ECHO_CALL} --direct`, { env: { KEY: "open-sesame" } })).toBe("hi");
    for (const request of server.requests) expect(request.headers).toMatchObject(headers);
  });

  test("a header whose variable is unset or empty is omitted, and a 401 names it", async () => {
    const intercept = (_, response) => response.writeHead(401).end();
    const { testEnv, server } = await setUp(
      transport,
      { intercept },
      { transport, headers: { Authorization: "Bearer ${KEY}" } },
    );
    for (const env of [{}, { KEY: "" }])
      expect(await testEnv.run(`${ECHO_CALL} --direct`, { env })).toMatchObject({
        exitCode: 7,
        stderr: expect.stringMatching(/KEY is not set/),
      });
    expect(server.requests.map(({ headers }) => headers.authorization)).toEqual([undefined, undefined]);
  });

  test("secrets in an error body are redacted", async () => {
    const { testEnv, server, url } = await setUp(transport);
    testEnv.writeServers({ web: { url: `${url}?key=query-secret`, auth: { type: "bearer", token: "header-secret" } } });
    for (const [status, expectedExitCode] of [
      [403, 7],
      [429, 4],
      [502, 8],
    ]) {
      server.intercept = (request, response) =>
        isToolCall(request) && response.writeHead(status).end(`no ${request.headers.authorization} query-secret`);
      const { exitCode, stderr } = await testEnv.run(ECHO_CALL);
      expect(stderr).toContain(`HTTP ${status}: no *** ***`);
      expect(stderr).not.toContain("-secret");
      expect(exitCode).toBe(expectedExitCode);
    }
    expect(server.getRequests("tools/call")).toHaveLength(3);
  });

  test("an unconfigured URL takes --header", async () => {
    const { testEnv, server, url } = await setUp(transport);
    testEnv.writeServers({});
    const args = ["call", url, "echo", "message=hi", "--header", "X-Key: ${KEY}"];
    expect(await testEnv.runSuccessfully(args, { env: { KEY: "open-sesame" } })).toBe("hi");
    expect(server.getRequests("tools/call")[0].headers["x-key"]).toBe("open-sesame");
  });

  test("a URL equal to an entry's is that entry", async () => {
    const { testEnv, server, url } = await setUp(
      transport,
      {},
      { headers: { "X-Key": "own" }, disabledTools: ["count"] },
    );
    await testEnv.runSuccessfully(`call ${url} echo message=hi`);
    expect(server.getRequests("tools/call")[0].headers["x-key"]).toBe("own");
    expect((await testEnv.run(`call ${url} count`)).exitCode).toBe(6);
    expect((await testEnv.run(`call ${url} count --header X-More:1`)).exitCode).toBe(6);
  });
});

test("the URL is used exactly, Accept has its order, and the session ends with DELETE", async () => {
  const { testEnv, server, url } = await setUp("http", { path: "/mcp/" });
  testEnv.writeServers({ web: { url: `${url}?a=b%20c` }, bare: { url: url.slice(0, -1) } });
  await testEnv.runSuccessfully(`${ECHO_CALL} --direct`);
  expect(new Set(server.requests.map((request) => request.url))).toEqual(new Set(["/mcp/?a=b%20c"]));
  expect(server.getRequests("tools/call")[0].headers).toMatchObject({
    accept: "text/event-stream, application/json",
    "mcp-protocol-version": "2025-11-25",
  });
  expect([server.requests.at(-1).method, server.sessions.size]).toEqual(["DELETE", 0]);
  await testEnv.runSuccessfully(ECHO_CALL);
  await testEnv.runSuccessfully("stop");
  await waitUntil(() => server.sessions.size === 0);
  expect(await testEnv.run("call bare count")).toMatchObject({
    exitCode: 4,
    stderr: expect.stringMatching(/HTTP 404.*trailing slash/s),
  });
});

test("a redirect is followed only within the origin, and with its body", async () => {
  const other = await startStubHttpServer();
  const { testEnv, server } = await setUp("http");
  testEnv.writeServers({ web: { url: `${server.origin}/old`, headers: { "X-Key": "open-sesame" } } });
  for (const [status, location, exitCode] of [
    [307, "/mcp", 0],
    [308, "/mcp", 0],
    [302, "/mcp", 4],
    [307, "/old", 4],
    [307, other.url, 4],
    [307, "http://", 4],
  ]) {
    server.intercept = ({ url }, response) => url === "/old" && response.writeHead(status, { location }).end();
    const result = await testEnv.run(`${ECHO_CALL} --direct`);
    expect(result).toMatchObject(
      exitCode ? { exitCode, stderr: expect.stringMatching(/another address/) } : { exitCode, stdout: "hi\n" },
    );
  }
  expect(other.requests).toEqual([]);
});

test("an SSE endpoint at another origin receives no request", async () => {
  const other = await startStubHttpServer();
  const intercept = (_, response) =>
    openStream(response).write(`event: endpoint\ndata: ${other.origin}/messages\n\n`) || true;
  const { testEnv } = await setUp("sse", { intercept }, { transport: "sse" });
  expect(await testEnv.run(ECHO_CALL)).toMatchObject({ exitCode: 4, stderr: expect.stringMatching(/another address/) });
  expect(other.requests).toEqual([]);
});

test("SSE is the fallback, but a declared transport is never changed", async () => {
  const server = await startStubHttpServer();
  const testEnv = new TestEnvironment({
    open: { url: server.sseUrl },
    http: { url: server.sseUrl, transport: "http" },
    sse: { url: server.url, transport: "sse" },
  });
  expect(await testEnv.getServerStatus("open")).toMatchObject({ state: "connected", transport: "sse" });
  expect(await testEnv.run("call http count")).toMatchObject({
    exitCode: 4,
    stderr: expect.stringMatching(/set "transport": "sse"/),
  });
  expect(await testEnv.run("call sse count")).toMatchObject({
    exitCode: 4,
    stderr: expect.stringMatching(/set "transport": "http"/),
  });
  expect(server.getRequests("tools/call")).toEqual([]);
});

test.each([404, 400])("a session that expires with %d is renewed, and the call runs once", async (expiredStatus) => {
  const { testEnv, server } = await setUp("http", { expiredStatus, noStream: true });
  expect(await testEnv.runSuccessfully("call web count")).toBe("1");
  server.sessions.clear();
  expect(await testEnv.runSuccessfully("call web count")).toBe("2");
  expect(server.getRequests("initialize")).toHaveLength(2);
});

test("a 400 for the call itself is not treated as an expired session", async () => {
  const intercept = (request, response) => isToolCall(request) && response.writeHead(400).end("bad call");
  const { testEnv, server } = await setUp("http", { intercept });
  expect((await testEnv.run(ECHO_CALL)).stderr).toContain("HTTP 400: bad call");
  expect(server.getRequests("tools/call")).toHaveLength(1);
});

test.each([
  ["a stream that ends early", (response) => openStream(response).end(": nothing\n\n")],
  ["a stream that breaks", (response, socket) => openStream(response).write("data: {", () => socket.destroy())],
  ["a body that breaks", (response, socket) => response.writeHead(200).write("{", () => socket.destroy())],
  ["a web page", (response) => response.writeHead(200, { "content-type": "text/html" }).end("<p>hello")],
  ["a 303", (response) => response.writeHead(303, { location: "/done" }).end()],
])("%s instead of the response is exit 8", async (_, respond) => {
  const intercept = (request, response) => {
    if (isToolCall(request)) respond(response, request.socket);
    return isToolCall(request);
  };
  const { testEnv, server } = await setUp("http", { intercept });
  expect(await testEnv.run(ECHO_CALL)).toMatchObject({
    exitCode: 8,
    stderr: expect.stringMatching(/may or may not have run/),
  });
  expect(server.getRequests("tools/call")).toHaveLength(1);
});

test("a stream with event ids is resumed, and closed after its response", async () => {
  const { testEnv, server } = await setUp("http");
  let isClosed = false;
  server.intercept = (request, response) => {
    if (isToolCall(request)) return openStream(response).end("id: e1\nretry: 10\ndata:\n\n");
    if (request.headers["last-event-id"] !== "e1") return false;
    const { id } = server.getRequests("tools/call")[0].message;
    request.socket.on("close", () => (isClosed = true));
    openStream(response).write(`data: {"jsonrpc":"2.0","id":${id},"result":{"structuredContent":7}}\n\n`);
    return true;
  };
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("7");
  expect(server.getRequests("tools/call")).toHaveLength(1);
  await waitUntil(() => isClosed);
});

test("a legacy server that closes the connection on server/discover is still reached", async () => {
  const intercept = ({ message, socket }) => message.method === "server/discover" && socket.destroy();
  expect(await (await setUp("http", { intercept })).testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("a refused connection is exit 4, with no query in the message", async () => {
  const { exitCode, stderr } = await new TestEnvironment().run(
    `call http://127.0.0.1:${allocatePort()}/mcp?key=query-secret count --direct`,
  );
  expect(stderr).toContain("connection refused");
  expect(stderr).not.toContain("query-secret");
  expect(exitCode).toBe(4);
});

test.each([
  ["is a cursor", { first: [["a"], ""], "": [["b"]] }],
  ["starts the list again", { first: [["a"], "2"], 2: [["b"], ""], "": [["a"], "2"] }],
])("an empty cursor that %s loses no tool", async (_, pages) => {
  const intercept = ({ message }, response) => {
    if (message.method !== "tools/list") return false;
    const [names, nextCursor] = pages[message.params?.cursor ?? "first"];
    return sendResult(response, message, { tools: names.map((name) => ({ name })), nextCursor });
  };
  const { testEnv } = await setUp("http", { intercept });
  expect((await testEnv.runJson("tools web")).map(({ name }) => name)).toEqual(["a", "b"]);
});

test("a result with a null _meta is printed unchanged", async () => {
  const json = '{"content":[],"_meta":null}';
  const { testEnv } = await setUp("http");
  expect(await testEnv.runSuccessfully(["call", "web", "result", `json=${json}`, "--json", "--timeout", "10"])).toBe(
    json,
  );
});

test("a modern result with no resultType is complete", async () => {
  const results = {
    "server/discover": {
      resultType: "complete",
      ttlMs: 0,
      cacheScope: "private",
      supportedVersions: ["2026-07-28"],
      capabilities: { tools: {} },
    },
    "tools/list": { tools: [{ name: "old" }] },
    "tools/call": { content: [{ type: "hologram" }] },
  };
  const { testEnv } = await setUp("http", {
    intercept: ({ message }, response) => sendResult(response, message, results[message.method]),
  });
  expect(await testEnv.runJson("call web old")).toEqual(results["tools/call"]);
});

test("a modern call is cancelled by closing its stream", async () => {
  const testEnv = new TestEnvironment({
    web: { url: (await startHttpServer(createFixtureEntry("modern"), "/mcp")).url },
  });
  expect(await testEnv.runSuccessfully("call web region region=eu")).toBe("eu");
  expect((await testEnv.run("call web hang --timeout 1s")).exitCode).toBe(5);
  await waitUntil(async () => (await testEnv.runSuccessfully("call web cancelled")) === "1");
});

test("a server whose tools change while they are first listed shows as connected", async () => {
  const change = '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}';
  const intercept = ({ message: { method, id } }, response) =>
    method === "tools/list" &&
    openStream(response).end(`data: ${change}\n\ndata: {"jsonrpc":"2.0","id":${id},"result":{"tools":[]}}\n\n`);
  expect((await (await setUp("http", { intercept })).testEnv.getServerStatus("web")).state).toBe("connected");
});
