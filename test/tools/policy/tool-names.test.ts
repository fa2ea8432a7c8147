import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { resolveToolName } from "../../../lib/tools/policy/tool-names.ts";
import { matchesPattern } from "../../../lib/util/text/pattern.ts";

test("stars match any characters, and nothing else is special", async () => {
  const property = fc.property(
    fc.stringMatching(/^[ab.*]{0,6}$/),
    fc.stringMatching(/^[ab.]{0,7}$/),
    (pattern, name) => {
      expect(matchesPattern(pattern, name)).toBe(
        new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(name),
      );
    },
  );
  await fc.assert(property, { seed: 8, numRuns: 3000 });
});

test("an exact name takes precedence over a prefixed one", () => {
  const tools = new Set(["read", "mcp_read", "write"]);
  const names = ["mcp_read", "mcp_write", "mcp__s__read", "mcp__t__read"];
  expect(names.map((name) => resolveToolName(name, "s", tools))).toEqual(["mcp_read", "write", "read", undefined]);
});
