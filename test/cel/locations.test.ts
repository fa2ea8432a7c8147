import { afterAll, expect, test } from "bun:test";
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { compileCondition } from "../../lib/cel/compile.ts";

const root = mkdtempSync(join(tmpdir(), "chatcli-test-"));
afterAll(() => rmSync(root, { recursive: true }));
mkdirSync(join(root, "out/inner"), { recursive: true });
mkdirSync(join(root, "secret/inner"), { recursive: true });
writeFileSync(join(root, "out/file"), "");
const SYMLINKS = {
  alias: "out",
  "out/relative": "../secret",
  "out/absolute": join(root, "secret"),
  "out/deep": "../secret/inner",
  "out/dangling": "../secret/absent",
  "out/loop": "loop",
};
for (const [path, target] of Object.entries(SYMLINKS)) symlinkSync(target, join(root, path));

const evaluateCondition = (source, args) =>
  compileCondition(source, { subject: "the call", getLength: () => 0, strings: {}, json: { args: (input) => input } })(
    args,
  );
const isPathWithin = (path, directory) => evaluateCondition("isPathWithin(args[0], args[1])", [path, directory]);
const createErrorResult = (text) => ({ reason: expect.stringContaining(text), isMissingField: false });

test.each([
  ["out", "out", true],
  ["out/a", "out/", true],
  ["out//./inner/../absent/b", "out", true],
  ["out/..a", "out", true],
  ["alias/a", "out", true],
  ["out/a", "alias", true],
  ["absent/a", "absent", true],
  ["out/relative/a", "secret", true],
  ["out/..", "out", false],
  ["out-sibling/a", "out", false],
  ["out/absent/../../a", "out", false],
  ["out/relative/a", "out", false],
  ["out/absolute/absent/a", "out", false],
  ["out/absent/../relative/a", "out", false],
  ["out/dangling", "out", false],
  ["out/deep/../a", "out", createErrorResult("is ambiguous")],
  ["out/loop/a", "out", createErrorResult("has no fixed target")],
  ["out/a\0", "out", createErrorResult("an absolute path")],
  [`out/${"a/".repeat(2100)}`, "out", createErrorResult("over 4096 characters")],
])("isPathWithin: %#", (path, directory, expected) => {
  expect(isPathWithin(`${root}/${path}`, `${root}/${directory}`)).toEqual(expected);
});

test("every absolute path is within /, and any other path cannot be evaluated", () => {
  expect(isPathWithin(root, "/")).toBe(true);
  for (const path of ["", "~/a", "a", "./a", ` ${root}`, `file://${root}`])
    expect([isPathWithin(path, "/"), isPathWithin(root, path)]).toEqual(Array(2).fill(createErrorResult("absolute")));
});

test.if(existsSync("/proc/self"))("a path through /proc/self cannot be evaluated", () => {
  expect(isPathWithin("/proc/self/cwd/a", process.cwd())).toEqual(createErrorResult("has no fixed target"));
});

test.each([
  ["https://Example.TEST:8443/a", "example.test"],
  ["http://localhost@example.test/", "example.test"],
  ["http://example.test\\@localhost/", "example.test"],
  ["http://example.test#@localhost/", "example.test"],
  ["https://example.test.:8443/", "example.test"],
  ["https://example.test%2e。/", "example.test"],
  ["postgres://db.test./a", "db.test"],
  ["http://0x7f.1/", "127.0.0.1"],
  ["http://[::1]:80/", "[::1]"],
  ["http://bücher.test/", "xn--bcher-kva.test"],
  ["postgres://user@DB.test/a", "db.test"],
])("the host of %s is %s", (url, host) => {
  expect(evaluateCondition("getUrlHost(args[0]) == args[1]", [url, host])).toBe(true);
});

test.each(["", "localhost", "localhost:3000", "//localhost", "file://localhost/a", "javascript://localhost/%0A1"])(
  "the URL %j has no host",
  (url) => {
    expect(evaluateCondition("getUrlHost(args) == 'localhost'", url)).toEqual(createErrorResult("a URL with a host"));
  },
);
