import { expect, test } from "bun:test";
import { getTextTail, truncateText } from "../../lib/util/text/truncate.ts";

test.each([
  [0, "…", ""],
  [1, "a…", "b"],
  [2, "a…", "b"],
  [3, "a🙂…", "🙂b"],
  [4, "a🙂b", "a🙂b"],
])("truncating to %d code units never splits a surrogate pair", (maxLength, start, tail) => {
  expect([truncateText("a🙂b", maxLength, "…"), getTextTail("a🙂b", maxLength)]).toEqual([start, tail]);
});
