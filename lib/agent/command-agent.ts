import { mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createScopeDirectory } from "../util/process/scope.ts";
import { getSelfCommand } from "../util/self-command.ts";
import { type ProgramOptions, runProgram } from "./program.ts";

export interface CommandAgentOptions extends Omit<ProgramOptions, "description" | "env"> {
  /** The scope token, which restricts the agent to its rule's tools. */
  token: string;
}

/** Runs another program as the agent. The prompt is written only to its stdin, so no shell interprets a message. */
export async function runCommandAgent(options: CommandAgentOptions): Promise<void> {
  const { settings, owner, token } = options;
  using tempDirectory = mkdtempDisposableSync(join(tmpdir(), "chatcli-run-"));
  using cleanup = new DisposableStack();
  const scope = cleanup.adopt(createScopeDirectory(owner.home, token), ({ remove }) => remove());
  const [gatewayCommand, ...gatewayArgs] = getSelfCommand("gateway");
  const configPath = join(tempDirectory.path, "mcp.json");
  const workDirectory = join(tempDirectory.path, "work");
  const env = { CHATCLI_HOME: owner.home, CHATCLI_SCOPE: token };
  const chatcli = { command: gatewayCommand, args: gatewayArgs, env };
  writeFileSync(configPath, JSON.stringify({ mcpServers: { chatcli } }), { mode: 0o600 });
  mkdirSync(workDirectory);

  const command = settings.command.map((word) => word.replaceAll("{{mcp_config}}", () => configPath));
  await runProgram({
    ...options,
    description: "the agent's command",
    settings: { ...settings, command, cwd: settings.cwd || workDirectory },
    env: { ...env, PATH: `${owner.env.PATH ?? "/usr/bin:/bin"}:${scope.path}` },
    onStart: scope.setAgent,
  });
}
