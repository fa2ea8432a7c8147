import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { runCleanups } from "../../support/cleanup.ts";
import { createFixtureEntry, createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { IS_DENO_RUNTIME, parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createTestEnv = () => new TestEnvironment({ s: createFixtureEntry("rows") });
const readExecutedRows = (testEnv) => testEnv.read("rows").split("\n").filter(Boolean).map(Number);
const createInputLines = (kinds) =>
  kinds.map(
    (kind, n) =>
      ({ "not JSON": "{", blank: " " })[kind] ?? JSON.stringify({ row: kind === "invalid" ? "x" : n + 1, kind }),
  );
const parseSummary = (stderr) => parseJsonLines(stderr).at(-1)?.batch;

test("random batches give the exit code, lines and counts that match the calls that the server ran", async () => {
  const withWeight = (kind, weight) => ({ arbitrary: fc.constant(kind), weight });
  const kinds = fc.oneof(
    withWeight("ok", 30),
    ...["fail", "invalid", "not JSON", "blank", "hang", "crash"].map((kind) => withWeight(kind, 1)),
  );
  const batch = fc.record({
    kinds: fc.array(kinds, { minLength: 1, maxLength: 60, size: "max" }),
    jobs: fc.integer({ min: 1, max: 16 }),
    event: fc.constantFrom("none", "none", "SIGINT", "SIGTERM", "close", "--fail-fast"),
    eventIndex: fc.nat(),
    direct: fc.boolean(),
  });
  const observedExitCodes = new Set();
  const checkBatch = async ({ kinds, jobs, event, eventIndex, direct }) => {
    const testEnv = createTestEnv();
    const isInterrupt = event.startsWith("SIG");
    // The event occurs while the server is blocked on this line.
    if (isInterrupt || event === "close") kinds[eventIndex % kinds.length] = "gate";
    const flags = [direct && "--direct", event === "--fail-fast" && event].filter(Boolean);
    await testEnv.runSuccessfully("call s put row=0 kind=skip");
    const batchRun = testEnv.start(
      ["call", "s", "put", "--batch", "--json", "--jobs", `${jobs}`, "--timeout", "1s", ...flags],
      {
        stdin: createInputLines(kinds).join("\n"),
      },
    );
    if (isInterrupt || event === "close") {
      await waitUntil(
        () => readExecutedRows(testEnv).includes((eventIndex % kinds.length) + 1) || batchRun.child.exitCode !== null,
      );
      if (isInterrupt) batchRun.child.kill(event);
      else batchRun.child.stdout.destroy();
      if (!isInterrupt) testEnv.write("open", "");
    }
    const { exitCode, stdout, stderr } = await batchRun.done;
    await testEnv.runSuccessfully("stop --all");
    const executedRows = readExecutedRows(testEnv);
    const inputLineNumbers = kinds.flatMap((kind, n) => (kind === "blank" ? [] : n + 1));
    const { ok, failed, unknown, unsent, firstUnsent } = parseSummary(stderr) ?? {
      ok: inputLineNumbers.length,
      failed: 0,
      unknown: 0,
      unsent: 0,
    };
    const attemptedLines = inputLineNumbers.filter((line) => !firstUnsent || line < firstUnsent);
    observedExitCodes.add(exitCode);

    expect(new Set(executedRows).size).toBe(executedRows.length);
    expect(executedRows.filter((line) => !attemptedLines.includes(line))).toEqual([]);
    expect([ok + failed + unknown, unsent]).toEqual([
      attemptedLines.length,
      inputLineNumbers.length - attemptedLines.length,
    ]);
    expect(ok).toBeLessThanOrEqual(executedRows.length);
    if (event !== "close") {
      const lines = parseJsonLines(stdout);
      const findLinesByErrorCode = (...codes) =>
        lines.filter(({ error }) => codes.includes(error?.code)).map(({ line }) => line);
      expect(lines.map(({ line }) => line)).toEqual(attemptedLines);
      for (const { line, result } of lines) if (result) expect(result.content[0].text).toBe(`${line}`);
      expect(findLinesByErrorCode(undefined).length).toBe(ok);
      expect(findLinesByErrorCode(undefined, "tool-error").filter((line) => !executedRows.includes(line))).toEqual([]);
      expect(
        findLinesByErrorCode("bad-arguments", "unreachable").filter((line) => executedRows.includes(line)),
      ).toEqual([]);
      expect(findLinesByErrorCode("timeout", "lost").length).toBeLessThanOrEqual(unknown);
    }
    if (ok === inputLineNumbers.length) expect(exitCode).toBe(0);
    else if (executedRows.length === 0 && unknown === 0) expect(exitCode).toBe(2);
    else if (isInterrupt && exitCode === 130) expect(unknown).toBeGreaterThan(0);
    else if (event === "close" && unsent > 0) expect(exitCode).toBe(141);
    else expect(exitCode).toBe(unknown > 0 ? 8 : 1);
    await runCleanups();
  };
  await fc.assert(fc.asyncProperty(batch, checkBatch), {
    seed: 11,
    numRuns: IS_DENO_RUNTIME ? 12 : 40,
    endOnFailure: true,
  });
  if (!IS_DENO_RUNTIME) expect([...observedExitCodes].sort()).toEqual(expect.arrayContaining([0, 1, 130, 141, 8]));
}, 180_000);

test("a reader that closes the pipe is exit 141, with the first line that was not sent", async () => {
  const testEnv = createTestEnv();
  testEnv.write("in", createInputLines(Array(5000).fill("ok")).join("\n"));
  const { exitCode, stderr } = await testEnv.runShell("set -o pipefail; chatcli call s put --batch < in | head -1");
  const executedRows = readExecutedRows(testEnv).length;
  expect([exitCode, stderr]).toEqual([
    141,
    `${executedRows} ok, 0 failed, 0 unknown, ${5000 - executedRows} unsent. The first unsent line is ${executedRows + 1}.\n`,
  ]);
});

test("--fail-fast sends nothing after the first failure, and an input that has not ended is not waited for", async () => {
  const testEnv = createTestEnv();
  const batchRun = testEnv.start("call s put --batch --fail-fast");
  batchRun.child.stdin.write(`${createInputLines(["ok", "fail", "ok"]).join("\n")}\n`);
  const { exitCode, stderr } = await batchRun.done;
  expect([exitCode, readExecutedRows(testEnv), stderr]).toEqual([
    1,
    [1, 2],
    "1 ok, 1 failed, 0 unknown, 1 or more unsent. The first unsent line is 3.\n",
  ]);
});

test("a batch that sent nothing exits as its first failure does", async () => {
  const testEnv = new TestEnvironment({ s: createFixtureEntry("rows"), down: { command: "no-such-program" } });
  expect((await testEnv.run("call down put --batch", { stdin: "{}\n{\n" })).exitCode).toBe(4);
  expect((await testEnv.run("call s put --batch", { stdin: "{\n" })).exitCode).toBe(2);
  expect(await testEnv.run("call s put --batch")).toEqual({ exitCode: 0, stdout: "", stderr: "" });
});

test("a terminal shows a batch's progress", async () => {
  const testEnv = createTestEnv();
  testEnv.write("in", createInputLines(["ok", "gate"]).join("\n"));
  const script = `${testEnv.program.join(" ")} call s put --batch < in > out`;
  testEnv.program = ["sh", "-c"];
  const terminal = testEnv.startTerminal([script]);
  await waitUntil(() => terminal.screen.includes("1 ok, 0 failed"));
  testEnv.write("open", "");
  expect([(await terminal.done).exitCode, parseJsonLines(testEnv.read("out")).length]).toEqual([0, 2]);
});

test("bytes that are not UTF-8 are rejected on every route, and fail only their line of a batch", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.write("latin", Buffer.from("caf\xe9", "latin1"));
  testEnv.write("latin.json", Buffer.from('{"message":"caf\xe9"}\n', "latin1"));
  const routes = [
    "message@=latin",
    "message@=- < latin",
    "--args @latin.json",
    "--args - < latin.json",
    "--batch < latin.json",
  ];
  // Deno itself refuses such a command line.
  for (const route of [...routes, ...(IS_DENO_RUNTIME ? [] : ['"message=$(cat latin)"'])]) {
    const { exitCode, stdout, stderr } = await testEnv.runShell(`chatcli call s echo ${route}`);
    expect([route, exitCode, stdout + stderr]).toEqual([route, 2, expect.stringContaining("not UTF-8")]);
  }
  expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
  expect(await testEnv.runSuccessfully("call s echo message=\uFFFD")).toBe("\uFFFD");
  const mixedResult = await testEnv.runShell(
    `{ printf '\\xef\\xbb\\xbf{"message":"é"}\\r\\n'; cat latin.json; } | chatcli call s echo --batch`,
  );
  expect(parseJsonLines(mixedResult.stdout).map(({ result, error }) => result?.content[0].text ?? error.code)).toEqual([
    "é",
    "usage",
  ]);
});

test("a server that cannot start is not started for every line, and is tried again later", async () => {
  const { command, args } = createStubEntry();
  const script = 'echo >> starts; test -e fixed && exec "$@"; exit 1';
  const testEnv = new TestEnvironment({ s: { command: "sh", args: ["-c", script, "sh", command, ...args] } });
  const batchRun = testEnv.start("call s count --batch");
  batchRun.child.stdin.write("{}\n".repeat(500));
  await waitUntil(() => batchRun.stdout.split("\n").length > 500);
  expect(new Set(parseJsonLines(batchRun.stdout).map(({ error }) => error.code))).toEqual(new Set(["unreachable"]));
  expect(testEnv.read("starts").length).toBeLessThan(20);
  testEnv.write("fixed", "");
  await waitUntil(() => batchRun.stdout.includes('"result"') || void batchRun.child.stdin.write("{}\n"));
  batchRun.child.stdin.end();
  expect((await batchRun.done).exitCode).toBe(1);
});

test("key=@path stays text, with a warning if that file exists; --no-check skips validation", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  testEnv.write("notes.txt", "content");
  expect(await testEnv.run("call s echo message=@notes.txt")).toEqual({
    exitCode: 0,
    stdout: "@notes.txt\n",
    stderr: expect.stringContaining("message@=notes.txt"),
  });
  expect((await testEnv.run("call s echo message=@someone")).stderr).toBe("");
  expect((await testEnv.run("call s typed count=-1")).exitCode).toBe(2);
  expect(await testEnv.runSuccessfully("call s typed count=-1 --no-check")).toBe('{"count":-1}');
});
