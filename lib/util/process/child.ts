import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { raceWithAbort, waitWithTimeout } from "../async/abort.ts";
import type { Env } from "./caller.ts";
import { setCloseOnExec } from "./descriptors.ts";
import { getProcessId } from "./process-table.ts";
import { type ChildRegistry, formatParentId, PARENT_VARIABLE, ProcessTree } from "./process-tree.ts";

export interface ChildOptions {
  cwd: string;
  env: Env;
  umask?: number;
  children: ChildRegistry;
}

export interface Child {
  process: ChildProcessWithoutNullStreams;
  pid: number;
  /** Resolves when the process itself has exited. Its descendants may still be running. */
  exited: Promise<unknown>;
  /** Terminates the process and its descendants. `requestExit` runs first, to allow a graceful exit. */
  terminate(requestExit?: () => Promise<unknown>): Promise<void>;
}

export interface ChildIoOptions<Output> {
  /** Written to stdin, which is then closed. */
  input?: string;
  signal?: AbortSignal;
  /** Consumes stdout, and separately stderr. If it rejects, the child is terminated and the error is rethrown. */
  readOutput(chunks: AsyncIterable<Buffer>): Promise<Output>;
}

export interface ChildResult<Output> {
  exitCode: number | null;
  signalCode: NodeJS.Signals | null;
  stdout: Output;
  stderr: Output;
}

/** The time limit for reading output after termination. A descendant that escaped it may hold the pipes open. */
const OUTPUT_DRAIN_TIMEOUT_MS = 500;

function runWithUmask<T>(umask: number | undefined, operation: () => T): T {
  if (umask === undefined) return operation();
  const previousUmask = process.umask(umask);
  try {
    return operation();
  } finally {
    process.umask(previousUmask);
  }
}

/** Spawns `program` in a new process group, and registers it. Rejects with the system's error if the spawn fails. */
export async function startChild(program: string, args: string[], options: ChildOptions): Promise<Child> {
  const { cwd, umask, children } = options;
  const env = { ...options.env, [PARENT_VARIABLE]: formatParentId(children.owner) };
  setCloseOnExec();
  const child = runWithUmask(umask, () => spawn(program, args, { cwd, env, detached: true }));
  if (child.pid === undefined) throw (await once(child, "error"))[0];
  const processId = getProcessId(child.pid);
  children.add(processId);
  child.stdin.on("error", () => {});
  return {
    process: child,
    pid: child.pid,
    exited: new Promise((resolve) => child.once("exit", resolve)),
    async terminate(requestExit?: () => Promise<unknown>): Promise<void> {
      const tree = new ProcessTree(processId);
      if (requestExit) {
        await tree.scanMembers();
        await requestExit();
      }
      await tree.terminate();
      children.remove(processId);
    },
  };
}

async function* readUntilClosed(stream: Readable): AsyncGenerator<Buffer> {
  try {
    yield* stream;
  } catch {
    // A destroyed pipe ends the output, as a closed one does.
  }
}

/** Reads a child's output until it exits or `signal` aborts, and then terminates it and its descendants. */
export async function collectChildOutput<Output>(
  child: Child,
  { input, signal, readOutput }: ChildIoOptions<Output>,
): Promise<ChildResult<Output>> {
  const { stdin, stdout, stderr } = child.process;
  const outputs = Promise.all([readOutput(readUntilClosed(stdout)), readOutput(readUntilClosed(stderr))]);
  const exitedOrFailed = Promise.race([child.exited, outputs.then(() => child.exited)]);
  stdin.end(input);
  try {
    await (signal ? raceWithAbort(exitedOrFailed, signal) : exitedOrFailed);
  } finally {
    await child.terminate();
    await waitWithTimeout(OUTPUT_DRAIN_TIMEOUT_MS, outputs);
    stdout.destroy();
    stderr.destroy();
  }
  const [stdoutOutput, stderrOutput] = await outputs;
  const { exitCode, signalCode } = child.process;
  return { exitCode, signalCode, stdout: stdoutOutput, stderr: stderrOutput };
}
