// A server's `WWW-Authenticate` challenge, and the login command that responds to it.
import { computeScopeUnion, extractWWWAuthenticateParams } from "@modelcontextprotocol/client";
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { quoteShellWord } from "../../util/text/words.ts";

/** The parameters of a 401 or 403 response. They are stored under these names. */
export interface AuthChallenge {
  metadataUrl?: string;
  /** The scopes that the server suggests for a first login. */
  scope?: string;
  /** The scopes that a request required, if it failed with `insufficient_scope`. */
  needed?: string;
}

export function parseChallenge(response: Response): AuthChallenge {
  const { resourceMetadataUrl, scope, error } = extractWWWAuthenticateParams(response);
  const metadataUrl = resourceMetadataUrl?.href;
  return error === "insufficient_scope" ? { metadataUrl, needed: scope } : { metadataUrl, scope };
}

export function mergeChallenges(older: AuthChallenge, newer: AuthChallenge): AuthChallenge {
  return {
    metadataUrl: newer.metadataUrl ?? older.metadataUrl,
    scope: newer.scope ?? older.scope,
    needed: computeScopeUnion(older.needed, newer.needed),
  };
}

/** Returns the argument that names `server` to `chatcli login`: its name, or its URL if it has no entry. */
export function getLoginName(server: RemoteServer): string {
  return server.name === "adhoc" ? server.displayTarget : server.name;
}

/** Returns the shell command that logs in to `server`. */
export function formatLoginCommand(server: RemoteServer): string {
  return `chatcli login ${quoteShellWord(getLoginName(server))}`;
}
