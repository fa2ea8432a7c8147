// Conversions between scalar types. `time.ts` has those to timestamps and durations.
import { truncateText } from "../util/text/truncate.ts";
import { defineFunction, type Overload } from "./overload.ts";
import { CelType, createInt, createUint, getNumber, getTypeName, TIMESTAMP, Time, type Value } from "./values.ts";

const MAX_QUOTED_LENGTH = 60;

export function createConversionError(text: string, typeName: string): Error {
  return new Error(`cannot convert ${JSON.stringify(truncateText(text, MAX_QUOTED_LENGTH, "…"))} to ${typeName}`);
}

function parseInteger(text: string, typeName: "int" | "uint"): bigint {
  if (!(typeName === "int" ? /^[+-]?\d{1,40}$/ : /^\d{1,40}$/).test(text)) throw createConversionError(text, typeName);
  return BigInt(text);
}

function parseDouble([text]: [string]): number {
  if (/^[+-]?inf(inity)?$/i.test(text)) return text.startsWith("-") ? -Infinity : Infinity;
  if (/^nan$/i.test(text)) return Number.NaN;
  if (/^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(text) && Number.isFinite(Number(text))) return Number(text);
  throw createConversionError(text, "double");
}

function parseBoolean([text]: [string]): boolean {
  if (!/^(true|True|TRUE|t|1|false|False|FALSE|f|0)$/.test(text)) throw createConversionError(text, "bool");
  return /^[tT1]/.test(text);
}

/** Defines the conversion `name` from `int`, `uint` and `double`. */
function defineNumberConversion(name: string, convertNumber: (number: number | bigint) => Value): Overload {
  return defineFunction(name, ["dyn"], ([value]) => {
    const number = getNumber(value);
    return number === undefined ? undefined : convertNumber(number);
  });
}

/** The JSON form of protocol buffers, whose fraction has 0, 3, 6 or 9 digits. */
function formatTime({ typeName, nanoseconds }: Time): string {
  const digits = String(nanoseconds < 0n ? -nanoseconds : nanoseconds).padStart(10, "0");
  const text =
    typeName === TIMESTAMP
      ? new Temporal.Instant(nanoseconds).toString({ fractionalSecondDigits: 9 })
      : `${nanoseconds < 0n ? "-" : ""}${digits.slice(0, -9)}.${digits.slice(-9)}s`;
  return text.replace(/\.?(000)+(?=[Zs])/, "");
}

/** Undefined for null, bytes, a type, a list or a map. */
export function formatScalar(value: Value): string | undefined {
  if (typeof value === "string" || typeof value === "boolean") return String(value);
  return value instanceof Time ? formatTime(value) : getNumber(value)?.toString();
}

export const CONVERSION_FUNCTIONS: Overload[] = [
  defineNumberConversion("int", createInt),
  defineNumberConversion("uint", createUint),
  defineNumberConversion("double", Number),
  defineFunction("int", ["string"], ([text]) => createInt(parseInteger(text, "int"))),
  defineFunction("uint", ["string"], ([text]) => createUint(parseInteger(text, "uint"))),
  defineFunction("double", ["string"], parseDouble),
  defineFunction("bool", ["bool"], ([value]) => value),
  defineFunction("bool", ["string"], parseBoolean),
  defineFunction("bytes", ["bytes"], ([bytes]) => bytes),
  defineFunction("bytes", ["string"], ([text]) => Buffer.from(text)),
  defineFunction("string", ["bytes"], ([bytes]) => new TextDecoder("utf-8", { fatal: true }).decode(bytes)),
  defineFunction("string", ["dyn"], ([value]) => formatScalar(value)),
  defineFunction("dyn", ["dyn"], ([value]) => value),
  defineFunction("type", ["dyn"], ([value]) => new CelType(getTypeName(value))),
];
