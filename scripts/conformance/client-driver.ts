// Turns one conformance scenario into chatcli commands, as a user would type them. It has no protocol logic.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

interface ScenarioContext {
  client_id?: string;
  client_secret?: string;
  issuer?: string;
  toolCalls?: { name: string; arguments: Record<string, unknown> }[];
}
type ListOutput = { name: string; uri: string; inputSchema: unknown }[];

const [url = "", loginPageUrl] = process.argv.slice(2);
if (url === "--browse") {
  // The browser: it follows redirects, and the suite's login page asks nothing.
  await fetch(loginPageUrl ?? "");
  process.exit(0);
}

const LOGIN_NEEDED_EXIT_CODE = 7;
const MAX_LOGIN_COUNT = 3;
const scenario = process.env.MCP_CONFORMANCE_SCENARIO ?? "";
const context: ScenarioContext = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const home = mkdtempSync(join(tmpdir(), "chatcli-conformance-"));
const env = { HOME: home, CHATCLI_HOME: home, BROWSER: `'${process.execPath}' '${import.meta.filename}' --browse` };
let loginCount = 0;

function spawnCli(args: string[]): { exitCode: number | null; stdout: Buffer } {
  return Bun.spawnSync([join(import.meta.dirname, "../../dist/chatcli"), ...args], {
    env,
    cwd: home,
    stderr: "inherit",
  });
}

/** Runs a command and returns its JSON output. If it needs a login, logs in and repeats it. */
function runJsonCommand(...args: string[]): ListOutput {
  const { exitCode, stdout } = spawnCli([...args, "--json", "--direct"]);
  if (exitCode === 0) return JSON.parse(stdout.toString());
  if (
    exitCode === LOGIN_NEEDED_EXIT_CODE &&
    loginCount++ < MAX_LOGIN_COUNT &&
    spawnCli(["login", "server"]).exitCode === 0
  )
    return runJsonCommand(...args);
  throw new Error(`chatcli ${args.join(" ")} exited ${exitCode}`);
}

function callTool(tool: string, ...args: string[]): void {
  runJsonCommand("call", "server", tool, ...args);
}

function callEveryTool(...args: string[]): void {
  for (const { name } of runJsonCommand("tools", "server")) callTool(name, ...args);
}

const SCENARIO_STEPS: Record<string, () => void> = {
  tools_call: () => callTool("add_numbers", "a=2", "b=3"),
  "json-schema-ref-no-deref": () => runJsonCommand("tools", "server"),
  "elicitation-sep1034-client-defaults": () => callEveryTool("--answer", "accept=true"),
  "sep-2322-client-request-state": () => callEveryTool("--answer", "confirmed=true"),
  "http-invalid-tool-headers": () => callEveryTool("region=us-west1"),
  "http-standard-headers": () => {
    callEveryTool();
    for (const { uri } of runJsonCommand("resources", "list", "server"))
      runJsonCommand("resources", "read", "server", uri);
    for (const { name } of runJsonCommand("prompts", "list", "server"))
      runJsonCommand("prompts", "get", "server", name);
  },
  "http-custom-headers": () => {
    // The suite passes null for a boolean, which the check against the schema refuses, so that argument is left out.
    for (const { name, arguments: args } of context.toolCalls ?? [])
      callTool(
        name,
        "--args",
        JSON.stringify(args, (_, value) => value ?? undefined),
      );
  },
  "json-schema-2020-12-preservation": () => {
    const [schemaTool, echoTool] = runJsonCommand("tools", "server");
    callTool(echoTool?.name ?? "", `schema:=${JSON.stringify(schemaTool?.inputSchema)}`);
  },
};

const oauth = {
  clientId: context.client_id,
  clientSecret: context.client_secret,
  issuer: context.issuer,
  clientMetadataUrl: "https://conformance-test.local/client-metadata.json",
  grant: scenario.startsWith("auth/client-credentials") ? "client_credentials" : undefined,
};
writeFileSync(join(home, "mcp_servers.json"), JSON.stringify({ mcpServers: { server: { url, oauth } } }));
try {
  (SCENARIO_STEPS[scenario] ?? callEveryTool)();
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
} finally {
  rmSync(home, { recursive: true });
}
