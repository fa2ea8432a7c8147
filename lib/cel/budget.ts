// The cost model of conditions. A step is about the time of one operator. Steps, unlike a timeout, give the same result
// on a loaded machine.

/** The budget of an evaluation grows with its input, up to about a second of CPU time. */
const BASE_STEPS = 2_000_000;
const STEPS_PER_INPUT_CHARACTER = 4;
const MAX_STEPS = 10_000_000;

export const STEP_COSTS = {
  /** A character that native code compares, copies or searches. */
  comparedCharacter: 1 / 64,
  /** A character that a function processes by itself. */
  scannedCharacter: 1 / 2,
  /** A character of text, for each instruction of the regular expression. */
  matchedCharacter: 1 / 8,
  /** A character of a regular expression that is compiled during the evaluation. */
  patternCharacter: 1000,
  /** A character of a path, whose components are each looked up in the file system. */
  pathCharacter: 50,
  listedKey: 8,
  call: 4,
  /** A call that creates an `Error`, or uses `Temporal` or `Intl`. */
  slowCall: 100,
};

/** Counts the steps of one evaluation. */
export class StepBudget {
  readonly #getInputLength: () => number;
  #consumedSteps = 0;
  #maxSteps: number | undefined;

  /** `getInputLength` is called only if the evaluation takes more than `BASE_STEPS`. */
  constructor(getInputLength: () => number) {
    this.#getInputLength = getInputLength;
  }

  /** Throws if fewer than `stepCount` steps remain, which ends the whole evaluation. */
  consume(stepCount: number): void {
    this.#consumedSteps += stepCount;
    if (this.#consumedSteps <= BASE_STEPS) return;
    this.#maxSteps ??= Math.min(MAX_STEPS, BASE_STEPS + STEPS_PER_INPUT_CHARACTER * this.#getInputLength());
    if (this.#consumedSteps > this.#maxSteps)
      throw new Error(`the condition exceeded its budget of ${this.#maxSteps} steps`);
  }
}

/** Returns the worst-case steps of a call, from the length of each operand. */
type StepEstimator = (first: number, second: number, third: number) => number;

const { comparedCharacter, scannedCharacter, pathCharacter, slowCall } = STEP_COSTS;
/** These take constant time, or charge the budget as they run. */
const UNESTIMATED_NAMES = ["_==_", "_!=_", "!_", "_[_]", "@in", "size", "matches", "dyn", "type"];

/** A search may compare the whole substring at each offset, 16 characters at a time. */
function estimateSearchSteps(textLength: number, searchLength: number): number {
  return textLength * Math.ceil(searchLength / 16) * comparedCharacter;
}

export function getStepEstimator(name: string): StepEstimator | undefined {
  if (UNESTIMATED_NAMES.includes(name)) return undefined;
  switch (name) {
    case "startsWith":
    case "endsWith":
      return (_first, second) => second * comparedCharacter;
    case "contains":
      return estimateSearchSteps;
    case "indexOf":
    case "lastIndexOf":
    case "split":
    case "replace":
      return (first, second, third) =>
        estimateSearchSteps(first, second) + first * scannedCharacter + (first + 1) * third * comparedCharacter;
    case "join":
      return (first, second) => first * second * comparedCharacter;
    case "format":
      return (first, second) => (first + second) * slowCall;
    case "isPathWithin":
      return (first, second) => (first + second) * pathCharacter;
  }
  if (name.startsWith("_")) return (first, second) => (first + second) * comparedCharacter;
  const fixedSteps = /^(get|timestamp|duration)/.test(name) ? slowCall : 0;
  return (first, second) => fixedSteps + (first + second) * scannedCharacter;
}
