import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { ToolNameMap } from "../../lib/tools/name-map.ts";

test("through any edits, names stay valid and unique, and each keeps its tool", async () => {
  const word = fc.constantFrom("a", "b", "a__b", "a.b", "a_b", "_a__b", "é", "x".repeat(60), `${"x".repeat(60)}y`);
  const list = fc.uniqueArray(fc.record({ server: word, tool: word }), {
    selector: ({ server, tool }) => `${server} ${tool}`,
  });
  const property = fc.property(fc.constantFrom("long", "short"), fc.array(list, { maxLength: 4 }), (style, lists) => {
    const nameMap = new ToolNameMap(style);
    const assignments = lists.flatMap((targets) => {
      const assigned = nameMap.assignNames(targets);
      expect(new Set(assigned).size).toBe(targets.length);
      expect(nameMap.assignNames(targets)).toEqual(assigned);
      return assigned.map((name, index) => [name, targets[index]]);
    });
    for (const [name, target] of assignments) {
      expect(name).toMatch(/^[\w-]{1,50}$/);
      expect(nameMap.resolveName(name)).toEqual(target);
    }
  });
  await fc.assert(property, { seed: 9, numRuns: 300 });
});
