import { readFileSync } from "node:fs";
import { listDaemonNames } from "../../../lib/registry/daemon-locks.ts";
import { readLiveRecord } from "../../../lib/registry/process-records.ts";
import { type BenchmarkContext, createStubEntry, EVERYTHING_ENTRY } from "../harness/context.ts";
import { openRawSession, readLines } from "../harness/home.ts";
import { reportRatio, reportValue, requireAtMost } from "../harness/report.ts";
import { getIdleResidentMb } from "../harness/resource-usage.ts";
import { SUBJECT_PATH } from "../harness/subject.ts";
import { measureElapsedMs, measureInterleaved, type Sampler } from "../harness/timing.ts";

const CALL_COMMAND = "call everything echo message=hi";
/** The time that the last evicted instance has to exit. */
const EVICTION_GRACE_MS = 500;

/** The variables that each kind of caller adds to the environment. `n` changes with every call. */
const ENV_BY_CALLER: Record<string, (n: number) => Record<string, string>> = {
  make: (n) => ({ MAKEFLAGS: ` -j${n}`, MAKELEVEL: "1", MFLAGS: `-j${n}` }),
  "GNU parallel": (n) => ({ PARALLEL_SEQ: `${n}`, PARALLEL_JOBSLOT: "1", PARALLEL_PID: `${n}`, SSHPASS: "" }),
  "another pane": (n) => ({ TMUX_PANE: `%${n}`, SHLVL: "2", TERM: "tmux-256color" }),
  "a CI step": (n) => ({ GITHUB_ACTION: `__run_${n}`, GITHUB_OUTPUT: `/output_${n}`, GITHUB_ENV: `/env_${n}` }),
};

async function measureVaryingEnvironments(context: BenchmarkContext): Promise<void> {
  const home = context.createHome({ everything: EVERYTHING_ENTRY, trivial: createStubEntry() });
  const gateway = home.start("gateway --only trivial --direct --yolo --listen 127.0.0.1:0 --json");
  const { url, tokenSource } = JSON.parse((await readLines(gateway).next()).value);
  const remoteCommand = `call ${url} mcp__trivial__echo message=hi --header Authorization:\${TOKEN}`;
  const TOKEN = `Bearer ${readFileSync(tokenSource, "utf8").trim()}`;
  let n = 0;
  const createVaryingSampler = (line: string, env: (n: number) => Record<string, string>): Sampler => {
    home.measure(line, { env: env(0) });
    return () => home.measure(line, { env: env(++n) }).ms;
  };
  const { empty, ...times } = await measureInterleaved<string>(150, {
    empty: home.createSampler([await context.compileBaseline("empty")]),
    ...Object.fromEntries(
      Object.entries(ENV_BY_CALLER).map(([caller, env]) => [`from ${caller}`, createVaryingSampler(CALL_COMMAND, env)]),
    ),
    "in a session, new variable": createVaryingSampler(`${CALL_COMMAND} --session bench`, (n) => ({ N: `${n}` })),
    "remote, new variable": createVaryingSampler(remoteCommand, (n) => ({ N: `${n}`, TOKEN })),
  });
  for (const [caller, ms] of Object.entries(times))
    reportRatio(`warm call ${caller} / empty`, ms, empty ?? 0, requireAtMost(1.8));
  home.stop();

  for (let n = 0; n < 100; n++) home.measure("call trivial echo message=hi", { env: { N: `${n}` } });
  const chatcliHome = `${home.directory}/.chatcli`;
  const daemons = listDaemonNames(chatcliHome);
  await Bun.sleep(EVICTION_GRACE_MS);
  const idleServerCount = readLiveRecord(chatcliHome, daemons[0] ?? "")?.children.length ?? Number.NaN;
  reportValue("daemons after 100 calls in 100 environments", daemons.length, requireAtMost(1, ""));
  reportValue("idle servers after them", idleServerCount, requireAtMost(4, ""));
  home.stop();
}

export async function benchmarkStartup(context: BenchmarkContext): Promise<void> {
  reportValue("size of the binary", Bun.file(SUBJECT_PATH).size / 2 ** 20, requireAtMost(60, " MiB"));

  const home = context.createHome({ everything: EVERYTHING_ENTRY });
  const call = await openRawSession(home.start([EVERYTHING_ENTRY.command, ...EVERYTHING_ENTRY.args]));
  if (!(await call("echo", { message: "hi" })).includes("Echo: hi")) throw new Error("the server did not echo");
  const warm = await measureInterleaved(200, {
    empty: home.createSampler([await context.compileBaseline("empty")]),
    "--help": home.createSampler("--help", "USAGE"),
    "--version": home.createSampler("--version"),
    call: home.createSampler(CALL_COMMAND, "Echo: hi"),
    response: () => measureElapsedMs(() => call("echo", { message: "hi" })),
    tools: home.createSampler("tools everything", "echo"),
    status: home.createSampler("status", "connected"),
  });
  for (const flag of ["--help", "--version"] as const)
    reportRatio(`${flag} / empty program`, warm[flag], warm.empty, requireAtMost(1.2));
  for (const name of ["call", "tools", "status"] as const)
    reportRatio(`warm ${name} / empty program`, warm[name], warm.empty, requireAtMost(1.8));
  reportRatio("the server's own response / empty program", warm.response, warm.empty);
  reportValue("memory of the idle daemon", await getIdleResidentMb(home.getDaemonPid()), requireAtMost(70, " MB"));
  home.stop();

  await measureVaryingEnvironments(context);

  const first = await measureInterleaved(15, {
    bare: home.createSampler(
      [await context.compileBaseline("bare-client"), "1", EVERYTHING_ENTRY.command, ...EVERYTHING_ENTRY.args],
      "Echo: hi",
    ),
    chatcli: () => {
      const { ms } = home.measure(CALL_COMMAND);
      home.stop();
      return ms;
    },
  });
  reportRatio("first call / bare client", first.chatcli, first.bare, requireAtMost(1.25));
}
