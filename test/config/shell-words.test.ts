import { expect, test } from "bun:test";
import { spawnSync } from "node:child_process";
import * as fc from "fast-check";
import { splitShellWords } from "../../lib/util/text/words.ts";

test("a command line is split into the words that sh gives", async () => {
  const fragment = fc.constantFrom(..."aé \t\u3000\u00a0\r#'\"", "\\\n", "\\\\", "\\ ", "\\a", '\\"', "''", "'\\$'");
  const property = fc.property(fc.array(fragment, { maxLength: 10 }), (fragments) => {
    const line = `first ${fragments.join("")}`;
    // A line break that is not a continuation would start a second command.
    fc.pre(!/#.*\n/s.test(line) && !(line.includes("$") && /["\\]'|'.*'\\\$/s.test(line)));
    const { status, stdout } = spawnSync("sh", ["-c", `printf '%s\\0' ${line}`], { encoding: "utf8" });
    if (status === 0) expect(splitShellWords(line)).toEqual(stdout.split("\0").slice(0, -1));
    else expect(() => splitShellWords(line)).toThrow("unclosed quote");
  });
  await fc.assert(property, { seed: 2, numRuns: 200 });
});

test.each([
  ['a "\\$b \\`c \\d"', ["a", "$b `c \\d"]],
  ["a # comment\n  b#c", ["a", "b#c"]],
  ["a b\\", ["a", "b\\"]],
])("%j is %j", (line, expected) => {
  expect(splitShellWords(line)).toEqual(expected);
});
