import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { MAX_MESSAGE_BYTES, matchesChannel, truncateMessage } from "../../lib/channels/message.ts";

const segments = fc.array(fc.constantFrom("a", "ab", "b", "é"), { minLength: 1, maxLength: 3 });

test("a pattern matches its own channel, and with /* whole segments under it", async () => {
  const property = fc.property(segments, segments, (pattern, channel) => {
    const isUnder = pattern.every((segment, index) => segment === channel[index]);
    expect(matchesChannel(`${pattern.join("/")}/*`, channel.join("/"))).toBe(isUnder);
    expect(matchesChannel(pattern.join("/"), channel.join("/"))).toBe(isUnder && pattern.length === channel.length);
    expect(matchesChannel(`${pattern.join("/")}*`, channel.join("/"))).toBe(false);
    expect(matchesChannel("*", channel.join("/"))).toBe(true);
  });
  await fc.assert(property, { seed: 5, numRuns: 500 });
});

test.each(["x", "é", '"', "😀"])("content of %s is truncated to 25 MiB, between characters", (character) => {
  const message = { serverName: "s", channel: "c", content: character.repeat(MAX_MESSAGE_BYTES + 1) };
  const { content, truncated } = truncateMessage(message);
  expect([truncated, content.isWellFormed(), content.endsWith("[cut at 25 MiB]")]).toEqual([true, true, true]);
  expect(Buffer.byteLength(content)).toBeWithin(MAX_MESSAGE_BYTES - 3, MAX_MESSAGE_BYTES + 1);
});
