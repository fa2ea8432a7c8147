import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { isDeepStrictEqual } from "node:util";
import { assertMessageFits, getDeliveryKey, type NewMessage } from "../../channels/message.ts";
import { expandSecrets } from "../../config/resolve/secret-commands.ts";
import { createCredentialRedactor } from "../../config/secrets/redactor.ts";
import { AppError, getErrno, toAppError } from "../../util/errors.ts";
import { parseListenAddress, startListening } from "../../util/net/http-server.ts";
import { computeDigest } from "../../util/text/digest.ts";
import { clearSourceError, reportSourceError, type SourceContext } from "./source.ts";
import type { SourceConfig, WebhookConfig } from "./source-config.ts";
import {
  createSignatureVerifier,
  deriveSigningKey,
  detectSchemes,
  hasValidToken,
  WebhookError,
} from "./webhook-auth.ts";
import { createBodyTooLargeError, decodeWebhookBody, WebhookBodyReader } from "./webhook-body.ts";
import { createDelivery, findChallenge } from "./webhook-delivery.ts";
import { RefusalTracker } from "./webhook-refusals.ts";
import { getWebhookScheme, type WebhookScheme } from "./webhook-schemes.ts";

const DEFAULT_LISTEN_ADDRESS = "127.0.0.1:7437";
const REQUEST_TIMEOUT_MS = 10_000;
/** Long, because a secret's command may prompt the user to unlock a keychain. */
const SECRET_RETRY_INTERVAL_MS = 60_000;
const WEBHOOK_PATH = /^\/hooks\/([^/?]+)\/?(\?|$)/;

type WebhookSource = SourceConfig & { webhook: WebhookConfig };

interface WebhookCredentials {
  secret: string;
  signingKey: Buffer;
  redact(text: string): string;
}

interface WebhookEndpoint {
  source: WebhookSource;
  scheme: WebhookScheme;
  refusals: RefusalTracker;
  /** Absent while the secret cannot be resolved. */
  credentials?: WebhookCredentials;
  nextResolveTime?: number;
}

/** A request to an endpoint. `isAuthenticated` becomes true when its token or signature has been verified. */
interface WebhookExchange {
  request: IncomingMessage;
  endpoint: WebhookEndpoint;
  isAuthenticated: boolean;
}

function sendJson(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { "content-type": "application/json" }).end(`${JSON.stringify(body)}\n`);
}

/** Senders retry a 5xx and drop a 4xx, so any error that is not the request's own is a 503. */
function getErrorStatus(error: unknown): number {
  if (error instanceof WebhookError) return error.status;
  return toAppError(error).code === "usage" ? 400 : 503;
}

/** For a 401: names a scheme whose headers the request has, if the endpoint does not accept that scheme. */
function formatSchemeHint({ request, endpoint }: WebhookExchange): string | undefined {
  const acceptedName = endpoint.source.webhook.scheme ?? "github";
  const name = detectSchemes(request).find((detectedName) => detectedName !== acceptedName);
  return name && `The request looks like the scheme "${name}". To accept it, set "scheme": "${name}".`;
}

/** Accepts posts at `/hooks/<name>`. The port is open only while there is a webhook source. */
export class WebhookServer {
  readonly #context: SourceContext;
  readonly #bodyReader = new WebhookBodyReader();
  /** For `retriesWithoutId`: the seqs of each delivery whose sender has not received a response, by its digest. */
  readonly #unansweredDeliveries = new Map<string, Promise<number[]>>();
  #endpoints = new Map<string, WebhookEndpoint>();
  #configuredAddress?: string;
  #listener?: { server: Server; address: string };

  constructor(context: SourceContext) {
    this.#context = context;
    context.health.addCheck(() => [...this.#endpoints.values().flatMap(({ refusals }) => refusals.listIssues())]);
  }

  async applySources(sources: SourceConfig[], signal: AbortSignal): Promise<void> {
    for (const { refusals } of this.#endpoints.values()) refusals.saveUnresolvedReason();
    // The endpoints exist before the port opens, since a sender does not retry after a 404.
    this.#replaceEndpoints(sources.filter((source): source is WebhookSource => source.webhook !== undefined));
    const { listen, error: settingsError } = this.#context.getConfig().settings;
    // An error in `config.toml` must not move the webhooks to the default port.
    if (!settingsError) this.#configuredAddress = listen;
    const listenAddress = this.#context.listen ?? this.#configuredAddress ?? DEFAULT_LISTEN_ADDRESS;
    const address = this.#endpoints.size > 0 ? listenAddress : undefined;
    const listening = this.#updateListener(address);
    for (const endpoint of this.#endpoints.values()) {
      try {
        await listening;
        await this.#resolveCredentials(endpoint, signal);
        if (endpoint.credentials) clearSourceError(this.#context, endpoint.source);
      } catch (error) {
        if (!signal.aborted) reportSourceError(this.#context, endpoint.source, error);
      }
    }
  }

  #replaceEndpoints(sources: WebhookSource[]): void {
    const previousEndpoints = this.#endpoints;
    this.#endpoints = new Map();
    for (const source of sources) {
      const scheme = getWebhookScheme(source.webhook.scheme, source.webhook.timestampHeader);
      const previous = previousEndpoints.get(source.name);
      const refusals = previous?.refusals ?? new RefusalTracker(this.#context, source.name);
      const hasSameCredentials = previous && isDeepStrictEqual(previous.source.webhook, source.webhook);
      this.#endpoints.set(source.name, hasSameCredentials ? { ...previous, source } : { source, scheme, refusals });
    }
    for (const [name, { source }] of previousEndpoints)
      if (!this.#endpoints.has(name)) clearSourceError(this.#context, source);
  }

  async #resolveCredentials(endpoint: WebhookEndpoint, signal: AbortSignal): Promise<void> {
    if (endpoint.credentials || Date.now() < (endpoint.nextResolveTime ?? 0)) return;
    endpoint.nextResolveTime = Date.now() + SECRET_RETRY_INTERVAL_MS;
    const { text: secret } = await expandSecrets(endpoint.source.webhook.secret, this.#context, signal);
    if (!secret) throw new AppError("config", "its secret is empty", "Set its variable, and start serve again.");
    const signingKey = deriveSigningKey(endpoint.scheme, secret);
    endpoint.credentials = { secret, signingKey, redact: createCredentialRedactor([secret]) };
  }

  /** Listens on `address`, or closes the port if `address` is undefined. */
  async #updateListener(address: string | undefined): Promise<void> {
    if (address === this.#listener?.address) return;
    this.#listener?.server.close().closeAllConnections();
    this.#listener = undefined;
    if (!address) return;
    const options = { headersTimeout: REQUEST_TIMEOUT_MS, connectionsCheckingInterval: 1000 };
    const server = createServer(options, (request, response) => this.#handleRequest(request, response));
    const origin = await startListening(server, parseListenAddress(address));
    this.#listener = { server, address };
    this.#context.log.write("info", "webhooks", `listening on ${origin}/hooks/<name>`);
  }

  async #handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const endpoint = this.#endpoints.get(WEBHOOK_PATH.exec(request.url ?? "")?.[1] ?? "");
    const exchange = endpoint && { request, endpoint, isAuthenticated: false };
    const timer = setTimeout(() => {
      if (request.complete) return;
      this.#refuseRequest(response, new WebhookError(408, "the body did not arrive within 10 seconds"), exchange);
      request.socket.destroySoon();
    }, REQUEST_TIMEOUT_MS).unref();
    request.on("close", () => clearTimeout(timer));
    try {
      if (!exchange) throw new WebhookError(404, "there is no such webhook; post to /hooks/<source name>");
      sendJson(response, 200, await this.#receiveDelivery(exchange));
    } catch (error) {
      this.#refuseRequest(response, error, exchange);
    }
  }

  #refuseRequest(response: ServerResponse, error: unknown, exchange?: WebhookExchange): void {
    // ECONNRESET means that the sender disconnected, which is not a refusal.
    if (response.headersSent || getErrno(error) === "ECONNRESET") return;
    const status = getErrorStatus(error);
    const reason = toAppError(error).message;
    sendJson(response, status, { error: reason });
    // GET and HEAD come from browsers and uptime monitors, and are not counted as deliveries.
    if (!exchange || exchange.request.method === "GET" || exchange.request.method === "HEAD") return;
    const { endpoint, isAuthenticated } = exchange;
    const errorHint = error instanceof AppError ? error.hint : undefined;
    const hint = status === 401 ? formatSchemeHint(exchange) : errorHint;
    endpoint.refusals.recordRefusal({ status, reason, isAuthenticated, hint });
  }

  async #readAuthenticatedBody(exchange: WebhookExchange, { secret, signingKey }: WebhookCredentials): Promise<Buffer> {
    const { request, endpoint } = exchange;
    const hasToken = hasValidToken(request, endpoint.scheme, secret);
    exchange.isAuthenticated = hasToken;
    if (request.method !== "POST") throw new WebhookError(405, `a webhook takes only POST, not ${request.method}`);
    const verifier = hasToken ? undefined : createSignatureVerifier(request, endpoint.scheme, signingKey, Date.now());
    const body = await this.#bodyReader.readBody(request, verifier);
    if (verifier && !verifier.isValid()) throw new WebhookError(401, "the signature is wrong");
    exchange.isAuthenticated = true;
    if (!body) throw createBodyTooLargeError();
    return body;
  }

  /** A sender that timed out repeats its body. Once it has had a response, an equal body is a new delivery. */
  async #appendUnlessRetry({ socket }: IncomingMessage, messages: NewMessage[]): Promise<number[]> {
    const digest = computeDigest(JSON.stringify(messages));
    const appended = this.#unansweredDeliveries.getOrInsertComputed(digest, () =>
      this.#context.messageLog.appendMessages(messages),
    );
    const [{ status }] = await Promise.allSettled([appended]);
    if (status === "rejected" || (socket.readable && socket.writable)) this.#unansweredDeliveries.delete(digest);
    return appended;
  }

  /** Resolves to the body of the 200 response. */
  async #receiveDelivery(exchange: WebhookExchange): Promise<object> {
    const { request } = exchange;
    const { source, scheme, credentials, refusals } = exchange.endpoint;
    if (!credentials) throw new WebhookError(503, "this webhook has no secret; see chatcli status");
    const body = await this.#readAuthenticatedBody(exchange, credentials);
    const documents = (await decodeWebhookBody(request, body)).map((text) => credentials.redact(text));
    const challenge = findChallenge(scheme, documents[0]);
    if (challenge !== undefined) return { challenge };
    const { id, messages } = createDelivery(source, scheme, request, documents);
    messages.forEach(assertMessageFits);
    const seqs = scheme.retriesWithoutId
      ? await this.#appendUnlessRetry(request, messages)
      : await this.#context.messageLog.appendMessages(messages, { key: id && getDeliveryKey(source.name, id) });
    if (seqs.length > 0) refusals.saveUnresolvedReason("");
    return { seqs };
  }
}
