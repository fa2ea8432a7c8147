/** The location of a value: the first of `headers` that is present, or `bodyPath` in the JSON body. */
export type DeliveryField = { headers: string[] } | { bodyPath: string[] };

/** Selects values from a header: the first group of each match of `pattern`. */
export interface HeaderPattern {
  headers: string[];
  pattern: RegExp;
}

/** The format of a sender's HMAC-SHA256 signature. */
export interface SignatureFormat extends HeaderPattern {
  encoding: "hex" | "base64";
  /** The signed time, in seconds since the epoch. */
  timestamp?: HeaderPattern;
  /** The text that is signed before the body. `{timestamp}` and `{id}` stand for those values. */
  prefix?: string;
  /** The key is the secret without its prefix `whsec_`, base64-decoded. By default it is the secret's UTF-8 bytes. */
  hasBase64Key?: true;
}

/** One sender's conventions. A request needs `token` or `signature`, whichever the scheme has. */
export interface WebhookScheme {
  /** The header that carries the secret itself, or `query` for `?token=`. */
  token?: "authorization" | "x-gitlab-token" | "query";
  signature?: SignatureFormat;
  /** The id that stays the same across retries. */
  deliveryId?: DeliveryField;
  /** The sender has no id, and may repeat a body on purpose. A body is a retry only if its response was not delivered. */
  retriesWithoutId?: true;
  eventType?: DeliveryField;
  /** A body of this `type` verifies the URL, and expects its `challenge` in the response. */
  challengeType?: string;
}

const WHOLE_VALUE = /^(.+)$/g;
const V1_VALUES = /(?:^|,)\s*v1=([^\s,]+)/g;
const GENERIC_DELIVERY_ID = { headers: ["x-github-delivery", "webhook-id", "idempotency-key"] };

const GITHUB_SCHEME: WebhookScheme = {
  signature: { headers: ["x-hub-signature-256"], pattern: /(?:^|,)\s*sha256=([^\s,]+)/g, encoding: "hex" },
  deliveryId: { headers: ["x-github-delivery"] },
  eventType: { headers: ["x-github-event"] },
};

/** The scheme of a webhook that names none: a bearer token, a Basic password or GitHub's signature. */
const DEFAULT_WEBHOOK_SCHEME: WebhookScheme = {
  ...GITHUB_SCHEME,
  token: "authorization",
  deliveryId: GENERIC_DELIVERY_ID,
};

export const WEBHOOK_SCHEMES = {
  github: GITHUB_SCHEME,
  gitlab: {
    token: "x-gitlab-token",
    deliveryId: { headers: ["idempotency-key"] },
    eventType: { bodyPath: ["object_kind"] },
  },
  standard: {
    signature: {
      headers: ["webhook-signature", "svix-signature"],
      pattern: /(?:^|\s)v1,([^\s,]+)/g,
      encoding: "base64",
      timestamp: { headers: ["webhook-timestamp", "svix-timestamp"], pattern: WHOLE_VALUE },
      prefix: "{id}.{timestamp}.",
      hasBase64Key: true,
    },
    deliveryId: { headers: ["webhook-id", "svix-id"] },
    eventType: { bodyPath: ["type"] },
  },
  slack: {
    signature: {
      headers: ["x-slack-signature"],
      pattern: /(?:^|,)\s*v0=([^\s,]+)/g,
      encoding: "hex",
      timestamp: { headers: ["x-slack-request-timestamp"], pattern: WHOLE_VALUE },
      prefix: "v0:{timestamp}:",
    },
    deliveryId: { bodyPath: ["event_id"] },
    eventType: { bodyPath: ["event", "type"] },
    challengeType: "url_verification",
  },
  stripe: {
    signature: {
      headers: ["stripe-signature"],
      pattern: V1_VALUES,
      encoding: "hex",
      timestamp: { headers: ["stripe-signature"], pattern: /(?:^|,)\s*t=([^\s,]+)/g },
      prefix: "{timestamp}.",
    },
    deliveryId: { bodyPath: ["id"] },
    eventType: { bodyPath: ["type"] },
  },
  sentry: {
    signature: { headers: ["sentry-hook-signature"], pattern: WHOLE_VALUE, encoding: "hex" },
    retriesWithoutId: true,
    eventType: { headers: ["sentry-hook-resource"] },
  },
  pagerduty: {
    signature: { headers: ["x-pagerduty-signature"], pattern: V1_VALUES, encoding: "hex" },
    deliveryId: { headers: ["x-webhook-id"] },
    eventType: { bodyPath: ["event", "event_type"] },
  },
  linear: {
    signature: { headers: ["linear-signature"], pattern: WHOLE_VALUE, encoding: "hex" },
    deliveryId: { headers: ["linear-delivery"] },
    eventType: { bodyPath: ["type"] },
  },
  shopify: {
    signature: { headers: ["x-shopify-hmac-sha256"], pattern: WHOLE_VALUE, encoding: "base64" },
    deliveryId: { headers: ["x-shopify-webhook-id"] },
    eventType: { headers: ["x-shopify-topic"] },
  },
  grafana: {
    signature: { headers: ["x-grafana-alerting-signature"], pattern: WHOLE_VALUE, encoding: "hex" },
    retriesWithoutId: true,
  },
  query: { token: "query", deliveryId: GENERIC_DELIVERY_ID },
} satisfies Record<string, WebhookScheme>;

export type WebhookSchemeName = keyof typeof WEBHOOK_SCHEMES;
export const WEBHOOK_SCHEME_NAMES = Object.keys(WEBHOOK_SCHEMES) as WebhookSchemeName[];

/** With `timestampHeader`, whose name is a setting in Grafana, the signed text is `timestamp:body`. */
export function getWebhookScheme(name?: WebhookSchemeName, timestampHeader?: string): WebhookScheme {
  const scheme: WebhookScheme = name ? WEBHOOK_SCHEMES[name] : DEFAULT_WEBHOOK_SCHEME;
  if (!timestampHeader || !scheme.signature) return scheme;
  const timestamp = { headers: [timestampHeader.toLowerCase()], pattern: WHOLE_VALUE };
  return { ...scheme, signature: { ...scheme.signature, timestamp, prefix: "{timestamp}:" } };
}
