import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { createScanner, parse } from "jsonc-parser";
import { ServerFileEditor } from "../../lib/config/edit/server-file-editor.ts";
import { TestEnvironment } from "../support/test-environment.ts";

const word = fc.constantFrom("a", "São", '"}', "// no", "/* no */", ", ]", "😀", "");
const extras = fc.dictionary(fc.constantFrom("x-one", "x-two", "vendor"), fc.oneof(word, fc.array(word), fc.nat()));
const entry = fc
  .tuple(
    fc.record({ command: fc.constant("run"), cwd: word, env: fc.record({ A: word }) }, { requiredKeys: ["command"] }),
    extras,
  )
  .map(([known, unknown]) => ({ ...unknown, ...known }));

const scenario = fc.record({
  entries: fc.array(entry, { minLength: 1, maxLength: 4 }),
  topLevelFields: extras,
  array: fc.boolean(),
  newline: fc.constantFrom("\n", "\r\n"),
  gaps: fc.iterator(fc.constantFrom("", "", " ", "\n", "\n\t", "\n    ", " // # , } \n", "/* # ,\n] */"), {
    minLength: Infinity,
  }),
  trailing: fc.iterator(fc.boolean(), { minLength: Infinity }),
  pick: fc.nat(),
  action: fc.constantFrom("add", "remove", "set", "unset", "set inner", "unset inner"),
  value: word,
});

/** Serializes `value` with numbered comments, irregular whitespace and trailing commas. */
function serializeIrregularly(value, { gaps, trailing, newline }) {
  let comments = 0;
  const getNextGap = () =>
    gaps
      .next()
      .value.replace("#", () => `c${comments++}`)
      .replaceAll("\n", newline);
  const serializeValue = (item) => {
    if (typeof item !== "object") return JSON.stringify(item);
    const isList = Array.isArray(item);
    const members = Object.entries(item).map(
      ([key, inner]) =>
        getNextGap() + (isList ? "" : `"${key}"${getNextGap()}:${getNextGap()}`) + serializeValue(inner) + getNextGap(),
    );
    const comma = members.length > 0 && trailing.next().value ? "," : "";
    return `${isList ? "[" : "{"}${members.join(",")}${comma}${getNextGap()}${isList ? "]" : "}"}`;
  };
  return getNextGap() + serializeValue(value) + getNextGap();
}

/** Every token and comment, except whitespace and commas. */
function listTokens(text) {
  const scanner = createScanner(text, false);
  const tokens = [];
  while (scanner.getPosition() < text.length) {
    scanner.scan();
    tokens.push(text.slice(scanner.getTokenOffset(), scanner.getPosition()));
  }
  return tokens.filter((token) => !/^[\s,]*$/.test(token));
}

function isSubsequence(part, whole) {
  let offset = 0;
  for (const char of whole) if (part.startsWith(char, offset)) offset += char.length;
  return offset === part.length;
}

test("an edit changes nothing else in the file", async () => {
  const testEnv = new TestEnvironment();
  const checkEdit = (input) => {
    const { entries, topLevelFields, array, pick, action, value } = input;
    const servers = Object.fromEntries(entries.map((each, index) => [`s${index}`, structuredClone(each)]));
    const createExpectedContent = () => ({
      ...topLevelFields,
      mcpServers: array ? Object.entries(servers).map(([name, each]) => ({ name, ...each })) : servers,
      last: 1,
    });
    const before = serializeIrregularly(createExpectedContent(), input);
    const editor = new ServerFileEditor(testEnv.write("servers.json", before));
    const name = `s${pick % entries.length}`;
    const { node } = editor.getEntry(name);
    const inner = editor.getFieldNode(name, "env")?.children[0];
    const cwd = editor.getFieldNode(name, "cwd");
    // The only node whose text may be removed.
    let removedNode = null;
    if (action === "add") {
      servers.added = { command: value, args: [value], env: { A: value } };
      editor.addEntries([["added", servers.added]]);
    } else if (action === "remove") {
      removedNode = array ? node : node.parent;
      delete servers[name];
      editor.removeEntry(name);
    } else {
      const next = action.startsWith("set") ? value : undefined;
      const isInner = action.endsWith("inner");
      const current = isInner ? inner?.children[1] : cwd;
      removedNode = next === undefined ? current?.parent : current;
      if (!isInner) servers[name].cwd = next;
      else if (inner || next !== undefined) servers[name].env = { A: next };
      editor.applyChange(name, [isInner ? ["env", "A"] : ["cwd"], next]);
    }

    const after = editor.document.text;
    const errors = [];
    expect(JSON.stringify(parse(after, errors, { allowTrailingComma: true }))).toBe(
      JSON.stringify(createExpectedContent()),
    );
    expect(errors).toEqual([]);
    const preservedText = removedNode
      ? before.slice(0, removedNode.offset) + before.slice(removedNode.offset + removedNode.length)
      : before;
    const listComments = (text) => listTokens(text).filter((token) => token.startsWith("/"));
    expect(listComments(after)).toEqual(listComments(preservedText));
    if (action === "remove" || action.startsWith("unset")) expect(isSubsequence(after, preservedText)).toBe(true);
    else expect(isSubsequence(preservedText, after)).toBe(true);
    if (before.includes("\r\n")) expect(after).not.toMatch(/(?<!\r)\n/);
    expect(readFileSync(editor.document.file, "utf8")).toBe(before);
  };
  await fc.assert(fc.property(scenario, checkEdit), { seed: 8, numRuns: 1500 });
});
