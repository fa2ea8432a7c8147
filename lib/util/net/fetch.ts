import { readFileSync } from "node:fs";
import { AppError, getErrno, getErrorMessage } from "../errors.ts";
import type { Env } from "../process/caller.ts";
import { IS_DENO } from "../version.ts";

export type Fetch = (url: string | URL, init?: RequestInit) => Promise<Response>;

declare const Deno: { createHttpClient(options: object): object };

export function isLoopback(host: string): boolean {
  return /^(localhost|.*\.localhost|127(\.\d+){3}|\[::1\])$/.test(host);
}

/** Whether `hostname` is an IP address within `range`, which is an address or a CIDR block such as `10.0.0.0/8`. */
function isInAddressRange(hostname: string, range: string): boolean {
  // Loading node:net takes milliseconds, and most hosts are names.
  if (!/^[\d.]+$|^\[/.test(hostname)) return false;
  const { BlockList, isIP } = process.getBuiltinModule("node:net");
  const address = hostname.replace(/^\[|\]$/g, "");
  const family = isIP(address) === 6 ? "ipv6" : "ipv4";
  const maxPrefixLength = family === "ipv6" ? 128 : 32;
  const [, network = "", prefixLength = maxPrefixLength] = /^([^/]+)(?:\/(\d+))?$/.exec(range) ?? [];
  if (isIP(network) !== isIP(address) || Number(prefixLength) > maxPrefixLength) return false;
  const addresses = new BlockList();
  addresses.addSubnet(network, Number(prefixLength), family);
  return addresses.check(address, family);
}

/** The proxy that `env` configures for `url`, if any. */
export function getProxyUrl(url: URL, env: Env): string | undefined {
  const scheme = url.protocol.slice(0, -1);
  const proxy = env[`${scheme}_proxy`] || env[`${scheme.toUpperCase()}_PROXY`];
  if (!proxy || isLoopback(url.hostname)) return undefined;
  const hosts = [url.hostname, `${url.hostname}:${url.port || (scheme === "https" ? 443 : 80)}`];
  const isExempt = (env.no_proxy || env.NO_PROXY || "")
    .toLowerCase()
    .split(/[\s,]+/)
    .some((item) => {
      const domain = item.replace(/^\*?\./, "");
      if (item === "*" || isInAddressRange(url.hostname, item)) return true;
      return domain && hosts.some((host) => host === domain || host.endsWith(`.${domain}`));
    });
  if (isExempt) return undefined;
  return proxy.includes("://") ? proxy : `http://${proxy}`;
}

function readCaCertificates(path: string): string {
  try {
    const text = readFileSync(path, "utf8");
    if (text.includes("-----BEGIN CERTIFICATE-----")) return text;
    throw new Error(`${path} contains no certificate`);
  } catch (error) {
    throw new AppError(
      "config",
      `cannot use SSL_CERT_FILE: ${getErrorMessage(error)}`,
      "Point it at a PEM file, or unset it.",
    );
  }
}

function createDenoClient(proxy: string | undefined, ca: string | undefined): object {
  // A new client adopts this process's proxy variables, even for loopback, and has no option to disable that.
  const proxyVariables = Object.entries(process.env).filter(([name]) => /^(https?|all|no)_proxy$/i.test(name));
  for (const [name] of proxyVariables) delete process.env[name];
  try {
    // Deno sends a request again when a reused connection breaks, even a POST, so connection reuse is disabled.
    return Deno.createHttpClient({ poolMaxIdlePerHost: 0, proxy: proxy && { url: proxy }, caCerts: ca ? [ca] : [] });
  } finally {
    Object.assign(process.env, Object.fromEntries(proxyVariables));
  }
}

async function createRuntimeOptions(proxy: string | undefined, ca: string | undefined): Promise<object> {
  if (proxy && !/^https?:$/.test(URL.parse(proxy)?.protocol ?? "")) {
    const hint = "Write HTTPS_PROXY and HTTP_PROXY as http://host:port, or exempt the server with NO_PROXY.";
    throw new AppError("config", "the proxy's address is not an http:// or https:// URL", hint);
  }
  if (IS_DENO) return { client: createDenoClient(proxy, ca) };
  // Bun's `ca` replaces the public certificate authorities, and its fetch has a default idle timeout of five minutes.
  const tls = ca ? { ca: [...(await import("node:tls")).getCACertificates(), ca].join("\n") } : undefined;
  return { timeout: false, proxy: proxy ?? false, tls };
}

/** A `fetch` that uses the proxy and certificate variables of `env` instead of this process's. */
export function createFetch(env: Env): Fetch {
  const optionsByRoute = new Map<string, object>();
  return async (address, init) => {
    const url = new URL(address);
    const proxy = getProxyUrl(url, env);
    const route = `${url.protocol}${proxy}`;
    if (!optionsByRoute.has(route)) {
      const caFile = route.includes("https:") ? env.SSL_CERT_FILE : undefined;
      optionsByRoute.set(route, await createRuntimeOptions(proxy, caFile ? readCaCertificates(caFile) : undefined));
    }
    return fetch(address, { ...init, ...optionsByRoute.get(route) });
  };
}

export const PROXY_LOGIN_HINT =
  "Put its user and password in HTTPS_PROXY or HTTP_PROXY: http://user:password@host:port.";

/** Errors that occur before a request is sent: a pattern for Bun's code or Deno's text, the reason, and a hint. */
const CONNECT_ERRORS: [RegExp, string, string?][] = [
  [/ECONNREFUSED|Connection refused/, "connection refused"],
  [/ENOTFOUND|EAI_AGAIN|dns error/, "the host name does not resolve"],
  [/EHOSTUNREACH|ENETUNREACH|is unreachable|No route/, "there is no route to it"],
  [/ERR_PROXY_TUNNEL.* 407|proxy authentication/, "the proxy requires a password", PROXY_LOGIN_HINT],
  [/ERR_PROXY_TUNNEL|tunnel/, "the proxy refused to connect to it"],
  [/ALTNAME|not valid for name/, "its TLS certificate is for another host", "Use the host name that it is for."],
  [
    /CERT_HAS_EXPIRED|CERT_NOT_YET|certificate (expired|not valid yet)/,
    "its TLS certificate is expired or not yet valid",
    "Check this machine's clock, or tell the server's owner.",
  ],
  [
    /^\w*(CERT|UNABLE_TO_|_CA\b)|peer certificate/,
    "its TLS certificate is not trusted",
    "If it has a private authority, point SSL_CERT_FILE at that authority's PEM file.",
  ],
  [
    /^EPROTO .*handshake|corrupt message|handshake/,
    "the TLS handshake failed",
    "Check whether the URL should start with http://.",
  ],
];

export interface FetchDiagnosis {
  reason: string;
  /** Whether the failure occurred before any byte of the request was sent. */
  unsent: boolean;
  /** Present if the cause is the proxy or TLS. */
  hint?: string;
}

/** Classifies a `fetch` error. With `url` and `env`, the reason also names the proxy. */
export function diagnoseFetchError(error: unknown, url?: URL, env: Env = {}): FetchDiagnosis {
  const code = getErrno(error);
  // Deno's errors carry no code; their cause names the stage that failed.
  const denoConnectError = getErrorMessage((error as Error | undefined)?.cause ?? "").split("(Connect): ")[1];
  const signature = denoConnectError ?? (code ? `${code} ${getErrorMessage(error).replace(/".*"/, "")}` : "");
  const [, connectReason = denoConnectError, connectHint] =
    CONNECT_ERRORS.find(([pattern]) => pattern.test(signature)) ?? [];
  const proxy = url && URL.parse(getProxyUrl(url, env) ?? "")?.host;
  const reason = connectReason ?? (code ? `the connection broke (${code})` : "the connection broke");
  return {
    reason: proxy ? `${reason} (through the proxy ${proxy})` : reason,
    unsent: connectReason !== undefined,
    hint: connectHint ?? (proxy && "Check the proxy, or exempt the server with NO_PROXY."),
  };
}
