import { expect, test } from "bun:test";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { sign as signGitHubBody } from "@octokit/webhooks-methods";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";
import { WEBHOOK_SCHEME_NAMES } from "../../../lib/triggers/sources/webhook-schemes.ts";
import { IS_DENO_RUNTIME } from "../../support/test-environment.ts";
import { listStoredMessages, startWebhookServe } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

/** Valid for every scheme. It has a `+`, which a URL may carry unencoded. */
const SECRET = "whsec_bWFkZS11cC1zZWNyZXQ+Zm9yLXRlc3Rz";
const WRONG_SECRET = "whsec_YW5vdGhlci1tYWRlLXVwLXNlY3JldCEh";

const computeHmac = (secret, text, encoding = "hex") => createHmac("sha256", secret).update(text).digest(encoding);
const getUnixTime = () => Math.floor(Date.now() / 1000);

/**
 * Each sender's body and headers for a delivery with the id `id` and the event type `opened`. GitHub, Standard Webhooks
 * and Stripe are signed by their own packages.
 */
const SENDERS = {
  github: {
    createHeaders: async ({ secret, body, id }) => ({
      "x-hub-signature-256": await signGitHubBody(secret, body),
      "x-github-delivery": id,
      "x-github-event": "opened",
    }),
  },
  gitlab: {
    isUnsigned: true,
    createData: () => ({ object_kind: "opened" }),
    createHeaders: ({ secret, id }) => ({ "x-gitlab-token": secret, "idempotency-key": id }),
  },
  standard: {
    hasTimestamp: true,
    createData: () => ({ type: "opened" }),
    createHeaders: ({ secret, body, id, time }) => ({
      "webhook-signature": new Webhook(secret).sign(id, new Date(time * 1000), body),
      "webhook-id": id,
      "webhook-timestamp": String(time),
    }),
  },
  slack: {
    hasTimestamp: true,
    createData: (id) => ({ type: "event_callback", event_id: id, event: { type: "opened" } }),
    createHeaders: ({ secret, body, time }) => ({
      "x-slack-signature": `v0=${computeHmac(secret, `v0:${time}:${body}`)}`,
      "x-slack-request-timestamp": String(time),
    }),
  },
  stripe: {
    hasTimestamp: true,
    createData: (id) => ({ id, type: "opened" }),
    createHeaders: async ({ secret, body, time }) => ({
      "stripe-signature": await Stripe.webhooks.generateTestHeaderStringAsync({
        payload: body,
        secret,
        timestamp: time,
      }),
    }),
  },
  sentry: {
    lacksId: true,
    createHeaders: ({ secret, body }) => ({
      "sentry-hook-signature": computeHmac(secret, body),
      "sentry-hook-resource": "opened",
    }),
  },
  pagerduty: {
    createData: () => ({ event: { event_type: "opened" } }),
    createHeaders: ({ secret, body, id }) => ({
      "x-pagerduty-signature": `v1=${computeHmac(secret, body)}`,
      "x-webhook-id": id,
    }),
  },
  linear: {
    createData: () => ({ type: "opened", webhookTimestamp: 1 }),
    createHeaders: ({ secret, body, id }) => ({ "linear-signature": computeHmac(secret, body), "linear-delivery": id }),
  },
  shopify: {
    createHeaders: ({ secret, body, id }) => ({
      "x-shopify-hmac-sha256": computeHmac(secret, body, "base64"),
      "x-shopify-webhook-id": id,
      "x-shopify-topic": "opened",
    }),
  },
  grafana: {
    lacksId: true,
    channel: "default",
    createHeaders: ({ secret, body }) => ({ "x-grafana-alerting-signature": computeHmac(secret, body) }),
  },
  query: { isUnsigned: true, channel: "default", createHeaders: ({ id }) => ({ "idempotency-key": id }) },
};

async function createRequest(scheme, { secret = SECRET, id = "id-1", time = getUnixTime(), body } = {}) {
  const { createData, createHeaders } = SENDERS[scheme];
  body ??= JSON.stringify({ title: "Zoë", ...createData?.(id) }, null, 1);
  const headers = await createHeaders({ secret, body, id, time });
  return { body, headers, query: scheme === "query" ? `?a=b&token=${secret}` : "" };
}

/** Starts `serve` with one webhook for each scheme, named after it. */
async function startSchemeServe() {
  const sources = WEBHOOK_SCHEME_NAMES.map((scheme) => ({ name: scheme, webhook: { secret: SECRET, scheme } }));
  const { testEnv, post } = await startWebhookServe({ sources });
  const sendDelivery = (name, { body, headers, query = "" }) =>
    post(body, { authorization: "", ...headers }, name + query);
  return { testEnv, sendDelivery };
}

test("each scheme accepts its sender, takes the channel from the event type, and stores a retry once", async () => {
  const { testEnv, sendDelivery } = await startSchemeServe();
  const expected = [];
  for (const scheme of WEBHOOK_SCHEME_NAMES) {
    const { lacksId, channel = "opened" } = SENDERS[scheme];
    for (const [index, id] of ["id-1", "id-1", "id-2"].entries()) {
      const request = await createRequest(scheme, { id, time: getUnixTime() - 100 * index });
      const isRetry = index === 1 && !lacksId;
      if (!isRetry) expected.push([scheme, channel, request.body, lacksId ? undefined : id]);
      expect([scheme, await sendDelivery(scheme, request)]).toEqual([scheme, { status: 200, seqs: [expected.length] }]);
    }
  }
  const messages = await listStoredMessages(testEnv);
  expect(
    messages.map(({ serverName, channel, content, metadata }) => [serverName, channel, content, metadata?.delivery]),
  ).toEqual(expected);
});

test("each scheme refuses a wrong secret, a changed body, a timestamp out of range and another scheme's credentials", async () => {
  const { testEnv, sendDelivery } = await startSchemeServe();
  for (const scheme of WEBHOOK_SCHEME_NAMES) {
    const { isUnsigned, hasTimestamp } = SENDERS[scheme];
    const request = await createRequest(scheme);
    const invalidRequests = {
      wrongSecret: await createRequest(scheme, { secret: WRONG_SECRET }),
      bearerToken: { body: request.body, headers: { authorization: `Bearer ${SECRET}` } },
    };
    if (!isUnsigned) invalidRequests.changedBody = { ...request, body: `${request.body} ` };
    for (const offset of hasTimestamp ? [-310, 330] : [])
      invalidRequests[`time ${offset}`] = await createRequest(scheme, { time: getUnixTime() + offset });
    for (const other of WEBHOOK_SCHEME_NAMES.filter((name) => name !== scheme))
      invalidRequests[other] = await createRequest(other);
    for (const [label, invalidRequest] of Object.entries(invalidRequests))
      expect([scheme, label, (await sendDelivery(scheme, invalidRequest)).status]).toEqual([scheme, label, 401]);
  }
  expect(await listStoredMessages(testEnv)).toEqual([]);
});

test("Grafana's timestamp is signed and checked if timestampHeader names it", async () => {
  const webhook = { secret: SECRET, scheme: "grafana", timestampHeader: "X-Grafana-Time" };
  const { post } = await startWebhookServe({ sources: [{ name: "hook", webhook }] });
  const getStatus = async (time, signedText = `${time}:{}`) => {
    const headers = { "x-grafana-alerting-signature": computeHmac(SECRET, signedText), "x-grafana-time": String(time) };
    return (await post("{}", headers)).status;
  };
  const now = getUnixTime();
  expect([await getStatus(now), await getStatus(now - 310), await getStatus(now, "{}")]).toEqual([200, 401, 401]);
});

// Deno discards the body of a request whose sender has disconnected, so only the retry is stored there.
test.skipIf(IS_DENO_RUNTIME).each(["sentry", "grafana"])(
  "a retry by %s after a timeout is stored once, and a later repeat again",
  async (scheme) => {
    const sources = [{ name: "hook", webhook: { secret: SECRET, scheme } }];
    const { testEnv, post, port, pid } = await startWebhookServe({ sources });
    const { body, headers } = await createRequest(scheme);
    const fields = Object.entries({ ...headers, host: "localhost", "content-length": Buffer.byteLength(body) });
    const request = ["POST /hooks/hook HTTP/1.1", ...fields.map((field) => field.join(": ")), "", body].join("\r\n");
    process.kill(pid, "SIGSTOP");
    try {
      const socket = connect(port, "127.0.0.1");
      await once(socket.end(request), "finish");
      socket.destroy();
    } finally {
      process.kill(pid, "SIGCONT");
    }
    await waitUntil(async () => (await listStoredMessages(testEnv)).length === 1);
    expect([(await post(body, headers)).seqs, (await post(body, headers)).seqs]).toEqual([[1], [2]]);
  },
);

test("any one of several signatures is enough, Svix's header names work, and a signed value cannot change", async () => {
  const { sendDelivery } = await startSchemeServe();
  const sendEdited = async (scheme, editHeaders) => {
    const request = await createRequest(scheme);
    return (await sendDelivery(scheme, { ...request, headers: editHeaders(request.headers) })).status;
  };
  const replaceInHeader = (name, pattern, replacement) => (headers) => ({
    ...headers,
    [name]: headers[name].replace(pattern, replacement),
  });
  const renameToSvix = (headers) => JSON.parse(JSON.stringify(headers).replaceAll("webhook-", "svix-"));
  const incrementTime = (time) => Number(time) + 1;
  const cases = [
    ["standard", replaceInHeader("webhook-signature", /.*/, "v1a,AAAA v1,AAAA $& v1,BBBB"), 200],
    ["stripe", replaceInHeader("stripe-signature", /v1=.*/, "v1=00,$&,v0=00"), 200],
    ["pagerduty", replaceInHeader("x-pagerduty-signature", /.*/, "v1=00, $&"), 200],
    ["standard", renameToSvix, 200],
    ["standard", replaceInHeader("webhook-signature", "v1,", "v2,"), 401],
    ["stripe", replaceInHeader("stripe-signature", "v1=", "v0="), 401],
    ["standard", replaceInHeader("webhook-id", "1", "2"), 401],
    ["standard", replaceInHeader("webhook-timestamp", /\d+/, incrementTime), 401],
    ["slack", replaceInHeader("x-slack-request-timestamp", /\d+/, incrementTime), 401],
    ["slack", replaceInHeader("x-slack-request-timestamp", /\d+/, "now"), 401],
    ["stripe", replaceInHeader("stripe-signature", /\d+/, incrementTime), 401],
    ["linear", replaceInHeader("linear-signature", /..$/, ""), 401],
  ];
  const statuses = await Promise.all(cases.map(([scheme, editHeaders]) => sendEdited(scheme, editHeaders)));
  expect(statuses).toEqual(cases.map(([, , status]) => status));
});

test("Slack's url_verification gets its challenge and is not stored, and a slash command becomes JSON", async () => {
  const { testEnv, sendDelivery } = await startSchemeServe();
  const body = JSON.stringify({ type: "url_verification", challenge: "abc" });
  expect(await sendDelivery("slack", await createRequest("slack", { body }))).toEqual({
    status: 200,
    challenge: "abc",
  });
  expect((await sendDelivery("slack", await createRequest("slack", { body, secret: WRONG_SECRET }))).status).toBe(401);
  const command = await createRequest("slack", { body: "command=%2Fdeploy&text=api+v2" });
  command.headers["content-type"] = "application/x-www-form-urlencoded";
  await sendDelivery("slack", command);
  expect(await listStoredMessages(testEnv)).toMatchObject([{ content: '{"command":"/deploy","text":"api v2"}' }]);
});

test("the log names the scheme of a refused request, and a query token reaches no log or message", async () => {
  const { testEnv, sendDelivery } = await startSchemeServe();
  const request = await createRequest("query", { body: `sent to /hooks/query?token=${encodeURIComponent(SECRET)}` });
  expect((await sendDelivery("query", { ...request, query: `?token=${encodeURIComponent(SECRET)}` })).status).toBe(200);
  for (const name of ["github", "unknown"]) await sendDelivery(name, request);
  await sendDelivery("query", { ...request, headers: { "content-type": "application/json" } });
  await sendDelivery("query", await createRequest("query", { secret: WRONG_SECRET }));
  await sendDelivery("github", await createRequest("stripe"));
  const readLogFile = () => testEnv.read(`${testEnv.home}/chatcli.log`);
  await waitUntil(() => /github: refused a delivery with 401.*"scheme": "stripe"/.test(readLogFile()));
  expect(readLogFile()).toContain('"scheme": "query"');
  const output = [readLogFile(), await testEnv.runSuccessfully("status --json"), await listStoredMessages(testEnv)];
  expect(JSON.stringify(output)).not.toContain("whsec_");
});
