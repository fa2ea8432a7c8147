import { describe, expect, test } from "bun:test";
import { chmodSync, existsSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { listFirings, waitForFinishedFirings } from "../../support/channels.ts";
import { allocatePort, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines } from "../../support/test-environment.ts";
import {
  listStoredMessages,
  startPostReceiver,
  startWebhookServe,
  WEBHOOK_SOURCE,
  writeTriggersFile,
} from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const INJECTION_TEXT = `"'; touch pwned; $(touch pwned) \`id\` \${HOOK_SECRET} {{seq}} \\ \r\nX-Evil: 1\n</b> é`;
const createAutoRule = (action, overrides) => ({ name: "r", mode: "auto", action, ...overrides });
const createShellAction = (script) => ({ run: ["sh", "-c", script] });
const waitForSocketRemoval = (testEnv) => waitUntil(() => !existsSync(`${testEnv.home}/run/serve.sock`));
const summarizeFirings = async (testEnv) => (await listFirings(testEnv)).map(({ rule, state }) => `${rule} ${state}`);

describe("run", () => {
  test("the message is on stdin and in the environment, and stays text", async () => {
    const script =
      'cat > stdin; printf %s "$CHATCLI_CONTENT" > content; echo $CHATCLI_SERVER $CHATCLI_CHANNEL $CHATCLI_SEQ "[$HOOK_SECRET]" $PASSED';
    const rules = [createAutoRule(createShellAction(script), { pass_env: ["PASSED"] })];
    const { testEnv, post } = await startWebhookServe({ rules }, { env: { PASSED: "passed-secret" } });
    await post(INJECTION_TEXT);
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([{ state: "done", output: "hook default 1 [] ***\n" }]);
    expect([JSON.parse(testEnv.read("stdin")), testEnv.read("content")]).toEqual([
      (await listStoredMessages(testEnv))[0],
      INJECTION_TEXT,
    ]);
    expect(existsSync(`${testEnv.cwd}/pwned`)).toBe(false);

    const oversizedContent = `a\0b${"€".repeat(200_000)}`;
    await post(oversizedContent);
    expect((await waitForFinishedFirings(testEnv, 2))[1].state).toBe("done");
    expect(JSON.parse(testEnv.read("stdin")).content).toBe(oversizedContent);
    expect(testEnv.read("content")).toMatch(/^a\uFFFDb€+… \[cut\]$/);
  });

  test("actions keep their order within a rule, and wait neither for another rule nor for the agent", async () => {
    const blocked = ["sh", "-c", "exec sleep 60"];
    const rules = [
      { name: "agent", mode: "auto", prompt: "p", tools: ["x"], command: blocked },
      createAutoRule({ run: blocked }, { name: "hanging" }),
      createAutoRule(createShellAction('echo "$CHATCLI_CONTENT" >> order')),
    ];
    const { testEnv, post } = await startWebhookServe({ rules });
    const numbers = Array.from({ length: 41 }, (_, n) => String(n));
    for (const number of numbers) await post(number);
    await waitUntil(() => testEnv.read("order") === `${numbers.join("\n")}\n`);
  });

  test("a failure is never repeated, and a program that cannot start is retried until it starts", async () => {
    const rules = [
      createAutoRule(createShellAction("echo ran >> runs; exit 3")),
      createAutoRule({ run: ["./later.sh"] }, { name: "later" }),
    ];
    const { testEnv, post } = await startWebhookServe({ rules });
    await post("x");
    await waitUntil(async () => (await listFirings(testEnv))[1].reason.includes("cannot start (ENOENT); trying again"));
    chmodSync(testEnv.write("later.sh", "#!/bin/sh\necho later >> runs"), 0o700);
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([
      { state: "failed", reason: "the command exited with code 3" },
      { state: "done", reason: null },
    ]);
    expect(testEnv.read("runs").split("\n").sort()).toEqual(["", "later", "ran"]);
    expect(await testEnv.runSuccessfully("status")).toContain("1 run failed in 24 hours");
  });

  test("a firing over maxRunsPerHour is skipped, and status reports it", async () => {
    const { testEnv, post } = await startWebhookServe({
      rules: [createAutoRule(createShellAction("true"), { maxRunsPerHour: 2 })],
    });
    for (const content of "abc") await post(content);
    expect((await waitForFinishedFirings(testEnv, 3)).map(({ state }) => state)).toEqual(["done", "done", "skipped"]);
    expect(await testEnv.runJson("status")).toMatchObject({
      runs: { skipped: 1 },
      warnings: [expect.stringMatching(/rule "r" cannot run: .* 2 times in the last hour \(maxRunsPerHour\)/)],
    });
  });
});

test("an action whose rule is deleted during an attempt is not retried", async () => {
  const { testEnv, post } = await startWebhookServe({
    rules: [createAutoRule({ call: { server: "s", tool: "count" } })],
  });
  testEnv.writeServers({ s: { command: "sh", args: ["-c", "until test -e fail; do sleep 0.05; done"] } });
  await post("x");
  await waitUntil(async () => (await listFirings(testEnv))[0].state === "running");
  writeTriggersFile(testEnv, { sources: [WEBHOOK_SOURCE], rules: [] });
  await waitUntil(() => testEnv.read(`${testEnv.home}/chatcli.log`).includes("0 rules active"));
  testEnv.write("fail", "");
  expect(await waitForFinishedFirings(testEnv)).toMatchObject([{ state: "cancelled", reason: "its rule was deleted" }]);
});

describe("post", () => {
  test("the body is valid JSON with each value's type, and variables expand only in the URL and headers", async () => {
    const endpoint = startPostReceiver({
      createResponse: (request) => new Response(`got ${request.headers.get("authorization")}`),
    });
    const body = { text: "say {{data.text}}!", id: "{{data.id}}", all: ["{{data.list}}", "{{seq}}", "{{data.no}}"] };
    const action = { post: { url: "${CHAT}/room", headers: { Authorization: "Bearer ${TOKEN}" }, body } };
    const env = { CHAT: `${endpoint.url}/secret-path`, TOKEN: "secret-token" };
    const { testEnv, post } = await startWebhookServe({ rules: [createAutoRule(action)] }, { env });
    await post(`{"text": ${JSON.stringify(INJECTION_TEXT)}, "id": 1790123456789012345, "list": [true, {}]}`);
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([{ state: "done", output: "got ***" }]);
    expect(endpoint.posts).toMatchObject([
      {
        path: "/secret-path/room",
        headers: { authorization: "Bearer secret-token", "content-type": "application/json" },
        text: `{"text":${JSON.stringify(`say ${INJECTION_TEXT}!`)},"id":1790123456789012345,"all":[[true,{}],1,null]}`,
      },
    ]);
    expect((await testEnv.runShell("grep -rla secret-[pt] ~/.chatcli")).stdout).toBe("");
  });

  test("an endpoint that recovers from an outage gets each post in order, also across a restart", async () => {
    const port = allocatePort();
    const rules = [createAutoRule({ post: { url: `http://127.0.0.1:${port}/hidden`, body: "{{content}}" } })];
    const { testEnv, post, serve } = await startWebhookServe({ rules });
    for (const content of "abc") await post(content);
    const [first] = await waitUntil(
      async () => (await listFirings(testEnv)).filter(({ reason }) => reason).slice(0, 1)[0] && listFirings(testEnv),
    );
    expect(first.prompt).toBe(`post http://127.0.0.1:${port}/… "a"`);
    await testEnv.runSuccessfully("serve --stop");
    await serve();
    const endpoint = startPostReceiver({ port });
    await waitForFinishedFirings(testEnv, 3);
    expect(endpoint.getJsonBodies()).toEqual(["a", "b", "c"]);
  });

  test("a post that is rejected with 429 is sent again, before the next", async () => {
    const statuses = [200, 429, 429, 200, 200];
    const endpoint = startPostReceiver({ createResponse: () => new Response("", { status: statuses.shift() }) });
    const { testEnv, post } = await startWebhookServe({
      rules: [createAutoRule({ post: { url: endpoint.url, body: "{{content}}" } })],
    });
    for (const content of "abc") await post(content);
    expect((await waitForFinishedFirings(testEnv, 3)).map(({ state }) => state)).toEqual(["done", "done", "done"]);
    expect(endpoint.getJsonBodies()).toEqual(["a", "b", "b", "b", "c"]);
  });

  test("stopping serve lets a post that is running finish, and interrupts one that does not", async () => {
    const slow = startPostReceiver({
      createResponse: () => waitForSocketRemoval(testEnv).then(() => new Response("ok")),
    });
    const hanging = startPostReceiver({ createResponse: () => new Promise(() => {}) });
    const rules = Object.entries({ slow, hanging }).map(([name, { url }]) =>
      createAutoRule({ post: { url } }, { name }),
    );
    const { testEnv, post } = await startWebhookServe({ rules });
    await post("x");
    await waitUntil(() => slow.posts.length + hanging.posts.length === 2);
    await testEnv.runSuccessfully("serve --stop");
    expect(await summarizeFirings(testEnv)).toEqual(["slow done", "hanging interrupted"]);
  });

  test("a post that ends while serve stops is recorded once state.db is unlocked", async () => {
    const endpoint = startPostReceiver({
      createResponse: () => waitForSocketRemoval(testEnv).then(() => new Response("ok")),
    });
    const { testEnv, post } = await startWebhookServe({ rules: [createAutoRule({ post: { url: endpoint.url } })] });
    await post("x");
    await waitUntil(() => endpoint.posts.length === 1);
    const database = new DatabaseSync(`${testEnv.home}/mcp/state.db`);
    database.exec("BEGIN IMMEDIATE");
    const stopped = testEnv.runSuccessfully("serve --stop");
    await waitForSocketRemoval(testEnv);
    // A blocked write in serve is not observable, so the lock is held for part of STOP_GRACE_MS.
    await Bun.sleep(200);
    database.close();
    await stopped;
    expect(await summarizeFirings(testEnv)).toEqual(["r done"]);
  });

  test("a post fails after maxAge, and suppresses no duplicate", async () => {
    const port = allocatePort();
    const rules = [createAutoRule({ post: { url: `http://127.0.0.1:${port}` } }, { dedupWindow: "1h" })];
    const { testEnv, post, serve } = await startWebhookServe({ rules });
    await post("x");
    await waitUntil(async () => (await listFirings(testEnv))[0].reason);
    await testEnv.runSuccessfully("serve --stop");
    const database = new DatabaseSync(`${testEnv.home}/mcp/state.db`);
    database.exec("UPDATE firings SET ageFrom = ageFrom - 24 * 3600000");
    database.close();
    await serve();
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([
      { state: "failed", reason: expect.stringMatching(/connection refused$/) },
    ]);
    startPostReceiver({ port });
    for (const content of "xx") await post(content);
    expect((await waitForFinishedFirings(testEnv, 2))[1]).toMatchObject({ state: "done", heldBack: 1 });
  });

  test("correcting its URL delivers a queued post, and a post that the hourly limit skipped suppresses no duplicate", async () => {
    const createRule = (url, overrides) =>
      createAutoRule({ post: { url, body: "{{content}}" } }, { dedupWindow: "1h", ...overrides });
    const { testEnv, post } = await startWebhookServe({ rules: [createRule(`http://127.0.0.1:${allocatePort()}`)] });
    const endpoint = startPostReceiver();
    const editRule = async (overrides) => {
      writeTriggersFile(testEnv, { sources: [WEBHOOK_SOURCE], rules: [createRule(endpoint.url, overrides)] });
      await testEnv.runSuccessfully("triggers reload");
    };
    await post("a");
    await waitUntil(async () => (await listFirings(testEnv))[0].reason);
    await editRule({ maxRunsPerHour: 1 });
    await waitForFinishedFirings(testEnv);
    for (const content of "ab") await post(content);
    await waitForFinishedFirings(testEnv, 2);
    await editRule();
    for (const content of "ab") await post(content);
    const firings = await waitForFinishedFirings(testEnv, 3);
    expect(firings.map(({ state }) => state)).toEqual(["done", "skipped", "done"]);
    expect(endpoint.getJsonBodies()).toEqual(["a", "b"]);
  });

  test("a post that may have arrived is not repeated, and a redirect is not followed", async () => {
    const failing = startPostReceiver({ createResponse: () => new Response("busy", { status: 503 }) });
    const redirecting = startPostReceiver({ createResponse: () => Response.redirect(failing.url, 307) });
    let connectionCount = 0;
    const socket = { open: () => void connectionCount++, data: (peer) => peer.terminate() };
    const resettingServer = Bun.listen({ hostname: "127.0.0.1", port: 0, socket });
    const urls = [failing.url, redirecting.url, `http://127.0.0.1:${resettingServer.port}`];
    const { testEnv, post } = await startWebhookServe({
      rules: urls.map((url) => createAutoRule({ post: { url } }, { name: url })),
    });
    await post("x");
    const reasons = (await waitForFinishedFirings(testEnv, 3))
      .map(({ state, reason }) => `${state}: ${reason}`)
      .join("\n");
    resettingServer.stop(true);
    expect(reasons).toMatch(/^failed: .* 503\nfailed: .* 307\nfailed: .*connection broke.*$/);
    expect([failing.getJsonBodies(), connectionCount]).toEqual([await listStoredMessages(testEnv), 1]);
  });
});

describe("call", () => {
  const echo = { call: { server: "s", tool: "echo", args: { message: "<{{content}}>" } } };

  test("the action calls as a script does, with the message as text in its arguments", async () => {
    const { testEnv, post } = await startWebhookServe(
      { rules: [createAutoRule(echo)] },
      { servers: { s: createStubEntry() } },
    );
    await post(INJECTION_TEXT);
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([
      { state: "done", output: `<${INJECTION_TEXT}>`, calls: [{ tool: "mcp__s__echo", outcome: "ok" }] },
    ]);
  });

  test.each(["deny", "ask"])("a %s rule refuses it", async (decision) => {
    const settings = `[[permission.rules]]\ndecision = "${decision}"\npattern = "mcp__s__echo"`;
    const { testEnv, post } = await startWebhookServe(
      { rules: [createAutoRule(echo)] },
      { servers: { s: createStubEntry() }, settings },
    );
    await post("x");
    expect(await waitForFinishedFirings(testEnv)).toMatchObject([{ state: "failed", calls: [{ outcome: "refused" }] }]);
    expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
  });

  test("the action is retried while its server is stopped", async () => {
    const { testEnv, post } = await startWebhookServe(
      { rules: [createAutoRule(echo)] },
      { servers: { s: createStubEntry() } },
    );
    await testEnv.runSuccessfully("stop s");
    await post("x");
    await waitUntil(async () => (await listFirings(testEnv))[0].reason.endsWith("trying again"));
    await testEnv.runSuccessfully("start s");
    expect([
      (await waitForFinishedFirings(testEnv))[0].state,
      getReceivedMessages(testEnv, "tools/call").length,
    ]).toEqual(["done", 1]);
  });
});

test("chatcli's own messages reach only a rule that names it, and cannot loop", async () => {
  const rules = [
    { name: "all" },
    createAutoRule(createShellAction("exit 1"), { name: "fails", server: "hook" }),
    createAutoRule(createShellAction("cat >> told; exit 1"), { name: "tell", server: "chatcli" }),
  ];
  const { testEnv, post } = await startWebhookServe({ rules });
  await post("x");
  await waitForFinishedFirings(testEnv, 3);
  await post("y");
  await waitForFinishedFirings(testEnv, 6);
  expect(await summarizeFirings(testEnv)).toEqual(
    Array(2).fill(["all notified", "fails failed", "tell failed"]).flat(),
  );
  expect(parseJsonLines(testEnv.read("told")).map(({ content }) => JSON.parse(content))).toMatchObject([
    { event: "failed", id: 2, rule: "fails", text: "Run 2 of rule fails failed: the command exited with code 1" },
    { id: 5 },
  ]);
});

test("while state.db is locked, serve still handles calls and stores messages, and evaluates them afterwards", async () => {
  const rules = [createAutoRule(createShellAction('echo "$CHATCLI_CONTENT" >> runs'))];
  const { testEnv, post } = await startWebhookServe({ rules }, { servers: { s: createStubEntry() } });
  const database = new DatabaseSync(`${testEnv.home}/mcp/state.db`);
  database.exec("PRAGMA busy_timeout = 5000; BEGIN IMMEDIATE");
  for (const content of "ab") expect((await post(content)).status).toBe(200);
  expect(await testEnv.runSuccessfully("call s echo message=hi --timeout 3")).toBe("hi");
  await waitUntil(async () =>
    /rule evaluation is suspended: .*state.db: database is locked/.test((await testEnv.runJson("status")).warnings),
  );
  database.close();
  await waitUntil(() => testEnv.read("runs") === "a\nb\n");
  expect((await testEnv.runJson("status")).warnings).toEqual([]);
});
