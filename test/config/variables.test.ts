import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { expandVariables } from "../../lib/config/resolve/variables.ts";

const ENV = { A: "a", EMPTY: "", LOOP: "${A}", input_api_key: "k", user_config_KEY: "u" };
const getVariable = (name) => ENV[name];

test.each([
  ["${A}-${env:A}", "never", "a-a", []],
  ["${NONE}x", "never", "x", ["NONE"]],
  ["${NONE:-${A}b} ${EMPTY:-d} ${A:-d}", "never", "ab d a", []],
  ["${NONE:-${OTHER}}", "never", "", ["OTHER"]],
  ["${LOOP}", "never", "${A}", []],
  ["$${A} $$", "always", "${A} $$", []],
  ["${input:api-key} ${user_config.KEY}", "never", "k u", []],
  ["$A pa$word", "never", "$A pa$word", []],
  ["$A pa$word", "if-set", "a pa$word", []],
  ["$A pa$word", "always", "a pa", ["word"]],
])("%s (bare: %s) is %j", (template, bare, text, unset) => {
  expect(expandVariables(template, getVariable, bare)).toMatchObject({ text, unset });
});

test("a substituted value is not expanded again, and is reported", async () => {
  const property = fc.property(fc.stringMatching(/^[${}A&:'-]{1,12}$/), (value) => {
    expect(expandVariables("<${A}>", () => value, "always")).toMatchObject({
      text: `<${value}>`,
      substitutions: [{ name: "A", value }],
    });
  });
  await fc.assert(property, { seed: 5 });
});
