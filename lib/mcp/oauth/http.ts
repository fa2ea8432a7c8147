// HTTP requests to an authorization server, and their errors.
import { OAuthError } from "@modelcontextprotocol/client";
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { createRedactor } from "../../config/secrets/redactor.ts";
import { AppError, getErrorMessage } from "../../util/errors.ts";
import { readBoundedBytes } from "../../util/io/lines.ts";
import { createFetch, diagnoseFetchError, type Fetch } from "../../util/net/fetch.ts";
import { truncateText } from "../../util/text/truncate.ts";

/** Well below the minute that other processes wait for the login's lock. */
const REQUEST_TIMEOUT_MS = 20_000;
/** Logins are renewed in the daemon, whose memory one provider must not be able to exhaust. */
const MAX_RESPONSE_BYTES = 16 * 1024 * 1024;
const MAX_REASON_LENGTH = 300;
const TRANSIENT_ERROR_CODES = new Set(["server_error", "temporarily_unavailable", "too_many_requests"]);

/** Defaults for fields that the SDK requires and chatcli does not use, by a key that identifies the response type. */
const RESPONSE_DEFAULTS = {
  access_token: { token_type: "Bearer" },
  client_id: { redirect_uris: [] },
  issuer: {
    response_types_supported: ["code"],
    subject_types_supported: [],
    id_token_signing_alg_values_supported: [],
  },
};

/** Removes fields that are null or "", which providers send for absent ones, and adds `RESPONSE_DEFAULTS`. */
function normalizeResponseBody(body: string): string {
  try {
    const entries = Object.entries(JSON.parse(body)).filter(([, value]) => value !== null && value !== "");
    const fields = Object.fromEntries(entries);
    const [, defaults] = Object.entries(RESPONSE_DEFAULTS).find(([key]) => key in fields) ?? [];
    return JSON.stringify({ ...defaults, ...fields });
  } catch {
    return body;
  }
}

/** Creates the `fetch` for OAuth requests. It sends the entry's headers only to the origin of `server`. */
export function createOAuthFetch(server: RemoteServer): Fetch {
  const fetch = createFetch(server.env);
  const subject = `the authorization server of "${server.name}"`;
  return async (address, init) => {
    const url = new URL(address);
    const entryHeaders = url.origin === new URL(server.url).origin ? server.headers : {};
    const headers = { ...entryHeaders, ...Object.fromEntries(new Headers(init?.headers)) };
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    try {
      const response = await fetch(url, { ...init, headers, signal, redirect: "manual" });
      const body = await readBoundedBytes(response.body, MAX_RESPONSE_BYTES);
      if (body) return new Response(normalizeResponseBody(new TextDecoder().decode(body)) || null, response);
      throw new AppError("unreachable", `${subject} sent a response over the limit of 16 MiB`, "Tell its owner.");
    } catch (error) {
      if (error instanceof AppError) throw error;
      const { reason, hint = "Check the network, then run again." } = diagnoseFetchError(error, url, server.env);
      const cause = signal.aborted ? `no response within ${REQUEST_TIMEOUT_MS / 1000}s` : reason;
      throw new AppError("unreachable", `cannot reach ${subject}: ${cause}`, hint, error);
    }
  };
}

/** Whether `error` is a rejection by the authorization server, as opposed to a transient failure. */
export function isOAuthRejection(error: unknown): error is OAuthError {
  return error instanceof OAuthError && !TRANSIENT_ERROR_CODES.has(error.code);
}

function describeOAuthError(error: unknown): string {
  const invalidField = (error as { issues?: { path: unknown[] }[] }).issues?.[0]?.path.join(".");
  if (invalidField) return `the response has no valid "${invalidField}"`;
  const message = getErrorMessage(error).replace(/Invalid OAuth .*Raw body: /s, "");
  return error instanceof OAuthError && error.code !== error.message ? `${error.code}: ${message}` : message;
}

/** Creates the error "cannot `action` server …", with the entry's secrets and `extraSecrets` redacted. */
export function createOAuthStepError(
  action: string,
  server: RemoteServer,
  error: unknown,
  hint: string,
  extraSecrets: string[] = [],
): AppError {
  if (error instanceof AppError) return error;
  const redact = createRedactor([...server.secrets, ...extraSecrets]);
  const reason = truncateText(redact(describeOAuthError(error)).replace(/\s+/g, " "), MAX_REASON_LENGTH);
  const message = `cannot ${action} server "${server.name}": ${reason}`;
  if (error instanceof OAuthError && !isOAuthRejection(error))
    return new AppError("unreachable", message, "The authorization server is failing. Wait, then run again.");
  return new AppError("login-needed", message, hint);
}
