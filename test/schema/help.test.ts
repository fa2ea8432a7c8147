import { expect, test } from "bun:test";
import { renderToolHelp } from "../../cmd/tools/tool-help.ts";
import { coerceArguments } from "../../lib/schema/introspect.ts";
import { findSchemaError } from "../../lib/schema/validate.ts";
import { createColorizer, getDisplayWidth } from "../../lib/util/text/display.ts";
import { CATALOG_TOOLS } from "../support/tool-catalog.ts";

const createObject = (properties, required = Object.keys(properties)) => ({ type: "object", properties, required });
const renderHelp = (tool, server = "s") =>
  renderToolHelp({ server, tool, decision: { verdict: "ask", by: "default" } }, server, {
    colorize: createColorizer(false),
    width: 80,
  }).join("\n");

/** Runs the example of each help text in `sh`, and returns the arguments of each call. */
function parseExamplesInShell(tools, helps) {
  const examples = helps.map((help) => help.slice(help.lastIndexOf("\nExample:\n") + 10));
  const script = `chatcli() { shift 3; printf '%s\\0' "$@"; printf '\\1'; }\n${examples.join("\n")}`;
  const calls = Bun.spawnSync(["sh"], { stdin: Buffer.from(script) })
    .stdout.toString()
    .split("\x01");
  return tools.map(({ inputSchema }, index) => {
    const words = calls[index].split("\0").filter(Boolean);
    if (words[0] === "--args") return JSON.parse(words[1]);
    const pairs = words.map((word) => /^([^=:]+)(:?)=(.*)$/s.exec(word));
    return coerceArguments(
      pairs.map(([, key, raw, text]) => (raw ? { key, json: JSON.parse(text) } : { key, text })),
      inputSchema,
    );
  });
}

function expectValidHelp(tools) {
  const helps = tools.map((tool) => renderHelp(tool, tool.server?.replaceAll(" ", "-")));
  expect(helps.flatMap((help) => help.split("\n")).filter((line) => getDisplayWidth(line) > 80)).toEqual([]);
  const problems = parseExamplesInShell(tools, helps).flatMap(
    (args, index) => findSchemaError(tools[index].inputSchema, args) ?? [],
  );
  expect(problems).toEqual([]);
}

test.skipIf(CATALOG_TOOLS.length === 0)(
  "every real tool's help fits 80 columns, and its example passes validation",
  () => {
    expectValidHelp(CATALOG_TOOLS);
  },
);

test("examples satisfy bounds, patterns and alternatives", () => {
  const fields = [
    { type: "string", pattern: "^[A-Z]{2}-\\d{3,}(\\.x|y)$" },
    { type: "string", minLength: 6 },
    { type: "string", maxLength: 2 },
    { type: "number", exclusiveMinimum: 0, exclusiveMaximum: 1 },
    { type: "integer", minimum: 10, multipleOf: 5 },
    { type: "integer", minimum: 0, maximum: 0 },
    { type: ["string", "integer"], enum: [5] },
    { type: "array", minItems: 2, items: { type: "boolean" } },
    { oneOf: [createObject({ kind: { const: "a" }, x: { type: "number" } }), createObject({ kind: { const: "b" } })] },
    { anyOf: [{ type: "null" }, createObject({ x: { type: "number" } })] },
  ];
  expectValidHelp(fields.map((field) => ({ name: "t", inputSchema: createObject({ field }) })));
});

test("a server's text stays text when its example is pasted", () => {
  const value = "'; echo $(id) \x1b[2J\n";
  const tools = ["key", "-$(id)='"].map((key) => ({
    name: "t",
    inputSchema: createObject({ [key]: { const: value } }),
  }));
  const helps = tools.map((tool) => renderHelp(tool));
  expect(parseExamplesInShell(tools, helps)).toEqual([{ key: value }, { "-$(id)='": value }]);
  expect(helps.join()).not.toContain("\x1b");
});

test("nested fields are shown once, with their types, marks, limits and values", () => {
  const node = createObject(
    {
      level: { enum: ["low", "high"], description: "How urgent." },
      size: { type: "integer", minimum: 1, maximum: 9, default: 3 },
      children: { type: "array", items: { $ref: "#/$defs/node" } },
    },
    ["level", "size"],
  );
  const tree = { anyOf: [{ $ref: "#/$defs/node" }, { type: "null" }], default: null };
  const inputSchema = { ...createObject({ tree, id: { type: "string" } }, ["id"]), $defs: { node } };
  expect(renderHelp({ name: "plant", inputSchema, annotations: { destructiveHint: true } })).toBe(`plant  destructive

Usage: chatcli call s plant id=<string> [tree:=<json>]

  id  string, required
  tree  object | null
      level  low | high, required
          How urgent.
      size  integer, default 3, at least 1, at most 9
      children  array of object
          (the same fields as tree)

For models: ask

Example:
  chatcli call s plant id=text`);
});
