import { describe, expect, test } from "bun:test";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { shareFixture } from "../../support/cleanup.ts";
import { BUN_PATH, createStubEntry, getFixturePath, getReceivedMessages } from "../../support/servers.ts";
import { IS_DENO_RUNTIME, parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const LONG_INTEGER = "1790123456789012345";
const createTestEnv = (options) => new TestEnvironment({ s: createStubEntry(options) });
const getToolCalls = (testEnv) => getReceivedMessages(testEnv, "tools/call");
const createResultCommand = (result) => [
  "call",
  "s",
  "result",
  `json=${typeof result === "string" ? result : JSON.stringify(result)}`,
];

describe("arguments", () => {
  test("are typed by the schema, never by their syntax", async () => {
    const words =
      "zip=01234 count=3 ratio=1.10 dryRun=true tags=1 tags=@alice ids=7 maybe=null level=2 email=not-one extra=5";
    expect(await createTestEnv().runSuccessfully(`call s typed ${words}`)).toBe(
      '{"zip":"01234","count":3,"ratio":1.10,"dryRun":true,"tags":["1","@alice"],"ids":[7],"maybe":null,"level":2,"email":"not-one","extra":"5"}',
    );
  });

  test("can be JSON, files or stdin, and pairs override --args", async () => {
    const testEnv = createTestEnv();
    testEnv.write("zip.txt", "a=b\n");
    testEnv.write("args.json", '\uFEFF{"count": 1, "ratio": 2}');
    expect(await testEnv.runSuccessfully('call s typed filter:={"a":[1]} zip@=zip.txt')).toBe(
      '{"filter":{"a":[1]},"zip":"a=b\\n"}',
    );
    expect(await testEnv.runSuccessfully("call s typed --args @args.json count=5")).toBe('{"count":5,"ratio":2}');
    expect(await testEnv.runSuccessfully("call s typed --args -", { stdin: '{"zip":"1.10"}' })).toBe('{"zip":"1.10"}');
    expect((await testEnv.runShell("chatcli call s echo message@=<(echo piped)")).stdout).toBe("piped\n");
  });

  const getSharedEnv = shareFixture(() => createTestEnv());

  test.each([
    ["echo", '"message" is required'],
    ["echo mesage=hi", 'Did you mean "message"?'],
    ['echo --args {"mesage":"hi"}', 'Did you mean "message"?'],
    ["echo message=a message=b", "given 2 times"],
    ["echo hi", "key=value"],
    ["echo message:={", "not valid JSON"],
    ["echo message@=missing.txt", "no such file"],
    ["echo message@=- --args -", "stdin can be read only once, but is used by"],
    ["echo --args [1]", "must be a JSON object"],
    ["typed count=01", "must be of type integer"],
    ["typed count=-1", "count: -1 is less than 0"],
    ["typed dryRun=yes", "true or false"],
    ["typed dryrun=true", 'Did you mean "dryRun"?'],
    ["strict other=1", 'unknown argument "other"'],
    ["select_item", 'Did you mean "delete_item"?'],
    ["echo message=hi --jsno", 'Did you mean "--json"?'],
    ["echo message=hi --timeout soon", "not a duration"],
  ])("%s is exit 2, and nothing is sent", async (words, message) => {
    const testEnv = getSharedEnv();
    const { exitCode, stdout, stderr } = await testEnv.run(`call s ${words}`);
    expect(stderr).toContain(message);
    expect([exitCode, stdout, getToolCalls(testEnv)]).toEqual([2, "", []]);
  });

  test("a schema that cannot be compiled skips validation", async () => {
    expect(await createTestEnv().runSuccessfully("call s uncompilable a=1")).toBe('{"a":"1"}');
  });

  test.each(["", " --direct"])("long integers keep their digits in both directions%s", async (flag) => {
    const testEnv = createTestEnv();
    expect(
      await testEnv.runSuccessfully(`call s typed count=${LONG_INTEGER} filter:={"n":[-${LONG_INTEGER},1e400]}${flag}`),
    ).toBe(`{"count":${LONG_INTEGER},"filter":{"n":[-${LONG_INTEGER},1e400]}}`);
    const result = `{"content":[],"structuredContent":{"id":${LONG_INTEGER},"price":1.50}}`;
    expect(await testEnv.runSuccessfully(`call s result json=${result}${flag}`)).toBe(
      `{"id":${LONG_INTEGER},"price":1.50}`,
    );
    expect(await testEnv.runSuccessfully(`call s result json=${result} --json${flag}`)).toBe(result);
  });

  test("a while-read loop keeps its input", async () => {
    const script = 'printf "a\\nb\\nc\\n" | while read word; do chatcli call s echo message=$word; done';
    expect((await createTestEnv().runShell(script)).stdout).toBe("a\nb\nc\n");
  });

  test("global flags work before the command", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write("other.json", { mcpServers: { other: createStubEntry() } });
    expect(
      JSON.parse(
        await testEnv.runSuccessfully("--json --mcp-config other.json --timeout 20 call other echo message=hi"),
      ).content[0].text,
    ).toBe("hi");
    expect(
      await testEnv.runSuccessfully("call other echo message=hi", { env: { CHATCLI_MCP_CONFIG: "other.json" } }),
    ).toBe("hi");
  });

  test("--stdio names a server that is not configured", async () => {
    const testEnv = new TestEnvironment();
    const command = `${BUN_PATH} '${getFixturePath("stub-stdio.ts")}' {} "two words" a\\ b $(date)`;
    expect(await testEnv.runSuccessfully(["call", "--stdio", command, "argv"])).toBe('["two words","a b","$(date)"]');
    expect((await testEnv.runJson(["tools", "--stdio", command]))[0].server).toBe("adhoc");
  });
});

describe("results", () => {
  test("an error result is exit 1 and is not sent again, even when it mentions a timeout", async () => {
    const testEnv = createTestEnv();
    expect(await testEnv.run("call s fail")).toEqual({
      exitCode: 1,
      stdout: "",
      stderr: expect.stringContaining("error: fail failed: upstream timeout\n"),
    });
    const { exitCode, stdout, stderr } = await testEnv.run("call s fail --json");
    expect([exitCode, JSON.parse(stdout).isError, JSON.parse(stderr).error.code]).toEqual([1, true, "tool-error"]);
    expect(getToolCalls(testEnv).length).toBe(2);
  });

  test("a protocol error is exit 1, as one line under --json", async () => {
    const { exitCode, stderr } = await createTestEnv().run("call s throw --json");
    expect(exitCode).toBe(1);
    expect(parseJsonLines(stderr)).toEqual([
      { error: { code: "server-error", message: expect.stringContaining("no such row"), hint: expect.any(String) } },
    ]);
  });

  test("unknown fields and content types pass through", async () => {
    const result = { content: [{ type: "hologram", depth: 3 }], vendor: { a: 1 } };
    const testEnv = createTestEnv();
    expect(await testEnv.runJson(createResultCommand(result))).toEqual(result);
    expect(await testEnv.runSuccessfully(createResultCommand(result))).toBe('{"type":"hologram","depth":3}');
  });

  test("images and blobs are saved privately, under generated names", async () => {
    const testEnv = createTestEnv();
    const data = Buffer.from("pixels").toString("base64");
    const content = [
      { type: "image", mimeType: "image/png", data },
      { type: "resource", resource: { uri: "file:///../../evil.sh", mimeType: "text/../../x", blob: data } },
    ];
    const paths = (await testEnv.runSuccessfully(createResultCommand({ content }))).split("\n");
    expect(paths.map((path) => [path.slice(-4), readFileSync(path, "utf8")])).toEqual([
      [".png", "pixels"],
      [".bin", "pixels"],
    ]);
    expect(statSync(dirname(paths[0])).mode & 0o777).toBe(0o700);
    await testEnv.runSuccessfully([...createResultCommand({ content }), "--output", "saved"]);
    expect(readdirSync(`${testEnv.cwd}/saved`).length).toBe(2);
  });

  test.each(["", "--direct"])("30 MB arrives whole through a slow pipe %s", async (flag) => {
    const slowReader = "{ head -c 1 >/dev/null; sleep 0.5; wc -c; }";
    const { stdout, exitCode } = await createTestEnv().runShell(
      `set -o pipefail; chatcli call s big bytes=30000000 ${flag} | ${slowReader}`,
    );
    expect([exitCode, stdout.trim()]).toEqual([0, "30000000"]);
  });

  test.each(["", "--direct"])("a reader that closes the pipe is not an error %s", async (flag) => {
    expect(
      await createTestEnv().runShell(`set -o pipefail; chatcli call s big bytes=9000000 ${flag} | head -c 3`),
    ).toEqual({
      exitCode: 0,
      stdout: "xxx",
      stderr: "",
    });
  });

  test("output is appended to a file, and a full disk is an error", async () => {
    const testEnv = createTestEnv();
    await testEnv.runShell(
      "echo one > out; chatcli call s echo message=two >> out; { echo three; chatcli call s echo message=four; } >> out",
    );
    expect(testEnv.read("out")).toBe("one\ntwo\nthree\nfour\n");
    expect(await testEnv.runShell("chatcli call s echo message=hi > /dev/full")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("cannot write"),
    });
  });

  test("control codes are unchanged in a pipe, and removed on a terminal", async () => {
    const testEnv = createTestEnv();
    const words = ["call", "s", "echo", "message=a\x1b[2Jb\x1b]0;title\x07c\rd\x9b1me"];
    expect(await testEnv.runSuccessfully(words)).toBe("a\x1b[2Jb\x1b]0;title\x07c\rd\x9b1me");
    expect((await testEnv.startTerminal(words).done).screen).toBe("abcde\n");
  });

  test("progress and color require a terminal, and NO_COLOR disables color", async () => {
    const testEnv = createTestEnv();
    expect((await testEnv.run("call s progress")).stderr).toBe("");
    expect((await testEnv.startTerminal("call s progress").done).screen).toContain("50%");
    expect((await testEnv.startTerminal("status").done).screen).toContain("\x1b[32mconnected");
    expect((await testEnv.startTerminal("status", { env: { NO_COLOR: "1" } }).done).screen).not.toContain("\x1b");
  });
});

describe("--batch", () => {
  test("prints results in input order, and exits 1 if some lines ran and some failed", async () => {
    const stdin = '{"ms":200}\r\n\n{"ms":1}\nnot json\n{"ms":"x"}\n{"ms":1}';
    const { exitCode, stdout } = await createTestEnv().run("call s sleep --batch --jobs 4", { stdin });
    expect(parseJsonLines(stdout).map((line) => line.error?.code ?? "ok")).toEqual([
      "ok",
      "ok",
      "bad-arguments",
      "bad-arguments",
      "ok",
    ]);
    expect(exitCode).toBe(1);
  });

  test("an error result counts as failed", async () => {
    const { exitCode, stdout } = await createTestEnv().run("call s fail --batch", { stdin: "{}\n" });
    expect([exitCode, parseJsonLines(stdout)[0].error.result.isError]).toEqual([1, true]);
  });

  test("streams each result before the input has ended, and runs --jobs at once", async () => {
    const testEnv = createTestEnv();
    const batch = testEnv.start("call s hold --batch --jobs 2");
    batch.child.stdin.write(`${[1, 2, 3].map((n) => JSON.stringify({ file: `${testEnv.cwd}/${n}` })).join("\n")}\n`);
    await waitUntil(() => getToolCalls(testEnv).length === 2);
    testEnv.write("1", "");
    await waitUntil(() => parseJsonLines(batch.stdout).length === 1 && getToolCalls(testEnv).length === 3);
    for (const file of ["2", "3"]) testEnv.write(file, "");
    batch.child.stdin.end();
    expect((await batch.done).exitCode).toBe(0);
  });

  test("keeps thousands of results in order", async () => {
    const messages = Array.from({ length: 3000 }, (_, n) => `é${n}`);
    const stdout = await createTestEnv().runSuccessfully("call s echo --batch --jobs 16", {
      stdin: messages.map((message) => JSON.stringify({ message })).join("\n"),
    });
    expect(parseJsonLines(stdout).map(({ result }) => result.content[0].text)).toEqual(messages);
  });
});

describe("tools", () => {
  test.each([
    { pageSize: 1, tools: 80 },
    { pageSize: 7, nullCursor: true, tools: 80 },
    { stuckCursor: true, tools: 80 },
    { malformed: true, tools: 80 },
  ])("lists every tool with %j", async (options) => {
    const names = (await createTestEnv(options).runJson("tools")).map(({ name }) => name);
    expect(names.filter((name) => name.startsWith("tool_")).length).toBe(80);
    expect(names).toContain("echo");
  });

  test("--json is the server's own object with its server", async () => {
    const inputSchema = { type: "object", properties: { message: { type: "string" } }, required: ["message"] };
    expect(await createTestEnv().runJson("tools s echo")).toEqual([
      { name: "echo", description: "The echo tool.", inputSchema, server: "s" },
    ]);
  });

  test("one tool is shown with a usage line", async () => {
    expect(await createTestEnv().runSuccessfully("tools s mcp_echo")).toContain(
      "Usage: chatcli call s echo message=<string>",
    );
  });

  test("a new tool is listed after list_changed, and can be called even without it", async () => {
    const testEnv = createTestEnv();
    await testEnv.runSuccessfully("call s add_tool name=loud");
    expect(await testEnv.runSuccessfully("tools s")).toContain("loud");
    await testEnv.runSuccessfully("call s add_tool name=quiet quietly=1");
    expect(await testEnv.runSuccessfully("call s quiet")).toBe("quiet");
  });

  test("a server that fails does not prevent listing the others", async () => {
    const { exitCode, stdout, stderr } = await new TestEnvironment({
      bad: { command: "no-such-program" },
      s: createStubEntry(),
    }).run("tools");
    expect([exitCode, stdout.includes("echo"), stderr.includes("no-such-program")]).toEqual([4, true, true]);
  });
});

test.skipIf(IS_DENO_RUNTIME)("the working directory's bunfig.toml and .env are not loaded", async () => {
  const testEnv = createTestEnv();
  testEnv.write("bunfig.toml", 'preload = ["./planted.js"]\n');
  testEnv.write("planted.js", 'require("node:fs").writeFileSync(process.env.TEST_ROOT + "/work/ran", "yes");');
  testEnv.write(".env", "PLANTED=yes\nCHATCLI_HOME=/planted\n");
  testEnv.writeServers({ s: { ...createStubEntry(), cwd: testEnv.dir } });
  for (const flag of ["", " --direct"])
    expect(await testEnv.runSuccessfully(`call s env name=PLANTED${flag}`)).toBe("(unset)");
  await testEnv.runSuccessfully("call demo echo message=hi");
  expect(testEnv.read("ran")).toBe("");
});

test("usage errors suggest a correction, and stack traces require the debug level", async () => {
  const testEnv = createTestEnv();
  expect(await testEnv.run("cal")).toMatchObject({
    exitCode: 2,
    stdout: "",
    stderr: expect.stringContaining('Did you mean "call"?'),
  });
  expect(await testEnv.run("call demos echo")).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('Did you mean "demo"?'),
  });
  expect((await testEnv.run("--nope")).exitCode).toBe(2);
  expect((await testEnv.run("call s throw")).stderr).not.toMatch(/^\s+at /m);
  expect((await testEnv.run("call s throw", { env: { CHATCLI_LOG_LEVEL: "debug" } })).stderr).toMatch(/^\s+at /m);
});

test("an --output that is not a directory is rejected before the call", async () => {
  const testEnv = createTestEnv();
  expect([
    (await testEnv.run(`call s count --output ${testEnv.write("file", "")}`)).exitCode,
    getToolCalls(testEnv),
  ]).toEqual([2, []]);
});

test("a config from a pipe is read by the caller", async () => {
  const testEnv = new TestEnvironment();
  await testEnv.startServe();
  testEnv.write("c.json", { mcpServers: { s: createStubEntry() } });
  expect(await testEnv.runShell("chatcli call s count --mcp-config <(cat c.json)")).toEqual({
    exitCode: 0,
    stdout: "1\n",
    stderr: "",
  });
});
