import type { BenchmarkContext } from "../harness/context.ts";
import { reportRatio, reportValue, requireAtMost } from "../harness/report.ts";
import { getCpuSeconds } from "../harness/resource-usage.ts";
import { measureElapsedMs, measureInterleaved, type Sampler, waitUntil } from "../harness/timing.ts";

const BURST_MESSAGE_COUNT = 100_000;
const IDLE_SAMPLE_MS = 5000;
const TIMELINE_MESSAGE_COUNT = 10_000;

/** Starts `serve` with both kinds of time rule. The sampler sends a burst over `groupCount` groups, and times it. */
function startGroupedServe(context: BenchmarkContext, groupCount: number): { pid: number; sampler: Sampler } {
  const home = context.createHome();
  const common = { channel: "hosts", groupBy: "{{data.host}}" };
  const rules = [
    { name: "absent", ...common, absentFor: "25h" },
    { name: "threshold", ...common, threshold: { count: 10_000, within: "1h" } },
    { name: "end", channel: "end" },
  ];
  home.write(".chatcli/mcp/triggers.json", { rules });
  const pid = home.startServe();
  // The multiplier is a prime, so every group is visited, and not in the order of its index entries.
  const lines = Array.from({ length: BURST_MESSAGE_COUNT }, (_, index) => `{"host":"h${(index * 7919) % groupCount}"}`);
  const input = home.write("hosts.jsonl", lines.join("\n"));
  const hasEvaluatedAll = (): boolean =>
    JSON.parse(home.run("triggers history end --limit 1 --json"))[0]?.seq === home.getStatus().lastSeq;
  const sendBurst = (): Promise<void> => {
    home.measure("channels send hosts --lines", { stdin: input });
    home.run("channels send end end");
    return waitUntil("the burst to be evaluated", hasEvaluatedAll);
  };
  return { pid, sampler: () => measureElapsedMs(sendBurst) };
}

async function measureGroups(context: BenchmarkContext): Promise<void> {
  const manyGroupsServe = startGroupedServe(context, 100_000);
  const fewGroupsServe = startGroupedServe(context, 100);
  const burstMs = await measureInterleaved(3, { many: manyGroupsServe.sampler, few: fewGroupsServe.sampler });
  reportRatio("100,000 messages: in 100,000 groups / in 100", burstMs.many, burstMs.few, requireAtMost(2));
  const initialCpuSeconds = getCpuSeconds(manyGroupsServe.pid);
  await Bun.sleep(IDLE_SAMPLE_MS);
  const cpuMs = (getCpuSeconds(manyGroupsServe.pid) - initialCpuSeconds) * 1000;
  reportValue("CPU of an idle serve with 100,000 groups", (cpuMs / IDLE_SAMPLE_MS) * 100, requireAtMost(1, "%"));
}

/** Ten hosts report in turn for 30 days, and each report is a failure. */
async function measureTimelineTest(context: BenchmarkContext): Promise<void> {
  const home = context.createHome();
  const action = { post: { url: "${URL}", body: { text: "{{content}}" } } };
  const common = { groupBy: "{{data.host}}", mode: "auto", action };
  const rules = [
    { name: "absent", ...common, absentFor: "1h" },
    { name: "failing", ...common, when: "data.status == 'failed'", threshold: { count: 5, within: "4h" } },
  ];
  const messages = Array.from({ length: TIMELINE_MESSAGE_COUNT }, (_, index) => ({
    at: `${index * 258}s`,
    data: { host: `h${index % 10}`, status: "failed" },
  }));
  const fires = [...Array(TIMELINE_MESSAGE_COUNT / 5).fill("failing"), ...Array(10).fill("absent")];
  home.write("work/month.json", { rules, tests: [{ messages, duration: "720h", fires }] });
  const { validate } = await measureInterleaved(5, {
    validate: home.createSampler("triggers validate month.json", "ok"),
  });
  reportValue("a test of 30 days and 10,000 messages", validate, requireAtMost(1000, " ms"));
}

export async function benchmarkTimeRules(context: BenchmarkContext): Promise<void> {
  await measureTimelineTest(context);
  await measureGroups(context);
}
