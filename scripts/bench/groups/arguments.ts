import { join } from "node:path";
import { PROJECT_ROOT } from "../../build/compile.ts";
import type { BenchmarkContext } from "../harness/context.ts";
import { LINEAR_THRESHOLD, reportRatio, requireAtMost } from "../harness/report.ts";
import { measureInterleaved, type Sampler } from "../harness/timing.ts";

const ROW_SCHEMA = {
  type: "object",
  properties: { id: { type: "integer" }, name: { type: "string" } },
  required: ["id"],
};
const TOOLS = [
  { name: "checked", inputSchema: { properties: { rows: { type: "array", items: ROW_SCHEMA } } } },
  { name: "unique", inputSchema: { properties: { rows: { type: "array", items: ROW_SCHEMA, uniqueItems: true } } } },
  { name: "unchecked", inputSchema: {} },
];

export async function benchmarkArguments(context: BenchmarkContext): Promise<void> {
  const home = context.createHome();
  const args = [join(PROJECT_ROOT, "test/fixtures/static-tools.ts"), home.write("tools.json", TOOLS)];
  home.writeServers({ s: { command: process.execPath, args } });
  const createCallSampler = (tool: string, count: number): Sampler => {
    const rows = Array.from({ length: count }, (_, id) => ({ id, name: "" }));
    return home.createSampler(`call s ${tool} --args @${home.write(`${count}.json`, JSON.stringify({ rows }))}`, "ran");
  };
  const times = await measureInterleaved(5, {
    unchecked: createCallSampler("unchecked", 600_000),
    checked: createCallSampler("checked", 600_000),
    few: createCallSampler("unique", 60_000),
    many: createCallSampler("unique", 600_000),
  });
  reportRatio("14 MB of arguments: checked / with no schema", times.checked, times.unchecked, requireAtMost(1.5));
  reportRatio("per 1,000 unique items: of 600,000 / of 60,000", times.many / 600, times.few / 60, LINEAR_THRESHOLD);
}
