import { type BenchmarkContext, createStubEntry } from "../harness/context.ts";
import { type BenchmarkHome, openRawSession } from "../harness/home.ts";
import { reportRatio, requireAtMost } from "../harness/report.ts";
import { measureElapsedMs, measureInterleaved, type Sampler } from "../harness/timing.ts";

const CALLS_PER_SAMPLE = 200;
const ALLOW_RULE = '[[permission.rules]]\ndecision = "allow"\npattern = "mcp__s__echo"\n';

/** Creates a home that allows `echo`, unless the condition `denyWhen` holds. */
function createHome(context: BenchmarkContext, denyWhen?: string): BenchmarkHome {
  const home = context.createHome({ s: createStubEntry() });
  const denyRule = denyWhen ? `${ALLOW_RULE.replace("allow", "deny")}when = "${denyWhen}"\n` : "";
  home.write(".chatcli/config.toml", ALLOW_RULE + denyRule);
  return home;
}

/** Returns a sampler of the milliseconds for one `echo` of `message` through a gateway. */
export async function createGatewaySampler(home: BenchmarkHome, message: string): Promise<Sampler> {
  const callTool = await openRawSession(home.start("gateway"));
  const sendCalls = async (): Promise<void> => {
    for (let index = 0; index < CALLS_PER_SAMPLE; index++) {
      const response = await callTool("mcp__s__echo", { message });
      if (!response.includes(`"text":"${message}"`)) throw new Error(`echo did not return "${message}": ${response}`);
    }
  };
  await sendCalls();
  return async () => (await measureElapsedMs(sendCalls)) / CALLS_PER_SAMPLE;
}

export async function benchmarkPermissions(context: BenchmarkContext): Promise<void> {
  const baselineHome = createHome(context);
  const directory = baselineHome.spawnOptions.cwd;
  const path = `${directory}/report.txt`;
  const textHome = createHome(context, "args.message.contains('secret')");
  const pathHome = createHome(context, `!isPathWithin(args.message, '${directory}')`);

  const command = `call s echo message=${path}`;
  const warm = await measureInterleaved(101, {
    baseline: baselineHome.createSampler(command, path),
    path: pathHome.createSampler(command, path),
  });
  reportRatio("warm call: with isPathWithin / no condition", warm.path, warm.baseline, requireAtMost(1.1));

  const gateway = await measureInterleaved(31, {
    baseline: await createGatewaySampler(baselineHome, path),
    text: await createGatewaySampler(textHome, path),
    path: await createGatewaySampler(pathHome, path),
  });
  reportRatio("gateway call: with contains / no condition", gateway.text, gateway.baseline, requireAtMost(1.1));
  reportRatio("gateway call: with isPathWithin / no condition", gateway.path, gateway.baseline, requireAtMost(1.1));
}
