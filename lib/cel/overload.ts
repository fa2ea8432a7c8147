// Overloads of functions and operators, and the dispatch on the types of their operands.
import { getErrorMessage } from "../util/errors.ts";
import { getStepEstimator, STEP_COSTS, type StepBudget } from "./budget.ts";
import { ErrorValue, getTypeName, type Result, type Value, type ValueTypes } from "./values.ts";

export type Operation = (operands: Value[], budget: StepBudget) => Result;
type ParameterType = keyof ValueTypes | "dyn";
type Operands<Types extends ParameterType[]> = {
  [Index in keyof Types]: Types[Index] extends keyof ValueTypes ? ValueTypes[Types[Index]] : Value;
};

export interface Overload {
  name: string;
  /** A method's receiver is its first operand. */
  isMethod: boolean;
  /** `dyn` accepts any type. */
  parameterTypes: ParameterType[];
  /** Returns undefined to decline the operands. An exception becomes an `ErrorValue`. */
  apply(operands: Value[], budget: StepBudget): Result | undefined;
}

export function defineFunction<const Types extends ParameterType[]>(
  name: string,
  parameterTypes: Types,
  apply: (operands: Operands<Types>, budget: StepBudget) => Result | undefined,
): Overload {
  return { name, isMethod: false, parameterTypes, apply };
}

export const defineMethod: typeof defineFunction = (...definition) => ({
  ...defineFunction(...definition),
  isMethod: true,
});

function acceptsOperands({ parameterTypes }: Overload, operands: Value[]): boolean {
  for (let index = 0; index < parameterTypes.length; index++) {
    const type = parameterTypes[index];
    if (type !== "dyn" && type !== getTypeName(operands[index] as Value)) return false;
  }
  return true;
}

function getLength(operand: Value | undefined): number {
  return typeof operand === "string" || Array.isArray(operand) || operand instanceof Uint8Array ? operand.length : 0;
}

/** Applies the first of `overloads` that accepts the operands, after charging its worst case to the budget. */
export function createDispatcher(name: string, overloads: Overload[]): Operation {
  const estimateSteps = getStepEstimator(name);
  return (operands, budget) => {
    if (estimateSteps) {
      const stepCount = estimateSteps(getLength(operands[0]), getLength(operands[1]), getLength(operands[2]));
      budget.consume(STEP_COSTS.call + stepCount);
    }
    try {
      for (const overload of overloads) {
        const result = acceptsOperands(overload, operands) ? overload.apply(operands, budget) : undefined;
        if (result !== undefined) return result;
      }
    } catch (error) {
      // If `error` is the budget's, this throws it again.
      budget.consume(STEP_COSTS.slowCall);
      return new ErrorValue(getErrorMessage(error));
    }
    budget.consume(STEP_COSTS.call);
    return new ErrorValue(`"${name.replace(/[_@]/g, "")}" cannot take '(${operands.map(getTypeName).join(", ")})'`);
  };
}
