import { expect, test } from "bun:test";
import { createScriptedEntry } from "../../support/scripted.ts";
import { getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { listStoredMessages } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const createCallRule = (args, fields) => ({
  name: "call",
  mode: "auto",
  action: { call: { server: "s", tool: "t", args } },
  ...fields,
});
const listCallArguments = (testEnv) => getReceivedMessages(testEnv, "tools/call").map(({ params }) => params.arguments);

test("a missing, null or empty field inside a longer string fails the firing, and no call is sent", async () => {
  const testEnv = new TestEnvironment({ s: createScriptedEntry(() => {}) });
  testEnv.writeRules([createCallRule({ path: "/srv/{{data['file name']}}", note: "{{data.note}}" })]);
  await testEnv.startServe();
  const contents = ["{}", '{"file name":null}', '{"file name":""}', "text", '{"file name":0}'];
  await testEnv.runSuccessfully("channels send expired --lines", { stdin: contents.join("\n") });
  const history = await waitUntil(async () => {
    const firings = await testEnv.runJson("triggers history");
    return firings.some(({ state }) => state === "done") && firings.toSorted((left, right) => left.seq - right.seq);
  });
  const failed = { state: "failed", reason: expect.stringContaining(`{{data['file name']}} in "args" is missing`) };
  expect(history).toMatchObject([failed, failed, failed, failed, { state: "done" }]);
  expect(listCallArguments(testEnv)).toEqual([{ path: "/srv/0", note: null }]);
});

test("a server's log message fires only the rules that name its server or its channel", async () => {
  const logEachCall = ({ method }, server) => {
    const params = { level: "info", data: "filed: build failed" };
    if (method === "tools/call") server.send({ method: "notifications/message", params });
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(logEachCall) });
  testEnv.writeRules([
    createCallRule({}, { contentRegex: "failed" }),
    { name: "wildcards", server: "*", channel: "*" },
    { name: "by-server", server: "s" },
    { name: "by-channel", channel: "message" },
  ]);
  await testEnv.startServe();
  await testEnv.runSuccessfully(["channels", "send", "message", '{"level":"error","data":"build failed"}']);
  const firings = await waitUntil(async () => {
    const history = await testEnv.runJson("triggers history");
    return history.some(({ seq }) => seq === 2) && history.map(({ seq, rule }) => `${seq} ${rule}`).toSorted();
  });
  expect(firings).toEqual(["1 by-channel", "1 call", "1 wildcards", "2 by-channel", "2 by-server"]);
  expect((await listStoredMessages(testEnv)).length).toBe(2);
});
