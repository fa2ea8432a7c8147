import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { MIN_RAW_VALUE_BYTES, splitAtLargeValues } from "../../lib/mcp/transport/large-message.ts";
import { LineSplitter } from "../../lib/util/io/lines.ts";
import { parseJsonParts, parseRawValues, RawJson, serializeJsonParts } from "../../lib/util/json/raw-json.ts";

const SEED = { seed: 12 };
const PADDING = JSON.stringify("x".repeat(MIN_RAW_VALUE_BYTES));
const parseMessage = (text) => parseJsonParts(splitAtLargeValues(Buffer.from(text)));

function isValidJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

test("a result's large data stays as its original bytes, on one line, and other values are parsed", () => {
  const structured = `{"id":1790123456789012345,\n"pad":${PADDING}}`;
  const blocks = `[{"text":${PADDING}},{"text":"short"},{"resource":{"blob":${PADDING}}}]`;
  const text = `{"result":{"content":${blocks},"structuredContent":${structured},"_meta":{"text":${PADDING}}}}`;
  const message = parseMessage(text);
  const { content, structuredContent, _meta } = message.result;
  const values = [content[0].text, content[1].text, content[2].resource.blob, structuredContent, _meta.text];
  expect(values.map((value) => value instanceof RawJson)).toEqual([true, false, true, true, false]);
  expect(serializeJsonParts(message).join("")).toBe(text.replace("\n", " "));
  expect(JSON.stringify(message)).toBe(text.replace("\n", ""));
  expect(parseRawValues(message).result.content[0].text).toBe("x".repeat(MIN_RAW_VALUE_BYTES));
});

test("data is kept as bytes exactly when it is valid JSON", async () => {
  const insertions = fc.constantFrom("", ...'{}[]",:\\-+.0eE \nut', "NaN", "\\u12", "\u0001");
  const property = fc.property(
    fc.json(),
    fc.nat(),
    fc.nat(1),
    insertions,
    (json, position, removedCount, insertion) => {
      const index = position % (json.length + 1);
      const mutatedJson = (json.slice(0, index) + insertion + json.slice(index + removedCount)).toWellFormed();
      const text = `{"result":{"structuredContent":[${PADDING},${mutatedJson}]}}`;
      if (isValidJson(text)) expect(parseMessage(text).result.structuredContent).toBeInstanceOf(RawJson);
      else expect(() => parseMessage(text)).toThrow();
    },
  );
  await fc.assert(property, { ...SEED, numRuns: 1500 });
});

test("a string's chunks split no character and no escape, at any boundary", async () => {
  const units = fc.constantFrom("a", "é", "中", "😀", "\\\\", '\\"', "\\n", "\\u4e2d", "\\ud83d\\ude00", "u");
  const property = fc.property(fc.array(units, { minLength: 12 }), fc.nat(30), (tail, shift) => {
    const json = `"${"x".repeat(256 * 1024 - shift)}${tail.join("")}"`;
    const parts = [...new RawJson(Buffer.from(json)).decodeChunks()];
    expect(parts.every((part) => part.isWellFormed()) && parts.join("") === JSON.parse(json)).toBe(true);
  });
  await fc.assert(property, { ...SEED, numRuns: 500 });
});

test("lines and fixed-size frames are the same for any chunking", async () => {
  const bytes = Buffer.from("one\n\n5\na\né\ntwo\nrest");
  const property = fc.property(fc.uniqueArray(fc.nat(bytes.length)), (offsets) => {
    const chunkStarts = [0, ...offsets.sort((a, b) => a - b)];
    const splitter = new LineSplitter();
    const parts = [];
    for (const [index, start] of chunkStarts.entries()) {
      for (const part of splitter.push(bytes.subarray(start, chunkStarts[index + 1]))) {
        parts.push(String(part));
        splitter.expectedBytes = Number(String(part)) || undefined;
      }
    }
    expect([...parts, String(splitter.flush())]).toEqual(["one", "", "5", "a\né\n", "two", "rest"]);
  });
  await fc.assert(property, SEED);
});
