import { expect, test } from "bun:test";
import { Validator } from "@cfworker/json-schema";
import * as fc from "fast-check";
import { coerceArguments } from "../../lib/schema/introspect.ts";
import { findSchemaError } from "../../lib/schema/validate.ts";
import { parseExactJson } from "../../lib/util/json/values.ts";
import { CATALOG_TOOLS } from "../support/tool-catalog.ts";

const createObject = (properties, rest) => ({ type: "object", properties, ...rest });
const createArray = (items, rest) => ({ type: "array", items, ...rest });
const [string, integer, nullSchema] = ["string", "integer", "null"].map((type) => ({ type }));
const findProblem = (x, value, root) => findSchemaError(createObject({ x }, root), { x: value })?.problem;
const coerceTexts = (x, ...texts) =>
  coerceArguments(
    texts.map((text) => ({ key: "x", text })),
    createObject({ x }),
  ).x;

test.each([
  [createArray(string), ['["a","b"]'], ["a", "b"]],
  [createArray(string), ["[]"], []],
  [createArray(string), ["a"], ["a"]],
  [createArray(string), ["[WIP] title"], ["[WIP] title"]],
  [createArray(string), ['["a"]', "b"], ["a", "b"]],
  [createArray(string), ["null"], ["null"]],
  [createArray(createArray(integer)), ["[1]", "[2]"], [[1], [2]]],
  [{ anyOf: [createArray(string), nullSchema] }, ["null"], null],
  [{ anyOf: [string, nullSchema] }, ["null"], "null"],
  [{ anyOf: [{ ...string, enum: ["a"] }, nullSchema] }, ["null"], null],
  [{ anyOf: [{ ...string, enum: ["auto"] }, integer] }, ["5"], 5],
  [{ ...integer, nullable: true }, ["null"], null],
  [{ ...string, anyOf: [integer, nullSchema] }, ["5"], 5],
  [string, ["[1]"], "[1]"],
])("%j coerces %j to %j", (schema, texts, value) => {
  expect(coerceTexts(schema, ...texts)).toEqual(value);
});

test("an array whose quotes the shell removed is rejected", () => {
  expect(() => coerceTexts(createArray(string), "[a,b]")).toThrow("not valid JSON");
});

test.each([
  [{ ...string, nullable: true, enum: ["a"] }, null],
  [{ ...integer, default: null }, null],
  [{ type: "number", minimum: 0, exclusiveMinimum: true }, 0.5],
  [{ type: "number", maximum: 1, exclusiveMaximum: false }, 1],
  [{ ...integer, maximum: null, minimum: null }, 5],
  [{ ...string, anyOf: [integer, nullSchema] }, null],
  [{ allOf: [string], format: "date-time" }, "today"],
  [{ type: "number", multipleOf: 0.01 }, 19.99],
  [{ type: "float" }, 1.5],
  [{ ...string, required: true, enum: [] }, "a"],
  [{ oneOf: [integer, { type: "number" }] }, 1],
  [{ $ref: "https://example.com/schema" }, 1],
  [{ $ref: "#/properties/x" }, 1],
  [{ pattern: "^\\w+$" }, "é"],
  [{ pattern: "^(?!a)" }, "b"],
  [{ pattern: "^[^]+[a]$" }, "ba"],
  [{ maxLength: 1 }, "😀"],
  [{ ...integer, exclusiveMaximum: 2 ** 63 }, parseExactJson("9223372036854775807")],
  [{ uniqueItems: true }, parseExactJson("[1790123456789012345,1790123456789012346]")],
  [{ enum: [1] }, parseExactJson("1.0")],
  [createObject({ type: { ...string, default: "png" } }, { required: ["type"] }), {}],
  [createObject({ y: integer }), { z: 1 }],
  [{ anyOf: [createObject({ name: string }), createObject({ names: createArray(string) })] }, { names: [] }],
])("%j accepts %j", (schema, value) => {
  expect(findProblem(schema, value)).toBeUndefined();
});

const createShape = (kind, size) =>
  createObject({ kind: { const: kind }, [size]: integer }, { required: ["kind", size] });
const SHAPES = { oneOf: [createShape("dot", "radius"), createShape("box", "width")] };

test.each([
  [integer, 1.5, "x: must be of type integer, not 1.5"],
  [{ anyOf: [integer, nullSchema] }, "a", 'x: must be of type integer or null, not "a"'],
  [{ minimum: 0, exclusiveMinimum: true }, 0, "x: 0 is not greater than 0"],
  [parseExactJson('{"maximum":1.0}'), 2, "x: 2 is greater than 1"],
  [{ pattern: "^AS\\d+$" }, "13", 'x: "13" does not match ^AS\\d+$'],
  [{ uniqueItems: true }, [1, 2, 1], "x: [1,2,1] repeats the item at index 2"],
  [createArray(createObject({ dryRun: {} })), [{}, { dryrun: true }], 'x.1: unknown argument "dryrun"'],
  [{ anyOf: [createObject({ limit: {} }), nullSchema] }, { limt: 1 }, 'x: unknown argument "limt"'],
  [SHAPES, { kind: "box" }, 'x: "width" is required'],
  [SHAPES, { kind: "bix" }, 'x.kind: must be one of "dot", "box", not "bix"'],
  [{ $ref: "#" }, { x: 1 }, "x.x: must be of type object, not 1"],
])("%j rejects %j", (schema, value, expectedProblem) => {
  expect(findProblem(schema, value)).toBe(expectedProblem);
});

// Each of these would exceed the test timeout if the cost were quadratic or exponential.
test("600,000 unique items are all validated", () => {
  const items = Array.from({ length: 600_000 }, (_, id) => ({ id }));
  const schema = createArray(createObject({ id: integer }), { uniqueItems: true });
  expect(findProblem(schema, items)).toBeUndefined();
  expect(findProblem(schema, [...items, { id: 7 }])).toEndWith("repeats the item at index 600000");
  expect(findProblem(schema, [...items, { id: "7" }])).toStartWith("x.600000.id: must be");
});

test("a pattern cannot backtrack, and a schema cannot branch exponentially", () => {
  expect(findProblem({ pattern: "^(a+)+$" }, `${"a".repeat(200)}!`)).toContain("does not match");
  const createBranch = (n) => ({ anyOf: [0, 1].map(() => ({ $ref: `#/$defs/${n + 1}` })) });
  const $defs = { ...Array.from({ length: 80 }, (_, n) => createBranch(n)), 80: string };
  expect(findProblem({ $ref: "#/$defs/0" }, "a", { $defs })).toBeUndefined();
  expect(findProblem({ $ref: "#/$defs/0" }, 1, { $defs })).toBeUndefined();
});

test("allowTypos accepts a similar name only if the schema allows it", () => {
  const schema = createObject({ tag: string });
  expect(findSchemaError(schema, { tags: [] })?.suggestion).toContain('"tag"');
  expect(findSchemaError(schema, { tags: [] }, { allowTypos: true })).toBeUndefined();
  const closedSchema = { ...schema, additionalProperties: false };
  expect(findSchemaError(closedSchema, { tags: [] }, { allowTypos: true })?.problem).toBe('unknown argument "tags"');
});

test("failClosed rejects arguments that exhaust the budget before a wrong type is reached", () => {
  const schema = createObject({ force: { type: "boolean" } });
  const padding = Array.from({ length: 100 }, (_, index) => [String(index).padEnd(60, "x"), 0]);
  const args = { ...Object.fromEntries(padding), force: "true" };
  expect(findSchemaError(schema, args)).toBeUndefined();
  expect(findSchemaError(schema, args, { failClosed: true })?.problem).toContain("exceeded its cost");
});

test("no schema, however malformed, makes coercion or validation throw", async () => {
  const keywords = "type properties items prefixItems required enum anyOf allOf $ref pattern minimum x".split(" ");
  const { malformedSchema } = fc.letrec((tie) => ({
    malformedSchema: fc.oneof(
      { maxDepth: 4 },
      fc.constantFrom(null, true, 1, "array", "string", "#", "#/properties", "("),
      fc.array(tie("malformedSchema"), { maxLength: 2 }),
      fc.dictionary(fc.constantFrom(...keywords), tie("malformedSchema"), { maxKeys: 4 }),
    ),
  }));
  const assertNoThrow = (schema, value) => {
    expect(typeof (findProblem(schema, value) ?? "")).toBe("string");
    expect(coerceTexts(schema, "1")).toBeDefined();
  };
  await fc.assert(fc.property(malformedSchema, malformedSchema, assertNoThrow), { seed: 1, numRuns: 2000 });
});

/** Returns an arbitrary whose values mostly match `schema`. */
function createValueArbitrary(schema, depth = 0) {
  const scalars = fc.constantFrom(null, true, 0, 1, -1, 2.5, 50, 1e6, "", "G", "AS1", "2024-01-01", [], {});
  if (typeof schema !== "object" || depth > 4) return scalars;
  const createChild = (inner) => createValueArbitrary(inner, depth + 1);
  const fields = Object.entries(schema.properties ?? {}).map(([key, property]) => [key, createChild(property)]);
  const arbitrariesByType = {
    string: () => fc.string(),
    number: () => fc.nat(20),
    integer: () => fc.nat(20),
    boolean: () => fc.boolean(),
    array: () => fc.array(createChild(schema.items), { maxLength: 3 }),
    object: () => fc.record(Object.fromEntries(fields), { requiredKeys: fields.length > 3 ? schema.required : [] }),
  };
  const enumValues = schema.enum ?? ("const" in schema ? [schema.const] : undefined);
  let matching = arbitrariesByType[schema.type]?.() ?? scalars;
  if (enumValues) matching = fc.constantFrom(...enumValues);
  else if (schema.anyOf) matching = fc.oneof(...schema.anyOf.map(createChild));
  return depth === 0 ? matching : fc.oneof({ arbitrary: matching, weight: 9 }, scalars);
}

test.skipIf(CATALOG_TOOLS.length === 0)(
  "on real schemas, nothing is rejected that a full validator accepts",
  async () => {
    const count = { valid: 0, invalid: 0, rejected: 0 };
    for (const { name, inputSchema } of CATALOG_TOOLS) {
      const validator = new Validator(structuredClone(inputSchema), { defaultDraft: "7" });
      for (const args of await fc.sample(createValueArbitrary(inputSchema), { seed: 1, numRuns: 60 })) {
        const error = findSchemaError(inputSchema, args);
        const { valid } = validator.validate(args);
        if (valid) expect({ name, args, error }).toEqual({ name, args, error: undefined });
        count[valid ? "valid" : "invalid"]++;
        if (error) count.rejected++;
      }
    }
    expect(count.valid).toBeGreaterThan(10_000);
    expect(count.rejected / count.invalid).toBeGreaterThan(0.95);
  },
);

test("a reference with an encoded name, as generators write for generic types, is resolved", () => {
  const schema = {
    properties: { page: { $ref: "#/definitions/Page%3CUser%3E" } },
    definitions: { "Page<User>": { type: "object", required: ["size"] } },
  };
  expect(coerceArguments([{ key: "page", text: '{"size":5}' }], schema)).toEqual({ page: { size: 5 } });
  expect(findSchemaError(schema, { page: {} })?.problem).toBe('page: "size" is required');
});
