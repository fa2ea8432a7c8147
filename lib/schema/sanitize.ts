// Makes a server's definitions acceptable to MCP clients and model APIs, which reject a whole list or request for one
// item that they cannot read. Calls are still validated against the server's own schema.

import { filterObjects, isObject, type JsonObject, toNativeNumbers } from "../util/json/values.ts";
import { computeDigest } from "../util/text/digest.ts";
import { resolveLocalRef } from "./introspect.ts";

type Predicate = (value: unknown) => boolean;

export interface SanitizedTool {
  definition: JsonObject;
  /** The server's name for each argument that `definition` renames, by its new name. */
  originalArgumentNames: Map<string, string>;
}

const isString = (value: unknown): value is string => typeof value === "string";
const isBoolean: Predicate = (value) => typeof value === "boolean";
const isNumber: Predicate = (value) => typeof toNativeNumbers(value) === "number";
const isSchema: Predicate = (value) => isObject(value) || isBoolean(value);
const isTypeName: Predicate = (value) =>
  isString(value) && /^(string|number|integer|boolean|object|array|null)$/.test(value);

function isArrayOf(value: unknown, isItem: Predicate, minLength = 0): boolean {
  return Array.isArray(value) && value.length >= minLength && value.every(isItem);
}

const isStringArray: Predicate = (value) => isArrayOf(value, isString);

/** Each key of `groups` is a space-separated list of names that share one predicate. */
function createPredicateMap(groups: Record<string, Predicate>): Map<string, Predicate> {
  return new Map(
    Object.entries(groups).flatMap(([names, predicate]) => names.split(" ").map((name) => [name, predicate] as const)),
  );
}

const SINGLE_SCHEMA_KEYWORDS =
  "additionalProperties additionalItems unevaluatedProperties unevaluatedItems contains propertyNames not if then else";
const SCHEMA_ARRAY_KEYWORDS = "allOf anyOf oneOf prefixItems";
const SCHEMA_MAP_KEYWORDS = "properties patternProperties $defs definitions dependentSchemas dependencies";
const SUBSCHEMA_KEYWORDS = new Set(`${SINGLE_SCHEMA_KEYWORDS} ${SCHEMA_ARRAY_KEYWORDS} items`.split(" "));
const NAMED_SUBSCHEMA_KEYWORDS = new Set(SCHEMA_MAP_KEYWORDS.split(" "));

/** The values that JSON Schema allows for each keyword. */
const KEYWORD_PREDICATES = createPredicateMap({
  [SINGLE_SCHEMA_KEYWORDS]: isSchema,
  [SCHEMA_ARRAY_KEYWORDS]: (value) => isArrayOf(value, isSchema, 1),
  [SCHEMA_MAP_KEYWORDS]: isObject,
  items: (value) => isSchema(value) || isArrayOf(value, isSchema),
  type: (value) => isTypeName(value) || isArrayOf(value, isTypeName, 1),
  required: isStringArray,
  dependentRequired: (value) => isObject(value) && Object.values(value).every(isStringArray),
  enum: (value) => Array.isArray(value) && value.length > 0,
  "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength": isNumber,
  "minItems maxItems minProperties maxProperties minContains maxContains": isNumber,
  "$schema $ref $comment title description format pattern": isString,
  "uniqueItems nullable": isBoolean,
});

/** The values that MCP allows for each optional field of a tool, prompt, resource or content block. */
const FIELD_PREDICATES = createPredicateMap({
  "name title description mimeType src": isString,
  "readOnlyHint destructiveHint idempotentHint openWorldHint required": isBoolean,
  "annotations _meta": isObject,
  "icons arguments": Array.isArray,
  sizes: isStringArray,
  size: isNumber,
  theme: (value) => value === "light" || value === "dark",
  audience: (value) => isArrayOf(value, (role) => role === "user" || role === "assistant"),
  priority: (value) => isNumber(value) && Math.abs(Number(toNativeNumbers(value)) - 0.5) <= 0.5,
  lastModified: (value) => isString(value) && /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/.test(value),
  // The gateway awaits a task itself, so its clients must not ask for one.
  execution: () => false,
});

/** Keywords that can make a client's validator throw, whatever their value. `$id` values collide between tools. */
const UNSUPPORTED_KEYWORD = /^(\$?id|\$async|\$anchor|\$dynamic\w+|\$recursive\w+|format\w+imum)$/;
const SUPPORTED_DIALECT = /^https?:\/\/json-schema\.org\/(draft-0[67]|draft\/(2019-09|2020-12))\/schema#?$/;
/** The property names that Anthropic's API accepts. */
const PORTABLE_PROPERTY_NAME = /^[\w.-]{1,64}$/;
const MAX_REF_DEPTH = 16;
/** An escaped backslash, an escaped surrogate pair, or (captured) an escaped lone surrogate. */
const SURROGATE_ESCAPE = /\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))/gi;

function isResolvableRef(ref: unknown, root: JsonObject, depth = 0): boolean {
  const target = depth <= MAX_REF_DEPTH && resolveLocalRef({ $ref: ref }, root);
  return isObject(target) && (target.$ref === undefined || isResolvableRef(target.$ref, root, depth + 1));
}

function isValidRegex(pattern: string): boolean {
  try {
    return Boolean(new RegExp(pattern, "u"));
  } catch {
    return false;
  }
}

/** Whether a keyword with a well-typed value can still make a client's validator throw. */
function isUnsupportedKeyword(keyword: string, schema: JsonObject, root: JsonObject): boolean {
  const value = schema[keyword];
  if (keyword === "$ref") return !isResolvableRef(value, root);
  if (keyword === "$schema") return !SUPPORTED_DIALECT.test(`${value}`);
  if (keyword === "pattern") return !isValidRegex(`${value}`);
  if (keyword === "patternProperties") return !Object.keys(value as JsonObject).every(isValidRegex);
  if (keyword === "nullable") return !schema.type || [schema.type].flat().includes("null");
  return UNSUPPORTED_KEYWORD.test(keyword);
}

function mapProperties(object: JsonObject, transform: (value: unknown, key: string) => unknown): JsonObject {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value, key)]));
}

/** Applies `transform` to `schema`, and then to each subschema of the result. */
function mapSchema(schema: JsonObject, transform: (schema: JsonObject) => JsonObject): JsonObject {
  const mapSubschema = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(mapSubschema);
    return isObject(value) ? mapSchema(value, transform) : value;
  };
  return mapProperties(transform(schema), (value, keyword) => {
    if (NAMED_SUBSCHEMA_KEYWORDS.has(keyword)) return mapProperties(value as JsonObject, mapSubschema);
    return SUBSCHEMA_KEYWORDS.has(keyword) ? mapSubschema(value) : value;
  });
}

/** Copies `schema` without its ill-typed keywords, and reports each to `onInvalid`. Does not recurse. */
function removeInvalidKeywords(schema: JsonObject, onInvalid: (keyword: string) => void): JsonObject {
  const validEntries = Object.entries(schema).filter(([keyword, value]) => {
    const isValid = KEYWORD_PREDICATES.get(keyword)?.(value) !== false;
    if (!isValid) onInvalid(keyword);
    // chatcli sends these headers to the server itself.
    return isValid && keyword !== "x-mcp-header";
  });
  return mapProperties(Object.fromEntries(validEntries), (value, keyword) => {
    if (!NAMED_SUBSCHEMA_KEYWORDS.has(keyword)) return value;
    return mapProperties(value as JsonObject, (subschema) => {
      if (isObject(subschema) || (keyword === "dependencies" && isStringArray(subschema))) return subschema;
      if (!isBoolean(subschema)) onInvalid(keyword);
      return subschema === false ? { not: {} } : {};
    });
  });
}

function appendDescription(schema: unknown, sentence: string): JsonObject {
  const copy = isObject(schema) ? { ...schema } : {};
  copy.description = isString(copy.description) ? `${copy.description} ${sentence}` : sentence;
  return copy;
}

/**
 * Replaces the root's `$ref`, `allOf`, `anyOf` and `oneOf` with the union of their properties. A name stays required
 * only if every alternative requires it, and the description lists what each alternative adds.
 */
function flattenComposition(schema: JsonObject, root: JsonObject, visited = new Set<JsonObject>()): JsonObject {
  const { $ref, allOf, anyOf, oneOf, ...rest } = schema;
  if (!($ref || allOf || anyOf || oneOf)) return rest;
  if (visited.has(schema)) return rest;
  visited.add(schema);
  const flattenAll = (branches: unknown): JsonObject[] =>
    filterObjects(branches).map((branch) => flattenComposition(branch, root, visited));
  const getRequired = ({ required }: JsonObject): string[] => (isStringArray(required) ? (required as string[]) : []);
  const conjuncts = [rest, ...flattenAll([resolveLocalRef(schema, root)]), ...flattenAll(allOf)];
  const alternativeGroups = [flattenAll(anyOf), flattenAll(oneOf)];

  let flattened = rest;
  const required = conjuncts.flatMap(getRequired);
  for (const alternatives of alternativeGroups) {
    const nameLists = alternatives.map(getRequired);
    const commonNames = nameLists[0]?.filter((name) => nameLists.every((names) => names.includes(name))) ?? [];
    required.push(...commonNames);
    if (!nameLists.every((names) => names.length > commonNames.length) || nameLists.length === 0) continue;
    const choices = nameLists.map((names) => names.join(" and ")).join("; or ");
    flattened = appendDescription(flattened, `Requires ${choices}.`);
  }
  const declarations = [...conjuncts, ...alternativeGroups.flat()].flatMap(({ properties }) =>
    isObject(properties) ? Object.entries(properties) : [],
  );
  const properties = [...Map.groupBy(declarations, ([name]) => name)].map(([name, entries]) => {
    const variants = [...new Map(entries.map(([, variant]) => [JSON.stringify(variant), variant])).values()];
    return [name, variants.length === 1 ? variants[0] : { anyOf: variants }];
  });
  return { ...flattened, properties: Object.fromEntries(properties), required: [...new Set(required)] };
}

/** Renames the root's non-portable properties, and records each in `originalNames`. */
function renameArguments(schema: JsonObject, originalNames: Map<string, string>): JsonObject {
  if (!isObject(schema.properties)) return schema;
  const aliases = new Map<unknown, string>();
  const properties = Object.entries(schema.properties).map(([name, property]) => {
    if (PORTABLE_PROPERTY_NAME.test(name)) return [name, property];
    const alias = `${name.replace(/[^\w.-]/g, "_").slice(0, 55)}_${computeDigest(name).slice(0, 8)}`;
    aliases.set(name, alias);
    originalNames.set(alias, name);
    return [alias, appendDescription(property, `The tool receives this as ${JSON.stringify(name)}.`)];
  });
  if (aliases.size === 0) return schema;
  const required = Array.isArray(schema.required) ? schema.required.map((name) => aliases.get(name) ?? name) : [];
  return { ...schema, properties: Object.fromEntries(properties), required };
}

/** Moves a nested object's non-portable properties to `patternProperties`, which accepts the same values. */
function moveNonPortableProperties(schema: JsonObject): JsonObject {
  const entries = Object.entries(isObject(schema.properties) ? schema.properties : {});
  const moved = entries.filter(([name]) => !PORTABLE_PROPERTY_NAME.test(name));
  if (moved.length === 0) return schema;
  const patterns = moved.map(([name, property]) => [`^${RegExp.escape(name)}$`, property]);
  return {
    ...appendDescription(schema, `Its keys include ${moved.map(([name]) => JSON.stringify(name)).join(", ")}.`),
    properties: Object.fromEntries(entries.filter(([name]) => PORTABLE_PROPERTY_NAME.test(name))),
    patternProperties: { ...(schema.patternProperties as JsonObject), ...Object.fromEntries(patterns) },
  };
}

/** Adds the `properties` and `items` that OpenAI requires, and rewrites a draft-07 tuple with `prefixItems`. */
function completeContainerKeywords(schema: JsonObject): JsonObject {
  if (Array.isArray(schema.items)) {
    const { items, additionalItems, ...rest } = schema;
    const lengthLimit = additionalItems === false && { maxItems: items.length };
    const prefix = items.length > 0 && { prefixItems: items };
    return completeContainerKeywords({ ...lengthLimit, ...rest, ...prefix, items: {} });
  }
  const types = [schema.type].flat();
  const completed = { ...schema };
  if (types.includes("object")) completed.properties ??= {};
  if (types.includes("array")) completed.items ??= {};
  return completed;
}

function sanitizeInputSchema(
  inputSchema: unknown,
  originalNames: Map<string, string>,
  onInvalid: (keyword: string) => void,
): JsonObject {
  const declared = isObject(inputSchema) ? inputSchema : {};
  // OpenAI refuses these three at the root too.
  const { enum: _enum, const: _const, not: _not, ...flattened } = flattenComposition(declared, declared);
  let hasRefs = false;
  const portable = mapSchema(renameArguments({ ...flattened, type: "object" }, originalNames), (schema) => {
    hasRefs ||= "$ref" in schema;
    return completeContainerKeywords(moveNonPortableProperties(removeInvalidKeywords(schema, onInvalid)));
  });
  if (!hasRefs) return portable;
  // This pass comes last, since the first may have moved the target of a $ref.
  return mapSchema(portable, (schema) => {
    const { $ref, ...rest } = schema;
    if ($ref === undefined || isResolvableRef($ref, portable)) return schema;
    onInvalid("$ref");
    return rest;
  });
}

/** Returns undefined if a client may reject `outputSchema`. With a keyword missing, it could refuse valid results. */
function sanitizeOutputSchema(outputSchema: unknown, warn: (reason: string) => void): JsonObject | undefined {
  if (!isObject(outputSchema) || outputSchema.type !== "object") return undefined;
  const rejectedKeywords: string[] = [];
  const sanitized = mapSchema(outputSchema, (schema) => {
    const valid = removeInvalidKeywords(schema, (keyword) => rejectedKeywords.push(keyword));
    rejectedKeywords.push(
      ...Object.keys(valid).filter((keyword) => isUnsupportedKeyword(keyword, valid, outputSchema)),
    );
    return valid;
  });
  if (rejectedKeywords.length === 0) return sanitized;
  warn(`is offered without its output schema, whose "${rejectedKeywords[0]}" a client may reject`);
  return undefined;
}

/** Copies a tool, prompt, resource or content block without the optional fields that are null or ill-typed. */
export function removeInvalidFields(item: JsonObject): JsonObject {
  const valid = Object.fromEntries(
    Object.entries(item).filter(([key, value]) => value !== null && FIELD_PREDICATES.get(key)?.(value) !== false),
  );
  const sanitizeItems = (items: unknown, requiredKey: string): JsonObject[] =>
    filterObjects(items)
      .filter((each) => isString(each[requiredKey]))
      .map(removeInvalidFields);
  if (isObject(valid.annotations)) valid.annotations = removeInvalidFields(valid.annotations);
  if (valid.icons) valid.icons = sanitizeItems(valid.icons, "src");
  if (valid.arguments) valid.arguments = sanitizeItems(valid.arguments, "name");
  return valid;
}

/** Returns undefined if a schema of `tool` is too deep to traverse. `warn` is told of each part that is dropped. */
export function sanitizeTool(tool: JsonObject, warn: (reason: string) => void): SanitizedTool | undefined {
  const { inputSchema, outputSchema, ...fields } = tool;
  const originalArgumentNames = new Map<string, string>();
  try {
    const definition = removeInvalidFields(fields);
    definition.inputSchema = sanitizeInputSchema(inputSchema, originalArgumentNames, (keyword) =>
      warn(`is offered without the invalid "${keyword}" in its input schema`),
    );
    const sanitizedOutput = sanitizeOutputSchema(outputSchema, warn);
    if (sanitizedOutput) definition.outputSchema = sanitizedOutput;
    return { definition, originalArgumentNames };
  } catch {
    warn("is omitted, since its schema cannot be read");
    return undefined;
  }
}

/** Replaces each escaped lone surrogate in serialized JSON with U+FFFD. Model APIs reject a request that has one. */
export function replaceLoneSurrogates<Json extends string | Buffer>(json: Json): Json {
  if (!json.includes("\\ud") && !json.includes("\\uD")) return json;
  const replace = (text: string): string => text.replace(SURROGATE_ESCAPE, (match, lone) => (lone ? "\\ufffd" : match));
  return (typeof json === "string" ? replace(json) : Buffer.from(replace(json.toString("latin1")), "latin1")) as Json;
}
