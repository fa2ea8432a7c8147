import { describe, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { CLIENT_KINDS, connectGatewayClient } from "../../support/gateway-clients.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createStubEntry } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";

const TEXT = 'a"\\\n中😀é'.repeat(100_000);
/** `TEXT` with non-ASCII characters escaped, as Python serializes it. */
const ESCAPED_TEXT_JSON = JSON.stringify(TEXT).replace(
  /[^ -~]/g,
  (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
);
const ROWS_JSON = `{"id": 1790123456789012345, "rows": [${'{"price": 1.10, "name": "é"}, '.repeat(20_000)}null]}`;

const ENTRY_FACTORIES = {
  stdio: () => createStubEntry(),
  http: async () => ({ url: (await startStubHttpServer()).url }),
  json: async () => ({ url: (await startStubHttpServer({ json: true })).url }),
};

describe.each(Object.keys(ENTRY_FACTORIES))("over %s", (kind) => {
  test.each([[[]], [["--direct"]]])("large data is printed exactly %j", async (flags) => {
    const testEnv = new TestEnvironment({ s: await ENTRY_FACTORIES[kind]() });
    const callResultTool = (json, ...extraFlags) =>
      testEnv.runSuccessfully(["call", "s", "result", "json@=-", ...flags, ...extraFlags], { stdin: json });
    const json = `{"content":[{"type":"text","text":${ESCAPED_TEXT_JSON}},{"type":"text","text":"end"}],"structuredContent":${ROWS_JSON}}`;
    expect((await callResultTool(json)) === `${TEXT}\nend`).toBe(true);
    expect((await callResultTool(json, "--json")) === json).toBe(true);
    expect((await callResultTool(`{"structuredContent":${ROWS_JSON}}`)) === ROWS_JSON).toBe(true);
  });
});

test("large data in a batch, an error, an image and a resource", async () => {
  const image = Buffer.alloc(300_000, "\xff\x00png", "latin1");
  const readLargeResource = ({ method }) =>
    method === "resources/read" && { contents: [{ text: "中".repeat(100_000) }] };
  const testEnv = new TestEnvironment({ s: createStubEntry(), r: createScriptedEntry(readLargeResource) });
  const content = [{ type: "text", text: TEXT }];
  const stdin = [{ content }, { content, isError: true }].map((json) => JSON.stringify({ json })).join("\n");
  const [first, second] = parseJsonLines((await testEnv.run("call s result --batch", { stdin })).stdout);
  expect(first.result.content[0].text === TEXT && second.error.message.endsWith(TEXT)).toBe(true);
  const json = { content: [{ type: "image", mimeType: "image/png", data: image.toString("base64") }] };
  const path = await testEnv.runSuccessfully("call s result --args -", { stdin: JSON.stringify({ json }) });
  expect(readFileSync(path).equals(image)).toBe(true);
  expect((await testEnv.run("resources read r any:thing")).stdout === "中".repeat(100_000)).toBe(true);
});

test("a large response that is not valid JSON is an error, and is not forwarded", async () => {
  const json = `{"structuredContent":${ROWS_JSON.replace("null", "NaN")}}`;
  expect(
    await new TestEnvironment({ s: createStubEntry() }).run("call s result json@=- --json", { stdin: json }),
  ).toMatchObject({
    exitCode: 1,
    stdout: "",
    stderr: expect.stringContaining("not valid JSON"),
  });
});

test.each(CLIENT_KINDS)("the gateway sends large data to a %s client in a form that it accepts", async (kind) => {
  const gateway = await connectGatewayClient(
    new TestEnvironment({ s: { ...createStubEntry(), autoApprove: ["result"] } }),
    kind,
  );
  const list = Array.from({ length: 20_000 }, () => 'say "é"');
  const result = await gateway.callTool("mcp__s__result", { json: { structuredContent: list } });
  expect(result.structuredContent).toEqual(kind === "2.x modern" ? list : { result: list });
  expect(JSON.parse(result.content[0].text)).toEqual(list);
  const json = `{"content":[{"type":"text","text":${ESCAPED_TEXT_JSON}}]}`;
  expect((await gateway.callToolForText("mcp__s__result", { json })) === TEXT).toBe(true);
});
