import type { ChannelMessage } from "../../channels/message.ts";
import type { ListItemReader } from "../../config/file/list-item-reader.ts";
import { tryParseJson } from "../../util/json/values.ts";
import { truncateText } from "../../util/text/truncate.ts";
import { renderPostBody } from "../actions/post-body.ts";
import type { Rule } from "../rules/rule.ts";
import type { RulesFile } from "../rules/rules-file.ts";
import {
  findEmptyInterpolation,
  getMessageField,
  getMessageTime,
  listMissingFields,
  renderJsonTemplate,
  renderTemplate,
} from "../rules/template.ts";
import { type ExpectedFiring, formatOffset, type RuleTest, readRuleTest, TEST_START_TIME } from "./rule-test-config.ts";
import { explainMiss, RuleSimulator, SimulationDatabase, type SimulationResult } from "./simulation.ts";

const CORRECTION_HINT = "Correct the rule, or the test.";
/** The comparison table starts this many rows before the first difference. */
const CONTEXT_ROW_COUNT = 5;
const MAX_ROW_COUNT = 20;
const MAX_VALUE_LENGTH = 2000;

interface ActualFiring {
  rule: Rule;
  message: ChannelMessage;
}

function getOffsetMs(message: ChannelMessage): number {
  return getMessageTime(message) - TEST_START_TIME;
}

/** The value that `firing` would send for `key`. A body is its text if that is `expected` or is not JSON. */
function renderOutput(key: string, { rule, message }: ActualFiring, expected: unknown): unknown {
  const { call, post } = rule.action ?? {};
  if (key === "args") return renderJsonTemplate(call?.args, message);
  if (!post) return renderTemplate(rule.prompt, message);
  const text = renderPostBody(post, message);
  return text === expected ? text : (tryParseJson(text) ?? text);
}

function formatValue(value: unknown): string {
  return truncateText(JSON.stringify(value), MAX_VALUE_LENGTH, "…");
}

/** Reports each of `body`, `args` and `prompt` that differs. */
function compareOutput(reader: ListItemReader, { node, output }: ExpectedFiring, firing: ActualFiring): void {
  for (const [key, expected] of Object.entries(output)) {
    const actual = renderOutput(key, firing, expected);
    // An `import` would add half a millisecond to the tests that compare no output.
    if (process.getBuiltinModule("node:util").isDeepStrictEqual(actual, expected)) continue;
    const details = [`expected  ${formatValue(expected)}`, `actual    ${formatValue(actual)}`];
    reader.addError(
      node,
      `the ${key} of ${JSON.stringify(firing.rule.name)} is not as expected`,
      CORRECTION_HINT,
      details,
    );
  }
}

function isExpectedFiring(expected: ExpectedFiring | undefined, actual: ActualFiring | undefined): boolean {
  if (!expected || expected.rule !== actual?.rule) return false;
  return expected.offsetMs === undefined || expected.offsetMs === getOffsetMs(actual.message);
}

function formatFiring(rule: Rule, offsetMs: number | undefined): string {
  return offsetMs === undefined ? rule.name : `${rule.name} at ${formatOffset(offsetMs)}`;
}

/** The expected and actual firings side by side, near `differenceIndex`. A `>` marks each row that differs. */
function formatComparison(expected: ExpectedFiring[], actual: ActualFiring[], differenceIndex: number): string[] {
  const totalCount = Math.max(expected.length, actual.length);
  const startIndex = Math.max(0, differenceIndex - CONTEXT_ROW_COUNT);
  const endIndex = Math.min(totalCount, startIndex + MAX_ROW_COUNT);
  const rows: [label: string, expected: string, actual: string][] = [["", "EXPECTED", "ACTUAL"]];
  for (let index = startIndex; index < endIndex; index++) {
    const expectedFiring = expected[index];
    const actualFiring = actual[index];
    rows.push([
      `${isExpectedFiring(expectedFiring, actualFiring) ? " " : ">"} ${index + 1}`,
      expectedFiring ? formatFiring(expectedFiring.rule, expectedFiring.offsetMs) : "-",
      actualFiring ? formatFiring(actualFiring.rule, getOffsetMs(actualFiring.message)) : "-",
    ]);
  }
  const labelWidth = Math.max(...rows.map(([label]) => label.length));
  const expectedWidth = Math.max(...rows.map(([, text]) => text.length));
  const lines = rows.map(
    ([label, left, right]) => `${label.padEnd(labelWidth)}  ${left.padEnd(expectedWidth)}  ${right}`,
  );
  return endIndex < totalCount ? [...lines, `… ${totalCount - endIndex} more`] : lines;
}

/** Describes why the rule of `expected` did not fire on the message at its time, if there is such a message. */
function explainMissingFiring(expected: ExpectedFiring | undefined, results: SimulationResult[]): string {
  const result = results.findLast(({ message }) => getOffsetMs(message) === expected?.offsetMs);
  const miss = expected && result?.misses.get(expected.rule);
  if (!expected || !result || !miss) return "";
  const reason = explainMiss(miss, expected.rule, result.message);
  return `Message ${result.message.seq} does not fire ${JSON.stringify(expected.rule.name)}: ${reason}. `;
}

function compareTimeline(reader: ListItemReader, test: RuleTest, results: SimulationResult[]): void {
  const { expectedFirings } = test;
  const firings = results.flatMap(({ message, firedRules }) => firedRules.map((rule) => ({ rule, message })));
  for (let index = 0; index < Math.max(expectedFirings.length, firings.length); index++) {
    const expected = expectedFirings[index];
    const actual = firings[index];
    if (expected && actual && isExpectedFiring(expected, actual)) {
      compareOutput(reader, expected, actual);
      continue;
    }
    const hint = explainMissingFiring(expected, results) + CORRECTION_HINT;
    const table = formatComparison(expectedFirings, firings, index);
    reader.addError(expected?.node ?? test.firesNode, `firing ${index + 1} is not as expected`, hint, table);
    return;
  }
}

function compareSingleMessage(reader: ListItemReader, test: RuleTest, result: SimulationResult): void {
  const { message, firedRules, misses } = result;
  const unlistedRules = new Set(firedRules);
  for (const expected of test.expectedFirings) {
    const { rule, node, offsetMs } = expected;
    const name = JSON.stringify(rule.name);
    const miss = misses.get(rule);
    unlistedRules.delete(rule);
    if (miss)
      reader.addError(test.firesNode, `${name} does not fire: ${explainMiss(miss, rule, message)}`, CORRECTION_HINT);
    else if (offsetMs) reader.addError(node, `${name} fires at 0s, not ${formatOffset(offsetMs)}`, CORRECTION_HINT);
    else compareOutput(reader, expected, { rule, message });
  }
  for (const { name } of unlistedRules)
    reader.addError(test.firesNode, `${JSON.stringify(name)} fires, and is not in "fires"`, CORRECTION_HINT);
}

function describeMissingFields({ name }: Rule, templates: unknown, message: ChannelMessage): string[] {
  const fields = listMissingFields(templates, message);
  return fields.map((field) => `${JSON.stringify(name)} uses {{${field}}}, which the message lacks`);
}

/** Describes each field that a template reads from the message of `result`, and that has no usable value. */
function* listTemplateWarnings({ message, firedRules, misses }: SimulationResult): Generator<string> {
  // An `absentFor` rule groups the messages that it watches, not the message that fires it.
  for (const [rule, { key }] of misses)
    if (key === "absentFor") yield* describeMissingFields(rule, rule.raw.groupBy, message);
  for (const rule of firedRules) {
    const { raw, action } = rule;
    const groupBy = raw.absentFor ? undefined : raw.groupBy;
    const args = action?.call?.args;
    yield* describeMissingFields(rule, [raw.prompt, raw.dedupKey, groupBy, args, action?.post?.body], message);
    const emptyField = findEmptyInterpolation(args, message);
    if (emptyField && getMessageField(emptyField, message) !== undefined)
      yield `the call of ${JSON.stringify(rule.name)} fails: {{${emptyField}}} is null or empty`;
  }
}

function runRuleTest(reader: ListItemReader, file: RulesFile, database: SimulationDatabase): void {
  const test = readRuleTest(reader, file);
  if (!test) return;
  const simulator = new RuleSimulator(file.rules, TEST_START_TIME, database);
  const results = [...simulator.simulate(test.messages, TEST_START_TIME + test.durationMs)];
  if (test.isTimeline) compareTimeline(reader, test, results);
  else if (results[0]) compareSingleMessage(reader, test, results[0]);
  const warnings = results.values().flatMap(listTemplateWarnings);
  for (const warning of new Set(warnings))
    reader.addWarning(undefined, warning, "Correct the template, or add the field to the test's message.");
}

/** Runs each test from an empty state. Each difference from its `fires` is added to its reader as an error. */
export function runRuleTests(readers: ListItemReader[], file: RulesFile): void {
  const database = new SimulationDatabase();
  for (const reader of readers) runRuleTest(reader, file, database);
  database.close();
}
