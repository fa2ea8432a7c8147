import type { BenchmarkContext } from "../harness/context.ts";
import { LINEAR_THRESHOLD, reportRatio, reportValue, requireAtLeast, requireAtMost } from "../harness/report.ts";
import { measureInterleaved, type Sampler } from "../harness/timing.ts";

const BURST_MESSAGE_COUNT = 50_000;

/** Creates rules with distinct regexes that are evaluated for every message, and match none of the benchmark's. */
export function createRegexRules(count: number): object[] {
  const templates = ["(?i)fail|broken|red-N", "error N: \\w+ timed out", "^\\[sevN\\]", "\\bdisk \\d+% on node-N\\b"];
  return Array.from({ length: count }, (_, n) => ({
    name: `rule-${n}`,
    contentRegex: templates[n % templates.length]?.replace("N", String(n)),
    rateLimit: "30s",
  }));
}

/**
 * Creates an alert that fires the rule of `createWhenRules` that is named `team`. Consecutive alerts need a different
 * `index`, since equal ones would be parsed only once.
 */
export function createAlert(team: string, index = 0): object {
  const labels = { alertname: "CrashLoop", severity: "critical", namespace: "prod", pod: "api-7d9f", team };
  return { status: "firing", labels, annotations: { summary: "The pod restarts" }, value: 97 + index };
}

/** Creates rules whose conditions are true up to the last term, so that none short-circuits. */
export function createWhenRules(count: number): object[] {
  const templates = [
    "data.status == 'firing' && data.labels.team == 'team-N'",
    "data.labels.severity in ['critical', 'page'] && data.labels.team == 'team-N'",
    "data.value > 90 && data.labels.team.endsWith('m-N')",
    "has(data.labels.pod) && data.labels.team.matches('^team-N$')",
  ];
  return Array.from({ length: count }, (_, n) => ({
    name: `team-${n}`,
    when: templates[n % templates.length]?.replace("N", String(n)),
  }));
}

/** Reports messages per second through `channels send --lines`. The last message fires a rule. */
async function measureConditionRate(context: BenchmarkContext): Promise<void> {
  const home = context.createHome();
  home.write(".chatcli/mcp/triggers.json", { rules: createWhenRules(20) });
  home.startServe();
  const alerts = Array.from({ length: BURST_MESSAGE_COUNT - 1 }, (_, index) => createAlert("none", index));
  const lines = [...alerts, createAlert("team-19")].map((alert) => JSON.stringify(alert));
  const input = home.write("alerts.jsonl", lines.join("\n"));
  const sampleBurst = (): number => {
    const { ms } = home.measure("channels send alerts --lines", { stdin: input });
    const [last] = JSON.parse(home.run("triggers history --limit 1 --json"));
    if (last?.seq !== home.getStatus().lastSeq) throw new Error("the rules did not keep up with the messages");
    return (BURST_MESSAGE_COUNT / ms) * 1000;
  };
  reportValue(
    "messages stored and matched against 20 whens",
    (await measureInterleaved(5, { sampleBurst })).sampleBurst,
    requireAtLeast(20_000, "/s"),
  );
}

export async function benchmarkTriggers(context: BenchmarkContext): Promise<void> {
  const home = context.createHome();
  const createValidateSampler = (count: number): Sampler => {
    home.write(`work/${count}.json`, { rules: createRegexRules(count) });
    return home.createSampler(`triggers validate ${count}.json`, `${count} rules`);
  };
  const tests = Array.from({ length: 20 }, (_, n) => ({ data: createAlert(`team-${n}`), fires: [`team-${n}`] }));
  home.write("work/tested.json", { rules: createWhenRules(20), tests });
  const small = await measureInterleaved(100, {
    empty: home.createSampler([await context.compileBaseline("empty")]),
    regexOnly: createValidateSampler(20),
    tested: home.createSampler("triggers validate tested.json", "20 rules, 20 tests"),
  });
  reportRatio("validate, 20 whens and 20 tests / empty program", small.tested, small.empty, requireAtMost(3));
  reportRatio("triggers validate, 20 rules / empty program", small.regexOnly, small.empty, requireAtMost(3));
  const large = await measureInterleaved(5, { few: createValidateSampler(1000), many: createValidateSampler(10_000) });
  reportRatio("the same per 1,000 rules: of 10,000 / of 1,000", large.many / 10, large.few, LINEAR_THRESHOLD);
  await measureConditionRate(context);
}
