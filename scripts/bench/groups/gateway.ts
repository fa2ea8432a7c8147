// The HTTP row needs wrk, and mcp-proxy: npm install --prefix DIR mcp-proxy@6.11.8
//   PATH=DIR/node_modules/.bin:$PATH npm run bench -- gateway
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { PROJECT_ROOT } from "../../build/compile.ts";
import { type BenchmarkContext, createStubEntry, EVERYTHING_ENTRY, type ServerCommand } from "../harness/context.ts";
import { type BenchmarkHome, readLines } from "../harness/home.ts";
import { reportRatio, reportValue, requireAtLeast, requireAtMost } from "../harness/report.ts";
import { measureElapsedMs, measureInterleaved, type Sampler } from "../harness/timing.ts";

const INITIALIZE_PARAMS = {
  protocolVersion: "2025-11-25",
  capabilities: {},
  clientInfo: { name: "bench", version: "1" },
};
const TOKEN = "made-up";

function createRealEntries(directory: string): Record<string, ServerCommand> {
  const createNodeCommand = (path: string, ...args: string[]): ServerCommand => ({
    command: "node",
    args: [join(PROJECT_ROOT, "node_modules", path), ...args],
  });
  const kinds = {
    everything: EVERYTHING_ENTRY,
    files: createNodeCommand("@modelcontextprotocol/server-filesystem/dist/index.js", directory),
    memory: createNodeCommand("@modelcontextprotocol/server-memory/dist/index.js"),
    browser: createNodeCommand("@playwright/mcp/cli.js"),
  };
  return Object.fromEntries([1, 2, 3].flatMap((n) => Object.entries(kinds).map(([name, entry]) => [name + n, entry])));
}

/** Opens a gateway session as an agent does. `tools` is the first tools/list response. */
async function openSession(
  home: BenchmarkHome,
  flags = "",
): Promise<{ tools: string; listPromptsAndResources(): Promise<void>; end(): unknown }> {
  const gateway = home.start(`gateway${flags}`);
  const lines = readLines(gateway);
  const sendRequest = async (method: string, params = {}): Promise<string> => {
    gateway.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: method, method, params })}\n`);
    gateway.stdin.flush();
    return (await lines.next()).value ?? "";
  };
  await sendRequest("initialize", INITIALIZE_PARAMS);
  const listPromptsAndResources = async (): Promise<void> => {
    for (const method of ["prompts/list", "resources/list"]) await sendRequest(method);
  };
  return {
    tools: await sendRequest("tools/list"),
    listPromptsAndResources,
    end: () => gateway.stdin.end() && gateway.exited,
  };
}

/** Returns the total proportional set size, in MB, of the processes of `home`. */
function getTotalPssMb(home: BenchmarkHome): number {
  const sizes = readdirSync("/proc").map((pid) => {
    try {
      if (!/^\d+$/.test(pid) || !readFileSync(`/proc/${pid}/environ`, "utf8").includes(`HOME=${home.directory}\0`))
        return 0;
      return Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0);
    } catch {
      return 0;
    }
  });
  return (sizes.reduce((sum, kib) => sum + kib) * 1024) / 1e6;
}

async function measureSessions(context: BenchmarkContext): Promise<void> {
  const home = context.createHome();
  home.writeServers(createRealEntries(home.spawnOptions.cwd));
  const { servers } = JSON.parse(home.run("gateway setup claude --json"));
  if (servers.length !== 12) throw new Error(`only ${servers.length} of 12 servers started`);
  const count = servers.reduce((sum: number, { tools }: { tools: number }) => sum + tools, 0);
  home.stop();
  const times = await measureInterleaved(3, {
    start: () => home.measure("tools --direct").ms,
    list: async () => {
      const opening = openSession(home);
      const ms = await measureElapsedMs(() => opening);
      const { tools, end } = await opening;
      if (JSON.parse(tools).result.tools.length < count) throw new Error("the first list lacks tools");
      await end();
      return ms;
    },
  });
  reportRatio("starting 12 servers / the first tools/list", times.start, times.list, requireAtLeast(10));
  const idleSessions = await Promise.all([openSession(home), openSession(home), openSession(home)]);
  for (const { listPromptsAndResources } of idleSessions) await listPromptsAndResources();
  await Bun.sleep(3000);
  reportValue("three idle sessions, in all", getTotalPssMb(home), requireAtMost(200, " MB"));
  const { tools } = await openSession(home, " --search");
  const whole = `the whole list of ${count} tools has ${Math.round(idleSessions[0].tools.length / 1000)} KB`;
  reportValue("--search: bytes of definitions", Buffer.byteLength(tools), requireAtMost(4000, ""), whole);
}

/** Returns a sampler of calls per second from wrk, with 16 in flight in one session. */
async function createHttpRateSampler(home: BenchmarkHome, url: string, tool: string): Promise<Sampler> {
  const headers = {
    authorization: `Bearer ${TOKEN}`,
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
  };
  const initializeRequest = {
    method: "POST",
    headers,
    body: JSON.stringify({ jsonrpc: "2.0", id: 0, method: "initialize", params: INITIALIZE_PARAMS }),
  };
  let opened: Response | undefined;
  for (let attempt = 0; !opened && attempt < 100; attempt++)
    opened = await fetch(url, initializeRequest).catch(() => Bun.sleep(100).then(() => undefined));
  const all = { ...headers, "mcp-session-id": opened?.headers.get("mcp-session-id") };
  const params = JSON.stringify({ name: tool, arguments: { message: "hi" } });
  const script = home.write(
    `${tool}.lua`,
    `id, answered = 0, 0
    function setup(each) thread = each end
    function request()
      id = id + 1
      return wrk.format("POST", nil, nil, string.format([[{"jsonrpc":"2.0","id":"%s-%d","method":"tools/call","params":${params}}]], os.time(), id))
    end
    function response(status, headers, body) if body:find([["text":"hi"]], 1, true) then answered = answered + 1 end end
    function done(summary) print("rate " .. thread:get("answered") / summary.duration * 1e6) end`,
  );
  const flags = Object.entries(all).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
  return () => {
    const rate = Number(/^rate (.*)/m.exec(home.run(["wrk", "-t1", "-c16", "-d2s", "-s", script, ...flags, url]))?.[1]);
    if (!(rate > 0)) throw new Error(`${url} returned no successful response`);
    return rate;
  };
}

async function measureHttpGateway(context: BenchmarkContext): Promise<void> {
  const missing = ["wrk", "mcp-proxy"].filter((name) => !Bun.which(name));
  if (missing.length > 0) return console.log(`  HTTP is not measured without ${missing.join(" and ")}`);
  const { command, args } = createStubEntry();
  const home = context.createHome({ trivial: { command, args, autoApprove: ["echo"] } });
  home.spawnOptions.env.CHATCLI_GATEWAY_TOKEN = TOKEN;
  const { url } = JSON.parse((await readLines(home.start("gateway --listen 0 --json")).next()).value);
  const portProbe = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
  const { port } = portProbe;
  portProbe.stop(true);
  home.start(["mcp-proxy", "--host", "127.0.0.1", "--port", `${port}`, "--", command, ...args]);
  const rates = await measureInterleaved(3, {
    chatcli: await createHttpRateSampler(home, url, "mcp__trivial__echo"),
    mcpProxy: await createHttpRateSampler(home, `http://127.0.0.1:${port}/mcp`, "echo"),
  });
  reportRatio("gateway --listen / mcp-proxy, under wrk", rates.chatcli, rates.mcpProxy, requireAtLeast(2), "/s");
}

export async function benchmarkGateway(context: BenchmarkContext): Promise<void> {
  await measureSessions(context);
  await measureHttpGateway(context);
}
