import { expect, test } from "bun:test";
import { createScriptedEntry } from "../../support/scripted.ts";
import { getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

/** Its tool waits for the file `after`, elicits with `message`, waits for `until`, and returns the action. */
const ELICITING_ENTRY = createScriptedEntry(async ({ method, params }, { exists, ask, text }) => {
  if (method !== "tools/call") return;
  const { after, message, until } = params.arguments;
  if (after) await exists(after);
  const response = message && (await ask(message));
  if (until) await exists(until);
  return text(response?.action ?? "no question");
});
const ACCEPT_FLAG = "--answer accept=true";

async function startCall(testEnv, args) {
  const { length } = getReceivedMessages(testEnv, "tools/call");
  const call = testEnv.start(`call s t ${args}`, { stdin: "" });
  await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length > length);
  return call;
}

test("a timed-out call's elicitation is not accepted with another caller's --answer", async () => {
  const testEnv = new TestEnvironment({ s: ELICITING_ENTRY });
  await testEnv.runSuccessfully("call s t");
  expect((await testEnv.run("call s t after=go message=drop-prod --timeout 300ms")).exitCode).toBe(5);
  const otherCall = await startCall(testEnv, `until=end ${ACCEPT_FLAG}`);
  testEnv.write("go", "");
  expect(await waitUntil(() => getReceivedMessages(testEnv).find(({ id }) => id === "ask-0"))).toMatchObject({
    result: { action: "decline" },
  });
  testEnv.write("end", "");
  expect((await otherCall.done).stderr).toMatch(/declined the server's question "drop-prod".*cancelled call/);
  expect(await testEnv.runSuccessfully(`call s t message=deploy ${ACCEPT_FLAG}`)).toBe("accept");
});

test("with concurrent callers, each elicitation gets its own caller's response", async () => {
  const testEnv = new TestEnvironment({ s: ELICITING_ENTRY });
  const unrelatedCall = await startCall(testEnv, "until=end");
  const hasAnswerFlags = [true, false, true, false, true, true];
  const calls = hasAnswerFlags.map((hasAnswer, index) =>
    testEnv.run(`call s t message=q${index} ${hasAnswer ? ACCEPT_FLAG : ""}`.trim()),
  );
  for (const index of [1, 3])
    expect(await calls[index]).toMatchObject({ stdout: "decline\n", stderr: expect.stringContaining("declined") });
  testEnv.write("end", "");
  expect((await Promise.all(calls)).map(({ stdout }) => stdout === "accept\n")).toEqual(hasAnswerFlags);
  expect((await unrelatedCall.done).stdout).toBe("no question\n");
});

test("a call that times out while it is queued was not sent", async () => {
  const testEnv = new TestEnvironment({ s: ELICITING_ENTRY });
  await startCall(testEnv, "until=never");
  expect(await testEnv.run(`call s t ${ACCEPT_FLAG} --timeout 500ms`)).toMatchObject({
    exitCode: 4,
    stderr: expect.stringContaining("stayed busy"),
  });
  expect(getReceivedMessages(testEnv, "tools/call")).toHaveLength(1);
});
