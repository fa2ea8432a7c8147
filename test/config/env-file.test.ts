import { expect, test } from "bun:test";
import { parseEnvFile } from "../../lib/config/resolve/env-file.ts";

test.each([
  ["A=plain", "plain"],
  ["export A=1\r\n\r\n# comment\r\n", "1"],
  ["A=ab # comment", "ab"],
  ["A='a#b $C \\n'", "a#b $C \\n"],
  ['A="a#b 5$" # comment', "a#b 5$"],
  ['A="first\nsecond"\nB=', "first\nsecond"],
  ["A = two words", "two words"],
  ["A=http://host/?a=1&b=2", "http://host/?a=1&b=2"],
])("%j has one meaning", (text, expected) => {
  expect(parseEnvFile(text)).toMatchObject({ variables: { A: expected }, ambiguousLines: [] });
});

test.each([
  ["A=ab#cd", "line 1 (A)"],
  ["A=#cd", "line 1 (A)"],
  ['A="open\nB=1\nC="closed"', "line 1 (A)"],
  ['A="open', "line 1 (A)"],
  ["B=1\n\nA=$B", "line 3 (A)"],
  ['A="${B}"', "line 1 (A)"],
  ['A="a\\nb"', "line 1 (A)"],
  ["A=a\\b", "line 1 (A)"],
  ["A='a'b", "line 1 (A)"],
  ["A=`id`", "line 1 (A)"],
  ["A=~/data", "line 1 (A)"],
  ["B='1\n2'\nnot an assignment", "line 3"],
])("%j is ambiguous at %s", (text, expected) => {
  expect(parseEnvFile(text).ambiguousLines).toEqual([expected]);
});
