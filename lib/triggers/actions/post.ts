import { discardCommandOutputs, expandSecrets } from "../../config/resolve/secret-commands.ts";
import { createRedactor } from "../../config/secrets/redactor.ts";
import { AppError, withDelivery } from "../../util/errors.ts";
import { createFetch, diagnoseFetchError } from "../../util/net/fetch.ts";
import { truncateText } from "../../util/text/truncate.ts";
import type { PostConfig } from "../rules/action-config.ts";
import { PostStatusError, type RunContext } from "./action.ts";
import { getDisplayUrl } from "./description.ts";
import { renderPostBody } from "./post-body.ts";

interface PostTarget {
  url: URL;
  headers: Headers;
  /** The values to redact in the response. */
  secrets: string[];
}

const RESPONSE_TIMEOUT_MS = 30_000;
const MAX_STORED_RESPONSE_LENGTH = 2000;
const MAY_HAVE_ARRIVED_HINT = 'It may have arrived, so it is repeated only for a rule with "idempotent": true.';

async function resolveTarget(post: PostConfig, runContext: RunContext): Promise<PostTarget> {
  const { context, signal, idempotencyKey, rule } = runContext;
  const { text: urlText, values: secrets } = await expandSecrets(post.url, context, signal);
  const url = URL.parse(urlText);
  if (!url || !/^https?:$/.test(url.protocol))
    throw new AppError("config", "the url is not an http or https URL", "Check the variables in it.");
  const headers = new Headers({ "content-type": "application/json", "idempotency-key": idempotencyKey });
  // A failure on a reused connection would not show whether the request had arrived.
  if (!rule?.policy.isIdempotent) headers.set("connection", "close");
  for (const [name, template] of Object.entries(post.headers)) {
    const { text, values } = await expandSecrets(template, context, signal);
    secrets.push(text, ...values);
    try {
      headers.set(name, text);
    } catch {
      throw new AppError("config", `the header ${JSON.stringify(name)} is not valid`, "Check its name and its value.");
    }
  }
  return { url, headers, secrets: [...secrets, url.pathname] };
}

/** The first chunk of the body. The status has already decided the outcome, so a read error is ignored. */
async function readResponseStart({ body }: Response): Promise<string> {
  const reader = body?.getReader();
  const chunk = await reader?.read().catch(() => undefined);
  reader?.cancel().catch(() => {});
  return new TextDecoder().decode(chunk?.value);
}

/** `Retry-After` is a number of seconds or an HTTP date. Undefined if it is absent or invalid. */
function parseRetryAfter({ headers }: Response): number | undefined {
  const value = headers.get("retry-after") ?? "";
  const delayMs = /^\d+(\.\d+)?$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now();
  return Number.isNaN(delayMs) ? undefined : Math.max(0, delayMs);
}

function createStatusError(response: Response, displayUrl: string): PostStatusError {
  const { status } = response;
  const details = { status, retryAfterMs: parseRetryAfter(response) };
  const message = `${displayUrl} answered ${status}`;
  if (status === 429 || (status === 503 && details.retryAfterMs !== undefined))
    return new PostStatusError("unreachable", message, "The endpoint asks for fewer requests.", details);
  // Timeout middleware and proxies send these after the handler has started.
  if (status === 408 || (status >= 502 && status <= 504))
    return new PostStatusError("lost", message, MAY_HAVE_ARRIVED_HINT, details);
  if (status >= 400 && status < 500)
    return new PostStatusError("refused", message, "Correct the rule, then: chatcli triggers retry --all", details);
  const hint = status < 400 ? "Redirects are not followed. Use the final URL." : MAY_HAVE_ARRIVED_HINT;
  return new PostStatusError("server-error", message, hint, details);
}

export async function sendPost(post: PostConfig, runContext: RunContext): Promise<void> {
  const { context, message, signal: runSignal, onText } = runContext;
  const { env } = context.owner;
  const { url, headers, secrets } = await resolveTarget(post, runContext).catch((error) => {
    throw withDelivery(error, "not-sent");
  });
  const body = renderPostBody(post, message, headers.get("content-type") ?? undefined);
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), RESPONSE_TIMEOUT_MS);
  const signal = AbortSignal.any([runSignal, timeout.signal]);
  try {
    const response = await createFetch(env)(url, { method: "POST", headers, body, signal, redirect: "manual" });
    const text = await readResponseStart(response);
    if (text) onText(truncateText(createRedactor(secrets)(text), MAX_STORED_RESPONSE_LENGTH, ""));
    if (response.status === 401) discardCommandOutputs(context.owner);
    if (!response.ok) throw createStatusError(response, getDisplayUrl(post));
  } catch (error) {
    if (error instanceof AppError) throw error;
    runSignal.throwIfAborted();
    const displayUrl = getDisplayUrl(post);
    if (timeout.signal.aborted)
      throw new AppError("timeout", `${displayUrl} did not answer in 30 seconds`, MAY_HAVE_ARRIVED_HINT);
    const { reason, unsent, hint = "Check the url." } = diagnoseFetchError(error, url, env);
    const text = `cannot post to ${displayUrl}: ${reason}`;
    throw unsent ? new AppError("unreachable", text, hint) : new AppError("lost", text, MAY_HAVE_ARRIVED_HINT);
  } finally {
    clearTimeout(timer);
  }
}
