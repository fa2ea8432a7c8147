// Absolute times vary between machines, so most rows are ratios to a baseline that is measured in the same run.
import { existsSync, rmSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { parseArgs } from "node:util";
import { getErrorMessage } from "../lib/util/errors.ts";
import { benchmarkArguments } from "./bench/groups/arguments.ts";
import { benchmarkAudit } from "./bench/groups/audit.ts";
import { benchmarkChannels, benchmarkLogScans } from "./bench/groups/channels.ts";
import { benchmarkConfig } from "./bench/groups/config.ts";
import { benchmarkActions, benchmarkQueue } from "./bench/groups/delivery.ts";
import { benchmarkGateway } from "./bench/groups/gateway.ts";
import { benchmarkLarge } from "./bench/groups/large.ts";
import { benchmarkPermissions } from "./bench/groups/permissions.ts";
import { benchmarkRivals } from "./bench/groups/rivals.ts";
import { benchmarkSearch } from "./bench/groups/search.ts";
import { benchmarkServe } from "./bench/groups/serve.ts";
import { benchmarkStartup } from "./bench/groups/startup.ts";
import { benchmarkThroughput } from "./bench/groups/throughput.ts";
import { benchmarkTimeRules } from "./bench/groups/time-rules.ts";
import { benchmarkTriggers } from "./bench/groups/triggers.ts";
import { benchmarkWebhooks } from "./bench/groups/webhooks.ts";
import { BenchmarkContext } from "./bench/harness/context.ts";
import { formatSummary } from "./bench/harness/report.ts";
import { rewriteExecutable, SUBJECT_PATH } from "./bench/harness/subject.ts";
import { BINARY_PATH } from "./build/compile.ts";

const DEFAULT_GROUPS = {
  startup: benchmarkStartup,
  throughput: benchmarkThroughput,
  large: benchmarkLarge,
  arguments: benchmarkArguments,
  search: benchmarkSearch,
  gateway: benchmarkGateway,
  permissions: benchmarkPermissions,
  audit: benchmarkAudit,
  serve: benchmarkServe,
  channels: benchmarkChannels,
  scans: benchmarkLogScans,
  triggers: benchmarkTriggers,
  "time-rules": benchmarkTimeRules,
  webhooks: benchmarkWebhooks,
  actions: benchmarkActions,
  queue: benchmarkQueue,
  config: benchmarkConfig,
};
/** `rivals` needs other tools on PATH, so it runs only when it is named. */
const ALL_GROUPS = new Map(Object.entries({ ...DEFAULT_GROUPS, rivals: benchmarkRivals }));

const USAGE = `Usage: npm run bench -- [GROUP...] [--binary PATH]...

Runs each GROUP against each --binary. The defaults are every group except rivals, and dist/chatcli.
Groups: ${[...ALL_GROUPS.keys()].join(", ")}`;

function exitWithUsage(message: string): never {
  console.error(`${message}\n\n${USAGE}`);
  process.exit(2);
}

function parseOptions(): { groupNames: string[]; binaryPaths: string[] } {
  const { positionals, values } = parseArgs({
    allowPositionals: true,
    options: { binary: { type: "string", multiple: true, default: [BINARY_PATH] } },
  });
  for (const name of positionals) if (!ALL_GROUPS.has(name)) throw new Error(`unknown group "${name}"`);
  for (const path of values.binary) if (!existsSync(path)) throw new Error(`--binary ${path} does not exist`);
  return { groupNames: positionals.length > 0 ? positionals : Object.keys(DEFAULT_GROUPS), binaryPaths: values.binary };
}

async function runGroup(name: string, binaryPath: string): Promise<void> {
  rewriteExecutable(binaryPath, SUBJECT_PATH);
  const context = new BenchmarkContext();
  const cleanUp = (): void => {
    context.close();
    rmSync(SUBJECT_PATH);
  };
  // SIGINT does not reach the daemons, which run in their own sessions.
  process.once("exit", cleanUp);
  try {
    await ALL_GROUPS.get(name)?.(context);
  } catch (error) {
    console.error(`  measurement failed: ${getErrorMessage(error)}`);
    process.exitCode = 1;
  }
  process.off("exit", cleanUp);
  cleanUp();
}

const { groupNames, binaryPaths } = await Promise.try(parseOptions).catch((error) =>
  exitWithUsage(getErrorMessage(error)),
);
if (process.platform !== "linux") exitWithUsage("The benchmark reads /proc, so it requires Linux.");
process.on("SIGINT", () => process.exit(130));

console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Bun ${Bun.version}. Figures are medians.`);
for (const name of groupNames) {
  for (const binaryPath of binaryPaths) {
    console.log(binaryPath === BINARY_PATH ? `\n${name}` : `\n${name} (${binaryPath})`);
    await runGroup(name, binaryPath);
  }
}
console.log(`\n${formatSummary()}`);
