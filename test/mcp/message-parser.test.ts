import { expect, test } from "bun:test";
import { parseMessages, parseTrailingResponse } from "../../lib/mcp/transport/message-parser.ts";

const RESPONSE = { jsonrpc: "2.0", id: 1, result: { text: 'a "}" and a {, then \\' } };

test.each(["working... ", "\x1b]0;title\x07", '{"level":"info"}', '"{', "50%\r"])(
  "a response is found after %j",
  (prefix) => {
    const trailing = parseTrailingResponse(Buffer.from(`${prefix}${JSON.stringify(RESPONSE)}\r`));
    expect([trailing.prefix.toString(), trailing.response]).toEqual([prefix, RESPONSE]);
  },
);

test.each([
  'received {"jsonrpc":"2.0","id":1,"method":"tools/call"}',
  'sending {"jsonrpc":"2.0","method":"notifications/message"}',
  'row {"id":1,"result":{}}',
  `{"level":"debug","message":${JSON.stringify(RESPONSE)}}`,
  `sent ${JSON.stringify(RESPONSE)} in 2 ms`,
  "}}}",
])("no response is found in %j", (line) => {
  expect(parseTrailingResponse(Buffer.from(line))).toBeUndefined();
});

test("a request id above 2^53 keeps its digits", () => {
  const [request] = parseMessages(Buffer.from('{"jsonrpc":"2.0","id":9007199254740993,"method":"ping"}'));
  expect(JSON.stringify(request.id)).toBe("9007199254740993");
});
