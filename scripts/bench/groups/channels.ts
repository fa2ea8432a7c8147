import { type BenchmarkContext, createStubEntry } from "../harness/context.ts";
import { type BenchmarkHome, readLines } from "../harness/home.ts";
import { CONSTANT_THRESHOLD, reportRatio, reportValue, requireAtLeast, requireAtMost } from "../harness/report.ts";
import { getIdleResidentMb } from "../harness/resource-usage.ts";
import { getMedian, measureElapsedMs, measureInterleaved, type Sampler, waitUntil } from "../harness/timing.ts";
import { createRegexRules } from "./triggers.ts";

const BURST_MESSAGE_COUNT = 50_000;
const CALL_COMMAND = "call quiet echo message=hi";

function startRecordingServe(context: BenchmarkContext): { home: BenchmarkHome; pid: number } {
  const home = context.createHome({ producer: createStubEntry(), quiet: createStubEntry() });
  home.write(".chatcli/mcp/triggers.json", {
    rules: [...createRegexRules(19), { name: "end", contentRegex: "^the-end$" }],
  });
  return { home, pid: home.startServe() };
}

/** Returns messages per second, timed until a rule fires for the last message, when all are stored and evaluated. */
async function measureBurstRate(home: BenchmarkHome): Promise<number> {
  const lastSeq = home.getStatus().lastSeq + BURST_MESSAGE_COUNT;
  const listFirings = (): { seq: number }[] => JSON.parse(home.run("triggers history --json"));
  const ms = await measureElapsedMs(async () => {
    home.run(`call producer flood count=${BURST_MESSAGE_COUNT - 1} size=60`);
    home.run("call producer emit channel=flood content=the-end");
    await waitUntil("the last message's rule to fire", () => listFirings().some(({ seq }) => seq === lastSeq));
  });
  return (BURST_MESSAGE_COUNT / ms) * 1000;
}

/** Starts `channels tail`. `sampleLatency` samples the time until it prints a message, including the call that emits it. */
async function startTail(home: BenchmarkHome): Promise<{ pid: number; sampleLatency: Sampler }> {
  const tail = home.start(`channels tail --json --since ${home.getStatus().lastSeq}`);
  const lines = readLines(tail);
  const emitter = home.start("call producer emit --batch");
  const sampleLatency = (): Promise<number> =>
    measureElapsedMs(async () => {
      emitter.stdin.write('{"channel":"ping","content":"ping"}\n');
      emitter.stdin.flush();
      if ((await lines.next()).done) throw new Error("channels tail ended");
    });
  await sampleLatency();
  return { pid: tail.pid, sampleLatency };
}

async function measureBursts(context: BenchmarkContext): Promise<void> {
  const { home, pid } = startRecordingServe(context);
  await measureBurstRate(home);
  const before = await getIdleResidentMb(pid);
  const stalled = startRecordingServe(context).home;
  process.kill((await startTail(stalled)).pid, "SIGSTOP");
  const rates = await measureInterleaved(5, {
    free: () => measureBurstRate(home),
    stalled: () => measureBurstRate(stalled),
  });
  reportValue("messages stored and matched against 20 regexes", rates.free, requireAtLeast(20_000, "/s"));
  reportRatio(
    "the same with a stalled tail / without",
    rates.stalled,
    rates.free,
    requireAtLeast(1 / CONSTANT_THRESHOLD.limit),
    "/s",
  );
  reportRatio(
    "memory after 250,000 more messages / before",
    await getIdleResidentMb(pid),
    before,
    CONSTANT_THRESHOLD,
    " MB",
  );
  stalled.stop();

  const { quiet } = await measureInterleaved(100, { quiet: home.createSampler(CALL_COMMAND, "hi") });
  const start = home.getStatus().lastSeq;
  const burstProcess = home.start("call producer flood count=1000000000 size=60");
  await waitUntil("the burst to begin", () => home.getStatus().lastSeq > start);
  const busy = getMedian(Array.from({ length: 100 }, () => home.measure(CALL_COMMAND).ms));
  await Bun.sleep(1);
  if (burstProcess.exitCode !== null) throw new Error("the burst ended before the measurement did");
  reportRatio("warm call: during a burst / when idle", busy, quiet, requireAtMost(3));
  home.stop();
}

/** Creates a home with `count` messages in each of two log segments. 45,000 messages fill a segment. */
function createHomeWithLog(context: BenchmarkContext, count: number): BenchmarkHome {
  const home = context.createHome({ quiet: createStubEntry() });
  const record = {
    serverName: "ci",
    channel: "builds",
    content: "x".repeat(120),
    timestamp: "2026-08-18T14:03:09.12Z",
  };
  const formatLines = (first: number): string =>
    Array.from({ length: count }, (_, n) => `${JSON.stringify({ ...record, seq: first + n })}\n`).join("");
  home.write(".chatcli/mcp/channels.jsonl.1", formatLines(1));
  home.write(".chatcli/mcp/channels.jsonl", formatLines(count + 1));
  return home;
}

async function measureListCommand(context: BenchmarkContext): Promise<void> {
  const [small, full] = [createHomeWithLog(context, 20), createHomeWithLog(context, 45_000)];
  const empty = small.createSampler([await context.compileBaseline("empty")]);
  const measureAll = (): Promise<Record<"empty" | "small" | "full", number>> =>
    measureInterleaved(100, {
      empty,
      small: small.createSampler("channels list", "builds"),
      full: full.createSampler("channels list", "builds"),
    });
  const withoutServe = await measureAll();
  for (const home of [small, full]) home.startServe();
  const warm = await measureAll();
  reportRatio("warm channels list / empty program", warm.small, warm.empty, requireAtMost(1.8));
  reportRatio("channels list: of a full log / of a small one", warm.full, warm.small, CONSTANT_THRESHOLD);
  reportRatio("the same without serve", withoutServe.full, withoutServe.small, CONSTANT_THRESHOLD);
}

/** Commands that must read the whole log, against general tools on the same files. */
export async function benchmarkLogScans(context: BenchmarkContext): Promise<void> {
  const home = createHomeWithLog(context, 45_000);
  const segmentPaths = ["channels.jsonl.1", "channels.jsonl"].map((name) => `${home.directory}/.chatcli/mcp/${name}`);
  const listTimes = await measureInterleaved(15, {
    chatcli: home.createSampler("channels list absent"),
    // grep exits with code 1 when no line matches, so the shell negates it.
    grep: home.createSampler(["sh", "-c", `! grep -F '"channel":"absent"' "$@"`, "sh", ...segmentPaths]),
  });
  reportRatio("channels list of an absent channel / grep", listTimes.chatcli, listTimes.grep, requireAtMost(4));

  if (!Bun.which("jq")) throw new Error("the baseline of triggers test requires jq");
  home.write(".chatcli/mcp/triggers.json", { rules: [{ name: "failure", contentRegex: "fail|broken" }] });
  const outputPath = `${home.directory}/output`;
  const jqCommand = ["jq", "-c", 'select(.content | test("fail|broken"))', ...segmentPaths];
  const testTimes = await measureInterleaved(5, {
    chatcli: () => home.measure("triggers test", { stdout: outputPath }).ms,
    jq: () => home.measure(jqCommand, { stdout: outputPath }).ms,
  });
  reportRatio("triggers test on a full log / jq", testTimes.chatcli, testTimes.jq, requireAtMost(1));
}

export async function benchmarkChannels(context: BenchmarkContext): Promise<void> {
  await measureListCommand(context);
  const { sampleLatency } = await startTail(startRecordingServe(context).home);
  const sampleIdleLatency = (): Promise<number> => Bun.sleep(5).then(sampleLatency);
  reportValue(
    "from a push to channels tail",
    (await measureInterleaved(200, { latencyMs: sampleIdleLatency })).latencyMs,
    requireAtMost(5, " ms"),
  );
  await measureBursts(context);
}
