import { createHmac } from "node:crypto";
import type { BenchmarkContext } from "../harness/context.ts";
import type { BenchmarkHome } from "../harness/home.ts";
import { reportRatio, reportValue, requireAtLeast, requireAtMost } from "../harness/report.ts";
import { getCpuSeconds } from "../harness/resource-usage.ts";
import { measureElapsedMs, measureInterleaved, waitUntil } from "../harness/timing.ts";
import { createAlert, createWhenRules } from "./triggers.ts";

const SECRET = "benchmark-secret";
const CONNECTION_COUNT = 64;
const BODIES = Array.from({ length: 256 }, (_, index) => JSON.stringify(createAlert("none", index)));

/** Returns the name and the value of the header that authenticates `body`. */
type Authenticator = (body: string) => [string, string];
const createTokenHeader: Authenticator = () => ["Authorization", `Bearer ${SECRET}`];
const createSignatureHeader: Authenticator = (body) => [
  "X-Hub-Signature-256",
  `sha256=${createHmac("sha256", SECRET).update(body).digest("hex")}`,
];

function allocatePort(): number {
  const listener = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data: () => {} } });
  const { port } = listener;
  listener.stop(true);
  return port;
}

function postWebhook(url: string, body: string): Promise<string> {
  const headers = { authorization: `Bearer ${SECRET}`, "content-type": "application/json" };
  return fetch(url, { method: "POST", headers, body }).then((response) => response.text());
}

/** Starts `serve` with one webhook, and returns its URL. */
function startWebhookServe(home: BenchmarkHome, rules: object[]): string {
  const port = allocatePort();
  home.write(".chatcli/mcp/triggers.json", { sources: [{ name: "hook", webhook: { secret: SECRET } }], rules });
  home.write(".chatcli/config.toml", `[serve]\nlisten = ${port}`);
  home.startServe();
  return `http://127.0.0.1:${port}/hooks/hook`;
}

/** Starts Debian's webhook. Its hooks `token` and `signed` check the same headers as ours, and then run /bin/true. */
async function startPeer(home: BenchmarkHome): Promise<{ url: string; pid: number }> {
  const port = allocatePort();
  const matchers = {
    token: { type: "value", value: `Bearer ${SECRET}`, parameter: { source: "header", name: "Authorization" } },
    signed: {
      type: "payload-hmac-sha256",
      secret: SECRET,
      parameter: { source: "header", name: "X-Hub-Signature-256" },
    },
  };
  const hooks = Object.entries(matchers).map(([id, match]) => ({
    id,
    "execute-command": "/bin/true",
    "trigger-rule": { match },
    "trigger-rule-mismatch-http-response-code": 401,
  }));
  const hooksPath = home.write("hooks.json", hooks);
  const { pid } = home.start(["webhook", "-ip", "127.0.0.1", "-port", String(port), "-hooks", hooksPath]);
  const url = `http://127.0.0.1:${port}/hooks`;
  await waitUntil("webhook to listen", () => Bun.spawnSync(["curl", "-s", url]).success);
  return { url, pid };
}

/** The peer responds before it runs its command, so its backlog would use CPU during the next sample. */
async function waitUntilIdle(pid: number): Promise<void> {
  for (let previous = -1; previous !== getCpuSeconds(pid); await Bun.sleep(300)) previous = getCpuSeconds(pid);
}

/** A script for wrk that posts each of `BODIES` in turn. */
function createPostScript(authenticate: Authenticator): string {
  const requests = BODIES.map((body) => {
    const [name, value] = authenticate(body);
    return `wrk.format("POST", nil, {["Content-Type"] = "application/json", ["${name}"] = "${value}"}, [[${body}]])`;
  });
  return `local requests, index = nil, 0
    function init() requests = {${requests.join(",\n")}} end
    function request() index = index % #requests + 1; return requests[index] end`;
}

/** Posts per second, from `CONNECTION_COUNT` connections. */
function measurePostRate(home: BenchmarkHome, url: string, authenticate: Authenticator): number {
  const script = home.write("post.lua", createPostScript(authenticate));
  const output = home.run(["wrk", "-t1", `-c${CONNECTION_COUNT}`, "-d2s", "-s", script, url]);
  if (/Non-2xx|Socket errors/.test(output)) throw new Error(`some posts to ${url} failed:\n${output}`);
  return Number(/Requests\/sec:\s*([\d.]+)/.exec(output)?.[1]);
}

async function benchmarkActionLatency(context: BenchmarkContext): Promise<void> {
  let started = Promise.withResolvers<void>();
  const handlePost = (): Response => {
    started.resolve();
    return new Response();
  };
  const endpoint = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: handlePost });
  const home = context.createHome();
  const pipe = `${home.directory}/started`;
  home.run(["mkfifo", pipe]);
  // Opened for writing too, so that the reader sees no end between one action and the next.
  const { stdout } = home.start(["sh", "-c", 'exec cat <> "$0"', pipe]);
  stdout.pipeTo(new WritableStream({ write: () => started.resolve() }));
  const url = startWebhookServe(home, [
    { name: "run", when: "data == 1", mode: "auto", action: { run: ["sh", "-c", 'echo > "$0"', pipe] } },
    { name: "post", when: "data == 2", mode: "auto", action: { post: { url: endpoint.url.href } } },
  ]);
  const createSampler = (body: string) => async (): Promise<number> => {
    await Bun.sleep(20);
    started = Promise.withResolvers();
    return measureElapsedMs(() => Promise.all([postWebhook(url, body), started.promise]));
  };
  const latencyMs = await measureInterleaved(100, { run: createSampler("1"), post: createSampler("2") });
  endpoint.stop(true);
  reportValue("from a post to its run action's first output", latencyMs.run, requireAtMost(5, " ms"));
  reportValue("from a post to its post action's arrival", latencyMs.post, requireAtMost(5, " ms"));
}

export async function benchmarkWebhooks(context: BenchmarkContext): Promise<void> {
  await benchmarkActionLatency(context);
  if (!Bun.which("wrk") || !Bun.which("webhook")) throw new Error("the rate needs Debian's wrk and webhook");
  const home = context.createHome();
  const url = startWebhookServe(home, createWhenRules(20));
  const peer = await startPeer(home);
  const createRateSampler = (targetUrl: string, authenticate: Authenticator) => async (): Promise<number> => {
    await waitUntilIdle(peer.pid);
    return measurePostRate(home, targetUrl, authenticate);
  };
  const rates = await measureInterleaved(3, {
    token: createRateSampler(url, createTokenHeader),
    peerToken: createRateSampler(`${peer.url}/token`, createTokenHeader),
    signed: createRateSampler(url, createSignatureHeader),
    peerSigned: createRateSampler(`${peer.url}/signed`, createSignatureHeader),
  });
  await postWebhook(url, JSON.stringify(createAlert("team-0")));
  const [firing] = JSON.parse(home.run("triggers history --json"));
  if (firing?.seq !== home.getStatus().lastSeq) throw new Error("the last post did not fire its rule");
  reportRatio("posts synced and matched / Debian's webhook", rates.token, rates.peerToken, requireAtLeast(3), "/s");
  reportRatio("the same with a signature", rates.signed, rates.peerSigned, requireAtLeast(3), "/s");
}
