import { MAX_LOG_FILE_BYTES } from "../../../lib/util/io/files.ts";
import { type BenchmarkContext, createStubEntry } from "../harness/context.ts";
import type { BenchmarkHome } from "../harness/home.ts";
import { reportRatio, requireAtMost } from "../harness/report.ts";
import { SUBJECT_PATH } from "../harness/subject.ts";
import { measureInterleaved, type Sampler } from "../harness/timing.ts";
import { createGatewaySampler } from "./permissions.ts";

const BATCH_CALL_COUNT = 2000;
const LOG_PATH = ".chatcli/mcp/audit.jsonl";

/** Creates a home with the `[audit]` table `auditSettings`. */
function createHome(context: BenchmarkContext, auditSettings: string, autoApprove: string[] = []): BenchmarkHome {
  const home = context.createHome({ s: { ...createStubEntry(), autoApprove } });
  home.write(".chatcli/config.toml", `[audit]\n${auditSettings}\n`);
  return home;
}

/** A model's call is always audited, so the cost of its two records is measured on a script's serial calls. */
async function benchmarkRecording(context: BenchmarkContext): Promise<void> {
  const createBatchSampler = (home: BenchmarkHome): Sampler => {
    const input = home.write("calls.jsonl", '{"message":"hi"}\n'.repeat(BATCH_CALL_COUNT));
    const sampleBatch = home.createSampler([
      "sh",
      "-c",
      `"$0" call s echo --batch < "$1" > /dev/null`,
      SUBJECT_PATH,
      input,
    ]);
    return async () => (await sampleBatch()) / BATCH_CALL_COUNT;
  };
  const callMs = await measureInterleaved(11, {
    unaudited: createBatchSampler(createHome(context, "")),
    audited: createBatchSampler(createHome(context, "scripts = true")),
    gateway: await createGatewaySampler(createHome(context, "", ["echo"]), "hi"),
    withArguments: await createGatewaySampler(createHome(context, "arguments = true", ["echo"]), "hi"),
  });
  const unauditedGatewayMs = callMs.gateway - (callMs.audited - callMs.unaudited);
  reportRatio("gateway call / the same less its audit records", callMs.gateway, unauditedGatewayMs, requireAtMost(1.1));
  reportRatio("gateway call: arguments = true / the default", callMs.withArguments, callMs.gateway, requireAtMost(1.1));
}

/** The text of a log file that is about to rotate. */
function createFullLog(): string {
  const lines: string[] = [];
  const session = crypto.randomUUID();
  for (let size = 0; size < MAX_LOG_FILE_BYTES; size += lines.at(-1)?.length ?? 0) {
    const start = {
      timestamp: new Date().toISOString(),
      tool: `mcp__files__tool_${lines.length % 20}`,
      caller: "gateway",
      client: "claude-code",
      session,
      rule: "autoApprove",
      decision: "allowed",
      callId: crypto.randomUUID(),
    };
    lines.push(`${JSON.stringify(start)}\n${JSON.stringify({ ...start, outcome: "ok", durationMs: 12 })}\n`);
  }
  return lines.join("");
}

async function benchmarkReading(context: BenchmarkContext): Promise<void> {
  if (!Bun.which("jq")) return console.log("  reading is not measured without jq");
  const home = context.createHome();
  const paths = [`${LOG_PATH}.1`, LOG_PATH].map((path) => home.write(path, createFullLog()));
  const readMs = await measureInterleaved(5, {
    jq: home.createSampler(["jq", "empty", ...paths]),
    table: home.createSampler("audit", "mcp__files__tool_19"),
    json: home.createSampler("audit --json", "mcp__files__tool_19"),
  });
  reportRatio("audit on a full log / jq empty", readMs.table, readMs.jq, requireAtMost(2));
  reportRatio("audit --json on a full log / jq empty", readMs.json, readMs.jq, requireAtMost(2));
}

export async function benchmarkAudit(context: BenchmarkContext): Promise<void> {
  await benchmarkRecording(context);
  await benchmarkReading(context);
}
