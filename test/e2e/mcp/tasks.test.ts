import { describe, expect, test } from "bun:test";
import { connectGatewayClient } from "../../support/gateway-clients.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry, sendJsonRpcResponse } from "../../support/scripted.ts";
import {
  createEverythingEntry,
  createFixtureEntry,
  createReferenceEntry,
  getReceivedMessages,
  startHttpServer,
} from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const RESEARCH_CALL = "call s simulate-research-query topic=python";

/** server-everything, with its input copied to the file "sent" and its output to "received". */
function createRecordedEntry() {
  const { command, args } = createReferenceEntry("everything");
  return { command: "sh", args: ["-c", `tee sent | ${command} ${args.join(" ")} | tee received`] };
}

const wasCancelled = (testEnv) =>
  parseJsonLines(testEnv.read("received")).some(({ result }) => result?.status === "cancelled");

describe("server-everything's research task", () => {
  test("elicits input and returns its result over stdio and HTTP", async () => {
    const runTask = async (transport) => {
      const testEnv = new TestEnvironment({ s: await createEverythingEntry(transport) });
      return testEnv.runSuccessfully(`${RESEARCH_CALL} ambiguous=true --answer interpretation=snake`);
    };
    for (const output of await Promise.all(["stdio", "http"].map(runTask))) expect(output).toContain("python (snake)");
  });

  test.each([[""], [" --direct"]])("shows its progress, and Ctrl-C cancels it%s", async (flag) => {
    const testEnv = new TestEnvironment({ s: createRecordedEntry() });
    const call = testEnv.startTerminal(RESEARCH_CALL + flag);
    // Any stage is accepted, since a poll may miss one.
    await waitUntil(() => /(Gathering|Analyzing|Synthesizing) \w+\.\.\./.test(call.screen));
    call.typeText("\x03");
    expect((await call.done).exitCode).toBe(130);
    await waitUntil(() => wasCancelled(testEnv));
    expect(parseJsonLines(testEnv.read("sent")).filter(({ method }) => method === "tools/call")).toHaveLength(1);
  });

  test("does not draw its progress over its elicitation prompt", async () => {
    const testEnv = new TestEnvironment({ s: createRecordedEntry() });
    const call = testEnv.startTerminal(`${RESEARCH_CALL} ambiguous=true`);
    const countPolls = () => testEnv.read("received").split("input_required").length;
    await waitUntil(() => call.screen.includes("Clarification ("));
    const initialPollCount = countPolls();
    await waitUntil(() => countPolls() > initialPollCount + 1);
    expect(call.screen.split("Clarification (")[1]).not.toContain("Requesting");
    await call.answerPrompt("Clarification (", "snake");
    await call.answerPrompt("Send this?", "");
    expect((await call.done).screen).toContain("python (snake)");
  });

  test("is an ordinary tool through the gateway, which forwards progress and cancellation", async () => {
    const testEnv = new TestEnvironment({ s: { ...createRecordedEntry(), autoApprove: ["simulate-research-query"] } });
    const gateway = await connectGatewayClient(testEnv, "1.x");
    const name = await waitUntil(async () => (await gateway.listToolNames()).find((each) => each.includes("research")));
    expect(await gateway.callToolForText(name, { topic: "owls" })).toContain("Research Report: owls");
    const controller = new AbortController();
    await gateway
      .callTool(name, { topic: "bats" }, { signal: controller.signal, onprogress: () => controller.abort() })
      .catch(() => {});
    await waitUntil(() => wasCancelled(testEnv));
  });
});

test.each(["stdio", "http"])(
  "a task of 2026-07-28 over %s elicits, fails and is cancelled like a call",
  async (transport) => {
    const testEnv = new TestEnvironment({
      s:
        transport === "stdio"
          ? createFixtureEntry("tasks")
          : { url: (await startHttpServer(createFixtureEntry("tasks"), "/mcp")).url },
    });
    expect(await testEnv.runSuccessfully("call s greet --answer name=Ada")).toBe("hello Ada");
    expect(await testEnv.run("call s fail")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("out of paper"),
    });
    expect((await testEnv.run("call s hang --timeout 1s")).exitCode).toBe(5);
    await waitUntil(async () => (await testEnv.runSuccessfully("call s cancelled")) === "1");
  },
);

describe.each([
  ["2025-11-25", ""],
  ["2025-11-25", " --direct"],
  ["2026-07-28", ""],
  ["2026-07-28", " --direct"],
])("a task of %s that is created after Ctrl-C is cancelled%s", (protocol, flag) => {
  /** Like the SDKs, this server creates the task in any case, but sends no response to a cancelled request. */
  const createTaskSlowly = async ({ method, params }, { state }) => {
    if (method === "notifications/cancelled") state.isCancelled = true;
    if (method === "tools/call") {
      await Bun.sleep(400);
      const task = { taskId: "late", status: "working" };
      return state.isCancelled || (params.task ? { task } : { resultType: "task", ...task });
    }
    const capabilities = { tools: {}, extensions: { "io.modelcontextprotocol/tasks": {} } };
    return {
      initialize: { protocolVersion: params?.protocolVersion, capabilities },
      "server/discover": { supportedVersions: ["2026-07-28"], capabilities },
      "tools/list": { tools: [{ name: "t", execution: { taskSupport: "required" } }] },
      "tasks/get": { status: "working" },
      "tasks/result": true,
      "tasks/cancel": { status: "cancelled" },
    }[method];
  };

  async function expectTaskCancellation(testEnv, getMessages) {
    const call = testEnv.start(`call s t${flag}`);
    await waitUntil(() => getMessages("tools/call")[0]);
    call.child.kill("SIGINT");
    expect((await call.done).exitCode).toBe(130);
    expect((await waitUntil(() => getMessages("tasks/cancel")[0])).params.taskId).toBe("late");
  }

  test("over stdio", async () => {
    const testEnv = new TestEnvironment({ s: createScriptedEntry(createTaskSlowly, { protocol }) });
    await expectTaskCancellation(testEnv, (method) => getReceivedMessages(testEnv, method));
  });

  test("over HTTP", async () => {
    const state = {};
    const intercept = async ({ message }, response) => {
      const result = await createTaskSlowly(message, { state });
      if (!result) return response.writeHead(message.method ? 202 : 405).end();
      return result === true || sendJsonRpcResponse(response, 200, { id: message.id, result });
    };
    const server = await startStubHttpServer({ intercept });
    const testEnv = new TestEnvironment({ s: { url: server.url, protocol } });
    await expectTaskCancellation(testEnv, (method) => server.getRequests(method).map(({ message }) => message));
  });
});
