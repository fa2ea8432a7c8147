import { expect, test } from "bun:test";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { BROWSER_COMMAND, fetchRedirectUrl, startAuthServer, startProtectedServer } from "../../support/mocks/oauth.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { allocatePort, createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const ECHO_CALL = "call web echo message=hi";

async function setUp(entry = {}, authOptions = {}, serverOptions = {}) {
  const server = await startProtectedServer(startAuthServer(authOptions), serverOptions);
  const testEnv = new TestEnvironment({ web: { url: server.url, ...entry } });
  testEnv.env.BROWSER = BROWSER_COMMAND;
  return { testEnv, server, auth: server.auth };
}

const listLoginFiles = (testEnv) =>
  readdirSync(join(testEnv.home, "logins")).map((name) => join(testEnv.home, "logins", name));

async function expectExit(run, exitCode, ...expectedTexts) {
  const result = await run;
  for (const text of expectedTexts) expect(result.stderr).toContain(text);
  expect(result.exitCode).toBe(exitCode);
  return result.stderr;
}

test.each(["url", "sseUrl"])("a running daemon follows a login, another account and a logout (%s)", async (key) => {
  const { testEnv, server, auth } = await setUp();
  testEnv.writeServers({ web: { url: server[key], transport: key === "url" ? "http" : "sse" } });
  await expectExit(testEnv.run(ECHO_CALL), 7, "chatcli login web");
  expect((await testEnv.getServerStatus("web")).state).toBe("needs-login");
  expect(auth.requests).toEqual([]);

  await expectExit(testEnv.run("login web"), 0, "Logged in to web (read)");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  const [daemon] = testEnv.listDaemons();
  auth.account = "bob";
  await testEnv.runSuccessfully("login web");
  await testEnv.runSuccessfully(ECHO_CALL);
  expect(server.getCallerAccounts()).toEqual(["ada", "bob"]);
  expect(server.getRequests("initialize").flatMap(({ account }) => account ?? [])).toEqual(["ada", "bob"]);
  const bySession = Map.groupBy(server.requests, ({ headers }) => headers["mcp-session-id"]);
  bySession.delete(undefined);
  for (const requests of bySession.values()) expect(new Set(requests.map(({ account }) => account)).size).toBe(1);

  expect(await testEnv.runJson("logout web")).toEqual({ server: "web", loggedOut: true });
  await expectExit(testEnv.run("tools web"), 7);
  expect((await testEnv.getServerStatus("web")).state).toBe("needs-login");
  expect(testEnv.listDaemons()).toEqual([daemon]);
  expect([...auth.tokens.values()].at(-1).revoked).toBe(true);
  await expectExit(testEnv.run("logout web"), 0, "There is no login");
});

test("serve applies a new login, and a logout ends its stream with no command", async () => {
  const { testEnv, server } = await setUp();
  await testEnv.run("serve --detach");
  expect((await testEnv.getServerStatus("web")).state).toBe("needs-login");
  await testEnv.runSuccessfully("login web");
  await waitUntil(() => server.streams.size === 1);
  await testEnv.runSuccessfully("logout --all");
  await waitUntil(() => server.streams.size === 0);
});

test("twenty processes with an expired, rotating refresh token cause one refresh", async () => {
  for (const tokenLifetimeSeconds of [0.001, 3600]) {
    const { testEnv, server, auth } = await setUp({}, { tokenLifetimeSeconds });
    await testEnv.runSuccessfully("login web");
    // The short lifetime is detected by the clock, and the long one only by a 401.
    auth.tokens.clear();
    auth.tokenLifetimeSeconds = 3600;
    const outputs = await Promise.all(
      Array.from({ length: 20 }, () => testEnv.runSuccessfully(`${ECHO_CALL} --direct`)),
    );
    expect(outputs).toEqual(Array(20).fill("hi"));
    expect(auth.getTokenRequests("refresh_token")).toHaveLength(1);
    expect(server.getCallerAccounts()).toHaveLength(20);
  }
}, 120_000);

test("a refresh keeps the session, survives an outage, and asks for a login after a rejection", async () => {
  const { testEnv, server, auth } = await setUp();
  await testEnv.runSuccessfully("login web");
  await testEnv.runSuccessfully(ECHO_CALL);
  auth.tokens.clear();
  await Promise.all([
    testEnv.runSuccessfully(ECHO_CALL),
    testEnv.runSuccessfully(ECHO_CALL),
    testEnv.runSuccessfully(ECHO_CALL),
  ]);
  expect([auth.getTokenRequests("refresh_token").length, server.sessions.size]).toEqual([1, 1]);
  expect(server.getCallerAccounts().filter(Boolean)).toHaveLength(4);

  auth.tokens.clear();
  auth.intercept = ({ body }) => new Response(`down, so ${body} is lost`, { status: 503 });
  expect(await expectExit(testEnv.run(ECHO_CALL), 4, "cannot renew")).not.toMatch(/refresh-\w/);
  auth.intercept = undefined;
  await testEnv.runSuccessfully(ECHO_CALL);

  for (const grant of auth.tokens.values()) grant.revoked = true;
  await expectExit(testEnv.run(ECHO_CALL), 7, "expired or was revoked", "chatcli login web");
  expect((await testEnv.getServerStatus("web")).state).toBe("needs-login");
});

test("a token is not sent once the entry's URL has changed", async () => {
  const { testEnv, server } = await setUp();
  await testEnv.runSuccessfully("login web");
  await testEnv.runSuccessfully(ECHO_CALL);
  const other = await startStubHttpServer();
  for (const url of [other.url, `${server.url}/other`]) {
    testEnv.writeServers({ web: { url } });
    await testEnv.run(ECHO_CALL);
  }
  const requests = [...other.requests, ...server.requests.filter(({ url }) => url.endsWith("/other"))];
  expect(requests.length).toBeGreaterThan(other.requests.length);
  expect(requests.filter(({ headers }) => headers.authorization)).toEqual([]);
});

test("the entry's headers stay at its origin, and tokens are owner-only and redacted", async () => {
  const echoAuthorization = ({ message, headers }, response) =>
    message.params?.name === "fail" && response.writeHead(500).end(`crashed on ${headers.authorization}`);
  const { testEnv, server, auth } = await setUp(
    { headers: { "X-Team": "team-secret" } },
    { tokenLifetimeSeconds: 0.001 },
    { intercept: echoAuthorization },
  );
  const login = await testEnv.runShell("umask 0; chatcli login web");
  const error = await expectExit(testEnv.run("call web fail"), 8, "crashed on Bearer ***");
  expect(auth.getTokenRequests("refresh_token").length).toBeGreaterThan(0);
  expect(server.requests.every(({ headers }) => headers["x-team"] === "team-secret")).toBe(true);
  expect(JSON.stringify(auth.requests)).not.toContain("team-secret");
  expect(login.stdout + login.stderr + error + testEnv.read(join(testEnv.home, "chatcli.log"))).not.toMatch(
    /(access|refresh)-\w{8}/,
  );
  expect(statSync(join(testEnv.home, "logins")).mode & 0o777).toBe(0o700);
  expect(listLoginFiles(testEnv).map((path) => statSync(path).mode & 0o777)).toContain(0o600);
  expect(listLoginFiles(testEnv).filter((path) => statSync(path).mode & 0o077)).toEqual([]);
});

test("two entries with one URL hold different accounts", async () => {
  const { testEnv, server, auth } = await setUp();
  testEnv.writeServers({ ada: { url: server.url }, bob: { url: server.url } });
  for (auth.account of ["ada", "bob"]) await testEnv.runSuccessfully(`login ${auth.account}`);
  for (const name of ["ada", "bob"]) await testEnv.runSuccessfully(`call ${name} count`);
  await testEnv.runSuccessfully("logout ada");
  await testEnv.runSuccessfully("call bob count");
  expect(server.getCallerAccounts()).toEqual(["ada", "bob", "bob"]);
});

test("a URL can be used instead of a name", async () => {
  const { testEnv, server } = await setUp();
  testEnv.writeServers({});
  await expectExit(testEnv.run(`call ${server.url} count`), 7, `chatcli login ${server.url}`);
  await testEnv.runSuccessfully(`login ${server.url}`);
  expect(await testEnv.runSuccessfully(`call ${server.url} count`)).toBe("1");
  await testEnv.runSuccessfully(`logout ${server.url}`);
  await expectExit(testEnv.run(`call ${server.url} count`), 7);
});

test("a missing scope is named, and the next login adds it", async () => {
  const { testEnv, auth } = await setUp();
  await testEnv.runSuccessfully("login web");
  await expectExit(testEnv.run("call web delete_item"), 7, '"write"', "chatcli login web");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  await testEnv.runSuccessfully("login web");
  expect(await testEnv.runSuccessfully("call web delete_item")).toBe("deleted");
  await testEnv.runSuccessfully("login web --scope read");
  expect(auth.getRequestsTo("/authorize").map(({ params }) => params.scope)).toEqual(["read", "read write", "read"]);
});

test("--no-browser takes the redirect from a pipe", async () => {
  const { testEnv } = await setUp();
  await expectExit(testEnv.run("login web --no-browser"), 7, "the input ended");
  const stdin = "http://127.0.0.1:1/callback?code=a&state=b\n";
  await expectExit(testEnv.run("login web --no-browser", { stdin }), 7, "not this login's redirect");
  const login = testEnv.start("login web --no-browser");
  login.child.stdin.write(`${await fetchRedirectUrl(() => login.stdout)}\n`);
  await expectExit(login.done, 0);
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("on a terminal, a browser that fails leads to a prompt, and a wrong paste to another", async () => {
  const { testEnv } = await setUp();
  const login = testEnv.startTerminal("login web", { env: { BROWSER: "no-such-browser" } });
  await login.answerPrompt("Address:", "nonsense");
  await login.answerPrompt("not this login's redirect", await fetchRedirectUrl(() => login.screen));
  expect(await login.done).toMatchObject({ exitCode: 0, screen: expect.stringMatching(/cannot open a browser/) });
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("a redirect with another state is ignored", async () => {
  const { testEnv } = await setUp();
  const login = testEnv.start("login web", { env: { BROWSER: "true" } });
  const redirect = await fetchRedirectUrl(() => login.stderr);
  expect((await fetch(redirect.replace("state=", "state=x"))).status).toBe(400);
  await fetch(redirect);
  await expectExit(login.done, 0);
});

test("a login that is denied, timed out or interrupted keeps the previous one", async () => {
  const { testEnv, auth } = await setUp();
  await testEnv.runSuccessfully("login web");
  auth.deny = true;
  await expectExit(testEnv.run("login web"), 7, "access_denied");
  await expectExit(testEnv.run("login web --timeout 2s", { env: { BROWSER: "true" } }), 5, "not finished within 2s");
  const login = testEnv.start("login web --no-browser");
  await waitUntil(() => login.stdout);
  login.child.kill("SIGINT");
  await expectExit(login.done, 130);
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("a pre-registered client comes from the entry, whose secret is not stored", async () => {
  const callbackPort = allocatePort();
  const oauth = { clientId: "known-app", clientSecret: "${SECRET}", callbackPort };
  const { testEnv, auth } = await setUp({ oauth }, { tokenLifetimeSeconds: 0.001 });
  testEnv.env.SECRET = "known-secret";
  await testEnv.runSuccessfully("login web");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  expect(auth.getRequestsTo("/register")).toEqual([]);
  expect(auth.getRequestsTo("/authorize")[0].params.redirect_uri).toBe(`http://127.0.0.1:${callbackPort}/callback`);
  expect(
    listLoginFiles(testEnv)
      .map((path) => testEnv.read(path))
      .join(),
  ).not.toContain("known-secret");
});

test("a client from flags is stored, and never sent to another issuer", async () => {
  const { testEnv, server, auth } = await setUp(
    {},
    { tokenLifetimeSeconds: 0.001, metadata: { registration_endpoint: undefined } },
  );
  await expectExit(testEnv.run("login web"), 7, "--client-id");
  const redirect = `http://localhost:${allocatePort()}/back`;
  const flags = `--client-id known-app --client-secret \${SECRET} --redirect-url ${redirect}`;
  await expectExit(testEnv.run(`login web ${flags}`), 3, "SECRET");
  const stderr = await expectExit(
    testEnv.run(`login web ${flags}`, { env: { SECRET: "wrong-word" } }),
    7,
    "invalid_client",
  );
  expect(stderr).not.toContain("wrong-word");
  await testEnv.runSuccessfully(`login web ${flags}`, { env: { SECRET: "known-secret" } });
  await testEnv.runSuccessfully("login web");
  expect(auth.getRequestsTo("/authorize").at(-1).params).toMatchObject({
    client_id: "known-app",
    redirect_uri: redirect,
  });
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");

  server.auth = startAuthServer();
  await expectExit(testEnv.run("login web"), 7, "its client belongs to");
  expect(JSON.stringify(server.auth.requests)).not.toContain("known-app");
});

test("a client ID metadata document is used where it is supported", async () => {
  const clientMetadataUrl = "https://client.test/chatcli.json";
  const { testEnv, auth } = await setUp({ oauth: { clientMetadataUrl } });
  await testEnv.runSuccessfully("login web");
  auth.metadata = { client_id_metadata_document_supported: true };
  await testEnv.runSuccessfully("login web");
  expect(auth.getRequestsTo("/authorize").map(({ params }) => params.client_id)).toEqual([
    "client-1",
    clientMetadataUrl,
  ]);
});

test("with client credentials in the entry, calls need no login step", async () => {
  const oauth = { grant: "client_credentials", clientId: "known-app", clientSecret: "${SECRET}" };
  const { testEnv, server, auth } = await setUp({ oauth });
  const env = { SECRET: "known-secret" };
  await Promise.all([1, 2, 3].map(() => testEnv.runSuccessfully(`${ECHO_CALL} --direct`, { env })));
  expect(auth.getTokenRequests("client_credentials")).toHaveLength(1);
  auth.tokens.clear();
  expect(await testEnv.runSuccessfully("call web delete_item", { env })).toBe("deleted");
  expect(auth.getTokenRequests("client_credentials").map(({ params }) => params.scope)).toEqual([
    "read",
    "read",
    "read write",
  ]);
  const stderr = await expectExit(testEnv.run(ECHO_CALL, { env: { SECRET: "wrong-word" } }), 7, "invalid_client");
  expect(stderr).not.toContain("wrong-word");

  const tokenRequestCount = auth.getRequestsTo("/token").length;
  testEnv.writeServers({ web: { url: server.url, oauth: { ...oauth, issuer: "https://login.test" } } });
  await expectExit(testEnv.run(ECHO_CALL, { env }), 7, "oauth.issuer");
  expect(auth.getRequestsTo("/token")).toHaveLength(tokenRequestCount);
});

test("client credentials stay bound to their first issuer, until the entry names another", async () => {
  const oauth = { grant: "client_credentials", clientId: "known-app", clientSecret: "${SECRET}" };
  const { testEnv, server } = await setUp({ oauth });
  const callDirectly = (SECRET = "known-secret") => testEnv.run(`${ECHO_CALL} --direct`, { env: { SECRET } });
  await expectExit(callDirectly(), 0);
  server.auth = startAuthServer();
  await expectExit(callDirectly("rotated-secret"), 7, "its client belongs to", `--issuer ${server.auth.issuer}`);
  testEnv.writeServers({ web: { url: server.url, oauth: { ...oauth, scope: "read" } } });
  await expectExit(callDirectly(), 7, "its client belongs to");
  await testEnv.runSuccessfully("logout --all");
  await expectExit(callDirectly(), 7, "its client belongs to");
  expect(server.auth.getRequestsTo("/token")).toEqual([]);
  testEnv.writeServers({ web: { url: server.url, oauth: { ...oauth, issuer: server.auth.issuer } } });
  await expectExit(callDirectly(), 0);
});

test("client credentials from flags renew by themselves", async () => {
  const { testEnv, auth } = await setUp();
  await expectExit(testEnv.run("login web --client-credentials"), 3, "--client-id");
  await testEnv.runSuccessfully("login web --client-credentials --client-id known-app --client-secret known-secret");
  auth.tokens.clear();
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("--client-secret takes its value from a command", async () => {
  const { testEnv } = await setUp();
  await testEnv.runSuccessfully([
    ..."login web --client-credentials --client-id known-app".split(" "),
    "--client-secret",
    "${cmd:echo known-secret}",
  ]);
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test.each([
  [{ code_challenge_methods_supported: undefined }, "--client-id"],
  [{ code_challenge_methods_supported: ["plain"] }, "PKCE"],
  [{ token_endpoint: 7 }, 'no valid "token_endpoint"'],
  [{ authorization_endpoint: "file:///login.html" }, "not on HTTPS"],
])("no browser opens for an authorization server with %j", async (metadata, expectedTexts) => {
  const { testEnv } = await setUp({}, { metadata });
  expect(await expectExit(testEnv.run("login web", { env: { BROWSER: "true" } }), 7, expectedTexts)).not.toContain(
    "Opening",
  );
});

test("a server that cannot be logged in to reports the cause", async () => {
  const { url } = await startStubHttpServer();
  const keyed = { url, headers: { Authorization: "Bearer abc" } };
  const testEnv = new TestEnvironment({
    local: createStubEntry(),
    open: { url },
    keyed,
    down: { url: `http://127.0.0.1:${allocatePort()}` },
  });
  await expectExit(testEnv.run("login local"), 2, "local program");
  await expectExit(testEnv.run("login opne"), 2, "open");
  await expectExit(testEnv.run("login open"), 7, "offers no OAuth login");
  await expectExit(testEnv.run("login keyed"), 3, "Authorization header");
  await expectExit(testEnv.run("login down"), 4, "connection refused");
});

test("a corrupt token file is treated as no login", async () => {
  const { testEnv } = await setUp();
  await testEnv.runSuccessfully("login web");
  for (const path of listLoginFiles(testEnv)) testEnv.write(path, '{"tokens":');
  await expectExit(testEnv.run(ECHO_CALL), 7);
  await testEnv.runSuccessfully("login web");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("a call that is interrupted during a refresh does not lose the rotated token", async () => {
  const { testEnv, auth } = await setUp({}, { tokenLifetimeSeconds: 0.001 });
  await testEnv.runSuccessfully("login web");
  auth.tokenLifetimeSeconds = 3600;
  const call = testEnv.start(`${ECHO_CALL} --direct`);
  auth.intercept = async () => {
    call.child.kill("SIGINT");
    // The response is delayed until the call has exited, or has waited a second for it.
    await Promise.race([call.done, Bun.sleep(1000)]);
  };
  expect((await call.done).exitCode).toBe(130);
  auth.intercept = undefined;
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  expect(auth.getTokenRequests("refresh_token")).toHaveLength(1);
});
