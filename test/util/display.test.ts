import { expect, test } from "bun:test";
import { getDisplayWidth, hardWrapText, truncateToWidth, wrapText } from "../../lib/util/text/display.ts";

const FAMILY_EMOJI = "👨‍👩‍👧‍👦";

test("a grapheme cluster has the width that a terminal gives it, and is never split", () => {
  expect(["abc", "日本", "e\u0301", FAMILY_EMOJI, "🇧🇷"].map(getDisplayWidth)).toEqual([3, 4, 1, 2, 2]);
  expect(truncateToWidth(FAMILY_EMOJI.repeat(3), 6)).toBe(FAMILY_EMOJI.repeat(3));
  expect(truncateToWidth(FAMILY_EMOJI.repeat(4), 6)).toBe(`${FAMILY_EMOJI.repeat(2)}…`);
  expect(["abcd", "abcde"].map((text) => truncateToWidth(text, 4))).toEqual(["abcd", "abc…"]);
  expect(truncateToWidth("\u200b".repeat(1e6), 4).length).toBeLessThan(100);
});

test("wrapping keeps indentation, and only hardWrapText splits a long word", () => {
  expect(wrapText("one two three\n  four five six", 12, ">")).toEqual([">one two", ">three", ">  four five", ">  six"]);
  expect(wrapText("see https://example.com/path", 10)).toEqual(["see", "https://example.com/path"]);
  expect(hardWrapText("日本語の文章", 6, " ")).toEqual([" 日本", " 語の", " 文章"]);
});
