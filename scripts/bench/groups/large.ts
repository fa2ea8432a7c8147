import { join } from "node:path";
import type { BenchmarkContext } from "../harness/context.ts";
import { type BenchmarkHome, openRawSession, type RunningProcess } from "../harness/home.ts";
import { CONSTANT_THRESHOLD, LINEAR_THRESHOLD, reportRatio, requireAtMost } from "../harness/report.ts";
import { getIdleResidentMb, getResidentMb } from "../harness/resource-usage.ts";
import { measureElapsedMs, measureInterleaved } from "../harness/timing.ts";

const FILE_SERVER_ENTRY = {
  command: process.execPath,
  args: [join(import.meta.dirname, "../baselines/file-server.ts")],
};
const ROW = '{"id":1234567,"name":"a row of a table","price":12.5,"tags":["a","b"]},';

function repeatToSize(unit: string, mb: number): string {
  return unit.repeat((mb * 1e6) / Buffer.byteLength(unit));
}

function formatTextResult(unit: string, mb: number): string {
  return `{"content":[{"type":"text","text":"${repeatToSize(unit, mb)}"}]}`;
}

function formatRowsResult(mb: number, lastId: string): string {
  return `{"content":[],"structuredContent":{"rows":[${repeatToSize(ROW, mb)}{"id":${lastId}}]}}`;
}

/** Each is 100 MB as the server sends it. */
const RESULTS: Record<string, () => string> = {
  ASCII: () => formatTextResult("x", 100),
  CJK: () => formatTextResult("中", 100),
  "\\u escapes": () => formatTextResult("\\u4e2d", 100),
  "JSON rows": () => formatRowsResult(100, "1"),
};

/** Returns the peak memory of `child` in MB, read while it writes. After its exit, maxRSS would include its server. */
async function measurePeakMb(child: RunningProcess): Promise<number> {
  let [received, peak] = [0, 0];
  for await (const chunk of child.stdout) {
    received += chunk.length;
    if (chunk.at(-1) === 10 && received > 1e6) break;
    // It may have exited, with the end of its output still in the pipe.
    peak = (await Promise.try(() => getResidentMb(child.pid, "VmHWM")).catch(() => 0)) || peak;
  }
  child.stdin.end();
  if ((await child.exited) !== 0 || received < 49e6) throw new Error("a large result was truncated");
  return peak;
}

/** The SDK's client would refuse a message this long. */
function callThroughGateway(home: BenchmarkHome, file: string): RunningProcess {
  const gateway = home.start("gateway");
  const params = { name: "mcp__s__send", arguments: { file } };
  gateway.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params })}\n`);
  gateway.stdin.flush();
  return gateway;
}

async function reportPeakMemory(home: BenchmarkHome, kind: string, file: string): Promise<void> {
  const call = `call s send file=${file}`;
  const peakByProcess = {
    caller: Math.max(await measurePeakMb(home.start(call)), await measurePeakMb(home.start(`${call} --json`))),
    daemon: getResidentMb(home.getDaemonPid(), "VmHWM"),
    "--direct": await measurePeakMb(home.start(`${call} --direct`)),
    gateway: await measurePeakMb(callThroughGateway(home, file)),
  };
  for (const [processName, peak] of Object.entries(peakByProcess))
    reportRatio(`peak memory of ${processName} / 100 MB of ${kind}`, peak, 100, requireAtMost(4), " MB");
}

/** The baseline is a client with no SDK that reads the same response from a running server, and does not parse it. */
async function measureResultTime(home: BenchmarkHome): Promise<void> {
  const file = home.write("result.json", formatTextResult("x", 50));
  const callTool = await openRawSession(home.start([FILE_SERVER_ENTRY.command, ...FILE_SERVER_ENTRY.args]));
  home.run("tools s");
  const times = await measureInterleaved(7, {
    call: () => home.measure(`call s send file=${file}`, { stdout: home.write("output", "") }).ms,
    read: () => measureElapsedMs(() => callTool("send", { file })),
  });
  reportRatio("a 50 MB result / reading it from the server", times.call, times.read, requireAtMost(2));
}

export async function benchmarkLarge(context: BenchmarkContext): Promise<void> {
  const home = context.createHome({ s: { ...FILE_SERVER_ENTRY, autoApprove: ["send"] } });
  for (const [kind, result] of Object.entries(RESULTS)) {
    await reportPeakMemory(home, kind, home.write("result.json", result()));
    home.stop();
  }

  const createResultSampler = (name: string, result: string, mb = 1): (() => number) => {
    const file = home.write(name, result);
    return () => home.measure(`call s send file=${file}`, { stdout: home.write("output", "") }).ms / mb;
  };
  home.run("tools s");
  const before = await getIdleResidentMb(home.getDaemonPid());
  const perMb = await measureInterleaved(5, {
    small: createResultSampler("small", formatTextResult("x", 10), 10),
    large: createResultSampler("large", formatTextResult("x", 100), 100),
  });
  reportRatio("time per MB: of 100 MB / of 10 MB", perMb.large, perMb.small, LINEAR_THRESHOLD);
  reportRatio(
    "the daemon's memory: 10 s later / before",
    await getIdleResidentMb(home.getDaemonPid(), 10),
    before,
    CONSTANT_THRESHOLD,
    " MB",
  );
  const times = await measureInterleaved(11, {
    plain: createResultSampler("plain", formatRowsResult(14, "1")),
    long: createResultSampler("long", formatRowsResult(14, "1790123456789012345")),
  });
  reportRatio("14 MB of rows: with a long integer / without", times.long, times.plain, requireAtMost(1.2));
  await measureResultTime(home);
}
