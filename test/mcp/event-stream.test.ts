import { expect, test } from "bun:test";
import { createParser } from "eventsource-parser";
import * as fc from "fast-check";
import { EventStreamParser } from "../../lib/mcp/transport/event-stream.ts";

function parseInChunks(text, chunkBytes = Infinity) {
  const events = [];
  const position = {};
  const parser = new EventStreamParser((data, type) => events.push([type, data.toString()]), position);
  const bytes = Buffer.from(text);
  for (let start = 0; start < bytes.length; start += chunkBytes) parser.push(bytes.subarray(start, start + chunkBytes));
  return { events, position, parser };
}

test("any stream, in chunks of any size, gives the same events as eventsource-parser", async () => {
  const field = fc.constantFrom(
    "",
    "",
    "data:",
    "data: ",
    "data",
    "event: ",
    "id: ",
    ":",
    "retry: ",
    "Data:",
    " data:",
  );
  const value = fc.constantFrom("", "", "a", " b", "é🙂", "x:y", "10");
  const line = fc.tuple(field, value, fc.constantFrom("\n", "\r", "\r\n")).map((parts) => parts.join(""));
  const property = fc.property(fc.array(line, { maxLength: 30 }), fc.integer({ min: 1, max: 40 }), (lines, size) => {
    const text = `${lines.join("")}\n\n\n`;
    const expected = [];
    createParser({ onEvent: ({ event, data }) => data && expected.push([event || "message", data]) }).feed(text);
    expect(parseInChunks(text, size).events).toEqual(expected);
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});

test.each(["\r", "\n", "\r\n"])("lines over 64 KiB that end in %j are read at any chunk boundary", (ending) => {
  const [first, second] = ["a".repeat(70_000), "b".repeat(70_000)];
  const text = [`data:${first}`, "", `data: ${second}`, `data: ${first}`, "", ""].join(ending);
  for (const chunkBytes of [1000, 70_005, 70_006, 70_007, 70_008, Infinity]) {
    const expected = [first, `${second}\n${first}`].map((data) => ["message", data]);
    expect(parseInChunks(text, chunkBytes).events).toEqual(expected);
  }
});

test("an event is dispatched at its final CR, without waiting for more input", () => {
  expect(parseInChunks("\uFEFFdata: a\r\r", 1).events).toEqual([["message", "a"]]);
});

test.each([
  ["id: 1\n\n", { lastEventId: "1" }],
  ["id: 1\n\ndata: a\n\nid: 2\n", { lastEventId: "1" }],
  ["id: 1\n\nid\n\n", { lastEventId: "" }],
  ["id: 1\n\nid: \0\n\n", { lastEventId: "1" }],
  ["retry: 20\nretry: -1\nretry: 1e3\n", { retryMs: 20 }],
])("the position after %j is %j", (text, expected) => {
  expect(parseInChunks(text).position).toEqual(expected);
});

test.each([
  ["data: a", [["message", "a"]]],
  ["id: 1\n\ndata: a", []],
])("the unterminated event in %j is dispatched only if the stream cannot be resumed", (text, expected) => {
  const { parser, events } = parseInChunks(text);
  parser.end();
  expect(events).toEqual(expected);
});
