import { ENTRY_ALIASES } from "../file/entry.ts";
import {
  createClaudeDisabledLookup,
  createGeminiDisabledLookup,
  createOpencodeDisabledLookup,
  type DisabledLookupFactory,
} from "./disabled-servers.ts";
import { createCursorDisabledLookup, createVscodeDisabledLookup, VSCODE_USER_DIRECTORIES } from "./editor-state.ts";
import { listAppDataPaths } from "./user-paths.ts";

/** The name of a converter in convert-entry.ts. */
export type ValueConversion =
  "seconds" | "eitherUnit" | "likelyMs" | "argv" | "joined" | "loopback" | "variables" | "bearer" | "transport";

export interface KeyMappingOptions {
  /** The dotted path of each entry field that receives the value. */
  to: string | string[];
  as?: ValueConversion;
  /** A string in which the value replaces `%`. */
  template?: string;
}

/** The entry field for one of a tool's keys. */
type KeyMapping = string | KeyMappingOptions;

/** One tool's config format. A key that is not in `keys` has chatcli's meaning. Keys ignore case and `_`. */
export interface ImportFormat {
  id: string;
  tool: string;
  /** Relative to the home directory, or to the directory in a leading `$VARIABLE`. */
  userFiles: string[];
  projectFiles?: string[];
  /** Identifies the format in a file at a nonstandard path. */
  contentPattern?: RegExp;
  /** The key paths of the server list. The first that exists is used, and by default `mcpServers`. */
  serverListPaths?: string[][];
  /** The key under which the file has a section for each project directory. */
  projectsKey?: string;
  createDisabledLookup?: DisabledLookupFactory;
  /** Whether a relative path starts from the directory of the file. */
  relativeToFile?: boolean;
  keys?: Record<string, KeyMapping>;
  /** The URLs that mean SSE when no transport is named. */
  sseUrl?: RegExp;
  /** Replacements that convert the tool's variable syntax, in all templates or only in `args`. */
  variables?: [RegExp, string][];
  argVariables?: [RegExp, string][];
  /** Top-level settings that affect servers, and have no equivalent in an entry. */
  unsupportedSettings?: string[];
}

/** For a tool whose unit for `timeout` is undocumented. */
const UNKNOWN_UNIT_TIMEOUT: KeyMapping = { to: "toolTimeoutMs", as: "eitherUnit" };
/** For a tool that counts milliseconds, where a value under a second was copied from one that does not. */
const MILLISECOND_TIMEOUT: KeyMapping = { to: "toolTimeoutMs", as: "likelyMs" };
const SCOPES: KeyMapping = { to: "oauth.scope", as: "joined" };
const REDIRECT_URL_FIELD = "oauth.redirectUrl";
const IGNORED: KeyMapping = { to: [] };
const AMAZON_OAUTH: ImportFormat["keys"] = {
  oauthScopes: SCOPES,
  "oauth.oauthScopes": SCOPES,
  "oauth.redirectUri": { to: REDIRECT_URL_FIELD, as: "loopback" },
};
const ARGV: KeyMapping = { to: "command", as: "argv" };
/** For a tool that expands nothing, so that `${x}` still reaches the shell or proxy that it was written for. */
const ESCAPE_VARIABLES: [RegExp, string][] = [[/\$\{/g, "$$$${"]];
const EDITOR_VARIABLES: [RegExp, string][] = [
  [/\$\{(?:pathSeparator|\/)\}/g, "/"],
  [/\$\{workspaceRoot\}/g, "${workspaceFolder}"],
];
const FILE_VARIABLES: [RegExp, string][] = [
  [/\$?\{file:~(\/[^{}']+)\}/g, "${cmd:cat '${HOME}$1'}"],
  [/\$?\{file:(\/[^{}']+)\}/g, "${cmd:cat '$1'}"],
];
const CLINE_SETTINGS = "User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json";

/** Each `contentPattern` is tried in this order, so the most distinctive formats come first. */
export const IMPORT_FORMATS: ImportFormat[] = [
  {
    id: "codex",
    tool: "Codex",
    userFiles: ["$CODEX_HOME/config.toml", ".codex/config.toml"],
    projectFiles: [".codex/config.toml"],
    contentPattern: /^[ \t]*(\[[ \t]*)?mcp_servers\b|"mcp_servers"\s*:/m,
    serverListPaths: [["mcp_servers"]],
    keys: {
      startup_timeout_sec: { to: "startupTimeoutMs", as: "seconds" },
      tool_timeout_sec: { to: "toolTimeoutMs", as: "seconds" },
      http_headers: "headers",
      env_http_headers: { to: "headers", as: "variables" },
      bearer_token: { to: "auth", as: "bearer" },
      scopes: SCOPES,
      "oauth.callback_url": REDIRECT_URL_FIELD,
      "oauth.authorization_server_issuer": "oauth.issuer",
      // `env_vars` lists the variables to inherit, and chatcli's servers inherit all of them.
      env_vars: IGNORED,
    },
    argVariables: ESCAPE_VARIABLES,
    unsupportedSettings: ["mcp_oauth_callback_port", "mcp_oauth_callback_url"],
  },
  {
    id: "zed",
    tool: "Zed",
    userFiles: ["$XDG_CONFIG_HOME/zed/settings.json", ".config/zed/settings.json"],
    projectFiles: [".zed/settings.json"],
    contentPattern: /"context_servers"\s*:/,
    serverListPaths: [["context_servers"]],
    // Older Zed versions count `timeout` in milliseconds, and newer ones in seconds.
    keys: { path: "command", source: IGNORED, timeout: UNKNOWN_UNIT_TIMEOUT },
    unsupportedSettings: ["context_server_timeout", "agent.profiles", "agent.tool_permissions"],
  },
  {
    id: "opencode",
    tool: "opencode",
    userFiles: ["$XDG_CONFIG_HOME", ".config"].flatMap((directory) =>
      ["opencode.json", "opencode.jsonc", "config.json"].map((file) => `${directory}/opencode/${file}`),
    ),
    projectFiles: ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"],
    contentPattern: /opencode\.ai\/config|"type"\s*:\s*"(local|remote)"/,
    serverListPaths: [["mcp", "servers"], ["mcp"]],
    keys: {
      command: ARGV,
      environment: "env",
      "timeout.startup": "startupTimeoutMs",
      "timeout.request": "toolTimeoutMs",
      "timeout.execution": "toolTimeoutMs",
      timeout: { to: ["startupTimeoutMs", "toolTimeoutMs"] },
      "oauth.callbackPort": { to: REDIRECT_URL_FIELD, template: "http://127.0.0.1:%/mcp/oauth/callback" },
      "oauth.redirectUri": REDIRECT_URL_FIELD,
    },
    variables: [[/\$?\{env:(\w+)\}/g, "${$1}"], ...FILE_VARIABLES],
    createDisabledLookup: createOpencodeDisabledLookup,
    unsupportedSettings: ["permission", "mcp.timeout"],
  },
  {
    id: "claude-code",
    tool: "Claude Code",
    userFiles: ["$CLAUDE_CONFIG_DIR/.claude.json", ".claude.json"],
    projectFiles: [".mcp.json"],
    contentPattern: /"(numStartups|hasTrustDialogAccepted|projects)"\s*:|CLAUDE_PLUGIN_ROOT/,
    projectsKey: "projects",
    createDisabledLookup: createClaudeDisabledLookup,
    keys: {
      timeout: MILLISECOND_TIMEOUT,
      "oauth.scopes": SCOPES,
      "oauth.callbackPort": { to: REDIRECT_URL_FIELD, template: "http://localhost:%/callback" },
    },
  },
  {
    id: "claude-desktop",
    tool: "Claude Desktop",
    userFiles: listAppDataPaths("Claude/claude_desktop_config.json"),
    contentPattern: /"globalShortcut"\s*:/,
    keys: { timeout: UNKNOWN_UNIT_TIMEOUT },
    argVariables: ESCAPE_VARIABLES,
  },
  {
    id: "vscode",
    tool: "VS Code",
    userFiles: VSCODE_USER_DIRECTORIES.flatMap((directory) => [`${directory}/mcp.json`, `${directory}/settings.json`]),
    projectFiles: [".vscode/mcp.json", ".vscode/settings.json"],
    contentPattern: /"(mcp\.)?servers"\s*:/,
    serverListPaths: [
      ["servers"],
      ["mcp", "servers"],
      ["mcp.servers"],
      ["settings", "mcp", "servers"],
      ["customizations", "vscode", "mcp", "servers"],
    ],
    keys: { timeout: UNKNOWN_UNIT_TIMEOUT },
    variables: EDITOR_VARIABLES,
    createDisabledLookup: createVscodeDisabledLookup,
    unsupportedSettings: ["inputs", "sandbox"],
  },
  {
    id: "gemini",
    tool: "Gemini CLI",
    userFiles: ["$GEMINI_CLI_HOME/.gemini/settings.json", ".gemini/settings.json"],
    projectFiles: [".gemini/settings.json"],
    contentPattern:
      /"(httpUrl|includeTools|excludeTools|contextFileName|selectedAuthType|selectedType|authProviderType)"\s*:/,
    createDisabledLookup: createGeminiDisabledLookup,
    keys: {
      timeout: "toolTimeoutMs",
      "oauth.scopes": SCOPES,
      "oauth.redirectUri": REDIRECT_URL_FIELD,
      "oauth.enabled": IGNORED,
    },
    argVariables: [[/(?<!\$)\$([A-Z_][A-Z\d_]*)\b/g, "${$1}"]],
    unsupportedSettings: ["excludeTools", "tools.exclude"],
  },
  {
    id: "mcporter",
    tool: "mcporter",
    userFiles: [".mcporter/mcporter.json", ".mcporter/mcporter.jsonc", "$XDG_CONFIG_HOME/mcporter/mcporter.json"],
    projectFiles: ["config/mcporter.json"],
    contentPattern: /"(baseUrl|base_url|imports|bearerTokenEnv|tokenCacheDir|lifecycle)"\s*:/,
    keys: {
      command: ARGV,
      executable: "command",
      bearerToken: { to: "auth", as: "bearer" },
      bearerTokenEnv: "bearerTokenEnvVar",
      oauthClientId: "oauth.clientId",
      oauthClientSecret: "oauth.clientSecret",
      oauthScope: "oauth.scope",
      oauthRedirectUrl: REDIRECT_URL_FIELD,
      oauthClientSecretEnv: { to: "oauth.clientSecret", template: "${%}" },
      oauthClientMetadataUrl: "oauth.clientMetadataUrl",
      timeout: UNKNOWN_UNIT_TIMEOUT,
    },
    variables: [[/\$env:(\w+)/g, "${$1}"]],
    relativeToFile: true,
    unsupportedSettings: ["imports"],
  },
  {
    id: "cline",
    tool: "Cline",
    userFiles: [
      ...["Code", "Cursor", "VSCodium"].flatMap((app) => listAppDataPaths(`${app}/${CLINE_SETTINGS}`)),
      ...["$CLINE_DATA_DIR", "$CLINE_DIR/data", ".cline/data"].map(
        (data) => `${data}/settings/cline_mcp_settings.json`,
      ),
    ],
    contentPattern: /"(transport|oauthClient)"\s*:\s*\{/,
    keys: { oauthClient: "oauth" },
    sseUrl: /^/,
  },
  {
    id: "cursor",
    tool: "Cursor",
    userFiles: [".cursor/mcp.json"],
    projectFiles: [".cursor/mcp.json"],
    contentPattern: /"CLIENT_ID"\s*:|\$\{workspaceFolder\}/,
    keys: {
      timeout: UNKNOWN_UNIT_TIMEOUT,
      "auth.CLIENT_ID": "oauth.clientId",
      "auth.CLIENT_SECRET": "oauth.clientSecret",
      "auth.scopes": SCOPES,
    },
    variables: EDITOR_VARIABLES,
    createDisabledLookup: createCursorDisabledLookup,
  },
  {
    id: "windsurf",
    tool: "Windsurf",
    userFiles: [".codeium/windsurf/mcp_config.json", ".codeium/mcp_config.json"],
    contentPattern: /"serverUrl"\s*:/,
    keys: { timeout: UNKNOWN_UNIT_TIMEOUT },
    variables: FILE_VARIABLES,
    sseUrl: /^[^?]*\/sse\/?(\?|$)/,
  },
  {
    id: "kiro",
    tool: "Kiro",
    userFiles: [".kiro/settings/mcp.json"],
    projectFiles: [".kiro/settings/mcp.json"],
    keys: { timeout: MILLISECOND_TIMEOUT, ...AMAZON_OAUTH },
    unsupportedSettings: ["powers"],
  },
  {
    id: "amazonq",
    tool: "Amazon Q",
    userFiles: [".aws/amazonq/mcp.json", ".aws/amazonq/default.json", ".aws/amazonq/agents/default.json"],
    projectFiles: [".amazonq/mcp.json", ".amazonq/default.json", ".amazonq/agents/default.json"],
    keys: { timeout: "toolTimeoutMs", ...AMAZON_OAUTH },
    unsupportedSettings: ["tools", "allowedTools"],
  },
  {
    id: "chatcli",
    tool: "ChatCLI",
    userFiles: [],
    projectFiles: [".chatcli/mcp_servers.json"],
    contentPattern: /"mcpServers"\s*:\s*\[/i,
  },
  { id: "jarvis", tool: "Jarvis Code", userFiles: [], projectFiles: [".jarvis-code/mcp.json"] },
];

export const UNKNOWN_FORMAT: ImportFormat = {
  id: "imported",
  tool: "unknown tool",
  userFiles: [],
  keys: { timeout: UNKNOWN_UNIT_TIMEOUT },
};

/** Key mappings that apply to every format. */
export const COMMON_KEYS: Record<string, KeyMapping> = {
  type: { to: "transport", as: "transport" },
  transport: { to: "transport", as: "transport" },
  transportType: { to: "transport", as: "transport" },
  ...ENTRY_ALIASES,
};
