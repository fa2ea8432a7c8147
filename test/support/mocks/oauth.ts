import { createHash } from "node:crypto";
import { registerCleanup } from "../cleanup.ts";
import { BUN_PATH, getFixturePath } from "../servers.ts";
import { waitUntil } from "../wait-until.ts";
import { startStubHttpServer } from "./stub-http.ts";

/** A value for $BROWSER that follows the redirects of a login. */
export const BROWSER_COMMAND = `${BUN_PATH} ${getFixturePath("programs/browser.ts")}`;

/**
 * Starts an authorization server that rotates refresh tokens, and revokes a whole grant when a rotated one is reused.
 * `account` is the user of the next login, `tokenLifetimeSeconds` is `expires_in`, and `metadata` overrides the server metadata.
 */
export function startAuthServer(options = {}) {
  const codes = new Map();
  const refreshTokens = new Map();
  const state = {
    account: "ada",
    tokenLifetimeSeconds: 3600,
    requests: [],
    tokens: new Map(),
    clients: new Map(),
    ...options,
  };
  state.clients.set("known-app", { secret: "known-secret" });
  const createErrorResponse = (error, error_description) =>
    Response.json({ error, error_description }, { status: 400 });
  const issueTokens = (grant) => {
    const [access_token, refresh_token] = [`access-${crypto.randomUUID()}`, `refresh-${crypto.randomUUID()}`];
    state.tokens.set(access_token, grant);
    refreshTokens.set(refresh_token, { grant });
    const refresh = grant.person && { refresh_token };
    return Response.json({
      access_token,
      token_type: "Bearer",
      expires_in: state.tokenLifetimeSeconds,
      scope: grant.scope,
      ...refresh,
    });
  };
  const routes = {
    "/.well-known/oauth-authorization-server": () =>
      Response.json({
        issuer: state.issuer,
        authorization_endpoint: `${state.issuer}/authorize`,
        token_endpoint: `${state.issuer}/token`,
        registration_endpoint: `${state.issuer}/register`,
        revocation_endpoint: `${state.issuer}/revoke`,
        response_types_supported: ["code"],
        code_challenge_methods_supported: ["S256"],
        ...state.metadata,
      }),
    "/register": ({ body }) => {
      const client_id = `client-${state.clients.size}`;
      state.clients.set(client_id, {});
      return Response.json({ ...JSON.parse(body), client_id });
    },
    "/authorize": ({ params }) => {
      const code = crypto.randomUUID();
      codes.set(code, { ...params, account: state.account });
      const callbackParams = state.deny ? { error: "access_denied" } : { code };
      return Response.redirect(
        `${params.redirect_uri}?${new URLSearchParams({ ...callbackParams, state: params.state })}`,
      );
    },
    "/token": ({ params, headers }) => {
      const basic = headers.authorization && atob(headers.authorization.slice(6)).split(":");
      const [client, secret] = basic || [params.client_id, params.client_secret];
      if (state.clients.get(client)?.secret !== secret)
        return createErrorResponse("invalid_client", `wrong secret ${secret}`);
      if (params.grant_type === "client_credentials") return issueTokens({ account: client, scope: params.scope });
      if (params.grant_type === "refresh_token") {
        const refreshRecord = refreshTokens.get(params.refresh_token);
        if (refreshRecord?.used) refreshRecord.grant.revoked = true;
        if (!refreshRecord || refreshRecord.grant.revoked) return createErrorResponse("invalid_grant");
        refreshRecord.used = true;
        return issueTokens(refreshRecord.grant);
      }
      const authorizationRequest = codes.get(params.code);
      const codeChallenge = createHash("sha256").update(params.code_verifier).digest("base64url");
      if (
        authorizationRequest?.code_challenge !== codeChallenge ||
        authorizationRequest.redirect_uri !== params.redirect_uri
      )
        return createErrorResponse("invalid_grant");
      return issueTokens({ account: authorizationRequest.account, scope: authorizationRequest.scope, person: true });
    },
    "/revoke": ({ params }) => {
      const refreshRecord = refreshTokens.get(params.token);
      if (refreshRecord) refreshRecord.grant.revoked = true;
      return new Response();
    },
  };
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(incoming) {
      const { pathname: path, search } = new URL(incoming.url);
      const body = await incoming.text();
      const params = Object.fromEntries(new URLSearchParams(search || body));
      const request = { path, body, params, headers: incoming.headers.toJSON() };
      state.requests.push(request);
      return (await state.intercept?.(request)) ?? routes[path]?.(request) ?? new Response("", { status: 404 });
    },
  });
  registerCleanup(() => server.stop(true));
  return Object.assign(state, {
    issuer: `http://127.0.0.1:${server.port}`,
    getRequestsTo: (path) => state.requests.filter((request) => request.path === path),
    getTokenRequests: (type) => state.getRequestsTo("/token").filter(({ params }) => params.grant_type === type),
  });
}

/** Starts the stub HTTP server behind `auth`, which tests may reassign. delete_item requires the scope "write". */
export async function startProtectedServer(auth = startAuthServer(), options = {}) {
  const server = await startStubHttpServer(options);
  const findGrant = ({ headers }) => server.auth.tokens.get(headers.authorization?.slice("Bearer ".length));
  server.intercept = (request, response) => {
    const sendChallenge = (status, detail) =>
      response
        .writeHead(status, { "www-authenticate": `Bearer ${detail}, resource_metadata="${server.origin}/about"` })
        .end(`not for ${request.headers.authorization}`);
    if (request.url === "/about")
      return response.end(JSON.stringify({ resource: server.origin, authorization_servers: [server.auth.issuer] }));
    const grant = findGrant(request);
    request.account = grant?.account;
    if (!grant || grant.revoked) return sendChallenge(401, 'scope="read"');
    if (request.message.params?.name === "delete_item" && !grant.scope.includes("write"))
      return sendChallenge(403, 'error="insufficient_scope", scope="write"');
    return options.intercept?.(request, response);
  };
  return Object.assign(server, {
    auth,
    getCallerAccounts: () => server.getRequests("tools/call").map(({ account }) => account),
  });
}

/** Waits for an authorization URL in `getOutput()`, requests it, and returns the redirect URL. */
export async function fetchRedirectUrl(getOutput) {
  const [url] = await waitUntil(() => /http:\S+\/authorize\S+(?=\s)/.exec(getOutput()));
  return (await fetch(url, { redirect: "manual" })).headers.get("location");
}
