import { expect, test } from "bun:test";
import { parseTokens } from "../../cmd/cli/parse.ts";
import { resolveCommand } from "../../cmd/cli/resolve-command.ts";
import { scanGlobalFlags, tokenize } from "../../cmd/cli/tokens.ts";

const PARAMETERS = {
  name: { type: "positional" },
  rest: { type: "positional", multiple: true },
  arg: { type: "string", multiple: true },
  limit: { type: "string" },
  yes: { type: "boolean", alias: "y" },
};
const tokenizeLine = (line) => tokenize(PARAMETERS, line.split(" ")).tokens;
const parseLine = (line) => parseTokens("x", PARAMETERS, tokenizeLine(line));

test("a flag can be at any position, with its value after = or in the next word", () => {
  expect(parseLine("-y a --limit=x=y b --arg 1 - --arg=")).toMatchObject({
    yes: true,
    name: "a",
    rest: ["b", "-"],
    limit: "x=y",
    arg: ["1", ""],
  });
});

test.each(["--arg -h", "--arg --help", "--arg --json", "--arg --mcp-config x", "-- -h --json", "--arg=-h"])(
  "in `%s` no global flag is given",
  (line) => expect(scanGlobalFlags(tokenizeLine(line))).toEqual({ json: false, help: false }),
);

test("-- as a flag's value does not end the flags", () =>
  expect(parseLine("--arg -- -y")).toMatchObject({ arg: ["--"], yes: true }));

test.each([
  ["--limt 1", "unknown flag --limt"],
  ["-limit 1", "unknown flag -limit"],
  ["--name x", "unknown flag --name"],
  ["--constructor", "unknown flag --constructor"],
  ["--limit", "--limit needs a value"],
  ["--yes=no", "--yes takes no value"],
  ["--limit 1 --limit 2", "--limit is given twice"],
])("`%s` is rejected", (line, message) => expect(() => parseLine(line)).toThrow(message));

test.each([
  ["channels --limit 5 list", "channels list", "--limit 5"],
  ["channels --server list tail", "channels tail", "--server list"],
  ["channels --server tail", "channels list", "--server tail"],
  ["channels list ack", "channels list", "ack"],
  ["--timeout 5 --json call s t", "call", "--timeout 5 --json s t"],
  ["--mcp-config call tools", "tools", "--mcp-config call"],
  ["config add db --command x --arg -h", "config add", "db --command x --arg -h"],
])("`%s` is the command %s", async (line, title, words) => {
  const resolved = await resolveCommand(line.split(" "));
  expect([resolved.title, resolved.words.join(" "), scanGlobalFlags(resolved.tokens).help]).toEqual([
    title,
    words,
    false,
  ]);
});
