import { expect, test } from "bun:test";
import { BROWSER_COMMAND, startAuthServer, startProtectedServer } from "../../support/mocks/oauth.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { allocatePort } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const ECHO_CALL = "call web echo message=hi";
const REGISTERED_CLIENT = { clientId: "known-app", clientSecret: "known-secret" };

async function setUp(oauth = {}) {
  const server = await startProtectedServer();
  const testEnv = new TestEnvironment({ web: { url: server.url, oauth } });
  testEnv.env.BROWSER = BROWSER_COMMAND;
  return { testEnv, server, auth: server.auth };
}

test.each(["/", "/{tenantid}/v2.0"])("an issuer that differs within its origin, by %s, is accepted", async (suffix) => {
  const { testEnv, auth } = await setUp();
  auth.metadata = { issuer: auth.issuer + suffix };
  await testEnv.runSuccessfully("login web");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("an issuer of another origin is refused, with the flag and the setting that accept it", async () => {
  const { testEnv, server, auth } = await setUp();
  const issuer = auth.issuer.replace("127.0.0.1", "localhost");
  auth.metadata = { issuer };
  const { exitCode, stderr } = await testEnv.run("login web");
  expect([exitCode, auth.getRequestsTo("/register")]).toEqual([7, []]);
  await testEnv.runSuccessfully(/chatcli (login .*)/.exec(stderr)[1]);
  await testEnv.runSuccessfully("login web");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");

  await testEnv.runSuccessfully("logout web");
  testEnv.writeServers({ web: { url: server.url, ...JSON.parse(`{${/^"oauth".*/m.exec(stderr)[0]}}`) } });
  expect((await testEnv.runJson("login web")).issuer).toBe(issuer);
});

test("a server that only claims the pinned issuer's name is never sent the secret", async () => {
  const real = startAuthServer();
  const { testEnv, auth: impostor } = await setUp({
    ...REGISTERED_CLIENT,
    grant: "client_credentials",
    issuer: real.issuer,
  });
  impostor.metadata = { issuer: real.issuer };
  await testEnv.run(ECHO_CALL);
  expect(impostor.getRequestsTo("/token")).toEqual([]);
  expect(real.getTokenRequests("client_credentials")).not.toEqual([]);
});

test("a provider that does not declare PKCE takes the user's own client, and is still sent S256", async () => {
  const { testEnv, auth } = await setUp(REGISTERED_CLIENT);
  auth.metadata = { code_challenge_methods_supported: undefined };
  await testEnv.runSuccessfully("login web");
  expect(auth.getRequestsTo("/authorize")[0].params.code_challenge_method).toBe("S256");
});

test("the entry's redirectUrl is sent unchanged, unless a flag names a port", async () => {
  const [redirectUrl, port] = [`http://localhost:${allocatePort()}/oauth/done`, allocatePort()];
  const { testEnv, auth } = await setUp({ ...REGISTERED_CLIENT, redirectUrl, callbackPort: 1 });
  await testEnv.runSuccessfully("login web");
  await testEnv.runSuccessfully(`login web --callback-port ${port}`);
  const sent = auth.getRequestsTo("/authorize").map(({ params }) => params.redirect_uri);
  expect(sent).toEqual([redirectUrl, `http://127.0.0.1:${port}/callback`]);
});

test("null, empty and missing fields that are not needed are tolerated", async () => {
  const { testEnv, auth } = await setUp();
  auth.metadata = { scopes_supported: null, revocation_endpoint: "", response_types_supported: undefined };
  auth.tokens.set("the-token", { account: "ada", scope: "read" });
  const responsesByPath = {
    "/register": { client_id: "c", client_secret: null, logo_uri: "" },
    "/token": { access_token: "the-token", refresh_token: null, scope: null, expires_in: null },
  };
  auth.intercept = ({ path }) => responsesByPath[path] && Response.json(responsesByPath[path]);
  await testEnv.runSuccessfully("login web");
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
});

test("a registered client is reused until the provider discards it, a login fails, or its port is taken", async () => {
  const { testEnv, auth } = await setUp();
  const logInAndCountRegistrations = async () =>
    testEnv.runSuccessfully("login web").then(() => auth.getRequestsTo("/register").length);
  expect([await logInAndCountRegistrations(), await logInAndCountRegistrations()]).toEqual([1, 1]);

  auth.intercept = ({ params }) => (params.client_id === "client-1" ? new Response("", { status: 400 }) : undefined);
  expect([await logInAndCountRegistrations(), await logInAndCountRegistrations()]).toEqual([2, 2]);

  auth.intercept = ({ params }) => (params.client_id === "client-2" ? new Response("Unknown client") : undefined);
  expect((await testEnv.run("login web --no-browser")).exitCode).toBe(7);
  expect(await testEnv.runSuccessfully(ECHO_CALL)).toBe("hi");
  expect(await logInAndCountRegistrations()).toBe(3);

  const { port } = new URL(auth.getRequestsTo("/authorize").at(-1).params.redirect_uri);
  using _portBlocker = Bun.listen({ hostname: "127.0.0.1", port: Number(port), socket: { data() {} } });
  expect(await logInAndCountRegistrations()).toBe(4);
});

test("an authorization server's response has a size limit", async () => {
  const intercept = ({ url }, response) =>
    url === "/mcp" ? response.writeHead(401).end() : response.end(Buffer.alloc(17 * 1024 * 1024, " "));
  const testEnv = new TestEnvironment({ web: { url: (await startStubHttpServer({ intercept })).url } });
  const { exitCode, stderr } = await testEnv.run("login web --no-browser");
  expect([exitCode, stderr]).toEqual([4, expect.stringContaining("over the limit of 16 MiB")]);
});
