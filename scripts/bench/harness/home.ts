import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import type { StatusReport } from "../../../lib/protocol/status.ts";
import { listDaemonNames } from "../../../lib/registry/daemon-locks.ts";
import { readLiveRecord } from "../../../lib/registry/process-records.ts";
import { SUBJECT_PATH } from "./subject.ts";
import type { Sampler } from "./timing.ts";

/** A string of chatcli arguments, which is split at spaces, or the argv of any program. */
type CommandLine = string | string[];
export type RunningProcess = Bun.Subprocess<"pipe", "pipe", "ignore">;

function toArgv(line: CommandLine): string[] {
  return typeof line === "string" ? [SUBJECT_PATH, ...line.split(" ")] : line;
}

export function readLines({ stdout }: RunningProcess): AsyncIterator<string> {
  return createInterface({ input: Readable.from(stdout) })[Symbol.asyncIterator]();
}

/** Initializes an MCP session without an SDK. The returned function calls a tool, and resolves to the response line. */
export async function openRawSession(server: RunningProcess): Promise<(name: string, args: object) => Promise<string>> {
  const lines = readLines(server);
  const sendRequest = async (method: string, params: object): Promise<string> => {
    server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: method, method, params })}\n`);
    server.stdin.flush();
    return (await lines.next()).value ?? "";
  };
  await sendRequest("initialize", {
    protocolVersion: "2025-11-25",
    capabilities: {},
    clientInfo: { name: "bench", version: "1" },
  });
  return (name, args) => sendRequest("tools/call", { name, arguments: args });
}

/** A temporary home directory that contains the working directory, and the processes started in it. */
export class BenchmarkHome {
  readonly directory: string;
  readonly spawnOptions: { cwd: string; env: Record<string, string> };
  readonly #children: RunningProcess[] = [];

  constructor(directory: string) {
    this.directory = directory;
    this.spawnOptions = {
      cwd: join(directory, "work"),
      env: { PATH: process.env.PATH ?? "", HOME: directory, TMPDIR: directory },
    };
  }

  /** Writes `path`, relative to the home directory. `content` is a string or a JSON value. */
  write(path: string, content: unknown): string {
    const file = join(this.directory, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content, null, 2));
    return file;
  }

  writeServers(mcpServers: Record<string, object>): void {
    this.write(".chatcli/mcp_servers.json", { mcpServers });
  }

  /** Returns stdout. Throws if the command fails. */
  run(line: CommandLine): string {
    const { success, stdout, stderr } = Bun.spawnSync(toArgv(line), this.spawnOptions);
    if (!success) throw new Error(`${line} failed\n${stderr}${stdout}`);
    return stdout.toString();
  }

  /**
   * Times a whole process, and reads its peak memory. With no shell and no pipes, the harness adds about 0.05 ms.
   * `stdin` and `stdout` are files.
   */
  measure(
    line: CommandLine,
    { stdin, stdout, env }: { stdin?: string; stdout?: string; env?: object } = {},
  ): { ms: number; peak: number } {
    const argv = toArgv(line);
    const options = {
      cwd: this.spawnOptions.cwd,
      env: { ...this.spawnOptions.env, ...env },
      stdin: stdin ? Bun.file(stdin) : "ignore",
      stdout: stdout ? Bun.file(stdout) : "ignore",
      stderr: "ignore",
    } as const;
    const start = performance.now();
    const { success, exitCode, resourceUsage } = Bun.spawnSync(argv, options);
    const ms = performance.now() - start;
    if (!success) throw new Error(`${line} exited with code ${exitCode}`);
    return { ms, peak: resourceUsage.maxRSS };
  }

  /** Runs a command once as a warm-up, checks that it prints `expected`, and returns a sampler of its duration in ms. */
  createSampler(line: CommandLine, expected = ""): Sampler {
    const stdout = this.run(line);
    if (!stdout.includes(expected)) throw new Error(`${line} did not print "${expected}". Its output:\n${stdout}`);
    return () => this.measure(line).ms;
  }

  /** Calls the echo tool `count` times in one batch, and returns calls per second. */
  measureBatchRate(server: string, count: number): number {
    const input = this.write("calls.jsonl", '{"message":"hi"}\n'.repeat(count));
    const output = this.write("results.jsonl", "");
    const { ms } = this.measure(`call ${server} echo --batch --jobs 16`, { stdin: input, stdout: output });
    const resultCount = readFileSync(output, "utf8").split('"text":"hi"').length - 1;
    if (resultCount !== count) throw new Error(`a batch of ${count} calls returned ${resultCount} results`);
    return (count / ms) * 1000;
  }

  start(line: CommandLine): RunningProcess {
    const child = Bun.spawn(toArgv(line), { ...this.spawnOptions, stdio: ["pipe", "pipe", "ignore"] });
    this.#children.push(child);
    return child;
  }

  getStatus(): StatusReport & { lastSeq: number } {
    return JSON.parse(this.run("status --json"));
  }

  /** Starts `serve`, and returns its pid. */
  startServe(): number {
    return JSON.parse(this.run("serve --detach --json")).pid;
  }

  /** The pid of the on-demand daemon. */
  getDaemonPid(): number {
    const home = join(this.directory, ".chatcli");
    const host = readLiveRecord(home, listDaemonNames(home).find((name) => name !== "serve") ?? "")?.host;
    if (!host) throw new Error("no on-demand daemon is running");
    return host.pid;
  }

  stop(): void {
    for (const child of this.#children.splice(0)) child.kill("SIGKILL");
    this.run("stop --all");
  }
}
