import type { Env } from "./caller.ts";

/** Variables that describe where a command runs, and never select an account. They are not part of an instance key. */
const IGNORED_NAME_PATTERN = new RegExp(
  `^(${[
    // Terminals and login sessions
    "TERM(_PROGRAM.*|_SESSION_ID|_FEATURES|INFO.*|CAP|INAL_EMULATOR|INATOR_.*)?|WT_(SESSION|PROFILE_ID)",
    "TMUX(_PANE)?|STY|WINDOW(ID)?|SSH_(TTY|CLIENT|CONNECTION)|GPG_TTY",
    "COLORTERM|COLORFGBG|COLUMNS|LINES|NO_COLOR|XDG_(SESSION_ID|VTNR)|SECURITYSESSIONID",
    "(ITERM|KITTY|WEZTERM|ALACRITTY|KONSOLE|GHOSTTY|GNOME_TERMINAL|ZELLIJ|LC_TERMINAL|VTE)(_.*)?",
    // Shells
    "_|PWD|OLDPWD|SHLVL|LOGNAME|PS[1-4]|LS_COLORS|STARSHIP_(SESSION_KEY|SHELL)|ATUIN_(SESSION|HISTORY_ID)",
    // make, GNU parallel and hyperfine
    "MAKE(FLAGS|LEVEL|OVERRIDES|_TERMOUT|_TERMERR|_RESTARTS)|MFLAGS|HYPERFINE_.*",
    "PARALLEL_(HOME|JOBSLOT0?|PID|SEQ0?|TMP|TMUX.*|SSH(HOST|LOGIN)|REMOTE_TMPDIR|RSYNC_OPTS|(ARG)?HOSTGROUPS)",
    // Coding agents' sessions
    "(AI_)?AGENT|CLAUDECODE|GEMINI_CLI(_NO_RELAUNCH)?|OPENCODE(_PID)?|COREPACK_ENABLE_AUTO_PIN|npm_config_user_agent",
    "CLAUDE_CODE_(ENTRYPOINT|SESSION_ID|LAUNCHED_BY_SESSION_IDS|MESSAGING_(SOCKET|TOKEN)|CHILD_NOTES_DIR)",
    "CLAUDE_CODE_PERSONS_COREDUMP_FILTER|NoDefaultCurrentDirectoryInExePath",
    // The steps of one CI job
    "GITHUB_(ACTION(_PATH|_REF|_REPOSITORY)?|ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)",
    // chatcli itself
    "CHATCLI_(HOME|MCP_CONFIG|MCP_ENABLED|LOG_LEVEL|IDLE_TIMEOUT|SESSION|PARENT)",
    "(CHATCLI|JARVIS)_MCP_(STARTUP|TOOL)_TIMEOUT_MS",
  ].join("|")})$`,
);

/** GNU parallel and Claude Code set these to the values that apply when they are unset. */
function hasDefaultValue(name: string, env: Env): boolean {
  if (name === "SSHPASS") return env[name] === "";
  if (name === "CLAUDE_PROJECT_DIR") return env[name] === env.PWD;
  if (name === "TMPDIR") return env[name] === "/tmp";
  return name === "XDG_CACHE_HOME" && env[name] === `${env.HOME}/.cache`;
}

export function isIgnoredEnvVar(name: string, env: Env): boolean {
  return IGNORED_NAME_PATTERN.test(name) || hasDefaultValue(name, env);
}
