import { resolve } from "node:path";
import { JsonDocument } from "../../lib/config/file/document.ts";
import { checkFeedbackLoop, checkReachability } from "../../lib/triggers/rules/reachability.ts";
import {
  compileConditions,
  getRulesFileError,
  getRulesPath,
  readRulesFile,
} from "../../lib/triggers/rules/rules-file.ts";
import { formatCount } from "../../lib/util/text/words.ts";
import { defineCommand } from "../cli/command.ts";
import { reportDiagnostics, VALIDATE_FLAGS, type ValidatedFile } from "../flags/validate.ts";

export default defineCommand({
  description:
    "Check rules files, run their tests, and report every error.\nIt needs no server, secret or network, and runs no action.\nWith --mcp-config it also finds rules that can never fire.",
  args: {
    file: { type: "positional", multiple: true, description: "The home's triggers.json by default" },
    ...VALIDATE_FLAGS,
  },
  examples: [
    "chatcli triggers validate triggers.json",
    "chatcli triggers validate triggers.json --strict --format github",
  ],
  async run(flags, context) {
    const { cwd, home, configFile } = context.caller;
    const config = configFile ? (await import("../../lib/config/config.ts")).loadConfig(context.caller) : undefined;
    if (config?.serverFileError) throw config.serverFileError;
    const files: ValidatedFile[] = [];
    for (const path of flags.file.length > 0 ? flags.file : [getRulesPath(home)]) {
      const document = new JsonDocument(resolve(cwd, path));
      const file = readRulesFile(document);
      await compileConditions(file.rules);
      // With invalid rules, the tests and the loop check would only repeat the same errors.
      const hasErrors = getRulesFileError(document) !== undefined;
      const tests = hasErrors ? [] : file.listTests();
      if (tests.length > 0) {
        const { runRuleTests } = await import("../../lib/triggers/testing/rule-tests.ts");
        runRuleTests(tests, file);
      }
      if (!hasErrors) file.rules.forEach(checkFeedbackLoop);
      if (config) checkReachability(document, file, config.entries);
      const otherLists = Object.entries({ source: file.sources, test: tests }).filter(([, { length }]) => length > 0);
      const counts = [
        formatCount(file.rules.length, "rule"),
        ...otherLists.map(([noun, { length }]) => formatCount(length, noun)),
      ];
      files.push({ document, summary: counts.join(", ") });
    }
    return reportDiagnostics(files, flags, context);
  },
});
