import { execFileSync, spawn } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { getProcessId } from "../../lib/util/process/process-table.ts";
import { isProcessAlive as isIdentifiedProcessAlive } from "../../lib/util/process/process-tree.ts";
import { registerCleanup } from "./cleanup.ts";
import { waitUntil } from "./wait-until.ts";

export const PROJECT_ROOT = join(import.meta.dirname, "../..");
export const BINARY_COMMAND = [join(PROJECT_ROOT, "dist/chatcli")];
// npm installs one @deno package, for this platform. node_modules/.bin/deno would put a Node process in front of it.
export const DENO_COMMAND = [
  fs.globSync(join(PROJECT_ROOT, "node_modules/@deno/*/deno"))[0],
  "run",
  "--quiet",
  "-A",
  join(PROJECT_ROOT, "cmd/chatcli.ts"),
];

/** With CHATCLI_TEST_RUNTIME=deno, the tests run the source under Deno instead of the compiled binary. */
export const IS_DENO_RUNTIME = process.env.CHATCLI_TEST_RUNTIME === "deno";
const DEFAULT_PROGRAM = IS_DENO_RUNTIME ? DENO_COMMAND : BINARY_COMMAND;
const PROCESS_EXIT_TIMEOUT_MS = 15_000;

/** Compiler caches that all tests share. By default they are under HOME, which is empty in every test. */
export const RUNTIME_CACHE_ENV = {
  BUN_RUNTIME_TRANSPILER_CACHE_PATH: join(PROJECT_ROOT, "dist/cache/bun"),
  NODE_COMPILE_CACHE: join(PROJECT_ROOT, "dist/cache/node"),
  DENO_DIR: join(PROJECT_ROOT, "dist/cache/deno"),
};

export const isProcessAlive = (pid) => isIdentifiedProcessAlive(getProcessId(pid));
export const parseJsonLines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));

const splitArguments = (args) => (typeof args === "string" ? args.split(" ") : args);

/** A temporary home and working directory. The test fails if one of its processes survives `stop --all`. */
export class TestEnvironment {
  dir = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "chatcli-test-")));
  home = join(this.dir, ".chatcli");
  cwd = join(this.dir, "work");
  env = {
    PATH: process.env.PATH,
    HOME: this.dir,
    TMPDIR: this.dir,
    TEST_ROOT: this.dir,
    DENO_NO_UPDATE_CHECK: "1",
    ...RUNTIME_CACHE_ENV,
  };
  #children = [];

  constructor(servers, program = DEFAULT_PROGRAM) {
    this.program = program;
    fs.mkdirSync(this.cwd);
    if (servers) this.writeServers(servers);
    registerCleanup(() => this.#dispose());
  }

  /** Writes `path`, relative to `cwd`, and returns its absolute path. `content` is a string, bytes or a JSON value. */
  write(path, content) {
    const file = resolve(this.cwd, path);
    fs.mkdirSync(dirname(file), { recursive: true });
    fs.writeFileSync(
      file,
      typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content, null, 2),
    );
    return file;
  }

  /** Returns the text of `path`, relative to `cwd`, or "" if it does not exist. */
  read(path) {
    const file = resolve(this.cwd, path);
    return fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "";
  }

  writeServers(mcpServers) {
    return this.write(join(this.home, "mcp_servers.json"), { mcpServers });
  }

  writeSettings(toml) {
    return this.write(join(this.home, "config.toml"), toml);
  }

  writeRules(rules) {
    return this.write(join(this.home, "mcp/triggers.json"), { rules });
  }

  /** Spawns chatcli. `stdout` and `stderr` accumulate its output, and `done` resolves when it has exited. */
  start(args, { env, cwd, stdin, program = this.program } = {}) {
    const child = spawn(program[0], [...program.slice(1), ...splitArguments(args)], {
      env: { ...this.env, ...env },
      cwd: cwd ?? this.cwd,
    });
    this.#children.push(child);
    const running = { child, stdout: "", stderr: "" };
    child.stdout.setEncoding("utf8").on("data", (text) => (running.stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (running.stderr += text));
    child.stdin.on("error", () => {});
    if (stdin !== undefined) child.stdin.end(stdin);
    running.done = new Promise((resolveResult) =>
      // With a controlling terminal, an interrupted command is terminated by SIGINT, which a shell reports as 130.
      child.on("close", (exitCode, signal) =>
        resolveResult({
          exitCode: signal === "SIGINT" ? 130 : exitCode,
          stdout: running.stdout,
          stderr: running.stderr,
        }),
      ),
    );
    return running;
  }

  /** Runs chatcli until it exits. `args` is an array, or a string that is split at spaces. */
  run(args, options) {
    return this.start(args, { stdin: "", ...options }).done;
  }

  /** Returns stdout without its trailing newline. Throws if the exit code is not 0. */
  async runSuccessfully(args, options) {
    const { exitCode, stdout, stderr } = await this.run(args, options);
    if (exitCode !== 0) throw new Error(`chatcli ${args} exited with code ${exitCode}\n${stderr}${stdout}`);
    return stdout.replace(/\n$/, "");
  }

  async runJson(args, options) {
    return JSON.parse(await this.runSuccessfully([...splitArguments(args), "--json"], options));
  }

  /** Runs a shell script in which `chatcli` is the program under test. */
  runShell(script, options) {
    return this.run(["-c", `chatcli() { ${this.program.join(" ")} "$@"; }\n${script}`], {
      ...options,
      program: ["bash"],
    });
  }

  /** Spawns chatcli on a pseudo-terminal. `answerPrompt(prompt, line)` waits for the next `prompt`, and types `line`. */
  startTerminal(args, { env, cwd, program = this.program } = {}) {
    const session = { screen: "" };
    const decoder = new TextDecoder();
    const closed = Promise.withResolvers();
    const child = Bun.spawn([...program, ...splitArguments(args)], {
      env: { ...this.env, TERM: "xterm", ...env },
      cwd: cwd ?? this.cwd,
      terminal: {
        cols: 80,
        rows: 40,
        data: (_, bytes) => (session.screen += decoder.decode(bytes, { stream: true })),
        exit: closed.resolve,
      },
    });
    this.#children.push(child);
    let screenOffset = 0;
    session.typeText = (text) => child.terminal.write(text);
    session.answerPrompt = async (prompt, line) => {
      await waitUntil(() => session.screen.includes(prompt, screenOffset)).catch(() => {
        throw new Error(`no prompt "${prompt}" in:\n${session.screen}`);
      });
      screenOffset = session.screen.length;
      session.typeText(`${line}\r`);
    };
    session.done = child.exited.then(async (exitCode) => {
      await closed.promise;
      return { exitCode, screen: session.screen.replaceAll("\r\n", "\n") };
    });
    return session;
  }

  /** Starts `serve` in the background, and returns its status once every server has connected or failed. */
  startServe(flags = [], options) {
    return this.runJson(["serve", "--detach", ...flags], options);
  }

  async getServerStatus(name) {
    return (await this.runJson("status")).servers.find((server) => server.name === name);
  }

  /** Lists the running processes that inherited this environment's TEST_ROOT. */
  listProcesses() {
    if (process.platform !== "linux") {
      const table = execFileSync("ps", ["axeww", "-o", "pid=,command="], { encoding: "utf8", maxBuffer: 2 ** 26 });
      const rows = table.split("\n").filter((line) => `${line} `.includes(` TEST_ROOT=${this.dir} `));
      return rows.map((line) => ({ pid: Number.parseInt(line, 10), command: line }));
    }
    return fs.readdirSync("/proc").flatMap((pid) => {
      try {
        if (!/^\d+$/.test(pid) || !fs.readFileSync(`/proc/${pid}/environ`, "utf8").includes(`TEST_ROOT=${this.dir}\0`))
          return [];
        return [{ pid: Number(pid), command: fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ") }];
      } catch {
        return [];
      }
    });
  }

  listDaemons() {
    return this.listProcesses().filter(({ command }) => command.includes("__daemon"));
  }

  /** Runs `stop --all`, and returns the processes that are still running after PROCESS_EXIT_TIMEOUT_MS. */
  async #stopProcesses() {
    for (const child of this.#children) child.kill("SIGTERM");
    if (this.listProcesses().length === 0) return [];
    await this.run("stop --all", { program: BINARY_COMMAND, cwd: this.dir });
    await waitUntil(() => this.listProcesses().length === 0, PROCESS_EXIT_TIMEOUT_MS).catch(() => {});
    return this.listProcesses();
  }

  async #dispose() {
    const leakedProcesses = await this.#stopProcesses();
    for (const { pid } of leakedProcesses) process.kill(pid, "SIGKILL");
    fs.rmSync(this.dir, { recursive: true, force: true });
    if (leakedProcesses.length > 0)
      throw new Error(`the test leaked processes: ${leakedProcesses.map(({ command }) => command).join("; ")}`);
  }
}
