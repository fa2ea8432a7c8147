// The authorization code grant with PKCE, in which a user logs in with a browser, and the client that it uses.
import {
  computeScopeUnion,
  exchangeAuthorization,
  isHttpsUrl,
  OAuthError,
  registerClient,
  startAuthorization,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { AppError } from "../../util/errors.ts";
import { isLoopback } from "../../util/net/fetch.ts";
import { type AuthChallenge, formatLoginCommand } from "./challenge.ts";
import { discoverAuthorizationServer, selectScope } from "./discovery.ts";
import { applyTokenResponse, getClientInformation } from "./grants.ts";
import { createOAuthFetch, createOAuthStepError } from "./http.ts";
import {
  type AuthorizationServer,
  type ClientRegistration,
  getLoginSecrets,
  type Login,
  type LoginFlags,
  type LoginStore,
} from "./login-store.ts";
import { listenForRedirect, type RedirectListener } from "./redirect-listener.ts";

/** Directs the user to the authorization `url`, and resolves to the query parameters of the final redirect. */
export type AuthorizationHandler = (url: string, listener: RedirectListener) => Promise<URLSearchParams>;

export interface LoginRequest {
  /** These override the entry's `oauth`. */
  flags: LoginFlags;
  /** The exact scopes to request. The default is the result of `selectScope`. */
  scope?: string;
  /** The server's response to a request with no token. */
  challenge: AuthChallenge;
  authorizationHandler: AuthorizationHandler;
}

/** In order of preference. */
const TOKEN_AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"];

/**
 * Whether the client of `login` has the same `registration`, and still exists. For an unknown client, an authorization
 * server shows the user an error and never redirects, so the login would wait until its timeout.
 */
async function canReuseClient(
  server: RemoteServer,
  login: Login,
  registration: ClientRegistration,
  challenge: AuthChallenge,
): Promise<boolean> {
  const { issuer, metadata, resource, client } = login;
  if (JSON.stringify(login.registration) !== JSON.stringify(registration)) return false;
  // A token that only lacked a scope was accepted, so its client is still registered.
  if (challenge.needed) return true;
  if (client.client_secret_expires_at && client.client_secret_expires_at * 1000 < Date.now()) return false;
  try {
    const options = { metadata, resource, clientInformation: client, state: crypto.randomUUID(), ...registration };
    const { authorizationUrl } = await startAuthorization(issuer, options);
    const response = await createOAuthFetch(server)(authorizationUrl);
    return response.status < 400 && !/[?&]error=/.test(response.headers.get("location") ?? "");
  } catch {
    return false;
  }
}

/** Returns the client from `clientId`, or from `clientMetadataUrl` if the authorization server supports that. */
function getConfiguredClient(server: RemoteServer, { metadata }: AuthorizationServer): Login["client"] | undefined {
  const { clientId, clientMetadataUrl } = server.oauth;
  if (clientId) return { client_id: clientId };
  if (!clientMetadataUrl) return undefined;
  if (!isHttpsUrl(clientMetadataUrl)) {
    const message = `the client metadata URL of server "${server.name}" is not valid`;
    throw new AppError("config", message, "It must start with https:// and have a path.");
  }
  return metadata?.client_id_metadata_document_supported ? { client_id: clientMetadataUrl } : undefined;
}

function formatClientIdHint(server: RemoteServer): string {
  return `Register a client with its provider, then: ${formatLoginCommand(server)} --client-id ID`;
}

async function registerOAuthClient(
  server: RemoteServer,
  { issuer, metadata }: AuthorizationServer,
  { redirectUrl, scope }: ClientRegistration,
): Promise<Login["client"]> {
  const supportedMethods = metadata?.token_endpoint_auth_methods_supported ?? TOKEN_AUTH_METHODS;
  const clientMetadata = {
    client_name: "chatcli",
    application_type: "native",
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    response_types: ["code"],
    token_endpoint_auth_method: TOKEN_AUTH_METHODS.find((method) => supportedMethods.includes(method)),
  };
  try {
    return await registerClient(issuer, { metadata, clientMetadata, scope, fetchFn: createOAuthFetch(server) });
  } catch (error) {
    if (metadata || error instanceof AppError)
      throw createOAuthStepError("register a client for", server, error, formatClientIdHint(server));
    const hint = 'If it takes an API key or a token, set "headers" or "auth" in its entry.';
    throw new AppError("login-needed", `server "${server.name}" offers no OAuth login`, hint);
  }
}

/** Throws unless the authorization endpoint uses HTTPS or loopback, and supports PKCE with S256. */
function assertSecureAuthorizationServer(server: RemoteServer, { issuer, metadata }: AuthorizationServer): void {
  const createError = (reason: string, hint = "MCP requires that. Tell the server's owner."): AppError =>
    createOAuthStepError("log in to", server, reason, hint);
  const { protocol, hostname } = new URL(metadata?.authorization_endpoint ?? issuer);
  const isSecure = protocol === "https:" || (protocol === "http:" && isLoopback(hostname));
  if (!isSecure) throw createError("its login page is not on HTTPS");
  const pkceMethods = metadata?.code_challenge_methods_supported;
  if (pkceMethods && !pkceMethods.includes("S256"))
    throw createError("its authorization server does not support PKCE with S256");
  // Entra ID and Cognito verify PKCE without declaring it. A configured `clientId` shows that the user knows the provider.
  if (metadata && !pkceMethods && !server.oauth.clientId)
    throw createError("its authorization server does not declare PKCE", formatClientIdHint(server));
}

/** Runs the grant, and returns `login` with its new tokens. */
async function runAuthorizationCodeGrant(
  server: RemoteServer,
  login: Login,
  listener: RedirectListener,
  authorizationHandler: AuthorizationHandler,
): Promise<Login> {
  const { issuer, metadata, resource, scope } = login;
  const { url: redirectUri, state } = listener;
  const commonOptions = { metadata, resource, clientInformation: getClientInformation(login, server) };
  try {
    const authorizationOptions = { ...commonOptions, redirectUrl: redirectUri, scope, state };
    const { authorizationUrl, codeVerifier } = await startAuthorization(issuer, authorizationOptions);
    const redirectParams = await authorizationHandler(authorizationUrl.href, listener);
    const iss = redirectParams.get("iss") ?? undefined;
    // Validated first, because even an error message from another issuer must not be displayed.
    validateAuthorizationResponseIssuer({
      iss,
      expectedIssuer: metadata?.issuer,
      issParameterSupported: metadata?.authorization_response_iss_parameter_supported === true,
    });
    const authorizationCode = redirectParams.get("code");
    if (!authorizationCode) {
      const errorCode = redirectParams.get("error") ?? 'the redirect has no "code" parameter';
      throw new OAuthError(errorCode, redirectParams.get("error_description") ?? errorCode);
    }
    const fetchFn = createOAuthFetch(server);
    const exchangeOptions = { ...commonOptions, authorizationCode, iss, codeVerifier, redirectUri, fetchFn };
    return applyTokenResponse(login, await exchangeAuthorization(issuer, exchangeOptions));
  } catch (error) {
    const hint = `To try again: ${formatLoginCommand(server)}`;
    throw createOAuthStepError("log in to", server, error, hint, getLoginSecrets(login));
  }
}

/** Listens at the configured URL or port, otherwise at the URL of `registration`, and otherwise on a free port. */
function startRedirectListener(flags: LoginFlags, registration?: ClientRegistration): Promise<RedirectListener> {
  const { redirectUrl, callbackPort } = flags;
  const listenOnPort = (port: number): Promise<RedirectListener> =>
    listenForRedirect(`http://127.0.0.1:${port}/callback`);
  if (redirectUrl) return listenForRedirect(redirectUrl);
  if (callbackPort || !registration) return listenOnPort(callbackPort ?? 0);
  return listenForRedirect(registration.redirectUrl).catch(() => listenOnPort(0));
}

export async function logInAsUser(server: RemoteServer, store: LoginStore, request: LoginRequest): Promise<Login> {
  const { challenge, authorizationHandler } = request;
  const previousLogin = store.read();
  const discovery = await discoverAuthorizationServer(server, store, challenge);
  const { authorizationServer } = discovery;
  assertSecureAuthorizationServer(server, authorizationServer);

  const requestedScope = request.scope ?? selectScope(server, discovery, challenge, previousLogin);
  const needsOfflineAccess =
    requestedScope && authorizationServer.metadata?.scopes_supported?.includes("offline_access");
  const scope = computeScopeUnion(requestedScope, needsOfflineAccess ? "offline_access" : "");
  const configuredClient = getConfiguredClient(server, authorizationServer);
  const hasRegisteredClient = !configuredClient && previousLogin?.issuer === authorizationServer.issuer;
  const registeredLogin = hasRegisteredClient ? { ...previousLogin, ...authorizationServer } : undefined;

  const listener = await startRedirectListener(server.oauth, registeredLogin?.registration);
  const runGrant = (client: Login["client"], registration?: ClientRegistration): Promise<Login> => {
    const id = crypto.randomUUID();
    const login: Login = { ...authorizationServer, id, grant: "authorization_code", scope, client, registration };
    return runAuthorizationCodeGrant(server, login, listener, authorizationHandler);
  };
  try {
    if (configuredClient) return await runGrant(configuredClient);
    const registration = { redirectUrl: listener.url, scope };
    if (registeredLogin && (await canReuseClient(server, registeredLogin, registration, challenge))) {
      // If this login never completes, the client may be the cause, so the next login registers a new one.
      await store.update((login) => login && { ...login, registration: undefined });
      return await runGrant(registeredLogin.client, registration);
    }
    return await runGrant(await registerOAuthClient(server, authorizationServer, registration), registration);
  } finally {
    listener.close();
  }
}
