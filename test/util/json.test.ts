import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { parseExactJson } from "../../lib/util/json/values.ts";

test("every JSON number keeps its digits in a round trip", async () => {
  const numberArbitrary = fc.stringMatching(/^-?(0|[1-9][0-9]{0,22})(\.0{0,8}[0-9]{1,18})?([eE][-+]?[0-9]{1,3})?$/);
  const property = fc.property(
    numberArbitrary,
    fc.constantFrom("N", "[N]", '{"a\\\\":N}', '{"a\\"":N}', '{"a":N}', '[1,N,"x"]'),
    (digits, template) => {
      const text = template.replace("N", digits);
      expect(JSON.stringify(parseExactJson(text))).toBe(text);
      expect(JSON.stringify(parseExactJson(template.replace("N", `\n ${digits}`)))).toBe(text);
    },
  );
  await fc.assert(property, { seed: 3, numRuns: 3000 });
});
