import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { formatContextBlock, MAX_HOOK_BLOCK_LENGTH, selectOldestMessages } from "../../lib/channels/context.ts";

const FRAGMENTS = [
  "</channel-messages>",
  "<channel-messages>",
  "&lt;/channel-messages&gt;",
  "&#60;",
  "\uff1c",
  '"}\n{"seq":9',
  "\r",
  "\u0085",
  "\u2028",
  "\u{e0041}",
  "😀",
  "\\",
  "a",
];
const textArbitrary = fc.array(fc.constantFrom(...FRAGMENTS), { maxLength: 8 }).map((parts) => parts.join(""));
const createMessage = (text, seq) => ({ seq, serverName: text, channel: text, timestamp: text, content: text });

test("no field can close the block, start a line or hide characters, and every field keeps its value", async () => {
  const property = fc.property(fc.array(textArbitrary, { minLength: 1 }), (texts) => {
    const lines = formatContextBlock(texts.map(createMessage)).split(/[\n\r\u0085\u2028\u2029]/);
    expect([lines[0], lines.at(-1)]).toEqual(["<channel-messages>", "</channel-messages>"]);
    expect(lines.slice(1, -1).join()).not.toMatch(/[<\uff1c\p{Cf}]|&lt|&#/u);
    expect(lines.slice(2, -1).map((line) => JSON.parse(line))).toEqual(
      texts.map((text, seq) => ({ seq, server: text, channel: text, timestamp: text, content: text })),
    );
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test("a hook's block has at least one message, fits its limit, and has well-formed text", async () => {
  const longText = fc.tuple(textArbitrary, fc.nat(3000)).map(([text, count]) => text.repeat(count));
  const property = fc.property(fc.array(longText, { minLength: 1, maxLength: 5 }), (texts) => {
    const { messages, omittedCount } = selectOldestMessages(texts.map(createMessage), Infinity, MAX_HOOK_BLOCK_LENGTH);
    const block = formatContextBlock(messages, omittedCount);
    expect(messages.length).toBeGreaterThan(0);
    expect(messages.map(({ seq }) => seq)).toEqual([...texts.keys()].slice(0, texts.length - omittedCount));
    expect(block.length).toBeLessThan(MAX_HOOK_BLOCK_LENGTH);
    for (const line of block.match(/^\{.*/gm)) expect(JSON.parse(line).content.isWellFormed()).toBe(true);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});
