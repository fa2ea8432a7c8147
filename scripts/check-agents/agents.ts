import type { AgentHome } from "./home.ts";

export interface Agent {
  /** Writes the agent's settings: the scripted model at `url`, and `entry` as `gateway setup` printed it. */
  writeSettings(home: AgentHome, url: string, entry: string): void;
  /** The command for one turn without a terminal, with the agent's own approval given. */
  headlessCommand: string[];
  /** The command for a session on a terminal. */
  interactiveCommand: string[];
  /** Matches the screen once the agent accepts a prompt. */
  readyPattern: RegExp;
  /** Matches the agent's approval prompt. Enter allows the call once. */
  approvalPattern: RegExp;
  /** For an agent with a prompt hook: its file, and the flags that run the hook without a review on the terminal. */
  hook?: { file: string; flags?: string[] };
}

const API_KEY = "made-up";

export const AGENT_PACKAGES: string[] = [
  "@anthropic-ai/claude-code@2.1.361",
  "@openai/codex@0.182.0",
  "@google/gemini-cli@0.72.0",
  "opencode-ai@1.19.6",
];

/** The directories of the executables, since no install script is run to link them. */
export const PROGRAM_DIRECTORIES: string[] = [
  `@anthropic-ai/claude-code-linux-${process.arch}`,
  `opencode-linux-${process.arch}/bin`,
  ".bin",
];

/** Made-up keys, and no telemetry or update checks. */
export function createAgentEnv(url: string): Record<string, string> {
  return {
    ANTHROPIC_API_KEY: API_KEY,
    ANTHROPIC_BASE_URL: url,
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    // Otherwise the scripted model would have to search for each tool first.
    ENABLE_TOOL_SEARCH: "false",
    OPENAI_API_KEY: API_KEY,
    GEMINI_API_KEY: API_KEY,
    GOOGLE_GEMINI_BASE_URL: url,
    OPENCODE_DISABLE_AUTOUPDATE: "1",
    OPENCODE_DISABLE_MODELS_FETCH: "1",
    OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
    npm_config_offline: "true",
    TERM: "xterm-256color",
    LANG: "C.UTF-8",
  };
}

export const AGENTS: Record<string, Agent> = {
  claude: {
    writeSettings: (home, _url, entry) =>
      home.writeFile(".claude.json", {
        hasCompletedOnboarding: true,
        customApiKeyResponses: { approved: [API_KEY] },
        projects: { [home.cwd]: { hasTrustDialogAccepted: true } },
        ...JSON.parse(entry),
      }),
    headlessCommand: ["claude", "-p", "go", "--allowedTools", "mcp__chatcli"],
    interactiveCommand: ["claude", "--permission-mode", "default"],
    readyPattern: /for shortcuts/,
    approvalPattern: /Do you want to proceed/,
    hook: { file: ".claude/settings.json" },
  },
  codex: {
    writeSettings: (home, url, entry) =>
      home.writeFile(
        ".codex/config.toml",
        [
          'model_provider = "scripted"',
          "check_for_update_on_startup = false",
          "analytics.enabled = false",
          `model_providers.scripted = { name = "scripted", base_url = "${url}/v1", env_key = "OPENAI_API_KEY" }`,
          `projects."${home.cwd}".trust_level = "trusted"`,
          entry,
        ].join("\n"),
      ),
    headlessCommand: [
      ...["codex", "exec", "--skip-git-repo-check"],
      ...["-c", 'mcp_servers.chatcli.default_tools_approval_mode="approve"', "go"],
    ],
    interactiveCommand: ["codex"],
    readyPattern: /gpt-/i,
    approvalPattern: /Allow the chatcli MCP server/,
    hook: { file: ".codex/hooks.json", flags: ["--dangerously-bypass-hook-trust"] },
  },
  gemini: {
    writeSettings: (home, _url, entry) =>
      home.writeFile(".gemini/settings.json", {
        general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
        privacy: { usageStatisticsEnabled: false },
        security: { auth: { selectedType: "gemini-api-key" }, folderTrust: { enabled: false } },
        ...JSON.parse(entry),
      }),
    headlessCommand: ["gemini", "-m", "gemini-2.5-flash", "--yolo", "-p", "go"],
    interactiveCommand: ["gemini", "-m", "gemini-2.5-flash"],
    readyPattern: /1 MCP server/,
    approvalPattern: /Allow execution of MCP tool/,
    hook: { file: ".gemini/settings.json" },
  },
  opencode: {
    writeSettings: (home, url, entry) =>
      home.writeFile(".config/opencode/opencode.json", {
        model: "scripted/model",
        provider: {
          scripted: { npm: "@ai-sdk/openai-compatible", options: { baseURL: `${url}/v1` }, models: { model: {} } },
        },
        ...JSON.parse(entry),
      }),
    headlessCommand: ["opencode", "run", "--auto", "go"],
    interactiveCommand: ["opencode"],
    readyPattern: /1 MCP/,
    approvalPattern: /Permission required/,
  },
};
