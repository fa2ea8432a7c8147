import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PROJECT_ROOT } from "../../build/compile.ts";
import { BenchmarkHome } from "./home.ts";
import { rewriteExecutable } from "./subject.ts";

export interface ServerCommand {
  command: string;
  args: string[];
}

export const EVERYTHING_ENTRY: ServerCommand = {
  command: "node",
  args: [join(PROJECT_ROOT, "node_modules/@modelcontextprotocol/server-everything/dist/index.js")],
};

/** Creates a config entry for the tests' stub server, which uses no SDK and adds little overhead. */
export function createStubEntry(options: { tools?: number; silent?: boolean } = {}): ServerCommand {
  return {
    command: process.execPath,
    args: [join(PROJECT_ROOT, "test/fixtures/stub-stdio.ts"), JSON.stringify(options)],
  };
}

export function createNumberedEntries<T>(count: number, server: T): Record<string, T> {
  return Object.fromEntries(Array.from({ length: count }, (_, n) => [`s${n}`, server]));
}

/** The files and processes of one group. */
export class BenchmarkContext {
  readonly #directory = mkdtempSync(join(tmpdir(), "chatcli-bench-"));
  readonly #homes: BenchmarkHome[] = [];

  createHome(mcpServers: Record<string, object> = {}): BenchmarkHome {
    const directory = join(this.#directory, String(this.#homes.length));
    mkdirSync(join(directory, "work"), { recursive: true });
    const home = new BenchmarkHome(directory);
    this.#homes.push(home);
    home.writeServers(mcpServers);
    return home;
  }

  /** Compiles one of the programs in baselines/, with Bun's defaults. */
  async compileBaseline(name: "empty" | "bare-client"): Promise<string> {
    const executablePath = join(this.#directory, name);
    const outfile = `${executablePath}.build`;
    await Bun.build({ entrypoints: [join(import.meta.dirname, "../baselines", `${name}.ts`)], compile: { outfile } });
    rewriteExecutable(outfile, executablePath);
    return executablePath;
  }

  close(): void {
    for (const home of this.#homes.splice(0)) home.stop();
    rmSync(this.#directory, { recursive: true, force: true });
  }
}
