import type { Command } from "./command.ts";

export type CommandLoader = () => Promise<{ default: Command }>;

export interface CommandEntry {
  summary: string;
  /** Omitted from the overview and from completion. */
  hidden?: boolean;
  load?: CommandLoader;
  subcommands?: Record<string, CommandLoader>;
  /** The subcommand that runs when none is named. */
  defaultSubcommand?: string;
}

/** Every command. Each is imported only when it runs, so that a warm call loads few modules. */
const COMMANDS: Record<string, CommandEntry> = {
  call: { summary: "Run a tool", load: () => import("../call/call.ts") },
  tools: { summary: "List or search tools, or show how to call one", load: () => import("../tools/tools.ts") },

  serve: { summary: "Supervise servers, record channels, run triggers", load: () => import("../serve.ts") },
  status: { summary: "Show each server's state, and any health problems", load: () => import("../status.ts") },
  start: { summary: "Start a server, or all", load: () => import("../start.ts") },
  stop: { summary: "Stop a server, a session, or this shell's instances", load: () => import("../stop.ts") },
  restart: { summary: "Restart a server, or all", load: () => import("../restart.ts") },
  reload: { summary: "Reload the configuration now", load: () => import("../reload.ts") },
  logs: { summary: "Show what a server wrote to stderr", load: () => import("../logs.ts") },

  channels: {
    summary: "Read the messages that servers push, and send your own",
    defaultSubcommand: "list",
    subcommands: {
      list: () => import("../channels/list.ts"),
      tail: () => import("../channels/tail.ts"),
      wait: () => import("../channels/wait.ts"),
      send: () => import("../channels/send.ts"),
      ack: () => import("../channels/ack.ts"),
      clear: () => import("../channels/clear.ts"),
      context: () => import("../channels/context.ts"),
      pending: () => import("../channels/pending.ts"),
      confirm: () => import("../channels/confirm.ts"),
      run: () => import("../channels/run.ts"),
    },
  },
  triggers: {
    summary: "Validate, test and inspect the rules that act on messages",
    subcommands: {
      validate: () => import("../triggers/validate.ts"),
      test: () => import("../triggers/test.ts"),
      list: () => import("../triggers/list.ts"),
      reload: () => import("../triggers/reload.ts"),
      pause: async () => ({ default: (await import("../triggers/pause.ts")).PAUSE_COMMAND }),
      resume: async () => ({ default: (await import("../triggers/pause.ts")).RESUME_COMMAND }),
      history: () => import("../triggers/history.ts"),
      retry: () => import("../triggers/retry.ts"),
      dismiss: () => import("../triggers/dismiss.ts"),
    },
  },
  gateway: { summary: "Expose all servers to an agent as one MCP server", load: () => import("../gateway.ts") },
  ask: { summary: "Ask a model that can use the tools", load: () => import("../ask.ts") },
  audit: { summary: "List the tool calls that models and actions made", load: () => import("../audit.ts") },

  resources: {
    summary: "List and read a server's resources",
    subcommands: { list: () => import("../resources/list.ts"), read: () => import("../resources/read.ts") },
    defaultSubcommand: "list",
  },
  prompts: {
    summary: "List a server's prompts, or render one",
    subcommands: { list: () => import("../prompts/list.ts"), get: () => import("../prompts/get.ts") },
    defaultSubcommand: "list",
  },
  login: { summary: "Log in to a remote server", load: () => import("../auth/login.ts") },
  logout: { summary: "Delete a server's login", load: () => import("../auth/logout.ts") },
  config: {
    summary: "List, add, edit, import and validate servers",
    subcommands: {
      list: () => import("../config/list.ts"),
      show: () => import("../config/show.ts"),
      add: () => import("../config/add.ts"),
      edit: () => import("../config/edit.ts"),
      remove: () => import("../config/remove.ts"),
      enable: async () => ({ default: (await import("../config/enable.ts")).createServerToggleCommand(true) }),
      disable: async () => ({ default: (await import("../config/enable.ts")).createServerToggleCommand(false) }),
      import: () => import("../config/import.ts"),
      validate: () => import("../config/validate.ts"),
      schema: () => import("../config/schema.ts"),
    },
  },
  trust: { summary: "Allow a project's servers to run", load: () => import("../trust.ts") },
  plugins: {
    summary: "Install, enable and remove plugins that provide servers",
    defaultSubcommand: "list",
    subcommands: {
      list: () => import("../plugins/list.ts"),
      install: () => import("../plugins/install.ts"),
      enable: async () => ({ default: (await import("../plugins/enable.ts")).createPluginToggleCommand(true) }),
      disable: async () => ({ default: (await import("../plugins/enable.ts")).createPluginToggleCommand(false) }),
      remove: () => import("../plugins/remove.ts"),
    },
  },
  skill: { summary: "Print a SKILL.md that teaches an agent to use chatcli", load: () => import("../skill.ts") },
  completion: { summary: "Print the tab completion for a shell", load: () => import("../completion/completion.ts") },
  __daemon: { summary: "Run a daemon", hidden: true, load: () => import("../daemon.ts") },
  __complete: {
    summary: "Complete a command line",
    hidden: true,
    load: () => import("../completion/complete.ts"),
  },
};

/** The commands that are not `hidden`, by name. */
export function listPublicCommands(): [string, CommandEntry][] {
  return Object.entries(COMMANDS).filter(([, { hidden }]) => !hidden);
}

export function findCommandEntry(name: string | undefined): CommandEntry | undefined {
  return name !== undefined && Object.hasOwn(COMMANDS, name) ? COMMANDS[name] : undefined;
}
