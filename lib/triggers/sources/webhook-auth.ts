import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { AppError } from "../../util/errors.ts";
import { isSameSecret } from "../../util/net/http-server.ts";
import {
  type HeaderPattern,
  type SignatureFormat,
  WEBHOOK_SCHEME_NAMES,
  WEBHOOK_SCHEMES,
  type WebhookScheme,
  type WebhookSchemeName,
} from "./webhook-schemes.ts";

const MAX_CLOCK_SKEW_SECONDS = 300;

type RequestHead = Pick<IncomingMessage, "headers" | "url">;

/** A response other than success. Nothing was stored. */
export class WebhookError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** Checks a signature while the body arrives. */
export interface SignatureVerifier {
  update(chunk: Uint8Array): void;
  /** Call once, after the last chunk. */
  isValid(): boolean;
}

/** The value of the first header in `names` that is present and not empty. */
export function getRequestHeader({ headers }: RequestHead, ...names: string[]): string | undefined {
  return names.map((name) => headers[name]?.toString()).find(Boolean);
}

function matchHeader(request: RequestHead, { headers, pattern }: HeaderPattern): string[] {
  return Array.from(getRequestHeader(request, ...headers)?.matchAll(pattern) ?? [], ([, value = ""]) => value);
}

function parseAuthorization(header = ""): string[] {
  const [, type = "", credentials = ""] = /^(Bearer|Basic) +(.*)/i.exec(header) ?? [];
  if (!type) return [];
  if (type.toLowerCase() === "bearer") return [credentials];
  const userAndPassword = Buffer.from(credentials, "base64").toString();
  return [userAndPassword.slice(userAndPassword.indexOf(":") + 1)];
}

/** The candidates for the secret that `request` has where `scheme` expects it. */
function listTokens(request: RequestHead, { token: location }: WebhookScheme): string[] {
  if (!location) return [];
  if (location === "authorization") return parseAuthorization(getRequestHeader(request, location));
  if (location !== "query") return [getRequestHeader(request, location) ?? []].flat();
  // A "+" is an encoded space, or part of a base64 secret that was pasted into the URL.
  const query = /\?(.*)/.exec(request.url ?? "")?.[1] ?? "";
  return [query, query.replaceAll("+", "%2B")].flatMap((text) => new URLSearchParams(text).get("token") ?? []);
}

/** The HMAC key for `secret`. Throws if `scheme` needs base64 and `secret` is not. */
export function deriveSigningKey({ signature }: WebhookScheme, secret: string): Buffer {
  if (!signature?.hasBase64Key) return Buffer.from(secret);
  const encoded = secret.replace(/^whsec_/, "");
  if (/^[\w+/-]{2,}={0,2}$/.test(encoded)) return Buffer.from(encoded, "base64");
  throw new AppError(
    "config",
    "its secret is not base64",
    "Use the sender's signing secret, which starts with whsec_.",
  );
}

export function hasValidToken(request: RequestHead, scheme: WebhookScheme, secret: string): boolean {
  return listTokens(request, scheme).some((token) => isSameSecret(token, secret));
}

function createMissingProofError(request: RequestHead, scheme: WebhookScheme): WebhookError {
  if (listTokens(request, scheme).length > 0) return new WebhookError(401, "the token is wrong");
  const { token, signature } = scheme;
  if (token === "authorization")
    return new WebhookError(401, "send the secret as a bearer token or a Basic password, or send X-Hub-Signature-256");
  if (token === "query") return new WebhookError(401, "send the secret in the URL, as ?token=");
  return new WebhookError(401, `the header ${token ?? signature?.headers[0]} is missing or malformed`);
}

function readTimestamp(request: RequestHead, { timestamp: location }: SignatureFormat, nowMs: number): string {
  if (!location) return "";
  const [timestamp = ""] = matchHeader(request, location);
  if (!/^\d{1,15}$/.test(timestamp))
    throw new WebhookError(401, `the timestamp in the header ${location.headers[0]} is missing or malformed`);
  const skewSeconds = Math.abs(Math.floor(nowMs / 1000) - Number(timestamp));
  if (skewSeconds <= MAX_CLOCK_SKEW_SECONDS) return timestamp;
  const message = `the timestamp is ${skewSeconds} seconds from the current time, over the limit of ${MAX_CLOCK_SKEW_SECONDS}`;
  throw new WebhookError(401, message);
}

/** For a request without a valid token. Throws a 401 if it has no signature either, or its timestamp is out of range. */
export function createSignatureVerifier(
  request: RequestHead,
  scheme: WebhookScheme,
  key: Buffer,
  nowMs: number,
): SignatureVerifier {
  const { signature: format, deliveryId } = scheme;
  const signatures = format ? matchHeader(request, format) : [];
  if (!format || signatures.length === 0) throw createMissingProofError(request, scheme);
  const timestamp = readTimestamp(request, format, nowMs);
  const id = deliveryId && "headers" in deliveryId ? getRequestHeader(request, ...deliveryId.headers) : undefined;
  const hmac = createHmac("sha256", key);
  if (format.prefix) hmac.update(format.prefix.replace("{timestamp}", timestamp).replace("{id}", () => id ?? ""));
  return {
    update: (chunk) => hmac.update(chunk),
    isValid(): boolean {
      const expected = hmac.digest();
      return signatures
        .map((signature) => Buffer.from(signature, format.encoding))
        .some((actual) => actual.length === expected.length && timingSafeEqual(actual, expected));
    },
  };
}

/** The schemes whose token or signature header `request` has. */
export function detectSchemes(request: RequestHead): WebhookSchemeName[] {
  return WEBHOOK_SCHEME_NAMES.filter((name) => {
    const scheme: WebhookScheme = WEBHOOK_SCHEMES[name];
    return listTokens(request, scheme).length > 0 || getRequestHeader(request, ...(scheme.signature?.headers ?? []));
  });
}
