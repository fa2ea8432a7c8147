import { listPublicCommands } from "./command-table.ts";

const COMMAND_GROUPS = {
  "MAIN COMMANDS": ["call", "tools", "config", "status", "serve"],
  SERVERS: ["resources", "prompts", "logs", "start", "stop", "restart", "reload"],
  "MESSAGES AND AGENTS": ["channels", "triggers", "gateway", "ask", "audit", "skill"],
};

/** The text of `chatcli --help`. */
export function renderOverview(): string {
  const summaries = new Map(listPublicCommands().map(([name, { summary }]) => [name, summary]));
  const groupedNames = Object.values(COMMAND_GROUPS).flat();
  const groups = Object.entries({
    ...COMMAND_GROUPS,
    SETUP: [...summaries.keys()].filter((name) => !groupedNames.includes(name)),
  }).map(
    ([heading, names]) =>
      `${heading}\n\n${names.map((name) => `  ${name.padEnd(12)}${summaries.get(name)}\n`).join("")}`,
  );
  return `chatcli makes MCP servers dependable from a shell.

USAGE chatcli <command> [OPTIONS]

${groups.join("\n")}
OPTIONS

  --json               Print data and errors as JSON
  --mcp-config=<file>  Load servers from this file only
  --help, --version

EXAMPLES

  chatcli call demo echo message=hi
  chatcli tools --search 'create an issue'
  chatcli call demo echo --help
  chatcli help call

YOUR SERVERS

  chatcli config import   Import them from Claude, Cursor, VS Code and more
  chatcli config add      Add one
`;
}
