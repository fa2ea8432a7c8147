import {
  type BenchmarkContext,
  createNumberedEntries,
  createStubEntry,
  type ServerCommand,
} from "../harness/context.ts";
import type { BenchmarkHome } from "../harness/home.ts";
import { CONSTANT_THRESHOLD, reportRatio, reportValue, requireAtMost } from "../harness/report.ts";
import { countFileDescriptors, getCpuSeconds, getIdleResidentMb } from "../harness/resource-usage.ts";
import { measureElapsedMs, measureInterleaved, type Sampler, waitUntil } from "../harness/timing.ts";

const SERVER_COUNT = 50;
const IDLE_SECONDS = 10;

/** Takes a second to start, so that sequential startup is distinguishable from parallel startup. */
const SLOW_ENTRY: ServerCommand = {
  command: "sh",
  args: ["-c", 'sleep 1; exec "$@"', "sh", createStubEntry().command, ...createStubEntry().args],
};

/** Returns a sampler of the time from spawning `serve` until SERVER_COUNT servers are connected. */
function createConnectSampler(home: BenchmarkHome): Sampler {
  return async () => {
    const countConnected = (): number => home.getStatus().servers.filter(({ state }) => state === "connected").length;
    const ms = await measureElapsedMs(async () => {
      // Before `serve` prints its first line, `status` would not be routed to it.
      await home.start("serve").stdout.getReader().read();
      await waitUntil("the servers to connect", () => countConnected() === SERVER_COUNT);
    });
    home.run("serve --stop");
    return ms;
  };
}

async function measureManyServers(context: BenchmarkContext): Promise<void> {
  const home = context.createHome(createNumberedEntries(SERVER_COUNT, SLOW_ENTRY));
  const starts = await measureInterleaved(3, {
    bare: home.createSampler(
      [await context.compileBaseline("bare-client"), String(SERVER_COUNT), SLOW_ENTRY.command, ...SLOW_ENTRY.args],
      "hi",
    ),
    healthy: createConnectSampler(home),
    hung: createConnectSampler(
      context.createHome({
        hung: createStubEntry({ silent: true }),
        ...createNumberedEntries(SERVER_COUNT, SLOW_ENTRY),
      }),
    ),
  });
  reportRatio("starting 50 servers / bare client, all at once", starts.healthy, starts.bare, CONSTANT_THRESHOLD);
  reportRatio("the same with one more that hangs / without", starts.hung, starts.healthy, CONSTANT_THRESHOLD);

  const pid = home.startServe();
  const warm = await measureInterleaved(100, {
    call: home.createSampler("call s0 echo message=hi", "hi"),
    status: home.createSampler("status", "s49"),
  });
  reportRatio("status of 50 servers / warm call", warm.status, warm.call, requireAtMost(2));

  await Bun.sleep(2000);
  const before = getCpuSeconds(pid);
  await Bun.sleep(IDLE_SECONDS * 1000);
  reportValue(
    "share of a core used by that serve, idle",
    // CPU time has a resolution of 10 ms, so rounding removes only the floating-point error.
    Math.round((getCpuSeconds(pid) - before) * 100) / IDLE_SECONDS,
    requireAtMost(0.5, "%"),
  );
  home.stop();
}

async function measureLeaks(context: BenchmarkContext): Promise<void> {
  const home = context.createHome({ steady: createStubEntry() });
  const pid = home.startServe();
  let editCount = 0;
  /** 10,000 calls, 100 of them as separate processes, and 20 reloads that each restart a server. */
  const runIteration = (): void => {
    home.measureBatchRate("steady", 9900);
    for (let n = 0; n < 100; n++) home.measure("call steady echo message=hi");
    for (let n = 0; n < 20; n++) {
      home.writeServers({
        steady: createStubEntry(),
        edited: { ...createStubEntry(), env: { EDIT: String(editCount++) } },
      });
      home.run("reload");
    }
  };
  runIteration();
  const [memory, descriptorCount] = [await getIdleResidentMb(pid), countFileDescriptors(pid)];
  for (let n = 0; n < 10; n++) runIteration();
  reportRatio(
    "memory after 100,000 calls, 200 reloads / before",
    await getIdleResidentMb(pid),
    memory,
    CONSTANT_THRESHOLD,
    " MB",
  );
  reportRatio("file descriptors, after / before", countFileDescriptors(pid), descriptorCount, requireAtMost(1), "");
}

export async function benchmarkServe(context: BenchmarkContext): Promise<void> {
  await measureManyServers(context);
  await measureLeaks(context);
}
