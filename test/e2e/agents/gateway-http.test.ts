import { expect, test } from "bun:test";
import { once } from "node:events";
import { statSync } from "node:fs";
import { request } from "node:http";
import { CLIENT_KINDS, connectGatewayClient, startHttpGateway } from "../../support/gateway-clients.ts";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const INITIALIZE = {
  jsonrpc: "2.0",
  id: 1,
  method: "initialize",
  params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "t", version: "1" } },
};

/** With node:http, which lets a test choose the Host header, and leave a body unfinished. */
function sendRequest({ url, headers }, body, extraHeaders = {}, { method = "POST", unfinished = false } = {}) {
  const allHeaders = Object.entries({ "content-type": "application/json", ...headers, ...extraHeaders });
  return new Promise((resolve, reject) => {
    const clientRequest = request(url, {
      method,
      headers: Object.fromEntries(allHeaders.filter(([, value]) => value)),
      agent: false,
    });
    clientRequest.on("error", reject).on("response", async (response) => {
      const text = (await Array.fromAsync(response.setEncoding("utf8"))).join("");
      resolve({ status: response.statusCode, text, session: response.headers["mcp-session-id"] });
      clientRequest.destroy();
    });
    clientRequest[unfinished ? "write" : "end"](typeof body === "string" ? body : JSON.stringify(body));
  });
}

test("a missing token, a foreign Origin or Host, and an oversized body are refused", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const http = await startHttpGateway(testEnv, { flags: ["--allow-host", "mcp.example"] });
  const getStatus = async (...rest) => (await sendRequest(http, ...rest)).status;
  expect(http.url).toStartWith("http://127.0.0.1:");
  expect(await getStatus(INITIALIZE, { authorization: undefined })).toBe(401);
  expect(await getStatus(INITIALIZE, { authorization: `${http.headers.authorization}x` })).toBe(401);
  for (const origin of ["https://other.example", "null", "http://localhost.other.example"])
    expect(await getStatus(INITIALIZE, { origin })).toBe(403);
  expect(await getStatus(INITIALIZE, { host: "other.example" })).toBe(403);
  expect(await getStatus(INITIALIZE, { "content-type": "text/plain" })).toBe(415);
  expect(await getStatus("{", { "content-length": "99999999" }, { unfinished: true })).toBe(413);
  expect(await getStatus(" ".repeat(16 * 2 ** 20 + 1), { "transfer-encoding": "chunked" }, { unfinished: true })).toBe(
    413,
  );
  expect(await getStatus("{")).toBe(400);
  expect(getReceivedMessages(testEnv)).toEqual([]);
  expect(await getStatus(INITIALIZE, { origin: "http://localhost:3000", host: "mcp.example:443" })).toBe(200);
});

test("the token file is readable only by its owner, and CHATCLI_GATEWAY_TOKEN replaces it", async () => {
  const testEnv = new TestEnvironment();
  const [first, second] = await Promise.all([startHttpGateway(testEnv), startHttpGateway(testEnv)]);
  expect(statSync(`${testEnv.home}/gateway-token`).mode & 0o777).toBe(0o600);
  expect((await sendRequest({ ...first, headers: second.headers }, INITIALIZE)).status).toBe(200);
  const envTokenGateway = await startHttpGateway(testEnv, { env: { CHATCLI_GATEWAY_TOKEN: "made-up" } });
  expect([
    (await sendRequest(envTokenGateway, INITIALIZE)).status,
    (await sendRequest(envTokenGateway, INITIALIZE, first.headers)).status,
  ]).toEqual([200, 401]);
  expect(await testEnv.run(`gateway --listen ${new URL(envTokenGateway.url).port}`)).toMatchObject({ exitCode: 4 });
  expect(await testEnv.run("gateway --listen soon")).toMatchObject({ exitCode: 2 });
});

test("a session keeps long integers, and is unknown after DELETE", async () => {
  const http = await startHttpGateway(new TestEnvironment({ s: createStubEntry() }), { flags: ["--yolo"] });
  const session = { "mcp-session-id": (await sendRequest(http, INITIALIZE)).session };
  const call =
    '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"mcp__s__typed","arguments":{"count":1790123456789012345}}}';
  expect((await sendRequest(http, call, session)).text).toContain("1790123456789012345");
  expect((await sendRequest(http, call)).status).toBe(400);
  expect((await sendRequest(http, "", session, { method: "DELETE" })).status).toBe(200);
  expect((await sendRequest(http, call, session)).status).toBe(404);
});

test("a modern request runs only if its headers and revision agree with its body", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const http = await startHttpGateway(testEnv, { flags: ["--yolo"] });
  const sendCall = async (revision, name) => {
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": revision,
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const body = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "mcp__s__count", _meta } };
    const headers = { "mcp-protocol-version": revision, "mcp-method": "tools/call", "mcp-name": name };
    return JSON.parse((await sendRequest(http, body, headers)).text);
  };
  expect((await sendCall("2026-07-28", "mcp__s__echo")).error.code).toBe(-32020);
  expect((await sendCall("2099-01-01", "mcp__s__count")).error).toMatchObject({ data: { supported: ["2026-07-28"] } });
  expect((await sendCall("2026-07-28", "mcp__s__count")).result.content[0].text).toBe("1");
});

test.each(CLIENT_KINDS)("one %s client never has another's approval, elicitation or result", async (kind) => {
  const testEnv = new TestEnvironment({
    old: { ...createStubEntry(), autoApprove: ["e*", "hold"] },
    new: { ...createFixtureEntry("modern"), trust: true },
  });
  const http = await startHttpGateway(testEnv);
  const connectClient = async (name, approve) => {
    const elicitations = [];
    const elicit = ({ message }) => elicitations.push(message) && { action: "accept", content: { name, approve } };
    return { name, elicitations, ...(await connectGatewayClient(testEnv, kind, { http, elicit })) };
  };
  const [ada, bob] = [
    await connectClient("ada", kind === "2.x modern" ? "once" : "session"),
    await connectClient("bob", "no"),
  ];
  expect(await ada.callToolForText("mcp__old__count")).toBe("1");
  expect(await bob.callToolForText("mcp__old__count")).toContain("was not approved");
  expect([ada.elicitations.length, bob.elicitations.length]).toEqual([1, 1]);

  const runForBothClients = (action) =>
    Promise.all([ada, bob].flatMap((client) => [1, 2, 3].map(() => action(client))));
  await runForBothClients(async ({ name, callToolForText }) =>
    expect(await callToolForText("mcp__old__echo", { message: name })).toBe(name),
  );
  await runForBothClients(async ({ name, callToolForText }) =>
    expect(JSON.parse(await callToolForText("mcp__new__elicit")).content.name).toBe(name),
  );

  // A legacy server's elicitation names no call, so it is declined while it could belong to either client.
  const previousCounts = [ada.elicitations.length, bob.elicitations.length];
  const pendingCall = bob.callToolForText("mcp__old__hold", { file: `${testEnv.cwd}/go` });
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").some(({ params }) => params.name === "hold"));
  expect(JSON.parse(await ada.callToolForText("mcp__old__elicit"))).toEqual({ action: "decline" });
  testEnv.write("go", "");
  await pendingCall;
  expect([ada.elicitations.length, bob.elicitations.length]).toEqual(previousCounts);
  expect(JSON.parse(await ada.callToolForText("mcp__old__elicit")).content.name).toBe("ada");
});

test.each(["elicit", "count"])(
  "a client that disconnects during an elicitation for %s blocks no other client",
  async (tool) => {
    const testEnv = new TestEnvironment({ s: { ...createStubEntry(), autoApprove: ["elicit"] } });
    await testEnv.runSuccessfully("tools s");
    const http = await startHttpGateway(testEnv);
    const params = { ...INITIALIZE.params, capabilities: { elicitation: {} } };
    const { session } = await sendRequest(http, { ...INITIALIZE, params });
    const headers = { ...http.headers, "content-type": "application/json", "mcp-session-id": session };
    const clientRequest = request(http.url, { method: "POST", headers, agent: false }).on("error", () => {});
    clientRequest.end(
      JSON.stringify({ jsonrpc: "2.0", id: 2, method: "tools/call", params: { name: `mcp__s__${tool}` } }),
    );
    const [response] = await once(clientRequest, "response");
    expect(String(await once(response, "data"))).toContain("elicitation/create");
    clientRequest.destroy();
    if (tool === "count") await waitUntil(() => testEnv.read(`${testEnv.home}/mcp/audit.jsonl`).includes("refused"));
    const elicit = () => ({ action: "accept", content: { name: "bob" } });
    const { callToolForText } = await connectGatewayClient(testEnv, "1.x", { http, elicit });
    await waitUntil(async () => (await callToolForText("mcp__s__elicit")).includes("bob"));
  },
);

test("a server's error for a missing client capability has HTTP status 400", async () => {
  const testEnv = new TestEnvironment({ s: createFixtureEntry("all-capabilities") });
  const http = await startHttpGateway(testEnv, { flags: ["--yolo"] });
  const error = { code: -32021, message: "needs sampling", data: { requiredCapabilities: { sampling: {} } } };
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const params = { name: "mcp__s__error", arguments: { error }, _meta };
  const headers = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": params.name };
  const { status, text } = await sendRequest(http, { jsonrpc: "2.0", id: 1, method: "tools/call", params }, headers);
  expect([status, JSON.parse(text).error]).toMatchObject([400, { code: error.code, data: error.data }]);
});
