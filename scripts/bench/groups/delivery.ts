import { join } from "node:path";
import { type BenchmarkContext, createStubEntry } from "../harness/context.ts";
import type { BenchmarkHome } from "../harness/home.ts";
import { reportRatio, reportValue, requireAtLeast, requireAtMost } from "../harness/report.ts";
import { getResidentMb } from "../harness/resource-usage.ts";
import { measureElapsedMs, measureInterleaved, type Sampler, waitUntil } from "../harness/timing.ts";

const POST_COUNT = 10_000;
const RUN_COUNT = 2000;
const QUEUED_FIRING_COUNT = 1_000_000;
const QUEUE_FILL_TIMEOUT_MS = 600_000;
const NO_OP_PROGRAM = "/bin/true";
const SERIAL_LOOP_PATH = join(import.meta.dirname, "../baselines/serial-loop.ts");
const CALL_COMMAND = "call s echo message=hi";

/** Starts `serve` with one rule that runs `action` for every message on the channel `alerts`. Returns its pid. */
function startServeWithRule(home: BenchmarkHome, action: object, ruleOptions: object = {}): number {
  const rule = { name: "deliver", channel: "alerts", mode: "auto", maxRunsPerHour: 10_000_000, action, ...ruleOptions };
  home.write(".chatcli/mcp/triggers.json", { rules: [rule] });
  return home.startServe();
}

/** Sends without blocking the event loop, on which this process serves the endpoints of `post` actions. */
async function sendAlerts(home: BenchmarkHome, count: number): Promise<void> {
  const sender = home.start("channels send alerts --lines");
  sender.stdin.write('{"text":"alert"}\n'.repeat(count));
  sender.stdin.end();
  const [exitCode] = await Promise.all([sender.exited, sender.stdout.text()]);
  if (exitCode !== 0) throw new Error(`channels send exited with code ${exitCode}`);
}

function getNewestFiring(home: BenchmarkHome): { id: number; state: string } | undefined {
  return JSON.parse(home.run("triggers history --limit 1 --json"))[0];
}

async function measureSerialRate(home: BenchmarkHome, count: number, ...args: string[]): Promise<number> {
  return Number(await home.start([process.execPath, SERIAL_LOOP_PATH, String(count), ...args]).stdout.text());
}

async function measurePostActions(context: BenchmarkContext): Promise<void> {
  let requestCount = 0;
  await using endpoint = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch(): Response {
      requestCount++;
      return new Response("ok");
    },
  });
  const createRateSampler = (ruleOptions: object): Sampler => {
    const home = context.createHome();
    startServeWithRule(home, { post: { url: endpoint.url.href } }, ruleOptions);
    const deliverPosts = async (): Promise<void> => {
      requestCount = 0;
      await sendAlerts(home, POST_COUNT);
      await waitUntil(`${POST_COUNT} posts to arrive`, () => requestCount >= POST_COUNT);
    };
    return async () => (POST_COUNT * 1000) / (await measureElapsedMs(deliverPosts));
  };
  const baselineHome = context.createHome();
  const rates = await measureInterleaved(5, {
    atMostOnce: createRateSampler({ concurrency: 16 }),
    idempotent: createRateSampler({ concurrency: 16, idempotent: true }),
    serial: () => measureSerialRate(baselineHome, POST_COUNT, "post", endpoint.url.href),
  });
  const threshold = requireAtLeast(0.5);
  reportRatio("post actions, 16 at a time / serial fetch loop", rates.atMostOnce, rates.serial, threshold, "/s");
  reportRatio("the same with idempotent", rates.idempotent, rates.serial, threshold, "/s");
}

async function measureRunActions(context: BenchmarkContext): Promise<void> {
  const home = context.createHome();
  startServeWithRule(home, { run: [NO_OP_PROGRAM] });
  let lastFiringId = 0;
  // The actions of a rule run in order, so the newest firing finishes last.
  const isQueueDrained = (): boolean => {
    const firing = getNewestFiring(home);
    return firing?.id === lastFiringId && firing.state === "done";
  };
  const deliverRuns = async (): Promise<void> => {
    lastFiringId += RUN_COUNT;
    await sendAlerts(home, RUN_COUNT);
    await waitUntil(`firing ${lastFiringId} to finish`, isQueueDrained, { intervalMs: 100 });
  };
  const rates = await measureInterleaved(3, {
    chatcli: async () => (RUN_COUNT * 1000) / (await measureElapsedMs(deliverRuns)),
    serial: () => measureSerialRate(home, RUN_COUNT, "run", NO_OP_PROGRAM),
  });
  home.stop();
  reportRatio("run actions / serial spawn loop", rates.chatcli, rates.serial, requireAtLeast(0.5), "/s");
}

export async function benchmarkActions(context: BenchmarkContext): Promise<void> {
  await measureRunActions(context);
  await measurePostActions(context);
}

/** Fills the queue behind a `post` endpoint that refuses connections, as in an outage. */
export async function benchmarkQueue(context: BenchmarkContext): Promise<void> {
  const emptyHome = context.createHome({ s: createStubEntry() });
  const fullHome = context.createHome({ s: createStubEntry() });
  const stoppedEndpoint = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => new Response() });
  const action = { post: { url: stoppedEndpoint.url.href } };
  await stoppedEndpoint.stop(true);
  startServeWithRule(emptyHome, action);
  const pid = startServeWithRule(fullHome, action);
  await sendAlerts(fullHome, QUEUED_FIRING_COUNT);
  const isQueueFull = (): boolean => {
    const firing = getNewestFiring(fullHome);
    return firing?.id === QUEUED_FIRING_COUNT && firing.state === "queued";
  };
  await waitUntil("the queue to fill", isQueueFull, { intervalMs: 500, timeoutMs: QUEUE_FILL_TIMEOUT_MS });
  const times = await measureInterleaved(100, {
    empty: emptyHome.createSampler(CALL_COMMAND, "hi"),
    full: fullHome.createSampler(CALL_COMMAND, "hi"),
  });
  reportValue("peak memory of serve, 1,000,000 firings queued", getResidentMb(pid, "VmHWM"), requireAtMost(200, " MB"));
  reportRatio("warm call: with that queue / with none", times.full, times.empty, requireAtMost(2));
}
