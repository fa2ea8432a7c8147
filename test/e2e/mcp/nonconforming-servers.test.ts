import { describe, expect, test } from "bun:test";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry, isToolCall, sendJsonRpcResponse } from "../../support/scripted.ts";
import { getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const openStream = (response) => response.writeHead(200, { "content-type": "text/event-stream" });
const getOfferedRevisions = (messages) => messages.map(({ params }) => params.protocolVersion);

async function setUpHttpServer(intercept, entry = {}) {
  const server = await startStubHttpServer({ intercept });
  return { server, testEnv: new TestEnvironment({ s: { url: server.url, ...entry } }) };
}

describe("the handshake", () => {
  test.each([
    ["rejects it with 401", (response) => response.writeHead(401).end()],
    ["fails on it", (response) => response.writeHead(500).end()],
    ["never responds", (response) => openStream(response).write(": open\n\n") || true],
  ])("server/discover is tried only once on a server that %s", async (_, reject) => {
    const { testEnv, server } = await setUpHttpServer(
      ({ message }, response) => message.method === "server/discover" && reject(response),
    );
    for (const count of ["1", "2"]) expect(await testEnv.runSuccessfully("call s count --direct")).toBe(count);
    expect(server.getRequests("server/discover")).toHaveLength(1);
  });

  test("the fallback to SSE is cached, and dropped when the server is upgraded", async () => {
    const { testEnv, server } = await setUpHttpServer();
    let isLegacy = true;
    server.intercept = ({ method, url }, response) => {
      if (url !== "/mcp" || !isLegacy) return false;
      return (method === "GET" ? response.writeHead(307, { location: "/sse" }) : response.writeHead(405)).end();
    };
    for (const count of ["1", "2"]) expect(await testEnv.runSuccessfully("call s count --direct")).toBe(count);
    expect(
      server.requests.filter(({ url, message }) => url === "/mcp" && message.method === "initialize"),
    ).toHaveLength(1);
    isLegacy = false;
    expect(await testEnv.runSuccessfully("call s count --direct")).toBe("3");
  });

  test("fewer capabilities are offered to a server that rejects the default ones, and that is cached", async () => {
    const rejectFormCapability = ({ id, method, params }, { send }) =>
      method === "initialize" &&
      params.capabilities.elicitation?.form &&
      !send({ id, error: { code: -32603, message: 'Unrecognized field "form"' } });
    const testEnv = new TestEnvironment({ s: createScriptedEntry(rejectFormCapability) });
    for (const _ of [1, 2]) expect(await testEnv.runSuccessfully("call s t --direct")).toBe("ran");
    expect(getOfferedRevisions(getReceivedMessages(testEnv, "initialize"))).toEqual([
      "2025-11-25",
      "2025-06-18",
      "2025-06-18",
    ]);
  });

  test("a server that exits on an unknown method is restarted once", async () => {
    const exitOnDiscover = ({ id, method, params }, { send }) => {
      if (method === "server/discover") process.exit(1);
      const isUnsupported = method === "initialize" && params.protocolVersion !== "2024-11-05";
      return isUnsupported && !send({ id, error: { code: -32602, message: "Unsupported protocol version" } });
    };
    const testEnv = new TestEnvironment({ s: createScriptedEntry(exitOnDiscover) });
    for (const _ of [1, 2]) expect(await testEnv.runSuccessfully("call s t --direct")).toBe("ran");
    expect(getReceivedMessages(testEnv, "(started)")).toHaveLength(3);
  });

  test("a server that rejects every revision is quoted", async () => {
    const rejectAll = ({ id }, { send }) => !send({ id, error: { code: -32000, message: "API_KEY is missing" } });
    expect(await new TestEnvironment({ s: createScriptedEntry(rejectAll) }).run("call s t")).toMatchObject({
      exitCode: 4,
      stderr: expect.stringContaining("rejected the handshake: API_KEY is missing"),
    });
  });

  test("a modern server that requires a login is exit 7, regardless of its response to initialize", async () => {
    const { testEnv } = await setUpHttpServer(({ message }, response) =>
      response.writeHead(message.method === "server/discover" ? 401 : 400).end(),
    );
    expect((await testEnv.run("call s count")).exitCode).toBe(7);
  });

  test("an unknown revision and a rejected notification are tolerated", async () => {
    const intercept = ({ message }, response) =>
      message.method === "notifications/initialized" && response.writeHead(400).end();
    const server = await startStubHttpServer({ protocol: "1.0", intercept });
    expect(await new TestEnvironment().runSuccessfully(`call ${server.url} count`)).toBe("1");
  });
});

describe("responses", () => {
  const callWithResponse = (text) => {
    const hook = ({ id, method }, { write }) =>
      method === "tools/call" && !write(`${process.env.TEXT.replace("ID", id)}\n`);
    return new TestEnvironment({ s: createScriptedEntry(hook, { env: { TEXT: text } }) }).run("call s t --timeout 20s");
  };

  test.each([
    ["an id as a string", '{"id":"ID","result":{"structuredContent":7}}'],
    ["the method repeated", '{"id":ID,"method":"tools/call","error":null,"result":{"structuredContent":7}}'],
    ["a malformed _meta", '{"id":ID,"result":{"structuredContent":7,"_meta":{"progressToken":{}}}}'],
    ["a result that is not an object", '{"id":ID,"result":7}'],
  ])("one with %s returns its data", async (_, text) => {
    expect(await callWithResponse(text)).toMatchObject({ exitCode: 0, stdout: "7\n" });
  });

  test.each([
    ['{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"too long"}}', "too long"],
    ['{"jsonrpc":"2.0","id":ID,"error":{"reason":"no seats"}}', "no seats"],
    ['{"jsonrpc": "2.0", "id": ID, "result": {"structuredContent": NaN}}', "not valid JSON"],
  ])("%s fails the call at once", async (text, reason) => {
    expect(await callWithResponse(text)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(reason) });
  });

  test("an error with no id is not attributed to a request if it could refer to a notification", async () => {
    const hook = ({ id }, { send }) =>
      id === undefined && send({ id: null, error: { code: -32601, message: "what?" } });
    expect(await new TestEnvironment({ s: createScriptedEntry(hook) }).runSuccessfully("call s t")).toBe("ran");
  });

  test("a timeout quotes the output that could not be read", async () => {
    const testEnv = new TestEnvironment({
      s: createScriptedEntry(({ method }, { write }) => method === "tools/call" && !write("Traceback: boom\n")),
    });
    await testEnv.runSuccessfully("tools s");
    expect(await testEnv.run("call s t --timeout 1s")).toMatchObject({
      exitCode: 5,
      stderr: expect.stringContaining("Traceback: boom"),
    });
  });

  test("Content-Length framing is read, in bytes", async () => {
    const respondWithFrames = (message, { write, getDefaultResult, text }) => {
      const result = message.method === "tools/call" ? text("né\n".repeat(50_000)) : getDefaultResult(message);
      const body = JSON.stringify({ jsonrpc: "2.0", id: message.id, result }, null, 2);
      if (result) write(`Content-Length: ${Buffer.byteLength(body)}\r\nContent-Type: application/json\r\n\r\n${body}`);
      return true;
    };
    expect((await new TestEnvironment({ s: createScriptedEntry(respondWithFrames) }).run("call s t")).stdout).toBe(
      "né\n".repeat(50_000),
    );
  });

  test("a stray Content-Length line consumes no response", async () => {
    const hook = ({ method }, { write }) => method === "tools/call" && write("Content-Length: 500\r\n\r\n");
    expect(await new TestEnvironment({ s: createScriptedEntry(hook) }).runSuccessfully("call s t")).toBe("ran");
  });

  const formatResponse = (id) => `{"jsonrpc":"2.0","id":${id},"result":{"structuredContent":7}}`;
  test.each([
    ["JSON labelled as events", (response, id) => openStream(response).end(formatResponse(id))],
    [
      "events labelled as text",
      (response, id) => response.writeHead(200).end(`event: message\ndata: ${formatResponse(id)}\n\n`),
    ],
    ["an event with no blank line", (response, id) => openStream(response).end(`data: ${formatResponse(id)}`)],
    [
      "an event with bare carriage returns",
      (response, id) => openStream(response).end(`data: ${formatResponse(id)}\r\r`),
    ],
    [
      "consecutive lines over 64 KiB that end in carriage returns, on a stream that stays open,",
      async (response, id) => {
        const padding = " ".repeat(70_000);
        openStream(response);
        for (const chunk of [
          `data: {"jsonrpc":"2.0","method":"a"}${padding}`,
          "\r\r",
          `data: ${formatResponse(id)}${padding}`,
          "\r\r",
        ])
          await new Promise((resolve) => response.write(chunk, resolve));
        return true;
      },
    ],
  ])("%s over HTTP returns its data", async (_, send) => {
    const { testEnv } = await setUpHttpServer(
      (request, response) => isToolCall(request) && send(response, request.message.id),
    );
    expect(await testEnv.runSuccessfully("call s count")).toBe("7");
  });

  test("one that follows a 202, on the server's own stream, returns its data", async () => {
    const { testEnv, server } = await setUpHttpServer(async (request, response) => {
      if (!isToolCall(request)) return false;
      response.writeHead(202).end();
      const [stream] = await waitUntil(() => server.streams.size > 0 && server.streams);
      return stream.write(`data: ${formatResponse(request.message.id)}\n\n`) || true;
    });
    expect(await testEnv.runSuccessfully("call s count")).toBe("7");
  });
});

test("cookies are sent back within one instance, merged with the entry's cookies", async () => {
  const intercept = ({ message }, response) =>
    message.method === "initialize" &&
    void response.setHeader("set-cookie", ["node=b; Path=/", "other=1; Path=/elsewhere"]);
  const { testEnv, server } = await setUpHttpServer(intercept, { headers: { Cookie: "node=a; theme=dark" } });
  for (const _ of [1, 2]) await testEnv.runSuccessfully("call s count --direct");
  const getSentCookies = (method) => server.getRequests(method).map(({ headers }) => headers.cookie);
  expect(getSentCookies("initialize")).toEqual(["node=a; theme=dark", "node=a; theme=dark"]);
  expect(getSentCookies("tools/call")).toEqual(["theme=dark; node=b", "theme=dark; node=b"]);
  expect(server.requests[0].headers["accept-encoding"]).toBe("identity");
});

test("an SSE endpoint at another origin is named, also when SSE was only the fallback", async () => {
  const { testEnv } = await setUpHttpServer(({ method }, response) =>
    method === "GET"
      ? openStream(response).write("event: endpoint\ndata: http://localhost:1/m\n\n") || true
      : response.writeHead(405).end(),
  );
  expect((await testEnv.run("call s count")).stderr).toContain("another address, http://localhost:1/m");
});

test("a list is fetched again when its ttlMs has expired, and not before", async () => {
  let list = { tools: [{ name: "old" }], ttlMs: 100 };
  const { testEnv, server } = await setUpHttpServer(
    ({ message: { method, id } }, response) =>
      method === "tools/list" && sendJsonRpcResponse(response, 200, { id, result: list }),
  );
  expect(await testEnv.runSuccessfully("tools s")).toContain("old");
  list = { tools: [{ name: "new" }], ttlMs: 3_600_000 };
  await waitUntil(async () => (await testEnv.runSuccessfully("tools s")).includes("new"));
  const { length } = server.getRequests("tools/list");
  await testEnv.runSuccessfully("tools s");
  expect(server.getRequests("tools/list")).toHaveLength(length);
});

test("serve sets the log level of a server that sends no logs by default", async () => {
  const logAfterSetLevel = ({ method, params }, { send }) =>
    method === "logging/setLevel" &&
    (send({ method: "notifications/message", params: { data: `at ${params.level}` } }) ?? {});
  const testEnv = new TestEnvironment({ s: createScriptedEntry(logAfterSetLevel) });
  await testEnv.startServe();
  await waitUntil(async () => (await testEnv.runSuccessfully("channels list")).includes("at info"));
});

test("a response that follows other output on the same line is read, and that output is logged", async () => {
  const hook = (_, server) => server.write("working... ");
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook) });
  expect(await testEnv.runSuccessfully("call s t")).toBe("ran");
  expect(await testEnv.runSuccessfully("logs s")).toEndWith("(stdout, not MCP) working...");
});

test("a log line that quotes our own response is not treated as the server's response", async () => {
  const hook = async ({ id, method }, server) => {
    if (method !== "tools/call") return;
    const response = new Promise((resolve) => process.stdin.once("data", resolve));
    server.send({ id, method: "ping" });
    server.write(`received ${await response}`);
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook) });
  expect(await testEnv.runSuccessfully("call s t")).toBe("ran");
});
