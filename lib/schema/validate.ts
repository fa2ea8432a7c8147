// A partial JSON Schema validator. It rejects only what the server certainly would, and ignores keywords such as
// `format`, `not` and `if`. It runs in the shared daemon, so its cost is linear in the arguments for any schema.
import { isObject, type JsonObject, toNativeNumbers } from "../util/json/values.ts";
import { findClosestMatch } from "../util/text/suggest.ts";
import { createConstraints, type ValidationBudget } from "./constraints.ts";
import {
  collectBranches,
  getDeclaredTypes,
  getEnumValues,
  getJsonType,
  getParameters,
  getRequiredNames,
  isNullable,
  resolveLocalRef,
} from "./introspect.ts";
import {
  describeValidationError,
  type SchemaErrorDescription,
  selectClosestError,
  type ValidationError,
} from "./validation-error.ts";

interface ValidationOptions {
  /** Accepts an undeclared name that resembles a declared one, if the schema allows it. Default false. */
  allowTypos?: boolean;
  /** Rejects arguments whose validation exceeds the budget or the stack, instead of accepting them. Default false. */
  failClosed?: boolean;
}

type Validator<T = unknown> = (value: T) => ValidationError | undefined;

const BASE_STEPS = 100_000;
const STEPS_PER_CHARACTER = 4;
const MAX_REGEX_STEPS = 200_000;
const MAX_TYPO_NAME_LENGTH = 64;
const MAX_CACHED_NAME_COUNT = 1000;

function estimateJsonLength(value: unknown): number {
  if (typeof value === "string") return 2 + value.length;
  if (typeof value !== "object" || value === null) return 2;
  let length = 2;
  for (const item of Array.isArray(value) ? value : Object.values(value)) length += estimateJsonLength(item);
  return length;
}

function prependPath(segment: string | number, error: ValidationError): ValidationError {
  error.path.unshift(segment);
  return error;
}

/** Returns the validators of the `type` keyword for values of the JSON type `valueType`. */
function compileType(schema: JsonObject, valueType: string): Validator[] {
  const expectedTypes = getDeclaredTypes(schema);
  if (expectedTypes.length === 0 || expectedTypes.includes(valueType)) return [];
  const acceptsInteger = valueType === "number" && expectedTypes.includes("integer");
  const hasFraction = (value: unknown): boolean => Math.abs(toNativeNumbers(value as number) % 1) > 0;
  return [(value) => (acceptsInteger && !hasFraction(value) ? undefined : { path: [], value, expectedTypes })];
}

/** Returns the validators of `enum` and `const`. An array or object is not compared with listed ones. */
function compileEnum(schema: JsonObject, valueType: string): Validator[] {
  const enumValues = getEnumValues([schema]);
  const enumSet = new Set(enumValues);
  const needsDeepComparison = enumValues.some(
    (item) => typeof item === "object" && item !== null && getJsonType(item) === valueType,
  );
  if (enumSet.size === 0 || needsDeepComparison) return [];
  return [(value) => (enumSet.has(toNativeNumbers(value)) ? undefined : { path: [], value, enumValues })];
}

/** Compiles a schema to validators lazily: each subschema when a value first reaches it. */
class SchemaValidator {
  readonly #root: JsonObject;
  readonly #budget: ValidationBudget = { steps: 0, regexSteps: 0 };
  readonly #branchValidators = new Map<unknown, Validator>();
  readonly #validateRoot: Validator;
  #allowTypos = false;

  constructor(schema: JsonObject) {
    this.#root = toNativeNumbers(schema);
    this.#validateRoot = this.#compileValue(this.#root);
  }

  /** Throws a `RangeError` if the budget or the stack is exhausted. */
  validate(args: JsonObject, allowTypos: boolean): ValidationError | undefined {
    this.#allowTypos = allowTypos;
    this.#budget.steps = BASE_STEPS + STEPS_PER_CHARACTER * estimateJsonLength(args);
    this.#budget.regexSteps = MAX_REGEX_STEPS;
    return this.#validateRoot(args);
  }

  #consumeSteps(stepCount: number): void {
    this.#budget.steps -= stepCount;
    if (this.#budget.steps < 0) throw new RangeError("the validation exceeded its step budget");
  }

  /** Returns a validator that dispatches on the JSON type of a value, and calls `compile` once for each type. */
  #dispatchByType(compile: (valueType: string) => Validator<never>[]): Validator {
    const validatorsByType: Record<string, Validator<never>[]> = {};
    return (value) => {
      const valueType = getJsonType(value);
      validatorsByType[valueType] ??= compile(valueType);
      this.#consumeSteps(1 + validatorsByType[valueType].length);
      for (const validate of validatorsByType[valueType]) {
        const error = validate(value as never);
        if (error) return error;
      }
      return undefined;
    };
  }

  /** Compiles the whole schema of a value. Typos are detected here, since a name may be declared in any branch. */
  #compileValue(schema: unknown): Validator {
    return this.#dispatchByType((valueType) => [
      ...(valueType === "object" ? this.#compileTypoDetection(schema) : []),
      ...this.#compileKeywords(schema, valueType),
    ]);
  }

  /** Compiles a subschema that `$ref`, `allOf`, `anyOf` or `oneOf` applies to the same value. */
  #compileBranch(schema: unknown): Validator {
    return this.#branchValidators.getOrInsertComputed(schema, () =>
      this.#dispatchByType((valueType) => this.#compileKeywords(schema, valueType)),
    );
  }

  #compileKeywords(schema: unknown, valueType: string): Validator<never>[] {
    if (schema === false) return [(value) => ({ path: [], value, violation: "is not allowed" })];
    if (!isObject(schema) || (valueType === "null" && isNullable(schema))) return [];
    // Drafts before 2019-09 ignore the siblings of `$ref`.
    if (schema.$ref !== undefined) return [this.#compileBranch(resolveLocalRef(schema, this.#root))];
    const { allOf, anyOf, oneOf } = schema;
    return [
      ...compileType(schema, valueType),
      ...compileEnum(schema, valueType),
      ...(valueType === "array" ? [this.#compileItems(schema)] : []),
      ...(valueType === "object" ? [this.#compileProperties(schema)] : []),
      ...this.#compileConstraints(schema, valueType),
      ...(Array.isArray(allOf) ? allOf.map((branch) => this.#compileBranch(branch)) : []),
      // Generators emit `oneOf` for overlapping alternatives, so it is validated as `anyOf`.
      ...[anyOf, oneOf].filter(Array.isArray).map((alternatives) => this.#compileAnyOf(alternatives)),
    ];
  }

  #compileConstraints(schema: JsonObject, valueType: string): Validator<never>[] {
    return createConstraints(schema, valueType, this.#budget).map((constraint) => (value) => {
      const violation = constraint(valueType === "number" ? toNativeNumbers(value) : value);
      return violation ? { path: [], value, violation } : undefined;
    });
  }

  #compileAnyOf(alternatives: unknown[]): Validator {
    const validators = alternatives.map((alternative) => this.#compileBranch(alternative));
    return (value) => {
      const errors: ValidationError[] = [];
      for (const validate of validators) {
        const error = validate(value);
        if (!error) return undefined;
        errors.push(error);
      }
      return selectClosestError(errors);
    };
  }

  #compileItems({ prefixItems, items, additionalItems }: JsonObject): Validator<unknown[]> {
    const tupleValidators = ([prefixItems, items].find(Array.isArray) ?? []).map((item) => this.#compileValue(item));
    const validateRest = this.#compileValue(Array.isArray(items) ? additionalItems : items);
    return (values) => {
      for (let index = 0; index < values.length; index++) {
        const error = (tupleValidators[index] ?? validateRest)(values[index]);
        if (error) return prependPath(index, error);
      }
      return undefined;
    };
  }

  #compileProperties(schema: JsonObject): Validator<JsonObject> {
    const properties = Object.entries(isObject(schema.properties) ? schema.properties : {});
    const validators = new Map(properties.map(([name, property]) => [name, this.#compileValue(property)]));
    const knownNames = [...validators.keys()];
    const additionalSchema = schema.patternProperties ? true : schema.additionalProperties;
    const validateAdditional = additionalSchema === false ? undefined : this.#compileValue(additionalSchema);
    const requiredNames = getRequiredNames(schema, this.#root);
    return (value) => {
      let unknownName: string | undefined;
      for (const name in value) {
        const validate = validators.get(name) ?? validateAdditional;
        if (!validate) unknownName ??= name;
        const error = validate?.(value[name]);
        if (error) return prependPath(name, error);
      }
      this.#consumeSteps(requiredNames.length);
      if (unknownName !== undefined) return { path: [], unknownName, knownNames };
      const missingNames = requiredNames.filter((name) => !Object.hasOwn(value, name));
      return missingNames.length > 0 ? { path: [], missingNames } : undefined;
    };
  }

  /** Most schemas allow undeclared names, so the server would silently ignore a typo such as `dryrun` for `dryRun`. */
  #compileTypoDetection(schema: unknown): Validator<JsonObject>[] {
    const branches = collectBranches(schema, this.#root);
    if (branches.some((branch) => isObject(branch.additionalProperties) || branch.patternProperties)) return [];
    const requiredNames = branches.flatMap(({ required }) => (Array.isArray(required) ? required.map(String) : []));
    const knownNames = new Set([...getParameters(schema, this.#root).keys(), ...requiredNames]);
    this.#consumeSteps(branches.length + knownNames.size);
    const dissimilarNames = new Set<string>();
    const detectTypo: Validator<JsonObject> = (value) => {
      if (this.#allowTypos) return undefined;
      for (const name in value) {
        if (knownNames.has(name) || dissimilarNames.has(name) || name.length > MAX_TYPO_NAME_LENGTH) continue;
        this.#consumeSteps(knownNames.size * name.length ** 2);
        // Names of one or two characters are often one edit apart, so for those only case may differ.
        const closestName = findClosestMatch(name, knownNames, name.length < 3 ? 0 : undefined);
        if (closestName && !Object.hasOwn(value, closestName))
          return { path: [], unknownName: name, knownNames: [closestName] };
        if (!closestName && dissimilarNames.size < MAX_CACHED_NAME_COUNT) dissimilarNames.add(name);
      }
      return undefined;
    };
    return knownNames.size > 0 ? [detectTypo] : [];
  }
}

const validatorCache = new WeakMap<object, SchemaValidator>();

/** Describes the first violation of `schema` in `args`. Returns undefined if there is none, or only the server can tell. */
export function findSchemaError(
  schema: unknown,
  args: JsonObject,
  { allowTypos = false, failClosed = false }: ValidationOptions = {},
): SchemaErrorDescription | undefined {
  if (!isObject(schema)) return undefined;
  let error: ValidationError | undefined;
  try {
    error = validatorCache.getOrInsertComputed(schema, () => new SchemaValidator(schema)).validate(args, allowTypos);
  } catch {
    if (failClosed) return { problem: "their validation exceeded its cost or depth limit", suggestion: "" };
  }
  return error && describeValidationError(error);
}
