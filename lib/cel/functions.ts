// Resolves the name of a function or an operator to its overloads.
import { RE2JS } from "re2js";
import { STEP_COSTS, type StepBudget } from "./budget.ts";
import { CONVERSION_FUNCTIONS } from "./conversions.ts";
import { formatText } from "./format.ts";
import { LOCATION_FUNCTIONS } from "./locations.ts";
import { OPERATORS } from "./operators.ts";
import { createDispatcher, defineFunction, defineMethod, type Operation, type Overload } from "./overload.ts";
import { countCodePoints, STRING_FUNCTIONS } from "./strings.ts";
import { TIME_FUNCTIONS } from "./time.ts";
import { getKeys, isMap, type Value } from "./values.ts";

function getSize([value]: [Value], budget: StepBudget): bigint | undefined {
  if (Array.isArray(value) || value instanceof Uint8Array) return BigInt(value.length);
  if (isMap(value)) return BigInt(getKeys(value, budget).length);
  if (typeof value !== "string") return undefined;
  budget.consume(value.length * STEP_COSTS.scannedCharacter);
  return countCodePoints(value);
}

const OVERLOADS = Map.groupBy(
  [
    ...OPERATORS,
    ...STRING_FUNCTIONS,
    ...CONVERSION_FUNCTIONS,
    ...TIME_FUNCTIONS,
    ...LOCATION_FUNCTIONS,
    defineFunction("size", ["dyn"], getSize),
    defineMethod("size", ["dyn"], getSize),
    defineMethod("format", ["string", "list"], formatText),
  ],
  ({ name }) => name,
);

/** A constant pattern is compiled once, and throws here if it is invalid. */
function defineMatches(constantPattern: string | undefined): Overload[] {
  const constantRegex = constantPattern === undefined ? undefined : RE2JS.compile(constantPattern);
  function matchText([text, pattern]: [string, string], budget: StepBudget): boolean {
    if (!constantRegex) budget.consume(pattern.length * STEP_COSTS.patternCharacter);
    const regex = constantRegex ?? RE2JS.compile(pattern);
    budget.consume(text.length * regex.programSize() * STEP_COSTS.matchedCharacter);
    return regex.test(text);
  }
  return [defineFunction, defineMethod].map((define) => define("matches", ["string", "string"], matchText));
}

export interface CallSignature {
  name: string;
  isMethod: boolean;
  /** Includes a method's receiver. */
  operandCount: number;
  /** The last operand, if it is a string literal. */
  constantPattern?: string;
}

/** Throws if `name` is unknown, or if it is `matches` and `constantPattern` is an invalid regex. */
export function resolveFunction({ name, isMethod, operandCount, constantPattern }: CallSignature): Operation {
  const overloads = name === "matches" ? defineMatches(constantPattern) : OVERLOADS.get(name);
  if (!overloads) throw new Error(`unknown function "${name}"`);
  const isCandidate = (overload: Overload): boolean =>
    overload.isMethod === isMethod && overload.parameterTypes.length === operandCount;
  return createDispatcher(name, overloads.filter(isCandidate));
}
