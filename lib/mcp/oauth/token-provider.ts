import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { createCredentialRedactor, type RedactText } from "../../config/secrets/redactor.ts";
import { raceWithAbort, waitWithTimeout } from "../../util/async/abort.ts";
import { type AuthChallenge, parseChallenge } from "./challenge.ts";
import { getLoginSecrets, type Login, LoginStore } from "./login-store.ts";

/** The number of recent tokens and client secrets that stay redacted. */
const MAX_REDACTED_SECRET_COUNT = 32;
const RENEWAL_WAIT_TIMEOUT_MS = 5000;

function getActiveLoginId(login: Login | undefined): string | undefined {
  return login?.tokens ? login.id : undefined;
}

/** Provides access tokens to one connection, and only from the login that was current when the connection opened. */
export class TokenProvider {
  /** The access token that was last returned. */
  lastToken?: string;
  redactTokens: RedactText = (text) => text;
  readonly #server: RemoteServer;
  readonly #store: LoginStore;
  /** With this grant in the entry, every login is for the same account, so a new login does not end the connection. */
  readonly #usesClientCredentials: boolean;
  readonly #initialLoginId?: string;
  readonly #pendingRenewals = new Set<Promise<unknown>>();
  #recentSecrets: string[] = [];

  constructor(home: string, server: RemoteServer) {
    this.#server = server;
    this.#store = new LoginStore(home, server);
    this.#usesClientCredentials = server.oauth.grant === "client_credentials";
    this.#initialLoginId = getActiveLoginId(this.#store.read());
  }

  /** Whether there has been a login, a logout or a rejected refresh since the connection opened. */
  get hasLoginChanged(): boolean {
    return !this.#isSameLogin(this.#store.read());
  }

  /** Returns the access token, after renewing it if it is about to expire. */
  async getToken(signal: AbortSignal): Promise<string | undefined> {
    const login = this.#store.read();
    const { access, renewAt = Infinity } = login?.tokens ?? {};
    return Date.now() < renewAt ? this.#selectToken(login) : this.#renewToken(access, {}, signal);
  }

  /** After a 401 or 403 `response`, returns a token other than `rejectedToken`, if a renewal can provide one. */
  async renewAfterChallenge(
    response: Response,
    rejectedToken: string | undefined,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const challenge = parseChallenge(response);
    const canReplaceToken = response.status === 401 && (rejectedToken || this.#usesClientCredentials);
    const canAddScope = challenge.needed && this.#usesClientCredentials;
    if (!canReplaceToken && !canAddScope) return undefined;
    const token = await this.#renewToken(rejectedToken, challenge, signal);
    return token === rejectedToken ? undefined : token;
  }

  /** Stores the challenge of a 401 or 403 `response` for the next login. */
  recordChallenge(response: Response): void {
    this.#store.recordChallenge(parseChallenge(response));
  }

  /** A renewal outlives a cancelled request, because discarding its response would lose a rotated refresh token. */
  waitForRenewals(): Promise<void> {
    return waitWithTimeout(RENEWAL_WAIT_TIMEOUT_MS, Promise.allSettled(this.#pendingRenewals));
  }

  #isSameLogin(login: Login | undefined): boolean {
    return this.#usesClientCredentials || getActiveLoginId(login) === this.#initialLoginId;
  }

  async #renewToken(
    staleToken: string | undefined,
    challenge: AuthChallenge,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { renewLogin } = await import("./grants.ts");
    signal.throwIfAborted();
    const renewal = renewLogin(this.#store, this.#server, staleToken, challenge).finally(() =>
      this.#pendingRenewals.delete(renewal),
    );
    this.#pendingRenewals.add(renewal);
    return this.#selectToken(await raceWithAbort(renewal, signal));
  }

  /** Returns the access token of `login`, and adds its secrets to `redactTokens`. */
  #selectToken(login: Login | undefined): string | undefined {
    if (!login?.tokens || !this.#isSameLogin(login)) return undefined;
    if (login.tokens.access !== this.lastToken) {
      this.lastToken = login.tokens.access;
      this.#recentSecrets = [...getLoginSecrets(login), ...this.#recentSecrets].slice(0, MAX_REDACTED_SECRET_COUNT);
      this.redactTokens = createCredentialRedactor(this.#recentSecrets);
    }
    return login.tokens.access;
  }
}
