import { expect, test } from "bun:test";
import { createPlaywrightEntry, HAS_BROWSER } from "../../support/playwright.ts";
import {
  BUN_PATH,
  createFixtureEntry,
  createReferenceEntry,
  createStubEntry,
  getFixturePath,
  getReceivedMessages,
} from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const listToolNames = (tools) => tools.map(({ server, name }) => `${server} ${name}`);

test("a search ranks every server's tools, and starts none that was listed before", async () => {
  const testEnv = new TestEnvironment({
    s: createStubEntry({ tools: ["create_issue"] }),
    memory: createReferenceEntry("memory"),
  });
  const searchTools = (...extraArgs) => testEnv.runJson(["tools", "--search", "creating an issue", ...extraArgs]);
  await testEnv.runSuccessfully("tools s");
  await testEnv.runSuccessfully("stop --all");
  const matches = await searchTools("--limit", "2");
  expect([listToolNames(matches)[0], matches.length, matches[1].server]).toEqual(["s create_issue", 2, "memory"]);
  await testEnv.runSuccessfully("stop --all");
  expect((await searchTools()).length).toBeGreaterThan(2);
  expect([getReceivedMessages(testEnv, "(started)").length, testEnv.listProcesses()]).toEqual([1, []]);
  expect(new Set((await searchTools("s")).map(({ server }) => server))).toEqual(new Set(["s"]));
});

test("a search in another directory finds that directory's tools", async () => {
  const testEnv = new TestEnvironment({ s: createFixtureEntry("all-capabilities") });
  testEnv.write("tools", "query_orders");
  testEnv.write("other/tools", "query_users");
  await testEnv.runSuccessfully("tools s --direct");
  const matches = await testEnv.runJson("tools --search query --direct", { cwd: `${testEnv.cwd}/other` });
  expect(listToolNames(matches)).toEqual(["s query_users"]);
});

test("a search omits hidden tools, and continues past a server that fails", async () => {
  const testEnv = new TestEnvironment({
    s: { ...createStubEntry(), disabledTools: ["delete_*"] },
    bad: { command: "no-such-program" },
  });
  for (const _ of ["uncached", "cached"]) {
    const { exitCode, stdout, stderr } = await testEnv.run(["tools", "--search", "delete echo", "--json"]);
    expect([exitCode, listToolNames(JSON.parse(stdout)), stderr.includes("no-such-program")]).toEqual([
      4,
      ["s echo"],
      true,
    ]);
  }
});

test("call --help is the tool's help, sends nothing, and ends with an example that runs", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const help = await testEnv.runSuccessfully("call s echo message=hi --yes --help");
  expect([help, getReceivedMessages(testEnv, "tools/call")]).toEqual([
    await testEnv.runSuccessfully("tools s echo"),
    [],
  ]);
  const stdioHelp = await testEnv.runSuccessfully([
    "call",
    "--stdio",
    `${BUN_PATH} ${getFixturePath("stub-stdio.ts")}`,
    "echo",
    "-h",
  ]);
  for (const helpText of [help, stdioHelp])
    expect((await testEnv.runShell(helpText.split("Example:")[1])).stdout).toBe("text\n");
  expect(await testEnv.runSuccessfully("call s --help")).toBe(await testEnv.runSuccessfully("help call"));
});

test("help is --help, with the main commands first", async () => {
  const testEnv = new TestEnvironment();
  expect(await testEnv.runSuccessfully("help")).toMatch(
    /MAIN COMMANDS\n\n {2}call .*\n {2}tools .*\n {2}config .*\n {2}status .*\n {2}serve /,
  );
  expect(await testEnv.runSuccessfully("help config add")).toBe(await testEnv.runSuccessfully("config add --help"));
});

test("on a terminal, a list uses its width for descriptions, and marks only non-default decisions", async () => {
  const testEnv = new TestEnvironment({ memory: { ...createReferenceEntry("memory"), autoApprove: ["read_graph"] } });
  const { screen } = await testEnv.startTerminal("tools", { env: { NO_COLOR: "1" } }).done;
  expect(screen).toMatch(/^memory:\ncreate_entities +Create multiple new entities in the knowledge graph\n/);
  expect(screen).toMatch(/^read_graph +\[allow\] Read/m);
  expect(screen).not.toContain("ask");
});

test("on a terminal, wide characters are aligned, and long text is truncated or wrapped", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry({ tools: ["日本語", "長".repeat(60)] }) });
  const getScreen = async (words) => (await testEnv.startTerminal(words, { env: { NO_COLOR: "1" } }).done).screen;
  const table = await getScreen("tools s");
  const getPadding = (name) => new RegExp(`^${name}( +)The`, "m").exec(table)[1].length;
  expect(getPadding("日本語")).toBe(getPadding("strict"));
  expect(table).toMatch(/The 長+…$/m);
  expect(await getScreen(`tools s ${"長".repeat(60)}`)).toMatch(/^ {2}The 長{37}\n {2}長{23} tool\.$/m);
});

test.each([
  ["call s item", 'Did you mean "delete_item"?'],
  ["call s deleteItem", 'Did you mean "delete_item"?'],
  ["call s.echo message=hi", "chatcli call s echo"],
  ["call mcp__s__echo", "chatcli call s echo"],
  ["call s echo --message hi", "message=hi"],
  ["call s typed --dryRun zip=1", "dryRun=true"],
  ['call s count {"a":"b=c"}', "--args"],
  ["tools localhost:3000/mcp", "http://localhost:3000/mcp"],
  ["call example.com/mcp search", "https://example.com/mcp"],
  ["config add web example.com/mcp", "https://"],
  ["config add files npx -y server", "chatcli config add files -- npx"],
  ["tools npx -y server", "--stdio 'npx …'"],
  ["tools --search take a screenshot", "--search 'take a screenshot'"],
  ["tools --limit 3", "--limit requires --search"],
  ["logs adhoc", "--stdio"],
])("%s gets a hint with the correction, and nothing is sent", async (words, expectedHint) => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const { exitCode, stderr } = await testEnv.run(words);
  expect(stderr).toContain(expectedHint);
  expect([exitCode, getReceivedMessages(testEnv, "tools/call")]).toEqual([2, []]);
});

test.each([
  ["call s delete_item --simulate", "=true"],
  ["call s delete_item --dryRun", "=true"],
  ["call s echo --mesage hi", "=hi"],
  ["call bad echo --message hi", "=hi"],
])("the hint for `%s` offers no argument that the tool is not known to have", async (words, unsafeText) => {
  const testEnv = new TestEnvironment({ s: createStubEntry(), bad: { command: "no-such-program" } });
  const { exitCode, stderr } = await testEnv.run(words);
  expect(stderr).toStartWith("error: unknown flag");
  expect(stderr).not.toContain(unsafeText);
  expect([exitCode, getReceivedMessages(testEnv, "tools/call")]).toEqual([2, []]);
});

test("a syntax error in an --args file has its position, and no hint about shell quoting", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.write("args.json", '{\n  "a": 1\n  "b": 2\n}');
  const { exitCode, stderr } = await testEnv.run("call s count --args @args.json");
  expect(stderr).toContain("@args.json is not valid JSON at line 3, column 3: comma expected");
  expect([exitCode, stderr.includes("shell")]).toEqual([2, false]);
});

test.skipIf(!HAS_BROWSER)("the skill is short, and its examples work as described", async () => {
  const testEnv = new TestEnvironment();
  const memory = { ...createReferenceEntry("memory"), env: { MEMORY_FILE_PATH: `${testEnv.cwd}/graph.jsonl` } };
  testEnv.writeServers({ memory, browser: createPlaywrightEntry() });
  const skill = await testEnv.runSuccessfully("skill");
  expect(skill.split("\n").length).toBeLessThan(60);
  const outputs = [];
  for (const [, script] of skill.matchAll(/^```sh\n(.*?)^```/gms))
    outputs.push(await testEnv.runShell(`set -e\n${script}`));
  expect(outputs.map(({ exitCode }) => exitCode)).toEqual([0, 0, 0]);
  const [searchOutput, callOutput, sessionOutput] = outputs.map(({ stdout }) => stdout);
  expect(searchOutput).toMatch(/memory +create_entities.*entityType {2}string, required/s);
  expect(callOutput).toMatch(/likes tea.*likes tea/s);
  expect(sessionOutput).toContain('heading "Hello"');
  expect((await testEnv.runJson("status")).instances.filter(({ session }) => session)).toEqual([]);
});
