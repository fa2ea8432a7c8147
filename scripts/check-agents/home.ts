import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { readFileIfExists } from "../../lib/util/io/files.ts";
import { BINARY_PATH } from "../build/compile.ts";

/** A temporary home directory, and the whole environment of the programs that run in it. */
export class AgentHome {
  readonly directory = mkdtempSync(join(tmpdir(), "chatcli-agent-"));
  readonly cwd = join(this.directory, "work");
  readonly env: Record<string, string>;

  constructor(env: Record<string, string>) {
    this.env = { ...env, HOME: this.directory, TMPDIR: this.directory };
    mkdirSync(this.cwd);
  }

  [Symbol.dispose](): void {
    this.runCli("stop", "--all");
    rmSync(this.directory, { recursive: true, force: true });
  }

  readFile(path: string): string | undefined {
    return readFileIfExists(join(this.directory, path));
  }

  /** `content` is a string or a JSON value. */
  writeFile(path: string, content: unknown): void {
    const file = join(this.directory, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content, null, 2));
  }

  writeServers(mcpServers: Record<string, object>): void {
    this.writeFile(".chatcli/mcp_servers.json", { mcpServers });
  }

  /** Returns stdout. Throws if the command fails. */
  runCommand(...argv: string[]): string {
    const { success, stdout, stderr } = Bun.spawnSync(argv, { cwd: this.cwd, env: this.env });
    if (!success) throw new Error(`${argv.join(" ")} failed\n${stderr}${stdout}`);
    return stdout.toString();
  }

  runCli(...args: string[]): string {
    return this.runCommand(BINARY_PATH, ...args);
  }
}
