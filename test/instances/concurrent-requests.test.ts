// Requests that a daemon reads in one tick. Over a socket, that timing cannot be forced.
import { expect, test } from "bun:test";
import { createOnDemandDependencies } from "../../lib/daemon/in-process.ts";
import { ServerService } from "../../lib/instances/server-service.ts";
import { ProcessRecordWriter } from "../../lib/registry/process-records.ts";
import { createCaller } from "../../lib/util/process/caller.ts";
import { registerCleanup } from "../support/cleanup.ts";
import { createStubEntry, getReceivedMessages } from "../support/servers.ts";
import { TestEnvironment } from "../support/test-environment.ts";

const callbacks = { signal: new AbortController().signal };

function createServices() {
  const testEnv = new TestEnvironment({ s: createStubEntry() });
  const caller = createCaller(testEnv.env, testEnv.cwd);
  const dependencies = createOnDemandDependencies(caller, new ProcessRecordWriter(caller), "in-process");
  registerCleanup(() => dependencies.pool.close().then(() => dependencies.log.flush()));
  return {
    testEnv,
    openService: () => new ServerService(dependencies, { caller, role: { caller: "call", model: false } }),
  };
}

const callCount = async (api) =>
  (await api.callTool({ target: "s", tool: "count", args: {} }, callbacks)).content[0].text;

test("first calls from several clients share one instance", async () => {
  const { testEnv, openService } = createServices();
  expect((await Promise.all([openService(), openService(), openService()].map(callCount))).sort()).toEqual([
    "1",
    "2",
    "3",
  ]);
  expect(getReceivedMessages(testEnv, "(started)").length).toBe(1);
});

test("a first call keeps its instance when another client disconnects or requests the status", async () => {
  const { testEnv, openService } = createServices();
  const [output, , status] = await Promise.all([
    callCount(openService()),
    openService().close(),
    openService().getStatus({}, callbacks),
  ]);
  expect([output, status.servers[0].state]).toEqual(["1", "connected"]);
  expect(getReceivedMessages(testEnv, "(started)").length).toBe(1);
});

test("a call whose instance is replaced before it is sent goes to the new one", async () => {
  const { openService } = createServices();
  expect(await callCount(openService())).toBe("1");
  const [output] = await Promise.all([callCount(openService()), openService().stopOwnInstances()]);
  expect(output).toBe("1");
});
