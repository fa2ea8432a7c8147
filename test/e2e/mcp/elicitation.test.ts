import { describe, expect, test } from "bun:test";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createFixtureEntry, createStubEntry, startHttpServer } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const ENTRY_FACTORIES = {
  stdio: () => createStubEntry(),
  http: async () => ({ url: (await startStubHttpServer()).url }),
  sse: async () => ({ url: (await startStubHttpServer()).sseUrl }),
  "modern stdio": () => createFixtureEntry("modern"),
  "modern http": async () => ({ url: (await startHttpServer(createFixtureEntry("modern"), "/mcp")).url }),
};
const createElicitCall = (properties, required) => [
  "call",
  "s",
  "elicit",
  `schema:=${JSON.stringify({ type: "object", properties, required })}`,
];
const parseResponse = ({ screen }) => JSON.parse(/\{"action.*\}/.exec(screen)[0]);

describe.each(Object.keys(ENTRY_FACTORIES))("over %s", (kind) => {
  test("a script answers with --answer, and otherwise declines", async () => {
    const testEnv = new TestEnvironment({ s: await ENTRY_FACTORIES[kind]() });
    const answer = JSON.parse(await testEnv.runSuccessfully("call s elicit --answer name=007"));
    expect(answer).toMatchObject({ action: "accept", content: { name: "007" } });
    expect(await testEnv.run("call s elicit")).toMatchObject({
      exitCode: 0,
      stdout: expect.stringMatching(/"decline"/),
      stderr: expect.stringMatching(/--answer name=/),
    });
  });
});

test("invalid answers are not sent, and a confirmation with no fields needs accept=true", async () => {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  expect(await testEnv.run("call s elicit --answer name=a --answer age=old")).toMatchObject({
    stdout: expect.stringMatching(/"decline"/),
    stderr: expect.stringMatching(/age/),
  });
  expect(await testEnv.run([...createElicitCall({}), "--answer", "name=a"])).toMatchObject({
    stdout: expect.stringMatching(/"decline"/),
    stderr: expect.stringMatching(/accept=true/),
  });
  expect(await testEnv.runSuccessfully([...createElicitCall({}), "--answer", "accept=true"])).toBe(
    '{"action":"accept","content":{}}',
  );
});

test.each([[[]], [["--direct"]]])("a terminal form prompts until each field is valid %j", async (flags) => {
  const fields = {
    name: { type: "string", title: "Your \x1b]0;owned\x07name" },
    age: { type: "integer", minimum: 18 },
    plan: { type: "string", enum: ["free", "pro"], default: "free" },
    tags: { type: "array", items: { anyOf: [{ const: "a" }, { const: "b" }] } },
    news: { type: "boolean" },
    note: { type: "string" },
  };
  const form = new TestEnvironment({ s: createStubEntry() }).startTerminal([
    ...createElicitCall(fields, ["name"]),
    ...flags,
  ]);
  await form.answerPrompt("Your name (string):", "");
  await form.answerPrompt("Your name (string):", "Ada");
  for (const age of ["old", "7", "36"]) await form.answerPrompt("age (integer, optional):", age);
  await form.answerPrompt("plan (free, pro, default free):", "");
  await form.answerPrompt("tags (a, b;", "a, b");
  await form.answerPrompt("news (y/n", "y");
  await form.answerPrompt("note (", "");
  await form.answerPrompt("Send this?", "");
  const result = await form.done;
  expect(parseResponse(result)).toEqual({
    action: "accept",
    content: { name: "Ada", age: 36, plan: "free", tags: ["a", "b"], news: true },
  });
  expect(result.screen).not.toContain("owned");
});

test("a form can be declined, ended with Ctrl-D, or interrupted", async () => {
  const testEnv = new TestEnvironment({ s: createFixtureEntry("modern") });
  const declined = testEnv.startTerminal("call s elicit");
  await declined.answerPrompt("name (string):", "Ada");
  await declined.answerPrompt("Send this?", "n");
  expect(parseResponse(await declined.done)).toEqual({ action: "decline", state: "round-1" });
  for (const [key, outcome] of [
    ["\x04", { exitCode: 0, screen: expect.stringMatching(/"cancel"/) }],
    ["\x03", { exitCode: 130 }],
  ]) {
    const form = testEnv.startTerminal("call s elicit");
    await waitUntil(() => form.screen.includes("name (string):"));
    form.typeText(key);
    expect(await form.done).toMatchObject(outcome);
  }
});

test("a call that is rejected until the user opens a URL reports that URL", async () => {
  const data = { elicitations: [{ mode: "url", elicitationId: "1", message: "Pay", url: "https://pay.test/1" }] };
  const error = { code: -32042, message: "Pay first", data };
  const intercept = ({ message: { method, id } }, response) =>
    method === "tools/call" && response.end(JSON.stringify({ jsonrpc: "2.0", id, error }));
  const testEnv = new TestEnvironment({ s: { url: (await startStubHttpServer({ intercept })).url } });
  expect(await testEnv.run("call s count")).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("open https://pay.test/1"),
  });
});
