// Runs only when named, because it needs the other tools on the PATH:
//   npm install --prefix DIR mcporter@0.20.1 @apify/mcpc@0.9.0 github:philschmid/mcp-cli#d77672a
//   PATH=DIR/node_modules/.bin:$PATH npm run bench -- rivals
import { type BenchmarkContext, EVERYTHING_ENTRY } from "../harness/context.ts";
import { reportRatio } from "../harness/report.ts";
import { measureInterleaved } from "../harness/timing.ts";

const RIVAL_NAMES = ["mcp-cli", "mcporter", "mcpc"] as const;

export async function benchmarkRivals(context: BenchmarkContext): Promise<void> {
  const missingPrograms = RIVAL_NAMES.filter((name) => !Bun.which(name));
  if (missingPrograms.length > 0)
    throw new Error(`not on the PATH: ${missingPrograms.join(", ")}. See scripts/bench/groups/rivals.ts`);
  const [chatcliHome, mcpCliHome, mcporterHome, mcpcHome] = [
    context.createHome({ everything: EVERYTHING_ENTRY }),
    context.createHome(),
    context.createHome(),
    context.createHome(),
  ];
  mcpCliHome.write(".mcp_servers.json", { mcpServers: { "chatcli-bench": EVERYTHING_ENTRY } });
  // mcp-cli has no command that stops its daemon, which exits after this many idle seconds.
  mcpCliHome.spawnOptions.env.MCP_DAEMON_TIMEOUT = "10";
  mcporterHome.write(".mcporter/mcporter.json", {
    mcpServers: { warm: { ...EVERYTHING_ENTRY, lifecycle: "keep-alive" } },
    imports: [],
  });
  const config = mcpcHome.write("servers.json", { mcpServers: { everything: EVERYTHING_ENTRY } });

  using daemons = new DisposableStack();
  daemons.defer(() => mcporterHome.run(["mcporter", "daemon", "stop"]));
  mcpcHome.run(["mcpc", "connect", `${config}:everything`, "@warm"]);
  daemons.defer(() => mcpcHome.run(["mcpc", "close", "@warm"]));
  const warm = await measureInterleaved(15, {
    chatcli: chatcliHome.createSampler("call everything echo message=hi", "Echo: hi"),
    "mcp-cli": mcpCliHome.createSampler(["mcp-cli", "call", "chatcli-bench", "echo", '{"message":"hi"}'], "Echo: hi"),
    mcporter: mcporterHome.createSampler(["mcporter", "call", "warm.echo", "message=hi"], "Echo: hi"),
    mcpc: mcpcHome.createSampler(["mcpc", "@warm", "tools-call", "echo", "message:=hi"], "Echo: hi"),
  });
  for (const name of RIVAL_NAMES) reportRatio(`warm call: ${name} / chatcli`, warm[name], warm.chatcli);
}
