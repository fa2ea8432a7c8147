import { stringify as formatToml } from "smol-toml";
import { getJarvisHome } from "../../lib/config/layers.ts";
import { listReferencedVariables } from "../../lib/config/resolve/entry-variables.ts";
import { CatalogServerSet, type CatalogServerSetOptions } from "../../lib/tools/catalog-servers.ts";
import { AppError } from "../../lib/util/errors.ts";
import type { JsonObject } from "../../lib/util/json/values.ts";
import type { Caller } from "../../lib/util/process/caller.ts";
import { getSelfCommand } from "../../lib/util/self-command.ts";
import { formatCount, quoteShellWord } from "../../lib/util/text/words.ts";
import type { CommandContext } from "../cli/command.ts";

interface GatewayLaunchSpec {
  command: string;
  args: string[];
  env: Record<string, string>;
  /** Variables to forward from the agent's own environment. Their values are never written to the entry. */
  forwardedVariables: Set<string>;
}

interface PromptHook {
  configFile: string;
  /** The event that the agent fires before it sends a prompt to its model. */
  event: "UserPromptSubmit" | "BeforeAgent";
  /** Whether the hook must print JSON with `additionalContext`, rather than plain text. */
  needsJsonOutput: boolean;
  /** A step that the user must take besides editing `configFile`. */
  activationNote?: string;
}

interface AgentSetup {
  promptHook?: PromptHook;
  configFile: string;
  formatEntry(spec: GatewayLaunchSpec): string;
}

/** The variables that chatcli itself reads. An entry forwards those that are set now. */
const OWN_VARIABLE = /^((https?|no|all)_proxy|SSL_CERT_FILE|NODE_EXTRA_CA_CERTS|(CHATCLI|JARVIS)_\w+_TIMEOUT_MS)$/i;
/** Longer than any server's startup timeout. */
const LIST_TIMEOUT_MS = 3_600_000;

function formatJson(value: unknown): string {
  return JSON.stringify(value, null, 2);
}

/** `prefix` starts a variable reference in the agent's syntax. Omit it for an agent that forwards its environment. */
function createServerEntry({ command, args, env, forwardedVariables }: GatewayLaunchSpec, prefix?: string): JsonObject {
  const references = prefix ? [...forwardedVariables].map((name) => [name, `${prefix}${name}}`]) : [];
  const variables = [...references, ...Object.entries(env)];
  return { command, args, env: variables.length > 0 ? Object.fromEntries(variables) : undefined };
}

/** Each entry makes the agent ask for approval of a call, since not every agent can show an elicitation. */
const AGENT_SETUPS: Record<string, AgentSetup> = {
  claude: {
    configFile: "~/.claude.json, or a project's .mcp.json",
    promptHook: { configFile: "~/.claude/settings.json", event: "UserPromptSubmit", needsJsonOutput: false },
    formatEntry: (spec) => formatJson({ mcpServers: { chatcli: createServerEntry(spec) } }),
  },
  codex: {
    configFile: "~/.codex/config.toml",
    promptHook: {
      configFile: "~/.codex/hooks.json",
      event: "UserPromptSubmit",
      needsJsonOutput: true,
      activationNote: "Codex runs a new hook only after you have reviewed it with /hooks.",
    },
    // By default, Codex does not ask about a tool that its server annotates as read-only.
    formatEntry: (spec) => {
      const settings = { env_vars: [...spec.forwardedVariables], default_tools_approval_mode: "prompt" };
      return formatToml({ mcp_servers: { chatcli: { ...createServerEntry(spec), ...settings } } });
    },
  },
  gemini: {
    configFile: "~/.gemini/settings.json",
    promptHook: { configFile: "~/.gemini/settings.json", event: "BeforeAgent", needsJsonOutput: true },
    formatEntry: (spec) => formatJson({ mcpServers: { chatcli: createServerEntry(spec, "${") } }),
  },
  opencode: {
    configFile: "~/.config/opencode/opencode.json",
    // By default, opencode asks about no MCP tool.
    formatEntry: (spec) => {
      const chatcli = {
        type: "local",
        command: [spec.command, ...spec.args],
        environment: createServerEntry(spec).env,
      };
      return formatJson({ mcp: { chatcli }, permission: { "chatcli_*": "ask" } });
    },
  },
  cursor: {
    configFile: "~/.cursor/mcp.json",
    formatEntry: (spec) => formatJson({ mcpServers: { chatcli: createServerEntry(spec, "${env:") } }),
  },
  vscode: {
    configFile: ".vscode/mcp.json",
    formatEntry: (spec) =>
      formatJson({ servers: { chatcli: { type: "stdio", ...createServerEntry(spec, "${env:") } } }),
  },
};

function getAgentSetup(name = ""): AgentSetup {
  const setup = AGENT_SETUPS[name];
  if (setup && Object.hasOwn(AGENT_SETUPS, name)) return setup;
  const message = name ? `unknown agent "${name}"` : "the agent is missing";
  throw new AppError("usage", message, `Name one of ${Object.keys(AGENT_SETUPS).join(", ")}.`);
}

/** Both directories hold permission rules, which would not apply under an agent that withholds these variables. */
function getHomeVariables(caller: Caller): Record<string, string> {
  const homes = { CHATCLI_HOME: caller.home, JARVIS_CODE_HOME: getJarvisHome(caller) };
  return Object.fromEntries(Object.entries(homes).filter(([variable]) => caller.env[variable]));
}

/** Prints an agent's entry, and caches every server's lists so that the agent's first session has all the tools. */
export async function printAgentEntry(
  agentName: string | undefined,
  gatewayFlags: string[],
  options: CatalogServerSetOptions,
  { ui, caller, signal }: CommandContext,
): Promise<void> {
  const { configFile, formatEntry } = getAgentSetup(agentName);
  const serverSet = new CatalogServerSet({ ...options, listCacheScope: undefined });
  await serverSet.syncWithConfig();
  const { entries } = options.getConfig();
  const forwardedVariables = new Set([
    ...[...serverSet.byName.keys()].flatMap((name) => entries.get(name) ?? []).flatMap(listReferencedVariables),
    ...Object.keys(caller.env).filter((variable) => OWN_VARIABLE.test(variable)),
  ]);
  const configFlags = caller.configFile ? ["--mcp-config", caller.configFile] : [];
  const [command, ...args] = getSelfCommand("gateway", "--yolo", ...gatewayFlags, ...configFlags);
  const entry = formatEntry({ command, args, env: getHomeVariables(caller), forwardedVariables });
  if (!ui.json) {
    ui.printNotice(`Add this to ${configFile}:\n`);
    await ui.print(entry.trimEnd());
    ui.printNotice("");
  }

  const listings = await serverSet.listTools(LIST_TIMEOUT_MS);
  for (const kind of ["prompts", "resources", "resourceTemplates"] as const)
    await serverSet.listItems(kind, LIST_TIMEOUT_MS);
  signal.throwIfAborted();
  const servers = listings.map(({ server, tools }) => ({
    name: server,
    tools: tools.filter(({ decision }) => decision.verdict !== "deny").length,
  }));
  if (ui.json) return ui.printJson({ agent: agentName, file: configFile, entry, servers });
  for (const { name, tools } of servers) ui.printNotice(`${name}: ${formatCount(tools, "tool")}`);
  if (serverSet.byName.size === 0) ui.printNotice("No server is configured yet. Add one: chatcli config add");
  ui.printNotice("The agent will ask before each call. Your deny and ask rules still hold.");
}

/** Prints the settings that make an agent add the unread messages of `consumer` to each prompt. */
export async function printPromptHook(
  agentName: string | undefined,
  consumer: string | undefined,
  { ui, caller }: CommandContext,
): Promise<void> {
  const { promptHook } = getAgentSetup(agentName);
  if (!promptHook) {
    const supportedNames = Object.keys(AGENT_SETUPS).filter((name) => AGENT_SETUPS[name]?.promptHook);
    const hint = `Name one of ${supportedNames.join(", ")}.`;
    throw new AppError("usage", `--hook does not support agent "${agentName}"`, hint);
  }
  const { configFile, event, needsJsonOutput, activationNote } = promptHook;
  const words = getSelfCommand(
    "channels",
    "context",
    "--consumer",
    consumer ?? String(agentName),
    "--ack",
    "--per-session",
  );
  if (needsJsonOutput) words.push("--hook-event", event);
  if (caller.env.CHATCLI_HOME) words.unshift("env", `CHATCLI_HOME=${caller.home}`);
  const hook = { type: "command", command: words.map(quoteShellWord).join(" ") };
  const entry = formatJson({ hooks: { [event]: [{ hooks: [hook] }] } });
  if (ui.json) return ui.printJson({ agent: agentName, file: configFile, entry });
  ui.printNotice(`Add this to ${configFile}:\n`);
  await ui.print(entry);
  if (activationNote) ui.printNotice(`\n${activationNote}`);
}
