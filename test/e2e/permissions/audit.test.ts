import { describe, expect, test } from "bun:test";
import { existsSync, mkdirSync, rmSync, statSync } from "node:fs";
import { shareFixture } from "../../support/cleanup.ts";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { connectRawGatewayClient } from "../../support/raw-gateway-client.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { writeTriggersFile } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const DENY_RULE = '[[permission.rules]]\ndecision = "deny"\npattern = "mcp__s__delete_item"\n';

function createTestEnv(settings = "", entryFields = {}) {
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), autoApprove: ["*"], ...entryFields } });
  testEnv.writeSettings(settings + DENY_RULE);
  return testEnv;
}

const getLogPath = (testEnv) => `${testEnv.home}/mcp/audit.jsonl`;
const listOutcomes = (rows) => rows.map(({ tool, outcome }) => `${tool.split("__").at(-1)} ${outcome}`);

describe("after an agent's session", () => {
  const getTestEnv = shareFixture(async () => {
    const testEnv = createTestEnv();
    const { callTool } = await connectGatewayClient(testEnv);
    await callTool("mcp__s__sleep", { ms: 50 });
    await callTool("mcp__s__fail", { message: "private-words" });
    await callTool("mcp__s__echo", { message: 7 });
    await callTool("mcp__s__delete_item");
    await callTool("channels", { action: "list" });
    await callTool("mcp__s__crash");
    return testEnv;
  });

  test("each call has one row, with its client, outcome and duration", async () => {
    const rows = await getTestEnv().runJson("audit");
    expect(listOutcomes(rows)).toEqual([
      "sleep ok",
      "fail error",
      "echo error",
      "delete_item refused",
      "channels ok",
      "crash unknown",
    ]);
    expect(rows[0]).toMatchObject({ tool: "mcp__s__sleep", decision: "allowed", rule: "autoApprove" });
    expect(rows[0].durationMs).toBeGreaterThanOrEqual(49);
    expect(rows[3]).toMatchObject({ decision: "refused", rule: 'deny rule "mcp__s__delete_item"' });
    for (const row of rows) expect(row).toMatchObject({ caller: "gateway", client: "test", session: rows[0].session });
    expect(await getTestEnv().runSuccessfully("audit")).toMatch(/^\d\d-\d\d [\d:]{8} +test +mcp__s__fail +error +\d/m);
  });

  test("the log is private, and has no argument value", () => {
    const testEnv = getTestEnv();
    expect(testEnv.read(getLogPath(testEnv))).not.toMatch(/private-words|"arguments"/);
    expect(statSync(getLogPath(testEnv)).mode & 0o777).toBe(0o600);
  });

  test.each([
    ["--failed", ["fail error", "echo error", "delete_item refused", "crash unknown"]],
    ["--failed --limit 1", ["crash unknown"]],
    ["--tool mcp__s__*e*e*", ["sleep ok", "delete_item refused"]],
    ["--tool ECHO", ["echo error"]],
    ["--tool mcp__chatcli", ["channels ok"]],
    ["--caller gateway --limit 1", ["crash unknown"]],
    ["--caller test --since 1d --limit 1", ["crash unknown"]],
    ["--caller ask", []],
    ["--since 1ms", []],
  ])("audit %s selects its rows", async (flags, expectedRows) => {
    expect(listOutcomes(await getTestEnv().runJson(`audit ${flags}`))).toEqual(expectedRows);
  });

  test.each(["--since yesterday", "--since -1h", "--limit 0"])("audit %s is a usage error", async (flags) => {
    const { exitCode, stderr } = await getTestEnv().run(`audit ${flags}`);
    expect([exitCode, stderr]).toEqual([2, expect.stringContaining(flags.split(" ")[1])]);
  });
});

test("a model's call that the gateway rejects itself is recorded, without its arguments", async () => {
  const testEnv = createTestEnv("", { disabledTools: ["pid"], overrides: ["@channels"] });
  const { request } = await connectRawGatewayClient(testEnv);
  const calls = [
    ["absent", {}],
    ["mcp__s__absent", { message: "private-words" }],
    ["call_tool", { name: "wrapped" }],
    ["call_tool", { name: 7 }],
    ["mcp__s__echo", ["private-words"]],
    ["mcp__s__pid", {}],
    ["channels", {}],
  ];
  for (const [name, args] of calls) await request("tools/call", { name, arguments: args });
  const rows = await testEnv.runJson("audit --failed --caller test");
  expect(rows.map(({ tool, outcome, errorCode }) => [tool, outcome, errorCode])).toEqual([
    ["absent", "error", "unknown-tool"],
    ["mcp__s__absent", "error", "unknown-tool"],
    ["wrapped", "error", "unknown-tool"],
    ["call_tool", "error", "bad-arguments"],
    ["mcp__s__echo", "error", "bad-arguments"],
    ["mcp__s__pid", "refused", undefined],
    ["mcp__chatcli__channels", "refused", "refused"],
  ]);
  expect(testEnv.read(getLogPath(testEnv))).not.toContain("private-words");
});

test("a call that a crash of the daemon interrupted has an unknown outcome", async () => {
  const testEnv = createTestEnv("[audit]\nscripts = true\n");
  const command = testEnv.start("call s hang --session nightly");
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
  process.kill(testEnv.listDaemons()[0].pid, "SIGKILL");
  await command.done;
  expect(await testEnv.runJson("audit --failed")).toMatchObject([
    { tool: "mcp__s__hang", caller: "call", client: null, session: "nightly", outcome: "unknown", durationMs: null },
  ]);
});

test("a script's call that a rule decided has its outcome without scripts = true", async () => {
  const testEnv = createTestEnv();
  await testEnv.runSuccessfully("call s count");
  await testEnv.run("call s fail");
  expect(listOutcomes(await testEnv.runJson("audit"))).toEqual(["count ok", "fail error"]);
  expect(listOutcomes(await testEnv.runJson("audit --failed"))).toEqual(["fail error"]);
});

test.each([
  ["", ["notify ok"], []],
  ["[audit]\nscripts = true\n", ["notify ok"], ["count ok", "echo error", "pid ok"]],
])(
  "with the settings %j, an action is recorded, and scripts and polls as configured",
  async (settings, actions, others) => {
    const testEnv = createTestEnv(settings, { autoApprove: [] });
    const call = { server: "s", tool: "notify", args: { method: "ping" } };
    writeTriggersFile(testEnv, {
      sources: [{ name: "p", poll: { server: "s", tool: "pid", every: "1h" } }],
      rules: [{ name: "r", channel: "c", mode: "auto", action: { call } }],
    });
    await testEnv.startServe();
    await testEnv.runSuccessfully("call s count");
    await testEnv.run("call s echo");
    await testEnv.runSuccessfully("channels send c hello");
    const expectedRows = [...actions, ...others].sort().join();
    await waitUntil(
      async () =>
        listOutcomes(await testEnv.runJson("audit"))
          .sort()
          .join() === expectedRows,
    );
    expect(await testEnv.runJson("audit --caller trigger:r")).toMatchObject([{ rule: "default", outcome: "ok" }]);
  },
);

test("with arguments = true, arguments are stored with credentials redacted and long values truncated", async () => {
  const env = { API_TOKEN: "configured-credential" };
  const testEnv = createTestEnv("[audit]\nscripts = true\narguments = true\n", { env });
  const args = {
    path: "/srv/out/a.txt",
    password: "hunter2",
    note: "use configured-credential at postgres://app:url-password@db/main",
    body: "x".repeat(100_000),
  };
  await testEnv.runSuccessfully("call s count --args -", { stdin: JSON.stringify(args) });
  await testEnv.run("call s delete_item --args -", { stdin: JSON.stringify({ ids: Array(50_000).fill(1) }) });
  const [allowedRow, refusedRow] = await testEnv.runJson("audit");
  expect(allowedRow.arguments).toEqual({
    path: "/srv/out/a.txt",
    password: "***",
    note: "use *** at postgres://app:***@db/main",
    body: `${"x".repeat(1000)}…`,
  });
  expect(refusedRow.arguments).toMatch(/^\{"ids":\[1,1,.*…$/);
  expect(statSync(getLogPath(testEnv)).size).toBeLessThan(20_000);
});

test("a log of 0.2.0 is read, corrupt lines are reported, and a full log rotates without losing a row", async () => {
  const testEnv = createTestEnv("[audit]\nscripts = true\n");
  const timestamp = "2026-01-01T00:00:00.000Z";
  const lines = [
    { timestamp, tool: "mcp__s__old", caller: "gateway", decision: "allowed", rule: "autoApprove" },
    { timestamp, caller: "trigger:r", decision: "run done", rule: "r" },
    { timestamp, tool: "mcp__s__\x1b[2Jodd", caller: "call", decision: "refused", rule: "disabledTools" },
    { timestamp, tool: 7 },
    null,
  ].map((record) => JSON.stringify(record));
  testEnv.write(getLogPath(testEnv), `${lines.join("\r\n")}\n{"timestamp":${" ".repeat(10 * 2 ** 20)}\n`);
  await testEnv.runSuccessfully("call s count");
  expect(existsSync(`${getLogPath(testEnv)}.1`)).toBe(true);
  expect(listOutcomes(await testEnv.runJson("audit"))).toEqual(["old unknown", "\x1b[2Jodd refused", "count ok"]);
  expect(listOutcomes(await testEnv.runJson("audit --failed"))).toEqual(["\x1b[2Jodd refused"]);
  expect(await testEnv.run("audit")).toMatchObject({
    stdout: expect.not.stringContaining("\x1b"),
    stderr: `warning: skipped 3 invalid lines, starting at ${getLogPath(testEnv)}.1:4\n`,
  });
});

test("a home without a log has no rows", async () => {
  const testEnv = new TestEnvironment();
  expect(await testEnv.runJson("audit")).toEqual([]);
  expect(await testEnv.run("audit")).toEqual({
    exitCode: 0,
    stdout: "",
    stderr: "No call has been recorded. Scripts' calls need [audit] scripts = true in config.toml.\n",
  });
});

test.each([
  ["an on-demand daemon", "", false],
  ["an on-demand daemon while serve answers status", " --session other", true],
  ["serve", "", true],
  ["a command that has exited", " --direct", false],
])("a write failure in %s fails status --check until the log is writable", async (_, callFlags, usesServe) => {
  const testEnv = createTestEnv();
  mkdirSync(getLogPath(testEnv), { recursive: true });
  if (usesServe) await testEnv.startServe();
  expect(await testEnv.runSuccessfully(`call s count${callFlags}`)).toBe("1");
  const { exitCode, stdout } = await testEnv.run("status --check");
  expect([exitCode, stdout]).toEqual([1, expect.stringContaining("problem: cannot write the audit log")]);
  rmSync(getLogPath(testEnv), { recursive: true });
  await testEnv.runSuccessfully("status --check");
  expect(parseJsonLines(testEnv.read(getLogPath(testEnv)))).toMatchObject([{ caller: "audit" }]);
});
