import { expect, test } from "bun:test";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { brotliCompressSync, deflateSync, gzipSync, zstdCompressSync } from "node:zlib";
import { isProcessAlive } from "../../support/test-environment.ts";
import {
  listStoredMessages,
  startWebhookServe,
  WEBHOOK_SECRET,
  WEBHOOK_SOURCE,
  writeTriggersFile,
} from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const MIB = 1024 * 1024;
const JSON_TYPE = { "content-type": "application/json" };
const FORM_TYPE = { "content-type": "application/x-www-form-urlencoded" };
const NDJSON_TYPE = { "content-type": "application/x-ndjson" };
const LIST_SOURCE = { ...WEBHOOK_SOURCE, name: "list", each: "items" };

const createSignedHeaders = (body, secret = WEBHOOK_SECRET) => ({
  authorization: "",
  "x-hub-signature-256": `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`,
});
const createBasicHeader = (credentials) => ({ authorization: `Basic ${btoa(credentials)}` });
const listContents = async (testEnv) => (await listStoredMessages(testEnv)).map(({ content }) => content);

test("a post is stored whole or item by item, and long numbers keep their digits", async () => {
  const sources = [
    WEBHOOK_SOURCE,
    { ...WEBHOOK_SOURCE, name: "list", each: "a.b", channel: "c" },
    { ...WEBHOOK_SOURCE, name: "top", each: "." },
  ];
  const { testEnv, post } = await startWebhookServe({ sources });
  expect(await post(`disk full, says ${WEBHOOK_SECRET}`)).toEqual({ status: 200, seqs: [1] });
  expect(await post('{"a": {"b": [{"id": 1790123456789012345}, "text"]}}', {}, "list")).toMatchObject({ seqs: [2, 3] });
  expect(await post({ a: { b: null } }, {}, "list")).toEqual({ status: 200, seqs: [] });
  await post([7], createBasicHeader(`anyone:${WEBHOOK_SECRET}`), "top");
  const messages = await listStoredMessages(testEnv);
  expect(messages.map(({ serverName, channel, content }) => [serverName, channel, content])).toEqual([
    ["hook", "default", "disk full, says ***"],
    ["list", "c", '{"id":1790123456789012345}'],
    ["list", "c", "text"],
    ["top", "default", "7"],
  ]);
});

test("a webhook without a scheme accepts GitHub's signature, event and form encoding", async () => {
  const { testEnv, post } = await startWebhookServe({});
  const json = '{"action":"opened","title":"a & b é"}';
  for (const body of [json, `payload=${encodeURIComponent(json)}`])
    expect((await post(body, { ...createSignedHeaders(body), "x-github-event": "issues" })).status).toBe(200);
  expect(await listStoredMessages(testEnv)).toMatchObject(Array(2).fill({ channel: "issues", content: json }));
});

test("a body is decoded as its headers declare", async () => {
  const { testEnv, post } = await startWebhookServe({});
  const multipartForm = new FormData();
  multipartForm.append("title", "Zoë");
  multipartForm.append("log", new File(["file contents"], "build.log"));
  const multipart = new Response(multipartForm);
  const multipartType = { "content-type": multipart.headers.get("content-type") };
  const gzipped = gzipSync("signed");
  const cases = [
    [gzipSync("gzip"), { "content-encoding": "GZIP" }, "gzip"],
    [deflateSync("deflate"), { "content-encoding": "deflate" }, "deflate"],
    [zstdCompressSync("zstd"), { "content-encoding": "zstd" }, "zstd"],
    [brotliCompressSync(gzipSync("both")), { "content-encoding": "identity, gzip, br" }, "both"],
    [gzipped, { ...createSignedHeaders(gzipped), "content-encoding": "gzip" }, "signed"],
    [Buffer.from('"Zoë"', "latin1"), { "content-type": 'application/json; charset="ISO-8859-1"' }, '"Zoë"'],
    [Buffer.from("\uFEFFZoë", "utf16le").swap16(), { "content-type": "text/plain; charset=utf-16" }, "Zoë"],
    ["\uFEFF[1]", JSON_TYPE, "[1]"],
    ['{"a":1}\r\n\n[2]', NDJSON_TYPE, '{"a":1}', "[2]"],
    ["a=1+2&b=%C3%AB%&a=x=y&&c&__proto__=p", FORM_TYPE, '{"a":["1 2","x=y"],"b":"ë%","c":"","__proto__":"p"}'],
    ["a=%EB", { "content-type": `${FORM_TYPE["content-type"]}; charset=latin1` }, '{"a":"ë"}'],
    [`key=${WEBHOOK_SECRET.replaceAll("-", "%2D")}`, FORM_TYPE, '{"key":"***"}'],
    ["x=1&payload=%7B%22id%22%3A1790123456789012345%7D", FORM_TYPE, '{"id":1790123456789012345}'],
    ["payload=text", FORM_TYPE, '{"payload":"text"}'],
    ['{"url":"/?a=1&b=2"}', FORM_TYPE, '{"url":"/?a=1&b=2"}'],
    ["backup failed", FORM_TYPE, "backup failed"],
    [await multipart.bytes(), multipartType, '{"title":"Zoë","log":{"filename":"build.log","size":13}}'],
  ];
  for (const [body, headers] of cases) expect(await post(body, headers)).toMatchObject({ status: 200 });
  expect(await listContents(testEnv)).toEqual(cases.flatMap(([, , ...contents]) => contents));
});

test("each invalid request is refused with its reason, and nothing is stored", async () => {
  const { testEnv, url, post } = await startWebhookServe({ sources: [WEBHOOK_SOURCE, LIST_SOURCE] });
  const oversized = Buffer.alloc(25 * MIB + 1, "x");
  const itemsLine = JSON.stringify({ items: Array(60_000).fill(1) });
  const cases = [
    [["x", { authorization: "" }], 401, "send the secret"],
    [["x", { authorization: "Bearer wrong" }], 401, "the token is wrong"],
    [["x", createBasicHeader(`${WEBHOOK_SECRET}:wrong`)], 401, "the token is wrong"],
    [["x", createSignedHeaders("x", "wrong")], 401, "the signature is wrong"],
    [["y", createSignedHeaders("x")], 401, "the signature is wrong"],
    [["x", {}, "other"], 404, "no such webhook"],
    [["{", JSON_TYPE], 400, "not valid JSON"],
    [["1\n{", NDJSON_TYPE], 400, "record 2 of the body is not valid JSON"],
    [[Uint8Array.of(255)], 400, "not UTF-8"],
    [["a=%FF", FORM_TYPE], 400, "not UTF-8"],
    [["x", { "content-type": "multipart/form-data; boundary=b" }], 400, "not a valid multipart form"],
    [["x", { "content-type": "text/plain; charset=klingon" }], 415, 'the charset "klingon"'],
    [["x", { "content-encoding": "compress" }], 415, 'the Content-Encoding "compress"'],
    [[gzipSync("truncated").subarray(0, 15), { "content-encoding": "gzip" }], 400, "not valid gzip"],
    [[oversized], 413, "25 MiB"],
    [[oversized, createSignedHeaders(oversized)], 413, "25 MiB"],
    [[oversized, createSignedHeaders("x")], 401, "the signature is wrong"],
    [["text", {}, "list"], 400, "not JSON"],
    [[{ items: 1 }, {}, "list"], 400, 'no array at "items"'],
    [[{ items: Array(100_001).fill(1) }, {}, "list"], 400, "100000 items"],
    [[`${itemsLine}\n${itemsLine}`, NDJSON_TYPE, "list"], 400, "100000 items"],
    [["1\n".repeat(100_001), NDJSON_TYPE], 413, "100000 lines"],
    [["a=&".repeat(100_001), FORM_TYPE], 413, "100000 fields"],
  ];
  for (const [request, status, error] of cases)
    expect(await post(...request)).toEqual({ status, error: expect.stringContaining(error) });
  expect((await fetch(`${url}/hook`)).status).toBe(405);
  expect(await listStoredMessages(testEnv)).toEqual([]);
});

test("a body of 25 MiB and a delivery of 100,000 items are stored", async () => {
  const { testEnv, post } = await startWebhookServe({ sources: [WEBHOOK_SOURCE, LIST_SOURCE] });
  // The quotes make the stored line longer than the limit of the content.
  const largeBody = '"abc'.repeat((25 * MIB) / 4);
  expect(await post(largeBody, createSignedHeaders(largeBody))).toEqual({ status: 200, seqs: [1] });
  expect((await listContents(testEnv))[0] === largeBody).toBe(true);
  const { seqs } = await post({ items: Array(100_000).fill(7) }, {}, "list");
  expect([seqs.length, seqs.at(-1), (await testEnv.runJson("status")).lastSeq]).toEqual([100_000, 100_001, 100_001]);
});

test("a body that expands past the limit is refused without being expanded in full", async () => {
  const { testEnv, post, pid } = await startWebhookServe({});
  const zeros = Buffer.alloc(26 * MIB);
  // Concatenated gzip members are one stream, which expands to 2.5 GiB.
  const bodies = {
    gzip: Buffer.concat(Array(100).fill(gzipSync(zeros))),
    zstd: zstdCompressSync(zeros),
    br: brotliCompressSync(zeros, { params: { 1: 2 } }),
  };
  for (const [coding, body] of Object.entries(bodies))
    expect(await post(body, { "content-encoding": coding })).toMatchObject({ status: 413 });
  if (process.platform === "linux")
    expect(Number(/VmHWM:\s*(\d+)/.exec(testEnv.read(`/proc/${pid}/status`))[1])).toBeLessThan(600_000);
});

test("a sender that stalls in its headers or its body is disconnected, and blocks no other", async () => {
  const { testEnv, port, post } = await startWebhookServe({});
  const head = `POST /hooks/hook HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${WEBHOOK_SECRET}\r\nContent-Length: 9\r\n`;
  const responses = [head, `${head}\r\nhalf`].map(async (partialRequest) => {
    const socket = connect(port, "127.0.0.1").setEncoding("utf8");
    let response = "";
    socket.on("data", (text) => (response += text)).write(partialRequest);
    await once(socket, "close");
    return response;
  });
  expect((await post("quick")).status).toBe(200);
  expect((await Promise.all(responses))[1]).toMatch(/^HTTP\/1.1 408.*within 10 seconds/s);
  expect(await listContents(testEnv)).toEqual(["quick"]);
});

test("unverified bodies past 128 MiB in total get a 503, while small and authenticated ones are accepted", async () => {
  const { port, post } = await startWebhookServe({});
  const head = `POST /hooks/hook HTTP/1.1\r\nHost: x\r\nX-Hub-Signature-256: sha256=00\r\nContent-Length: ${25 * MIB}\r\n\r\n`;
  const partialBody = Buffer.alloc(24 * MIB);
  const sockets = Array.from({ length: 7 }, () => connect(port, "127.0.0.1").on("error", () => {}));
  const responses = [];
  for (const socket of sockets) {
    socket.once("data", (response) => responses.push(String(response)));
    socket.write(head);
    socket.write(partialBody);
  }
  await waitUntil(() => responses.length >= 2);
  const largeBody = "x".repeat(1_000_000);
  expect((await post("small", createSignedHeaders("small"))).status).toBe(200);
  expect((await post(largeBody)).status).toBe(200);
  expect(responses).toEqual(Array(2).fill(expect.stringMatching(/^HTTP\/1.1 503/)));
  for (const socket of sockets) socket.destroy();
  // These exceed 128 MiB in total, so each request must release its bytes.
  const wronglySigned = [partialBody, createSignedHeaders("x")];
  for (let count = 0; count < 6; count++) await waitUntil(async () => (await post(...wronglySigned)).status === 401);
  expect((await post(largeBody, createSignedHeaders(largeBody))).status).toBe(200);
});

test("a repeated delivery is stored once: concurrently, later, and after a crash", async () => {
  const { testEnv, post, pid, serve } = await startWebhookServe({ sources: [{ ...WEBHOOK_SOURCE, each: "." }] });
  const names = ["X-GitHub-Delivery", "webhook-id", "Idempotency-Key"];
  const postAll = () => Promise.all([...names, ...names].map((name) => post([name, name], { [name]: name })));
  const firstResponses = await postAll();
  process.kill(pid, "SIGKILL");
  await waitUntil(() => !isProcessAlive(pid));
  await serve();
  expect(await postAll()).toEqual(firstResponses);
  expect((await listStoredMessages(testEnv)).length).toBe(6);
});

test("the port is open only while there is a webhook, and a failing source reports its cause", async () => {
  const { testEnv, port, url, post } = await startWebhookServe({
    sources: [{ ...WEBHOOK_SOURCE, webhook: { secret: "${UNSET}" } }],
  });
  const getProblems = async () => (await testEnv.runJson("status")).problems.join();
  expect(await getProblems()).toStartWith('source "hook" is failing: the variable UNSET is not set');
  for (const authorization of ["Bearer ", "Bearer ${UNSET}"])
    expect((await post("x", { authorization })).status).toBe(503);

  writeTriggersFile(testEnv, { sources: [{ ...WEBHOOK_SOURCE, webhook: { secret: "${UNSET:-}" } }] });
  await waitUntil(async () => (await getProblems()).includes("its secret is empty"));
  writeTriggersFile(testEnv, { sources: [{ ...WEBHOOK_SOURCE, webhook: { secret: "!!!", scheme: "standard" } }] });
  await waitUntil(async () => (await getProblems()).includes("its secret is not base64"));

  writeTriggersFile(testEnv, { rules: [] });
  await waitUntil(() => fetch(url).then(() => false, Boolean));
  const conflictingListener = Bun.listen({ hostname: "127.0.0.1", port, socket: { data() {} } });
  writeTriggersFile(testEnv, { sources: [WEBHOOK_SOURCE] });
  await waitUntil(async () => (await getProblems()).includes(`cannot listen on 127.0.0.1:${port}`));
  conflictingListener.stop(true);
  await waitUntil(async () => (await getProblems()) === "");
  expect((await post("x")).status).toBe(200);
});
