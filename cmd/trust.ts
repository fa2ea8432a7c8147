import { resolve } from "node:path";
import { listEntriesForReview, loadConfig } from "../lib/config/config.ts";
import { findProject, resolveRealPath } from "../lib/config/layers.ts";
import { createTrustStore, hasTrustGrants } from "../lib/config/trust.ts";
import { AppError } from "../lib/util/errors.ts";
import { formatCount } from "../lib/util/text/words.ts";
import { type CommandContext, defineCommand } from "./cli/command.ts";
import { promptTrust } from "./cli/trust-prompt.ts";
import { renderTable } from "./ui/table.ts";

async function printTrustedProjects({ ui, caller }: CommandContext): Promise<void> {
  const grantsByDirectory = Map.groupBy(createTrustStore(caller.home).read(), (grant) => grant.folder);
  const projects = [...grantsByDirectory].map(([directory, grants]) => ({
    folder: directory,
    servers: grants.map((grant) => grant.name),
  }));
  if (projects.length === 0 && !ui.json) return ui.printNotice("No project is trusted.");
  const rows = projects.map((project) => [project.folder, project.servers.join(", ")]);
  return ui.printResult(projects, (style) => renderTable(rows, style, ["DIRECTORY", "SERVERS"]));
}

async function revokeTrust({ ui, caller }: CommandContext, directory: string): Promise<void> {
  const wasTrusted = hasTrustGrants(caller.home, directory);
  if (wasTrusted)
    await createTrustStore(caller.home).update((grants) => grants.filter((grant) => grant.folder !== directory));
  const message = `${directory} ${wasTrusted ? "is no longer" : "was not"} trusted.`;
  await ui.printChange({ folder: directory, trusted: false }, message);
}

export default defineCommand({
  description: "Review a project's servers, and let them run.\nA new or changed entry must be trusted again.",
  args: {
    directory: { type: "positional", description: "The project; the nearest by default" },
    yes: { type: "boolean", alias: "y", description: "Trust without asking" },
    revoke: { type: "boolean", description: "Stop trusting the project" },
    list: { type: "boolean", description: "List the trusted projects" },
  },
  examples: ["chatcli trust", "chatcli trust --list", "chatcli trust --revoke"],
  async run(flags, context) {
    if (flags.list && (flags.revoke || flags.directory))
      throw new AppError("usage", "--list takes no directory and no --revoke", "Run them one after the other.");
    if (flags.list) return printTrustedProjects(context);
    const cwd = resolveRealPath(resolve(context.caller.cwd, flags.directory ?? "."));
    const caller = { ...context.caller, cwd, configFile: undefined };
    const directory = findProject(caller)?.directory;
    const isGrantDirectory = flags.directory !== undefined && hasTrustGrants(caller.home, cwd);
    if (flags.revoke) return revokeTrust(context, isGrantDirectory ? cwd : (directory ?? cwd));
    if (!directory) {
      const hint = "A project has .mcp.json, .jarvis-code/mcp.json or .chatcli/mcp_servers.json.";
      throw new AppError("config", `there is no project to trust at ${cwd}`, hint);
    }
    const projectEntries = listEntriesForReview(loadConfig(caller), caller).filter((entry) => entry.fingerprint);
    const untrusted = projectEntries.filter((entry) => entry.untrusted);
    if (untrusted.length > 0 && !(await promptTrust(context, directory, untrusted, flags.yes))) {
      const hint = context.ui.canPrompt
        ? "Its servers cannot start."
        : "To trust it without a terminal: chatcli trust --yes";
      throw new AppError("untrusted", `${directory} is not trusted`, hint);
    }
    const result = { folder: directory, trusted: true, servers: projectEntries.map((entry) => entry.name) };
    const message = `${directory} is trusted, with ${formatCount(projectEntries.length, "server")}.`;
    return context.ui.printChange(result, message);
  },
});
