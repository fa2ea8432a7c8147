import { describe, expect, test } from "bun:test";
import { chmodSync, lstatSync, mkdirSync, readdirSync, statSync, symlinkSync, watch } from "node:fs";
import { Validator } from "@cfworker/json-schema";
import {
  CONFIG_FORMATS,
  convertToFormat,
  createProjectEnvironment,
  getUserConfigPath,
  listConfiguredServers,
  readSavedServers,
} from "../../support/config.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { BUN_PATH, createStubEntry, getFixturePath, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const SERVER_COMMAND = `${BUN_PATH} ${getFixturePath("stub-stdio.ts")}`;

describe.each(CONFIG_FORMATS)("in the %s format", (format) => {
  test("a server is added, called, edited, disabled, enabled and removed", async () => {
    const testEnv = new TestEnvironment(convertToFormat(format, { other: createStubEntry() }));
    const original = testEnv.read(getUserConfigPath(testEnv));
    await testEnv.runSuccessfully(`config add s --env A=b=c -- ${SERVER_COMMAND} {} --json`);
    expect(Array.isArray(readSavedServers(testEnv))).toBe(format === "array");
    expect([await testEnv.runSuccessfully("call s env name=A"), await testEnv.runSuccessfully("call s argv")]).toEqual([
      "b=c",
      '["--json"]',
    ]);
    await testEnv.runSuccessfully("config edit s --unset env.A --set disabledTools=echo,fail --timeout 2m");
    expect(await testEnv.runSuccessfully("call s env name=A")).toBe("(unset)");
    expect((await testEnv.run("call s fail")).exitCode).toBe(6);
    await testEnv.runSuccessfully("config disable s");
    expect((await listConfiguredServers(testEnv)).s).toMatchObject({ enabled: false, toolTimeoutMs: 120_000 });
    await testEnv.runSuccessfully("config enable s");
    expect((await listConfiguredServers(testEnv)).s.enabled).toBe(true);
    await testEnv.runSuccessfully("config remove s");
    expect(testEnv.read(getUserConfigPath(testEnv))).toBe(original);
  });
});

test("a first remote server makes an owner-only file, with its template unexpanded", async () => {
  const { url, requests } = await startStubHttpServer();
  const testEnv = new TestEnvironment();
  testEnv.env.KEY = "s3cret-key";
  await testEnv.runSuccessfully(["config", "add", "web", url, "--header", "X-Key: ${KEY}"]);
  expect(readSavedServers(testEnv)).toEqual({ web: { url, headers: { "X-Key": "${KEY}" } } });
  expect([statSync(testEnv.home).mode & 0o777, statSync(getUserConfigPath(testEnv)).mode & 0o777]).toEqual([
    0o700, 0o600,
  ]);
  expect(readdirSync(testEnv.home)).toEqual(["mcp_servers.json"]);
  await testEnv.runSuccessfully("call web count");
  expect(requests[0].headers["x-key"]).toBe("s3cret-key");
});

test("a hand-written file keeps its BOM, line endings, comments, spellings and digits", async () => {
  const testEnv = new TestEnvironment();
  const formatFile = (...entryLines) =>
    [
      "\uFEFF{ // mine",
      '\t"McpServers": {',
      ...entryLines,
      "\t\t// the end",
      '\t}, "id": 1790123456789012345',
      "}",
    ].join("\r\n");
  const formatEntryA = (url, disabled) =>
    `\t\t"a": { "serverUrl": "${url}", "Disabled": ${disabled}, "x": 1.10 }, // first`;
  testEnv.write(
    getUserConfigPath(testEnv),
    formatFile(formatEntryA("http://127.0.0.1:1/", true), '\t\t"b": { "command": "b" },'),
  );
  await testEnv.runSuccessfully("config edit a --url http://127.0.0.1:2/");
  await testEnv.runSuccessfully("config enable a");
  await testEnv.runSuccessfully("config remove b");
  expect(testEnv.read(getUserConfigPath(testEnv))).toBe(formatFile(formatEntryA("http://127.0.0.1:2/", false)));
});

test("an edit goes to the file that defines the entry, or to the one that a flag selects", async () => {
  const testEnv = createProjectEnvironment({ s: { command: "project" } }, { s: { command: "user" } });
  const jarvis = testEnv.write("../.jarvis-code/mcp.json", {
    mcpServers: { j: { type: "stdio", command: "j", args: ["x"] } },
  });
  await testEnv.runSuccessfully("config edit j http://127.0.0.1:1/");
  await testEnv.runSuccessfully("config edit s --user --set trust=true");
  await testEnv.runSuccessfully("config add n --mcp-config new.json --disabled --command n --arg -v");
  expect(await testEnv.runSuccessfully("config remove s")).toContain("~/.chatcli/mcp_servers.json now applies");
  expect(
    [jarvis, getUserConfigPath(testEnv), ".mcp.json", "new.json"].map((file) => readSavedServers(testEnv, file)),
  ).toEqual([
    { j: { url: "http://127.0.0.1:1/" } },
    { s: { command: "user", trust: true } },
    {},
    { n: { command: "n", args: ["-v"], enabled: false } },
  ]);
});

test("an invalid change is refused, and the file is unchanged", async () => {
  const testEnv = new TestEnvironment({ s: { command: "x" } });
  const original = testEnv.read(getUserConfigPath(testEnv));
  for (const [command, reason] of [
    ["add s -- y", "already in"],
    ["add t", "command or URL is missing"],
    ["add", "name is missing"],
    ["add t --url example.com", "invalid URL"],
    ["add t --transport sse -- y", 'needs "url"'],
    ["add t --env A -- y", "NAME=value"],
    ["add t --url http://127.0.0.1:1/ -- y", "given twice"],
    ["edit s", "no flag names a field to change"],
    ["edit s --set disabledTool=a", 'Did you mean "disabledTools"'],
    ["edit s --set timeout=soon", "a number of seconds"],
    ["edit s --unset command", 'needs "command" or "url"'],
    ["edit s --unset cwd", "to unset"],
    ["remove z", "unknown server"],
    ["disable demo", "built in"],
  ])
    expect(await testEnv.run(`config ${command}`)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(reason),
    });
  expect(testEnv.read(getUserConfigPath(testEnv))).toBe(original);
  testEnv.write(getUserConfigPath(testEnv), '{"mcpServers": {');
  expect((await testEnv.run("config add t -- y")).exitCode).toBe(3);
  expect(testEnv.read(getUserConfigPath(testEnv))).toBe('{"mcpServers": {');
});

test("concurrent edits are all saved, and a symlink is preserved", async () => {
  const testEnv = new TestEnvironment();
  const realPath = testEnv.write("dotfiles/servers.json", {
    mcpServers: { old: { command: "x" }, off: { command: "x" } },
  });
  chmodSync(realPath, 0o640);
  mkdirSync(testEnv.home);
  symlinkSync(realPath, getUserConfigPath(testEnv));
  const names = Array.from({ length: 10 }, (_, n) => `s${n}`);
  const addCommands = names.map((name, n) => `config add ${name} ${n % 2 ? `--mcp-config ${realPath} ` : ""}-- x`);
  await Promise.all(
    [...addCommands, "config remove old", "config disable off"].map((command) => testEnv.runSuccessfully(command)),
  );
  expect(Object.keys(readSavedServers(testEnv, realPath)).sort()).toEqual(["off", ...names]);
  expect(readSavedServers(testEnv).off.enabled).toBe(false);
  expect([lstatSync(getUserConfigPath(testEnv)).isSymbolicLink(), statSync(realPath).mode & 0o777]).toEqual([
    true,
    0o640,
  ]);
});

test("an edit that is killed as it writes loses no data, and blocks no other edit", async () => {
  const testEnv = new TestEnvironment({ big: { command: "x", note: "x".repeat(8_000_000) } });
  const original = testEnv.read(getUserConfigPath(testEnv));
  const edit = testEnv.start("config add s -- y");
  const watcher = watch(testEnv.home, (_, name) => name.startsWith("mcp_servers") && edit.child.kill("SIGKILL"));
  await edit.done;
  watcher.close();
  expect(testEnv.read(getUserConfigPath(testEnv)) === original || readSavedServers(testEnv).s.command === "y").toBe(
    true,
  );
  await testEnv.runSuccessfully("config add next -- y");
  expect(readSavedServers(testEnv).big.note.length).toBe(8_000_000);
});

describe("on a terminal", () => {
  test("add prompts for missing values, and again after invalid input", async () => {
    const testEnv = new TestEnvironment();
    const session = testEnv.startTerminal("config add");
    await session.answerPrompt("Name:", "files");
    await session.answerPrompt("Command or URL:", "node 'my server");
    await session.answerPrompt("Command or URL:", "node 'my server.js' -v");
    await session.answerPrompt("Variable", "KEY=${KEY}");
    await session.answerPrompt("Variable", "");
    await session.answerPrompt("Description", "My files");
    expect(await session.done).toMatchObject({ exitCode: 0, screen: expect.stringContaining("unclosed quote") });
    expect(readSavedServers(testEnv)).toEqual({
      files: { command: "node", args: ["my server.js", "-v"], env: { KEY: "${KEY}" }, description: "My files" },
    });
  });

  test("edit keeps a field whose input is empty, and shows no secret", async () => {
    const web = { url: "http://127.0.0.1:1/?key=hunter2", headers: { A: "hunter2" }, description: "Old" };
    const testEnv = new TestEnvironment({ first: { command: "x" }, web });
    const session = testEnv.startTerminal("config edit");
    await session.answerPrompt("Which server?", "2");
    await session.answerPrompt("Command or URL", "");
    await session.answerPrompt("Header", "B: 2");
    await session.answerPrompt("Header", "");
    await session.answerPrompt("Description [Old]", "");
    expect((await session.done).screen).not.toContain("hunter2");
    expect(readSavedServers(testEnv).web).toEqual({ ...web, headers: { A: "hunter2", B: "2" } });
  });

  test("remove asks for confirmation", async () => {
    const testEnv = new TestEnvironment({ s: { command: "x" } });
    for (const [answer, expectedNames] of [
      ["", ["s"]],
      ["y", []],
    ]) {
      const session = testEnv.startTerminal("config remove s");
      await session.answerPrompt("[y/N]", answer);
      await session.done;
      expect(Object.keys(readSavedServers(testEnv))).toEqual(expectedNames);
    }
  });

  test.each(["\x03", "\x04"])("cancelling with %j writes nothing", async (key) => {
    const testEnv = new TestEnvironment();
    const session = testEnv.startTerminal("config add s");
    await session.answerPrompt("Command or URL:", key);
    expect([(await session.done).exitCode, testEnv.read(getUserConfigPath(testEnv))]).toEqual([130, ""]);
  });
});

test("list starts nothing and shows no secret", async () => {
  const url = "http://me:hunter2@127.0.0.1:1/?key=hunter2";
  const testEnv = new TestEnvironment({
    s: { ...createStubEntry(), env: { A: "hunter2" } },
    web: { type: "sse", url, disabled: true },
  });
  const source = getUserConfigPath(testEnv);
  expect(await testEnv.runJson("config list")).toMatchObject([
    { name: "s", transport: "stdio", enabled: true, source },
    { name: "web", transport: "sse", enabled: false, source },
  ]);
  expect(
    (await testEnv.runSuccessfully("config list --json")) + (await testEnv.runSuccessfully("config list")),
  ).not.toContain("hunter2");
  expect([getReceivedMessages(testEnv), testEnv.listProcesses()]).toEqual([[], []]);
});

describe("validate", () => {
  const invalidSource = [
    '{"mcpServers": {',
    '  "a": {"command": "x", "env": {"KEY": "hunter2"}, "disabledTool": []}, // was hunter2',
    '  "b": {"url": "http://127.0.0.1:1/?k=hunter2", "timeout": "hunter2!", "descripton": "x"}',
    "}}",
  ].join("\n");

  test("reports every error with its position, and no secret", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write("f.json", invalidSource);
    testEnv.write("g.json", '{"mcpServers": {"a": {"env": {"A": hunter2, "B": \'hunter2\', "C": "hunter2}}}}');
    const { exitCode, stdout } = await testEnv.run("config validate f.json g.json");
    expect(exitCode).toBe(1);
    for (const part of [
      "f.json:2:52: error",
      "f.json:3:60: error",
      "f.json:3:72: warning",
      '{"KEY": "*******"}',
      "g.json:1:36",
    ])
      expect(stdout).toContain(part);
    expect(stdout).not.toContain("hunter");
    expect((await testEnv.run("config validate f.json --format github")).stdout).toContain(
      "::error file=f.json,line=2,col=52",
    );
  });

  test("checks every file in use, and warnings fail only under --strict", async () => {
    const testEnv = createProjectEnvironment({ p: { command: "x", descripton: "" } }, { u: createStubEntry() });
    const files = [getUserConfigPath(testEnv), ".mcp.json", testEnv.writeSettings("")];
    expect(await testEnv.runJson("config validate")).toMatchObject({
      valid: true,
      files,
      findings: [{ severity: "warning" }],
    });
    expect((await testEnv.run("config validate --strict")).exitCode).toBe(1);
    testEnv.writeSettings("[mcp]\noops");
    expect(await testEnv.run("config validate")).toMatchObject({
      exitCode: 1,
      stdout: expect.stringContaining("config.toml:2:"),
    });
  });

  test("a missing or empty file is an error", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write("empty.json", "");
    for (const args of ["", " nowhere.json", " empty.json"])
      expect((await testEnv.run(`config validate${args}`)).exitCode).toBe(1);
  });
});

test("the schemas accept valid files and reject invalid ones", async () => {
  const testEnv = new TestEnvironment();
  const validateFiles = async (kind, files) => {
    const validator = new Validator(await testEnv.runJson(`config schema ${kind}`), { defaultDraft: "7" });
    return files.map((file) => validator.validate(file).valid);
  };
  const validServers = [{ a: { url: "u", auth: { type: "bearer" }, vendor: 1 } }, [{ name: "a", command: "x" }]];
  const invalidServers = [
    [{ command: "x" }],
    { a: { args: "x" } },
    { a: { auth: { token: [] } } },
    { a: { toolTimeoutMs: 0 } },
  ];
  const servers = [...validServers, ...invalidServers].map((mcpServers) => ({ mcpServers }));
  expect(await validateFiles("servers", servers)).toEqual([true, true, false, false, false, false]);
  const rules = [{ name: "r", mode: "notify", rateLimit: "5m" }, {}, { name: "r", tools: "x" }].map((rule) => ({
    rules: [rule],
  }));
  expect(await validateFiles("triggers", rules)).toEqual([true, false, false]);
});
