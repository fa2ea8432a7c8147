// Token requests that need no user: the client credentials grant, renewal and revocation.
import {
  assertSecureTokenEndpoint,
  ClientCredentialsProvider,
  computeScopeUnion,
  fetchToken,
  type OAuthTokens,
  refreshAuthorization,
  selectClientAuthMethod,
} from "@modelcontextprotocol/client";
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { AppError } from "../../util/errors.ts";
import { type AuthChallenge, formatLoginCommand } from "./challenge.ts";
import { discoverAuthorizationServer, selectScope } from "./discovery.ts";
import { createOAuthFetch, createOAuthStepError, isOAuthRejection } from "./http.ts";
import { getLoginSecrets, type Login, type LoginStore } from "./login-store.ts";

/** A token is renewed a tenth of its lifetime before it expires, but at most this early. */
const MAX_RENEWAL_MARGIN_MS = 30_000;

/** Returns `login` with the tokens and the scope of a response from the token endpoint. */
export function applyTokenResponse(login: Login, response: OAuthTokens): Login {
  const { access_token, refresh_token, expires_in, scope } = response;
  const lifetimeMs = (expires_in ?? 0) * 1000;
  const renewAt = lifetimeMs ? Date.now() + lifetimeMs - Math.min(MAX_RENEWAL_MARGIN_MS, lifetimeMs / 10) : undefined;
  return { ...login, scope: scope || login.scope, tokens: { access: access_token, refresh: refresh_token, renewAt } };
}

/** Returns the client of `login`. A secret from the entry is not stored with the login, so it is added here. */
export function getClientInformation({ client }: Login, { oauth }: RemoteServer): Login["client"] {
  const entrySecret = client.client_id === oauth.clientId ? oauth.clientSecret : undefined;
  return { ...client, client_secret: client.client_secret ?? entrySecret };
}

async function runClientCredentialsGrant(login: Login, server: RemoteServer): Promise<Login> {
  const { issuer, metadata, resource, scope } = login;
  const { client_id: clientId, client_secret: clientSecret = "" } = getClientInformation(login, server);
  const provider = new ClientCredentialsProvider({ clientId, clientSecret, expectedIssuer: issuer, logger: {} });
  const options = { metadata, resource, scope, fetchFn: createOAuthFetch(server) };
  try {
    return applyTokenResponse(login, await fetchToken(provider, issuer, options));
  } catch (error) {
    const hint = "Check the client's id, secret and scopes.";
    throw createOAuthStepError("get a token for", server, error, hint, getLoginSecrets(login));
  }
}

/** Creates a login with the client credentials grant. `scope` defaults to the result of `selectScope`. */
export async function logInAsClient(
  server: RemoteServer,
  store: LoginStore,
  challenge: AuthChallenge,
  scope?: string,
): Promise<Login> {
  const { clientId, clientSecret } = server.oauth;
  if (!clientId || !clientSecret) {
    throw new AppError(
      "config",
      `server "${server.name}" needs a client id and a secret for client credentials`,
      'Set "clientId" and "clientSecret" in its "oauth", or give login --client-id and --client-secret.',
    );
  }
  const discovery = await discoverAuthorizationServer(server, store, challenge);
  const login: Login = {
    ...discovery.authorizationServer,
    id: crypto.randomUUID(),
    grant: "client_credentials",
    client: { client_id: clientId },
    scope: scope ?? selectScope(server, discovery, challenge, store.read()),
  };
  return runClientCredentialsGrant(login, server);
}

/** Returns `login` with new tokens, or with none if the authorization server has invalidated `refreshToken`. */
async function runRefreshTokenGrant(login: Login, refreshToken: string, server: RemoteServer): Promise<Login> {
  const { issuer, metadata, resource } = login;
  const clientInformation = getClientInformation(login, server);
  const options = { metadata, resource, clientInformation, refreshToken, fetchFn: createOAuthFetch(server) };
  try {
    return applyTokenResponse(login, await refreshAuthorization(issuer, options));
  } catch (error) {
    // Only `invalid_grant` is permanent. After any other error the refresh token may still be valid.
    if (isOAuthRejection(error) && error.code === "invalid_grant") return { ...login, tokens: undefined };
    const hint = `Log in again: ${formatLoginCommand(server)}`;
    throw createOAuthStepError("renew the login to", server, error, hint, getLoginSecrets(login));
  }
}

/** Replaces the access token `staleToken`. The store's lock makes concurrent processes renew it only once. */
export async function renewLogin(
  store: LoginStore,
  server: RemoteServer,
  staleToken: string | undefined,
  challenge: AuthChallenge,
): Promise<Login | undefined> {
  const renewedLogin = await store.update((login) => {
    if (login?.tokens && login.tokens.access !== staleToken) return login;
    if (login?.grant === "client_credentials")
      return runClientCredentialsGrant({ ...login, scope: computeScopeUnion(login.scope, challenge.needed) }, server);
    if (server.oauth.grant === "client_credentials") return logInAsClient(server, store, challenge);
    return login?.tokens?.refresh ? runRefreshTokenGrant(login, login.tokens.refresh, server) : login;
  });
  if (!renewedLogin || renewedLogin.tokens) return renewedLogin;
  const message = `the login to server "${server.name}" has expired or was revoked`;
  throw new AppError("login-needed", message, `Log in again: ${formatLoginCommand(server)}`);
}

/** Revokes the tokens of `login`, if the authorization server has an endpoint for it. Returns false on failure. */
export async function revokeTokens(login: Login, server: RemoteServer): Promise<boolean> {
  const { metadata, tokens } = login;
  const endpoint = metadata && "revocation_endpoint" in metadata ? metadata.revocation_endpoint : undefined;
  if (!tokens || typeof endpoint !== "string") return true;
  const client = getClientInformation(login, server);
  const { client_id, client_secret = "" } = client;
  const authMethod = selectClientAuthMethod(client, metadata?.token_endpoint_auth_methods_supported ?? []);
  const body = new URLSearchParams({ token: tokens.refresh ?? tokens.access, client_id });
  const headers = new Headers();
  try {
    if (authMethod === "client_secret_post") body.set("client_secret", client_secret);
    if (authMethod === "client_secret_basic")
      headers.set("authorization", `Basic ${btoa(`${client_id}:${client_secret}`)}`);
    const url = assertSecureTokenEndpoint(endpoint);
    const response = await createOAuthFetch(server)(url, { method: "POST", headers, body });
    return response.ok;
  } catch {
    return false;
  }
}
