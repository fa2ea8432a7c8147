import { describe, expect, test } from "bun:test";
import { dirname, join } from "node:path";
import { NETWORK_NAMESPACE_COMMAND } from "../../support/playwright.ts";
import {
  createEverythingEntry,
  createFixtureEntry,
  createStubEntry,
  getFixturePath,
  getReceivedMessages,
  startHttpServer,
} from "../../support/servers.ts";
import { PROJECT_ROOT, parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const SECRET = "s3cret-value-123";
const createLogCall = (data) => [
  "notify",
  "method=notifications/message",
  `params:=${JSON.stringify({ level: "info", data })}`,
];

describe.each(["warm", "--direct", "serve"])("%s", (mode) => {
  async function setUpCall() {
    const testEnv = new TestEnvironment({ s: { ...createStubEntry({ say: "KEY" }), env: { KEY: SECRET } } });
    if (mode === "serve") await testEnv.startServe();
    return (...args) => testEnv.run(["call", "s", ...args, ...(mode === "--direct" ? [mode] : [])]);
  }

  test("-v shows stderr, logs and progress with no terminal, and no secret", async () => {
    const call = await setUpCall();
    const { stdout, stderr } = await call("stderr", `message=key ${SECRET}`, "-v");
    expect([stdout, stderr.split("\n").at(-2)]).toEqual(["logged\n", "[s] key ***"]);
    expect((await call(...createLogCall(`key ${SECRET}`), "-v")).stderr).toContain("[s] info: key ***\n");
    expect((await call("progress", "--verbose")).stderr).toContain("progress: 50%\nprogress: 100%\n");
    expect(parseJsonLines((await call("stderr", "message=x", "-v", "--json")).stderr)).toContainEqual({ log: "[s] x" });
    expect((await call("stderr", "message=x")).stderr).toBe("");
  });

  test("--trace shows each message with its time, and no secret", async () => {
    const { stdout, stderr } = await (await setUpCall())("echo", `message=${SECRET}`, "--trace");
    expect(stderr).toMatch(
      /^\[s \d+\.\d{3}s\] -> .*"tools\/call".*"message":"\*\*\*".*\n\[s .*\] <- .*"text":"\*\*\*"/m,
    );
    expect([stdout, stderr.includes(SECRET), stderr.includes('"initialize"')]).toEqual([
      `${SECRET}\n`,
      false,
      mode !== "serve",
    ]);
  });
});

test("CHATCLI_LOG_LEVEL=debug is equivalent to -v", async () => {
  const { stderr } = await new TestEnvironment({ s: createStubEntry() }).run("call s stderr message=x", {
    env: { CHATCLI_LOG_LEVEL: "debug" },
  });
  expect(stderr).toBe("[s] x\n");
});

test("a batch shows each line once", async () => {
  const lines = Array.from({ length: 40 }, (_, index) => `n${index}`);
  const stdin = lines.map((message) => JSON.stringify({ message })).join("\n");
  const { stderr } = await new TestEnvironment({ s: createStubEntry() }).run("call s stderr --batch --jobs 8 -v", {
    stdin,
  });
  expect(stderr).toBe(lines.map((line) => `[s] ${line}\n`).join(""));
});

test.each(["-v", "--trace"])("%s shows nothing of another caller's requests", async (flag) => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const otherCall = testEnv.start(`call s hold file=${testEnv.cwd}/private`);
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
  const verboseCall = testEnv.start(`call s hold file=${testEnv.cwd}/mine ${flag}`);
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 2);
  for (const args of [
    ["echo", "message=private"],
    ["stderr", "message=private"],
    createLogCall("private"),
    ["progress"],
  ])
    await testEnv.runSuccessfully(["call", "s", ...args]);
  testEnv.write("private", "");
  await otherCall.done;
  testEnv.write("mine", "");
  const { stderr } = await verboseCall.done;
  expect(stderr).toContain("another caller is using this server");
  expect(stderr).not.toMatch(/private|notifications\/progress/);
  expect(stderr.split("held").length - 1).toBe(flag === "--trace" ? 1 : 0);
});

test.each(["http", "sse"])("--trace shows HTTP statuses over %s, and asks for logs", async (transport) => {
  const testEnv = new TestEnvironment({
    web: { ...(await createEverythingEntry(transport)), headers: { "X-Key": SECRET } },
  });
  const { stderr } = await testEnv.run("call web echo message=hi --trace");
  expect(stderr).toMatch(/"initialize".*HTTP 20\d for POST http:\/\/127\.0\.0\.1/s);
  expect([stderr.includes("logging/setLevel"), stderr.includes("Echo: hi"), stderr.includes(SECRET)]).toEqual([
    true,
    true,
    false,
  ]);
});

test("a modern server is asked for logs with the request", async () => {
  const { url } = await startHttpServer(createFixtureEntry("modern"), "/mcp");
  expect((await new TestEnvironment().run(`call ${url} runs --trace`)).stderr).toMatch(
    /"tools\/call".*logLevel":"debug"/,
  );
});

test("status of one server adds its self-description", async () => {
  const testEnv = new TestEnvironment({ every: await createEverythingEntry("stdio") });
  const output = await testEnv.runSuccessfully("status every");
  expect(output).toMatch(/^Version +mcp-servers\/everything \d.*\nProtocol +2025-11-25\nCapabilities .*logging/m);
  expect(output).toMatch(/^Instructions +# Everything/m);
  expect(await testEnv.runSuccessfully("status")).not.toContain("Instructions");

  const { url } = await startHttpServer(createFixtureEntry("events", testEnv.write("events", "")), "/mcp");
  expect((await testEnv.runJson(`status ${url}`)).servers[0]).toMatchObject({
    serverInfo: { name: "events", version: "1" },
    protocol: "2026-07-28",
    events: ["build"],
  });
});

const FASTMCP = Bun.which("fastmcp", { PATH: `${PROJECT_ROOT}/node_modules/.cache/fastmcp/bin:${process.env.PATH}` });

describe.skipIf(!FASTMCP)("the cause is shown when a FastMCP server has", () => {
  const [command, ...isolationArgs] = NETWORK_NAMESPACE_COMMAND;
  const createTestEnvWith = (...args) =>
    new TestEnvironment({
      s: { command, args: [...isolationArgs, join(dirname(FASTMCP), "python"), getFixturePath("broken.py"), ...args] },
    });

  test("an exception, a stray print or a wrong schema", async () => {
    const testEnv = createTestEnvWith();
    expect((await testEnv.run("call s exception -v")).stderr).toContain("ZeroDivisionError: division by zero");
    expect((await testEnv.run("call s stray_print -v")).stderr).toContain("(stdout, not MCP) got here");
    expect((await testEnv.run("call s stray_dots -v --timeout 5")).stderr).toContain("working...");
    expect((await testEnv.run("call s wrong_schema")).stderr).toContain("'sunny' is not of type 'integer'");
    const { stdout, stderr } = await testEnv.run("call s chatty -v");
    expect([stdout, stderr.includes("[s] info: looking it up\n"), stderr.includes("progress: 50%")]).toEqual([
      "[]\n",
      true,
      true,
    ]);
  });

  test("a slow start", async () => {
    const testEnv = createTestEnvWith("slow");
    const call = testEnv.start("call s chatty -v");
    await waitUntil(() => call.stderr.includes("[s] loading the model"), 50_000);
    call.child.kill("SIGINT");
    await call.done;
    expect((await testEnv.run("call s chatty --timeout 200ms")).stderr).toContain("did not start within 200ms");
  });

  test("a missing variable", async () => {
    expect((await createTestEnvWith("variable").run("call s chatty")).stderr).toContain("KeyError: 'WEATHER_KEY'");
  });
});
