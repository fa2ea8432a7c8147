import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { type BenchmarkContext, createStubEntry, type ServerCommand } from "../harness/context.ts";
import type { BenchmarkHome } from "../harness/home.ts";
import { LINEAR_THRESHOLD, reportRatio, requireAtLeast } from "../harness/report.ts";
import { SUBJECT_PATH } from "../harness/subject.ts";
import { measureElapsedMs, measureInterleaved, type Sampler } from "../harness/timing.ts";

const CALL_COUNT = 10_000;
const CONCURRENCY = 16;
const GATEWAY_COMMAND: ServerCommand = { command: SUBJECT_PATH, args: ["gateway"] };

async function connectClient(
  home: BenchmarkHome,
  program: ServerCommand,
  cleanup: AsyncDisposableStack,
): Promise<Client> {
  const client = new Client({ name: "bench", version: "1" });
  await client.connect(new StdioClientTransport({ ...program, ...home.spawnOptions, stderr: "ignore" }));
  cleanup.defer(() => client.close());
  return client;
}

/** Returns a sampler of calls per second, with CONCURRENCY calls in flight. */
function createRateSampler(client: Client, name: string): Sampler {
  const runWorker = async (): Promise<void> => {
    for (let n = 0; n < CALL_COUNT / CONCURRENCY; n++) {
      const { content, isError } = await client.callTool({ name, arguments: { message: "hi" } });
      if (isError) throw new Error(`${name} failed: ${JSON.stringify(content)}`);
    }
  };
  return async () =>
    (CALL_COUNT * 1000) / (await measureElapsedMs(() => Promise.all(Array.from({ length: CONCURRENCY }, runWorker))));
}

export async function benchmarkThroughput(context: BenchmarkContext): Promise<void> {
  await using cleanup = new AsyncDisposableStack();
  const home = context.createHome({ trivial: { ...createStubEntry(), autoApprove: ["echo"] } });
  home.run("start");
  const rates = await measureInterleaved(5, {
    direct: createRateSampler(await connectClient(home, createStubEntry(), cleanup), "echo"),
    batch: () => home.measureBatchRate("trivial", CALL_COUNT),
    gateway: createRateSampler(await connectClient(home, GATEWAY_COMMAND, cleanup), "mcp__trivial__echo"),
  });
  reportRatio("--batch --jobs 16 / direct SDK client", rates.batch, rates.direct, requireAtLeast(1 / 3), "/s");
  reportRatio("gateway / direct SDK client", rates.gateway, rates.direct, requireAtLeast(0.5), "/s");

  const createListSampler = async (tools: number): Promise<Sampler> => {
    const client = await connectClient(
      context.createHome({ many: createStubEntry({ tools }) }),
      GATEWAY_COMMAND,
      cleanup,
    );
    const listTools = async (): Promise<void> => {
      // A plain request, since listTools may answer from its cache.
      const listed = await client.request({ method: "tools/list" });
      if (listed.tools.length < tools) throw new Error(`the gateway listed ${listed.tools.length} of ${tools} tools`);
    };
    await listTools();
    return async () => ((await measureElapsedMs(listTools)) / tools) * 1000;
  };
  const lists = await measureInterleaved(15, {
    few: await createListSampler(500),
    many: await createListSampler(5000),
  });
  reportRatio("tools/list, per 1,000 tools: of 5,000 / of 500", lists.many, lists.few, LINEAR_THRESHOLD);
}
