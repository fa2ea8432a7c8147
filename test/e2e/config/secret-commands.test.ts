import { expect, test } from "bun:test";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { createProjectEnvironment } from "../../support/config.ts";
import { startProtectedServer } from "../../support/mocks/oauth.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { allocatePort, createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { startPostReceiver } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const ECHO_CALL = "call s echo message=hi";

/** Puts a program named `secret` on the PATH, and returns a function that counts its runs. */
function installSecretProgram(testEnv, body) {
  chmodSync(testEnv.write("../bin/secret", `#!/bin/sh\necho run >> "$TEST_ROOT/runs"\n${body}\n`), 0o755);
  testEnv.env.PATH = `${testEnv.dir}/bin:${testEnv.env.PATH}`;
  return () => testEnv.read("../runs").split("\n").length - 1;
}

/** Starts a server that accepts only its current `token`, in a header or in the query. */
async function startTokenServer(token) {
  const server = await startStubHttpServer();
  server.token = token;
  server.intercept = (request, response) => {
    request.accepted = `${request.headers.authorization} ${request.url}`.includes(server.token);
    return !request.accepted && response.writeHead(401).end(`no: ${request.headers.authorization} ${request.url}`);
  };
  return server;
}

test.each([[""], [" --direct"]])("a command runs once for a start, with no shell%s", async (flags) => {
  const value = "${cmd-once:secret 'a b' ${WORD} $(id) {{.X}}}";
  const testEnv = new TestEnvironment({
    s: { ...createFixtureEntry("stub-stdio", "{}", value), env: { KEY: value } },
  });
  const getRunCount = installSecretProgram(testEnv, 'printf "[%s]" "$@" "$PWD"; echo');
  testEnv.env.WORD = "c'; d";
  const expected = `[a b][c'; d][$(id)][{{.X}}][${testEnv.cwd}]`;
  expect(await testEnv.runSuccessfully(`call s env name=KEY${flags}`)).toBe(expected);
  expect(JSON.parse(await testEnv.runSuccessfully(`call s argv${flags}`))).toEqual([expected]);
  expect(getRunCount()).toBe(flags ? 2 : 1);
});

test("callers whose environment or directory differs never share a remote instance", async () => {
  const server = await startStubHttpServer();
  const testEnv = new TestEnvironment({
    s: { url: "${cmd:cat ${TEST_ROOT}/url}", headers: { "X-Who": "${cmd-once:secret}" } },
  });
  testEnv.write("../url", server.url);
  installSecretProgram(testEnv, 'echo "$PROFILE in $(basename "$PWD")"');
  testEnv.write("other/file", "");
  for (const [PROFILE, directory] of [
    ["dev", ""],
    ["prod", ""],
    ["dev", "other"],
    ["dev", ""],
  ])
    await testEnv.runSuccessfully(ECHO_CALL, { env: { PROFILE }, cwd: join(testEnv.cwd, directory) });
  const callers = server.getRequests("tools/call").map(({ headers }) => headers["x-who"]);
  expect(callers).toEqual(["dev in work", "prod in work", "dev in other", "dev in work"]);
  expect(server.getRequests("initialize").length).toBe(3);
});

test.each([
  ["a header", (url) => ({ url, auth: { type: "bearer", token: "${cmd-once:secret}" } })],
  ["the URL", (url) => ({ url: `${url}?key=\${cmd-once:secret}` })],
])("after a 401 the command runs again, once, and each call runs once: %s", async (_, entry) => {
  const server = await startTokenServer("first-token");
  const testEnv = new TestEnvironment({ s: entry(server.url) });
  const getRunCount = installSecretProgram(testEnv, 'cat "$TEST_ROOT/token"');
  testEnv.write("../token", "first-token\n");
  await testEnv.runSuccessfully(ECHO_CALL);
  server.token = "second-token";
  testEnv.write("../token", "second-token\n");
  await testEnv.runSuccessfully("call s count --batch --jobs 4", { stdin: "{}\n".repeat(4) });
  expect([getRunCount(), server.getRequests("tools/call").filter(({ accepted }) => accepted).length]).toEqual([2, 5]);
  expect(server.getRequests("initialize").length).toBe(1);

  server.token = "third-token";
  const { exitCode, stderr } = await testEnv.run(ECHO_CALL);
  expect([exitCode, stderr.includes("second-token"), stderr.includes("***")]).toEqual([7, false, true]);
});

test("a secret in the URL can be renewed repeatedly in one session", async () => {
  const server = await startTokenServer("");
  const testEnv = new TestEnvironment({ s: { url: `${server.url}?key=\${cmd-once:secret}` } });
  installSecretProgram(testEnv, 'cat "$TEST_ROOT/token"');
  for (server.token of ["first-token", "second-token", "third-token"]) {
    testEnv.write("../token", server.token);
    expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  }
  expect(server.getRequests("initialize").length).toBe(1);
});

test("a failed command with a pipe gets the hint that there is no shell", async () => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), env: { KEY: "${cmd:cat absent | head -1}" } } });
  expect(await testEnv.run(ECHO_CALL)).toMatchObject({ exitCode: 3, stderr: expect.stringContaining("${cmd:sh -c") });
});

test("its output is redacted in logs and in recorded messages", async () => {
  const testEnv = new TestEnvironment({
    s: {
      command: "sh",
      args: ["-c", 'echo "key $KEY" >&2; exec "$@"', "sh", createStubEntry().command, ...createStubEntry().args],
      env: { KEY: "${cmd:secret}" },
    },
  });
  installSecretProgram(testEnv, "echo hunter2-hunter2");
  await testEnv.startServe();
  await testEnv.runSuccessfully("call s flood count=1 content=hunter2-hunter2");
  await waitUntil(async () => (await testEnv.runSuccessfully("channels list")).includes("***"));
  expect(await testEnv.runSuccessfully("logs s")).toContain("key ***");
  expect((await testEnv.runShell('grep -rl hunter2 "$HOME/.chatcli"')).stdout).toBe("");
});

test.each([
  ["${cmd:secret}", "echo partial-secret; echo vault is locked >&2; exit 5", "failed (exit 5): vault is locked"],
  ["${cmd:secret}", "echo", "printed nothing"],
  ["${cmd:secret}", "yes", "more than 64 KiB"],
  ["${cmd:secret}", "printf '\\377'", "not UTF-8"],
  ["${cmd:no-such-program}", "", "cannot start (ENOENT)"],
  ["${cmd:secret ${UNSET}}", "", "needs the variable UNSET"],
  ["${cmd:secret 'a}", "", "unclosed quote"],
  ["${cmd:secret", "", "unclosed quote or brace"],
  ["${cmd:secret ${cmd:secret}}", "", "holds another"],
])("%s (%s) stops the start, with the reason", async (KEY, body, reason) => {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), env: { KEY } } });
  installSecretProgram(testEnv, body);
  const { exitCode, stderr } = await testEnv.run(ECHO_CALL);
  expect([exitCode, stderr, getReceivedMessages(testEnv)]).toEqual([3, expect.stringContaining(reason), []]);
  expect(stderr).not.toContain("partial-secret");
});

test("a command that hangs blocks no other server, and is terminated when its caller is interrupted", async () => {
  const testEnv = new TestEnvironment({
    s: { ...createStubEntry(), env: { KEY: "${cmd:secret}" } },
    other: createStubEntry(),
  });
  const getRunCount = installSecretProgram(testEnv, "sleep 1000");
  const waiting = testEnv.start(ECHO_CALL);
  await waitUntil(getRunCount);
  expect(await testEnv.runSuccessfully("call other count")).toBe("1");
  waiting.child.kill("SIGINT");
  expect((await waiting.done).exitCode).toBe(130);
  await waitUntil(() => !testEnv.listProcesses().some(({ command }) => command.includes("sleep 1000")));
});

test("nothing runs for an untrusted entry, for a listing, or from a URL on the command line", async () => {
  const server = await startStubHttpServer();
  const testEnv = createProjectEnvironment({ s: { url: server.url, headers: { "X-Key": "${cmd:secret --for s}" } } });
  const getRunCount = installSecretProgram(testEnv, "echo value");
  for (const command of [ECHO_CALL, "login s", "logout s"]) expect((await testEnv.run(command)).exitCode).toBe(6);
  expect((await testEnv.run(`tools ${server.url}?k=\${cmd:secret}`)).exitCode).toBe(2);
  await testEnv.run("serve --detach");
  await testEnv.runSuccessfully("serve --stop");
  expect((await testEnv.run("trust --yes")).stderr).toMatch(/also runs +secret --for s/);
  for (const command of ["config list", "config validate", "config show s"]) await testEnv.runSuccessfully(command);
  expect(getRunCount()).toBe(0);
  expect([await testEnv.runSuccessfully(ECHO_CALL), getRunCount()]).toEqual(["hi", 1]);
});

test("login takes a client's secret from a command", async () => {
  const server = await startProtectedServer();
  const oauth = { grant: "client_credentials", clientId: "known-app", clientSecret: "${cmd:secret}" };
  const testEnv = new TestEnvironment({ s: { url: server.url, oauth } });
  installSecretProgram(testEnv, "echo known-secret");
  await testEnv.runSuccessfully("login s");
  expect([await testEnv.runSuccessfully(ECHO_CALL), server.auth.getTokenRequests("client_credentials").length]).toEqual(
    ["hi", 1],
  );
});

test("a webhook's secret and a post's header may come from a command", async () => {
  const [target, port] = [await startStubHttpServer({ intercept: (_, response) => response.end() }), allocatePort()];
  const testEnv = new TestEnvironment();
  installSecretProgram(testEnv, 'echo "value-for-$1"');
  const post = { url: target.url, headers: { "X-Key": "${cmd:secret post}" } };
  testEnv.write("../.chatcli/mcp/triggers.json", {
    sources: [{ name: "in", webhook: { secret: "${cmd:secret hook}" } }],
    rules: [{ name: "out", server: "in", mode: "auto", action: { post } }],
  });
  await testEnv.startServe(["--listen", String(port)]);
  const request = { method: "POST", body: "{}", headers: { authorization: "Bearer value-for-hook" } };
  await waitUntil(async () => (await fetch(`http://127.0.0.1:${port}/hooks/in`, request)).ok);
  expect((await waitUntil(() => target.requests[0])).headers["x-key"]).toBe("value-for-post");
});

test("in a post, ${cmd:…} runs for each firing and ${cmd-once:…} only for the first", async () => {
  const { url, posts } = startPostReceiver();
  const testEnv = new TestEnvironment();
  installSecretProgram(testEnv, 'wc -l < "$TEST_ROOT/runs"');
  const headers = { "X-Once": "${cmd-once:secret}", "X-Each": "${cmd:secret}" };
  testEnv.writeRules([{ name: "out", channel: "ci", mode: "auto", action: { post: { url, headers } } }]);
  await testEnv.startServe();
  for (const content of ["first", "second"]) await testEnv.runSuccessfully(`channels send ci ${content}`);
  await waitUntil(() => posts.length === 2);
  expect(posts.map(({ headers }) => `${headers["x-once"]} ${headers["x-each"]}`)).toEqual(["1 2", "1 3"]);
});

test("a ${cmd-once:…} is shown in the trust review, and refused in a URL on the command line", async () => {
  const testEnv = createProjectEnvironment({ s: { command: "server", env: { KEY: "${cmd-once:secret --for s}" } } });
  expect((await testEnv.run("trust")).stderr).toMatch(/also runs +secret --for s/);
  expect((await testEnv.run("tools http://127.0.0.1:1/?k=${cmd-once:secret}")).exitCode).toBe(2);
});
