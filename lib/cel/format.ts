// The `format` method of CEL's string extensions. Unlike in the specification, `%f` and `%e` also accept integers.
import { STEP_COSTS, type StepBudget } from "./budget.ts";
import { formatScalar } from "./conversions.ts";
import { CelType, convertJson, getField, getKeys, getNumber, getTypeName, isMap, type Value } from "./values.ts";

const INTEGER_RADIXES: Record<string, number> = { b: 2, o: 8, d: 10, x: 16 };

function formatValue(value: Value, budget: StepBudget): string {
  budget.consume(STEP_COSTS.call);
  if (typeof value === "string" || value instanceof Uint8Array)
    budget.consume(value.length * STEP_COSTS.scannedCharacter);
  if (Array.isArray(value)) return `[${value.map((item) => formatValue(convertJson(item), budget)).join(", ")}]`;
  if (isMap(value)) {
    const entries = getKeys(value, budget).map((key) => ({ key, name: formatValue(key, budget) }));
    entries.sort((a, b) => a.name.localeCompare(b.name));
    return `{${entries.map(({ key, name }) => `${name}: ${formatValue(getField(value, key) as Value, budget)}`).join(", ")}}`;
  }
  if (value instanceof Uint8Array) return new TextDecoder().decode(value);
  return value instanceof CelType ? value.name : (formatScalar(value) ?? "null");
}

function formatDouble(number: number, verb: string, precision: number): string {
  if (!Number.isFinite(number)) return String(number);
  if (verb === "e") return number.toExponential(precision).replace(/(?<=e[+-])\d$/, "0$&");
  const digits = { minimumFractionDigits: precision, maximumFractionDigits: precision };
  return number.toLocaleString("en-US", { ...digits, roundingMode: "halfEven", useGrouping: false });
}

/** Undefined if `verb` is unknown, or does not accept the type of `value`. */
function formatClause(value: Value, verb: string, precision: number, budget: StepBudget): string | undefined {
  if (verb === "s") return formatValue(value, budget);
  if (verb === "X") return formatClause(value, "x", precision, budget)?.toUpperCase();
  if (verb === "b" && typeof value === "boolean") return value ? "1" : "0";
  if (verb === "x" && (typeof value === "string" || value instanceof Uint8Array)) {
    budget.consume(value.length * STEP_COSTS.scannedCharacter);
    return Buffer.from(value as string).toString("hex");
  }
  const number = getNumber(value);
  if (verb === "f" || verb === "e") {
    if (value === "NaN" || value === "Infinity" || value === "-Infinity") return value;
    return number === undefined ? undefined : formatDouble(Number(number), verb, precision);
  }
  if (verb === "d" && typeof number === "number" && !Number.isFinite(number)) return String(number);
  return typeof number === "bigint" && INTEGER_RADIXES[verb] ? number.toString(INTEGER_RADIXES[verb]) : undefined;
}

export function formatText([template, values]: [string, unknown[]], budget: StepBudget): string {
  let valueCount = 0;
  const text = template.replace(/%(?:\.(\d*))?(.?)/gs, (clause, precision = "6", verb) => {
    if (clause === "%%") return "%";
    if (valueCount === values.length) throw new Error(`format has more clauses than its ${values.length} values`);
    const value = convertJson(values[valueCount++]);
    const clauseText = formatClause(value, verb, Number(precision), budget);
    if (clauseText === undefined) throw new Error(`the format clause "%${verb}" cannot take ${getTypeName(value)}`);
    return clauseText;
  });
  if (valueCount < values.length) throw new Error(`format has ${values.length} values for ${valueCount} clauses`);
  return text;
}
