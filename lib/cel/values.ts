// The values of a condition. Lists and maps are parsed JSON, read in place, so that a large message is never copied.
import type { JsonObject } from "../util/json/values.ts";
import { STEP_COSTS, type StepBudget } from "./budget.ts";

export const TIMESTAMP = "google.protobuf.Timestamp";
export const DURATION = "google.protobuf.Duration";
const INTEGER_LIMIT = 2n ** 64n;

/** An integer whose CEL type is not `int`. */
class BoxedInteger {
  readonly value: bigint;

  constructor(value: bigint) {
    this.value = value;
  }
}

export class Uint extends BoxedInteger {}
/** A JSON integer that a double cannot hold exactly. Its CEL type is `double`, like that of any JSON number. */
export class LongInteger extends BoxedInteger {}

/** A duration, or a timestamp as the duration since the epoch. */
export class Time {
  readonly typeName: typeof TIMESTAMP | typeof DURATION;
  readonly nanoseconds: bigint;

  constructor(typeName: Time["typeName"], nanoseconds: bigint) {
    this.typeName = typeName;
    this.nanoseconds = nanoseconds;
  }
}

export class CelType {
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }
}

/** CEL's error value. It is returned rather than thrown, since `||`, `&&` and `exists` may discard it. */
export class ErrorValue {
  readonly reason: string;
  /** True if the input only lacks a field or a list item. */
  readonly isMissingField: boolean;

  constructor(reason: string, isMissingField = false) {
    this.reason = reason;
    this.isMissingField = isMissingField;
  }
}

/** A map literal is a `Map`, since its keys need not be strings. */
type MapValue = JsonObject | Map<Value, Value>;

/** The representation of each CEL type. */
export interface ValueTypes {
  null_type: null;
  bool: boolean;
  int: bigint;
  uint: Uint;
  double: number | LongInteger;
  string: string;
  bytes: Uint8Array;
  list: unknown[];
  map: MapValue;
  type: CelType;
  [TIMESTAMP]: Time;
  [DURATION]: Time;
}
export type Value = ValueTypes[keyof ValueTypes];
export type Result = Value | ErrorValue;

/** Truncates a double. Throws if `number` is out of range, as -2^63 is for a double. */
export function createInt(number: number | bigint): bigint {
  if (typeof number === "number" && Math.abs(number) < 2 ** 63) return BigInt(Math.trunc(number));
  if (typeof number === "bigint" && BigInt.asIntN(64, number) === number) return number;
  throw new Error(`${number} is outside the range of int`);
}

/** Truncates a double. Throws if `number` is out of range. */
export function createUint(number: number | bigint): Uint {
  if (!(number >= 0 && number < INTEGER_LIMIT)) throw new Error(`${number} is outside the range of uint`);
  return new Uint(typeof number === "number" ? BigInt(Math.trunc(number)) : number);
}

/** Returns `integer` as a JSON number: a `LongInteger` if it needs one and fits 64 bits, and otherwise a double. */
export function createJsonNumber(integer: bigint): number | LongInteger {
  const isLong = !Number.isSafeInteger(Number(integer)) && integer < INTEGER_LIMIT && integer > -INTEGER_LIMIT;
  return isLong ? new LongInteger(integer) : Number(integer);
}

function parseJsonNumber(digits: string): number | LongInteger {
  return /^-?\d{16,20}$/.test(digits) ? createJsonNumber(BigInt(digits)) : Number(digits);
}

/** Converts a variable, a list item or a field to a `Value`. Only numbers change. */
export function convertJson(json: unknown): Value {
  // Above 2^53, the digits that were parsed are the double's shortest form, and not its exact value.
  if (typeof json === "number") return Math.abs(json) > Number.MAX_SAFE_INTEGER ? parseJsonNumber(String(json)) : json;
  if (typeof json !== "object" || json === null || Object.getPrototypeOf(json) !== null) return json as Value;
  return JSON.isRawJSON(json) ? parseJsonNumber(json.rawJSON) : (json as JsonObject);
}

export function isMap(value: unknown): value is MapValue {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || value instanceof Map;
}

export function getTypeName(value: Value): keyof ValueTypes {
  if (typeof value === "string") return "string";
  if (typeof value === "number" || value instanceof LongInteger) return "double";
  if (typeof value === "bigint") return "int";
  if (typeof value === "boolean") return "bool";
  if (Array.isArray(value)) return "list";
  if (isMap(value)) return "map";
  if (value instanceof Uint) return "uint";
  if (value instanceof Time) return value.typeName;
  if (value instanceof Uint8Array) return "bytes";
  return value === null ? "null_type" : "type";
}

/** Returns the numeric value of an `int`, `uint` or `double`, and undefined for any other type. */
export function getNumber(value: Value): number | bigint | undefined {
  if (typeof value === "number" || typeof value === "bigint") return value;
  return value instanceof BoxedInteger ? value.value : undefined;
}

export function getKeys(map: MapValue, budget: StepBudget): Value[] {
  const keys = map instanceof Map ? [...map.keys()] : Object.keys(map);
  budget.consume(keys.length * STEP_COSTS.listedKey);
  return keys;
}

/** Returns the value at `key`, or undefined if `map` has no such key. A null value is present. */
export function getField(map: MapValue, key: Value): Value | undefined {
  if (!(map instanceof Map))
    return typeof key === "string" && Object.hasOwn(map, key) ? convertJson(map[key]) : undefined;
  const number = getNumber(key);
  if (number === undefined) return map.get(key);
  return map.entries().find(([candidate]) => isSameNumber(getNumber(candidate), number))?.[1];
}

function isSameNumber(left: number | bigint | undefined, right: number | bigint | undefined): boolean {
  if (left === undefined || right === undefined) return false;
  return typeof left === typeof right ? left === right : Number(left) === Number(right);
}

/** CEL's `==`: numbers compare by value across types, and values of any other two types are unequal. */
export function isEqual(left: Value, right: Value, budget: StepBudget): boolean {
  budget.consume(1);
  if (typeof left === "string") {
    if (typeof right === "string" && left.length === right.length)
      budget.consume(left.length * STEP_COSTS.comparedCharacter);
    return left === right;
  }
  if (getNumber(left) !== undefined) return isSameNumber(getNumber(left), getNumber(right));
  if (typeof left !== "object" || left === null) return left === right;
  if (getTypeName(left) !== getTypeName(right)) return false;
  if (Array.isArray(left)) {
    const items = right as unknown[];
    const isItemEqual = (item: unknown, index: number): boolean =>
      isEqual(convertJson(item), convertJson(items[index]), budget);
    return left.length === items.length && left.every(isItemEqual);
  }
  if (isMap(left)) return isMapEqual(left, right as MapValue, budget);
  if (left instanceof Uint8Array) {
    budget.consume(left.length * STEP_COSTS.comparedCharacter);
    return Buffer.compare(left, right as Uint8Array) === 0;
  }
  if (left instanceof Time) return left.nanoseconds === (right as Time).nanoseconds;
  return (left as CelType).name === (right as CelType).name;
}

function isMapEqual(left: MapValue, right: MapValue, budget: StepBudget): boolean {
  const keys = getKeys(left, budget);
  if (keys.length !== getKeys(right, budget).length) return false;
  return keys.every((key) => {
    const rightValue = getField(right, key);
    return rightValue !== undefined && isEqual(getField(left, key) as Value, rightValue, budget);
  });
}
