// Compiles the syntax tree of a CEL condition into closures. Only the library's parser is used. Its evaluator has no
// cost limit and treats a null field as absent, and its functions take 7 ms to load.
import { parse } from "@bufbuild/cel";
import { getErrorMessage } from "../util/errors.ts";
import { formatSuggestion } from "../util/text/suggest.ts";
import { StepBudget } from "./budget.ts";
import { resolveFunction } from "./functions.ts";
import type { Operation } from "./overload.ts";
import {
  CelType,
  convertJson,
  ErrorValue,
  getField,
  getKeys,
  getTypeName,
  isMap,
  type Result,
  Uint,
  type Value,
} from "./values.ts";

/** The result of a condition, or why it has none. `isMissingField` is true if the input only lacks a field. */
export type ConditionResult = boolean | { reason: string; isMissingField: boolean };

export interface Condition<Input> {
  (input: Input): ConditionResult;
  /** The reason for each field that evaluations have looked up and that no input has had, as after a typo. */
  listAbsentFields(): string[];
}

/** The outcomes so far of one field selection or index in a condition. */
interface FieldLookup {
  wasFound: boolean;
  missingReason?: string;
}

/** The names that a condition may use, and how to read each from an `Input`. */
export interface ConditionVariables<Input> {
  /** The name of the input in error messages, such as "the message". */
  subject: string;
  /** Returns the number of characters in the input, which scales the budget. */
  getLength(input: Input): number;
  strings: Record<string, (input: Input) => string>;
  /** Each returns parsed JSON, or undefined if the input has none. The first is the one that errors suggest. */
  json: Record<string, (input: Input) => unknown>;
}

type Expr = ReturnType<typeof parse>["expr"];
type ExprOfKind<Kind> = Extract<Expr["exprKind"], { case: Kind }>["value"];

/** The state of one evaluation. `locals` holds the loop variables and accumulators that are in scope. */
interface Frame<Input> {
  input: Input;
  locals: Result[];
  budget: StepBudget;
}
type Evaluator<Input> = (frame: Frame<Input>) => Result;

const TYPE_NAMES = ["null_type", "bool", "int", "uint", "double", "string", "bytes", "list", "map", "type"];
const KEY_TYPE_NAMES = ["string", "int", "uint", "bool"];

function getIdentifier(expr: Expr | undefined): string | undefined {
  return expr?.exprKind.case === "identExpr" ? expr.exprKind.value.name : undefined;
}

function createBooleanError(value: Result): ErrorValue {
  return value instanceof ErrorValue ? value : new ErrorValue(`expected a bool, not ${getTypeName(value)}`);
}

/** Creates a map from its alternating keys and values. */
function createMap(keysAndValues: Value[]): Result {
  const map = new Map<Value, Value>();
  for (let index = 0; 2 * index < keysAndValues.length; index++) {
    const [key, value] = keysAndValues.slice(2 * index, 2 * index + 2) as [Value, Value];
    const typeName = getTypeName(key);
    if (!KEY_TYPE_NAMES.includes(typeName)) return new ErrorValue(`a map key cannot be of type ${typeName}`);
    if (getField(map, key) !== undefined) return new ErrorValue(`the map key at index ${index} is a duplicate`);
    map.set(key, value);
  }
  return map;
}

/** The step of `map` and `filter`, `@result + [item]`. Nothing else refers to `@result`, so it is mutated. */
function appendItems(operands: Value[]): Result {
  const [accumulator, items] = operands as [Value[], Value[]];
  accumulator.push(...items);
  return accumulator;
}

class Compiler<Input> {
  readonly fieldLookups: FieldLookup[] = [];
  readonly #variables: ConditionVariables<Input>;
  /** The name at each index of `Frame.locals`. */
  readonly #localNames: string[] = [];
  #nodeCount = 0;

  constructor(variables: ConditionVariables<Input>) {
    this.#variables = variables;
  }

  compileExpression(expr: Expr | undefined): Evaluator<Input> {
    this.#nodeCount++;
    switch (expr?.exprKind.case) {
      case "constExpr":
        return this.#compileConstant(expr.exprKind.value);
      case "identExpr":
        return this.#compileIdentifier(expr.exprKind.value.name);
      case "selectExpr":
        return this.#trackLookup(this.#compileSelection(expr.exprKind.value));
      case "callExpr":
        return this.#compileCall(expr.exprKind.value);
      case "listExpr":
        return this.#compileOperation(expr.exprKind.value.elements, (items) => items);
      case "structExpr":
        return this.#compileMap(expr.exprKind.value);
      case "comprehensionExpr":
        return this.#compileComprehension(expr.exprKind.value);
      default:
        throw new Error("the expression is incomplete");
    }
  }

  #trackLookup<Args extends unknown[]>(readField: (...args: Args) => Result): (...args: Args) => Result {
    const lookup: FieldLookup = { wasFound: false };
    this.fieldLookups.push(lookup);
    return (...args) => {
      const value = readField(...args);
      if (!(value instanceof ErrorValue)) lookup.wasFound = true;
      else if (value.isMissingField) lookup.missingReason = value.reason;
      return value;
    };
  }

  /** Evaluates `operands` in order, and passes their values to `apply`. The first error is the result instead. */
  #compileOperation(operands: (Expr | undefined)[], apply: Operation): Evaluator<Input> {
    const evaluators = operands.map((operand) => this.compileExpression(operand));
    return (frame) => {
      const values: Value[] = [];
      for (const evaluate of evaluators) {
        const value = evaluate(frame);
        if (value instanceof ErrorValue) return value;
        values.push(value);
      }
      return apply(values, frame.budget);
    };
  }

  #compileConstant({ constantKind }: ExprOfKind<"constExpr">): Evaluator<Input> {
    if (constantKind.case === "nullValue") return () => null;
    const value = constantKind.case === "uint64Value" ? new Uint(constantKind.value) : (constantKind.value as Value);
    return () => value;
  }

  /** `path` is the whole dotted path that starts with `name`, for the error if the variable is absent. */
  #compileIdentifier(name: string, path = name): Evaluator<Input> {
    const index = this.#localNames.lastIndexOf(name);
    if (index >= 0) return ({ locals }) => locals[index] as Result;
    const { subject, strings, json } = this.#variables;
    const readers = new Map(Object.entries({ ...json, ...strings }));
    const readVariable = readers.get(name);
    if (TYPE_NAMES.includes(name)) return () => new CelType(name);
    if (!readVariable) throw new Error(`unknown name "${name}". ${formatSuggestion(name, [...readers.keys()])}`.trim());
    if (path !== name && name in strings)
      throw new Error(`${name} is text; the fields of JSON are in "${Object.keys(json)[0]}"`);
    const missing = new ErrorValue(`${subject} has no ${path}`, true);
    return ({ input }) => {
      const value = readVariable(input);
      return value === undefined ? missing : convertJson(value);
    };
  }

  /** Compiles a whole chain such as `data.labels.pod`, or `has()` of one. */
  #compileSelection({ operand, field, testOnly }: ExprOfKind<"selectExpr">): Evaluator<Input> {
    const fields = [field];
    let root = operand;
    for (; root?.exprKind.case === "selectExpr" && !root.exprKind.value.testOnly; root = root.exprKind.value.operand)
      fields.unshift(root.exprKind.value.field);
    this.#nodeCount += fields.length;
    const name = getIdentifier(root);
    const isVariable = name !== undefined && !this.#localNames.includes(name);
    const path = [name, ...fields].join(".");
    const evaluateRoot = isVariable ? this.#compileIdentifier(name, path) : this.compileExpression(root);
    const reason = isVariable ? `${this.#variables.subject} has no ${path}` : `field not found: ${fields.join(".")}`;
    const missing = new ErrorValue(reason, true);
    return (frame) => {
      let value: Result | undefined = evaluateRoot(frame);
      if (value instanceof ErrorValue) return testOnly && isVariable ? false : value;
      for (const key of fields) {
        if (value === undefined || value === null) return testOnly ? false : missing;
        if (!isMap(value)) return missing;
        value = getField(value, key);
      }
      if (testOnly) return value !== undefined;
      return value === undefined ? missing : value;
    };
  }

  #compileCall({ function: name, target, args }: ExprOfKind<"callExpr">): Evaluator<Input> {
    if (name === "has") throw new Error("has() takes a dotted path; for another key, write 'key' in data.labels");
    if (name === "_&&_" || name === "_||_") return this.#compileLogic(args, name === "_||_");
    if (name === "_?_:_") return this.#compileConditional(args);
    if (name === "@not_strictly_false") {
      const evaluateOperand = this.compileExpression(args[0]);
      return (frame) => evaluateOperand(frame) !== false;
    }
    if (name === "_+_" && getIdentifier(args[0]) === "@result" && args[1]?.exprKind.case === "listExpr")
      return this.#compileOperation(args, appendItems);
    const isQualified = getIdentifier(target) === "strings" && !this.#localNames.includes("strings");
    const isMethod = target !== undefined && !isQualified;
    const lastArgument = args.at(-1)?.exprKind;
    const constant = lastArgument?.case === "constExpr" ? lastArgument.value.constantKind.value : undefined;
    const constantPattern = typeof constant === "string" ? constant : undefined;
    const operands = isMethod ? [target, ...args] : args;
    const signature = { name: isQualified ? `strings.${name}` : name, isMethod, operandCount: operands.length };
    const applyFunction = resolveFunction({ ...signature, constantPattern });
    return this.#compileOperation(operands, name === "_[_]" ? this.#trackLookup(applyFunction) : applyFunction);
  }

  /** Compiles `&&` or `||`. An operand equal to `decisiveValue` decides the result, even after an error. */
  #compileLogic(args: Expr[], decisiveValue: boolean): Evaluator<Input> {
    const operands = args.map((operand) => this.compileExpression(operand));
    return (frame) => {
      let firstError: ErrorValue | undefined;
      for (const evaluateOperand of operands) {
        const value = evaluateOperand(frame);
        if (value === decisiveValue) return value;
        if (typeof value !== "boolean") firstError ??= createBooleanError(value);
      }
      return firstError ?? !decisiveValue;
    };
  }

  #compileConditional([condition, ifTrue, ifFalse]: Expr[]): Evaluator<Input> {
    const evaluateCondition = this.compileExpression(condition);
    const evaluateIfTrue = this.compileExpression(ifTrue);
    const evaluateIfFalse = this.compileExpression(ifFalse);
    return (frame) => {
      const value = evaluateCondition(frame);
      if (typeof value !== "boolean") return createBooleanError(value);
      return value ? evaluateIfTrue(frame) : evaluateIfFalse(frame);
    };
  }

  #compileMap({ messageName, entries }: ExprOfKind<"structExpr">): Evaluator<Input> {
    if (messageName) throw new Error(`unknown name "${messageName}"`);
    const keysAndValues = entries.flatMap(({ keyKind, value }) => [keyKind.value as Expr, value]);
    return this.#compileOperation(keysAndValues, createMap);
  }

  /** Compiles the loop that the parser expands each macro to: `all`, `exists`, `exists_one`, `map` and `filter`. */
  #compileComprehension(loop: ExprOfKind<"comprehensionExpr">): Evaluator<Input> {
    const evaluateRange = this.compileExpression(loop.iterRange);
    const evaluateInitialValue = this.compileExpression(loop.accuInit);
    const itemIndex = this.#localNames.push(loop.accuVar, loop.iterVar) - 1;
    const accumulatorIndex = itemIndex - 1;
    const outerNodeCount = this.#nodeCount;
    const evaluateCondition = this.compileExpression(loop.loopCondition);
    const evaluateStep = this.compileExpression(loop.loopStep);
    const stepsPerItem = this.#nodeCount - outerNodeCount;
    const evaluateResult = this.compileExpression(loop.result);
    this.#localNames.length = accumulatorIndex;
    return (frame) => {
      const range = evaluateRange(frame);
      if (range instanceof ErrorValue) return range;
      const items = isMap(range) ? getKeys(range, frame.budget) : range;
      if (!Array.isArray(items)) return new ErrorValue(`cannot iterate over ${getTypeName(range)}`);
      frame.locals[accumulatorIndex] = evaluateInitialValue(frame);
      for (const item of items) {
        if (evaluateCondition(frame) !== true) break;
        frame.budget.consume(stepsPerItem);
        frame.locals[itemIndex] = convertJson(item);
        frame.locals[accumulatorIndex] = evaluateStep(frame);
      }
      return evaluateResult(frame);
    };
  }
}

function parseSource(source: string): Expr {
  try {
    return parse(source).expr;
  } catch (error) {
    const message = getErrorMessage(error).replace(/^<input>:1:(\d+)/, "at character $1");
    throw new Error(message.replace(/^<input>:(\d+):(\d+)/, "at character $2 of line $1"));
  }
}

/** Compiles a CEL condition. Throws for a syntax error, an unknown name or function, and an invalid constant regex. */
export function compileCondition<Input>(source: string, variables: ConditionVariables<Input>): Condition<Input> {
  const compiler = new Compiler(variables);
  const evaluate = compiler.compileExpression(parseSource(source));
  const listAbsentFields = (): string[] =>
    compiler.fieldLookups.flatMap(({ wasFound, missingReason }) => (wasFound ? [] : (missingReason ?? [])));
  const evaluateCondition = (input: Input): ConditionResult => {
    const budget = new StepBudget(() => variables.getLength(input));
    try {
      const result = evaluate({ input, locals: [], budget });
      return typeof result === "boolean" ? result : { ...createBooleanError(result) };
    } catch (error) {
      return { reason: getErrorMessage(error), isMissingField: false };
    }
  };
  return Object.assign(evaluateCondition, { listAbsentFields });
}
