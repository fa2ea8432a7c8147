import { filterObjects, isObject, type JsonObject, toNativeNumbers } from "../util/json/values.ts";
import {
  collectBranches,
  collectTypes,
  getEnumValues,
  getItemBranches,
  getRequiredNames,
  mergeKeywords,
} from "./introspect.ts";

const FORMAT_EXAMPLES: Record<string, string> = {
  uri: "https://example.com",
  url: "https://example.com",
  email: "name@example.com",
  date: "2025-01-31",
  "date-time": "2025-01-31T12:00:00Z",
  uuid: "00000000-0000-4000-8000-000000000000",
  ipv4: "192.0.2.1",
  ipv6: "2001:db8::1",
};
/** Tried in order against a character class. */
const CANDIDATE_CHARACTERS = [..."a1A-_.:/ 0"];
const MAX_STRING_LENGTH = 200;
const MAX_VALUE_COUNT = 200;
/** Matches group syntax, a later alternative, or an atom (1) with its count (2) or optional quantifier (3). */
const PATTERN_TOKEN = /\(\?:|\|[^)]*|[()^$]|(\[[^\]]*\]|\\.|.)(?:\{(\d+)[,\d]*\}|([*?])|\+)?\??/g;

function matchesAtom(atom: string, character: string): boolean {
  try {
    return new RegExp(atom).test(character);
  } catch {
    return false;
  }
}

/** Creates a string for a simple `pattern`: its first alternative, with the minimum count of each atom. */
function createMatchingString(pattern: string): string {
  return Array.from(pattern.matchAll(PATTERN_TOKEN), ([, atom, count = 1, optionalQuantifier]) => {
    if (!atom || optionalQuantifier) return "";
    const literal = atom.replace(/^\[?\\?/, "").slice(0, 1);
    const character = CANDIDATE_CHARACTERS.find((candidate) => matchesAtom(atom, candidate)) ?? literal;
    return character.repeat(Math.min(Number(count), MAX_STRING_LENGTH));
  }).join("");
}

function createExampleString(name: string, { format, pattern, minLength, maxLength }: JsonObject): string {
  if (typeof pattern === "string") return createMatchingString(pattern.slice(0, MAX_STRING_LENGTH));
  const formatName = String(format ?? name).toLowerCase();
  const text = Object.hasOwn(FORMAT_EXAMPLES, formatName) ? String(FORMAT_EXAMPLES[formatName]) : "text";
  const paddedText = text.padEnd(Math.min(Number(minLength), MAX_STRING_LENGTH), "x");
  return paddedText.slice(0, Number(maxLength ?? MAX_STRING_LENGTH));
}

function createExampleNumber(schema: JsonObject, isInteger: boolean): number {
  const filterNumbers = (...values: unknown[]): number[] => values.filter((value) => typeof value === "number");
  const minimum = Math.max(...filterNumbers(schema.minimum, schema.exclusiveMinimum));
  const maximum = Math.min(...filterNumbers(schema.maximum, schema.exclusiveMaximum));
  const [step = 1] = filterNumbers(schema.multipleOf);
  const multiples = [step, (Math.floor(minimum / step) + 1) * step, (Math.ceil(maximum / step) - 1) * step];
  const multiple = multiples.find((value) => value > minimum && value < maximum);
  if (multiple !== undefined) return multiple;
  return isInteger ? Math.ceil(minimum) : (minimum + maximum) / 2;
}

/** Creates the required arguments of `inputSchema`, from its `enum` and `examples` or else from placeholders. */
export function createExampleArguments(inputSchema: unknown): JsonObject {
  const root = toNativeNumbers(inputSchema);
  let remainingValueCount = MAX_VALUE_COUNT;

  function createObject(branches: JsonObject[]): JsonObject {
    // Of several alternatives, the example uses the first that is not null.
    const skippedAlternatives = branches.flatMap(({ anyOf, oneOf }) =>
      filterObjects(anyOf ?? oneOf)
        .filter(({ type }) => type !== "null")
        .slice(1),
    );
    const skippedBranches = new Set(skippedAlternatives.flatMap((alternative) => collectBranches(alternative, root)));
    const selectedBranches = branches.filter((branch) => !skippedBranches.has(branch));
    const requiredNames = selectedBranches.flatMap((branch) => getRequiredNames(branch, root));
    const getPropertyBranches = (name: string): JsonObject[] =>
      selectedBranches.flatMap(({ properties }) =>
        isObject(properties) ? collectBranches(properties[name], root) : [],
      );
    return Object.fromEntries(requiredNames.map((name) => [name, createValue(name, getPropertyBranches(name))]));
  }

  function createValue(name: string, branches: JsonObject[]): unknown {
    const keywords = mergeKeywords(branches);
    const examples = Array.isArray(keywords.examples) ? keywords.examples : [];
    const [declaredValue] = [...getEnumValues(branches), ...examples];
    if (declaredValue !== undefined) return declaredValue;
    if (remainingValueCount-- <= 0) return null;
    const defaultType = keywords.properties ? "object" : "string";
    const type = collectTypes(branches).find((typeName) => typeName !== "null") ?? defaultType;
    if (type === "object") return createObject(branches);
    if (type === "boolean") return false;
    if (type === "string") return createExampleString(name, keywords);
    if (type !== "array") return createExampleNumber(keywords, type === "integer");
    const length = Math.min(Math.max(1, Number(keywords.minItems ?? 0)), remainingValueCount);
    return Array.from({ length }, (_, index) => createValue(name, getItemBranches(branches, root, index)));
  }

  return createObject(collectBranches(root, root));
}
