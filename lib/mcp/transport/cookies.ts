import type { CookieJar } from "tough-cookie";
import { findCookieCredentials } from "../../config/secrets/credentials.ts";
import { createCredentialRedactor, type RedactText } from "../../config/secrets/redactor.ts";

const MAX_COOKIE_COUNT = 50;
const MAX_COOKIE_LENGTH = 4096;

/** Stores, in memory only, the cookies that one server sets, such as those of a load balancer. */
export class CookieStore {
  /** Redacts the values of the most recently set cookies. */
  redactValues: RedactText = (text) => text;
  #jar?: CookieJar;
  #recentValues: string[] = [];

  async storeCookies(url: URL, setCookieHeaders: string[]): Promise<void> {
    if (setCookieHeaders.length === 0) return;
    const { CookieJar } = await import("tough-cookie");
    // Requests go to one origin only, so no cookie can reach another site regardless of its domain.
    this.#jar ??= new CookieJar(undefined, { rejectPublicSuffixes: false });
    for (const header of setCookieHeaders.slice(0, MAX_COOKIE_COUNT))
      if (header.length <= MAX_COOKIE_LENGTH) this.#jar.setCookieSync(header, url.href, { ignoreError: true });
    const { store } = this.#jar;
    const cookies = await store.getAllCookies();
    for (const { domain, path, key } of cookies.slice(0, -MAX_COOKIE_COUNT))
      await store.removeCookie(domain, path, key);
    const values = cookies.flatMap((cookie) => findCookieCredentials(cookie.cookieString()));
    this.#recentValues = [...new Set([...values, ...this.#recentValues])].slice(0, 2 * MAX_COOKIE_COUNT);
    this.redactValues = createCredentialRedactor(this.#recentValues);
  }

  /** Returns the server's cookies merged over `entryHeader`, or undefined if the server has set none for `url`. */
  getCookieHeader(url: URL, entryHeader = ""): string | undefined {
    const cookies = this.#jar?.getCookiesSync(url.href) ?? [];
    if (cookies.length === 0) return undefined;
    const entryPairs = entryHeader
      .split(/;\s*/)
      .filter((pair) => pair && !cookies.some(({ key }) => pair.startsWith(`${key}=`)));
    return [...entryPairs, ...cookies.map((cookie) => cookie.cookieString())].join("; ");
  }
}
