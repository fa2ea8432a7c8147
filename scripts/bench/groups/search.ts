import { join } from "node:path";
import { searchTools } from "../../../lib/tools/search.ts";
import { CATALOG_TASKS, CATALOG_TOOLS } from "../../../test/support/tool-catalog.ts";
import { PROJECT_ROOT } from "../../build/compile.ts";
import type { BenchmarkContext } from "../harness/context.ts";
import { reportValue, requireAtLeast, requireAtMost } from "../harness/report.ts";
import { SUBJECT_PATH } from "../harness/subject.ts";
import { measureInterleaved } from "../harness/timing.ts";

/** The fraction of a task's tools that are among the top five for one of its steps, averaged over the tasks. */
function computeStepRecall(): number {
  const items = CATALOG_TOOLS.map(({ server, ...tool }) => ({ server, tool }));
  const names = new Set(CATALOG_TOOLS.map(({ name }) => name));
  const recalls = CATALOG_TASKS.flatMap(({ steps, tools }) => {
    const expectedNames = [...new Set(tools)].filter((name) => names.has(name));
    const foundNames = new Set(steps.flatMap((step) => searchTools(items, step, 5)).map(({ tool }) => tool.name));
    return expectedNames.length > 0
      ? [expectedNames.filter((name) => foundNames.has(name)).length / expectedNames.length]
      : [];
  });
  return recalls.reduce((sum, recall) => sum + recall) / recalls.length;
}

export async function benchmarkSearch(context: BenchmarkContext): Promise<void> {
  if (CATALOG_TOOLS.length === 0) return console.log("  skipped: there is no catalog in ../shared/tool-search");
  reportValue("step recall at 5, on LiveMCPBench", computeStepRecall(), requireAtLeast(0.75, ""));

  const home = context.createHome();
  const servers = [...Map.groupBy(CATALOG_TOOLS, ({ server }) => server).values()].map((tools, index) => {
    const args = [join(PROJECT_ROOT, "test/fixtures/static-tools.ts"), home.write(`${index}.json`, tools)];
    return [`s${index}`, { command: process.execPath, args }];
  });
  home.writeServers(Object.fromEntries(servers));
  home.run("tools");
  home.run("stop --all");
  const sampler = home.createSampler(
    [SUBJECT_PATH, "tools", "--search", "take a screenshot of the page"],
    "screenshot",
  );
  const { ms } = await measureInterleaved(30, { ms: sampler });
  reportValue("tools --search, over 527 tools of 70 servers", ms, requireAtMost(60, " ms"));
}
