import { expect, test } from "bun:test";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry, sendJsonRpcResponse } from "../../support/scripted.ts";
import { createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const isHealthy = async (testEnv) => (await testEnv.run("status --check")).exitCode === 0;

test("a refused subscription fails the check, and is retried until it succeeds", async () => {
  const hook = async ({ id, method }, { send }) => {
    if (method !== "resources/subscribe") return;
    return (await Bun.file("allowed").exists()) ? {} : !send({ id, error: { code: -32000, message: "not for you" } });
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook, { subscribe: ["file:///a"] }) });
  await testEnv.startServe();
  const { exitCode, stdout } = await testEnv.run("status --check");
  expect([exitCode, stdout]).toEqual([1, expect.stringMatching(/cannot subscribe to file:\/\/\/a.*not\sfor\syou/s)]);
  testEnv.write("allowed", "");
  await waitUntil(() => isHealthy(testEnv));
});

test("polls for events that are refused fail the check until one is answered", async () => {
  let isRefusing = true;
  const event = {
    name: "e",
    description: "",
    delivery: ["poll"],
    inputSchema: { type: "object" },
    payloadSchema: { type: "object" },
  };
  const results = {
    "server/discover": {
      supportedVersions: ["2026-07-28"],
      capabilities: { extensions: { "io.modelcontextprotocol/events": {} } },
    },
    "events/list": { events: [event], ttlMs: 0, cacheScope: "private" },
    "events/poll": { events: [], cursor: "1" },
  };
  const intercept = ({ message: { id, method } }, response) =>
    method === "events/poll" && isRefusing
      ? response.writeHead(500).end("storage is down")
      : sendJsonRpcResponse(response, 200, { id, result: results[method] ?? {} });
  const testEnv = new TestEnvironment({ s: { url: (await startStubHttpServer({ intercept })).url, events: ["e"] } });
  await testEnv.startServe();
  expect((await testEnv.runJson("status")).problems).toEqual([expect.stringMatching(/"e" events.*storage is down/)]);
  expect(await isHealthy(testEnv)).toBe(false);
  isRefusing = false;
  await waitUntil(() => isHealthy(testEnv));
});

test.each([["serve"], ["the on-demand daemon"]])(
  "under %s a suspended server fails the check, and is kept",
  async (mode) => {
    // The scripted server answers a ping with an error, which counts as a response.
    const testEnv = new TestEnvironment({ s: createStubEntry(), other: createScriptedEntry(() => {}) });
    if (mode === "serve") await testEnv.startServe();
    const pid = await testEnv.runSuccessfully("call s pid");
    expect(await isHealthy(testEnv)).toBe(true);
    process.kill(Number(pid), "SIGSTOP");
    const suspendedStatus = await testEnv.run("status --check").finally(() => process.kill(Number(pid), "SIGCONT"));
    expect(suspendedStatus).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("did not answer a ping") });
    await waitUntil(() => isHealthy(testEnv));
    expect(await testEnv.runSuccessfully("call s pid")).toBe(pid);
  },
);
