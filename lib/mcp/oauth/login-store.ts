import { rmSync } from "node:fs";
import { join } from "node:path";
import type { AuthorizationServerMetadata, OAuthClientInformationMixed } from "@modelcontextprotocol/client";
import type { OAuthSettings } from "../../config/file/entry.ts";
import { statManagedFile } from "../../config/file/stat.ts";
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { getFileSignature, readFileIfExists, writeFileAtomic } from "../../util/io/files.ts";
import { withLock } from "../../util/io/lock.ts";
import { isObject, tryParseJson } from "../../util/json/values.ts";
import { computeDigest } from "../../util/text/digest.ts";
import { type AuthChallenge, mergeChallenges } from "./challenge.ts";

/** The authorization server of one MCP server. */
export interface AuthorizationServer {
  issuer: string;
  /** Absent for a 2025-03-26 server that uses the default endpoints. */
  metadata?: AuthorizationServerMetadata;
  /** The audience of the tokens, as the MCP server declares it. */
  resource: string;
}

interface LoginTokens {
  access: string;
  refresh?: string;
  /** The epoch time in milliseconds at which to renew `access`, shortly before it expires. */
  renewAt?: number;
}

/** The parameters of a dynamic client registration. The client is reused only by a login with equal parameters. */
export interface ClientRegistration {
  redirectUrl: string;
  scope?: string;
}

export type LoginFlags = Omit<OAuthSettings, "scope">;

/** The content of a login file. */
export interface Login extends AuthorizationServer {
  /** Changes with each login, but not with a renewal. */
  id: string;
  grant: NonNullable<OAuthSettings["grant"]>;
  /** `client_secret` is omitted if the entry contains it. */
  client: OAuthClientInformationMixed;
  /** Set if chatcli registered `client` and the next login may reuse it. */
  registration?: ClientRegistration;
  /** The flags of `chatcli login`, which the next login reuses. */
  flags?: LoginFlags;
  scope?: string;
  /** Absent after the authorization server has rejected the refresh token. */
  tokens?: LoginTokens;
}

export function getLoginSecrets({ tokens, client }: Login): string[] {
  return [tokens?.access, tokens?.refresh, client.client_secret].filter((secret) => secret !== undefined);
}

export function getLoginDirectory(home: string): string {
  return join(home, "logins");
}

/** A corrupt file is treated as absent, so the next login replaces it. */
function readJsonObject<Value>(path: string): Value | undefined {
  if (!statManagedFile(path)) return undefined;
  const value = tryParseJson(readFileIfExists(path) ?? "");
  return isObject(value) ? (value as Value) : undefined;
}

/** Stores one entry's login. The files are keyed by name, URL and client, so a token is never sent after one changes. */
export class LoginStore {
  readonly #loginPath: string;
  readonly #lockPath: string;
  readonly #challengePath: string;
  readonly #home: string;
  readonly #server: RemoteServer;
  #cache?: { fileSignature: string; login?: Login };

  constructor(home: string, server: RemoteServer) {
    const { name, url, oauth } = server;
    this.#home = home;
    this.#server = server;
    // A caller with the wrong secret must not get the token that was issued for the correct one.
    const client = oauth.grant === "client_credentials" ? [oauth.clientId, oauth.clientSecret, oauth.scope] : [];
    const key = computeDigest(JSON.stringify([name, url, oauth.issuer, ...client]));
    const basePath = join(getLoginDirectory(home), key);
    this.#loginPath = `${basePath}.json`;
    this.#lockPath = `${basePath}.lock`;
    this.#challengePath = `${basePath}.challenge`;
  }

  /** Returns the login that is on disk now. While the file is unchanged, this costs one `stat`. */
  read(): Login | undefined {
    const fileSignature = getFileSignature(statManagedFile(this.#loginPath));
    if (this.#cache?.fileSignature !== fileSignature)
      this.#cache = { fileSignature, login: readJsonObject(this.#loginPath) };
    return this.#cache.login;
  }

  /** Replaces the login with the result of `transform`, under a lock between processes. Undefined deletes it. */
  update<Result extends Login | undefined>(
    transform: (login: Login | undefined) => Result | Promise<Result>,
  ): Promise<Result> {
    return withLock(this.#lockPath, async () => {
      const oldLogin = readJsonObject<Login>(this.#loginPath);
      const newLogin = await transform(oldLogin);
      if (!newLogin) rmSync(this.#loginPath, { force: true });
      else if (newLogin !== oldLogin) writeFileAtomic(this.#loginPath, JSON.stringify(newLogin));
      this.#cache = undefined;
      const clientId = newLogin?.flags?.clientId ?? this.#server.oauth.clientId;
      if (newLogin && newLogin.client.client_id === clientId)
        writeFileAtomic(this.#getIssuerPath(clientId), newLogin.issuer);
      return newLogin;
    });
  }

  /** The issuer that last accepted the configured client `clientId` for this server. */
  readClientIssuer(clientId: string): string | undefined {
    const login = this.read();
    return login?.client.client_id === clientId ? login.issuer : readFileIfExists(this.#getIssuerPath(clientId));
  }

  /** This file outlasts a logout and a new name, secret or scope, after each of which a call may log in unattended. */
  #getIssuerPath(clientId: string): string {
    const { origin, pathname } = new URL(this.#server.url);
    return join(this.#home, "issuers", computeDigest(JSON.stringify([origin, pathname, clientId])));
  }

  /** Returns the challenges since the last login, merged. Some servers send one only when a certain tool is called. */
  readChallenge(): AuthChallenge {
    return readJsonObject(this.#challengePath) ?? {};
  }

  recordChallenge(challenge: AuthChallenge): void {
    try {
      const storedChallenge = this.readChallenge();
      const text = JSON.stringify(mergeChallenges(storedChallenge, challenge));
      if (text !== JSON.stringify(storedChallenge)) writeFileAtomic(this.#challengePath, text);
    } catch {
      // In a read-only home, the 401 or 403 is still the error to report.
    }
  }

  deleteChallenge(): void {
    rmSync(this.#challengePath, { force: true });
  }
}
