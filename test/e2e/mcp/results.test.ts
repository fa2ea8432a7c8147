import { expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { createPlaywrightEntry, HAS_BROWSER } from "../../support/playwright.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createReferenceEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const createResultCall = (result, ...flags) => ["call", "s", "result", `json=${JSON.stringify(result)}`, ...flags];
const createTextBlock = (value) => ({ type: "text", text: value });
const createImageBlock = (value) => ({ type: "image", mimeType: "image/png", data: btoa(value) });

test("a result that contains data prints it, in the same shape as a non-empty one", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  for (const [result, expectedOutput] of [
    [{ toolResult: "data" }, '{"toolResult":"data"}\n'],
    [{ content: [], items: [1], isError: false, _meta: {} }, '{"items":[1]}\n'],
    [{ content: "data" }, "data\n"],
    [{ content: ["a", createTextBlock("b")] }, "a\nb\n"],
    [{ content: createTextBlock("data") }, "data\n"],
    [{ content: [createTextBlock("")], structuredContent: { id: 1 } }, '{"id":1}\n'],
    [{ content: [createTextBlock("")], structuredContent: { content: "" } }, "\n"],
    [{ content: [], structuredContent: { result: [] } }, "[]\n"],
    [{ content: [], structuredContent: { result: [], total: 0 } }, '{"result":[],"total":0}\n'],
    [{ content: [], isError: false }, ""],
  ])
    expect(await testEnv.run(createResultCall(result))).toEqual({ exitCode: 0, stdout: expectedOutput, stderr: "" });
});

test("a tool's error is printed with nothing added", async () => {
  const { exitCode, stderr } = await new TestEnvironment({ s: createStubEntry() }).run(
    createResultCall({ isError: true, reason: "no such table" }),
  );
  expect([exitCode, stderr]).toEqual([1, 'error: result failed: {"reason":"no such table"}\n']);
});

test("--output takes a file name, and further images are saved in its directory", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.write("shots/a.png", "old");
  expect(
    await testEnv.runSuccessfully(createResultCall({ content: [createImageBlock("new")] }, "--output", "shots/a.png")),
  ).toBe(`${testEnv.cwd}/shots/a.png`);
  expect(testEnv.read("shots/a.png")).toBe("new");
  const paths = await testEnv.runSuccessfully(
    createResultCall({ content: [createImageBlock("1"), createImageBlock("2")] }, "--output", "more/b.png"),
  );
  expect(paths.split("\n").map((path) => testEnv.read(path))).toEqual(["1", "2"]);
  await testEnv.runSuccessfully(createResultCall({ content: [createImageBlock("1")] }, "--output", "directory.png/"));
  await testEnv.runSuccessfully(createResultCall({ content: [createImageBlock("2")] }, "--output", "directory.png"));
  expect(readdirSync(`${testEnv.cwd}/directory.png`).length).toBe(2);
});

test("key=[…] deletes the entities that it names", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeServers({
    m: { ...createReferenceEntry("memory"), env: { MEMORY_FILE_PATH: `${testEnv.cwd}/graph.jsonl` } },
  });
  const entities = ["a", "b", "c"].map((name) => ({ name, entityType: "t", observations: [] }));
  await testEnv.runSuccessfully(`call m create_entities entities=${JSON.stringify(entities)}`);
  await testEnv.runSuccessfully('call m delete_entities entityNames=["a","b"]');
  expect(JSON.parse(await testEnv.runSuccessfully("call m read_graph")).entities).toEqual([entities[2]]);
});

test("a mistyped name in --args is refused, and nothing is sent", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const { exitCode, stderr } = await testEnv.run('call s typed --args {"dryrun":true}');
  expect(stderr).toContain('Did you mean "dryRun"?');
  expect([exitCode, getReceivedMessages(testEnv, "tools/call")]).toEqual([2, []]);
});

test.skipIf(!HAS_BROWSER)("Playwright takes a screenshot with no arguments", async () => {
  const testEnv = new TestEnvironment({ pw: createPlaywrightEntry() });
  await testEnv.runSuccessfully("call pw browser_navigate url=data:text/html,<h1>Hello</h1>");
  const path = (await testEnv.runSuccessfully("call pw browser_take_screenshot")).split("\n").at(-1);
  expect(readFileSync(path).subarray(1, 4).toString()).toBe("PNG");
});

test("a data: URI is saved as its bytes, and data that is not base64 is printed, by every command", async () => {
  const hook = ({ method, params }) => {
    const data = params?.arguments?.data ?? params?.uri;
    return {
      initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {}, resources: {}, prompts: {} } },
      "prompts/list": { prompts: [{ name: "p", arguments: [{ name: "data" }] }] },
      "tools/call": { content: [{ type: "audio", data }] },
      "resources/read": { contents: [{ uri: "a:b", blob: data }] },
      "prompts/get": { messages: [{ role: "user", content: { type: "image", data } }] },
    }[method];
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook) });
  for (const command of ["call s t data=", "resources read s ", "prompts get s p data="]) {
    const path = await testEnv.runSuccessfully(`${command}data:image/png;base64,${btoa("pixels")}`);
    expect([path.slice(-4), testEnv.read(path)]).toEqual([".png", "pixels"]);
    const url = "https://images.invalid/1.png";
    expect(await testEnv.runSuccessfully(`${command}${url} --output shot.png`)).toBe(url);
    expect(readdirSync(testEnv.cwd)).toEqual([]);
  }
});
