import { resolve } from "node:path";
import { JsonDocument } from "../../lib/config/file/document.ts";
import { readSettingsFile } from "../../lib/config/file/settings.ts";
import { isAbsent } from "../../lib/config/file/stat.ts";
import {
  type ConfigLayer,
  createFileLayer,
  findLayers,
  getSettingsFiles,
  getUserServerFile,
} from "../../lib/config/layers.ts";
import { createPluginStore, readPlugin } from "../../lib/config/plugins/installed-plugins.ts";
import { redactJsonSource } from "../../lib/config/secrets/redactor.ts";
import type { Caller } from "../../lib/util/process/caller.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { defineCommand } from "../cli/command.ts";
import { reportDiagnostics, VALIDATE_FLAGS, type ValidatedFile } from "../flags/validate.ts";

function createValidatedFile(document: JsonDocument, serverCount: number): ValidatedFile {
  const redactedDocument =
    document.diagnostics.length > 0 ? new JsonDocument(document.file, redactJsonSource(document.text)) : undefined;
  return { document, redactedDocument, summary: formatCount(serverCount, "server") };
}

function checkLayer({ read }: ConfigLayer): ValidatedFile {
  const { document, entries, list } = read();
  if (document.root && !list && document.diagnostics.length === 0)
    document.addWarning(document.root, 'the file has no "mcpServers"', "Check that it is the right file.");
  return createValidatedFile(document, entries.length);
}

/** Validates `config.toml` files that apply together. Their diagnostics have no excerpt, which could show a secret. */
async function checkSettings(paths: string[]): Promise<ValidatedFile[]> {
  const files = paths.map(readSettingsFile);
  const needsCel = files.some(({ rules, tests }) => tests.length > 0 || rules.some(({ when }) => when !== undefined));
  if (needsCel) (await import("../../lib/tools/policy/conditions.ts")).checkPermissions(files);
  return files.map(({ file, rules, tests, diagnostics }) => {
    const document = new JsonDocument(file, "");
    document.diagnostics.splice(0, Infinity, ...diagnostics);
    const testSummary = tests.length > 0 ? `, ${formatCount(tests.length, "test")}` : "";
    return { document, summary: formatCount(rules.length, "permission rule") + testSummary };
  });
}

async function checkActiveFiles(caller: Caller): Promise<ValidatedFile[]> {
  const plugins = caller.configFile ? [] : createPluginStore(caller.home).read();
  const files = [
    ...plugins.flatMap((plugin) => {
      const { documents, entries } = readPlugin(caller, plugin);
      return documents.map((each) =>
        createValidatedFile(each, entries.filter(({ source }) => source === each.file).length),
      );
    }),
    ...findLayers(caller).map(checkLayer),
  ];
  if (files.length === 0) files.push(checkLayer(createFileLayer(caller, getUserServerFile(caller))));
  return [...files, ...(await checkSettings(getSettingsFiles(caller).filter((file) => !isAbsent(file))))];
}

export default defineCommand({
  description: "Report every error in the config. It starts nothing.",
  args: {
    file: { type: "positional", multiple: true, description: "The files; all that are in use by default" },
    ...VALIDATE_FLAGS,
  },
  examples: ["chatcli config validate", "chatcli config validate .mcp.json --strict --format github"],
  async run(flags, context) {
    const { caller } = context;
    if (flags.file.length === 0) return reportDiagnostics(await checkActiveFiles(caller), flags, context);
    const files: ValidatedFile[] = [];
    for (const path of flags.file.map((file) => resolve(caller.cwd, file))) {
      if (path.toLowerCase().endsWith(".toml")) files.push(...(await checkSettings([path])));
      else files.push(checkLayer(createFileLayer(caller, path)));
    }
    return reportDiagnostics(files, flags, context);
  },
});
