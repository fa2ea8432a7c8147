import { expect, test } from "bun:test";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { emitMessage } from "../../support/channels.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createFixtureEntry, createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const SECRET = "tok-5ecret-value";

function findFilesContaining(testEnv, text) {
  const paths = readdirSync(testEnv.home, { recursive: true }).map((name) => join(testEnv.home, name));
  return paths.filter(
    (path) => statSync(path, { throwIfNoEntry: false })?.isFile() && testEnv.read(path).includes(text),
  );
}

test("a known secret is redacted in a server's notifications, elicitations and errors", async () => {
  const echoSecret = async ({ id, method, params }, { send, ask, write }) => {
    if (method !== "tools/call") return;
    const token = process.env.TOKEN;
    const progressToken = params._meta.progressToken;
    send({ method: "notifications/progress", params: { progressToken, progress: 1, message: `using ${token}` } });
    send({ method: "notifications/message", params: { level: "error", data: { [token]: [`got ${token}`] } } });
    send({ method: "channel/message", params: { channel: token, content: `sent ${token}`, metadata: { token } } });
    write(`stray ${token}\n`);
    await ask(`use ${token}?`);
    send({ id, error: { code: -32000, message: `bad ${token}`, data: token } });
    return true;
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(echoSecret, { env: { TOKEN: "${TOKEN}" } }) });
  testEnv.env.TOKEN = SECRET;
  await testEnv.startServe();
  const call = testEnv.startTerminal("call s t");
  await call.answerPrompt("Send this?", "n");
  const { screen } = await call.done;
  for (const expectedText of ["using ***", "use ***?", "bad ***"]) expect(screen).toContain(expectedText);
  await waitUntil(async () => (await testEnv.runSuccessfully("channels list")).includes("sent ***"));
  expect(await testEnv.runSuccessfully("logs s")).toContain("stray ***");
  expect(screen).not.toContain(SECRET);
  expect(findFilesContaining(testEnv, SECRET)).toEqual([]);
});

test("a known secret is redacted in a tool error and in a malformed response, and stays in a result", async () => {
  const echoSecret = ({ id, method, params }, { write, text }) => {
    if (method !== "tools/call") return;
    const { as } = params.arguments;
    if (as !== "broken") return { ...text(`got ${process.env.TOKEN}`), isError: as === "failure" };
    return !write(`{"jsonrpc":"2.0","id":${id},"result":{"key":${process.env.TOKEN}}}\n`);
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(echoSecret, { env: { TOKEN: "t0k3nHead-tail" } }) });
  expect(await testEnv.runSuccessfully("call s t as=result")).toBe("got t0k3nHead-tail");
  expect(await testEnv.run("call s t as=failure")).toMatchObject({ exitCode: 1, stderr: "error: t failed: got ***\n" });
  const { stderr } = await testEnv.run("call s t as=broken");
  expect([stderr.includes("not valid JSON"), stderr.includes("t0k3n")]).toEqual([true, false]);
  expect(await testEnv.runSuccessfully("logs s")).toContain('{"key":***}');
});

test("a message keeps a setting and an id from env, and loses a password", async () => {
  const testEnv = new TestEnvironment({
    s: { ...createStubEntry(), env: { STAGE: "production", DB_PASSWORD: "swordfish", ID: "a1b2c3d4" } },
  });
  await testEnv.startServe();
  await emitMessage(testEnv, "alerts", "production swordfish a1b2c3d4");
  expect(await testEnv.runSuccessfully("channels list")).toContain("production *** a1b2c3d4");
});

test("a known secret is redacted in events", async () => {
  const testEnv = new TestEnvironment();
  const file = testEnv.write("builds", "");
  testEnv.writeServers({ s: { ...createFixtureEntry("events", file), events: ["build"], env: { TOKEN: "${TOKEN}" } } });
  testEnv.env.TOKEN = SECRET;
  await testEnv.startServe();
  testEnv.write("builds", `failed with ${SECRET}\n`);
  await waitUntil(async () => (await testEnv.runSuccessfully("channels list")).includes("failed with ***"));
  expect(findFilesContaining(testEnv, SECRET)).toEqual([]);
});

test.each([
  ["pages", ({ method, id }) => method === "tools/list" && { tools: [], nextCursor: `c${id}` }],
  [
    "bytes",
    ({ method, id }) => method === "tools/list" && { tools: [{ name: "x".repeat(4e6) }], nextCursor: `c${id}` },
  ],
])("an infinite list is rejected at the limit on %s", async (_, hook) => {
  expect(await new TestEnvironment({ s: createScriptedEntry(hook) }).run("tools s")).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("limit of 10,000 pages or 64 MiB"),
  });
});

test("a server that sends requests and reads no response is disconnected", async () => {
  const sendRepeatedly = ({ method }) => {
    if (method !== "tools/call") return;
    const { writeSync } = process.getBuiltinModule("node:fs");
    for (let id = 0; ; id++) {
      try {
        writeSync(1, `{"jsonrpc":"2.0","method":"ping","id":${id}}\n`);
      } catch {}
    }
  };
  expect(await new TestEnvironment({ s: createScriptedEntry(sendRepeatedly) }).run("call s t")).toMatchObject({
    exitCode: 8,
    stderr: expect.stringContaining("1000 requests with unread responses"),
  });
});

test("a server that leaves 256 MiB of input unread is restarted", async () => {
  const blockOnFirstCall = ({ method }) => {
    const fs = process.getBuiltinModule("node:fs");
    if (method !== "tools/call" || fs.existsSync("stuck")) return;
    fs.writeFileSync("stuck", "");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(blockOnFirstCall) });
  const batch = testEnv.start("call s t --batch --jobs 40", { stdin: `{"a":"${"x".repeat(2 ** 23)}"}\n`.repeat(36) });
  await waitUntil(() => testEnv.read("../journal.jsonl").split("(started)").length === 3, 50_000);
  expect(await testEnv.runSuccessfully("call s t")).toBe("ran");
  batch.child.kill("SIGINT");
  await batch.done;
});

test("progress is rate-limited, and the result still arrives", async () => {
  const sendRepeatedly = ({ method, params }, { send }) => {
    const progressToken = params?._meta?.progressToken;
    for (let progress = 0; method === "tools/call" && progress < 100_000; progress++)
      send({ method: "notifications/progress", params: { progressToken, progress } });
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(sendRepeatedly) });
  const startedAt = Date.now();
  const { stdout, stderr } = await testEnv.run("call s t -v");
  const seconds = Math.ceil((Date.now() - startedAt) / 1000) + 1;
  const reportCount = stderr.split("progress:").length - 1;
  expect(stdout).toBe("ran\n");
  expect(reportCount).toBeWithin(1000, 1000 * seconds + 1);
});

test("only the 50 newest cookies are kept, and none over 4 KiB", async () => {
  const createCookies = (firstIndex, count) => Array.from({ length: count }, (_, index) => `c${firstIndex + index}=1`);
  const cookiesByMethod = {
    initialize: createCookies(0, 40),
    "tools/list": [...createCookies(40, 20), `big=${"x".repeat(4096)}`],
  };
  const intercept = ({ message }, response) =>
    void response.setHeader("set-cookie", cookiesByMethod[message.method] ?? []);
  const server = await startStubHttpServer({ intercept });
  await new TestEnvironment({ s: { url: server.url } }).runSuccessfully("call s count");
  expect(server.getRequests("tools/call")[0].headers.cookie.split("; ").sort()).toEqual(createCookies(10, 50).sort());
});
