import { resolve } from "node:path";
import { loadConfig } from "../../lib/config/config.ts";
import { selectConfigFile } from "../../lib/config/edit/config-target.ts";
import { editServerFile, ServerFileEditor } from "../../lib/config/edit/server-file-editor.ts";
import type { Entry } from "../../lib/config/file/entry.ts";
import { IMPORT_FORMATS, type ImportFormat } from "../../lib/config/import/formats.ts";
import {
  findProjectFiles,
  findUserFiles,
  type ImportFile,
  type ImportFileLocation,
  identifyImportFile,
  readImportFile,
} from "../../lib/config/import/import-file.ts";
import { type ImportStep, planImport } from "../../lib/config/import/plan.ts";
import { findProject } from "../../lib/config/layers.ts";
import { AppError, toAppError } from "../../lib/util/errors.ts";
import { type CommandContext, defineCommand } from "../cli/command.ts";
import { printTrustReview } from "../cli/trust-prompt.ts";
import { createImportReport, renderImportReport } from "../ui/import-report.ts";
import { abbreviateSourcePath } from "../ui/status.ts";
import { CONFIG_TARGET_FLAGS } from "./select-entry.ts";

function parseFromFlag(id: string | undefined): ImportFormat | undefined {
  const format = IMPORT_FORMATS.find((each) => each.id === id);
  if (format || id === undefined) return format;
  const hint = `The tools are ${IMPORT_FORMATS.map((each) => each.id).join(", ")}.`;
  throw new AppError("usage", `unknown tool "${id}"`, hint);
}

function readNamedFile({ caller }: CommandContext, path: string, format?: ImportFormat): ImportFile {
  const location = identifyImportFile(resolve(caller.cwd, path), caller);
  const source = readImportFile({ ...location, format: format ?? location.format }, caller);
  if (source.servers.length > 0) return source;
  throw new AppError("config", `${source.file} has no servers`, "If it is of another tool, name that with --from.");
}

/** Reads the discovered files that have servers. An invalid file is skipped, with a warning. */
function readDiscoveredFiles({ ui, caller }: CommandContext, locations: ImportFileLocation[]): ImportFile[] {
  return locations.flatMap((location) => {
    try {
      const source = readImportFile(location, caller);
      return source.servers.length > 0 ? [source] : [];
    } catch (error) {
      ui.warn(`${toAppError(error).message}; that file is skipped`);
      return [];
    }
  });
}

/** Reads other tools' files in the project, except those that are already config layers. */
function readProjectFiles(context: CommandContext): ImportFile[] {
  const layerFiles = findProject(context.caller)?.files ?? [];
  const locations = findProjectFiles(context.caller).filter(({ file }) => !layerFiles.includes(file));
  return readDiscoveredFiles(context, locations);
}

/** The entries that an imported one could shadow in its scope: the project's, or else the user's and plugins'. */
function listEntriesInScope({ caller }: CommandContext, project?: string): Entry[] {
  const entries = [...loadConfig(caller).entries.values()];
  if (project) return entries.filter((entry) => entry.fingerprint);
  return entries.flatMap((entry) => (entry.fingerprint ? (entry.replaces ?? []) : entry));
}

function isAdded({ outcome }: ImportStep): boolean {
  return outcome === "added";
}

/** Shows the servers that move from a project to the user's file, where they need no trust, and asks to confirm. */
async function confirmProjectServers(context: CommandContext, steps: ImportStep[], yes: boolean): Promise<void> {
  const entries = steps.filter((step) => step.source.project && isAdded(step)).flatMap(({ entry }) => entry ?? []);
  if (entries.length === 0) return;
  printTrustReview(context, "These come from a project. As your own, they will run without chatcli trust:", entries);
  if (context.ui.canPrompt && !yes && !(await context.ui.confirm("Import them?")))
    throw new AppError("untrusted", "nothing was imported", "To keep them in the project, under trust, add --project.");
}

export default defineCommand({
  description: "Import servers from other tools.\nIt starts nothing, and overwrites nothing.",
  args: {
    file: { type: "positional", multiple: true, description: "The files; by default those of every known tool" },
    "dry-run": { type: "boolean", description: "Only show what would be added" },
    from: { type: "string", valueHint: "tool", description: "The files' format, such as cursor or codex" },
    yes: { type: "boolean", alias: "y", description: "Do not ask about a project's file" },
    ...CONFIG_TARGET_FLAGS,
  },
  examples: [
    "chatcli config import --dry-run",
    "chatcli config import ~/.cursor/mcp.json",
    "chatcli config import --project",
  ],
  async run(flags, context) {
    const { ui, caller } = context;
    const dryRun = flags["dry-run"];
    const { file, project } = selectConfigFile(caller, flags);
    const format = parseFromFlag(flags.from);
    const isDiscovery = flags.file.length === 0;
    let sources = flags.file.map((path) => readNamedFile(context, path, format));
    if (isDiscovery) {
      const discovered = project ? readProjectFiles(context) : readDiscoveredFiles(context, findUserFiles(caller));
      sources = discovered.filter((source) => !format || source.format === format);
    }

    const entriesInScope = listEntriesInScope(context, project);
    const createPlan = (editor: ServerFileEditor): ImportStep[] =>
      planImport(sources, { format: editor.format, project, entries: [...entriesInScope, ...editor.entries.values()] });
    let steps = createPlan(new ServerFileEditor(file));
    if (!dryRun && steps.some(isAdded)) {
      if (!project) await confirmProjectServers(context, steps, flags.yes);
      await editServerFile(file, (editor) => {
        steps = createPlan(editor);
        editor.addEntries(steps.filter(isAdded).map(({ name, fields }) => [name, fields]));
      });
    }

    const formatPath = (path: string): string => abbreviateSourcePath(path, caller);
    await ui.printResult(createImportReport(file, steps, dryRun), (style) =>
      renderImportReport(file, steps, dryRun, formatPath, style),
    );
    if (steps.some(({ isInvalid }) => isInvalid) && steps.every(({ outcome }) => outcome === "skipped"))
      throw new AppError("config", "no server could be imported", "Correct what the report names, and run it again.");
    if (ui.json) return;
    if (sources.length === 0)
      ui.printNotice("No other tool's servers were found. Name a file: chatcli config import <file>");
    if (project && !dryRun && steps.some(isAdded))
      ui.printNotice("They start once you have reviewed them: chatcli trust");
    if (!isDiscovery || project || caller.configFile) return;
    const projectPaths = readProjectFiles(context).map((source) => formatPath(source.file));
    if (projectPaths.length === 0) return;
    ui.printNotice(`This project has servers too, in ${projectPaths.join(", ")}.`);
    ui.printNotice("Add them to the project: chatcli config import --project");
  },
});
