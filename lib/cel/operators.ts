// CEL's operators, under the names that the parser gives them. `time.ts` has the arithmetic of times.
import { truncateText } from "../util/text/truncate.ts";
import type { StepBudget } from "./budget.ts";
import { defineFunction, type Overload } from "./overload.ts";
import {
  convertJson,
  createInt,
  createJsonNumber,
  createUint,
  ErrorValue,
  getField,
  getNumber,
  getTypeName,
  isEqual,
  LongInteger,
  type Result,
  Time,
  Uint,
  type Value,
  type ValueTypes,
} from "./values.ts";

const MAX_QUOTED_KEY_LENGTH = 100;

/** JavaScript's operators, which take two `bigint` operands as well. */
type ArithmeticOperator = <Operand extends number | bigint>(left: Operand, right: Operand) => Operand;
const ARITHMETIC_OPERATORS = {
  "_+_": (left: number, right: number) => left + right,
  "_-_": (left: number, right: number) => left - right,
  "_*_": (left: number, right: number) => left * right,
  "_/_": (left: number, right: number) => left / right,
  "_%_": (left: number, right: number) => left % right,
} as Record<string, unknown> as Record<string, ArithmeticOperator>;

function isInteger(number: number | bigint): boolean {
  return typeof number === "bigint" || Number.isSafeInteger(number);
}

/** The one deviation from CEL: a double, which every JSON number is, may be combined with an integer. */
function defineArithmetic([name, applyOperator]: [string, ArithmeticOperator]): Overload {
  return defineFunction(name, ["dyn", "dyn"], (operands) => {
    const [left, right] = operands.map(getNumber);
    if (left === undefined || right === undefined) return undefined;
    if (operands.every((operand) => typeof operand === "bigint")) return createInt(applyOperator(left, right));
    if (operands.every((operand) => operand instanceof Uint)) return createUint(applyOperator(left, right));
    const hasLongInteger = operands.some((operand) => operand instanceof LongInteger);
    if (!hasLongInteger && typeof left !== "number" && typeof right !== "number") return undefined;
    const result = applyOperator(Number(left), Number(right));
    const needsPrecision = Number.isFinite(result) && (hasLongInteger || !Number.isSafeInteger(result));
    if (name === "_/_" || !needsPrecision || !isInteger(left) || !isInteger(right)) return result;
    return createJsonNumber(applyOperator(BigInt(left), BigInt(right)));
  });
}

function negateNumber([value]: [Value]): Result | undefined {
  if (typeof value === "bigint") return createInt(-value);
  if (typeof value === "number") return -value;
  return value instanceof LongInteger ? createJsonNumber(-value.value) : undefined;
}

/** Returns a number with the sign of `left - right`, which is NaN if either is. Undefined if they have no order. */
function compareValues(left: Value, right: Value): number | undefined {
  const leftNumber = getNumber(left);
  const rightNumber = getNumber(right);
  if (typeof leftNumber === "bigint" && typeof rightNumber === "bigint") return Number(leftNumber - rightNumber);
  if (leftNumber !== undefined && rightNumber !== undefined)
    return leftNumber === rightNumber ? 0 : Number(leftNumber) - Number(rightNumber);
  if (getTypeName(left) !== getTypeName(right)) return undefined;
  if (typeof left === "boolean") return Number(left) - Number(right);
  if (left instanceof Time) return Number(left.nanoseconds - (right as Time).nanoseconds);
  if (left instanceof Uint8Array) return Buffer.compare(left, right as Uint8Array);
  // UTF-8 sorts by code point, as CEL does. JavaScript's `<` sorts an emoji before U+E000.
  return typeof left === "string" ? Buffer.compare(Buffer.from(left), Buffer.from(right as string)) : undefined;
}

function defineComparison(name: string, isSatisfied: (order: number) => boolean): Overload {
  return defineFunction(name, ["dyn", "dyn"], (operands) => {
    const order = compareValues(operands[0], operands[1]);
    return order === undefined ? undefined : isSatisfied(order);
  });
}

function concatenateLists([left, right]: [unknown[], unknown[]], budget: StepBudget): unknown[] {
  budget.consume(left.length + right.length);
  return left.concat(right);
}

function getListItem([list, key]: [unknown[], Value]): Result | undefined {
  const index = getNumber(key);
  if (!Number.isInteger(Number(index))) return undefined;
  const item = list[Number(index)];
  return item === undefined ? new ErrorValue(`index ${index} is out of range`, true) : convertJson(item);
}

function getMapValue([map, key]: [ValueTypes["map"], Value]): Result {
  const value = getField(map, key);
  if (value !== undefined) return value;
  const keyText = typeof key === "string" ? truncateText(key, MAX_QUOTED_KEY_LENGTH) : getNumber(key);
  return new ErrorValue(`field not found: ${keyText ?? getTypeName(key)}`, true);
}

export const OPERATORS: Overload[] = [
  defineFunction("_==_", ["dyn", "dyn"], ([left, right], budget) => isEqual(left, right, budget)),
  defineFunction("_!=_", ["dyn", "dyn"], ([left, right], budget) => !isEqual(left, right, budget)),
  defineComparison("_<_", (order) => order < 0),
  defineComparison("_<=_", (order) => order <= 0),
  defineComparison("_>_", (order) => order > 0),
  defineComparison("_>=_", (order) => order >= 0),
  defineFunction("!_", ["bool"], ([value]) => !value),
  defineFunction("-_", ["dyn"], negateNumber),
  ...Object.entries(ARITHMETIC_OPERATORS).map(defineArithmetic),
  defineFunction("_+_", ["string", "string"], ([left, right]) => left + right),
  defineFunction("_+_", ["bytes", "bytes"], (operands) => Buffer.concat(operands)),
  defineFunction("_+_", ["list", "list"], concatenateLists),
  defineFunction("_[_]", ["list", "dyn"], getListItem),
  defineFunction("_[_]", ["map", "dyn"], getMapValue),
  defineFunction("@in", ["dyn", "list"], ([value, list], budget) =>
    list.some((item) => isEqual(value, convertJson(item), budget)),
  ),
  defineFunction("@in", ["dyn", "map"], ([key, map]) => getField(map, key) !== undefined),
];
