import { defineCommand } from "./cli/command.ts";

const SKILL_MARKDOWN = `---
name: chatcli
description: Find and call the tools of the user's MCP servers from the shell. Use when a task needs a browser, a database, an issue tracker or another service that they have connected.
---

# Calling MCP tools with chatcli

Below, \`memory\` and \`browser\` stand for the user's own servers.

## Find a tool

Search by keywords, then read the tool's help. It lists every field and ends with an example.

\`\`\`sh
chatcli tools --search 'add entities to the knowledge graph'
chatcli call memory create_entities --help
\`\`\`

\`chatcli config list\` names the servers, and \`chatcli tools memory\` lists one server's tools.

## Call it

\`key=value\` takes its type from the tool's schema. \`key:=json\` is for arrays and objects, \`key@=path\` sends a file's text, and \`--args @file\` gives all arguments as JSON.

\`\`\`sh
chatcli call memory create_entities entities:='[{"name":"Ada","entityType":"person","observations":["likes tea"]}]'
chatcli call memory search_nodes query=tea
\`\`\`

The result's text goes to stdout, and \`--json\` prints the whole result. An image is saved, and its path is printed.

## Keep a session

A server that holds state, such as a browser, may restart when your directory or environment changes. Give every call the same \`--session\` to stay on one, and stop it when you are done.

\`\`\`sh
chatcli call browser browser_navigate url='data:text/html,<h1>Hello</h1>' --session task
cd .. && chatcli call browser browser_snapshot --session task
chatcli stop --session task
\`\`\`

## When a call fails

The error on stderr says what to do next. Add \`-v\` to see the server's own logs.

| Exit | Meaning | What to do |
| --- | --- | --- |
| 1 | The tool ran and reported an error | Read it |
| 2 | A wrong name or argument; nothing was sent | Correct it |
| 4 | The server was not reached; nothing was sent | Try again |
| 5, 8 | No response arrived, and the tool may have run | Check before you repeat it |
| 3, 6, 7 | Bad config, refused, or a login is needed | Tell the user; do not add \`--yes\` yourself |
`;

export default defineCommand({
  description: "Print a SKILL.md that teaches a coding agent to find and call tools.",
  args: {},
  examples: ["mkdir -p .claude/skills/chatcli", "chatcli skill > .claude/skills/chatcli/SKILL.md"],
  run: (_, { ui }) => ui.print(SKILL_MARKDOWN),
});
