import { formatDiagnostic, JsonDocument } from "../../config/file/document.ts";
import { createFieldReader, getProperties, STRING_FIELD } from "../../config/file/field-reader.ts";
import { createListItemReaders, type ListItemReader } from "../../config/file/list-item-reader.ts";
import { AppError, getErrorMessage } from "../../util/errors.ts";
import { readSourceConfig, type SourceConfig } from "../sources/source-config.ts";
import { type Rule, readRule } from "./rule.ts";
import { LIST_FIELD } from "./schemas.ts";

/** The contents of `triggers.json`. */
export interface RulesFile {
  rules: Rule[];
  sources: SourceConfig[];
  /** Creates a reader for each item of `tests`. Only `validate` runs them, so `serve` never reads them. */
  listTests(): ListItemReader[];
}

export function getRulesPath(home: string): string {
  return `${home}/mcp/triggers.json`;
}

const readRootFields = createFieldReader({
  fields: { rules: LIST_FIELD, sources: LIST_FIELD, tests: LIST_FIELD, $schema: STRING_FIELD },
  restricting: ["rules", "sources"],
  warnUnknown: true,
});

async function compileRuleConditions(rules: Rule[]): Promise<void> {
  const { compileMessageCondition } = await import("./condition.ts");
  for (const rule of rules) {
    try {
      rule.condition = compileMessageCondition(rule.raw.when ?? "");
    } catch (error) {
      const reason = getErrorMessage(error);
      rule.reader.addError(rule.nodes.when, `invalid when: ${reason}`, "Write it in CEL: data.status == 'firing'.");
    }
  }
}

/** Compiles each `when`. If no rule has one, returns undefined and does not load the CEL library. */
export function compileConditions(rules: Rule[]): Promise<void> | undefined {
  const conditionalRules = rules.filter(({ raw }) => raw.when);
  return conditionalRules.length > 0 ? compileRuleConditions(conditionalRules) : undefined;
}

/** Reads a rules file without compiling its conditions. Errors are added to `document`. */
export function readRulesFile(document: JsonDocument): RulesFile {
  const { root } = document;
  const nodes = root ? readRootFields(document, root).nodes : {};
  if (root && !getRulesFileError(document) && !getProperties(root).some(({ name }) => /^(rules|sources)$/i.test(name)))
    document.addError(root, 'the file has no "rules"', 'Write it as {"rules": [ … ]}.');
  const ruleNames = new Set<string>();
  const sourceNames = new Set<string>();
  const rules = createListItemReaders(document, nodes.rules, "rule").map((reader) => readRule(reader, ruleNames));
  const sources = createListItemReaders(document, nodes.sources, "source").map((reader) =>
    readSourceConfig(reader, sourceNames),
  );
  return { rules, sources, listTests: () => createListItemReaders(document, nodes.tests, "test") };
}

/** The first error in `document`, after `readRulesFile`. The rules may be used only if there is none. */
export function getRulesFileError(document: JsonDocument): AppError | undefined {
  const error = document.diagnostics.find(({ severity }) => severity === "error");
  if (!error) return undefined;
  return new AppError("config", formatDiagnostic(error), `${error.hint} See every error: chatcli triggers validate`);
}

/** Reads and compiles the rules at `path`. Throws the first error. */
export async function loadRules(path: string): Promise<Rule[]> {
  const document = new JsonDocument(path);
  const { rules } = readRulesFile(document);
  await compileConditions(rules);
  const error = getRulesFileError(document);
  if (error) throw error;
  return rules;
}
