// Discovers and validates a server's authorization server, and selects the scopes to request.
import {
  checkResourceAllowed,
  computeScopeUnion,
  discoverAuthorizationServerMetadata,
  discoverOAuthServerInfo,
  type AuthorizationServerMetadata as Metadata,
} from "@modelcontextprotocol/client";
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { AppError } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json/values.ts";
import { quoteShellWord } from "../../util/text/words.ts";
import { type AuthChallenge, formatLoginCommand } from "./challenge.ts";
import { createOAuthFetch, createOAuthStepError } from "./http.ts";
import type { AuthorizationServer, Login, LoginStore } from "./login-store.ts";

interface DiscoveryResult {
  authorizationServer: AuthorizationServer;
  /** The `scopes_supported` of the resource metadata, separated by spaces. */
  supportedScope?: string;
}

function isSameIssuer(first: string, second: string): boolean {
  return first.replace(/\/$/, "") === second.replace(/\/$/, "");
}

function isSameOrigin(url: unknown, expectedUrl: string): boolean {
  return URL.parse(String(url))?.origin === new URL(expectedUrl).origin;
}

function createIssuerError(server: RemoteServer, issuer: string, reason: string): AppError {
  const hintLines = [
    "Nothing was sent to it. If it is the right one, put this in the entry:",
    `"oauth": {"issuer": ${JSON.stringify(issuer)}}`,
    `Or run: ${formatLoginCommand(server)} --issuer ${quoteShellWord(issuer)}`,
  ];
  const message = `server "${server.name}" names the authorization server ${issuer}, ${reason}`;
  return new AppError("login-needed", message, hintLines.join("\n"));
}

/** Throws unless `issuer`, which the metadata at `discoveryUrl` declares, is on that origin or is `oauth.issuer`. */
function assertTrustedIssuer(server: RemoteServer, issuer: string, discoveryUrl: string): void {
  const pinnedIssuer = server.oauth.issuer;
  if (pinnedIssuer && isSameIssuer(pinnedIssuer, issuer)) return;
  if (isSameOrigin(issuer, discoveryUrl) && (!pinnedIssuer || isSameIssuer(pinnedIssuer, discoveryUrl))) return;
  if (pinnedIssuer) throw createIssuerError(server, issuer, 'which is not the one in "oauth.issuer"');
  throw createIssuerError(server, issuer, `in metadata from another origin, ${discoveryUrl}`);
}

/** Throws if the configured client belongs to another issuer. Only `oauth.issuer` can move it, and so its secret. */
function assertClientIssuer(server: RemoteServer, issuer: string, store: LoginStore): void {
  const { clientId, issuer: pinnedIssuer } = server.oauth;
  const clientIssuer = clientId && !pinnedIssuer && store.readClientIssuer(clientId);
  if (clientIssuer && !isSameIssuer(clientIssuer, issuer))
    throw createIssuerError(server, issuer, `but its client belongs to ${clientIssuer}`);
}

/** Validates the `metadata` that was found at `discoveryUrl`, and returns the metadata to use. */
async function resolveTrustedMetadata(
  server: RemoteServer,
  discoveryUrl: string,
  metadata?: Metadata,
): Promise<Metadata | undefined> {
  const issuer = metadata?.issuer ?? discoveryUrl;
  assertTrustedIssuer(server, issuer, discoveryUrl);
  if (isSameOrigin(issuer, discoveryUrl)) return metadata;
  // Any origin can declare this issuer, so only the issuer's own metadata may direct secrets to another origin.
  const { token_endpoint, revocation_endpoint = issuer }: JsonObject = { ...metadata };
  if (isSameOrigin(token_endpoint, issuer) && isSameOrigin(revocation_endpoint, issuer)) return metadata;
  const options = { fetchFn: createOAuthFetch(server), skipIssuerValidation: true };
  const issuerMetadata = await discoverAuthorizationServerMetadata(issuer, options);
  if (issuerMetadata && isSameIssuer(issuerMetadata.issuer, issuer)) return issuerMetadata;
  throw new Error(`${issuer} does not confirm the endpoints that ${discoveryUrl} gives for it`);
}

/** Finds the issuer of tokens for `server`, and verifies that their `resource` is that server. */
export async function discoverAuthorizationServer(
  server: RemoteServer,
  store: LoginStore,
  { metadataUrl }: AuthChallenge,
): Promise<DiscoveryResult> {
  // The query is omitted, because it may contain a secret.
  const { origin, pathname } = new URL(server.url);
  const requestedResource = origin + (pathname === "/" ? "" : pathname);
  try {
    const serverInfo = await discoverOAuthServerInfo(server.url, {
      resourceMetadataUrl: metadataUrl ? new URL(metadataUrl) : undefined,
      fetchFn: createOAuthFetch(server),
      skipIssuerMetadataValidation: true,
    });
    const { resource = requestedResource, scopes_supported } = serverInfo.resourceMetadata ?? {};
    if (!checkResourceAllowed({ requestedResource, configuredResource: resource })) {
      const hint = 'If that is its real address, make it the entry\'s "url".';
      throw createOAuthStepError("log in to", server, `it requests a token for another resource, ${resource}`, hint);
    }
    const { authorizationServerUrl, authorizationServerMetadata } = serverInfo;
    const metadata = await resolveTrustedMetadata(server, authorizationServerUrl, authorizationServerMetadata);
    const issuer = metadata?.issuer ?? authorizationServerUrl;
    assertClientIssuer(server, issuer, store);
    return { authorizationServer: { issuer, metadata, resource }, supportedScope: scopes_supported?.join(" ") };
  } catch (error) {
    const hint = "Its OAuth metadata is invalid. Tell its owner.";
    throw createOAuthStepError("discover the authorization server of", server, error, hint);
  }
}

/**
 * Returns the union of `oauth.scope`, the scopes of `previousLogin`, and those that a request lacked. The server's
 * suggestion is used only if the first two are absent, so that a deliberately narrow scope stays narrow.
 */
export function selectScope(
  { oauth }: RemoteServer,
  { authorizationServer, supportedScope }: DiscoveryResult,
  challenge: AuthChallenge,
  previousLogin?: Login,
): string | undefined {
  const grantedScope = previousLogin?.issuer === authorizationServer.issuer ? previousLogin.scope : undefined;
  const suggestedScope = oauth.scope ? undefined : (challenge.scope ?? supportedScope);
  return computeScopeUnion(oauth.scope, grantedScope ?? suggestedScope, challenge.needed);
}
