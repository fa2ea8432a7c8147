import { expect, test } from "bun:test";
import { TestEnvironment } from "../../support/test-environment.ts";

// One of each mode, with every field of the documented schema.
const VALID_RULES = [
  {
    name: "red-builds",
    server: "ci",
    channel: "builds",
    contentRegex: "(?i)fail|broken",
    mode: "notify",
    rateLimit: "30s",
    dedupWindow: "1m",
  },
  {
    name: "pages",
    server: "alerts",
    channel: "alerts/critical",
    mode: "confirm",
    prompt: "Alerta em produção:\n\n{{content}}",
    rateLimit: "5m",
  },
  {
    name: "canary",
    channel: "deploys/canary/*",
    mode: "auto",
    prompt: "Check {{content}}.",
    tools: ["get_pods", "mcp__k8s__*"],
    dedupWindow: "1h30m",
  },
];

async function validateTriggers(content, flags = "") {
  const testEnv = new TestEnvironment();
  testEnv.write("t.json", Array.isArray(content) ? { rules: content } : content);
  const { exitCode, stdout } = await testEnv.run(`triggers validate t.json --json${flags}`);
  return { exitCode, findings: JSON.parse(stdout).findings };
}

test("valid rules pass, and each file is named", async () => {
  const testEnv = new TestEnvironment();
  testEnv.writeRules(VALID_RULES);
  testEnv.write("a.json", { $schema: "x", rules: [] });
  expect(await testEnv.runSuccessfully("triggers validate --strict")).toBe(
    `${testEnv.home}/mcp/triggers.json: ok, 3 rules`,
  );
  expect(await testEnv.runSuccessfully(`triggers validate a.json ${testEnv.home}/mcp/triggers.json`)).toMatch(
    /^a.json: ok, 0 rules\n.*3 rules$/,
  );
});

test.each([
  [[{ mode: "notify" }], 'rule #1 (""): rule name is required'],
  [[{ name: "x", mode: "auto", prompt: "p" }], 'mode "auto" requires a non-empty tools whitelist'],
  [[{ name: "x", mode: "auto", prompt: "p", tools: [""] }], 'mode "auto" requires a non-empty tools whitelist'],
  [[{ name: "x", mode: "confirm" }], 'mode "confirm" requires a prompt template'],
  [[{ name: "x", contentRegex: "(" }], "invalid contentRegex: error parsing regexp"],
  [[{ name: "x", contentRegex: "a(?=b)" }], "invalid contentRegex: error parsing regexp"],
  [[{ name: "x", mode: "Notify" }], 'invalid mode "Notify"'],
  [[{ name: "x" }, { name: "x" }], 'duplicate rule name "x"'],
  [[{ name: "x", rateLimit: "5min" }], 'invalid rateLimit "5min"'],
  [[{ name: "x", dedupWindow: "1d" }], 'invalid dedupWindow "1d"'],
  [[{ name: "x", rateLimit: 30 }], '"rateLimit" must be a string'],
  [[{ name: "x", chanel: "ci" }], 'unknown key "chanel"'],
  [["x"], "a rule must be an object"],
  [{ rule: [] }, 'unknown key "rule"'],
  [{}, 'the file has no "rules"'],
  ["", "the file is empty"],
  ['{"rules": [{"name": "x" "mode": "auto"}]}', "invalid JSON: comma expected"],
  [`{"rules":${"[".repeat(100_000)}`, "nesting is over the limit of 64"],
  [Array.from({ length: 10_001 }, () => ({})), "over the limit of 10000 rules"],
])("error case %#", async (content, message) => {
  expect(await validateTriggers(content)).toEqual({
    exitCode: 1,
    findings: [expect.objectContaining({ severity: "error", message: expect.stringContaining(message) })],
  });
});

test.each([
  [{ note: "mine" }, 'unknown key "note"'],
  [{ prompt: "{{contnet}}" }, "unknown variable {{contnet}}"],
  [{ channel: "alerts*" }, "is not a wildcard"],
  [{ server: "prod-*" }, "is not a wildcard"],
  [{ tools: ["get_*"] }, "is not a wildcard"],
  [{ mode: "confirm", prompt: "p", command: ["agent", "{{content}}"] }, "is not expanded in command"],
  [{ command: ["notify-send"] }, 'mode "notify" never runs the command'],
])("%j is a warning, and an error under --strict", async (fields, message) => {
  const rules = [{ name: "x", ...fields }];
  expect(await validateTriggers(rules)).toMatchObject({
    exitCode: 0,
    findings: [{ severity: "warning", message: expect.stringContaining(message) }],
  });
  expect((await validateTriggers(rules, " --strict")).exitCode).toBe(1);
});

test("every error is reported, with its position, its line, a caret and a fix", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write(
    "t.json",
    '{"rules": [\r\n  {"name": "é", "mode": "Auto"},\r\n\t{"name": "b", "chanel": "ci", "rateLimit": "1d"}\r\n]}',
  );
  const { exitCode, stdout } = await testEnv.run("triggers validate t.json");
  expect(exitCode).toBe(1);
  expect(stdout.split("\n").slice(0, 4)).toEqual([
    't.json:2:25: error: rule #1 ("é"): invalid mode "Auto"',
    '  2 |   {"name": "é", "mode": "Auto"},',
    "    |                         ^",
    '    = Did you mean "auto"? Use notify, confirm or auto, in lower case.',
  ]);
  expect(stdout.match(/^t\.json:\S*/gm)).toEqual(["t.json:2:25:", "t.json:3:16:", "t.json:3:45:", "t.json:"]);
  expect((await testEnv.run("triggers validate t.json --format github")).stdout).toContain(
    '::error file=t.json,line=3,col=16::rule #2 ("b"): unknown key "chanel"%0ADid you mean "channel"?',
  );
});

test("a missing file is an error", async () => {
  expect(await new TestEnvironment().run("triggers validate")).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/triggers.json:1:1: error: cannot read/),
  });
});

test("with --mcp-config it finds rules that can never fire", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("servers.json", { mcpServers: { ci: { command: "never-run", channels: ["builds/main"] } } });
  testEnv.write("t.json", {
    rules: [
      { name: "a", server: "cii" },
      { name: "b", server: "ci", channel: "alerts" },
      { name: "c", channel: "builds/*" },
    ],
  });
  const { exitCode, stdout } = await testEnv.run("triggers validate t.json --mcp-config servers.json --format json");
  expect([exitCode, JSON.parse(stdout).findings.map(({ message }) => message)]).toEqual([
    1,
    [
      'rule #1 ("a") can never fire: unknown server "cii"',
      'rule #2 ("b") can never fire: channel "alerts" is outside the channels list of "ci"',
    ],
  ]);
});

test.each([
  ["a BOM", (text) => `\uFEFF${text}`],
  ["CRLF", (text) => text.replaceAll("\n", "\r\n")],
  ["comments and trailing commas", (text) => `// mine\n${text.replaceAll("\n    }", ", /* end */ }")}`],
  ["other key case", (text) => text.replace(/"\w+":/g, (key) => key.toUpperCase())],
  ["escaped accents", (text) => text.replace("çã", "\\u00e7\\u00e3")],
])("a file saved with %s gives the clean file's result", async (_, save) => {
  const testEnv = new TestEnvironment();
  testEnv.write(`${testEnv.home}/mcp/triggers.json`, save(JSON.stringify({ rules: VALID_RULES }, null, 2)));
  expect(await testEnv.runJson("triggers list")).toEqual(VALID_RULES);
  expect((await testEnv.run("triggers validate --strict")).exitCode).toBe(0);
});

test.each([
  ["NFD", "NFC"],
  ["NFC", "NFD"],
])("accents saved as %s match a message in %s", async (saved, sent) => {
  const testEnv = new TestEnvironment();
  testEnv.write(
    "t.json",
    JSON.stringify({ rules: [{ name: "r", server: "são", channel: "produção/*", contentRegex: "^ação$" }] }).normalize(
      saved,
    ),
  );
  const [{ fires }] = await testEnv.runJson(
    "triggers test t.json --server são --channel produção/a --content ação".normalize(sent),
  );
  expect(fires.length).toBe(1);
});
