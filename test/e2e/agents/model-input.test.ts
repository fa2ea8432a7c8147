// The schemas and results that the gateway and `ask` send to a model, and the arguments that they accept from it.
import { expect, test } from "bun:test";
import { shareFixture } from "../../support/cleanup.ts";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { startScriptedModel } from "../../support/mocks/model.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

function handleMessage({ method, params }, server) {
  const filters = { type: "object", properties: { tag: { type: "string" } } };
  const properties = { "DateSent<": { type: "string" }, filters };
  const tools = [
    { name: "find", description: "Half \ud83d", inputSchema: { anyOf: [{ properties, required: ["DateSent<"] }] } },
    { name: "result", inputSchema: { type: "object" } },
  ];
  if (method === "tools/list") return { tools };
  if (method !== "tools/call") return undefined;
  if (params.name === "find") return server.text(JSON.stringify(params.arguments));
  return JSON.parse(params.arguments.json);
}

const getTestEnv = shareFixture(() => new TestEnvironment({ s: createScriptedEntry(handleMessage, { trust: true }) }));

test("a renamed argument reaches the server under its own name, and is checked against the server's schema", async () => {
  const { listTools, callToolForText } = await connectGatewayClient(getTestEnv());
  const [{ description, inputSchema }] = await listTools();
  const [alias] = inputSchema.required;
  expect([description, inputSchema.anyOf]).toEqual(["[MCP:s] Half \ufffd", undefined]);
  expect(alias).toMatch(/^DateSent_\w+$/);
  expect(await callToolForText("mcp__s__find", { [alias]: "today" })).toBe('{"DateSent<":"today"}');
  expect(await callToolForText("mcp__s__find", { [alias]: 7 })).toContain("do not fit");
  expect(await callToolForText("mcp__s__find", { [alias]: "a", "DateSent<": "b" })).toContain("are the same argument");
});

test("a name that resembles a declared one is sent when the schema allows it", async () => {
  const { callToolForText } = await connectGatewayClient(getTestEnv());
  const args = { "DateSent<": "today", filters: { tags: ["a"] } };
  expect(await callToolForText("mcp__s__find", args)).toBe(JSON.stringify(args));
});

test.each(["stdio", "HTTP"])("on %s, results have standard base64 and well-formed text", async (route) => {
  const { callTool } = await connectGatewayClient(getTestEnv(), undefined, { route });
  const createImage = (data) => ({ type: "image", mimeType: "image/png", data });
  const createResource = (fields) => ({ type: "resource", resource: { uri: "x://a", ...fields } });
  const largeText = "a".repeat(200_000);
  const cases = [
    [createImage("data:image/png;base64,aGk="), createImage("aGk=")],
    [createImage("a-_k\naGk"), createImage("a+/kaGk=")],
    [createImage(`${largeText}a-_k`), createImage(`${largeText}a+/k`)],
    [
      createImage("https://x.example/a.png"),
      { type: "text", text: JSON.stringify(createImage("https://x.example/a.png")) },
    ],
    [createResource({ blob: "aGk" }), createResource({ blob: "aGk=" })],
    [createResource({ blob: "not base64!" }), createResource({ text: "not base64!" })],
    [
      { type: "text", text: "😀\ud83d" },
      { type: "text", text: "😀\ufffd" },
    ],
    [
      { type: "text", text: `${largeText}\ude00` },
      { type: "text", text: `${largeText}\ufffd` },
    ],
  ];
  const json = JSON.stringify({ content: cases.map(([block]) => block) });
  expect((await callTool("mcp__s__result", { json })).content).toEqual(cases.map(([, expected]) => expected));
});

test("ask sends the gateway's schemas, restores argument names, and sends well-formed text", async () => {
  const testEnv = getTestEnv();
  const model = startScriptedModel(({ messages, tools }) => {
    if (messages.length > 2) return { text: "done" };
    const json = JSON.stringify({ content: [{ type: "text", text: "\ud83d" }] });
    const [alias] = tools[0].function.parameters.required;
    return {
      calls: [
        ["mcp__s__find", { [alias]: "today" }],
        ["mcp__s__result", { json }],
      ],
    };
  });
  testEnv.writeSettings(model.settings);
  await testEnv.runSuccessfully("ask go");
  const { tools, messages } = model.requests[1];
  const gatewayTools = await (await connectGatewayClient(testEnv)).listTools();
  expect(tools.map((tool) => tool.function.parameters)).toEqual(gatewayTools.map(({ inputSchema }) => inputSchema));
  expect(messages.slice(3).map(({ content }) => content)).toEqual(['{"DateSent<":"today"}', "\ufffd"]);
});

test("no OPENAI_ variable reaches another base_url", async () => {
  const receivedHeaders = [];
  using server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch: ({ headers }) => new Response("", { status: receivedHeaders.push(headers.toJSON()) && 400 }),
  });
  const testEnv = new TestEnvironment();
  testEnv.writeSettings(`[agent]\nmodel = "m"\nbase_url = "${server.url}v1"\napi_key_env = "OWN_KEY"`);
  const names = ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"];
  const env = Object.fromEntries(names.map((name) => [`OPENAI_${name}`, "for-openai"]));
  await testEnv.run("ask go", { env: { ...env, OPENAI_CUSTOM_HEADERS: "x-team-key: for-openai", OWN_KEY: "own-key" } });
  expect(receivedHeaders).toMatchObject([{ authorization: "Bearer own-key" }]);
  expect(JSON.stringify(receivedHeaders)).not.toContain("for-openai");
});
