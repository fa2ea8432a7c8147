import { expect, test } from "bun:test";
import { appendFileSync, renameSync, symlinkSync } from "node:fs";
import { emitMessage, listFirings } from "../../support/channels.ts";
import { createFixtureEntry, createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

test("a message that cannot be stored is dropped and counted, and affects no other", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  await testEnv.startServe();
  const formatNestedNotification = (depth) =>
    `{"jsonrpc":"2.0","method":"message","params":{"content":"d${depth}","metadata":${"[".repeat(depth)}${"]".repeat(depth)}}}`;
  await testEnv.runSuccessfully("call s push line@=-", {
    stdin: [256, 257, 1000, 1].map(formatNestedNotification).join("\n"),
  });
  expect((await testEnv.runJson("channels list")).map(({ content }) => content)).toEqual(["d256", "d1"]);
  expect((await testEnv.runJson("status")).warnings).toEqual([
    '2 channel messages could not be stored, the last from "s": its metadata is nested over 256 levels deep',
  ]);
});

test("dedupWindow compares the server, the channel and the whole JSON, and the history counts suppressed messages", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry(), t: createStubEntry() });
  testEnv.writeRules([{ name: "r", dedupWindow: "1h" }]);
  await testEnv.startServe();
  const formatAlert = (pod) => JSON.stringify({ boilerplate: "x".repeat(300), pod });
  await emitMessage(testEnv, "db1", "disk full");
  await emitMessage(testEnv, "db2", "disk full");
  await emitMessage(testEnv, "db1", "disk full", "t");
  for (const content of ["disk full", "disk full", formatAlert("a"), formatAlert("b"), formatAlert("a")])
    await emitMessage(testEnv, "db1", content);
  expect((await listFirings(testEnv)).map(({ seq, heldBack }) => `${seq}:${heldBack}`).join(" ")).toBe(
    "1:2 2:0 3:0 6:1 7:0",
  );
  expect(await testEnv.runSuccessfully("triggers history")).toContain("its window suppressed 2 more messages");
});

test("triggers test treats a null field as absent, and names a line whose field has another type", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("t.json", { rules: [{ name: "r", server: "ci", channel: "b", prompt: "{{seq}}" }] });
  const runTriggersTest = (line) =>
    testEnv.run("triggers test t.json --server ci --channel b --messages - --json", { stdin: line });
  const nullFieldsResult = await runTriggersTest(
    '{"serverName":null,"channel":null,"seq":null,"timestamp":null,"metadata":null,"content":""}',
  );
  expect(JSON.parse(nullFieldsResult.stdout)[0].fires).toEqual([{ rule: "r", mode: "notify", prompt: "1" }]);
  for (const line of ['{"serverName":7,"content":""}', '{"channel":[],"content":""}', '{"content":null}', "null"])
    expect(await runTriggersTest(line)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("-:1 is not a message"),
    });
});

test("a dangling symlink as the rules file is an error, and evaluation waits for its target", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const path = testEnv.writeRules([{ name: "r" }]);
  renameSync(path, `${testEnv.cwd}/away.json`);
  symlinkSync(`${testEnv.cwd}/rules.json`, path);
  expect((await testEnv.startServe()).warnings).toEqual([
    expect.stringMatching(/cannot read.*no rule fires until it is fixed/),
  ]);
  await emitMessage(testEnv, "ci", "a");
  renameSync(`${testEnv.cwd}/away.json`, `${testEnv.cwd}/rules.json`);
  await waitUntil(async () => (await listFirings(testEnv)).length === 1);
});

test("events take arguments, and each set of them resumes from its own cursor", async () => {
  const testEnv = new TestEnvironment();
  const file = testEnv.write("events", "");
  const events = ["red", "blue"].map((only) => ({ name: "build", arguments: { only } }));
  testEnv.writeServers({ ci: { ...createFixtureEntry("events", file), events } });
  const listStates = async () =>
    (await testEnv.runJson("channels list")).map(({ content }) => JSON.parse(content).state).sort();
  await testEnv.startServe();
  appendFileSync(file, "red 1\ngreen 1\nblue 1\n");
  await waitUntil(async () => (await listStates()).length === 2);
  await testEnv.runSuccessfully("serve --stop");
  appendFileSync(file, "green 2\nblue 2\nred 2\n");
  await testEnv.startServe();
  await waitUntil(async () => (await listStates()).length >= 4);
  expect(await listStates()).toEqual(["blue 1", "blue 2", "red 1", "red 2"]);

  testEnv.writeServers({ ci: { ...createFixtureEntry("events", file), events: [{ name: "build", args: {} }] } });
  expect((await testEnv.run("config validate")).stdout).toContain(
    '"events" must be a list of names, or of {"name", "arguments"}',
  );
});
