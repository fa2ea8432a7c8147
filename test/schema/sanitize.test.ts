import { expect, test } from "bun:test";
import { isSpecType } from "@modelcontextprotocol/client";
import { ListResourcesResultSchema, ToolSchema } from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import * as fc from "fast-check";
import { resolveLocalRef } from "../../lib/schema/introspect.ts";
import { removeInvalidFields, replaceLoneSurrogates, sanitizeTool } from "../../lib/schema/sanitize.ts";

const KEYWORDS = (
  "type properties required items prefixItems anyOf oneOf allOf not if then enum const minimum exclusiveMinimum " +
  "maxLength pattern patternProperties format nullable id $id $ref $defs $schema $async additionalProperties " +
  "dependencies uniqueItems multipleOf contains description formatMaximum"
).split(" ");
const STRING_VALUES = [
  "string",
  "object",
  "array",
  "null",
  "any",
  "#",
  "#/$defs/a",
  "#/properties/a",
  "#/gone",
  "x.json",
  "(",
  "\\_",
  "a",
];

const { schema: anySchema, value: anyValue } = fc.letrec((tie) => ({
  schema: fc.dictionary(fc.constantFrom(...KEYWORDS), tie("value"), { maxKeys: 3, noNullPrototype: true }),
  value: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom(null, true, false, 0, 1.5, ...STRING_VALUES),
    tie("schema"),
    fc.array(tie("value"), { maxLength: 2 }),
    fc.dictionary(fc.constantFrom("a", "id", "("), tie("value"), { maxKeys: 2, noNullPrototype: true }),
  ),
}));
const objectSchema = anySchema.map((schema) => ({ ...schema, type: "object" }));
const createFieldsArbitrary = (...keys) => fc.dictionary(fc.constantFrom(...keys), anyValue, { noNullPrototype: true });

/** Lists the constructs in an input schema that Anthropic's or OpenAI's API refuses. */
function findApiViolations(root) {
  const violations = ["anyOf", "oneOf", "allOf", "not", "enum", "$ref"].filter((keyword) => keyword in root);
  if (root.type !== "object") violations.push("root type");
  const pending = [root];
  for (const schema of pending) {
    if (typeof schema !== "object") continue;
    const types = [schema.type].flat();
    if (types.includes("object") && !schema.properties) violations.push("no properties");
    if (types.includes("array") && schema.items === undefined) violations.push("no items");
    if (Array.isArray(schema.items)) violations.push("tuple");
    if (schema.$ref && !resolveLocalRef(schema, root)) violations.push(schema.$ref);
    violations.push(...Object.keys(schema.properties ?? {}).filter((name) => !/^[\w.-]{1,64}$/.test(name)));
    const { items, additionalProperties, anyOf, oneOf, allOf, prefixItems, properties = {}, $defs = {} } = schema;
    const lists = [items, additionalProperties, anyOf, oneOf, allOf, prefixItems];
    pending.push(...lists.flat().filter(Boolean), ...Object.values(properties), ...Object.values($defs));
  }
  return violations;
}

const sanitizeInput = (inputSchema) => sanitizeTool({ name: "t", inputSchema }, () => {}).definition.inputSchema;

test("both official clients and the model APIs accept any tool once it is sanitized", async () => {
  const validator = new AjvJsonSchemaValidator();
  const annotations = fc.oneof(anyValue, createFieldsArbitrary("title", "readOnlyHint"));
  const icons = fc.oneof(anyValue, fc.array(createFieldsArbitrary("src", "sizes", "theme", "mimeType")));
  const tool = fc.record({
    inputSchema: fc.oneof(anyValue, objectSchema),
    outputSchema: objectSchema,
    annotations,
    icons,
  });
  const { warn } = console;
  // Ajv reports each format that it does not know.
  console.warn = () => {};
  await fc.assert(
    fc.property(tool, createFieldsArbitrary("title", "description", "execution", "_meta"), (main, rest) => {
      const sanitized = sanitizeTool({ name: "t", ...main, ...rest }, () => {}).definition;
      expect(findApiViolations(sanitized.inputSchema)).toEqual([]);
      ToolSchema.parse(sanitized);
      expect(isSpecType.Tool(sanitized)).toBe(true);
      if (sanitized.outputSchema) validator.getValidator(sanitized.outputSchema);
    }),
    { seed: 1, numRuns: 2000 },
  );
  console.warn = warn;
});

test("the official client accepts any resource once it is sanitized", async () => {
  const annotations = createFieldsArbitrary("audience", "priority", "lastModified");
  await fc.assert(
    fc.property(
      createFieldsArbitrary("title", "mimeType", "size", "icons", "_meta"),
      annotations,
      (rest, annotations) => {
        ListResourcesResultSchema.parse({
          resources: [removeInvalidFields({ uri: "x://a", name: "a", annotations, ...rest })],
        });
      },
    ),
    { seed: 1 },
  );
});

test("a valid tool is unchanged, and an invalid one loses only its invalid parts", () => {
  const schema = {
    $schema: "http://json-schema.org/draft-07/schema#",
    type: "object",
    properties: { id: { $ref: "#/$defs/id" }, type: { enum: [{ type: 7 }], default: { required: null } } },
    required: ["id"],
    additionalProperties: false,
    $defs: { id: { type: "string", pattern: "^a+$" } },
  };
  const warnings = [];
  const sanitizeDefinition = (tool) =>
    sanitizeTool({ name: "t", ...tool }, (reason) => warnings.push(reason))?.definition;
  const validTool = { inputSchema: schema, outputSchema: schema, annotations: { readOnlyHint: true }, customField: 1 };
  expect([sanitizeDefinition(validTool), warnings]).toEqual([{ name: "t", ...validTool }, []]);
  expect(
    sanitizeDefinition({ inputSchema: { ...schema, required: null }, outputSchema: { ...schema, $defs: {} } }),
  ).toEqual({
    name: "t",
    inputSchema: { ...schema, required: undefined },
  });
  expect(warnings).toEqual([expect.stringContaining('"required"'), expect.stringContaining('"$ref"')]);
  expect(sanitizeDefinition({ inputSchema: { properties: { a: { $ref: "#/%" } } } }).inputSchema.properties).toEqual({
    a: {},
  });
  const cyclicSchema = { properties: {} };
  cyclicSchema.properties.self = cyclicSchema;
  expect(sanitizeDefinition({ inputSchema: cyclicSchema })).toBeUndefined();
});

test("alternatives at the root are merged, and only names that all of them require stay required", () => {
  const text = { type: "string" };
  const byName = { properties: { kind: { const: "name" }, name: text }, required: ["kind", "name"] };
  const schema = {
    allOf: [{ properties: { team: text }, required: ["team"] }],
    oneOf: [{ properties: { kind: { const: "id" }, id: text }, required: ["kind", "id"] }, { $ref: "#/$defs/byName" }],
    $defs: { byName },
  };
  expect(sanitizeInput(schema)).toEqual({
    type: "object",
    description: "Requires kind and id; or kind and name.",
    properties: { team: text, kind: { anyOf: [{ const: "id" }, { const: "name" }] }, id: text, name: text },
    required: ["team", "kind"],
    $defs: { byName },
  });
});

test.each([
  [{ type: "object" }, { type: "object", properties: {} }],
  [{ type: ["array", "null"] }, { type: ["array", "null"], items: {} }],
  [
    { type: "array", items: [{ type: "number" }], additionalItems: false },
    { type: "array", prefixItems: [{ type: "number" }], items: {}, maxItems: 1 },
  ],
  [{ $ref: "other.json", title: "kept" }, { title: "kept" }],
  [
    { properties: { $gt: { type: "number" } } },
    { description: 'Its keys include "$gt".', properties: {}, patternProperties: { "^\\$gt$": { type: "number" } } },
  ],
])("the argument schema %j is rewritten for the model APIs", (schema, expected) => {
  expect(sanitizeInput({ properties: { a: schema } }).properties.a).toEqual(expected);
});

test("arguments with refused names get distinct aliases that map back", () => {
  const names = ["DateSent<", "DateSent>", "", "x".repeat(65)];
  const inputSchema = { properties: Object.fromEntries(names.map((name) => [name, {}])), required: names };
  const { definition, originalArgumentNames } = sanitizeTool({ name: "t", inputSchema }, () => {});
  expect(findApiViolations(definition.inputSchema)).toEqual([]);
  expect(Object.keys(definition.inputSchema.properties)).toEqual(definition.inputSchema.required);
  expect(definition.inputSchema.required.map((alias) => originalArgumentNames.get(alias))).toEqual(names);
});

test("only lone surrogates are replaced, in a string or a buffer of JSON", async () => {
  const pieces = fc.array(fc.constantFrom("\ud83d", "\ude00", "\\", "ud83d", "é"));
  const property = fc.property(pieces, (parts) => {
    const text = parts.join("");
    const json = JSON.stringify(text);
    const asciiJson = json.replace(
      /[^ -~]/g,
      (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0").toUpperCase()}`,
    );
    for (const input of [json, asciiJson, Buffer.from(json), Buffer.from(asciiJson)])
      expect(JSON.parse(String(replaceLoneSurrogates(input)))).toBe(text.toWellFormed());
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});
