import { type BenchmarkContext, createNumberedEntries, createStubEntry } from "../harness/context.ts";
import type { BenchmarkHome } from "../harness/home.ts";
import { reportRatio, requireAtMost } from "../harness/report.ts";
import { measureInterleaved, type Sampler } from "../harness/timing.ts";

function addConfigLayers(home: BenchmarkHome): BenchmarkHome {
  home.write("plugin/plugin.json", { name: "plugin", mcpServers: { plugin: createStubEntry() } });
  home.write(".jarvis-code/mcp.json", { mcpServers: { jarvis: createStubEntry() } });
  home.write("work/.mcp.json", { mcpServers: { project: createStubEntry() } });
  home.run("plugins install ../plugin --yes");
  home.run("trust --yes");
  const serverCount = JSON.parse(home.run("config list --json")).length;
  if (serverCount !== 4) throw new Error(`expected 4 servers from four layers, found ${serverCount}`);
  return home;
}

export async function benchmarkConfig(context: BenchmarkContext): Promise<void> {
  const createCallSampler = (home: BenchmarkHome): Sampler => home.createSampler("call s0 echo message=hi", "hi");
  const calls = await measureInterleaved(300, {
    one: createCallSampler(context.createHome(createNumberedEntries(1, createStubEntry()))),
    layers: createCallSampler(addConfigLayers(context.createHome(createNumberedEntries(1, createStubEntry())))),
    thousand: createCallSampler(context.createHome(createNumberedEntries(1000, createStubEntry()))),
  });
  reportRatio("warm call: with all four layers / with one", calls.layers, calls.one, requireAtMost(1.05));
  reportRatio("warm call: among 1,000 servers / alone", calls.thousand, calls.one, requireAtMost(1.1));

  const home = context.createHome(createNumberedEntries(20, createStubEntry()));
  const times = await measureInterleaved(100, {
    empty: home.createSampler([await context.compileBaseline("empty")]),
    validate: home.createSampler("config validate", "20 servers"),
  });
  reportRatio("config validate, 20 servers / empty program", times.validate, times.empty, requireAtMost(3));
}
