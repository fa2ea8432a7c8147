import { RE2JS } from "re2js";
import type { JsonObject } from "../util/json/values.ts";

/** Returns how `value` violates the constraint, as a predicate such as "is less than 1", or undefined. */
type Constraint = (value: never) => string | undefined;

/** A keyword with a numeric bound. `#` in `message` is the bound. */
type BoundKeyword = [keyword: string, message: string, isViolated: (value: never, bound: number) => boolean];

/** The remaining cost allowed for one validation. */
export interface ValidationBudget {
  steps: number;
  /** Regex matching is slow, so it has its own budget. Once that is spent, `pattern` is not validated. */
  regexSteps: number;
}

const MAX_PATTERN_LENGTH = 2000;

/** Above 2^53, a `value` may equal `bound` only through rounding, so that does not count. */
function isExactlyEqual(value: number, bound: number): boolean {
  return value === bound && Math.abs(value) <= Number.MAX_SAFE_INTEGER;
}

/** Allows for rounding error, and accepts a quotient that is too large to test. */
function hasRemainder(value: number, divisor: number): boolean {
  const quotient = value / divisor;
  return Math.abs(quotient) < 1e9 && Math.abs(quotient - Math.round(quotient)) > 1e-6;
}

/** Servers count code points or UTF-16 code units, so each length bound uses the more permissive count. */
function isLongerThan(text: string, bound: number): boolean {
  return text.length > bound && (text.length > 2 * bound || [...text].length > bound);
}

/** By the JSON type that they apply to. */
const BOUND_KEYWORDS: Record<string, BoundKeyword[]> = {
  number: [
    ["minimum", "is less than #", (value, bound) => value < bound],
    ["maximum", "is greater than #", (value, bound) => value > bound],
    ["exclusiveMinimum", "is not greater than #", (value, bound) => value < bound || isExactlyEqual(value, bound)],
    ["exclusiveMaximum", "is not less than #", (value, bound) => value > bound || isExactlyEqual(value, bound)],
    ["multipleOf", "is not a multiple of #", hasRemainder],
  ],
  string: [
    ["minLength", "is shorter than # characters", (text: string, bound) => text.length < bound],
    ["maxLength", "is longer than # characters", isLongerThan],
  ],
  array: [
    ["minItems", "has too few items (at least #)", (items: unknown[], bound) => items.length < bound],
    ["maxItems", "has too many items (at most #)", (items: unknown[], bound) => items.length > bound],
  ],
};

function createBoundConstraints(schema: JsonObject, valueType: string): Constraint[] {
  const bounds = { ...schema };
  // In OpenAPI and draft 4, `true` makes `minimum` or `maximum` exclusive.
  if (schema.exclusiveMinimum === true) bounds.exclusiveMinimum = schema.minimum;
  if (schema.exclusiveMaximum === true) bounds.exclusiveMaximum = schema.maximum;
  return (BOUND_KEYWORDS[valueType] ?? []).flatMap(([keyword, message, isViolated]): Constraint[] => {
    const bound = bounds[keyword];
    if (typeof bound !== "number") return [];
    return [(value) => (isViolated(value, bound) ? message.replace("#", String(bound)) : undefined)];
  });
}

/** RE2 matches in linear time. A `pattern` that it rejects, or parses differently from JavaScript, is skipped. */
function createPatternConstraints(pattern: unknown, budget: ValidationBudget): Constraint[] {
  if (typeof pattern !== "string" || pattern.length > MAX_PATTERN_LENGTH || /\[\^?\]/.test(pattern)) return [];
  let regex: RE2JS;
  try {
    regex = RE2JS.compile(pattern);
  } catch {
    return [];
  }
  const size = regex.programSize();
  budget.steps -= size;
  const isAccepted = (text: string): boolean => {
    if (budget.regexSteps < size * text.length) return true;
    budget.regexSteps -= size * text.length;
    // Languages disagree about what \w, \s and $ match outside printable ASCII.
    return /[^ -~]/.test(text) || regex.test(text);
  };
  return [(text) => (isAccepted(text) ? undefined : `does not match ${pattern}`)];
}

function findDuplicateItem(items: unknown[], budget: ValidationBudget): string | undefined {
  const serializedItems = new Set<string>();
  for (const item of items) {
    const text = JSON.stringify(item);
    if (serializedItems.has(text)) return `repeats the item at index ${serializedItems.size}`;
    serializedItems.add(text);
    budget.steps -= text.length;
  }
  return undefined;
}

/** Creates the constraints of `schema` that apply to a value of the JSON type `valueType`. */
export function createConstraints(schema: JsonObject, valueType: string, budget: ValidationBudget): Constraint[] {
  const constraints = createBoundConstraints(schema, valueType);
  if (valueType === "string") constraints.push(...createPatternConstraints(schema.pattern, budget));
  if (valueType === "array" && schema.uniqueItems === true) constraints.push((list) => findDuplicateItem(list, budget));
  return constraints;
}
